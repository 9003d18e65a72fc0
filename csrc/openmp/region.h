/* A parallel region, as its leader sees it: region_prepare, perhaps some set-up, region_start, the
 * leader's body, region_join. */
#ifndef WEAVE_OPENMP_REGION_H
#define WEAVE_OPENMP_REGION_H

#include "openmp/team.h"

team *region_prepare(unsigned threads_asked);
void region_start(team *team, outlined_fn function, void *data, uintptr_t *reductions);
void region_join(void);
/* All of that but region_prepare. */
void region_run(team *team, outlined_fn function, void *data, uintptr_t *reductions);

#endif
