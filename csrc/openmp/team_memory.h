/* Allocating teams and members. A team is freed once its leader and its workers have released it.
 */
#ifndef WEAVE_OPENMP_TEAM_MEMORY_H
#define WEAVE_OPENMP_TEAM_MEMORY_H

#include "openmp/team.h"

team *team_create(int capacity);
member *team_add_member(team *team, int number);
void team_release(team *team);

#endif
