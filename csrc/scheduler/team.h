/* Which workers a loop may use. */
#ifndef WEAVE_TEAM_H
#define WEAVE_TEAM_H

#include "scheduler/thread.h"

/* The workers that a loop started here with `threads` threads may use. */
weave_team weave_choose_team(const weave_thread *self, int threads);

#endif
