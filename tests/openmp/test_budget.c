/* Teams and the pool in one process. */
#include <unistd.h>

#include "rig.h"
#include "scheduler/loop.h"
#include "scheduler/slots.h"

#define fail openmp_fail /* the harness has one too */
#include "openmp/settings.h"

#define ENDLESS_NS ((int64_t)1 << 50)

static pid_t second_member(void) {
    pid_t thread = 0;
#pragma omp parallel num_threads(2)
    if (omp_get_thread_num() == 1)
        thread = gettid();
    return thread;
}

/* Idle members then spin for good, unless they lose the core or give it up. */
static pid_t start_a_restless_team(void) {
    set_variable("WEAVEPY_OPENMP_MODE", "strict");
    set_variable("OMP_WAIT_POLICY", "active");
    use_pool(2, 2, ADAPTIVE_SPIN);
    omp_get_max_threads();
    atomic_store_explicit(&settings.spin_ns, ENDLESS_NS, memory_order_relaxed);
    return second_member();
}

typedef struct pair {
    counter arrived;
    pid_t caller, helper;
} pair;

static int meet_the_caller(int64_t start, int64_t stop, void *context) {
    (void)start, (void)stop;
    pair *both = context;
    if (gettid() != both->caller)
        both->helper = gettid();
    meet_unseen(&both->arrived, 2);
    return 0;
}

static pid_t helper_of(bool kernel) {
    pair both = {.caller = gettid()};
    CHECK_EQUAL(
        (kernel ? weave_private_for_kernel : weave_for)(0, 2, meet_the_caller, &both, ONE_BY_ONE),
        0);
    return both.helper;
}

/* Returns once a kernel has run on the team's thread, which then is likely to be a guest still. */
static void await_a_guest(void) {
    for (;;) {
        pid_t member = second_member();
        for (int look = 0; look < 20 && weave_slot_asleep(0); look++)
            work_ns(5000);
        if (helper_of(true) == member)
            return;
    }
}

TEST_ONCE(an_idle_member_runs_its_leaders_kernels) {
    pid_t member = start_a_restless_team();
    await_a_guest();
    CHECK_EQUAL(second_member(), member);
}

static int count_one(void *total) {
    add(total, 1);
    return 0;
}

static int count_range(int64_t start, int64_t stop, void *total) {
    add(total, stop - start);
    return 0;
}

static void help_from_another_thread(int member) {
    static counter avoided;
    if (member)
        atomic_store_explicit(&avoided, member, memory_order_relaxed);
    else
        CHECK(helper_of(true) != get(&avoided));
}

TEST_ONCE(a_guest_hands_all_other_work_to_a_worker) {
    pid_t member = start_a_restless_team();
    help_from_another_thread(member);
    FOR_ROUNDS(10) {
        await_a_guest();
        CHECK(helper_of(false) != member);
        await_a_guest();
        on_threads(1, help_from_another_thread);
        await_a_guest();
        counter calls = 0;
        weave_task *task = weave_spawn(count_one, &calls);
        AWAIT(get(&calls));
        CHECK_EQUAL(weave_join(task), 0);
    }
}

static bool is_asleep(pid_t thread) {
    char path[64], state = 0;
    snprintf(path, sizeof path, "/proc/self/task/%d/stat", thread);
    FILE *file = fopen(path, "r");
    CHECK(file && fscanf(file, "%*d (%*[^)]) %c", &state) == 1);
    fclose(file);
    return state == 'S';
}

TEST_ONCE(an_idle_member_sleeps_when_the_pool_needs_its_core) {
    pid_t member = start_a_restless_team();
    use_pool(2, 2, ENDLESS_NS);
    FOR_ROUNDS(10) {
        second_member();
        helper_of(false);
        AWAIT(is_asleep(member));
    }
}

TEST_ONCE(an_idle_worker_sleeps_when_a_team_needs_its_core) {
    use_pool(2, 2, ENDLESS_NS);
    FOR_ROUNDS(10) {
        helper_of(false);
        second_member();
        AWAIT(weave_slot_asleep(0));
    }
}

static int open_regions(int64_t start, int64_t stop, void *total) {
#pragma omp parallel for num_threads(2)
    for (int64_t i = start; i < stop; i++)
        add(total, 1);
    return 0;
}

static void mix_regions_and_loops(int seed) {
    uint64_t state = (uint64_t)seed + 1;
    FOR_ROUNDS(300) {
        counter total = 0, arrived = 0;
        switch (draw(&state, 6)) {
        case 0:
            CHECK_EQUAL(weave_for(0, 20, open_regions, &total, ONE_BY_ONE), 0);
            CHECK_EQUAL(get(&total), 20);
            break;
        case 1:
            CHECK_EQUAL(weave_join(weave_spawn(count_one, &total)), 0);
            CHECK_EQUAL(get(&total), 1);
            break;
        case 2:
#pragma omp parallel num_threads(3)
            meet_unseen(&arrived, omp_get_num_threads());
            break;
        default:
            second_member();
            work_ns(draw(&state, 20000));
            CHECK_EQUAL(weave_private_for_kernel(0, 500, count_range, &total, ONE_BY_ONE), 0);
            CHECK_EQUAL(get(&total), 500);
        }
    }
}

TEST(regions_kernels_loops_and_tasks_mix_on_several_threads) {
    on_threads(2, mix_regions_and_loops);
}
