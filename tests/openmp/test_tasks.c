#include <malloc.h>

#include "rig.h"

static int64_t fib(int n) {
    if (n < 2)
        return n;
    int64_t first, second;
#pragma omp task shared(first)
    first = fib(n - 1);
#pragma omp task shared(second) if (n % 5) final(n == 7)
    second = fib(n - 2);
#pragma omp taskwait
    return first + second;
}

TEST(taskwait_waits_for_children) {
    CHECK_EQUAL(fib(10), 55);
    FOR_ROUNDS(10) {
#pragma omp parallel
#pragma omp single
        CHECK_EQUAL(fib(18), 2584);
    }
}

/* Nothing waits for these, so each outlives its parent. */
static void spread(int depth, counter *leaves) {
    if (depth == 0)
        add(leaves, 1);
    for (int i = 0; depth > 0 && i < 3; i++) {
#pragma omp task if (i)
        spread(depth - 1, leaves);
    }
}

TEST(barriers_taskgroups_and_the_join_wait_for_all_descendants) {
    FOR_ROUNDS(20) {
        counter at_barrier = 0, at_join = 0;
#pragma omp parallel
        {
            counter in_group = 0;
#pragma omp taskgroup
            spread(3, &in_group);
            CHECK_EQUAL(get(&in_group), 27);
            spread(3, &at_barrier);
#pragma omp barrier
            CHECK_EQUAL(get(&at_barrier), 27 * threads);
            spread(2, &at_join);
        }
        CHECK_EQUAL(get(&at_join), 9 * threads);
    }
}

TEST(members_that_have_left_come_back_for_tasks) {
    FOR_ROUNDS(10) {
        counter ended = 0, arrived = 0, numbers[64] = {0};
#pragma omp parallel
        if (omp_get_thread_num() != round % threads) {
            add(&ended, 1);
        } else {
            AWAIT(round % 2 || get(&ended) == threads - 1);
            for (int i = 0; i < threads; i++) {
#pragma omp task
                {
                    add(&numbers[omp_get_thread_num()], 1);
                    meet_unseen(&arrived, threads);
                }
            }
        }
        check_all(numbers, threads, 1);
    }
}

static void check_little_memory_is_used(void) {
    CHECK(mallinfo2().uordblks + mallinfo2().hblkhd < 8 << 20);
}

static void chain(int left, counter *leaves) {
    if (left == 0) {
        check_little_memory_is_used();
        return;
    }
#pragma omp task
    add(leaves, 1);
#pragma omp task
    chain(left - 1, leaves);
}

TEST_ONCE(a_long_chain_of_tasks_fits_a_small_stack_and_heap) {
    set_variable("OMP_STACKSIZE", "1M");
    for (int size = 1; size <= 2; size++) {
        counter leaves = 0;
#pragma omp parallel num_threads(size)
#pragma omp single
#pragma omp taskgroup
        chain(100000, &leaves);
        CHECK_EQUAL(get(&leaves), 100000);
    }
}

static int depth_below(int levels) {
    int depth = 0;
    if (levels > 0) {
#pragma omp task shared(depth) if (levels % 3)
        depth = 1 + depth_below(levels - 1);
#pragma omp taskwait
    }
    return depth;
}

TEST(taskwait_works_at_any_depth) {
#pragma omp parallel
#pragma omp single
    CHECK_EQUAL(depth_below(300), 300);
}

TEST_ONCE(a_task_made_after_a_barrier_does_not_run_inside_it) {
    int phases[2];
    FOR_ROUNDS(2000) {
#pragma omp parallel num_threads(2)
        for (int phase = 0; phase < 50; phase++) {
            phases[omp_get_thread_num()] = phase;
#pragma omp task
            CHECK_EQUAL(phases[omp_get_thread_num()], phase);
#pragma omp barrier
        }
    }
}

TEST(a_waiting_task_runs_only_its_own_descendants) {
    /* Any other task that ran on top of the wait would want the same lock. */
    int total = 0;
#pragma omp parallel
#pragma omp single
    for (int i = 0; i < 100; i++) {
#pragma omp task
#pragma omp critical
        total += (int)fib(5);
    }
    CHECK_EQUAL(total, 500);
}

/* clang cannot copy an array of variable length into a task. */
#ifdef __clang__
#define COPIED_LENGTH(length) 80
#else
#define COPIED_LENGTH(length) length
#endif

typedef struct wide {
    _Alignas(256) int values[100];
} wide;

TEST(a_task_gets_its_own_copy_of_the_data) {
    counter total = 0;
    int length = threads + 3;
#pragma omp parallel
#pragma omp single
    for (int i = 0; i < 300; i++) {
        wide large = {.values[99] = i};
        int variable[COPIED_LENGTH(length)];
        variable[length - 1] = i;
#pragma omp task firstprivate(large, variable) if (i % 3)
        {
            volatile uintptr_t address = (uintptr_t)&large;
            CHECK_EQUAL(address % _Alignof(wide), 0);
            add(&total, large.values[99] + variable[length - 1]);
        }
    }
    CHECK_EQUAL(get(&total), 300 * 299);
}

static void run_random_graph(uint64_t seed, uint64_t *cells, int cell_count) {
    for (int i = 0; i < 1500; i++) {
        uint64_t *a = &cells[draw(&seed, cell_count)], *b = &cells[draw(&seed, cell_count)];
        uint64_t *target = &cells[draw(&seed, cell_count)];
#pragma omp task depend(in : *a, *b) depend(inout : *target) if (i % 50)
        *target = *target * 31 + *a * 7 + *b + (uint64_t)i;
    }
}

TEST(dependences_give_the_serial_result) {
    for (int cell_count = 1; cell_count <= 1000; cell_count *= 10) {
        uint64_t serial[1000] = {0}, parallel[1000] = {0};
        run_random_graph(5, serial, cell_count);
#pragma omp parallel
#pragma omp single
        run_random_graph(5, parallel, cell_count);
        CHECK(memcmp(serial, parallel, sizeof serial) == 0);
    }
}

TEST(readers_run_together_and_the_newer_kinds_of_dependence_hold) {
    int value = 0;
    counter readers = 0;
    omp_depend_t object;
#pragma omp parallel
#pragma omp single
    {
        for (int i = 0; i < 20; i++) {
#pragma omp task depend(mutexinoutset : value)
            value++;
        }
#pragma omp depobj(object) depend(in : value)
        for (int i = 0; i < threads; i++) {
#pragma omp task depend(depobj : object)
            {
                CHECK_EQUAL(value, 20);
                meet_unseen(&readers, threads);
            }
        }
#pragma omp taskwait depend(out : value)
        CHECK_EQUAL(get(&readers), threads);
    }
}

TEST_ONCE(an_endless_stream_of_dependent_tasks_needs_bounded_memory) {
    static char cells[60000];
#pragma omp parallel num_threads(2)
#pragma omp master
    {
        for (int i = 1; i < LENGTH(cells); i++) {
#pragma omp task depend(in : cells[i - 1], cells[0]) depend(out : cells[i])
            cells[i] = cells[i - 1] ^ 1;
        }
        check_little_memory_is_used();
    }
    CHECK_EQUAL(cells[LENGTH(cells) - 1], 1);
}

TEST_ONCE(higher_priorities_run_first) {
    set_variable("OMP_MAX_TASK_PRIORITY", "9");
    int next = 9;
#pragma omp parallel num_threads(1)
    for (int i = 0; i < 10; i++) {
#pragma omp task priority(i * 3 % 10)
        CHECK_EQUAL(i * 3 % 10, next--);
    }
    CHECK_EQUAL(next, -1);
}

#define COUNT_TASKS(expected, ...)                                                                 \
    do {                                                                                           \
        counter visits[100] = {0}, tasks = 0;                                                      \
        bool first = true;                                                                         \
        PRAGMA(omp taskloop firstprivate(first) shared(visits, tasks) __VA_ARGS__)                 \
        for (unsigned long long i = 3 * length; i > 0; i -= 3) {                                   \
            add(&visits[i / 3 - 1], 1);                                                            \
            add(&tasks, first);                                                                    \
            first = false;                                                                         \
        }                                                                                          \
        PRAGMA(omp taskwait)                                                                       \
        check_all(visits, length, 1);                                                              \
        CHECK_EQUAL(get(&tasks), expected);                                                        \
    } while (0)

TEST(a_taskloop_makes_the_tasks_that_its_clauses_ask_for) {
    volatile int length = 100;
#pragma omp parallel
#pragma omp single
    {
        COUNT_TASKS(7, num_tasks(7));
        COUNT_TASKS(100, num_tasks(1000) nogroup);
        COUNT_TASKS(3, grainsize(30));
#ifndef __clang__
        COUNT_TASKS(4, grainsize(strict : 30));
#endif
        COUNT_TASKS(1, grainsize(1000) if (0));
        length = 0;
        COUNT_TASKS(0, grainsize(2));
    }
}

/* clang 14 miscompiles an in_reduction through a pointer. */
#ifdef __clang__
#define ADD_IN_TASKS(total, count)                                                                 \
    for (int task = 0; task < count; task++) {                                                     \
        PRAGMA(omp task in_reduction(+ : total))                                                   \
        total++;                                                                                   \
    }
#else
static void add_in_tasks(int64_t *total, int count) {
    for (int i = 0; i < count; i++) {
#pragma omp task in_reduction(+ : total[0])
        total[0]++;
    }
}
#define ADD_IN_TASKS(total, count) add_in_tasks(&total, count)
#endif

TEST(task_reductions_combine_every_copy) {
    int64_t in_region = 0, in_loop = 0, in_group = 0, in_taskloop = 0, product = 1;
#pragma omp parallel reduction(task, + : in_region)
    {
        ADD_IN_TASKS(in_region, 3);
#pragma omp for reduction(task, + : in_loop) schedule(dynamic)
        for (int i = 0; i < 50; i++)
            ADD_IN_TASKS(in_loop, 2);
        CHECK_EQUAL(in_loop, 100);
#pragma omp single
#pragma omp taskgroup task_reduction(+ : in_group) task_reduction(* : product)
        {
            ADD_IN_TASKS(in_group, 200);
#pragma omp taskloop reduction(+ : in_taskloop) in_reduction(* : product)
            for (int i = 0; i < 40; i++) {
                in_taskloop += i;
                product *= 2;
            }
        }
    }
    CHECK_EQUAL(in_region, 3 * threads);
    CHECK_EQUAL(in_group, 200);
    CHECK_EQUAL(in_taskloop, 780);
    CHECK_EQUAL(product, (int64_t)1 << 40);
}

/* One branch in eight goes deep, so the queue fills with tasks that no waiter below may run. */
static void grow(int trunk, int twig, counter *nodes) {
    add(nodes, 1);
    for (int branch = 0; branch < 8 && (trunk || twig); branch++) {
#pragma omp task
        grow(trunk && !branch ? trunk - 1 : 0, trunk ? 1 : twig - 1, nodes);
    }
#pragma omp taskwait
}

TEST(an_unbalanced_deep_tree_under_a_wide_root_is_finished) {
    counter nodes = 0;
#pragma omp parallel
#pragma omp single
    for (int i = 0; i < 200; i++) {
#pragma omp task
        grow(i == 199 ? 500 : 0, 0, &nodes);
    }
    CHECK_EQUAL(get(&nodes), 199 + 500 * (1 + 7 * 9) + 9);
}

TEST_ONCE(a_waiter_finds_what_it_needs_under_other_tasks) {
    set_variable("OMP_MAX_TASK_PRIORITY", "5");
    for (int urgency = 0; urgency < 2; urgency++) {
        int value = 0;
        counter others = 0;
#pragma omp parallel num_threads(1)
        {
            for (int i = 0; i < 10; i++) {
#pragma omp task priority(urgency)
                add(&others, 1);
            }
#pragma omp task if (0)
            {
#pragma omp task depend(out : value)
                value = 1;
#pragma omp taskgroup
#pragma omp task depend(inout : value)
                value *= 7;
                CHECK_EQUAL(value, 7);
                CHECK_EQUAL(get(&others), 0);
            }
        }
    }
}

TEST(a_taskloop_of_very_many_tasks_still_makes_each) {
    enum { LENGTH = 20011 };
    static counter visits[LENGTH];
    counter tasks = 0;
#pragma omp parallel
#pragma omp single
    for (int asked = LENGTH - 3000; asked <= LENGTH; asked += 3000) {
        bool first = true;
#pragma omp taskloop num_tasks(asked) firstprivate(first) shared(tasks) nogroup
        for (int i = 0; i < LENGTH; i++) {
            add(&visits[i], 1);
            add(&tasks, first);
            first = false;
        }
#pragma omp taskwait
        check_all(visits, LENGTH, 1);
        check_all(&tasks, 1, asked);
    }
}

TEST(a_taskloop_of_any_size_divides_its_iterations_as_asked) {
    static counter visits[3000];
    uint64_t seed = 3;
#pragma omp parallel
#pragma omp single
    FOR_ROUNDS(60) {
        int length = 1 + (int)draw(&seed, LENGTH(visits)), asked = 1 + (int)draw(&seed, length);
        counter tasks = 0;
        int done = 0, outer = omp_get_max_threads();
#pragma omp taskloop num_tasks(asked) firstprivate(done) shared(tasks) final(round % 5 == 0)
        for (size_t i = 0; i < (size_t)length; i++) {
            /* What one task sets, or leaves running, is nothing to the next. */
            CHECK_EQUAL(omp_get_max_threads(), outer + done);
            omp_set_num_threads(outer + ++done);
            CHECK(done <= (length + asked - 1) / asked);
            add(&tasks, done == 1);
#pragma omp task if (i % 7 == 0)
            add(&visits[i], 1);
        }
        check_all(visits, length, 1);
        CHECK_EQUAL(get(&tasks), asked);
    }
}

TEST(every_member_can_take_part_in_a_taskloop_of_many_tasks) {
    counter arrived = 0;
#pragma omp parallel
#pragma omp single
#pragma omp taskloop grainsize(1) shared(arrived)
    for (size_t i = 0; i < 1000 * (size_t)threads; i++)
        meet_unseen(&arrived, threads);
    CHECK_EQUAL(get(&arrived), 1000 * threads);
}

TEST_ONCE(an_endless_stream_of_taskloops_needs_bounded_memory) {
    counter total = 0;
#pragma omp parallel num_threads(1)
    {
        for (int loop = 0; loop < 40000; loop++) {
#pragma omp taskloop grainsize(1) nogroup shared(total)
            for (int i = 0; i < 8; i++)
                add(&total, 1);
        }
        check_little_memory_is_used();
    }
    CHECK_EQUAL(get(&total), 8 * 40000);
}

TEST_ONCE(a_wait_that_ends_in_the_middle_of_a_chain_leaves_the_rest_to_run_later) {
    int first = 0, second = 0;
#pragma omp parallel num_threads(1)
    {
#pragma omp task depend(out : first, second)
        first = second = 1;
#pragma omp task depend(inout : second)
        second *= 5;
#pragma omp taskwait depend(in : first)
        CHECK_EQUAL(first, 1);
#pragma omp taskwait
        CHECK_EQUAL(second, 5);
    }
}
