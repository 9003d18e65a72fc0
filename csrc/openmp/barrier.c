#include "openmp/barrier.h"

#include "openmp/fibers.h"
#include "openmp/task.h"
#include "openmp/taskgroup.h"
#include "scheduler/profile.h"

/* Arrivals are counted through the whole region, so the last one in opens the barrier with the
 * same write. The accesses are seq_cst (see `eventcount`), and hand each member's writes to the
 * rest. */
bool barrier_wait(member *self) {
    team *team = self->team;
    /* Every task descends from some member, so when all have arrived, all tasks are done. */
    task_await_descendants(self);
    uint64_t all_in = ++self->barriers * (uint64_t)self->size;
    if (self->size == 1)
        return region_is_cancelled(team);
    if (atomic_fetch_add_explicit(&team->arrivals, 1, memory_order_seq_cst) + 1 == all_in) {
        eventcount_notify(&team->events);
        return region_is_cancelled(team);
    }
    weave_span span;
    yielding_span_begin(&span, WEAVE_SPAN_WAIT, "barrier", NULL);
    task_search search = {.at_barrier = self};
    while (!barrier_is_open(self))
        task_help_or_wait(self, &search);
    task_search_end(self, &search);
    weave_span_end(&span);
    return region_is_cancelled(team);
}

void broadcast_send(member *self, void *data) {
    if (!region_is_cancelled(self->team))
        self->team->broadcast = data;
    barrier_wait(self);
}

void *broadcast_receive(member *self) {
    return barrier_wait(self) ? NULL : self->team->broadcast;
}

bool cancel_is_active(member *self, cancel_kind kind) {
    if (!settings.cancellation)
        return false;
    if (kind == CANCEL_WORKSHARE)
        /* A static loop never calls the runtime, so it is known by the barrier that ends it. */
        return atomic_load_explicit(&self->team->cancelled_share, memory_order_relaxed) ==
               self->barriers + 1;
    if (kind == CANCEL_TASKGROUP)
        return task_is_cancelled(self, self->task);
    return region_is_cancelled(self->team);
}

bool cancel_activate(member *self, cancel_kind kind) {
    if (!settings.cancellation)
        return false;
    team *team = self->team;
    if (kind == CANCEL_WORKSHARE) {
        atomic_store_explicit(&team->cancelled_share, self->barriers + 1, memory_order_relaxed);
    } else if (kind == CANCEL_TASKGROUP) {
        taskgroup_cancel(self->task->group);
    } else {
        /* Pairs with region_is_cancelled. */
        atomic_store_explicit(&team->cancelled, true, memory_order_seq_cst);
        eventcount_notify(&team->events);
    }
    return true;
}
