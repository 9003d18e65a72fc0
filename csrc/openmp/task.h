/* The life of a task: creation, running, and waiting for children. */
#ifndef WEAVE_OPENMP_TASK_H
#define WEAVE_OPENMP_TASK_H

#include "openmp/depend.h"
#include "openmp/task_queue.h"

/* The units of `counts`. A task holds its own record until it ends, and each record holds its
 * parent's, or its root's if it starts a segment. So parents can be followed within a segment, and
 * an implicit task with a single reference has no descendants left. The accesses are seq_cst (see
 * `eventcount`), and hand a task's writes to whoever waits for it. */
#define CHILD ((uint64_t)1)
#define REFERENCE ((uint64_t)1 << 32)

/* Past this, tasks are deferred however many are queued, so that a long chain fits the stack. */
#define MOST_INLINE_DEPTH 64

static inline uint64_t counts_of(task *task) {
    return atomic_load_explicit(&task->counts, memory_order_seq_cst);
}

static inline bool task_should_defer(member *self) {
    task *parent = self->task;
    uint32_t limit = parent->depth < ROOT_DEPTH ? QUEUED_NEAR_ROOT : QUEUED_FURTHER_DOWN;
    if (atomic_load_explicit(&self->queue.length, memory_order_relaxed) >= limit * self->size &&
        self->inline_depth < MOST_INLINE_DEPTH)
        return false;
    /* Outside a region, no barrier would ever run the task. */
    return !parent->final && self->team->setting.parent;
}

void task_init_implicit(task *implicit);
void task_free_spares(member *self);

/* A child of the current task, with `size` bytes at `data`. The caller fills those in, sets
 * `function` and `code`, and perhaps `constructed` and `priority`, and submits it. */
task *task_new(member *self, bool final, size_t size, size_t alignment);
/* Queues the task or runs it. `depend` may be NULL. */
void task_submit(member *self, task *child, bool deferrable, const dependences *depend);
/* Both of those, for a task that has no dependences, is not deferred, and needs no copy of `data`.
 */
void task_run_at_once(member *self, outlined_fn function, void *data, bool final);
/* In place of task_submit, for a caller that runs the task itself between the two. */
void task_enter(member *self, task *child);
void task_leave(member *self);
/* A task that does nothing but order others. */
void task_submit_empty(member *self, bool deferrable, const dependences *depend);
bool task_is_cancelled(member *self, const task *task);

/* One step of a wait: runs a task if there is one, and otherwise is team_wait. */
void task_help_or_wait(member *self, task_search *search);
/* At a barrier or the end of the body: waits for all that descends from the implicit task. */
void task_await_descendants(member *self);
void task_await_children(member *self, task *parent);
/* Waits until the current task's children allow a new one with these dependences to start. */
void task_await_dependences(member *self, const dependences *depend);

static inline void taskwait(member *self) {
    if (counts_of(self->task) % REFERENCE)
        task_await_children(self, self->task);
}

#endif
