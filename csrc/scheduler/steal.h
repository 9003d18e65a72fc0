/* Finding a task for a thread that has nothing to do. */
#ifndef WEAVE_STEAL_H
#define WEAVE_STEAL_H

#include "scheduler/thread.h"

/* Runs one task from this thread's deques or another's, if there is any. */
bool weave_run_any_task(weave_thread *self);
bool weave_tasks_waiting(void);

#endif
