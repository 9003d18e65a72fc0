/* A loop's space and grain: read from Python, numbered as cells, and cut into pieces. */
#ifndef WEAVEPY_SPACE_H
#define WEAVEPY_SPACE_H

#include "python/bridge.h"
#include "scheduler/tiling.h"

typedef enum space_kind { SPACE_COUNT, SPACE_RANGE, SPACE_SHAPE } space_kind;

typedef struct space {
    space_kind kind;
    int64_t elements, cells;
    int64_t job_grain; /* in cells, for the scheduler */
    bool merge;        /* whether neighbouring cells may share a piece */
    int64_t start, stop, step, cell_size;
    int64_t shape[WEAVE_MAX_RANK];
    weave_tiling tiling;
} space;

/* What one call of a body covers. numba bodies read it as a row of int64. */
typedef struct piece {
    int64_t cell, elements;
    int64_t bounds[2 * WEAVE_MAX_RANK]; /* start, stop and step; or the starts, then the stops */
} piece;

/* With `leaves`, each cell is a leaf of a reduction. Returns false with an exception set. */
bool space_read(space *self, PyObject *description, PyObject *grain, bool leaves);

/* Describes the first piece of the cells [first, end), and returns the cell that follows it. */
int64_t space_piece(const space *self, int64_t first, int64_t end, piece *part);

#define MOST_BOUNDS 3

/* Stores the body's leading arguments, any of which may be NULL for an error. Returns how many. */
int space_box_bounds(const space *self, const piece *part, PyObject *bounds[MOST_BOUNDS]);

#endif
