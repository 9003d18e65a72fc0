/* gcc's task reductions. The compiler initialises and combines the private copies; the runtime only
 * provides a block of them for each member, and finds the right one for a task. */
#ifndef WEAVE_OPENMP_GOMP_REDUCTION_H
#define WEAVE_OPENMP_GOMP_REDUCTION_H

#include "openmp/loop.h"

/* Makes the copies that `reductions` describes, for the current task's innermost taskgroup. */
void reduction_register(member *self, uintptr_t *reductions);
/* workshare_enter, with gcc's optional arguments. `*memory` comes in as how many bytes the team
 * should share, and goes out as where they are. */
void reduction_enter_workshare(loop_spec *spec, uintptr_t *reductions, void **memory);

#endif
