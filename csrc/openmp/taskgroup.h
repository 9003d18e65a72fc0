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

/* With far more tasks than a team can use, most would cost more to hand over than to run. So each
 * member gets one *runner*: a task that draws bundles of them from a supply, and runs them in turn.
 */
typedef struct taskloop_supply taskloop_supply;

/* Returns NULL if the tasks are few. */
taskloop_supply *taskloop_supply_create(member *self, const taskloop *loop, bool deferrable);
int taskloop_runners(member *self, bool deferrable);
void taskloop_submit_runner(member *self, task *runner, bool deferrable);
/* Gives the next bundle as a loop of its own. A runner must go on until this returns false. */
bool taskloop_draw(taskloop_supply *supply, taskloop *bundle);

#endif
