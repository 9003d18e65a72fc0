#include <limits.h>
#include <unistd.h>

#include "rig.h"

#define MOST_ITERATIONS 20000

typedef unsigned long long ull;

static counter visits[MOST_ITERATIONS];
static const int counts[] = {0, 1, 2, 7, 64, 1001};

/* Up and down, signed and unsigned, and at the ends of each type's range. */
#define LOOPS_UNDER(name, ...)                                                                     \
    static void name(long n) {                                                                     \
        PRAGMA(omp parallel) {                                                                     \
            PRAGMA(omp for __VA_ARGS__ nowait)                                                     \
            for (int i = -5; i < 3 * n - 5; i += 3)                                                \
                add(&visits[(i + 5) / 3], 1);                                                      \
            PRAGMA(omp for __VA_ARGS__ nowait)                                                     \
            for (long i = LONG_MIN + 2 * n; i > LONG_MIN; i -= 2)                                  \
                add(&visits[(i - LONG_MIN) / 2 - 1], 1);                                           \
            PRAGMA(omp for __VA_ARGS__)                                                            \
            for (ull i = ULLONG_MAX - n; i < ULLONG_MAX; i++)                                      \
                add(&visits[ULLONG_MAX - 1 - i], 1);                                               \
            PRAGMA(omp for __VA_ARGS__ nowait)                                                     \
            for (ull i = (ull)n << 48; i > 0; i -= 1ull << 48)                                     \
                add(&visits[(i >> 48) - 1], 1);                                                    \
        }                                                                                          \
        check_all(visits, (int)n, 4);                                                              \
        /* Constant bounds, which the compiler combines with the region. */                        \
        PRAGMA(omp parallel for __VA_ARGS__)                                                       \
        for (int i = 0; i < 100; i++)                                                              \
            add(&visits[i], 1);                                                                    \
        check_all(visits, 100, 1);                                                                 \
    }

LOOPS_UNDER(dynamic_loops, schedule(dynamic))
LOOPS_UNDER(monotonic_loops, schedule(monotonic : dynamic, 5))
LOOPS_UNDER(huge_chunks, schedule(dynamic, LONG_MAX))
LOOPS_UNDER(guided_loops, schedule(guided, 3))
LOOPS_UNDER(runtime_loops, schedule(runtime))

static void under_each_schedule(void (*loops)(long)) {
    for (omp_sched_t kind = omp_sched_static; kind <= omp_sched_auto; kind++)
        for (int chunk = 0; chunk <= 3; chunk += 3) {
            omp_set_schedule(kind, chunk);
            for (int i = 0; i < LENGTH(counts); i += threads > 8 ? 3 : 1)
                loops(counts[i]);
        }
}

TEST(each_iteration_runs_once) {
    for (int i = 0; i < LENGTH(counts); i++) {
        dynamic_loops(counts[i]);
        monotonic_loops(counts[i]);
        huge_chunks(counts[i]);
        guided_loops(counts[i]);
    }
    dynamic_loops(MOST_ITERATIONS);
    under_each_schedule(runtime_loops);
    check_all(visits, MOST_ITERATIONS, 0);
}

TEST(a_runtime_static_schedule_agrees_with_the_compilers) {
    int owners[101];
    omp_set_schedule(omp_sched_static, 0);
#pragma omp parallel
    {
#pragma omp for schedule(static)
        for (int i = 0; i < LENGTH(owners); i++)
            owners[i] = omp_get_thread_num();
#pragma omp for schedule(runtime)
        for (int i = 0; i < LENGTH(owners); i++)
            CHECK_EQUAL(omp_get_thread_num(), owners[i]);
    }
}

TEST(a_monotonic_loop_never_goes_back) {
    int previous = -1;
#pragma omp parallel for schedule(monotonic : dynamic) firstprivate(previous)
    for (int i = 0; i < MOST_ITERATIONS; i++) {
        CHECK(i > previous);
        previous = i;
    }
}

TEST(a_stuck_member_holds_back_no_chunk_but_its_own) {
    if (threads == 1)
        return;
    for (int stuck = 5000; stuck < 5003; stuck++) {
        counter done = 0;
#pragma omp parallel for schedule(dynamic)
        for (int i = 0; i < MOST_ITERATIONS; i++) {
            AWAIT(i != stuck || get(&done) == MOST_ITERATIONS - 1);
            add(&done, 1);
        }
    }
}

TEST(lastprivate_comes_from_the_last_iteration) {
    FOR_ROUNDS(20) {
        int last = -1, latest = -1;
#pragma omp parallel for schedule(dynamic) lastprivate(last)
        for (int i = 0; i < MOST_ITERATIONS; i++) {
            if (i == MOST_ITERATIONS - 500)
                sleep_us(200);
            last = i;
        }
        CHECK_EQUAL(last, MOST_ITERATIONS - 1);
#pragma omp parallel
#pragma omp for schedule(dynamic) lastprivate(conditional : latest)
        for (int i = 0; i < 100; i++)
            if (i % 7 == 0)
                latest = i;
        /* clang 14 compiles the conditional form as the plain one. */
        CHECK(latest == 98 || BY_CLANG);
    }
}

TEST(a_member_may_run_any_number_of_loops_ahead) {
    counter finished = 0;
#pragma omp parallel
    {
        AWAIT(omp_get_thread_num() == 0 || get(&finished));
        for (int loop = 0; loop < 300; loop++) {
#pragma omp for schedule(dynamic) nowait
            for (int i = 0; i < 3; i++)
                add(&visits[3 * loop + i], 1 + omp_get_thread_num());
        }
        add(&finished, 1);
    }
    check_all(visits, 900, 1);
}

static void ordered_loops(long n) {
    long next = 0;
#pragma omp parallel
    {
#pragma omp for ordered schedule(runtime)
        for (long i = 0; i < n; i++) {
#pragma omp ordered
            CHECK_EQUAL(next++, i);
        }
#pragma omp for ordered schedule(runtime)
        for (ull i = 0; i < (ull)n; i++)
            if (i % 5 == 0) {
#pragma omp ordered
                CHECK_EQUAL(next++, n + i / 5);
            }
    }
    CHECK_EQUAL(next, n + (n + 4) / 5);
}

TEST(ordered_regions_run_in_order_even_if_some_are_skipped) {
    under_each_schedule(ordered_loops);
}

static void wavefront(long n) {
    static int64_t distance[1002][6];
    memset(distance, 0, sizeof distance);
#pragma omp parallel for ordered(2) schedule(runtime)
    for (long i = 1; i <= n; i++)
        for (int j = 1; j < 6; j++) {
#pragma omp ordered depend(sink : i - 1, j) depend(sink : i, j - 1)
            int64_t above = distance[i - 1][j], left = distance[i][j - 1];
            distance[i][j] = 1 + (above > left ? above : left);
#pragma omp ordered depend(source)
        }
    CHECK_EQUAL(distance[n][5], n ? n + 4 : 0);
}

TEST(doacross_loops_wait_for_their_sinks) {
    under_each_schedule(wavefront);
}

TEST(scans_give_running_sums) {
    int sum = 0, sums[1000];
#pragma omp parallel for reduction(inscan, + : sum)
    for (int i = 0; i < LENGTH(sums); i++) {
        sum += i;
#pragma omp scan inclusive(sum)
        sums[i] = sum;
    }
    for (int i = 0; i < LENGTH(sums); i++)
        CHECK_EQUAL(sums[i], i * (i + 1) / 2);
}

static void orphaned_constructs(void) {
#pragma omp sections nowait
    {
        add(&visits[0], 1);
#pragma omp section
        add(&visits[1], 1);
#pragma omp section
        add(&visits[2], 1);
    }
#pragma omp single nowait
    add(&visits[3], 1);
#pragma omp for schedule(guided)
    for (int i = 4; i < 10; i++)
        add(&visits[i], 1);
    int chosen = -1;
#pragma omp single copyprivate(chosen)
    chosen = (int)add(&visits[10], 1);
    CHECK_EQUAL(chosen, 1);
}

TEST(sections_and_single_run_once_in_a_region_or_outside) {
    FOR_ROUNDS(50) {
#pragma omp parallel
        orphaned_constructs();
        check_all(visits, 11, 1);
        orphaned_constructs();
        check_all(visits, 11, 1);
#pragma omp parallel sections
        {
            add(&visits[0], 1);
#pragma omp section
            add(&visits[1], 1);
        }
        check_all(visits, 2, 1);
    }
}

TEST(a_long_runtime_loop_is_whole_and_in_order_if_that_is_asked) {
    enum { COUNT = 20000 };
    static counter visits[COUNT];
    for (int monotonic = 0; monotonic < 2; monotonic++) {
        omp_set_schedule(omp_sched_dynamic | (monotonic ? omp_sched_monotonic : 0), 1);
        int last = 0, previous = -1;
#pragma omp parallel for schedule(runtime) lastprivate(last) firstprivate(previous)
        for (int i = 0; i < COUNT; i++) {
            CHECK(!monotonic || i > previous);
            add(&visits[last = previous = i], 1);
        }
        CHECK_EQUAL(last, COUNT - 1);
        check_all(visits, COUNT, 1);
    }
}

TEST_ONCE(a_late_post_wakes_a_member_that_sleeps) {
    set_variable("OMP_WAIT_POLICY", "passive");
    int chain[13] = {0};
#pragma omp parallel for ordered(1) schedule(static, 1) num_threads(3)
    for (int i = 1; i < 13; i++) {
#pragma omp ordered depend(sink : i - 1)
        usleep(i % 3 * 1500);
        chain[i] = chain[i - 1] + 1;
#pragma omp ordered depend(source)
    }
    CHECK_EQUAL(chain[12], 12);
}
