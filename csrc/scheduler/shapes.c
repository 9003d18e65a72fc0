/* Strided, tiled and staged loops, each as a plain loop over a count. */
#include <pthread.h>

#include "scheduler/config.h"

static int run_adapted(int64_t count, int64_t weight, weave_body_fn adapter, void *context,
                       const weave_options *options, uintptr_t users_body) {
    return weave_private_run(&(weave_job){.stop = count,
                                          .body = adapter,
                                          .context = context,
                                          .options = options,
                                          .identity = users_body,
                                          .weight = weight});
}

/* ---- Strided ---- */

typedef struct strided_loop {
    int64_t start, stop, step, count;
    weave_strided_fn body;
    void *context;
} strided_loop;

static int run_strided(int64_t first, int64_t end, void *context) {
    const strided_loop *loop = context;
    /* The products may wrap, but the sums lie between start and stop. */
    uint64_t start = (uint64_t)loop->start + (uint64_t)first * (uint64_t)loop->step;
    uint64_t stop = (uint64_t)loop->start + (uint64_t)end * (uint64_t)loop->step;
    return loop->body((int64_t)start, end == loop->count ? loop->stop : (int64_t)stop, loop->step,
                      loop->context);
}

int weave_for_strided(int64_t start, int64_t stop, int64_t step, weave_strided_fn body,
                      void *context, const weave_options *options) {
    if (!body || step == 0)
        return WEAVE_INVALID;
    uint64_t count = 0;
    if (step > 0 && start < stop)
        count = ((uint64_t)stop - (uint64_t)start - 1) / (uint64_t)step + 1;
    else if (step < 0 && start > stop)
        count = ((uint64_t)start - (uint64_t)stop - 1) / -(uint64_t)step + 1;
    if (count > INT64_MAX)
        return WEAVE_INVALID;
    strided_loop loop = {start, stop, step, (int64_t)count, body, context};
    return run_adapted(loop.count, loop.count, run_strided, &loop, options, (uintptr_t)body);
}

/* ---- Tiled ---- */

/* Left to itself, the pool cuts only as many leading axes as give this many cells. */
#define ENOUGH_CELLS 256

/* The shape is a grid of cells, numbered in row-major order. */
typedef struct tiled_loop {
    int rank;
    bool merge; /* whether neighbouring cells may share a call */
    const int64_t *shape;
    int64_t tile[WEAVE_MAX_RANK], cells[WEAVE_MAX_RANK];
    weave_tile_fn body;
    void *context;
} tiled_loop;

/* Describes the largest box that starts at cell `first` and has at most `most` consecutive cells.
 * Returns how many it has. */
static int64_t largest_box(const tiled_loop *loop, int64_t first, int64_t most, int64_t *starts,
                           int64_t *stops) {
    int64_t size = 1;
    for (int axis = loop->rank - 1; axis >= 0; axis--) {
        int64_t cells = loop->cells[axis], at = first % cells;
        int64_t span = weave_min(most / size, cells - at);
        first /= cells;
        starts[axis] = at * loop->tile[axis];
        stops[axis] = at + span == cells ? loop->shape[axis] : (at + span) * loop->tile[axis];
        size *= span;
        if (span < cells)
            most = size; /* the axes before this one cannot grow */
    }
    return size;
}

static int run_tiles(int64_t first, int64_t end, void *context) {
    const tiled_loop *loop = context;
    int64_t starts[WEAVE_MAX_RANK], stops[WEAVE_MAX_RANK];
    int status = 0;
    while (first < end && status == 0) {
        first += largest_box(loop, first, loop->merge ? end - first : 1, starts, stops);
        status = loop->body(starts, stops, loop->context);
    }
    return status;
}

int weave_for_tiles(int rank, const int64_t *shape, const int64_t *tile, weave_tile_fn body,
                    void *context, const weave_options *options) {
    weave_options own = options ? *options : (weave_options){0};
    if (!body || rank < 0 || rank > WEAVE_MAX_RANK || (rank && !shape) || own.grain)
        return WEAVE_INVALID;
    bool empty = false;
    for (int axis = 0; axis < rank; axis++) {
        if (shape[axis] < 0 || (tile && tile[axis] < 1))
            return WEAVE_INVALID;
        empty |= shape[axis] == 0;
    }
    if (empty)
        return WEAVE_OK;
    tiled_loop loop = {
        .rank = rank, .merge = !tile, .shape = shape, .body = body, .context = context};
    int64_t count = 1, elements = 1;
    for (int axis = 0; axis < rank; axis++) {
        loop.tile[axis] = tile ? tile[axis] : count < ENOUGH_CELLS ? 1 : shape[axis];
        loop.cells[axis] = weave_pieces(shape[axis], loop.tile[axis]);
        own.cost_ns *= (double)loop.tile[axis];
        if (__builtin_mul_overflow(elements, shape[axis], &elements))
            return WEAVE_INVALID;
        count *= loop.cells[axis];
    }
    own.grain = tile ? 1 : 0;
    return run_adapted(count, elements, run_tiles, &loop, &own, (uintptr_t)body);
}

/* ---- Staged ---- */

typedef struct staged_loop {
    const weave_stages *stages;
    void *context;
    pthread_mutex_t after_lock;
} staged_loop;

static int run_before(void **state, void *context) {
    const staged_loop *loop = context;
    return loop->stages->before ? loop->stages->before(state, loop->context) : 0;
}

static int run_body(int64_t start, int64_t stop, void *state, void *context) {
    const staged_loop *loop = context;
    return loop->stages->body(start, stop, state, loop->context);
}

static int run_after(void *state, void *context) {
    staged_loop *loop = context;
    if (!loop->stages->after)
        return 0;
    pthread_mutex_lock(&loop->after_lock);
    int status = loop->stages->after(state, loop->context);
    pthread_mutex_unlock(&loop->after_lock);
    return status;
}

int weave_for_staged(int64_t start, int64_t stop, const weave_stages *stages, void *context,
                     const weave_options *options) {
    static const weave_stages adapters = {run_before, run_body, run_after};
    if (!stages || !stages->body)
        return WEAVE_INVALID;
    staged_loop loop = {stages, context, PTHREAD_MUTEX_INITIALIZER};
    int status = weave_private_run(&(weave_job){.start = start,
                                                .stop = stop,
                                                .stages = &adapters,
                                                .context = &loop,
                                                .options = options,
                                                .identity = (uintptr_t)stages->body});
    pthread_mutex_destroy(&loop.after_lock);
    return status;
}
