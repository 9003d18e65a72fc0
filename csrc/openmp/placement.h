/* Moves workers to the CPUs where they do best. */
#ifndef WEAVE_OPENMP_PLACEMENT_H
#define WEAVE_OPENMP_PLACEMENT_H

#include "openmp/team.h"

/* Records, and returns, the CPU of the thread of this member's number, which must be the caller. */
int placement_note(member *own);
/* Between members: moves a worker if it would do better on another CPU. */
void placement_adjust(team *team, int number, uint64_t *moved_ns);

#endif
