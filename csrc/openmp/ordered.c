/* The accesses to `turn` are seq_cst (see `eventcount`), and hand one iteration's writes to the
 * next. */
#include "openmp/ordered.h"

#include "openmp/team_wait.h"

static void await_turn(member *self) {
    for (backoff backoff = {0};
         atomic_load_explicit(&self->share->turn, memory_order_seq_cst) != self->chunk_start;)
        team_wait(self, &backoff);
}

static void pass_turn(member *self) {
    self->ordered_left = 0;
    atomic_store_explicit(&self->share->turn, self->chunk_stop, memory_order_seq_cst);
    eventcount_notify(&self->team->events);
}

void ordered_leave_chunk(member *self) {
    if (self->ordered_left) {
        await_turn(self);
        pass_turn(self);
    }
}

void ordered_begin(member *self) {
    if (self->ordered_left)
        await_turn(self);
}

void ordered_end(member *self) {
    /* An iteration has at most one ordered region, so the rest of the last need not be awaited. */
    if (self->ordered_left && --self->ordered_left == 0)
        pass_turn(self);
}
