# weave.h for Cython 3. Callbacks are `noexcept nogil`. Release the GIL around a call whose callbacks
# take it, or the caller and the workers wait for each other.
from libc.stdint cimport int64_t

cdef extern from "weave.h" nogil:
    enum:
        WEAVE_OK
        WEAVE_INVALID
        WEAVE_NO_MEMORY
        WEAVE_CANCELLED
        WEAVE_TIMEOUT
        WEAVE_FORKED
        WEAVE_TOO_DEEP
        WEAVE_MAX_THREADS
        WEAVE_MAX_RANK

    # Threads

    int weave_get_num_threads()
    int weave_set_num_threads(int count)
    int weave_set_thread_cap(int cap)

    # Loops

    ctypedef int (*weave_body_fn)(int64_t start, int64_t stop, void *context) noexcept nogil
    ctypedef int (*weave_strided_fn)(int64_t start, int64_t stop, int64_t step,
                                     void *context) noexcept nogil
    ctypedef int (*weave_tile_fn)(const int64_t *starts, const int64_t *stops,
                                  void *context) noexcept nogil

    ctypedef struct weave_options:
        int64_t grain
        double cost_ns
        const char *name
        int (*poll)(void *poll_context) noexcept nogil
        void *poll_context

    ctypedef struct weave_stages:
        int (*before)(void **state, void *context) noexcept nogil
        int (*body)(int64_t start, int64_t stop, void *state, void *context) noexcept nogil
        int (*after)(void *state, void *context) noexcept nogil

    ctypedef struct weave_reducer:
        size_t size
        int (*leaf)(int64_t start, int64_t stop, void *partial, void *context) noexcept nogil
        int (*combine)(void *left, const void *right, void *context) noexcept nogil

    int weave_for(int64_t start, int64_t stop, weave_body_fn body, void *context,
                  const weave_options *options)
    int weave_for_strided(int64_t start, int64_t stop, int64_t step, weave_strided_fn body,
                          void *context, const weave_options *options)
    int weave_for_tiles(int rank, const int64_t *shape, const int64_t *tile, weave_tile_fn body,
                        void *context, const weave_options *options)
    int weave_for_staged(int64_t start, int64_t stop, const weave_stages *stages, void *context,
                         const weave_options *options)
    int weave_reduce(int64_t start, int64_t stop, const weave_reducer *reducer, void *result,
                     void *context, const weave_options *options)

    # Tasks

    ctypedef struct weave_task
    ctypedef int (*weave_task_fn)(void *context) noexcept nogil

    ctypedef struct weave_window:
        weave_task **tasks
        int64_t count, behind, ahead

    weave_task *weave_spawn(weave_task_fn function, void *context)
    weave_task *weave_spawn_after(weave_task_fn function, void *context, weave_task **after,
                                  size_t count)
    int weave_spawn_each(int64_t count, weave_body_fn body, void *context,
                         const weave_window *after, weave_task **tasks)
    int weave_join(weave_task *task)
    int weave_wait(weave_task *task, int64_t timeout_ns)
    int weave_cancel(weave_task *task)
    void weave_release(weave_task *task)
    weave_task *weave_event()
    int weave_event_set(weave_task *event, int status)
    int weave_scope(weave_task_fn function, void *context)

    # Fork and join

    ctypedef struct weave_frame:
        pass

    int weave_fork(weave_frame *frame, weave_task_fn function, void *context)
    int weave_fork_join(weave_frame *frame)
    bint weave_fork_undo(weave_frame *frame)
