/* Target and teams regions on the host. Each starts a new initial task, at level 0, on the calling
 * thread. The teams of a league run one after another. */
#ifndef WEAVE_OPENMP_LEAGUE_H
#define WEAVE_OPENMP_LEAGUE_H

#include "openmp/team.h"

/* What omp_set_num_teams and omp_set_teams_thread_limit set, or 0. */
extern _Atomic int chosen_team_count, chosen_teams_thread_limit;
int league_default_count(void);
int league_default_thread_limit(void);

/* In these, a count or a limit of 0 means that there is no clause. */
void league_run_target(outlined_fn function, void *data, unsigned thread_limit);
void league_run_teams(outlined_fn function, void *data, unsigned count, unsigned thread_limit);

/* For a teams region that is the whole of a target region: makes the current initial task the
 * league's first team, and then each of the others, while there is one. */
void league_begin(member *self, unsigned count, unsigned thread_limit);
bool league_next(member *self);

#endif
