/* Mutual exclusion and cancellation. */
#include "rig.h"

TEST(critical_atomic_and_locks_exclude) {
    int unnamed = 0, named = 0, locked = 0, nested = 0;
    long double wide = 0; /* too wide for an atomic instruction */
    omp_lock_t lock;
    omp_nest_lock_t nest;
    omp_init_lock(&lock);
    omp_init_nest_lock(&nest);
#pragma omp parallel for
    for (int i = 0; i < 3000; i++) {
#pragma omp critical
        {
            unnamed++;
            if (i % 500 == 0)
                sleep_us(3000);
        }
#pragma omp critical(name)
        named++;
#pragma omp atomic
        wide += 1;
        if (i % 2 || !omp_test_lock(&lock))
            omp_set_lock(&lock);
        locked++;
        omp_unset_lock(&lock);
        omp_set_nest_lock(&nest);
        CHECK_EQUAL(omp_test_nest_lock(&nest), 2);
        omp_unset_nest_lock(&nest);
        nested++;
        omp_unset_nest_lock(&nest);
    }
    CHECK(unnamed == 3000 && named == 3000 && wide == 3000 && locked == 3000 && nested == 3000);
    omp_destroy_lock(&lock);
    omp_destroy_nest_lock(&nest);
}

TEST(a_nestable_lock_belongs_to_a_task_not_a_thread) {
    omp_nest_lock_t nest;
    omp_init_nest_lock(&nest);
    omp_set_nest_lock(&nest);
#pragma omp parallel
    CHECK_EQUAL(omp_test_nest_lock(&nest), 0);
#pragma omp task shared(nest)
    CHECK_EQUAL(omp_test_nest_lock(&nest), 0);
    CHECK_EQUAL(omp_test_nest_lock(&nest), 2);
    omp_destroy_nest_lock(&nest);
}

TEST(cancelling_a_region_frees_those_at_a_barrier) {
    set_variable("OMP_CANCELLATION", "true");
    FOR_ROUNDS(30) {
        counter passed = 0;
#pragma omp parallel
        {
#pragma omp cancel parallel if (round % 2 && omp_get_thread_num() == round % threads)
#pragma omp for schedule(dynamic)
            for (int i = 0; i < 10; i++) {
#pragma omp task
                work_ns(100);
            }
            add(&passed, 1);
        }
        CHECK_EQUAL(get(&passed), round % 2 ? 0 : threads);
    }
}

TEST(cancelling_a_loop_leaves_the_next_alone) {
    set_variable("OMP_CANCELLATION", "true");
    counter later = 0;
#pragma omp parallel
    {
#pragma omp for schedule(static, 1)
        for (int i = 0; i < 1000; i++) {
#pragma omp cancel for if (i == 0)
            for (;; sleep_us(20)) {
#pragma omp cancellation point for
            }
        }
#pragma omp for schedule(dynamic)
        for (int i = 0; i < 100; i++) {
#pragma omp cancel for if (i < 0)
            add(&later, 1);
        }
    }
    CHECK_EQUAL(get(&later), 100);
}

TEST(cancelling_a_taskgroup_drops_its_waiting_tasks) {
    set_variable("OMP_CANCELLATION", "true");
    counter inside = 0, after = 0;
#pragma omp parallel
#pragma omp single
    {
#pragma omp taskgroup
        {
#pragma omp task depend(out : inside)
            {
#pragma omp cancel taskgroup
            }
            for (int i = 0; i < 20; i++) {
#pragma omp task depend(in : inside)
                add(&inside, 1);
            }
        }
#pragma omp task
        add(&after, 1);
    }
    CHECK_EQUAL(get(&inside), 0);
    CHECK_EQUAL(get(&after), 1);
}

TEST(cancel_does_nothing_unless_it_is_enabled) {
    counter passed = 0;
#pragma omp parallel
    {
#pragma omp cancel parallel
#pragma omp barrier
        add(&passed, 1);
    }
    CHECK_EQUAL(get(&passed), threads);
}
