/* Dynamic loops whose chunks are too short to be worth a trip to the shared counter each. */
#ifndef WEAVE_OPENMP_BATCHES_H
#define WEAVE_OPENMP_BATCHES_H

#include "openmp/loop.h"

/* Returns NULL if the loop would gain nothing from them. */
batch *batches_create(const workshare *share, int size);
/* Takes a chunk, and gives its first iteration. */
bool batches_take(member *self, uint64_t *first);

#endif
