/* Taskgroups, and how a taskloop divides its iterations among tasks. */
#ifndef WEAVE_OPENMP_TASKGROUP_H
#define WEAVE_OPENMP_TASKGROUP_H

#include "openmp/team.h"

taskgroup *taskgroup_open(member *self);
void taskgroup_close(member *self);
void taskgroup_cancel(taskgroup *group);

typedef enum { BY_TASK_COUNT, BY_GRAIN, BY_EXACT_GRAIN } taskloop_rule;

/* The first `longer` tasks have one iteration more than `length`, and the last may have fewer. */
typedef struct taskloop {
    uint64_t count, length, longer;
    uint64_t start, stop; /* the iterations of the present task */
} taskloop;

/* `amount` is the grain size or the number of tasks, or 0 if there is no clause. */
taskloop taskloop_divide(member *self, uint64_t count, taskloop_rule rule, uint64_t amount);

/* Moves on to the next task, if there is one. */
static inline bool taskloop_next(taskloop *loop) {
    uint64_t extra = loop->longer > 0;
    loop->longer -= extra;
    loop->start = loop->stop;
    loop->stop += smaller(loop->length + extra, loop->count - loop->start);
    return loop->start < loop->count;
}

/* With far more tasks than a team can use, most would cost more to hand over than to run. So they
 * are queued in bundles, each a task that runs several in turn. Returns how many make a bundle,
 * which is 1 if there are few. */
uint64_t taskloop_bundle_size(member *self, const taskloop *loop);
/* Moves on by that many tasks, if there are any, and gives them as a loop of their own. */
bool taskloop_next_bundle(taskloop *loop, uint64_t tasks, taskloop *bundle);

#endif
