#include "rig.h"

static int team_size(int asked) {
    int size = 0;
#pragma omp parallel num_threads(asked)
#pragma omp master
    size = omp_get_num_threads();
    return size;
}

TEST_ONCE(a_list_of_thread_counts_turns_nesting_on) {
    set_variable("OMP_NUM_THREADS", " 3 , 2");
    counter members = 0;
#pragma omp parallel
#pragma omp parallel
#pragma omp parallel
    add(&members, 1);
    CHECK_EQUAL(get(&members), 3 * 2 * 2);
}

TEST_ONCE(the_limit_on_levels_outranks_the_list) {
    set_variable("OMP_NUM_THREADS", "3,2");
    set_variable("OMP_MAX_ACTIVE_LEVELS", "1");
#pragma omp parallel
    CHECK_EQUAL(team_size(2), 1);
}

TEST_ONCE(the_thread_limit_covers_nested_teams) {
    set_variable("OMP_THREAD_LIMIT", "5");
    set_variable("OMP_NESTED", "TRUE");
    CHECK_EQUAL(omp_get_thread_limit(), 5);
    for (int round = 0; round < 3; round++) {
        CHECK_EQUAL(team_size(9), 5);
#pragma omp parallel num_threads(3)
#pragma omp master
        CHECK_EQUAL(team_size(9), 3);
    }
}

TEST_ONCE(only_a_dynamic_team_shrinks_to_the_cores) {
    set_variable("OMP_DYNAMIC", "true");
    use_pool(2, 3, ADAPTIVE_SPIN);
    CHECK_EQUAL(omp_get_num_procs(), 3);
    CHECK_EQUAL(team_size(9), 3);
    omp_set_dynamic(false);
    CHECK_EQUAL(team_size(9), 9);
}

TEST_ONCE(the_schedule_comes_from_the_environment) {
    set_variable("OMP_SCHEDULE", " monotonic : Guided , 7 ");
    omp_sched_t kind;
    int chunk;
    omp_get_schedule(&kind, &chunk);
    CHECK_EQUAL(kind, omp_sched_guided | omp_sched_monotonic);
    CHECK_EQUAL(chunk, 7);
}

TEST_ONCE(a_worker_gets_the_stack_that_was_asked_for) {
    set_variable("OMP_STACKSIZE", "40 m");
    set_variable("WEAVEPY_OPENMP_MODE", "strict");
#pragma omp parallel num_threads(2)
    if (omp_get_thread_num() == 1) {
        pthread_attr_t attributes;
        size_t bytes;
        pthread_getattr_np(pthread_self(), &attributes);
        pthread_attr_getstacksize(&attributes, &bytes);
        pthread_attr_destroy(&attributes);
        CHECK(bytes >= 40 << 20 && bytes < 48 << 20);
    }
}

TEST(controls_belong_to_the_task_that_sets_them) {
    omp_set_num_threads(3);
#pragma omp parallel
    {
        CHECK_EQUAL(omp_get_max_threads(), 3);
        omp_set_num_threads(5 + omp_get_thread_num());
        int inherited = omp_get_max_threads();
#pragma omp task
        {
            CHECK_EQUAL(omp_get_max_threads(), inherited);
            omp_set_num_threads(1);
        }
#pragma omp taskwait
        CHECK_EQUAL(omp_get_max_threads(), inherited);
    }
    CHECK_EQUAL(omp_get_max_threads(), 3);
    /* Through a pointer, or clang would assume that it gets back what it gave. */
    void (*volatile set)(int) = omp_set_num_threads;
    set(-4);
    CHECK_EQUAL(omp_get_max_threads(), 1);
}

TEST_ONCE(truth_can_be_written_as_llvm_allows) {
    set_variable("OMP_DYNAMIC", ".TRUE.");
    set_variable("OMP_NESTED", "Enabled ");
    set_variable("OMP_CANCELLATION", "y");
    set_variable("OMP_PLACES", "threads");
    set_variable("OMP_PROC_BIND", "0");
    CHECK(omp_get_dynamic() && omp_get_max_active_levels() > 1 && omp_get_cancellation());
    CHECK_EQUAL(omp_get_num_places(), 0);
}
