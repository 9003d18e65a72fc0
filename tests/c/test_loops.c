/* weave_for: coverage, who takes part, nesting, failures and polling. */
#include "harness.h"
#include "scheduler/loop.h"
#include "scheduler/shared_loop.h"

/* ---- Coverage ---- */

TEST(each_index_runs_once_at_any_size_grain_and_cost) {
    static const int64_t starts[] = {0, -17, INT64_MIN, INT64_MAX - 70000};
    static const double costs[] = {0, 0, 1e-300, 0.1, 50, 1e6, __builtin_inf()};
    uint64_t seed = 1;
    FOR_ROUNDS (600) {
        int64_t count = draw(&seed, (int64_t)2 << draw(&seed, 16));
        weave_options options = {.grain = draw(&seed, 2) ? draw(&seed, count + 3) / 8 : 0,
                                 .cost_ns = costs[draw(&seed, LENGTH(costs))]};
        check_each_index_once(starts[draw(&seed, LENGTH(starts))], count, &options);
    }
    for (int count = 0; count < 70; count++)
        check_each_index_once(0, count, NULL);
    check_each_index_once(5, 1000, &(weave_options){.grain = INT64_MAX});
}

TEST(ranges_of_up_to_2_to_the_63_indices_are_covered) {
    for (int64_t count = INT64_MAX; count > INT32_MAX; count >>= 7) {
        counter total = 0;
        CHECK_EQUAL(weave_for(-3, count - 3, count_indices, &total, NULL), WEAVE_OK);
        CHECK_EQUAL(get(&total), count);
        weave_options coarse = {.grain = count / 100};
        CHECK_EQUAL(weave_for(0, count, count_indices, &(counter){0}, &coarse), WEAVE_OK);
    }
}

TEST_ONCE(bad_arguments_and_empty_ranges_run_nothing) {
    counter total = 0;
    const weave_options bad[] = {{.grain = -1}, {.cost_ns = -1}, {.cost_ns = __builtin_nan("")}};
    for (int i = 0; i < LENGTH(bad); i++)
        CHECK_EQUAL(weave_for(0, 9, count_indices, &total, &bad[i]), WEAVE_INVALID);
    CHECK_EQUAL(weave_for(0, 9, NULL, NULL, NULL), WEAVE_INVALID);
    CHECK_EQUAL(weave_for(-1, INT64_MAX, count_indices, &total, NULL), WEAVE_INVALID);
    CHECK_EQUAL(weave_for(4, 4, count_indices, &total, NULL), WEAVE_OK);
    CHECK_EQUAL(weave_for(INT64_MAX, INT64_MIN, count_indices, &total, NULL), WEAVE_OK);
    CHECK_EQUAL(get(&total), 0);
}

/* A descriptor's generation has 16 bits, and a slice keeps the tag of the last loop that used it.
 */
TEST_ONCE(a_slice_is_not_taken_for_spent_when_its_tag_comes_round) {
    use_pool(4, 4, ADAPTIVE_SPIN);
    allow_threads(0);
    count_warnings();
    check_each_index_once(0, 4, ONE_BY_ONE);
    for (int loop = 1; loop < 1 << 16; loop++)
        weave_for(0, 2, do_nothing, NULL, ONE_BY_ONE);
    check_each_index_once(0, 4, ONE_BY_ONE);
}

/* ---- Who takes part ---- */

TEST(every_thread_joins_however_the_loop_meets_its_parking) {
    uint64_t seed = 2;
    FOR_ROUNDS (cores < threads ? 8 : 400) {
        check_threads_meet(threads);
        work_ns(draw(&seed, 100000));
    }
}

TEST(an_unseen_body_is_published_before_its_first_chunk) {
    meeting pair = {.expected = threads > 1 ? 2 : 1};
    CHECK_EQUAL(weave_for(0, 2, meet_in_chunk, &pair, NULL), WEAVE_OK);
}

#define STOLEN_COUNT 500

static int hold_first_until_the_rest_ran(int64_t start, int64_t stop, void *done) {
    if (start == 0)
        AWAIT(get(done) == STOLEN_COUNT - (stop - start));
    return count_indices(start, stop, done);
}

TEST(the_slice_of_a_stuck_thread_is_stolen) {
    const weave_options options[] = {{0}, {.grain = 1}, {.cost_ns = 1e6}};
    for (int i = 0; i < LENGTH(options) && threads > 1; i++)
        CHECK_EQUAL(
            weave_for(0, STOLEN_COUNT, hold_first_until_the_rest_ran, &(counter){0}, &options[i]),
            WEAVE_OK);
}

TEST(the_caller_finishes_alone_while_every_worker_is_busy) {
    meeting release = {.expected = threads + 1};
    weave_task *tasks[64];
    for (int i = 0; i < threads; i++)
        tasks[i] = weave_spawn(meet, &release);
    AWAIT(get(&release.arrived) == threads);
    check_each_index_once(0, 1000, ONE_BY_ONE);
    meet(&release);
    for (int i = 0; i < threads; i++)
        CHECK_EQUAL(weave_join(tasks[i]), WEAVE_OK);
}

static _Thread_local bool is_caller;

/* Under these, the scheduler's own steps take about as long as a small loop may. */
#if !defined(EMULATED) && !defined(__SANITIZE_THREAD__)
static int count_published(int64_t start, int64_t stop, void *published) {
    add(published, start == 0 && weave_current->context.loops);
    return 0;
}

/* Any loop can be preempted, and then looks dear. So this must hold for most, not for all. */
TEST_ONCE(a_loop_that_is_known_to_be_small_stays_inline) {
    use_pool(4, 4, ADAPTIVE_SPIN);
    counter published = 0;
    for (int loop = 0; loop < 10000; loop++) {
        weave_for(0, 100, count_published, &published, NULL);
        weave_for(0, 5000, count_published, &published, &(weave_options){.cost_ns = 0.01});
    }
    CHECK(get(&published) > 0 && get(&published) < 5000);
}
#endif

static int check_published_after_first(int64_t start, int64_t stop, void *dear) {
    if (dear && start == 0)
        sleep_us(2000);
    else if (dear)
        CHECK(weave_current->context.loops != 0);
    return 0;
}

TEST_ONCE(a_body_that_turns_dear_is_shared_in_the_same_call) {
    use_pool(2, 2, ADAPTIVE_SPIN);
    for (int calls = 100; calls < 120; calls++) {
        for (int loop = 0; loop < calls; loop++)
            weave_for(0, 8, check_published_after_first, NULL, NULL);
        CHECK_EQUAL(weave_for(0, 8, check_published_after_first, &calls, NULL), WEAVE_OK);
    }
}

static int meet_after_slow_start(int64_t start, int64_t stop, void *all) {
    static _Thread_local int chunks;
    if (++chunks == 1)
        sleep_us(5000);
    return chunks == 2 ? meet(all) : 0;
}

/* The loop is expected to be worth two chunks, so at first it admits one worker. */
TEST_ONCE(a_shared_loop_that_is_dearer_than_expected_lets_every_worker_in) {
    use_pool(4, 4, 0);
    weave_job job = {.stop = 1 << 20,
                     .body = meet_after_slow_start,
                     .context = &(meeting){.expected = 4},
                     .options = &(weave_options){.cost_ns = 1},
                     .min_chunk_ns = 1 << 19};
    CHECK_EQUAL(weave_private_run(&job), WEAVE_OK);
}

/* ---- Nesting, and many callers ---- */

#define SIDE 12

typedef struct cube {
    unsigned char *cells;
    int64_t stride;
} cube;

static int fill_cube(int64_t start, int64_t stop, void *context) {
    const cube *outer = context;
    for (int64_t i = start; i < stop; i++) {
        cube inner = {outer->cells + i * outer->stride, outer->stride / SIDE};
        if (outer->stride == 1)
            ++*inner.cells;
        else
            CHECK_EQUAL(weave_for(0, SIDE, fill_cube, &inner, i % 2 ? NULL : ONE_BY_ONE), WEAVE_OK);
    }
    return 0;
}

static void check_nested_loops(int unused) {
    FOR_ROUNDS (30) {
        unsigned char cells[SIDE * SIDE * SIDE] = {0};
        CHECK_EQUAL(weave_for(0, SIDE, fill_cube, &(cube){cells, SIDE * SIDE}, ONE_BY_ONE), 0);
        for (int i = 0; i < LENGTH(cells); i++)
            CHECK_EQUAL(cells[i], 1);
    }
}

static int most_threads_needed(void) {
    return threads - 1 + (cores < threads); /* the monitor */
}

TEST(loops_nested_three_deep_run_each_index_once_and_add_no_thread) {
    check_nested_loops(0);
    CHECK(get(&threads_started) <= most_threads_needed());
}

TEST(sixteen_callers_share_one_bounded_pool) {
    on_threads(16, check_nested_loops);
    CHECK(get(&threads_started) <= most_threads_needed());
}

static int nest_on_a_helper(int64_t start, int64_t stop, void *pair) {
    meet(pair);
    if (!is_caller) {
        sleep_us(200);
        check_threads_meet(2);
    }
    return 0;
}

TEST_ONCE(a_sleeping_caller_wakes_to_help_a_loop_nested_in_its_own) {
    use_pool(2, 2, 0);
    is_caller = true;
    FOR_ROUNDS (100)
        CHECK_EQUAL(weave_for(0, 2, nest_on_a_helper, &(meeting){.expected = 2}, ONE_BY_ONE), 0);
}

static int descend(int64_t start, int64_t stop, void *depth) {
    if (start > 0 || add(depth, 1) == 3 * WEAVE_LOOPS)
        return 0;
    return weave_for(0, 2, descend, depth, ONE_BY_ONE);
}

TEST(loops_run_when_the_board_is_full) {
    counter depth = 0;
    CHECK_EQUAL(descend(0, 1, &depth), WEAVE_OK);
    CHECK_EQUAL(get(&depth), 3 * WEAVE_LOOPS);
    check_threads_meet(threads);
}

/* ---- Failures and polls ---- */

typedef struct failing {
    int64_t first, every;
    counter running;
} failing;

static int fail_at_indices(int64_t start, int64_t stop, void *context) {
    failing *loop = context;
    add(&loop->running, 1);
    int status = 0;
    for (int64_t i = start; i < stop && !status; i++)
        status = i >= loop->first && (i - loop->first) % loop->every == 0 ? (int)i + 1 : 0;
    work_ns(1000);
    add(&loop->running, -1);
    return status;
}

TEST(a_failure_reaches_the_caller_with_no_chunk_still_running) {
    const int64_t cases[][2] = {{0, 999}, {100, 999}, {199, 999}, {3, 7}};
    FOR_ROUNDS (60) {
        for (int i = 0; i < LENGTH(cases); i++) {
            failing loop = {cases[i][0], cases[i][1], 0};
            int status = weave_for(0, 200, fail_at_indices, &loop, round % 2 ? NULL : ONE_BY_ONE);
            CHECK(status > loop.first && (status - 1 - loop.first) % loop.every == 0);
            CHECK_EQUAL(get(&loop.running), 0);
        }
    }
    check_threads_meet(threads);
}

#define ENDLESS ((int64_t)1 << 50)

static int fail_at_zero(int64_t start, int64_t stop, void *context) {
    return start == 0 ? FAILURE : 0;
}

static int run_failing_loop_at_zero(int64_t start, int64_t stop, void *context) {
    return start == 0 ? weave_for(0, ENDLESS, fail_at_zero, NULL, ONE_BY_ONE) : 0;
}

TEST(a_failure_drops_pending_chunks_also_from_a_nested_loop) {
    CHECK_EQUAL(weave_for(0, ENDLESS, run_failing_loop_at_zero, NULL, ONE_BY_ONE), FAILURE);
}

static int stop_at_second_poll(void *polls) {
    CHECK(is_caller);
    return add(polls, 1) >= 2 ? FAILURE : 0;
}

static int crawl(int64_t start, int64_t stop, void *context) {
    sleep_us(stop - start);
    return 0;
}

TEST(a_poll_on_the_calling_thread_stops_an_endless_loop) {
    is_caller = true;
    for (int grain = 0; grain <= 100; grain += 100) {
        counter polls = 0;
        weave_options options = {grain, .poll = stop_at_second_poll, .poll_context = &polls};
        CHECK_EQUAL(weave_for(0, ENDLESS, crawl, NULL, &options), FAILURE);
        CHECK_EQUAL(get(&polls), 2);
    }
    check_each_index_once(0, 1000, NULL);
}

typedef struct held_loop {
    meeting pair;
    counter polls;
} held_loop;

static int hold_helper_until_polled(int64_t start, int64_t stop, void *context) {
    held_loop *loop = context;
    meet(&loop->pair);
    AWAIT(is_caller || get(&loop->polls) == 2);
    return 0;
}

TEST_ONCE(the_caller_polls_while_it_waits_for_a_helper) {
    use_pool(2, 2, ADAPTIVE_SPIN);
    is_caller = true;
    held_loop loop = {.pair.expected = 2};
    weave_options options = {1, .poll = stop_at_second_poll, .poll_context = &loop.polls};
    CHECK_EQUAL(weave_for(0, 2, hold_helper_until_polled, &loop, &options), FAILURE);
}

static int nest_for_ever(int64_t start, int64_t stop, void *width) {
    volatile char ballast[4096] = {0}; /* ThreadSanitizer cannot follow very many frames */
    return weave_for(0, (intptr_t)width, nest_for_ever, width, NULL) + ballast[0];
}

static int open_scopes_for_ever(void *context) {
    volatile char ballast[4096] = {0};
    return weave_scope(open_scopes_for_ever, context) + ballast[0];
}

static void *run_away(void *unused) {
    CHECK_EQUAL(nest_for_ever(0, 1, (void *)1), WEAVE_TOO_DEEP);
    CHECK_EQUAL(nest_for_ever(0, 1, (void *)2), WEAVE_TOO_DEEP);
    CHECK_EQUAL(open_scopes_for_ever(NULL), WEAVE_TOO_DEEP);
    check_each_index_once(0, 1000, NULL);
    return NULL;
}

TEST_ONCE(loops_and_scopes_that_nest_for_ever_are_refused_before_the_stack_ends) {
    use_pool(2, 2, ADAPTIVE_SPIN);
    pthread_attr_t attributes;
    pthread_t thread;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, 4 << 20);
    CHECK_EQUAL(start_test_thread(&thread, &attributes, run_away, NULL), 0);
    pthread_join(thread, NULL);
    pthread_attr_destroy(&attributes);
}
