/* A parallel region, as its leader sees it: region_prepare, perhaps some set-up, region_start, the
 * leader's body, region_join. */
#ifndef WEAVE_OPENMP_REGION_H
#define WEAVE_OPENMP_REGION_H

#include "openmp/team.h"

/* Each argument is 0 if the construct has no such clause. */
team *region_prepare(unsigned threads_asked, bind_policy clause);
/* `code` identifies the construct, and the library that it is in. */
void region_start_as(const void *code, team *team, outlined_fn function, void *data,
                     uintptr_t *reductions);
void region_join(void);

static inline void region_start(team *team, outlined_fn function, void *data,
                                uintptr_t *reductions) {
    region_start_as(function, team, function, data, reductions);
}

/* All but region_prepare. */
static inline void region_run(team *team, outlined_fn function, void *data, uintptr_t *reductions) {
    region_start(team, function, data, reductions);
    function(data);
    region_join();
}

#endif
