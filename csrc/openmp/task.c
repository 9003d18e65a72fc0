#include "openmp/task.h"

#include <stdlib.h>

#include "openmp/fibers.h"
#include "openmp/slots.h"
#include "openmp/team_wait.h"
#include "scheduler/profile.h"

#define MOST_SPARES 256
/* Tasks that wait for their dependences are in no queue, and get a limit of their own. */
#define UNFINISHED_PER_MEMBER 1024

/* ---- Records ---- */

void task_init_implicit(task *implicit) {
    atomic_init(&implicit->counts, REFERENCE);
    implicit->root = implicit;
}

static task *root_of(task *task) {
    while (!starts_segment(task))
        task = task->parent;
    return task->root;
}

static task *referent(task *task) {
    return starts_segment(task) ? task->root : task->parent;
}

static inline task *new_record(member *self, bool final) {
    task *created = self->spare_tasks, *parent = self->task;
    if (WEAVE_LIKELY(created)) {
        self->spare_tasks = created->older;
        self->spare_count--;
    } else {
        created = allocate(1, sizeof *created);
    }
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

static void release(member *self, task *held, uint64_t amount) {
    while (atomic_fetch_sub_explicit(&held->counts, amount, memory_order_seq_cst) == amount) {
        task *next = referent(held);
        recycle(self, held);
        held = next;
        amount = REFERENCE;
    }
}

task *task_new(member *self, bool final, size_t size, size_t alignment) {
    task *created = new_record(self, final);
    created->constructed = false;
    created->priority = 0;
    if (size <= sizeof created->small_data && alignment <= _Alignof(task))
        created->data = created->small_data;
    else
        created->data = created->large_data = allocate_aligned(alignment, size);
    return created;
}

/* ---- Running ---- */

bool task_is_cancelled(member *self, const task *task) {
    for (taskgroup *group = task->group; group; group = group->outer)
        if (atomic_load_explicit(&group->cancelled, memory_order_relaxed))
            return true;
    return atomic_load_explicit(&self->team->cancelled, memory_order_relaxed);
}

/* Leaves the record's optional parts empty, as new_record expects them. */
static inline void clean(task *task) {
    if (WEAVE_UNLIKELY(task->children))
        depend_forget_children(task);
    if (WEAVE_UNLIKELY(task->large_data)) {
        free(task->large_data);
        task->large_data = NULL;
    }
}

void task_enter(member *self, task *child) {
    self->task = child;
    self->inline_depth++;
}

static inline void return_to_parent(member *self, task *child) {
    self->inline_depth--;
    self->task = child->parent;
}

static inline void retire(member *self, task *child) {
    clean(child);
    if (WEAVE_LIKELY(counts_of(child) == REFERENCE)) {
        recycle(self, child);
    } else {
        /* Its descendants outlive it, so it takes its reference after all. */
        atomic_fetch_add_explicit(&referent(child)->counts, REFERENCE, memory_order_relaxed);
        release(self, child, REFERENCE);
    }
}

static inline void run_at_once(member *self, task *child, outlined_fn function, void *data) {
    task_enter(self, child);
    function(data);
    return_to_parent(self, child);
    retire(self, child);
}

void task_run_at_once(member *self, outlined_fn function, void *data, bool final) {
    run_at_once(self, new_record(self, final), function, data);
}

/* Returns whether the task must wait for its event, after which it will be queued again. */
static __attribute__((noinline)) bool awaits_event(task *child, bool cancelled) {
    task_event *event = child->event;
    child->event = NULL;
    /* Pairs with detach_fulfil. */
    if (atomic_exchange_explicit(&event->state, cancelled ? EVENT_ABANDONED : EVENT_AWAITED,
                                 memory_order_acq_rel) != EVENT_FULFILLED)
        return !cancelled;
    free(event);
    return false;
}

static void run_deferred(member *self, task *child) {
    bool skipped = !child->function ||
                   (settings.cancellation && !child->constructed && task_is_cancelled(self, child));
    if (!skipped) {
        task *suspended = self->task;
        weave_span span;
        yielding_span_begin(&span, WEAVE_SPAN_REGION, NULL, child->code);
        self->task = child;
        child->function(child->data);
        self->task = suspended;
        weave_span_end(&span);
    }
    clean(child);
    if (WEAVE_UNLIKELY(child->event) && awaits_event(child, skipped))
        return;
    if (child->node) {
        depend_finish(self, child->node);
        child->node = NULL;
    }
    if (child->group)
        atomic_fetch_sub_explicit(&child->group->unfinished, 1, memory_order_seq_cst);
    release(self, child->parent, CHILD);
    release(self, child, REFERENCE);
    eventcount_notify(&self->team->events);
}

/* ---- Submitting ---- */

/* The region's first deferred task asks every member to stay: see member.c. */
static void begin_tasking(member *self) {
    team *team = self->team;
    /* Pairs with task_help_or_wait: see `eventcount`. */
    if (atomic_exchange_explicit(&team->tasking, true, memory_order_seq_cst) || self->size == 1)
        return;
    /* Helpers must know when the leader's body ends, so from here on it is counted too. */
    team_count_unfinished(team, BODY);
    for (int number = 0; number < self->size; number++) {
        member *other = team->members[number];
        /* Pairs with member_end_body. */
        if (atomic_exchange_explicit(&other->departure, stay_mark(team), memory_order_acq_rel) ==
            left_mark(team)) {
            other->recalled = true;
            team_count_unfinished(team, number ? HELPER : HELPER - BODY);
            slots_offer(team, number);
        }
    }
    slots_wake_everyone(team);
    eventcount_notify(&team->events);
}

static bool has_many_children(member *self) {
    return counts_of(self->task) % REFERENCE >= (uint64_t)UNFINISHED_PER_MEMBER * self->size;
}

/* Makes the task one that others may wait for. Returns whether its dependences let it start: if
 * not, the last of its predecessors will queue it. */
static bool enlist(member *self, task *child, const dependences *depend) {
    atomic_fetch_add_explicit(&child->parent->counts, CHILD, memory_order_relaxed);
    atomic_fetch_add_explicit(&referent(child)->counts, REFERENCE, memory_order_relaxed);
    if (child->group)
        atomic_fetch_add_explicit(&child->group->unfinished, 1, memory_order_relaxed);
    if (!atomic_load_explicit(&self->team->tasking, memory_order_relaxed))
        begin_tasking(self);
    return !depend || depend_submit(child, depend);
}

/* A task may end without completing, and its creator may be the one to fulfil its event. So the
 * creator must not wait for predecessors merely because it has queued enough. */
static __attribute__((noinline)) void
submit_among_detached(member *self, task *child, bool deferrable, const dependences *depend) {
    deferrable &= !self->task->final;
    if (depend && !deferrable)
        task_await_dependences(self, depend);
    if (!enlist(self, child, depend))
        return;
    if (deferrable && task_should_defer(self)) {
        task_enqueue(self, child);
    } else {
        self->inline_depth++;
        run_deferred(self, child);
        self->inline_depth--;
    }
}

void task_submit(member *self, task *child, bool deferrable, const dependences *depend) {
    if (WEAVE_UNLIKELY(child->event || (depend && atomic_load_explicit(&self->team->detaching,
                                                                       memory_order_relaxed)))) {
        submit_among_detached(self, child, deferrable, depend);
        return;
    }
    if (deferrable && task_should_defer(self) && !(depend && has_many_children(self))) {
        if (enlist(self, child, depend))
            task_enqueue(self, child);
        return;
    }
    if (depend)
        task_await_dependences(self, depend);
    run_at_once(self, child, child->function, child->data);
}

static void do_nothing(void *data) {
    (void)data;
}

void task_leave(member *self) {
    task *child = self->task;
    return_to_parent(self, child);
    if (!child->event) {
        retire(self, child);
        return;
    }
    child->function = do_nothing;
    submit_among_detached(self, child, false, NULL);
}

void task_submit_empty(member *self, bool deferrable, const dependences *depend) {
    task *child = task_new(self, false, 0, 1);
    child->code = child->function = do_nothing;
    task_submit(self, child, deferrable, depend);
}

/* ---- Waiting ---- */

void task_help_or_wait(member *self, task_search *search) {
    /* Pairs with begin_tasking. */
    bool tasking = atomic_load_explicit(&self->team->tasking, memory_order_seq_cst);
    task *found = tasking ? task_find(self, search) : NULL;
    if (!found) {
        team_wait(self, &search->backoff);
        return;
    }
    run_deferred(self, found);
    search->backoff = (backoff){0};
    search->pushes_seen = 0;
}

void task_await_descendants(member *self) {
    task *implicit = &self->implicit;
    if (WEAVE_UNLIKELY(counts_of(implicit) != REFERENCE))
        for (task_search search = {0}; counts_of(implicit) != REFERENCE;)
            task_help_or_wait(self, &search);
    clean(implicit);
}

void task_await_children(member *self, task *parent) {
    for (task_search search = {.ancestor = parent}; counts_of(parent) % REFERENCE;)
        task_help_or_wait(self, &search);
    if (parent->children)
        depend_forget_children(parent);
}

void task_await_dependences(member *self, const dependences *depend) {
    if (!self->task->children)
        return;
    dependence_node node = {.parent = self->task};
    depend->declare(&node, depend->list);
    task_search search = {.ancestor = self->task};
    while (atomic_load_explicit(&node.blockers, memory_order_seq_cst))
        task_help_or_wait(self, &search);
}
