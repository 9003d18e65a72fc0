/* Blocks of one size that are kept for use again. Where one member creates tasks and others finish
 * them, blocks flow back through the team's depot, a batch at a time. */
#ifndef WEAVE_OPENMP_SPARES_H
#define WEAVE_OPENMP_SPARES_H

#include "openmp/waiting.h"

#define SPARES_PER_BATCH 64

/* It lies over the start of a block, whose other bytes stay as they were. */
typedef struct __attribute__((may_alias)) spare {
    struct spare *next, *next_batch;
} spare;

typedef struct depot {
    mutex lock;
    _Atomic int count; /* of batches */
    spare *batches;
} depot;

/* A member's own. */
typedef struct spares {
    spare *loose;
    int count;    /* of those */
    spare *batch; /* one is held back, so that a count that goes up and down stays off the depot */
} spares;

/* Returns false if there are none to be had. */
bool spares_refill(spares *own, depot *depot);
void spares_set_aside(spares *own, depot *depot, int members);
void spares_free(spares *own);
void depot_free(depot *depot);

/* A new block is all zeros. */
static inline void *spares_take(spares *own, depot *depot, size_t bytes) {
    if (WEAVE_UNLIKELY(!own->loose) && !spares_refill(own, depot))
        return allocate(1, bytes);
    spare *taken = own->loose;
    own->loose = taken->next;
    own->count--;
    return taken;
}

static inline void spares_give(spares *own, depot *depot, int members, void *block) {
    if (WEAVE_UNLIKELY(own->count == SPARES_PER_BATCH))
        spares_set_aside(own, depot, members);
    spare *given = block;
    given->next = own->loose;
    own->loose = given;
    own->count++;
}

#endif
