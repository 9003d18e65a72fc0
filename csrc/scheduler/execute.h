/* Running a task on this thread. */
#ifndef WEAVE_EXECUTE_H
#define WEAVE_EXECUTE_H

#include "scheduler/task.h"

/* Calls the function of a task, in the surroundings that it was spawned in. */
int weave_task_call(weave_thread *self, weave_task *task, bool stolen);
/* Calls and finishes a task that the caller has claimed and holds a reference to. */
void weave_task_run(weave_thread *self, weave_task *task, bool stolen);
/* Runs a task that came off a deque, unless it was claimed meanwhile, and drops the entry. */
void weave_task_run_entry(weave_thread *self, weave_task *task, bool stolen);

#endif
