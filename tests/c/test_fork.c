#include <sys/wait.h>
#include <unistd.h>

#include "harness.h"
#include "scheduler/fork.h"

/* The sanitizers' own locks, and qemu's, do not survive a fork that has other threads running. */
#if !defined(__SANITIZE_THREAD__) && !defined(__SANITIZE_ADDRESS__) && !defined(EMULATED)

static void check_pool_works(void) {
    check_threads_meet(threads);
    check_each_index_once(0, 5000, NULL);
    CHECK_EQUAL(fibonacci(12), 144);
    counter ran = 0;
    weave_release(weave_spawn(count_call, &ran));
    AWAIT(get(&ran));
}

static void work_and_fork(void) {
    static int generation;
    check_pool_works();
    CHECK_EQUAL(weave_private_fork_generation(), ++generation); /* the harness forks once */
    if (generation < 4)
        in_child(work_and_fork);
    check_pool_works();
}

TEST(every_generation_of_forks_has_a_working_pool) {
    work_and_fork();
}

static void fork_or_keep_busy(int thread) {
    static counter finished;
    if (thread == 0) {
        FOR_ROUNDS (10)
            in_child(check_pool_works);
        add(&finished, 1);
    }
    while (!get(&finished)) {
        weave_for(0, 50, do_nothing, NULL, ONE_BY_ONE);
        CHECK_EQUAL(fibonacci(8), 21);
    }
}

TEST(a_fork_while_other_threads_are_in_loops_and_tasks_leaves_a_working_pool) {
    on_threads(3, fork_or_keep_busy);
}

static weave_task *gate, *pending, *finished;
static counter ran;

static void look_at_inherited_tasks(void) {
    CHECK_EQUAL(weave_wait(finished, 0), FAILURE);
    CHECK_EQUAL(weave_join(weave_spawn_after(count_call, &ran, &pending, 1)), WEAVE_FORKED);
    CHECK_EQUAL(weave_event_set(gate, WEAVE_OK), 1);
    CHECK_EQUAL(weave_cancel(pending), 0);
    CHECK_EQUAL(weave_join(pending), WEAVE_FORKED);
    check_pool_works();
    CHECK_EQUAL(get(&ran), 0);
}

TEST(pending_tasks_stay_with_the_parent) {
    gate = weave_event();
    pending = weave_spawn_after(count_call, &ran, &gate, 1);
    CHECK_EQUAL(weave_wait(finished = weave_spawn(fail, NULL), WEAVE_FOREVER), FAILURE);
    in_child(look_at_inherited_tasks);
    weave_event_set(gate, WEAVE_OK);
    CHECK_EQUAL(weave_join(pending), WEAVE_OK);
    CHECK_EQUAL(get(&ran), 1);
}

static int fork_in_chunk(int64_t start, int64_t stop, void *all) {
    meet(all);
    if (start < 2)
        in_child(check_pool_works);
    return 0;
}

TEST(a_child_that_is_forked_in_a_body_has_a_working_pool) {
    CHECK_EQUAL(weave_for(0, threads, fork_in_chunk, &(meeting){.expected = threads}, ONE_BY_ONE),
                WEAVE_OK);
}

/* ---- Children that return into the work that they were forked in ---- */

static pid_t child = -1;
static _Thread_local bool is_caller;

static int fork_and_return(void *context) {
    CHECK(child != 0); /* a child that ran the body again would fork without end */
    if ((child = fork()) == 0) {
        alarm(TIME_LIMIT_SECONDS);
        allow_threads(UNLIMITED);
        check_pool_works();
    }
    return 0;
}

static void check_only_the_child_is_stopped(int status) {
    CHECK_EQUAL(status, child ? WEAVE_OK : WEAVE_FORKED);
    check_pool_works();
    if (child == 0)
        _exit(EXIT_SUCCESS);
    CHECK_EQUAL(waitpid(child, &status, 0), child);
    CHECK_EQUAL(status, 0);
}

static int fork_on_the_caller(int64_t start, int64_t stop, void *pair) {
    meet(pair);
    return is_caller ? fork_and_return(NULL) : 0;
}

TEST_ONCE(a_child_that_returns_into_a_loop_or_a_scope_is_told_so) {
    is_caller = true;
    use_pool(2, 2, 0);
    check_only_the_child_is_stopped(weave_scope(fork_and_return, NULL));
    check_only_the_child_is_stopped(
        weave_for(0, 2, fork_on_the_caller, &(meeting){.expected = 2}, ONE_BY_ONE));
}

/* The only worker is held and no other can start, so it is the caller that runs the task. */
static int hold_until_forked(int64_t start, int64_t stop, void *pair) {
    static counter forked;
    meet(pair);
    if (is_caller) {
        allow_threads(0);
        weave_join(weave_spawn(fork_and_return, NULL));
        add(&forked, 1);
    }
    AWAIT(get(&forked));
    return 0;
}

TEST_ONCE(a_child_that_returns_through_a_task_into_a_loop_is_told_so) {
    is_caller = true;
    use_pool(2, 2, 0);
    count_warnings();
    check_only_the_child_is_stopped(
        weave_for(0, 2, hold_until_forked, &(meeting){.expected = 2}, ONE_BY_ONE));
}

TEST_ONCE(a_child_that_returns_into_a_worker_exits) {
    use_pool(2, 2, 0);
    check_only_the_child_is_stopped(weave_wait(weave_spawn(fork_and_return, NULL), INT64_MAX));
}

#endif
