/* Finding a task for a thread that has nothing to do. */
#ifndef WEAVE_STEAL_H
#define WEAVE_STEAL_H

#include "scheduler/thread.h"

/* Runs one task from this thread's deques or another's, if there is any. */
bool weave_run_any_task(weave_thread *self);
/* Workers only, with no task beneath. Tries once, and after a scope's task goes on to others of
 * its own. Returns whether any were on offer, even if other thieves got them. */
bool weave_run_tasks(weave_thread *self);
bool weave_tasks_waiting(void);

#endif
