/* Taskgroups, and taskloops, which are a taskgroup of equal tasks. */
#include <stdlib.h>

#include "openmp/workshare.h"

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
    /* Pairs with task_run_deferred. */
    while (atomic_load_explicit(&group->unfinished, memory_order_seq_cst))
        task_help_or_wait(self, &search);
    self->task->group = group->outer;
    free(group);
}

void taskgroup_cancel(taskgroup *group) {
    while (group && group->for_workshare)
        group = group->outer;
    if (group)
        atomic_store_explicit(&group->cancelled, true, memory_order_relaxed);
}

ENTRY void GOMP_taskgroup_start(void) {
    taskgroup_open(current_member());
}

ENTRY void GOMP_taskgroup_end(void) {
    taskgroup_close(current_member());
}

/* `amount` is the grain size or the number of tasks, as the flags say, or 0 for neither. */
static void create_tasks(member *self, task_recipe recipe, uint64_t amount, iterations space) {
    bool by_grain = (recipe.flags & TASKLOOP_GRAINSIZE) && amount;
    bool exact_grain = by_grain && (recipe.flags & TASKLOOP_STRICT);
    uint64_t tasks = exact_grain ? divide_up(space.count, amount)
                     : by_grain  ? space.count / amount
                     : amount    ? amount
                                 : (uint64_t)self->size * TASKS_PER_MEMBER;
    tasks = tasks ? smaller(tasks, space.count) : 1;
    uint64_t bounds[2];
    recipe.bounds = bounds;
    for (uint64_t number = 0, start = 0; number < tasks; number++) {
        uint64_t stop = exact_grain ? start + smaller(amount, space.count - start)
                                    : even_split(space.count, tasks, number + 1);
        bounds[0] = iteration_value(&space, start);
        bounds[1] = iteration_value(&space, stop);
        task_create(self, &recipe);
        start = stop;
    }
}

static void run_taskloop(task_recipe recipe, uint64_t amount, iterations space) {
    member *self = current_member();
    bool grouped = !(recipe.flags & TASKLOOP_NOGROUP);
    recipe.deferrable = recipe.flags & TASKLOOP_IF;
    if (grouped)
        taskgroup_open(self);
    if (recipe.flags & TASKLOOP_REDUCTION)
        /* The description follows the two bounds. */
        reduction_register(self, ((uintptr_t **)recipe.data)[2]);
    if (space.count)
        create_tasks(self, recipe, amount, space);
    if (grouped)
        taskgroup_close(self);
}

#define TASKLOOP(name, type, space)                                                                \
    ENTRY void name(outlined_fn function, void *data, void (*copy)(void *, void *), long size,     \
                    long alignment, unsigned flags, unsigned long amount, int priority,            \
                    type start, type end, type step) {                                             \
                                                                                                   \
        run_taskloop((task_recipe){function, data, copy, (size_t)size, (size_t)alignment,          \
                                   .flags = flags, .priority = priority},                          \
                     amount, space);                                                               \
    }

TASKLOOP(GOMP_taskloop, long, signed_iterations(start, end, step))
TASKLOOP(GOMP_taskloop_ull, ull, unsigned_iterations(flags &TASKLOOP_UP, start, end, step))
