/* One call of parallel_for, parallel_reduce, parallel_for_staged or map. loop.c sets it up and runs
 * it, and bodies.c calls each kind of body. */
#ifndef WEAVEPY_LOOP_H
#define WEAVEPY_LOOP_H

#include <pthread.h>

#include "python/map.h"
#include "python/nesting.h"
#include "python/space.h"
#include "scheduler/loop.h"

/* A status: the cause is in the loop's `error`, `interrupt` or `pointer_status`. */
#define LOOP_FAILED (-1099)

/* A numba body bound to its arguments. weavepy/interop/numba_trampoline.py builds it. */
typedef struct compiled_body {
    /* A non-zero result comes with an exception in the calling thread's state. */
    int (*call)(const piece *part, void *frame);
    void (*release)(void *frame);
    void *frame;
    size_t frame_bytes;
} compiled_body;

/* A driver unboxes its arguments, and hands the bound body to one of these without the GIL. The
 * receiver must release the frame, which it may move. */
typedef struct receiver {
    int (*receive)(struct receiver *self, const compiled_body *body);
} receiver;

/* The Python objects are borrowed from the caller, except where it says otherwise. */
typedef struct loop {
    receiver receiver; /* first, so that it leads back to the loop */
    weave_job job;
    weave_options options;
    int status;
    PyObject *name; /* owned; only while profiling */

    PyObject *body, *arguments;
    PyObject *context; /* owned: the caller's context variables */
    int grad_mode;     /* the caller's */
    call_site site;
    mapping *map;
    PyObject *sink; /* of a reduction: sink(leaf, partial) */
    compiled_body compiled;
    weave_body_fn pointer;
    void *pointer_context;

    PyObject *before, *after;
    bool body_is_driver;
    pthread_mutex_t after_lock;

    PyObject *report;           /* report(elements done since the last report), or NULL */
    _Atomic int64_t unreported; /* elements */
    /* The first of each. The scheduler's join orders these before the caller's reads. */
    _Atomic(PyObject *) error, interrupt;
    _Atomic int pointer_status;

    space space;
} loop;

/* Moves the exception that is being raised into the loop. Returns LOOP_FAILED. */
int loop_keep_error(loop *self);

static inline void loop_count(loop *self, int64_t elements) {
    if (self->report)
        atomic_fetch_add_explicit(&self->unreported, elements, memory_order_relaxed);
}

/* The scheduler's callbacks. Their context is the loop. */
int run_python_chunk(int64_t first, int64_t end, void *context);
int run_compiled_chunk(int64_t first, int64_t end, void *context);
int run_pointer_chunk(int64_t first, int64_t end, void *context);
extern const weave_stages python_stages;

/* Returns driver(address of `to`, `leaves`, arguments). */
PyObject *call_driver(PyObject *driver, receiver *to, int64_t leaves, PyObject *arguments);

#endif
