/* Loop nests whose iterations wait for particular earlier ones. */
#ifndef WEAVE_OPENMP_DOACROSS_H
#define WEAVE_OPENMP_DOACROSS_H

#include "openmp/loop.h"

struct doacross {
    unsigned rank;
    size_t lane_stride;
    uint64_t *counts;
    _Atomic uint64_t progress[]; /* one more than the number of the last iteration to post */
};

/* Returns NULL for a team of one, which needs no waits and must not call the others. */
doacross *doacross_create(const workshare *share, const loop_spec *spec, int size);
/* `indices` count from 0, one for each loop of the nest. */
void doacross_post(member *self, const ull *indices);
void doacross_wait(member *self, const ull *indices);

#endif
