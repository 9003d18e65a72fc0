#include "scheduler/completion.h"

#include <limits.h>

#include "scheduler/account.h"
#include "scheduler/pool.h"
#include "scheduler/profile.h"

#define LISTINGS_PER_PRUNE 256

/* Ends the list of dependents of a finished task. */
static weave_edge no_more_dependents;

/* ---- Finishing ---- */

static void fail_later(weave_task *task, int status, weave_task **failed) {
    if (!weave_task_claim(task, TASK_BLOCKED))
        return;
    weave_task_retain(task);
    task->status = status;
    task->next = *failed;
    *failed = task;
}

/* Counts one dependency of `task` as finished. The last one queues it. */
static void satisfy(weave_task *task, int status, int64_t path_ns, weave_task **failed) {
    weave_raise(&task->path_ns, path_ns);
    if (status != 0)
        fail_later(task, status, failed);
    /* Pairs with itself: the last to arrive sees what all the dependencies wrote. */
    if (atomic_fetch_sub_explicit(&task->needs->unfinished, 1, memory_order_acq_rel) != 1)
        return;
    weave_thread *self = weave_self();
    if (!self || !weave_deque_reserve(&self->released))
        fail_later(task, WEAVE_NO_MEMORY, failed);
    if (!weave_task_advance(task, TASK_BLOCKED, TASK_QUEUED))
        weave_task_drop(task);
    else if (weave_deque_push(&self->released, task))
        weave_pool_announce_task();
}

static void finish_one(weave_task *task, weave_task **failed) {
    int status = task->status;
    weave_scope_state *scope = weave_task_left_behind(task) ? NULL : task->scope;
    if (scope && status != WEAVE_CANCELLED)
        weave_scope_fail(scope, status);
    /* Pairs with weave_task_phase. */
    if (atomic_exchange_explicit(&task->state, TASK_DONE, memory_order_release) & TASK_SLEEPERS)
        weave_private_futex_wake(&task->state, INT_MAX);
    /* Pairs with the accesses in add_edge, in both directions. */
    weave_edge *edge =
        atomic_exchange_explicit(&task->dependents, &no_more_dependents, memory_order_acq_rel);
    int64_t path_ns = atomic_load_explicit(&task->path_ns, memory_order_relaxed);
    while (edge) {
        weave_edge *next = edge->next; /* the edge goes when its task does */
        if (!weave_task_left_behind(edge->dependent))
            satisfy(edge->dependent, status, path_ns, failed);
        edge = next;
    }
    if (scope)
        weave_scope_finish_task(scope, path_ns);
}

/* A failure can run down a chain of any length, so it is passed on without recursion. */
static void finish_all(weave_task *failed) {
    while (failed) {
        weave_task *task = failed;
        failed = task->next;
        finish_one(task, &failed);
        weave_task_drop(task);
    }
}

void weave_task_finish(weave_task *task, int status) {
    weave_task *failed = NULL;
    task->status = status;
    finish_one(task, &failed);
    finish_all(failed);
}

/* Finishes a task without running it. A waiter may give up the handle as soon as it is DONE. */
static int settle(weave_task *task, int status) {
    if (weave_task_left_behind(task) && task->function)
        return 0;
    if (!weave_task_claim(task, TASK_BLOCKED) && !weave_task_claim(task, TASK_QUEUED))
        return 0;
    weave_task_retain(task);
    weave_task_finish(task, status);
    weave_task_drop(task);
    return 1;
}

int weave_cancel(weave_task *task) {
    return task ? settle(task, WEAVE_CANCELLED) : WEAVE_INVALID;
}

int weave_event_set(weave_task *event, int status) {
    if (!event || event->function)
        return WEAVE_INVALID;
    if (weave_profiling())
        weave_raise(&event->path_ns, weave_private_path());
    return settle(event, status);
}

/* ---- Scopes ---- */

void weave_scope_drop_blocked(weave_scope_state *scope, bool cancel) {
    /* Pairs with list_in_scope. */
    weave_task *task = atomic_exchange_explicit(&scope->blocked, NULL, memory_order_seq_cst);
    while (task) {
        weave_task *next = task->needs->next_in_scope;
        if (cancel)
            weave_cancel(task);
        weave_task_drop(task);
        task = next;
    }
}

void weave_scope_fail(weave_scope_state *scope, int status) {
    int none = 0;
    /* Pairs with list_in_scope. */
    if (status != 0 &&
        atomic_compare_exchange_strong_explicit(&scope->status, &none, status, memory_order_seq_cst,
                                                memory_order_relaxed))
        weave_scope_drop_blocked(scope, true);
}

void weave_scope_finish_task(weave_scope_state *scope, int64_t path_ns) {
    weave_raise(&scope->path_ns, path_ns);
    weave_count_finish(weave_current, scope);
}

/* The list takes over a reference. */
static void list_in_scope(weave_task *task, weave_task **failed) {
    weave_scope_state *scope = task->scope;
    weave_task **next = &task->needs->next_in_scope;
    *next = atomic_load_explicit(&scope->blocked, memory_order_relaxed);
    /* Pairs with weave_scope_drop_blocked: it finds the task, or we see the failure that it acts
     * on. */
    while (!atomic_compare_exchange_weak_explicit(&scope->blocked, next, task, memory_order_seq_cst,
                                                  memory_order_relaxed)) {
    }
    if (atomic_load_explicit(&scope->status, memory_order_seq_cst))
        fail_later(task, WEAVE_CANCELLED, failed);
}

/* Lets go of the listed tasks that are no longer blocked, seldom enough to cost O(1) a task. */
static void prune_scope(weave_scope_state *scope, weave_task **failed) {
    if (atomic_fetch_add_explicit(&scope->listings, 1, memory_order_relaxed) != LISTINGS_PER_PRUNE)
        return;
    int64_t kept = 0;
    /* Pairs with list_in_scope. A failure that finds the list empty is seen when we list again. */
    weave_task *task = atomic_exchange_explicit(&scope->blocked, NULL, memory_order_seq_cst);
    for (weave_task *next; task; task = next) {
        next = task->needs->next_in_scope;
        if (weave_task_phase(task) == TASK_BLOCKED) {
            list_in_scope(task, failed);
            kept++;
        } else {
            weave_task_drop(task);
        }
    }
    atomic_store_explicit(&scope->listings, -kept, memory_order_relaxed);
}

/* ---- Dependencies ---- */

/* Returns false if `needed` has finished. */
static bool add_edge(weave_task *needed, weave_edge *edge) {
    /* These pair with the exchange in finish_one. */
    edge->next = atomic_load_explicit(&needed->dependents, memory_order_acquire);
    while (edge->next != &no_more_dependents)
        if (atomic_compare_exchange_weak_explicit(&needed->dependents, &edge->next, edge,
                                                  memory_order_acq_rel, memory_order_acquire))
            return true;
    return false;
}

void weave_task_link(weave_task *task, weave_task *const *after, size_t count) {
    weave_task *failed = NULL;
    if (task->scope && count) {
        prune_scope(task->scope, &failed);
        weave_task_retain(task);
        list_in_scope(task, &failed);
    }
    for (size_t i = 0; i < count; i++) {
        weave_task *needed = after[i];
        weave_edge *edge = &task->needs->edges[i];
        edge->dependent = task;
        bool lost = needed->function && weave_task_left_behind(needed);
        if (lost && weave_task_phase(needed) != TASK_DONE)
            satisfy(task, WEAVE_FORKED, 0, &failed);
        else if (lost || !add_edge(needed, edge))
            satisfy(task, needed->status,
                    atomic_load_explicit(&needed->path_ns, memory_order_relaxed), &failed);
    }
    satisfy(task, 0, 0, &failed);
    finish_all(failed);
}
