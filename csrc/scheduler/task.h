/* Tasks, events and scopes: their states, shared by spawn.c, task.c and join.c. */
#ifndef WEAVE_TASK_H
#define WEAVE_TASK_H

#include <stdlib.h>

#include "scheduler/pool.h"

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

struct weave_task {
    _Atomic uint32_t state;
    /* One for the handle, and one for the deque entry or, before that, for the edges. */
    _Atomic uint32_t references;
    weave_task_fn function; /* NULL for an event */
    void *context;
    struct weave_scope_state *scope;
    _Atomic(weave_edge *) dependents;
    weave_needs *needs;
    weave_thread *spawner; /* if it was pushed on spawner->spawned, at `position` */
    int64_t position;
    uint32_t float_mode;
    uint16_t cap;
    uint16_t fork_generation;
    /* While the task runs, its descendants lie in runner->spawned from `first_child` on. */
    _Atomic(weave_thread *) runner;
    _Atomic int64_t
        path_ns; /* for profiles: the longest chain of work to its start, then its end */

    int64_t first_child;
    int status;       /* valid once DONE */
    weave_task *next; /* among spare tasks, or those that a failure is being passed on to */
};

/* Lives on the stack of weave_scope, which returns only when `state` counts no tasks. */
typedef struct weave_scope_state {
    _Atomic uint32_t state; /* the unfinished tasks, in steps of SCOPE_TASK, and a flag */
    _Atomic int status;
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

/* For a task that nobody else can reach, and that is as blank_task left it. Being spawned and then
 * called directly by weave_join keeps it so. */
static inline void weave_task_recycle(weave_thread *self, weave_task *task) {
    if (WEAVE_LIKELY(self && self->spare_count < MOST_SPARE_TASKS)) {
        task->next = self->spare_tasks;
        self->spare_tasks = task;
        self->spare_count++;
    } else {
        free(task);
    }
}

void weave_task_drop(weave_task *task);
/* Lists a new task in those that it needs, and queues it if they have all succeeded. */
void weave_task_link(weave_task *task, weave_task *const *after, size_t count);
/* Moves a task from `phase` to RUNNING, if it is still there. */
bool weave_task_claim(weave_task *task, uint32_t phase);
/* Calls the function of a task, in the surroundings that it was spawned in. */
int weave_task_call(weave_thread *self, weave_task *task, bool stolen);
/* Calls and finishes a task that the caller has claimed and holds a reference to. */
void weave_task_run(weave_thread *self, weave_task *task, bool stolen);
/* Runs a task that came off a deque, unless it was claimed meanwhile, and drops the entry. */
void weave_task_run_entry(weave_thread *self, weave_task *task, bool stolen);

void weave_scope_fail(weave_scope_state *scope, int status);
void weave_scope_finish_task(weave_scope_state *scope, int64_t path_ns);

/* Runs one task from this thread's deques or another's, if there is any. */
bool weave_run_any_task(weave_thread *self);
bool weave_tasks_waiting(void);

#endif
