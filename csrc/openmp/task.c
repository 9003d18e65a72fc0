/* The life of a task: creation, running, and waiting for children. */
#include <stdlib.h>
#include <string.h>

#include "openmp/team.h"

/* The units of `family`. A task holds its own record until it ends, and each record holds its
 * parent's, or its root's if it starts a line. So parents can be followed within a line, and an
 * implicit task with a single hold has no descendants left. The accesses are seq_cst (see `bell`),
 * and hand a task's writes to whoever waits for it. */
#define CHILD ((uint64_t)1)
#define HOLD ((uint64_t)1 << 32)

#define MOST_SPARES 256
/* Tasks that wait for their dependences are in no queue, and get a limit of their own. */
#define UNFINISHED_PER_MEMBER 1024
/* Past this, tasks are deferred however many are queued, so that a long chain fits the stack. */
#define MOST_INLINE_DEPTH 64

static uint64_t family_of(task *task) {
    return atomic_load_explicit(&task->family, memory_order_seq_cst);
}

/* ---- Records ---- */

void task_init_implicit(task *implicit) {
    atomic_init(&implicit->family, HOLD);
    implicit->root = implicit;
}

static task *root_of(task *task) {
    while (!starts_line(task))
        task = task->parent;
    return task->root;
}

static task *held_by(task *task) {
    return starts_line(task) ? task->root : task->parent;
}

static inline task *new_task(member *self, unsigned flags) {
    task *created = self->spare_tasks, *parent = self->task;
    if (WEAVE_LIKELY(created)) {
        self->spare_tasks = created->older;
        self->spare_count--;
    } else {
        created = allocate(1, sizeof *created);
    }
    atomic_store_explicit(&created->family, HOLD, memory_order_relaxed);
    created->parent = parent;
    created->group = parent->group;
    created->controls = parent->controls;
    created->final = parent->final || (flags & TASK_FINAL);
    created->depth = parent->depth + 1;
    if (WEAVE_UNLIKELY(starts_line(created)))
        created->root = root_of(parent);
    return created;
}

static inline void recycle(member *self, task *task) {
    if (WEAVE_UNLIKELY(self->spare_count == MOST_SPARES)) {
        free(task);
        return;
    }
    task->older = self->spare_tasks;
    self->spare_tasks = task;
    self->spare_count++;
}

void task_free_spares(member *self) {
    for (task *spare; (spare = self->spare_tasks);) {
        self->spare_tasks = spare->older;
        free(spare);
    }
}

static void let_go(member *self, task *held, uint64_t amount) {
    while (atomic_fetch_sub_explicit(&held->family, amount, memory_order_seq_cst) == amount) {
        task *next = held_by(held);
        recycle(self, held);
        held = next;
        amount = HOLD;
    }
}

static void copy_data(task *task, const task_recipe *recipe) {
    if (recipe->size <= sizeof task->small_data && recipe->alignment <= _Alignof(struct task))
        task->data = task->small_data;
    else
        task->data = task->large_data = allocate_aligned(recipe->alignment, recipe->size);
    if (recipe->copy)
        recipe->copy(task->data, recipe->data);
    else if (recipe->size)
        memcpy(task->data, recipe->data, recipe->size);
    if (recipe->bounds)
        memcpy(task->data, recipe->bounds, 2 * sizeof *recipe->bounds);
    task->function = recipe->function;
    task->constructed = recipe->copy != NULL;
}

/* ---- Running ---- */

bool task_is_cancelled(member *self, const task *task) {
    for (taskgroup *group = task->group; group; group = group->outer)
        if (atomic_load_explicit(&group->cancelled, memory_order_relaxed))
            return true;
    return atomic_load_explicit(&self->team->cancelled, memory_order_relaxed);
}

/* Leaves the record's optional parts empty, as new_task expects them. */
static inline void clean(task *task) {
    if (WEAVE_UNLIKELY(task->children))
        depend_forget_children(task);
    if (WEAVE_UNLIKELY(task->large_data)) {
        free(task->large_data);
        task->large_data = NULL;
    }
}

static inline void run_at_once(member *self, task *child, outlined_fn function, void *data) {
    self->task = child;
    self->inline_depth++;
    function(data);
    self->inline_depth--;
    self->task = child->parent;
    clean(child);
    if (WEAVE_LIKELY(family_of(child) == HOLD)) {
        recycle(self, child);
    } else {
        /* Its descendants outlive it, so it takes its hold after all. */
        atomic_fetch_add_explicit(&held_by(child)->family, HOLD, memory_order_relaxed);
        let_go(self, child, HOLD);
    }
}

void task_run_deferred(member *self, task *child) {
    if (!settings.cancellation || child->constructed || !task_is_cancelled(self, child)) {
        task *suspended = self->task;
        weave_span span;
        weave_span_begin(&span, WEAVE_SPAN_REGION, NULL, child->function);
        self->task = child;
        child->function(child->data);
        self->task = suspended;
        weave_span_end(&span);
    }
    clean(child);
    if (child->node) {
        depend_finish(self, child->node);
        child->node = NULL;
    }
    if (child->group)
        atomic_fetch_sub_explicit(&child->group->unfinished, 1, memory_order_seq_cst);
    let_go(self, child->parent, CHILD);
    let_go(self, child, HOLD);
    bell_ring(&self->team->bell);
}

/* ---- Creating ---- */

static inline bool should_defer(member *self) {
    task *parent = self->task;
    uint32_t limit = parent->depth < ROOT_DEPTH ? QUEUED_NEAR_ROOT : QUEUED_FURTHER_DOWN;
    if (atomic_load_explicit(&self->queue.length, memory_order_relaxed) >= limit * self->size &&
        self->inline_depth < MOST_INLINE_DEPTH)
        return false;
    /* Outside a region, no barrier would ever run the task. */
    return !parent->final && self->team->setting.parent;
}

static bool has_many_children(member *self) {
    return family_of(self->task) % HOLD >= (uint64_t)UNFINISHED_PER_MEMBER * self->size;
}

static void defer(member *self, task *child, void **depend) {
    atomic_fetch_add_explicit(&child->parent->family, CHILD, memory_order_relaxed);
    atomic_fetch_add_explicit(&held_by(child)->family, HOLD, memory_order_relaxed);
    if (child->group)
        atomic_fetch_add_explicit(&child->group->unfinished, 1, memory_order_relaxed);
    if (!atomic_load_explicit(&self->team->tasking, memory_order_relaxed))
        team_begin_tasking(self);
    if (depend)
        depend_submit(self, child, depend);
    else
        task_enqueue(self, child);
}

void task_create(member *self, const task_recipe *recipe) {
    if (settings.cancellation && task_is_cancelled(self, self->task))
        return;
    bool deferred =
        recipe->deferrable && should_defer(self) && !(recipe->depend && has_many_children(self));
    task *child = new_task(self, recipe->flags);
    /* Copy constructors belong to the new task. */
    self->task = child;
    copy_data(child, recipe);
    self->task = child->parent;
    if (deferred) {
        child->priority = (int)smaller(recipe->priority, settings.max_task_priority);
        defer(self, child, recipe->depend);
        return;
    }
    if (recipe->depend)
        depend_await(self, recipe->depend);
    run_at_once(self, child, child->function, child->data);
}

/* Older compilers do not pass the last two arguments, so only `flags` says if they are there. */
ENTRY void GOMP_task(outlined_fn function, void *data, void (*copy)(void *, void *), long size,
                     long alignment, bool deferrable, unsigned flags, void **depend, int priority) {
    member *self = current_member();
    if (WEAVE_LIKELY(!copy && !(flags & (TASK_DEPENDS | TASK_DETACH)) && !settings.cancellation) &&
        !(deferrable && should_defer(self))) {
        run_at_once(self, new_task(self, flags), function, data);
        return;
    }
    if (flags & TASK_DETACH)
        fail("the OpenMP runtime does not support GOMP_task with a detach clause");
    task_create(self, &(task_recipe){function, data, copy, (size_t)size, (size_t)alignment, flags,
                                     flags & TASK_PRIORITY ? priority : 0, deferrable,
                                     flags & TASK_DEPENDS ? depend : NULL, NULL});
}

/* ---- Waiting ---- */

void task_await_descendants(member *self) {
    task *implicit = &self->implicit;
    if (WEAVE_UNLIKELY(family_of(implicit) != HOLD))
        for (task_search search = {0}; family_of(implicit) != HOLD;)
            task_help_or_wait(self, &search);
    clean(implicit);
}

static __attribute__((noinline)) void await_children(member *self, task *parent) {
    for (task_search search = {.ancestor = parent}; family_of(parent) % HOLD;)
        task_help_or_wait(self, &search);
    if (parent->children)
        depend_forget_children(parent);
}

ENTRY void GOMP_taskwait(void) {
    member *self = running_member;
    if (self && family_of(self->task) % HOLD)
        await_children(self, self->task);
}

ENTRY void GOMP_taskwait_depend(void **depend) {
    depend_await(current_member(), depend);
}

/* The specification allows a task to carry on at a taskyield. */
ENTRY void GOMP_taskyield(void) {}
