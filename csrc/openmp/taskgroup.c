#include "openmp/taskgroup.h"

#include <stdlib.h>

#include "openmp/task.h"

/* Without a clause, a few tasks per member even out iterations of unequal cost. */
#define TASKS_PER_MEMBER 4

taskgroup *taskgroup_open(member *self) {
    taskgroup *group = allocate(1, sizeof *group);
    group->outer = self->task->group;
    /* The group's tasks may depend on earlier children. */
    group->first_ticket =
        counts_of(self->task) % REFERENCE ? self->task->first_ticket : next_ticket(self);
    return self->task->group = group;
}

void taskgroup_close(member *self) {
    taskgroup *group = self->task->group;
    task_search search = {
        .ancestor = self->task, .group = group, .first_ticket = group->first_ticket};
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

uint64_t taskloop_bundle_size(member *self, const taskloop *loop) {
    uint64_t tasks = loop->length ? (loop->count - loop->longer) / loop->length : loop->longer;
    return larger(tasks / (QUEUED_NEAR_ROOT * (uint64_t)self->size), 1);
}

bool taskloop_next_bundle(taskloop *loop, uint64_t tasks, taskloop *bundle) {
    *bundle = *loop;
    uint64_t longer = smaller(tasks, loop->longer);
    loop->longer -= longer;
    bundle->count = loop->stop += smaller(tasks * loop->length + longer, loop->count - loop->stop);
    return bundle->stop < bundle->count;
}
