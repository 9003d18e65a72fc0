#include "openmp/task.h"

#include <stdlib.h>

#include "openmp/fibers.h"
#include "openmp/slots.h"
#include "openmp/team_wait.h"
#include "scheduler/profile.h"

/* Tasks that wait for their dependences are in no queue, and get a limit of their own. */
#define UNFINISHED_PER_MEMBER 1024

/* ---- Running ---- */

bool task_is_cancelled(member *self, const task *task) {
    for (taskgroup *group = task->group; group; group = group->outer)
        if (atomic_load_explicit(&group->cancelled, memory_order_relaxed))
            return true;
    return atomic_load_explicit(&self->team->cancelled, memory_order_relaxed);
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

static void run_deferred(member *self, task *child, task_search *search) {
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
    record_clean(child);
    if (WEAVE_UNLIKELY(child->event) && awaits_event(child, skipped))
        return;
    if (child->node) {
        depend_finish(self, child->node, search);
        child->node = NULL;
    }
    if (child->group)
        atomic_fetch_sub_explicit(&child->group->unfinished, 1, memory_order_seq_cst);
    record_release(self, child->parent, CHILD);
    record_release(self, child, REFERENCE);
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
    if (atomic_fetch_add_explicit(&child->parent->counts, CHILD, memory_order_relaxed) %
            REFERENCE ==
        0)
        child->parent->first_ticket = next_ticket(self);
    atomic_fetch_add_explicit(&record_referent(child)->counts, REFERENCE, memory_order_relaxed);
    if (child->group)
        atomic_fetch_add_explicit(&child->group->unfinished, 1, memory_order_relaxed);
    if (!atomic_load_explicit(&self->team->tasking, memory_order_relaxed))
        begin_tasking(self);
    return !depend || depend_submit(self, child, depend);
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
        run_deferred(self, child, NULL);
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

void task_submit_eagerly(member *self, task *child) {
    if (task_can_defer(self) && !has_many_children(self)) {
        enlist(self, child, NULL);
        task_enqueue(self, child);
    } else {
        task_submit(self, child, true, NULL);
    }
}

static void do_nothing(void *data) {
    (void)data;
}

void task_leave(member *self) {
    task *child = self->task;
    task_return(self, child);
    if (!child->event) {
        record_retire(self, child);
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

/* Returns whether there was a task to run. */
static inline bool help(member *self, task_search *search) {
    /* Pairs with begin_tasking. */
    bool tasking = atomic_load_explicit(&self->team->tasking, memory_order_seq_cst);
    task *found = tasking ? task_find(self, search) : NULL;
    if (!found)
        return false;
    int inline_depth = self->inline_depth;
    self->inline_depth = 0;
    run_deferred(self, found, search);
    self->inline_depth = inline_depth;
    search->backoff = (backoff){0};
    search->pushes_seen = 0;
    return true;
}

void task_help_or_wait(member *self, task_search *search) {
    if (help(self, search))
        return;
    /* A member that leaves tasks to others must not sleep, since those may be waiting for it. */
    if (self->thrift.until_ns && atomic_load_explicit(&self->team->tasking, memory_order_relaxed))
        weave_cpu_relax();
    else
        team_wait(self, &search->backoff);
}

void task_yield(member *self) {
    if (counts_of(self->task) == REFERENCE)
        return;
    task_search search = {.ancestor = self->task, .first_ticket = UINT64_MAX};
    help(self, &search);
    task_search_end(self, &search);
}

void task_finish_descendants(member *self) {
    task *implicit = &self->implicit;
    task_search search = {0};
    while (counts_of(implicit) != REFERENCE)
        task_help_or_wait(self, &search);
    task_search_end(self, &search);
    record_clean(implicit);
}

void task_await_children(member *self, task *parent) {
    task_search search = {.ancestor = parent, .first_ticket = parent->first_ticket};
    while (counts_of(parent) % REFERENCE)
        task_help_or_wait(self, &search);
    task_search_end(self, &search);
    if (parent->children)
        depend_forget_children(parent);
}

void task_await_dependences(member *self, const dependences *depend) {
    if (!self->task->children)
        return;
    dependence_node node = {.parent = self->task};
    depend->declare(&node, depend->list);
    task_search search = {.ancestor = self->task, .first_ticket = self->task->first_ticket};
    while (atomic_load_explicit(&node.blockers, memory_order_seq_cst))
        task_help_or_wait(self, &search);
    task_search_end(self, &search);
}
