/* Tasks with a detach clause, which complete once they have both run and had their event fulfilled.
 */
#ifndef WEAVE_OPENMP_DETACH_H
#define WEAVE_OPENMP_DETACH_H

#include "openmp/team.h"

/* Between task_new and task_submit. */
task_event *detach_create_event(member *self, task *task);
/* Any thread may call this, once for each event. */
void detach_fulfil(task_event *event);

#endif
