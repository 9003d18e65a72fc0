/* Loop nests whose iterations wait for particular earlier ones. */
#ifndef WEAVE_OPENMP_DOACROSS_H
#define WEAVE_OPENMP_DOACROSS_H

#include "openmp/loop.h"

struct doacross {
    unsigned rank;
    size_t lane_stride;
    uint64_t *counts;
    struct doacross_view *views; /* one for each member */
    _Atomic uint64_t progress[]; /* one more than the number of the last iteration to post */
};

/* Returns NULL for a team of one, which needs no waits and must not call the others. */
doacross *doacross_create(const workshare *share, const loop_spec *spec, int size);
/* `indices` count from 0, one for each loop of the nest. */
void doacross_post(member *self, const ull *indices);
void doacross_wait(member *self, const ull *indices);

/* A fence after each post would stall on a line that the waiter keeps reading, and cost more than a
 * short iteration. Without one, a post may miss a member that is just going to sleep. So each sleep
 * begins with a timed part, after which the member looks again. */
static inline void doacross_notify(member *self) {
    atomic_signal_fence(memory_order_seq_cst);
    uint32_t seen = atomic_load_explicit(&self->team->events, memory_order_relaxed);
    if (WEAVE_UNLIKELY(seen & 1))
        eventcount_wake(&self->team->events, seen);
}

typedef struct doacross_patience {
    backoff backoff;
    uint32_t timed_ticket;
} doacross_patience;

/* One step of a wait for a post. */
void doacross_pause(member *self, doacross_patience *patience);

#endif
