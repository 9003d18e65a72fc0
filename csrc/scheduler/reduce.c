#include "scheduler/reduce.h"

#include <stdlib.h>
#include <string.h>

#include "scheduler/arithmetic.h"
#include "scheduler/loop.h"

#define MOST_DEFAULT_LEAVES 1024
#define MOST_BLOCKS 4096
#define PARTIAL_ALIGNMENT 16
#define STACK_BYTES 4096

typedef struct reduction {
    const weave_reducer *reducer;
    void *context;
    int64_t start, count, leaf_size, leaves;
    int levels; /* a block has 2^levels leaves */
    size_t stride;
    char *partials; /* one per block */
} reduction;

/* About 4 * sqrt(count) leaves: enough to balance few dear indices, and few enough to cost little
 * beside many cheap ones. */
int64_t weave_private_leaf_size(int64_t count) {
    int bits = 64 - __builtin_clzll((uint64_t)count);
    int64_t size = weave_pieces(count, weave_min((int64_t)4 << bits / 2, MOST_DEFAULT_LEAVES));
    return size > 64 ? weave_pieces(size, 64) * 64 : size;
}

static char *allocate(size_t count, size_t stride, char *stack) {
    size_t bytes;
    if (__builtin_mul_overflow(count, stride, &bytes) || bytes > SIZE_MAX - WEAVE_LINE)
        return NULL;
    if (bytes <= STACK_BYTES)
        return stack;
    return aligned_alloc(WEAVE_LINE, (bytes + WEAVE_LINE - 1) / WEAVE_LINE * WEAVE_LINE);
}

/* Reduces the subtree of 2^level leaves from `first`, using one scratch partial per level. */
static int reduce_subtree(const reduction *r, int64_t first, int level, char *partial,
                          char *scratch) {
    if (level == 0) {
        int64_t offset = first * r->leaf_size;
        int64_t size = weave_min(r->leaf_size, r->count - offset);
        return r->reducer->leaf(r->start + offset, r->start + offset + size, partial, r->context);
    }
    int64_t half = (int64_t)1 << (level - 1);
    int status = reduce_subtree(r, first, level - 1, partial, scratch);
    if (status != 0 || half >= r->leaves - first)
        return status;
    status = reduce_subtree(r, first + half, level - 1, scratch, scratch + r->stride);
    return status ? status : r->reducer->combine(partial, scratch, r->context);
}

static int reduce_blocks(int64_t first, int64_t end, void *context) {
    const reduction *r = context;
    _Alignas(WEAVE_LINE) char stack[STACK_BYTES];
    char *scratch = allocate((size_t)r->levels, r->stride, stack);
    int status = scratch ? 0 : WEAVE_NO_MEMORY;
    for (int64_t block = first; block < end && status == 0; block++)
        status = reduce_subtree(r, block << r->levels, r->levels,
                                r->partials + (size_t)block * r->stride, scratch);
    if (scratch != stack)
        free(scratch);
    return status;
}

static int combine_blocks(const reduction *r, size_t blocks) {
    int status = 0;
    for (size_t gap = 1; gap < blocks; gap *= 2)
        for (size_t left = 0; left + gap < blocks && status == 0; left += 2 * gap)
            status = r->reducer->combine(r->partials + left * r->stride,
                                         r->partials + (left + gap) * r->stride, r->context);
    return status;
}

int weave_reduce(int64_t start, int64_t stop, const weave_reducer *reducer, void *result,
                 void *context, const weave_options *options) {
    weave_options own = options ? *options : (weave_options){0};
    if (!reducer || !reducer->leaf || !reducer->combine || !result || reducer->size == 0 ||
        reducer->size > SIZE_MAX / 2 || own.grain < 0)
        return WEAVE_INVALID;
    if (start >= stop)
        return WEAVE_OK;
    reduction r = {.reducer = reducer, .context = context, .start = start};
    if (__builtin_sub_overflow(stop, start, &r.count))
        return WEAVE_INVALID;
    r.leaf_size = own.grain ? own.grain : weave_private_leaf_size(r.count);
    r.leaves = weave_pieces(r.count, r.leaf_size);
    while ((r.leaves - 1) >> r.levels >= MOST_BLOCKS)
        r.levels++;
    int64_t blocks = ((r.leaves - 1) >> r.levels) + 1;
    r.stride = (reducer->size + PARTIAL_ALIGNMENT - 1) / PARTIAL_ALIGNMENT * PARTIAL_ALIGNMENT;
    _Alignas(WEAVE_LINE) char stack[STACK_BYTES];
    if (!(r.partials = allocate((size_t)blocks, r.stride, stack)))
        return WEAVE_NO_MEMORY;

    own.cost_ns *= (double)r.count / (double)blocks;
    own.grain = own.grain ? 1 : 0;
    int status = weave_private_run(&(weave_job){.stop = blocks,
                                                .body = reduce_blocks,
                                                .context = &r,
                                                .options = &own,
                                                .identity = (uintptr_t)reducer->leaf,
                                                .weight = r.count});
    if (status == 0)
        status = combine_blocks(&r, (size_t)blocks);
    if (status == 0)
        memcpy(result, r.partials, reducer->size);
    if (r.partials != stack)
        free(r.partials);
    return status;
}
