/* Finishing tasks, and passing their results on to their dependents and their scopes.
 *
 * A task's failure fails its scope, which cancels other tasks, which finish in turn. That recursion
 * is why both kinds of bookkeeping are in one module. */
#ifndef WEAVE_COMPLETION_H
#define WEAVE_COMPLETION_H

#include "scheduler/task.h"

/* Lists a new task in those that it needs, and queues it if they have all succeeded. */
void weave_task_link(weave_task *task, weave_task *const *after, size_t count);

/* Finishes a task that the caller has claimed and holds a reference to. */
void weave_task_finish(weave_task *task, int status);

/* Records a scope's first failure, and cancels its blocked tasks. The caller is the scope's owner
 * or one of its unfinished tasks, which keeps the scope alive. */
void weave_scope_fail(weave_scope_state *scope, int status);
/* Counts one of the scope's tasks as finished. */
void weave_scope_finish_task(weave_scope_state *scope, int64_t path_ns);
/* Empties the scope's list of blocked tasks, cancelling them if asked. */
void weave_scope_drop_blocked(weave_scope_state *scope, bool cancel);

#endif
