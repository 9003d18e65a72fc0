/* Strided, tiled and staged loops, each as a plain loop over a count. */
#include <pthread.h>

#include "scheduler/loop.h"
#include "scheduler/tiling.h"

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

typedef struct tiled_loop {
    weave_tiling tiling;
    bool merge; /* whether neighbouring cells may share a call */
    weave_tile_fn body;
    void *context;
} tiled_loop;

static int run_tiles(int64_t first, int64_t end, void *context) {
    const tiled_loop *loop = context;
    int64_t starts[WEAVE_MAX_RANK], stops[WEAVE_MAX_RANK];
    int status = 0;
    while (first < end && status == 0) {
        first +=
            weave_largest_box(&loop->tiling, first, loop->merge ? end - first : 1, starts, stops);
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
    tiled_loop loop = {.merge = !tile, .body = body, .context = context};
    if (!weave_cut_shape(&loop.tiling, rank, shape, tile))
        return WEAVE_INVALID;
    for (int axis = 0; axis < rank; axis++)
        own.cost_ns *= (double)loop.tiling.tile[axis];
    own.grain = tile ? 1 : 0;
    return run_adapted(loop.tiling.count, loop.tiling.elements, run_tiles, &loop, &own,
                       (uintptr_t)body);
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
