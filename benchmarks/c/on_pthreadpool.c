#include <pthreadpool.h>

#include "bench.h"

static pthreadpool_t pool;
static int pool_threads;

typedef struct callee {
    body_fn body;
    void *context;
} callee;

void runtime_start(int threads) {
    pool = pthreadpool_create((size_t)threads);
    pool_threads = threads;
}

static void run_tile(void *context, size_t start, size_t size) {
    const callee *call = context;
    call->body((int64_t)start, (int64_t)(start + size), call->context);
}

void runtime_for(int64_t count, body_fn body, void *context, loop_kind kind) {
    int64_t tile =
        kind == LOOP_UNEVEN ? even_share(count, UNEVEN_CHUNKS) : even_share(count, pool_threads);
    pthreadpool_parallelize_1d_tile_1d(pool, run_tile, &(callee){body, context}, (size_t)count,
                                       (size_t)tile,
                                       kind == LOOP_ISOLATED ? PTHREADPOOL_FLAG_YIELD_WORKERS : 0);
}

int64_t runtime_fib(int n) {
    (void)n;
    return UNSUPPORTED;
}

int64_t runtime_search(const tree *tree, const node *root) {
    (void)tree, (void)root;
    return UNSUPPORTED;
}

int64_t runtime_scope(int64_t count, body_fn body, void *context) {
    (void)count, (void)body, (void)context;
    return UNSUPPORTED;
}
