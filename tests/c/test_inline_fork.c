#include <fenv.h>
#include <ucontext.h>

#include "harness.h"

static int succeed(void *context) {
    return 0;
}

/* Whether a fork is offered at once depends on the clock. This one is surely left on the list. */
static void fork_unseen(weave_frame *frame, weave_task_fn function, void *context) {
    *frame = (weave_frame){function, context, weave_forks.newest, weave_stack_position(), {0}};
    weave_forks.newest = frame;
}

static _Thread_local int64_t undone;

/* Replaces n by fib(n). */
static int fib(void *number) {
    int64_t *n = number, first = *n - 1, second = *n - 2;
    if (*n < 2)
        return 0;
    weave_frame frame;
    int status = weave_fork(&frame, fib, &first);
    if (status)
        return status;
    status = fib(&second);
    bool ours = weave_fork_undo(&frame);
    undone += ours;
    int other = ours ? fib(&first) : weave_fork_join(&frame);
    *n = first + second;
    return status ? status : other;
}

static void check_fib(int unused) {
    int64_t n = 20;
    CHECK_EQUAL(fib(&n), WEAVE_OK);
    CHECK_EQUAL(n, 6765);
}

TEST(inline_forks_recurse_from_many_threads_at_once) {
    FOR_ROUNDS (20)
        on_threads(3, check_fib);
}

#ifndef SLOWNESS
TEST_ONCE(inline_forks_of_short_calls_mostly_stay_out_of_the_library) {
    use_pool(2, 2, ADAPTIVE_SPIN);
    count_warnings();
    allow_threads(0);
    int64_t n = 30;
    CHECK_EQUAL(fib(&n), WEAVE_OK);
    CHECK(undone > n / 2);
}
#endif

TEST(inline_forks_of_long_calls_all_run_at_once) {
    weave_frame frames[64];
    meeting all = {.expected = threads};
    for (int i = 1; i < threads; i++)
        CHECK_EQUAL(weave_fork(&frames[i], meet, &all), WEAVE_OK);
    meet(&all);
    for (int i = 1; i < threads; i++)
        CHECK_EQUAL(weave_fork_join(&frames[i]), WEAVE_OK);
}

/* A joiner that wakes may take the pool over its limit for the length of a call. */
static counter joining;

static int stay_within_the_count(void *inside) {
    add(inside, 1);
    sleep_us(200);
    CHECK(get(inside) <= threads + get(&joining));
    add(inside, -1);
    return 0;
}

TEST(inline_forks_count_their_caller_among_the_threads) {
    weave_frame frames[80];
    counter inside = 0, ran = 0;
    for (int i = 0; i < LENGTH(frames); i++)
        weave_fork(&frames[i], stay_within_the_count, &inside);
    for (int i = 0; i < 20; i++)
        stay_within_the_count(&inside);
    add(&joining, 1);
    for (int i = LENGTH(frames); i--;)
        CHECK_EQUAL(weave_fork_join(&frames[i]), WEAVE_OK);
    /* Its place is free again. */
    weave_task *task = weave_spawn(count_call, &ran);
    AWAIT(get(&ran));
    weave_join(task);
}

/* ---- Random programs ---- */

typedef struct subtree {
    uint64_t seed;
    int64_t size, visited; /* plain, so that ThreadSanitizer sees a join that orders nothing */
} subtree;

static int visit(void *context);

static int visit_each(int64_t start, int64_t stop, void *children) {
    for (int64_t i = start; i < stop; i++)
        visit((subtree *)children + i);
    return 0;
}

static int spawn_and_leave(void *child) {
    weave_release(weave_spawn(visit, child));
    return 0;
}

static int scope_a_fork(void *child) {
    weave_frame frame;
    weave_fork(&frame, spawn_and_leave, child);
    return weave_fork_join(&frame);
}

/* Starts each child in any way, and joins them in any order. */
static int visit(void *context) {
    subtree *tree = context, children[6];
    weave_frame frames[6];
    weave_task *tasks[6];
    int due[6], dues = 0, count = 0;
    uint64_t seed = tree->seed;
    for (int64_t left = tree->size - 1; left > 0; left -= children[count++].size) {
        subtree *child = &children[count];
        *child = (subtree){seed * 31 + 7, count == 5 ? left : draw(&seed, left) + 1, 0};
        tasks[count] = NULL;
        int64_t way = draw(&seed, 24);
        if (way == 0) {
            CHECK_EQUAL(weave_for(-1, 1, do_nothing, NULL, ONE_BY_ONE), WEAVE_OK);
            CHECK_EQUAL(weave_for(0, 1, visit_each, child, NULL), WEAVE_OK);
        } else if (way == 1) {
            CHECK_EQUAL(weave_scope(scope_a_fork, child), WEAVE_OK);
        } else {
            due[dues++] = count;
            if (way == 2)
                tasks[count] = weave_spawn(visit, child);
            else
                CHECK_EQUAL(weave_fork(&frames[count], visit, child), WEAVE_OK);
        }
    }
    while (dues) {
        int place = draw(&seed, 8) ? dues - 1 : (int)draw(&seed, dues), i = due[place];
        due[place] = due[--dues];
        int status = tasks[i] ? weave_join(tasks[i]) : weave_fork_join(&frames[i]);
        CHECK_EQUAL(status, WEAVE_OK);
    }
    tree->visited++;
    while (count--)
        tree->visited += children[count].visited;
    return 0;
}

TEST(inline_forks_nest_with_loops_scopes_and_tasks_and_join_in_any_order) {
    FOR_ROUNDS (60) {
        subtree trees[4];
        for (int i = 0; i < LENGTH(trees); i++)
            trees[i] = (subtree){(uint64_t)(round * 4 + i), 1500, 0};
        CHECK_EQUAL(weave_for(0, LENGTH(trees), visit_each, trees, ONE_BY_ONE), WEAVE_OK);
        for (int i = 0; i < LENGTH(trees); i++)
            CHECK_EQUAL(trees[i].visited, 1500);
    }
}

TEST(inline_forks_by_the_thousand_may_lie_on_the_heap) {
    enum { COUNT = 20000 };
    weave_frame *frames = malloc(COUNT * sizeof *frames);
    for (int oldest_first = 0; oldest_first < 2; oldest_first++) {
        counter ran = 0;
        for (int i = 0; i < COUNT; i++)
            weave_fork(&frames[i], i % 100 ? count_call : fail, &ran);
        for (int k = 0; k < COUNT; k++) {
            int i = oldest_first ? k : COUNT - 1 - k;
            CHECK_EQUAL(weave_fork_join(&frames[i]), i % 100 ? WEAVE_OK : FAILURE);
        }
        CHECK_EQUAL(get(&ran), COUNT - COUNT / 100);
    }
    free(frames);
}

/* ---- When listed forks are offered, and what they inherit ---- */

static int hold_until_set(void *flag) {
    AWAIT(get(flag));
    return 0;
}

TEST_ONCE(inline_forks_on_the_list_are_offered_once_a_thief_starts_an_earlier_one) {
    use_pool(3, 3, 0);
    counter go = 0, started = 0, ran = 0;
    weave_frame holders[2], first, unseen, last;
    for (int i = 0; i < 2; i++) /* as many as there are workers */
        weave_fork(&holders[i], hold_until_set, &go);
    weave_fork(&first, count_call, &started);
    fork_unseen(&unseen, count_call, &ran);
    fork_unseen(&last, succeed, NULL);
    __atomic_store_n(&weave_forks.limit, 0, __ATOMIC_RELAXED);
    add(&go, 1);
    AWAIT(get(&started) && __atomic_load_n(&weave_forks.limit, __ATOMIC_RELAXED));
    CHECK_EQUAL(weave_fork_join(&last), WEAVE_OK);
    AWAIT(get(&ran));
    weave_frame *rest[] = {&unseen, &first, &holders[1], &holders[0]};
    for (int i = 0; i < LENGTH(rest); i++)
        CHECK_EQUAL(weave_fork_join(rest[i]), WEAVE_OK);
}

static int set_event(void *event) {
    return weave_event_set(event, WEAVE_OK) - 1;
}

TEST(inline_forks_on_the_list_are_offered_before_their_thread_sleeps) {
    weave_task *event = weave_event();
    weave_frame frame;
    fork_unseen(&frame, set_event, event);
    CHECK_EQUAL(weave_wait(event, WEAVE_FOREVER), WEAVE_OK);
    CHECK_EQUAL(weave_fork_join(&frame), WEAVE_OK);
    weave_release(event);
}

static int check_surroundings(void *ran) {
    CHECK_EQUAL(weave_get_num_threads(), 2);
    CHECK_EQUAL(fegetround(), FE_UPWARD);
    return count_call(ran);
}

static int fork_and_await(void *ran) {
    weave_frame frame;
    weave_fork(&frame, succeed, NULL);
    AWAIT(get(ran));
    return weave_fork_join(&frame);
}

TEST_ONCE(inline_forks_keep_their_cap_and_floating_point_mode) {
    use_pool(4, 4, 0);
    counter ran = 0;
    weave_frame frame;
    weave_set_thread_cap(2);
    fesetround(FE_UPWARD);
    fork_unseen(&frame, check_surroundings, &ran);
    weave_set_thread_cap(3);
    fork_and_await(&ran);
    CHECK_EQUAL(weave_fork_join(&frame), WEAVE_OK);
}

TEST_ONCE(inline_forks_keep_their_mode_under_a_task_that_has_another) {
    use_pool(2, 2, 0);
    count_warnings();
    allow_threads(0);
    counter ran = 0, done = 1;
    weave_task *task = weave_spawn(fork_and_await, &done);
    weave_frame frame;
    fesetround(FE_UPWARD);
    fork_unseen(&frame, check_surroundings, &ran);
    CHECK_EQUAL(weave_join(task), WEAVE_OK);
    CHECK_EQUAL(weave_fork_join(&frame), WEAVE_OK);
    CHECK_EQUAL(get(&ran), 1);
}

static int spawn_a_failure(void *ran) {
    weave_join(weave_spawn(fail, NULL));
    return count_call(ran);
}

TEST_ONCE(inline_forks_from_outside_a_scope_do_not_fall_into_it) {
    use_pool(2, 2, 0);
    counter ran = 0;
    weave_frame frame;
    fork_unseen(&frame, spawn_a_failure, &ran);
    CHECK_EQUAL(weave_scope(fork_and_await, &ran), WEAVE_OK);
    CHECK_EQUAL(weave_fork_join(&frame), WEAVE_OK);
}

static int fork_a_failure(void *unused) {
    weave_frame frame;
    weave_fork(&frame, fail, NULL);
    CHECK_EQUAL(weave_fork_join(&frame), FAILURE);
    return 0;
}

static int fork_after_a_failure(void *ran) {
    weave_frame frames[2];
    weave_fork(&frames[0], spawn_a_failure, ran);
    AWAIT(get(ran));
    weave_fork(&frames[1], count_call, ran);
    return weave_fork_join(&frames[1]) | weave_fork_join(&frames[0]);
}

TEST_ONCE(inline_forks_are_plain_calls_to_their_scope) {
    use_pool(2, 2, 0);
    counter ran = 0;
    CHECK_EQUAL(weave_scope(fork_a_failure, NULL), WEAVE_OK);
    CHECK_EQUAL(weave_scope(fork_after_a_failure, &ran), FAILURE);
    CHECK_EQUAL(get(&ran), 2);
}

/* ---- Errors ---- */

static weave_frame foreign;

static void join_the_foreign_frame(int unused) {
    CHECK_EQUAL(weave_fork_join(&foreign), WEAVE_INVALID);
}

TEST(inline_forks_refuse_bad_arguments_and_wrong_joins) {
    counter ran = 0;
    weave_frame frame = {0};
    CHECK_EQUAL(weave_fork_join(&frame), WEAVE_INVALID);
    CHECK_EQUAL(weave_fork(NULL, count_call, &ran), WEAVE_INVALID);
    CHECK_EQUAL(weave_fork_undo(NULL), 0);
    CHECK_EQUAL(weave_fork_join(NULL), WEAVE_INVALID);
    CHECK_EQUAL(weave_fork(&frame, NULL, NULL), WEAVE_INVALID);
    CHECK_EQUAL(weave_fork_undo(&frame), 0);
    CHECK_EQUAL(weave_fork_join(&frame), WEAVE_INVALID);
    for (int unseen = 0; unseen < 2; unseen++) {
        if (unseen)
            fork_unseen(&foreign, count_call, &ran);
        else
            weave_fork(&foreign, count_call, &ran);
        on_threads(1, join_the_foreign_frame);
        CHECK_EQUAL(weave_fork_join(&foreign), WEAVE_OK);
        CHECK_EQUAL(weave_fork_join(&foreign), WEAVE_INVALID);
    }
    CHECK_EQUAL(get(&ran), 2);
}

TEST_ONCE(inline_forks_run_at_their_joins_when_memory_runs_out) {
    use_pool(2, 2, 0);
    weave_get_num_threads();
    allow_allocations(0);
    check_fib(0);
}

/* None of these has a base case. */
static int run_away_in_the_fork(void *unused) {
    weave_frame frame;
    weave_fork(&frame, run_away_in_the_fork, NULL);
    return weave_fork_join(&frame);
}

static int run_away_beside_the_fork(void *unused) {
    weave_frame frame;
    int status = weave_fork(&frame, succeed, NULL);
    if (status == WEAVE_OK)
        status = run_away_beside_the_fork(NULL);
    weave_fork_join(&frame);
    return status;
}

static int run_away_in_both(void *unused) {
    weave_frame frame;
    if (weave_fork(&frame, run_away_in_both, NULL) == WEAVE_OK)
        CHECK_EQUAL(run_away_in_both(NULL), WEAVE_TOO_DEEP);
    return weave_fork_join(&frame);
}

static void *check_runaways(void *unused) {
    weave_task_fn runaways[] = {run_away_in_the_fork, run_away_beside_the_fork, run_away_in_both};
    for (int i = 0; i < LENGTH(runaways); i++) {
        CHECK_EQUAL(runaways[i](NULL), WEAVE_TOO_DEEP);
        check_fib(0);
    }
    return NULL;
}

static void check_runaways_on_a_stack_of(size_t bytes) {
    pthread_attr_t attributes;
    pthread_t thread;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, bytes);
    CHECK_EQUAL(start_test_thread(&thread, &attributes, check_runaways, NULL), 0);
    pthread_join(thread, NULL);
}

TEST(inline_forks_that_nest_too_deep_fail_and_leave_a_working_pool) {
#ifndef __SANITIZE_THREAD__ /* which takes most of a small stack for its own data */
    check_runaways_on_a_stack_of(256 << 10);
#endif
    check_runaways_on_a_stack_of(1536 << 10);
}

/* The sanitizers' own locks, and qemu's, do not survive a fork that has other threads running. Nor
 * do the sanitizers follow a change of stack, or a call chain as long as a whole stack holds. */
#if !defined(__SANITIZE_THREAD__) && !defined(__SANITIZE_ADDRESS__) && !defined(EMULATED)

TEST_ONCE(inline_forks_stop_short_of_the_end_of_the_main_stack) {
    use_pool(2, 2, ADAPTIVE_SPIN);
    check_runaways(NULL);
}

static int run_away_and_count(void *ran) {
    CHECK_EQUAL(run_away_beside_the_fork(NULL), WEAVE_TOO_DEEP);
    return count_call(ran);
}

TEST_ONCE(inline_forks_fail_throughout_a_nest_that_went_too_deep_on_another_thread) {
    use_pool(2, 2, 0);
    counter ran = 0;
    weave_frame frame;
    weave_fork(&frame, run_away_and_count, &ran);
    AWAIT(get(&ran));
    /* As if this thread had been forking inline all along, and had 64 KiB to go. */
    __atomic_store_n(&weave_forks.limit, weave_stack_position() - (64 << 10), __ATOMIC_RELAXED);
    CHECK_EQUAL(run_away_in_both(NULL), WEAVE_TOO_DEEP);
    CHECK_EQUAL(weave_fork_join(&frame), WEAVE_OK);
    check_fib(0);
}

#ifdef __GLIBC__ /* musl has no swapcontext */
static ucontext_t outside, inside;

static void fork_on_a_coroutine(void) {
    weave_frame frame;
    counter ran = 0;
    weave_fork(&frame, count_call, &ran);
    swapcontext(&inside, &outside);
    check_fib(0);
    CHECK_EQUAL(weave_fork_join(&frame), WEAVE_OK);
    CHECK_EQUAL(get(&ran), 1);
}

TEST(inline_forks_of_coroutines_may_interleave) {
    static char stack[1 << 20];
    getcontext(&inside);
    inside.uc_stack = (stack_t){.ss_sp = stack, .ss_size = sizeof stack};
    inside.uc_link = &outside;
    makecontext(&inside, fork_on_a_coroutine, 0);
    weave_frame frame;
    fork_unseen(&frame, fail, NULL);
    swapcontext(&outside, &inside);
    CHECK_EQUAL(weave_fork_join(&frame), FAILURE);
    swapcontext(&outside, &inside);
}
#endif

static weave_frame held[8], listed;
static counter released, listed_runs;

static void join_in_the_child(void) {
    meeting pair = {.expected = 2};
    weave_frame frame;
    weave_fork(&frame, meet, &pair);
    meet(&pair);
    CHECK_EQUAL(weave_fork_join(&frame), WEAVE_OK);
    CHECK_EQUAL(weave_fork_join(&listed), WEAVE_OK);
    CHECK_EQUAL(get(&listed_runs), 1);
    for (int i = LENGTH(held); i--;)
        CHECK_EQUAL(weave_fork_join(&held[i]), WEAVE_FORKED);
    check_fib(0);
}

TEST_ONCE(inline_forks_from_before_a_fork_run_in_the_child_or_are_left_behind) {
    use_pool(2, 2, 0);
    for (int i = 0; i < LENGTH(held); i++)
        weave_fork(&held[i], hold_until_set, &released);
    fork_unseen(&listed, count_call, &listed_runs);
    __atomic_store_n(&weave_forks.limit, 0, __ATOMIC_RELAXED);
    in_child(join_in_the_child);
    add(&released, 1);
    CHECK_EQUAL(weave_fork_join(&listed), WEAVE_OK);
    for (int i = LENGTH(held); i--;)
        CHECK_EQUAL(weave_fork_join(&held[i]), WEAVE_OK);
}

static void check_fib_in_a_child(void) {
    check_fib(0);
}

static int fork_the_process(void *ran) {
    in_child(check_fib_in_a_child);
    return count_call(ran);
}

TEST_ONCE(inline_forks_work_in_a_child_that_a_thief_forked) {
    use_pool(2, 2, 0);
    counter ran = 0;
    weave_frame frame;
    weave_fork(&frame, fork_the_process, &ran);
    AWAIT(get(&ran));
    CHECK_EQUAL(weave_fork_join(&frame), WEAVE_OK);
}

#endif
