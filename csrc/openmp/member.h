/* Running one member of a region. */
#ifndef WEAVE_OPENMP_MEMBER_H
#define WEAVE_OPENMP_MEMBER_H

#include "openmp/task.h"

static inline void member_begin(member *self) {
    team *team = self->team;
    self->size = team->setting.size;
    self->task = &self->implicit;
    self->allocator = 0;
    self->implicit.controls = team->setting.controls;
    self->barriers = self->singles = self->static_chunks = 0;
    self->share = team->setting.starts_in_share
                      ? atomic_load_explicit(&team->oldest_share, memory_order_relaxed)
                      : NULL;
}

/* Returns whether the member has been asked to stay. */
static inline bool member_end_body(member *self, uint64_t left) {
    task_await_descendants(self);
    /* Pairs with begin_tasking. */
    return atomic_exchange_explicit(&self->departure, left, memory_order_acq_rel) == left - 1;
}

void member_take_place(member *self);

/* After member_begin, on the thread that runs the member. */
static inline void member_settle(member *self) {
    if (WEAVE_UNLIKELY(settings.minds_places))
        member_take_place(self);
}

/* Runs tasks until every body has ended. */
void member_help(member *self);
/* Runs a member that this thread has claimed. */
void member_run(team *team, int number);

#endif
