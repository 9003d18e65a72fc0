/* Which place each member has, and binding its thread there. */
#ifndef WEAVE_OPENMP_AFFINITY_H
#define WEAVE_OPENMP_AFFINITY_H

#include "openmp/places.h"
#include "openmp/team.h"

/* A member's place, within the run of places that is its partition. */
typedef struct partition {
    int place, first, count;
} partition;

/* There must be places. */
partition partition_of(const member *self);
/* Binds the calling thread to the place of the member that it is about to run. */
void affinity_bind(const member *self);
/* What omp_get_num_procs gives. */
int affinity_count_processors(void);

#endif
