/* Work that comes at the worst moment, threads that do not start, and memory that runs out. */
#include "harness.h"
#include "scheduler/blocking.h"

static void start_a_worker(void) {
    weave_for(0, 2, do_nothing, NULL, ONE_BY_ONE);
}

static int release_and_meet(int64_t start, int64_t stop, void *pair) {
    release_the_parking_worker();
    return meet(pair);
}

TEST_ONCE(a_loop_that_comes_just_as_the_worker_parks_is_joined) {
    use_pool(2, 2, 0);
    hold_a_parking_worker(start_a_worker);
    CHECK_EQUAL(weave_for(0, 2, release_and_meet, &(meeting){.expected = 2}, ONE_BY_ONE), WEAVE_OK);
}

TEST_ONCE(a_task_that_comes_just_as_the_worker_parks_is_run) {
    use_pool(2, 2, 0);
    hold_a_parking_worker(start_a_worker);
    use_pool(1, 1, 0); /* so that no other worker may take it */
    counter ran = 0;
    weave_release(weave_spawn(count_call, &ran));
    release_the_parking_worker();
    AWAIT(get(&ran));
}

static int set_event(void *event) {
    return weave_event_set(event, WEAVE_OK) - 1;
}

static int spawn_some(void *ran) {
    for (int i = 0; i < 20; i++)
        weave_release(weave_spawn(count_call, ran));
    return 0;
}

static int startable;

static void work_with_few_threads(void) {
    use_pool(8, startable % 2 ? 2 : 8, 0);
    allow_threads(startable);
    count_warnings();
    for (int round = 0; round < 5; round++) {
        check_each_index_once(0, 1000, ONE_BY_ONE);
        CHECK_EQUAL(fibonacci(12), 144);
        counter ran = 0;
        CHECK_EQUAL(weave_scope(spawn_some, &ran), WEAVE_OK);
        CHECK_EQUAL(get(&ran), 20);

        /* More tasks block than there are threads, and only a task that nobody awaits frees them.
         */
        weave_task *gate = weave_event(), *waiters[12];
        for (int i = 0; i < LENGTH(waiters); i++)
            waiters[i] = weave_spawn(wait_for_event, gate);
        weave_task *last = weave_spawn_after(count_call, &ran, waiters, LENGTH(waiters));
        weave_task *waited = weave_spawn(set_event, gate);
        CHECK_EQUAL(weave_join(last) | weave_join(waited) | weave_join(gate), WEAVE_OK);
        for (int i = 0; i < LENGTH(waiters); i++)
            weave_release(waiters[i]);
    }
    CHECK(get(&warnings) <= 1);
    CHECK_EQUAL(get(&warnings), weave_private_short_of_threads());
    CHECK(startable > 0 || get(&warnings) == 1);
}

TEST_ONCE(when_threads_fail_to_start_the_answers_are_right_and_there_is_one_warning) {
    FOR_ROUNDS (4)
        for (startable = 0; startable < 6; startable++)
            in_child(work_with_few_threads);
}

TEST_ONCE(the_threads_that_did_start_are_still_used) {
    use_pool(8, 8, 0);
    allow_threads(1);
    count_warnings();
    for (int round = 0; round < 20; round++)
        CHECK_EQUAL(weave_for(0, 8, meet_in_chunk, &(meeting){.expected = 2}, ONE_BY_ONE), 0);
    CHECK_EQUAL(get(&warnings), 1);
}

#define FRAME_BYTES (64 << 10)

static counter waiting;

static int wait_in_a_large_frame(void *event) {
    volatile char frame[FRAME_BYTES];
    frame[0] = frame[FRAME_BYTES - 1] = 0;
    add(&waiting, 1);
    return wait_for_event(event) + frame[0];
}

TEST_ONCE(the_last_thread_does_not_stack_waiting_tasks_without_end) {
    use_pool(1, 1, 0);
    allow_threads(1);
    count_warnings();
    weave_task *gate = weave_event(), *tasks[(32 << 20) / FRAME_BYTES];
    for (int i = 0; i < LENGTH(tasks); i++)
        tasks[i] = weave_spawn(wait_in_a_large_frame, gate);
    for (int64_t seen = 0; seen == 0 || seen < get(&waiting); sleep_us(50000))
        seen = get(&waiting);
    weave_event_set(gate, WEAVE_OK);
    for (int i = 0; i < LENGTH(tasks); i++)
        CHECK_EQUAL(weave_join(tasks[i]), WEAVE_OK);
    weave_release(gate);
}

static int sum_leaf(int64_t start, int64_t stop, void *partial, void *context) {
    *(int64_t *)partial = stop - start;
    return 0;
}

static int add_partials(void *left, const void *right, void *context) {
    *(int64_t *)left += *(const int64_t *)right;
    return 0;
}

/* Says whether work succeeded. If not, memory must be the cause. */
static bool succeeded(int status) {
    CHECK(status == WEAVE_OK || status == WEAVE_NO_MEMORY);
    return status == WEAVE_OK;
}

static int allocations;

static void work_with_little_memory(void) {
    use_pool(3, 3, 0);
    count_warnings();
    allow_allocations(allocations);
    counter total = 0, ran = 0, iterations = 0;
    bool looped = succeeded(weave_for(0, 99, count_indices, &total, ONE_BY_ONE));
    CHECK_EQUAL(get(&total), looped * 99);

    weave_task *first = weave_spawn(count_call, &ran), *each[4];
    weave_task *second = weave_spawn_after(count_call, &ran, &first, 1);
    int finished = first && succeeded(weave_join(first));
    finished += second && succeeded(weave_join(second));
    CHECK_EQUAL(get(&ran), finished);

    finished = 0;
    if (succeeded(weave_spawn_each(LENGTH(each), count_indices, &iterations, NULL, each)))
        for (int i = 0; i < LENGTH(each); i++)
            finished += succeeded(weave_join(each[i]));
    CHECK_EQUAL(get(&iterations), finished);

    int64_t sum[512] = {0};
    weave_reducer summing = {sizeof sum, sum_leaf, add_partials};
    bool reduced = succeeded(weave_reduce(0, 9, &summing, sum, NULL, ONE_BY_ONE));
    CHECK_EQUAL(sum[0], reduced * 9);
    CHECK(allocations > 0 || !looped);
}

TEST_ONCE(when_memory_runs_out_work_is_done_or_refused) {
    for (allocations = 0; allocations < 25; allocations++)
        in_child(work_with_little_memory);
}

TEST_ONCE(loops_and_joined_tasks_allocate_nothing_once_warm) {
    use_pool(1, 1, 0);
    allow_threads(0);
    count_warnings();
    CHECK_EQUAL(fibonacci(15), 610);
    allow_allocations(0);
    CHECK_EQUAL(fibonacci(15), 610);
    use_pool(4, 4, 0);
    CHECK_EQUAL(weave_for(0, 1000, do_nothing, NULL, ONE_BY_ONE), WEAVE_OK);
}
