/* Rescues regions whose members wait for one another behind our back. */
#ifndef WEAVE_OPENMP_WATCHDOG_H
#define WEAVE_OPENMP_WATCHDOG_H

#include "openmp/team.h"

/* Members may be left without a thread, and may be waited for in a way that we cannot see. */
void watchdog_cover(team *team);
/* Makes it watch for a while. Returns false if it cannot be started. */
bool watchdog_alert(void);
void watchdog_add(team *team);
void watchdog_remove(team *team);
void watchdog_after_fork(void);

#endif
