/* Entering the loops and sections that a team shares.
 *
 * With nowait, one member may be any number of constructs ahead of another, which may not even have
 * started. So a region's workshares form a list: the first member to get to one adds it, and the
 * last to move past it frees it. Nobody waits to enter. */
#ifndef WEAVE_OPENMP_WORKSHARE_H
#define WEAVE_OPENMP_WORKSHARE_H

#include "openmp/loop.h"

void workshare_enter(member *self, const loop_spec *spec);
/* Between region_prepare and region_start: makes every member begin inside this construct. */
team *workshare_preset(team *team, const loop_spec *spec);
/* When no member is running. */
void workshare_clear(team *team);

/* For the workshare that the member has just entered. */
team_block *workshare_retain_block(member *self);
void workshare_release_block(team_block *block);

#endif
