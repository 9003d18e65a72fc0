/* The life of a task: creation, running, and waiting for children. */
#ifndef WEAVE_OPENMP_TASK_H
#define WEAVE_OPENMP_TASK_H

#include "openmp/task_memory.h"
#include "openmp/task_queue.h"

/* Past this many tasks run at once, each inside the last, they are deferred however many are
 * queued, so that a long chain fits the stack. A task that is taken from a queue starts the count
 * anew. */
#define MOST_INLINE_DEPTH 64

static inline bool task_can_defer(member *self) {
    /* Outside a region, no barrier would ever run the task. */
    return !self->task->final && self->team->setting.parent;
}

static inline bool task_should_defer(member *self) {
    task *parent = self->task;
    uint32_t limit = parent->depth < ROOT_DEPTH ? QUEUED_NEAR_ROOT : QUEUED_FURTHER_DOWN;
    if (atomic_load_explicit(&self->queue.length, memory_order_relaxed) >= limit * self->size &&
        self->inline_depth < MOST_INLINE_DEPTH)
        return false;
    return task_can_defer(self);
}

/* Queues the task or runs it. `depend` may be NULL. */
void task_submit(member *self, task *child, bool deferrable, const dependences *depend);
/* For a task that stands for many: a long queue is no reason to run it at once. */
void task_submit_eagerly(member *self, task *child);

/* For a caller that has run a task itself since task_enter, in place of submitting it. */
void task_leave(member *self);
/* A task that does nothing but order others. */
void task_submit_empty(member *self, bool deferrable, const dependences *depend);
bool task_is_cancelled(member *self, const task *task);

/* One step of a wait: runs a task if there is one, and otherwise is team_wait. */
void task_help_or_wait(member *self, task_search *search);
/* Runs one of the current task's descendants, if any is ready. */
void task_yield(member *self);
void task_finish_descendants(member *self);
void task_await_children(member *self, task *parent);
/* Waits until the current task's children allow a new one with these dependences to start. */
void task_await_dependences(member *self, const dependences *depend);

/* At a barrier or the end of the body: waits for all that descends from the implicit task. */
static inline void task_await_descendants(member *self) {
    if (WEAVE_UNLIKELY(counts_of(&self->implicit) != REFERENCE || self->implicit.children))
        task_finish_descendants(self);
}

static inline void taskwait(member *self) {
    if (counts_of(self->task) % REFERENCE)
        task_await_children(self, self->task);
}

static inline void task_enter(member *self, task *child) {
    self->task = child;
    self->inline_depth++;
}

static inline void task_return(member *self, task *child) {
    self->inline_depth--;
    self->task = child->parent;
}

/* Ends a task that runs at once, and enters a new sibling: as a rule, in the same record. */
static inline task *task_enter_next(member *self, task *child) {
    if (WEAVE_LIKELY(counts_of(child) == REFERENCE && !child->children)) {
        child->controls = child->parent->controls;
        return child;
    }
    task_return(self, child);
    record_retire(self, child);
    task_enter(self, record_create(self, false));
    return self->task;
}

static inline void run_at_once(member *self, task *child, outlined_fn function, void *data) {
    task_enter(self, child);
    function(data);
    task_return(self, child);
    record_retire(self, child);
}

/* task_new and task_submit, for a task that has no dependences, is not deferred, and needs no copy
 * of `data`. */
static inline void task_run_at_once(member *self, outlined_fn function, void *data, bool final) {
    run_at_once(self, record_create(self, final), function, data);
}

#endif
