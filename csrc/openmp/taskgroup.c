#include "openmp/taskgroup.h"

#include <stdlib.h>

#include "openmp/task.h"

/* Without a clause, a few tasks per member even out iterations of unequal cost. */
#define TASKS_PER_MEMBER 4

taskgroup *taskgroup_open(member *self) {
    taskgroup *group = allocate(1, sizeof *group);
    group->outer = self->task->group;
    return self->task->group = group;
}

void taskgroup_close(member *self) {
    taskgroup *group = self->task->group;
    task_search search = {.ancestor = self->task, .group = group};
    /* Pairs with run_deferred. */
    while (atomic_load_explicit(&group->unfinished, memory_order_seq_cst))
        task_help_or_wait(self, &search);
    self->task->group = group->outer;
    free(group);
}

void taskgroup_cancel(taskgroup *group) {
    while (group && group->hidden)
        group = group->outer;
    if (group)
        atomic_store_explicit(&group->cancelled, true, memory_order_relaxed);
}

taskloop taskloop_divide(member *self, uint64_t count, taskloop_rule rule, uint64_t amount) {
    if (amount && rule == BY_EXACT_GRAIN)
        return (taskloop){.count = count, .length = amount};
    uint64_t tasks = !amount            ? (uint64_t)self->size * TASKS_PER_MEMBER
                     : rule == BY_GRAIN ? count / amount
                                        : amount;
    tasks += !tasks;
    return (taskloop){.count = count, .length = count / tasks, .longer = count % tasks};
}
