/* Barriers, and what is built on them: single, copyprivate and cancellation. */
#ifndef WEAVE_OPENMP_BARRIER_H
#define WEAVE_OPENMP_BARRIER_H

#include "openmp/team.h"

/* Returns whether the region has been cancelled. */
bool barrier_wait(member *self);

static inline bool single_is_mine(member *self) {
    uint64_t earlier = self->singles++;
    return self->size == 1 ||
           atomic_compare_exchange_strong_explicit(&self->team->singles, &earlier, earlier + 1,
                                                   memory_order_relaxed, memory_order_relaxed);
}

/* copyprivate. Each of these is a barrier, and another must follow before the next broadcast.
 * After a cancellation there may be nothing to receive, which gives NULL. */
void broadcast_send(member *self, void *data);
void *broadcast_receive(member *self);

typedef enum { CANCEL_REGION, CANCEL_WORKSHARE, CANCEL_TASKGROUP } cancel_kind;

/* Both return false if cancellation is turned off. */
bool cancel_activate(member *self, cancel_kind kind);
bool cancel_is_active(member *self, cancel_kind kind);

#endif
