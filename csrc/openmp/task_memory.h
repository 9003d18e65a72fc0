/* Allocating the records of tasks, and freeing each once nothing refers to it. Running a task at
 * once is the hottest path of a fine-grained program, so what it needs is inline. */
#ifndef WEAVE_OPENMP_TASK_MEMORY_H
#define WEAVE_OPENMP_TASK_MEMORY_H

#include <stdlib.h>

#include "openmp/depend.h"

/* The units of `counts`. A task holds its own record until it ends, and each record holds its
 * parent's, or its root's if it starts a segment. So parents can be followed within a segment, and
 * an implicit task with a single reference has no descendants left. The accesses are seq_cst (see
 * `eventcount`), and hand a task's writes to whoever waits for it. */
#define CHILD ((uint64_t)1)
#define REFERENCE ((uint64_t)1 << 32)

static inline uint64_t counts_of(task *task) {
    return atomic_load_explicit(&task->counts, memory_order_seq_cst);
}

void task_init_implicit(task *implicit);

/* A child of the current task, with `size` bytes at `data`. The caller fills those in, sets
 * `function` and `code`, and perhaps `constructed` and `priority`, and submits it. */
task *task_new(member *self, bool final, size_t size, size_t alignment);
void record_release(member *self, task *held, uint64_t amount);

static inline task *root_of(task *task) {
    while (!starts_segment(task))
        task = task->parent;
    return task->root;
}

static inline task *record_referent(task *task) {
    return starts_segment(task) ? task->root : task->parent;
}

static inline task *record_create(member *self, bool final) {
    task *created = spares_take(&self->spare_tasks, &self->team->task_depot, sizeof *created);
    task *parent = self->task;
    atomic_store_explicit(&created->counts, REFERENCE, memory_order_relaxed);
    created->parent = parent;
    created->group = parent->group;
    created->controls = parent->controls;
    created->final = parent->final || final;
    created->depth = parent->depth + 1;
    if (WEAVE_UNLIKELY(starts_segment(created)))
        created->root = root_of(parent);
    return created;
}

static inline void record_recycle(member *self, task *task) {
    spares_give(&self->spare_tasks, &self->team->task_depot, self->size, task);
}

/* Leaves the record's optional parts empty, as record_create expects them. */
static inline void record_clean(task *task) {
    if (WEAVE_UNLIKELY(task->children))
        depend_forget_children(task);
    if (WEAVE_UNLIKELY(task->large_data)) {
        free(task->large_data);
        task->large_data = NULL;
    }
}

static inline void record_retire(member *self, task *child) {
    record_clean(child);
    if (WEAVE_LIKELY(counts_of(child) == REFERENCE)) {
        record_recycle(self, child);
    } else {
        /* Its descendants outlive it, so it takes its reference after all. */
        atomic_fetch_add_explicit(&record_referent(child)->counts, REFERENCE, memory_order_relaxed);
        record_release(self, child, REFERENCE);
    }
}

#endif
