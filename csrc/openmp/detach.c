#include "openmp/detach.h"

#include <stdlib.h>

#include "openmp/task_queue.h"
#include "openmp/team_memory.h"

task_event *detach_create_event(member *self, task *task) {
    task_event *event = task->event = allocate(1, sizeof *event);
    event->task = task;
    event->team = self->team;
    /* The event may outlive the thread that leads the team. */
    atomic_fetch_add_explicit(&self->team->owners, 1, memory_order_relaxed);
    atomic_store_explicit(&self->team->detaching, true, memory_order_relaxed);
    return event;
}

void detach_fulfil(task_event *event) {
    team *team = event->team;
    /* Pairs with awaits_event. Whichever comes second frees the event. */
    unsigned earlier =
        atomic_exchange_explicit(&event->state, EVENT_FULFILLED, memory_order_acq_rel);
    if (earlier == EVENT_AWAITED) {
        /* This thread may be in no team, so a member completes the task. */
        event->task->function = NULL;
        task_enqueue(team->members[0], event->task);
    }
    if (earlier != EVENT_PENDING)
        free(event);
    team_release(team);
}
