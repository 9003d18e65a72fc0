/* What only LLVM's and Intel's ABI has. */
#include <sched.h>

#include "rig.h"

#define TEN(each, prefix)                                                                          \
    each(prefix##0) each(prefix##1) each(prefix##2) each(prefix##3) each(prefix##4)                \
        each(prefix##5) each(prefix##6) each(prefix##7) each(prefix##8) each(prefix##9)
#define TWENTY(each) TEN(each, 1) TEN(each, 2)
#define SEVENTY(each) TWENTY(each) TEN(each, 3) TEN(each, 4) TEN(each, 5) TEN(each, 6) TEN(each, 7)
#define DECLARE(number) int v##number = number;
#define VERIFY(number) CHECK_EQUAL(v##number, number);

TEST(a_region_gets_each_of_many_variables) {
    SEVENTY(DECLARE)
#pragma omp parallel
    {
        TEN(VERIFY, 1)
    }
#pragma omp parallel
    {
        TWENTY(VERIFY)
    }
#pragma omp parallel
    {
        SEVENTY(VERIFY)
    }
}

TEST_ONCE(the_clauses_of_a_serial_region_do_not_reach_the_next) {
    omp_set_num_threads(3);
    volatile bool never = false;
#pragma omp parallel num_threads(5) if (never)
    CHECK(omp_get_num_threads() == 1 && omp_get_level() == 1);
#pragma omp parallel
    CHECK_EQUAL(omp_get_num_threads(), 3);
}

TEST(an_untied_task_runs_each_of_its_parts_once) {
    counter parts[3] = {0};
#pragma omp parallel
    for (int i = 0; i < 200; i++)
#pragma omp task untied if (i % 4)
    {
        add(&parts[0], 1);
#pragma omp task
        add(&parts[1], 1);
#pragma omp taskwait
        add(&parts[2], 1);
    }
    check_all(parts, 3, 200 * threads);
}

TEST(distribute_divides_a_loop_among_teams) {
    counter visits[50] = {0};
    int last = 0;
#pragma omp teams distribute parallel for num_teams(3) dist_schedule(static, 4) lastprivate(last)
    for (int i = 0; i < 50; i++) {
        CHECK_EQUAL(omp_get_team_num(), i / 4 % 3);
        add(&visits[last = i], 1);
    }
    CHECK_EQUAL(last, 49);
#pragma omp teams distribute parallel for num_teams(4) schedule(simd : static, 4)
    for (int i = 0; i < 50; i++)
        add(&visits[i], 1);
    check_all(visits, 50, 2);
}

TEST(a_taskloop_whose_bounds_cross_is_empty) {
    volatile long end = -5;
#pragma clang diagnostic ignored "-Wsign-compare"
#pragma omp taskloop grainsize(1)
    for (long i = 0; i < end; i++)
        CHECK(false);
}

#pragma omp declare reduction(append:long : omp_out = 10 * omp_out + omp_in)                       \
    initializer(omp_priv = 0)

TEST_ONCE(reductions_can_be_made_to_combine_in_order) {
    set_variable("KMP_DETERMINISTIC_REDUCTION", "yes");
    FOR_ROUNDS(20) {
        long digits = 0;
#pragma omp parallel num_threads(5) reduction(append : digits)
        digits = omp_get_thread_num() + 1;
        CHECK_EQUAL(digits, 12345);
    }
}

TEST_ONCE(kmp_variables_and_routines_set_the_same_things) {
    set_variable("KMP_BLOCKTIME", " 30 MS ");
    set_variable("KMP_STACKSIZE", "12mb");
    set_variable("KMP_LIBRARY", "serial");
    set_variable("KMP_ALL_THREADS", "6");
    set_variable("OMP_NUM_THREADS", "3");
    CHECK(kmp_get_blocktime() == 30 && kmp_get_stacksize_s() == 12 << 20);
    CHECK(omp_get_max_threads() == 1 && omp_get_thread_limit() == 6);
    kmp_set_library_throughput();
    kmp_set_blocktime(0);
    kmp_set_stacksize(1 << 20);
    CHECK(omp_get_max_threads() == 3 && kmp_get_blocktime() == 0 && kmp_get_stacksize() == 1 << 20);
    char *memory = kmp_aligned_malloc(10, 1024);
    CHECK(memory && (uintptr_t)memory % 1024 == 0);
    kmp_free(memory);
}

TEST_ONCE(kmp_affinity_binds_threads) {
    int cpu = sched_getcpu();
    char text[100];
    snprintf(text, sizeof text, "noverbose, granularity=fine, proclist=[%d,%d], explicit", cpu,
             cpu);
    set_variable("KMP_AFFINITY", text);
#pragma omp parallel num_threads(2)
    {
        kmp_affinity_mask_t mask;
        kmp_create_affinity_mask(&mask);
        CHECK_EQUAL(kmp_get_affinity(&mask), 0);
        for (int each = 0; each < kmp_get_affinity_max_proc(); each++)
            CHECK_EQUAL(kmp_get_affinity_mask_proc(each, &mask), each == cpu);
        kmp_destroy_affinity_mask(&mask);
        CHECK_EQUAL(omp_get_place_num(), omp_get_thread_num());
    }
}

/* ---- Entries that clang does not call, as Intel's compilers do ---- */

void __kmpc_atomic_float8_add(void *, int, double *, double);
int8_t __kmpc_atomic_fixed1_sub_cpt_rev(void *, int, int8_t *, int8_t, int);
uint32_t __kmpc_atomic_fixed4u_shr_cpt(void *, int, uint32_t *, uint32_t, int);
void __kmpc_dist_for_static_init_8u(void *, int, int, int *, uint64_t *, uint64_t *, uint64_t *,
                                    int64_t *, int64_t, int64_t);

TEST(atomic_entries_update_and_capture) {
    double total = 0;
#pragma omp parallel for
    for (int i = 0; i < 1000; i++)
        __kmpc_atomic_float8_add(NULL, 0, &total, 0.5);
    CHECK_EQUAL(total, 500);
    int8_t small = 3;
    CHECK_EQUAL(__kmpc_atomic_fixed1_sub_cpt_rev(NULL, 0, &small, 10, false), 3);
    CHECK_EQUAL(small, 7);
    CHECK_EQUAL(__kmpc_atomic_fixed4u_shr_cpt(NULL, 0, &(uint32_t){1u << 31}, 31, true), 1);
}

TEST(a_loop_that_counts_down_is_divided_among_teams_and_members) {
    counter visits[20] = {0}, lasts = 0;
#pragma omp teams num_teams(3)
#pragma omp parallel
    {
        uint64_t lower = 157, upper = 100, team_upper;
        int64_t stride;
        int last;
        __kmpc_dist_for_static_init_8u(NULL, 0, 34, &last, &lower, &upper, &team_upper, &stride, -3,
                                       1);
        for (uint64_t i = lower; i >= upper; i -= 3)
            add(&visits[(i - 100) / 3], 1);
        add(&lasts, last);
        CHECK(!last || upper == 100);
    }
    check_all(visits, 20, 1);
    CHECK_EQUAL(get(&lasts), 1);
}

void __kmpc_set_thread_limit(void *, int, int);

/* Newer versions of clang call this for a target construct's clause. */
TEST_ONCE(a_thread_limit_holds_for_the_task_that_sets_it) {
#pragma omp task if (0)
    {
        __kmpc_set_thread_limit(NULL, 0, 3);
#pragma omp parallel num_threads(5)
        CHECK(omp_get_num_threads() == 3 && omp_get_thread_limit() == 3);
    }
    CHECK(omp_get_thread_limit() > 3);
}

TEST(polling_around_a_taskyield_runs_descendants) {
#pragma omp parallel
    {
        counter done = 0;
#pragma omp task shared(done)
        for (int i = 0; i < 3; i++)
#pragma omp task shared(done) depend(inout : done)
            add(&done, 1);
        while (get(&done) < 3) {
#pragma omp taskyield
            sched_yield();
        }
#pragma omp barrier
    }
}

TEST_ONCE(the_runtime_schedule_is_static_until_one_is_chosen) {
#pragma omp parallel for schedule(runtime) num_threads(4)
    for (int i = 0; i < 400; i++)
        CHECK_EQUAL(omp_get_thread_num(), i / 100);
    omp_set_schedule(omp_sched_static, 1);
#pragma omp parallel for schedule(runtime) num_threads(4)
    for (int i = 0; i < 400; i++)
        CHECK_EQUAL(omp_get_thread_num(), i % 4);
}

TEST_ONCE(a_doacross_nest_may_be_too_large_for_a_byte_each) {
    enum { ROWS = 5, COLUMNS = 1 << 22, APART = 1 << 18 };
    static int depth[COLUMNS / APART];
#pragma omp parallel for ordered(2) schedule(static, 1) num_threads(2)
    for (int i = 0; i < ROWS; i++)
        for (int j = 0; j < COLUMNS; j++)
            if (j % APART == 3) {
#pragma omp ordered depend(sink : i - 1, j)
                CHECK_EQUAL(depth[j / APART]++, i);
#pragma omp ordered depend(source)
            }
    CHECK_EQUAL(depth[0], ROWS);
}
