/* A shape as a grid of cells, numbered in row-major order. The Python binding shares it. */
#ifndef WEAVE_TILING_H
#define WEAVE_TILING_H

#include "platform/platform.h"
#include "scheduler/arithmetic.h"

/* Left to itself, the pool cuts only as many leading axes as give this many cells. */
#define WEAVE_ENOUGH_CELLS 256

typedef struct weave_tiling {
    int rank;
    int64_t count, elements;
    const int64_t *shape;
    int64_t tile[WEAVE_MAX_RANK], cells[WEAVE_MAX_RANK];
} weave_tiling;

/* All extents are positive, and `tile` may be NULL. Fails if there are too many elements. */
static inline bool weave_cut_shape(weave_tiling *grid, int rank, const int64_t *shape,
                                   const int64_t *tile) {
    grid->rank = rank;
    grid->shape = shape;
    grid->count = grid->elements = 1;
    for (int axis = 0; axis < rank; axis++) {
        grid->tile[axis] = tile ? tile[axis] : grid->count < WEAVE_ENOUGH_CELLS ? 1 : shape[axis];
        grid->cells[axis] = weave_pieces(shape[axis], grid->tile[axis]);
        if (__builtin_mul_overflow(grid->elements, shape[axis], &grid->elements))
            return false;
        grid->count *= grid->cells[axis];
    }
    return true;
}

/* Describes the largest box that starts at cell `first` and has at most `most` consecutive cells.
 * Returns how many it has. */
static inline int64_t weave_largest_box(const weave_tiling *grid, int64_t first, int64_t most,
                                        int64_t *starts, int64_t *stops) {
    int64_t size = 1;
    for (int axis = grid->rank - 1; axis >= 0; axis--) {
        int64_t cells = grid->cells[axis], at = first % cells;
        int64_t span = weave_min(most / size, cells - at);
        first /= cells;
        starts[axis] = at * grid->tile[axis];
        stops[axis] = at + span == cells ? grid->shape[axis] : (at + span) * grid->tile[axis];
        size *= span;
        if (span < cells)
            most = size; /* the axes before this one cannot grow */
    }
    return size;
}

#endif
