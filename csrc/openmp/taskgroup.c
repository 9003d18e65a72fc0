#include "openmp/taskgroup.h"

#include <stdlib.h>

#include "openmp/task.h"

/* Without a clause, a few tasks per member even out iterations of unequal cost. */
#define TASKS_PER_MEMBER 4
#define BUNDLES_PER_MEMBER 64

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
    task_search_end(self, &search);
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

struct taskloop_supply {
    _Atomic uint64_t drawn; /* tasks */
    _Atomic int runners;    /* that have yet to find it empty */
    uint64_t tasks, per_bundle;
    taskloop whole;
};

int taskloop_runners(member *self, bool deferrable) {
    return deferrable && task_can_defer(self) ? self->size : 1;
}

taskloop_supply *taskloop_supply_create(member *self, const taskloop *loop, bool deferrable) {
    uint64_t size = (uint64_t)self->size;
    uint64_t tasks =
        loop->length ? divide_up(loop->count - loop->longer, loop->length) : loop->longer;
    if (tasks <= TASKS_PER_MEMBER * size)
        return NULL;
    taskloop_supply *supply = allocate_aligned(WEAVE_LINE, sizeof *supply);
    *supply = (taskloop_supply){.runners = taskloop_runners(self, deferrable),
                                .tasks = tasks,
                                .per_bundle = larger(tasks / (BUNDLES_PER_MEMBER * size), 1),
                                .whole = *loop};
    return supply;
}

void taskloop_submit_runner(member *self, task *runner, bool deferrable) {
    runner->constructed = true; /* even if it is cancelled, it must let go of the supply */
    if (deferrable)
        task_submit_eagerly(self, runner);
    else
        task_submit(self, runner, false, NULL);
}

static uint64_t first_iteration(const taskloop_supply *supply, uint64_t task) {
    const taskloop *whole = &supply->whole;
    return task < supply->tasks ? task * whole->length + smaller(task, whole->longer)
                                : whole->count;
}

bool taskloop_draw(taskloop_supply *supply, taskloop *bundle) {
    uint64_t first =
        atomic_fetch_add_explicit(&supply->drawn, supply->per_bundle, memory_order_relaxed);
    if (first >= supply->tasks) {
        /* Pairs with itself: the last one sees that the others are done with it. */
        if (atomic_fetch_sub_explicit(&supply->runners, 1, memory_order_acq_rel) == 1)
            free(supply);
        return false;
    }
    *bundle = (taskloop){.count = first_iteration(supply, first + supply->per_bundle),
                         .length = supply->whole.length,
                         .longer = supply->whole.longer - smaller(first, supply->whole.longer),
                         .stop = first_iteration(supply, first)};
    return true;
}
