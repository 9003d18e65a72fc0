/* Parallel loops, reductions and tasks on one work-stealing pool. See docs/c-api.md.
 *
 * There is nothing to initialise, and any thread may call any function, also from inside a body
 * or a task. Callbacks return 0 to go on. Any other value stops the work and is handed to the
 * caller. They must not throw or longjmp. They run in the floating-point mode of the code that
 * started them; one that changes it must put it back before it spawns, joins or returns. */
#ifndef WEAVE_H
#define WEAVE_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define WEAVE_API __attribute__((visibility("default")))

/* The library's own statuses. Callbacks should leave -1000 to -1099 to it. */
enum {
    WEAVE_OK = 0,
    WEAVE_INVALID = -1000,   /* a bad argument; nothing has run */
    WEAVE_NO_MEMORY = -1001, /* an allocation failed */
    WEAVE_CANCELLED = -1002, /* the task was cancelled before it started */
    WEAVE_TIMEOUT = -1003,   /* the wait ran out; the task goes on */
    WEAVE_FORKED = -1004,    /* the work was left behind in the parent process */
    WEAVE_TOO_DEEP = -1005   /* calls were nested until the stack ran low */
};

/* ---- Threads ---- */

#define WEAVE_MAX_THREADS 1024

/* How many threads a loop started here may use, the caller included. */
WEAVE_API int weave_get_num_threads(void);

/* Sets the process-wide count, from 1 to WEAVE_MAX_THREADS, at any time. */
WEAVE_API int weave_set_num_threads(int count);

/* Caps the loops of this thread and of the work nested in it; 0 lifts the cap. Returns the
 * previous cap, to be restored, or a negative status. */
WEAVE_API int weave_set_thread_cap(int cap);

/* ---- Loops ---- */

typedef int (*weave_body_fn)(int64_t start, int64_t stop, void *context);

/* Zero is every field's default, and NULL stands for all defaults. */
typedef struct weave_options {
    int64_t grain;    /* indices in each call of the body (the last may have fewer) */
    double cost_ns;   /* rough time for one index; without it the body is timed */
    const char *name; /* shown in profiles; without it, the body's symbol */
    /* Called on the calling thread about every 20 ms, between chunks and while it waits. */
    int (*poll)(void *poll_context);
    void *poll_context;
} weave_options;

/* Calls `body` on disjoint chunks that cover [start, stop). Returns 0 or the first non-zero
 * status; in both cases no call of `body` is still running. */
WEAVE_API int weave_for(int64_t start, int64_t stop, weave_body_fn body, void *context,
                        const weave_options *options);

/* The indices start, start + step, ... short of stop. `step` may be negative. */
typedef int (*weave_strided_fn)(int64_t start, int64_t stop, int64_t step, void *context);
WEAVE_API int weave_for_strided(int64_t start, int64_t stop, int64_t step, weave_strided_fn body,
                                void *context, const weave_options *options);

#define WEAVE_MAX_RANK 32

/* Boxes that cover `shape`. `tile` gives their extents, or is NULL to let the pool choose;
 * options->grain must be 0. */
typedef int (*weave_tile_fn)(const int64_t *starts, const int64_t *stops, void *context);
WEAVE_API int weave_for_tiles(int rank, const int64_t *shape, const int64_t *tile,
                              weave_tile_fn body, void *context, const weave_options *options);

/* Each thread that takes a chunk calls `before` first and `after` last. `after` runs on one
 * thread at a time, and whenever `before` succeeded, even if the loop failed. */
typedef struct weave_stages {
    int (*before)(void **state, void *context);
    int (*body)(int64_t start, int64_t stop, void *state, void *context);
    int (*after)(void *state, void *context);
} weave_stages;
WEAVE_API int weave_for_staged(int64_t start, int64_t stop, const weave_stages *stages,
                               void *context, const weave_options *options);

/* `leaf` writes a partial of `size` bytes, and `combine` folds `right` into `left`. Leaves depend
 * on the range and the grain alone and combine in index order in a fixed tree, so the result is
 * the same at every thread count. An empty range or a failure leaves `result` untouched. */
typedef struct weave_reducer {
    size_t size;
    int (*leaf)(int64_t start, int64_t stop, void *partial, void *context);
    int (*combine)(void *left, const void *right, void *context);
} weave_reducer;
WEAVE_API int weave_reduce(int64_t start, int64_t stop, const weave_reducer *reducer, void *result,
                           void *context, const weave_options *options);

/* ---- Tasks ---- */

/* A handle to a task or an event. Give each one up once, with weave_join or weave_release.
 * Functions that return one return NULL for a bad argument or when memory runs out. */
typedef struct weave_task weave_task;
typedef int (*weave_task_fn)(void *context);

/* Queues `function`; it never runs inside this call. */
WEAVE_API weave_task *weave_spawn(weave_task_fn function, void *context);

/* Queues `function` once all of `after` have succeeded. If one fails, the task does not run and
 * takes that status. The caller keeps its handles to `after`. */
WEAVE_API weave_task *weave_spawn_after(weave_task_fn function, void *context,
                                        weave_task *const *after, size_t count);

/* Iteration i of one loop needs iterations i - behind to i + ahead of another, where they exist. */
typedef struct weave_window {
    weave_task *const *tasks;
    int64_t count, behind, ahead;
} weave_window;

/* A loop whose iterations are tasks: tasks[i] runs body(i, i + 1, context) as soon as its part of
 * `after` (which may be NULL) has succeeded. On failure nothing was spawned. */
WEAVE_API int weave_spawn_each(int64_t count, weave_body_fn body, void *context,
                               const weave_window *after, weave_task **tasks);

/* Waits, gives up the handle and returns the task's status. Meanwhile this thread may run the
 * task, what that waits for, and their descendants. None of them may wait for what follows. */
WEAVE_API int weave_join(weave_task *task);

/* Waits and returns the task's status, or WEAVE_TIMEOUT; keeps the handle. With a negative
 * timeout it waits for ever and may run the task itself, but nothing else. 0 only looks. */
WEAVE_API int weave_wait(weave_task *task, int64_t timeout_ns);

/* Returns 1 if the task had not started and now never will, else 0. */
WEAVE_API int weave_cancel(weave_task *task);

/* Gives up a handle without waiting. The task still runs. */
WEAVE_API void weave_release(weave_task *task);

/* An event is a task that is finished by hand. Setting returns 1 the first time, then 0. */
WEAVE_API weave_task *weave_event(void);
WEAVE_API int weave_event_set(weave_task *event, int status);

/* Calls `function`, then waits for every task spawned inside it, transitively. The first failure
 * cancels the scope's tasks that have not started, and is returned. */
WEAVE_API int weave_scope(weave_task_fn function, void *context);

/* ---- Fork and join ---- */

/* The memory of one forked call. It needs no initialising, and must stay where it is until the
 * join. Its fields are the library's. */
typedef struct weave_frame {
    weave_task_fn function;
    void *context;
    struct weave_frame *older;
    uintptr_t stack;
    void *reserved[4];
} weave_frame;

#define WEAVE_IN_HEADER static __inline__ __attribute__((unused))

/* Lets another thread call `function`. If none does, the join will, so nothing may wait for the
 * call by other means. Returns 0, WEAVE_INVALID or WEAVE_TOO_DEEP; after a failure the call never
 * runs, and a join is optional and returns the same status. */
WEAVE_IN_HEADER int weave_fork(weave_frame *frame, weave_task_fn function, void *context);

/* Makes the call or waits for it, and returns its status. Join each fork once, on the same thread,
 * before the callback that forked it returns. Newest first is the quick order. */
WEAVE_IN_HEADER int weave_fork_join(weave_frame *frame);

/* A shortcut before a join. If it returns 1 the fork is undone, and the caller does the work
 * itself, by a direct call. If it returns 0 nothing has changed, and the join is still due. */
WEAVE_IN_HEADER int weave_fork_undo(weave_frame *frame);

/* The rest is compiled into programs, so it is part of the ABI, but it is not for them to use. */

typedef struct weave_fork_list {
    weave_frame *newest; /* of the forks that no other thread can see yet */
    uintptr_t limit;     /* atomic; with the stack below this, forks and joins call the library */
} weave_fork_list;

/* The quickest kind of thread-local variable. musl cannot dlopen a library that has one. */
#ifdef __GLIBC__
#define WEAVE_QUICK_TLS __attribute__((tls_model("initial-exec")))
#else
#define WEAVE_QUICK_TLS
#endif

WEAVE_API extern __thread weave_fork_list weave_forks WEAVE_QUICK_TLS;
WEAVE_API int weave_fork_slowly(weave_frame *frame);
WEAVE_API int weave_fork_join_slowly(weave_frame *frame);

WEAVE_IN_HEADER uintptr_t weave_stack_position(void) {
    return (uintptr_t)__builtin_frame_address(0);
}

WEAVE_IN_HEADER int weave_fork_is_quick(void) {
    return weave_stack_position() >= __atomic_load_n(&weave_forks.limit, __ATOMIC_RELAXED);
}

WEAVE_IN_HEADER int weave_fork(weave_frame *frame, weave_task_fn function, void *context) {
    if (!frame)
        return WEAVE_INVALID;
    frame->function = function;
    frame->context = context;
    frame->older = weave_forks.newest;
    frame->stack = weave_stack_position();
    if (__builtin_expect(!function || !weave_fork_is_quick(), 0))
        return weave_fork_slowly(frame);
    weave_forks.newest = frame;
    return WEAVE_OK;
}

WEAVE_IN_HEADER int weave_fork_undo(weave_frame *frame) {
    if (__builtin_expect(!frame || weave_forks.newest != frame || !weave_fork_is_quick(), 0))
        return 0;
    weave_forks.newest = frame->older;
    return 1;
}

WEAVE_IN_HEADER int weave_fork_join(weave_frame *frame) {
    return weave_fork_undo(frame) ? frame->function(frame->context) : weave_fork_join_slowly(frame);
}

#undef WEAVE_IN_HEADER

#ifdef __cplusplus
}
#endif
#endif
