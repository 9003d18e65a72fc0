#include <fenv.h>
#include <unistd.h>

#include "rig.h"

#define MOST_MEMBERS 130

static void check_team_of(int size) {
    int runs[MOST_MEMBERS] = {0};
#pragma omp parallel num_threads(size)
    {
        CHECK_EQUAL(omp_get_num_threads(), size);
        CHECK_EQUAL(omp_in_parallel(), size > 1);
        runs[omp_get_thread_num()]++;
    }
    for (int i = 0; i < MOST_MEMBERS; i++)
        CHECK_EQUAL(runs[i], i < size);
}

static void check_barriers(int size) {
    int values[MOST_MEMBERS];
#pragma omp parallel num_threads(size)
    for (int step = 0, own = omp_get_thread_num(); step < 3; step++) {
        values[own] = own + step;
#pragma omp barrier
        CHECK_EQUAL(values[(own + 1) % size], (own + 1) % size + step);
#pragma omp barrier
    }
}

TEST(each_member_runs_once_whatever_the_size_before) {
    uint64_t seed = 1;
    CHECK_EQUAL(omp_get_max_threads(), threads);
    FOR_ROUNDS(2000) {
        check_team_of(1 + (int)draw(&seed, threads + 1));
        if (draw(&seed, 100) == 0)
            sleep_us(3000);
    }
    CHECK_EQUAL(omp_get_num_threads(), 1);
}

TEST_ONCE(a_team_may_span_several_words_of_seats) {
    for (int size = MOST_MEMBERS; size > 60; size -= 13) {
        check_team_of(size);
        check_barriers(size);
    }
}

TEST(barriers_hand_writes_on_among_regions_without_any) {
    FOR_ROUNDS(100) {
        check_barriers(threads);
        check_team_of(threads);
    }
}

TEST(members_that_wait_unseen_are_rescued) {
    /* One function that needs a full team only now and then, like oneDNN's. */
    for (int round = 0; round < 100; round++) {
        counter arrived = 0;
#pragma omp parallel
        meet_unseen(&arrived, round % 45 == 0 ? threads : 1);
        CHECK_EQUAL(get(&arrived), threads);
    }
}

TEST_ONCE(the_rescue_comes_again_after_a_long_pause) {
    use_pool(4, 1, ADAPTIVE_SPIN);
    check_team_of(4);
    sleep_us(100000);
    counter arrived = 0;
#pragma omp parallel
    meet_unseen(&arrived, 4);
    CHECK_EQUAL(get(&arrived), 4);
}

TEST_ONCE(a_team_shrinks_if_threads_cannot_start) {
    allow_threads(2);
    for (int round = 0; round < 3; round++) {
#pragma omp parallel num_threads(8)
        CHECK_EQUAL(omp_get_num_threads(), 3);
        check_barriers(3);
    }
}

/* A stall on a loaded machine calls the workers in for a while, but not for ever. */
static void run_until_the_caller_is_alone(bool with_barrier) {
    pid_t caller = gettid();
    for (counter here = 0; get(&here) != threads;) {
        add(&here, -get(&here));
#pragma omp parallel
        {
            if (with_barrier) {
#pragma omp barrier
            }
            add(&here, gettid() == caller);
        }
    }
}

TEST_ONCE(on_one_core_the_caller_runs_members_itself) {
    set_variable("WEAVEPY_OPENMP_MODE", "claiming");
    use_pool(8, 1, ADAPTIVE_SPIN);
    run_until_the_caller_is_alone(false);
}

TEST_ONCE(without_a_watchdog_every_member_gets_a_thread) {
    use_pool(4, 1, ADAPTIVE_SPIN);
    allow_threads(3);
    counter arrived = 0;
#pragma omp parallel
    meet_unseen(&arrived, 4);
    CHECK_EQUAL(get(&arrived), 4);
}

TEST(a_member_stays_on_one_thread) {
    FOR_ROUNDS(20) {
#pragma omp parallel
        {
            pid_t thread = gettid();
#pragma omp barrier
            CHECK_EQUAL(gettid(), thread);
        }
    }
}

#ifndef __SANITIZE_ADDRESS__ /* which cannot follow a change of stack */
TEST(members_may_take_turns_on_a_thread) {
    set_variable("WEAVEPY_OPENMP_MODE", "turns");
    omp_set_max_active_levels(2);
    FOR_ROUNDS(100) {
        check_barriers(threads);
        int next = 0;
        counter tasks = 0;
#pragma omp parallel
        {
            pid_t thread = gettid();
#pragma omp barrier
            if (omp_get_thread_num() == round % threads)
                check_barriers(2);
#pragma omp for ordered schedule(static, 1) nowait
            for (int i = 0; i < 5; i++)
#pragma omp ordered
                CHECK_EQUAL(next++, i);
#pragma omp task if (round % 2)
            {
#pragma omp task
                add(&tasks, 1);
#pragma omp taskwait
            }
            if (round % 4 == 1) {
#pragma omp barrier
            }
            CHECK_EQUAL(gettid(), thread);
        }
        CHECK_EQUAL(get(&tasks), threads);
    }
}

TEST_ONCE(by_turns_the_caller_passes_barriers_alone) {
    set_variable("WEAVEPY_OPENMP_MODE", "turns");
    use_pool(8, 1, ADAPTIVE_SPIN);
    run_until_the_caller_is_alone(true);
}
#endif

static int private_value;
#pragma omp threadprivate(private_value)

TEST(threadprivate_lasts_from_region_to_region) {
    set_variable("WEAVEPY_OPENMP_MODE", "auto");
    private_value = 7;
#pragma omp parallel copyin(private_value)
    private_value += omp_get_thread_num();
    FOR_ROUNDS(200) {
#pragma omp parallel
        CHECK_EQUAL(private_value++, 6 + round + omp_get_thread_num());
    }
}

TEST(nested_regions_are_serial_by_default) {
#pragma omp parallel num_threads(2)
    {
        int outer = omp_get_thread_num();
#pragma omp parallel num_threads(3)
        {
            CHECK_EQUAL(omp_get_num_threads(), 1);
            CHECK_EQUAL(omp_get_level(), 2);
            CHECK_EQUAL(omp_get_active_level(), 1);
            CHECK_EQUAL(omp_get_ancestor_thread_num(1), outer);
            CHECK_EQUAL(omp_get_team_size(1), 2);
            CHECK_EQUAL(omp_get_team_size(0), 1);
            CHECK_EQUAL(omp_get_team_size(3), -1);
        }
        CHECK_EQUAL(omp_get_thread_num(), outer);
    }
}

TEST(nested_teams_have_their_full_sizes) {
    omp_set_max_active_levels(3);
    FOR_ROUNDS(20) {
#pragma omp parallel num_threads(3)
#pragma omp parallel num_threads(2)
        check_barriers(2);
    }
}

static void open_regions(int index) {
    for (int round = 0; round < 10; round++) {
        check_team_of(2 + index);
        check_barriers(2 + index);
    }
}

static int count_threads(void) {
    int count = 0;
    FILE *status = fopen("/proc/self/status", "r");
    for (char line[256]; !count && fgets(line, sizeof line, status);)
        sscanf(line, "Threads: %d", &count);
    fclose(status);
    return count;
}

TEST_ONCE(each_calling_thread_has_workers_that_exit_with_it) {
    int before = count_threads();
    for (int round = 0; round < 5; round++)
        on_threads(4, open_regions);
    /* The watchdog stays, and so may a sanitizer's own thread. */
    AWAIT(count_threads() <= before + 2);
    check_team_of(8);
    CHECK_EQUAL(omp_pause_resource_all(omp_pause_hard), 0);
    AWAIT(count_threads() <= before + 2);
    check_barriers(3);
}

static int region_in_pool_task(void *unused) {
    (void)unused;
    CHECK(omp_in_parallel());
    CHECK_EQUAL(omp_get_max_threads(), 1);
#pragma omp parallel num_threads(4)
    CHECK_EQUAL(omp_get_num_threads(), 1);
    return 0;
}

TEST_ONCE(a_region_on_a_pool_worker_counts_as_nested) {
    /* A timed wait never runs the task itself. */
    weave_task *task = weave_spawn(region_in_pool_task, NULL);
    CHECK_EQUAL(weave_wait(task, (int64_t)TIME_LIMIT_SECONDS * 1000000000), WEAVE_OK);
    weave_release(task);
}

TEST(members_take_the_callers_rounding_mode) {
    static const int modes[] = {FE_UPWARD, FE_TONEAREST, FE_DOWNWARD};
    for (int i = 0; i < LENGTH(modes); i++) {
        fesetround(modes[i]);
#pragma omp parallel
        {
            CHECK_EQUAL(fegetround(), modes[i]);
            if (omp_get_thread_num() == threads - 1 && threads > 1)
                fesetround(FE_TOWARDZERO);
        }
        CHECK_EQUAL(fegetround(), modes[i]);
    }
}

/* ThreadSanitizer cannot start threads in the child of a process that has some. */
#if !defined(__SANITIZE_THREAD__) && !defined(__SANITIZE_ADDRESS__)
static void work_in_grandchild(void) {
    check_barriers(threads);
}

static void work_in_child(void) {
    counter arrived = 0;
#pragma omp parallel
    meet_unseen(&arrived, threads);
    in_child(work_in_grandchild);
}

TEST(a_child_forked_after_a_region_has_teams_of_its_own) {
    check_barriers(threads);
    in_child(work_in_child);
    check_barriers(threads);
}
#endif

void GOMP_parallel_start(void (*function)(void *), void *data, unsigned size);
void GOMP_parallel_end(void);

static void count_member(void *counts) {
    add((counter *)counts + omp_get_thread_num(), 1);
}

TEST(programs_from_old_compilers_run_their_own_member) {
    counter counts[MOST_MEMBERS] = {0};
    GOMP_parallel_start(count_member, counts, 0);
    count_member(counts);
    GOMP_parallel_end();
    check_all(counts, threads, 1);
}
