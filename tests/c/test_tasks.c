/* Spawning, joining, waiting, cancelling and events. */
#include "harness.h"
#include "scheduler/worker.h"

TEST(a_task_for_each_call_gives_the_right_sum) {
    FOR_ROUNDS (30)
        CHECK_EQUAL(fibonacci(18), 2584);
}

#define MANY 1000

static int increment(void *number) {
    return (int)++*(int64_t *)number;
}

static void join_in_random_order(int thread) {
    uint64_t seed = (uint64_t)thread;
    FOR_ROUNDS (8) {
        weave_task *tasks[MANY];
        int64_t numbers[MANY], order[MANY];
        int count = (int)draw(&seed, MANY);
        for (int i = 0; i < count; i++) {
            numbers[i] = order[i] = i;
            tasks[i] = weave_spawn(increment, &numbers[i]);
        }
        for (int left = count; left > 0; left--) {
            int64_t *chosen = &order[draw(&seed, left)], i = *chosen;
            *chosen = order[left - 1];
            CHECK_EQUAL(weave_join(tasks[i]), i + 1);
            CHECK_EQUAL(numbers[i], i + 1);
        }
    }
}

TEST(tasks_from_many_threads_run_once_and_join_in_any_order) {
    on_threads(6, join_in_random_order);
}

TEST(a_task_that_nobody_joins_still_runs_however_it_meets_the_parking) {
    uint64_t seed = 6;
    counter ran = 0;
    FOR_ROUNDS (500) {
        weave_release(weave_spawn(count_call, &ran));
        AWAIT(get(&ran) == round);
        work_ns(draw(&seed, 60000));
    }
}

TEST(as_many_tasks_run_at_once_as_there_are_threads) {
    FOR_ROUNDS (cores < threads ? 4 : 100) {
        meeting all = {.expected = threads};
        weave_task *tasks[64];
        for (int i = 0; i < threads; i++)
            tasks[i] = weave_spawn(meet, &all);
        for (int i = 0; i < threads; i++)
            CHECK_EQUAL(weave_join(tasks[i]), WEAVE_OK);
    }
}

TEST(the_place_of_a_thread_that_stops_joining_goes_to_a_worker) {
    FOR_ROUNDS (2) {
        CHECK_EQUAL(fibonacci(10), 55);
        meeting all = {.expected = threads};
        weave_task *tasks[64];
        for (int i = 0; i < threads; i++)
            tasks[i] = weave_spawn(meet, &all);
        AWAIT(get(&all.arrived) == threads);
        for (int i = 0; i < threads; i++)
            CHECK_EQUAL(weave_join(tasks[i]), WEAVE_OK);
    }
}

static int keep_busy_until_all_came(void *context) {
    meeting *all = context;
    for (add(&all->arrived, 1); get(&all->arrived) < all->expected;) {
    }
    return 0;
}

TEST_ONCE(tasks_that_fill_the_cores_do_not_keep_out_the_other_threads_for_ever) {
    use_pool(3, 1, ADAPTIVE_SPIN);
    meeting all = {.expected = 3};
    weave_task *first = weave_spawn(keep_busy_until_all_came, &all);
    weave_task *second = weave_spawn(keep_busy_until_all_came, &all);
    CHECK_EQUAL(weave_join(weave_spawn(keep_busy_until_all_came, &all)), WEAVE_OK);
    CHECK_EQUAL(weave_join(second) | weave_join(first), WEAVE_OK);
}

static counter orphans;
static weave_task *handed_over[8];

static void spawn_and_exit(int thread) {
    for (int i = 0; i < 50; i++)
        weave_release(weave_spawn(count_call, &orphans));
    handed_over[thread] = weave_spawn(fail, NULL);
}

TEST(tasks_outlive_the_thread_that_spawned_them) {
    FOR_ROUNDS (20) {
        on_threads(LENGTH(handed_over), spawn_and_exit);
        for (int i = 0; i < LENGTH(handed_over); i++)
            CHECK_EQUAL(weave_join(handed_over[i]), FAILURE);
        AWAIT(get(&orphans) == round * LENGTH(handed_over) * 50);
    }
}

/* ---- Waiting ---- */

static int set_event(void *event) {
    return weave_event_set(event, WEAVE_OK) == 1 ? 0 : FAILURE;
}

TEST(blocked_tasks_do_not_starve_the_task_that_frees_them) {
    weave_task *gate = weave_event(), *waiters[100];
    for (int i = 0; i < LENGTH(waiters); i++)
        waiters[i] = weave_spawn(wait_for_event, gate);
    weave_task *setter = weave_spawn(set_event, gate);
    for (int i = 0; i < LENGTH(waiters); i++)
        CHECK_EQUAL(weave_join(waiters[i]), WEAVE_OK);
    CHECK_EQUAL(weave_join(setter), WEAVE_OK);
    weave_release(gate);
}

/* A waiter that ran `bystander` would never get to set the event. */
TEST(a_waiter_runs_no_unrelated_task) {
    FOR_ROUNDS (100) {
        weave_task *gate = weave_event(), *before = weave_spawn(wait_for_event, gate);
        weave_task *awaited = weave_spawn(fail, NULL), *after = weave_spawn(wait_for_event, gate);
        CHECK_EQUAL(weave_join(awaited), FAILURE);
        weave_event_set(gate, WEAVE_OK);
        CHECK_EQUAL(weave_join(before) | weave_join(after) | weave_join(gate), WEAVE_OK);
    }
}

static struct {
    weave_task *gate;
    _Atomic(weave_task *) younger;
    counter waited;
} siblings;

static int wait_out_of_turn(void *context) {
    weave_task *child = weave_spawn(fail, NULL);
    weave_wait(child, WEAVE_FOREVER);
    weave_release(child);
    weave_scope(fail, NULL);
    add(&siblings.waited, 1);
    sleep_us(20000);
    return 0;
}

static int spawn_siblings(void *context) {
    weave_release(weave_spawn(wait_for_event, siblings.gate));
    /* Pairs with the load in join_the_younger. */
    atomic_store_explicit(&siblings.younger, weave_spawn(wait_out_of_turn, NULL),
                          memory_order_release);
    return 0;
}

static int join_the_younger(void *context) {
    weave_release(weave_spawn(spawn_siblings, NULL));
    AWAIT(get(&siblings.waited) && atomic_load_explicit(&siblings.younger, memory_order_relaxed));
    weave_join(atomic_load_explicit(&siblings.younger, memory_order_acquire));
    return weave_event_set(siblings.gate, WEAVE_OK) - 1;
}

TEST_ONCE(a_joiner_does_not_take_a_tasks_elder_sibling_for_its_child) {
    use_pool(2, 2, ADAPTIVE_SPIN);
    siblings.gate = weave_event();
    CHECK_EQUAL(weave_join(weave_spawn(join_the_younger, NULL)), WEAVE_OK);
}

static int check_on_worker(void *context) {
    CHECK(weave_private_is_worker());
    return FAILURE;
}

TEST(neither_a_spawn_nor_a_timed_wait_runs_the_task) {
    FOR_ROUNDS (100) {
        weave_task *task = weave_spawn(check_on_worker, NULL);
        CHECK_EQUAL(weave_wait(task, INT64_MAX), FAILURE);
        CHECK_EQUAL(weave_wait(task, 0), FAILURE);
        CHECK_EQUAL(weave_join(task), FAILURE);
    }
}

TEST_ONCE(a_wait_times_out_no_sooner_than_asked_and_the_task_goes_on) {
    weave_task *gate = weave_event(), *task = weave_spawn(wait_for_event, gate);
    CHECK_EQUAL(weave_wait(task, 0), WEAVE_TIMEOUT);
    uint64_t began = weave_private_now_ns();
    CHECK_EQUAL(weave_wait(task, 5000000), WEAVE_TIMEOUT);
    CHECK(weave_private_now_ns() - began >= 5000000);
    CHECK_EQUAL(weave_event_set(gate, FAILURE), 1);
    CHECK_EQUAL(weave_event_set(gate, WEAVE_OK), 0);
    CHECK_EQUAL(weave_join(task), FAILURE);
    CHECK_EQUAL(weave_join(gate), FAILURE);
}

#define FRAME_BYTES (32 << 10)

static int chain_down(void *depth) {
    volatile char frame[FRAME_BYTES];
    frame[0] = frame[FRAME_BYTES - 1] = 0;
    return add(depth, -1) == 0 ? frame[0] : weave_join(weave_spawn(chain_down, depth));
}

TEST_ONCE(joins_may_nest_deeper_than_one_stack) {
    counter depth = (40 << 20) / FRAME_BYTES;
    CHECK_EQUAL(chain_down(&depth), WEAVE_OK);
    CHECK_EQUAL(get(&depth), 0);
}

static int loop_of_tasks(int64_t start, int64_t stop, void *total) {
    add(total, fibonacci(8) * (stop - start));
    return 0;
}

static int task_of_loops(void *total) {
    return weave_for(0, 10, loop_of_tasks, total, ONE_BY_ONE);
}

TEST(tasks_and_loops_nest_in_each_other) {
    FOR_ROUNDS (20) {
        counter total = 0;
        weave_task *tasks[10];
        for (int i = 0; i < LENGTH(tasks); i++)
            tasks[i] = weave_spawn(task_of_loops, &total);
        for (int i = 0; i < LENGTH(tasks); i++)
            CHECK_EQUAL(weave_join(tasks[i]), WEAVE_OK);
        CHECK_EQUAL(get(&total), 10 * 10 * 21);
    }
}

/* ---- Cancelling, and events ---- */

TEST(a_task_either_is_cancelled_or_runs) {
    uint64_t seed = 7;
    FOR_ROUNDS (2000) {
        counter ran = 0;
        weave_task *task = weave_spawn(count_call, &ran);
        work_ns(draw(&seed, 5000));
        int cancelled = weave_cancel(task);
        CHECK_EQUAL(weave_cancel(task), 0);
        CHECK_EQUAL(weave_join(task), cancelled ? WEAVE_CANCELLED : WEAVE_OK);
        CHECK_EQUAL(get(&ran), !cancelled);
    }
}

TEST_ONCE(a_running_task_cannot_be_cancelled) {
    meeting pair = {.expected = 2};
    weave_task *task = weave_spawn(meet, &pair);
    AWAIT(get(&pair.arrived) == 1);
    CHECK_EQUAL(weave_cancel(task), 0);
    meet(&pair);
    CHECK_EQUAL(weave_join(task), WEAVE_OK);
}

static weave_task *contested;
static counter winners;

static void race_to_set(int thread) {
    if (thread % 2)
        CHECK(weave_wait(contested, WEAVE_FOREVER) % 2 == 0);
    else if (weave_event_set(contested, thread))
        add(&winners, 1), CHECK_EQUAL(weave_wait(contested, 0), thread);
}

TEST_ONCE(one_setter_wins_an_event_and_all_waiters_wake) {
    use_pool(2, 2, 0);
    FOR_ROUNDS (100) {
        contested = weave_event();
        on_threads(8, race_to_set);
        CHECK_EQUAL(get(&winners), round);
        weave_release(contested);
    }
}

TEST_ONCE(task_functions_refuse_bad_arguments) {
    weave_task *task = weave_spawn(fail, NULL), *missing[] = {task, NULL};
    CHECK(!weave_spawn(NULL, NULL));
    CHECK(!weave_spawn_after(NULL, NULL, NULL, 0));
    CHECK(!weave_spawn_after(fail, NULL, NULL, 1));
    CHECK(!weave_spawn_after(fail, NULL, missing, 2));
    CHECK_EQUAL(weave_event_set(task, 0), WEAVE_INVALID);
    CHECK_EQUAL(weave_event_set(NULL, 0), WEAVE_INVALID);
    CHECK_EQUAL(weave_join(NULL), WEAVE_INVALID);
    CHECK_EQUAL(weave_wait(NULL, 0), WEAVE_INVALID);
    CHECK_EQUAL(weave_cancel(NULL), WEAVE_INVALID);
    CHECK_EQUAL(weave_scope(NULL, NULL), WEAVE_INVALID);
    weave_release(NULL);
    CHECK_EQUAL(weave_join(task), FAILURE);
}
