/* The chunks of wp.map: a call for each item, with no Python of ours in between. */
#ifndef WEAVEPY_MAP_H
#define WEAVEPY_MAP_H

#include "python/bridge.h"

/* The values of one argument. */
typedef struct column {
    PyObject *sequence; /* borrowed; NULL for a range */
    int64_t start, step;
} column;

typedef struct mapping {
    PyObject *function; /* borrowed */
    PyObject *results;  /* a list with holes, hidden from the collector */
    /* No item from here on is needed: it is the count, or the earliest item that has failed. */
    _Atomic int64_t end;
    PyObject *error; /* of that item; guarded by the critical section of `results` */
    Py_ssize_t width;
    column *columns;
} mapping;

/* All of these need the GIL. This one returns false with an exception. */
bool mapping_begin(mapping *self, PyObject *function, PyObject *sequences, int64_t count);
/* Keeps an item's ordinary exception for the end. Returns false with any other, which must stop
 * all items. */
bool mapping_call(mapping *self, int64_t first, int64_t end);
/* Stops the chunks that are under way. */
void mapping_stop(mapping *self);
/* Returns the list or raises the earliest item's exception; or only tidies up, if not `whole`. */
PyObject *mapping_end(mapping *self, bool whole);

#endif
