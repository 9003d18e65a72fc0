/* The threads that serve a team: how they look for members to run, sleep and exit. */
#ifndef WEAVE_OPENMP_WORKERS_H
#define WEAVE_OPENMP_WORKERS_H

#include "openmp/team.h"

/* Starts threads until a team of `size` can run. Returns the size that can. */
int workers_start(team *team, int size);
void workers_stop(team *team);

#endif
