/* The records of tasks, events and scopes: their states, references and memory. */
#ifndef WEAVE_TASK_H
#define WEAVE_TASK_H

#include <stdlib.h>

#include "scheduler/thread.h"

/* A task moves forward through these. Whoever moves it to RUNNING must finish it. */
enum { TASK_BLOCKED, TASK_QUEUED, TASK_RUNNING, TASK_DONE };
#define TASK_PHASE 3u
#define TASK_SLEEPERS 4u

/* One dependency, listed in the task that is depended on. */
typedef struct weave_edge {
    struct weave_edge *next;
    weave_task *dependent;
} weave_edge;

/* Owned by the dependent task. */
typedef struct weave_needs {
    _Atomic size_t unfinished;
    weave_task *next_in_scope;
    weave_body_fn body; /* set for the iterations of weave_spawn_each */
    void *context;
    int64_t index;
    weave_edge edges[];
} weave_needs;

/* A stolen task ends up in its thief's stock, so no two share a cache line. The first of
 * a task's two lines holds all that a join reads of it once it has finished. */
struct weave_task {
    _Alignas(64) _Atomic uint32_t state;
    /* One for the handle, and one for the deque entry or, before that, for the edges. */
    _Atomic uint32_t references;
    int status; /* valid once DONE */
    uint16_t cap;
    uint16_t fork_generation;
    weave_thread *spawner; /* if it was pushed on spawner->spawned, at `position` */
    int64_t position;
    weave_needs *needs;
    weave_task_fn function; /* NULL for an event */
    void *context;
    struct weave_scope_state *scope;
    _Atomic(weave_edge *) dependents;
    uint32_t float_mode;
    /* While the task runs, its descendants lie in runner->spawned from `first_child` on. */
    _Atomic(weave_thread *) runner;
    _Atomic int64_t
        path_ns; /* for profiles: the longest chain of work to its start, then its end */

    int64_t first_child;
    weave_task *next; /* among spare tasks, or those that a failure is being passed on to */
    void *block;      /* from malloc */
};

/* Lives on the stack of weave_scope, which returns only when `state` counts no tasks. */
typedef struct weave_scope_state {
    _Alignas(64) _Atomic int status; /* every task reads it, so it has a line to itself */
    /* A count (see account.h) in steps of SCOPE_TASK, and a flag. */
    _Alignas(64) _Atomic uint32_t state;
    _Atomic(weave_task *) blocked; /* those with dependencies, which a failure must seek out */
    _Atomic int64_t listings; /* since `blocked` was last pruned, less the tasks that it kept */
    _Atomic int64_t path_ns;
} weave_scope_state;

#define SCOPE_SLEEPER 1u
#define SCOPE_TASK 2u

#define MOST_SPARE_TASKS 256

static inline uint32_t weave_task_phase(weave_task *task) {
    /* Pairs with the exchange in finish_one: DONE hands over the status and the task's writes. */
    return atomic_load_explicit(&task->state, memory_order_acquire) & TASK_PHASE;
}

static inline bool weave_task_left_behind(const weave_task *task) {
    return task->fork_generation != (uint16_t)weave_config.fork_generation;
}

/* Moves a task on from `from`, keeping the flag. */
static inline bool weave_task_advance(weave_task *task, uint32_t from, uint32_t to) {
    uint32_t state = atomic_load_explicit(&task->state, memory_order_relaxed);
    while ((state & TASK_PHASE) == from)
        /* Pairs with itself: whoever claims a released task sees what its dependencies wrote. */
        if (atomic_compare_exchange_weak_explicit(&task->state, &state, state - from + to,
                                                  memory_order_acq_rel, memory_order_relaxed))
            return true;
    return false;
}

/* Moves a task from `phase` to RUNNING, if it is still there. */
static inline bool weave_task_claim(weave_task *task, uint32_t phase) {
    return weave_task_advance(task, phase, TASK_RUNNING);
}

/* Sets the fields that are the same in every task from weave_spawn. */
static inline weave_task *weave_task_reset(weave_task *task) {
    atomic_init(&task->state, TASK_QUEUED);
    atomic_init(&task->references, 2);
    atomic_init(&task->dependents, NULL);
    atomic_init(&task->runner, NULL);
    atomic_init(&task->path_ns, 0);
    task->needs = NULL;
    return task;
}

/* For a task that nobody else can reach, and that is as weave_task_reset left it. Being spawned and
 * then called directly by weave_join keeps it so. */
static inline void weave_task_recycle(weave_thread *self, weave_task *task) {
    if (WEAVE_LIKELY(self && self->spare_count < MOST_SPARE_TASKS)) {
        task->next = self->spare_tasks;
        self->spare_tasks = task;
        self->spare_count++;
    } else {
        free(task->block);
    }
}

static inline void weave_task_retain(weave_task *task) {
    atomic_fetch_add_explicit(&task->references, 1, memory_order_relaxed);
}

/* Frees a task that nobody else can reach. */
void weave_task_discard(weave_task *task);

/* Gives up a reference, and frees the task if that was the last. */
static inline void weave_task_drop(weave_task *task) {
    /* Pairs with itself: all other uses come before the last holder's free. */
    if (atomic_load_explicit(&task->references, memory_order_acquire) == 1 ||
        atomic_fetch_sub_explicit(&task->references, 1, memory_order_acq_rel) == 1)
        weave_task_discard(task);
}

#endif
