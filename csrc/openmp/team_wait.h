/* Waiting for another member of the team, which may not have a thread yet. */
#ifndef WEAVE_OPENMP_TEAM_WAIT_H
#define WEAVE_OPENMP_TEAM_WAIT_H

#include "openmp/team.h"

/* One step of such a wait. The other member must notify the team's eventcount. */
void team_wait(member *self, backoff *backoff);

#endif
