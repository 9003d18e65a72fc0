/* Starts a region's members together, on cores that others want too. */
#ifndef WEAVE_OPENMP_MUSTER_H
#define WEAVE_OPENMP_MUSTER_H

#include "openmp/team.h"

/* For the leader, before it offers the members. Says whether they are to muster. */
bool muster_call(team *team);
/* Each member then calls this before its body. It returns once all are on their cores, or when they
 * have tried for too long. */
void muster(member *self);

#endif
