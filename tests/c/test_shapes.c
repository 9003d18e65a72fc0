/* Strided, tiled and staged loops. */
#include "harness.h"

/* ---- Strided ---- */

#define MOST_STEPS 300

typedef struct strided {
    int64_t start, step;
    unsigned char visits[MOST_STEPS];
} strided;

static int mark_steps(int64_t start, int64_t stop, int64_t step, void *context) {
    strided *loop = context;
    CHECK_EQUAL(step, loop->step);
    for (__int128 i = start; step > 0 ? i < stop : i > stop; i += step) {
        CHECK((i - loop->start) % step == 0 && (i - loop->start) / step < MOST_STEPS);
        loop->visits[(i - loop->start) / step]++;
    }
    return 0;
}

static void check_steps(int64_t start, int64_t stop, int64_t step, int64_t grain) {
    strided loop = {start, step, {0}};
    weave_options options = {.grain = grain};
    CHECK_EQUAL(weave_for_strided(start, stop, step, mark_steps, &loop, &options), WEAVE_OK);
    for (int n = 0; n < MOST_STEPS; n++) {
        __int128 i = start + (__int128)n * step;
        CHECK_EQUAL(loop.visits[n], step > 0 ? i < stop : i > stop);
    }
}

TEST(a_strided_loop_takes_each_step_once_in_either_direction) {
    uint64_t seed = 3;
    FOR_ROUNDS (300) {
        int64_t step = (draw(&seed, 9) + 1) * (draw(&seed, 2) ? 1 : -1);
        check_steps(draw(&seed, 200) - 100, draw(&seed, 200) - 100, step, draw(&seed, 4));
    }
    check_steps(INT64_MIN, INT64_MAX, INT64_MAX, 1);
    check_steps(INT64_MIN, INT64_MAX, INT64_MAX / 100, 1);
    check_steps(INT64_MAX, INT64_MIN, INT64_MIN, 1);
    check_steps(INT64_MAX - 5, INT64_MAX, 4, 1);
}

TEST_ONCE(a_strided_loop_refuses_no_step_and_too_many_steps) {
    CHECK_EQUAL(weave_for_strided(0, 9, 0, mark_steps, NULL, NULL), WEAVE_INVALID);
    CHECK_EQUAL(weave_for_strided(0, 9, 1, NULL, NULL, NULL), WEAVE_INVALID);
    CHECK_EQUAL(weave_for_strided(INT64_MIN, INT64_MAX, 1, mark_steps, NULL, NULL), WEAVE_INVALID);
}

/* ---- Tiled ---- */

#define MOST_AXES 4

typedef struct grid {
    int rank;
    int64_t shape[MOST_AXES];
    const int64_t *tile;
    unsigned char *visits;
} grid;

static void mark_cells(grid *loop, const int64_t *starts, const int64_t *stops, int axis,
                       int64_t offset) {
    if (axis == loop->rank)
        loop->visits[offset]++;
    else
        for (int64_t i = starts[axis]; i < stops[axis]; i++)
            mark_cells(loop, starts, stops, axis + 1, offset * loop->shape[axis] + i);
}

static int mark_box(const int64_t *starts, const int64_t *stops, void *context) {
    grid *loop = context;
    for (int axis = 0; axis < loop->rank; axis++) {
        int64_t extent = stops[axis] - starts[axis];
        CHECK(starts[axis] >= 0 && extent > 0 && stops[axis] <= loop->shape[axis]);
        if (loop->tile) {
            CHECK(starts[axis] % loop->tile[axis] == 0 && extent <= loop->tile[axis]);
            CHECK(extent == loop->tile[axis] || stops[axis] == loop->shape[axis]);
        }
    }
    mark_cells(loop, starts, stops, 0, 0);
    return 0;
}

TEST(tiles_cover_a_shape_once) {
    uint64_t seed = 4;
    FOR_ROUNDS (200) {
        int64_t tile[MOST_AXES], cells = 1;
        grid loop = {.rank = (int)draw(&seed, MOST_AXES + 1), .tile = round % 2 ? tile : NULL};
        for (int axis = 0; axis < loop.rank; axis++) {
            cells *= loop.shape[axis] = draw(&seed, cells < 30 ? 60 : 8);
            tile[axis] = draw(&seed, 8) ? draw(&seed, 9) + 1 : INT64_MAX;
        }
        loop.visits = calloc((size_t)cells + 1, 1);
        weave_options options = {.cost_ns = (double)draw(&seed, 2) * 100};
        CHECK_EQUAL(weave_for_tiles(loop.rank, loop.shape, loop.tile, mark_box, &loop, &options),
                    0);
        for (int64_t i = 0; i <= cells; i++)
            CHECK_EQUAL(loop.visits[i], i < cells);
        free(loop.visits);
    }
}

static int fail_box(const int64_t *starts, const int64_t *stops, void *context) {
    return FAILURE;
}

TEST_ONCE(a_tiled_loop_refuses_bad_shapes) {
    const int64_t good[] = {4, 4}, negative[] = {4, -1}, zero[] = {4, 0}, vast[] = {INT64_MAX, 2};
    CHECK_EQUAL(weave_for_tiles(2, good, NULL, fail_box, NULL, NULL), FAILURE);
    CHECK_EQUAL(weave_for_tiles(2, good, NULL, NULL, NULL, NULL), WEAVE_INVALID);
    CHECK_EQUAL(weave_for_tiles(2, NULL, NULL, fail_box, NULL, NULL), WEAVE_INVALID);
    CHECK_EQUAL(weave_for_tiles(-1, good, NULL, fail_box, NULL, NULL), WEAVE_INVALID);
    CHECK_EQUAL(weave_for_tiles(WEAVE_MAX_RANK + 1, good, NULL, fail_box, NULL, NULL),
                WEAVE_INVALID);
    CHECK_EQUAL(weave_for_tiles(2, negative, NULL, fail_box, NULL, NULL), WEAVE_INVALID);
    CHECK_EQUAL(weave_for_tiles(2, vast, NULL, fail_box, NULL, NULL), WEAVE_INVALID);
    CHECK_EQUAL(weave_for_tiles(2, good, zero, fail_box, NULL, NULL), WEAVE_INVALID);
    CHECK_EQUAL(weave_for_tiles(2, good, NULL, fail_box, NULL, ONE_BY_ONE), WEAVE_INVALID);
}

/* ---- Staged ---- */

typedef enum stage { NO_STAGE, BEFORE, BODY, AFTER } stage;

typedef struct staged {
    stage failing;
    meeting all;
    counter opened;
    int64_t closed, total; /* plain: `after` runs on one thread at a time */
} staged;

static _Thread_local int64_t *open_state;

static int open_sum(void **state, void *context) {
    staged *loop = context;
    CHECK(!open_state);
    meet(&loop->all);
    if (loop->failing == BEFORE)
        return FAILURE;
    add(&loop->opened, 1);
    *state = open_state = calloc(1, sizeof *open_state);
    return 0;
}

static int add_to_sum(int64_t start, int64_t stop, void *state, void *context) {
    CHECK(state && state == open_state);
    *open_state += stop - start;
    return ((staged *)context)->failing == BODY ? FAILURE : 0;
}

static int close_sum(void *state, void *context) {
    staged *loop = context;
    CHECK(state && state == open_state);
    loop->closed++;
    loop->total += *open_state;
    free(open_state);
    open_state = NULL;
    return loop->failing == AFTER ? FAILURE : 0;
}

static const weave_stages summing = {open_sum, add_to_sum, close_sum};

TEST(each_thread_opens_and_closes_one_stage) {
    staged loop = {.all.expected = threads};
    CHECK_EQUAL(weave_for_staged(0, 1000, &summing, &loop, ONE_BY_ONE), WEAVE_OK);
    CHECK_EQUAL(loop.closed, threads);
    CHECK_EQUAL(loop.total, 1000);
}

TEST(every_stage_that_opened_is_closed_whatever_fails) {
    FOR_ROUNDS (400) {
        staged loop = {.failing = round % 4};
        int status = weave_for_staged(-9, 300, &summing, &loop, round % 3 ? NULL : ONE_BY_ONE);
        CHECK_EQUAL(status, loop.failing ? FAILURE : WEAVE_OK);
        CHECK_EQUAL(loop.closed, get(&loop.opened));
        CHECK(loop.failing || loop.total == 309);
    }
}

static int count_stateless(int64_t start, int64_t stop, void *state, void *total) {
    CHECK(!state);
    return count_indices(start, stop, total);
}

TEST_ONCE(only_the_body_of_a_staged_loop_is_required) {
    counter total = 0;
    CHECK_EQUAL(weave_for_staged(0, 50, &(weave_stages){.body = count_stateless}, &total, NULL), 0);
    CHECK_EQUAL(get(&total), 50);
    CHECK_EQUAL(weave_for_staged(0, 50, &(weave_stages){0}, NULL, NULL), WEAVE_INVALID);
    CHECK_EQUAL(weave_for_staged(0, 50, NULL, NULL, NULL), WEAVE_INVALID);
    CHECK_EQUAL(weave_for_staged(0, 0, &summing, NULL, NULL), WEAVE_OK);
}
