/* Which iterations each member gets. Without batches, its chunks come in increasing order. */
#ifndef WEAVE_OPENMP_SCHEDULE_H
#define WEAVE_OPENMP_SCHEDULE_H

#include "openmp/loop.h"

void schedule_plan(workshare *share, const loop_spec *spec, const task_controls *controls,
                   int size);
/* Takes the member's next chunk, as values of the loop's variable. */
bool schedule_next(ull *start, ull *end);

#endif
