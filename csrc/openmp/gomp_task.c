/* gcc's entries for tasks, taskgroups and taskloops. */
#include <string.h>

#include "openmp/abi.h"
#include "openmp/detach.h"
#include "openmp/gomp_depend.h"
#include "openmp/gomp_reduction.h"
#include "openmp/task.h"
#include "openmp/taskgroup.h"
#include "openmp/thread.h"

/* The `flags` of GOMP_task and GOMP_taskloop. */
enum {
    TASK_FINAL = 1 << 1,
    TASK_DEPENDS = 1 << 3,
    TASK_PRIORITY = 1 << 4,
    TASKLOOP_UP = 1 << 8,
    TASKLOOP_GRAINSIZE = 1 << 9,
    TASKLOOP_IF = 1 << 10,
    TASKLOOP_NOGROUP = 1 << 11,
    TASKLOOP_REDUCTION = 1 << 12,
    TASK_DETACH = 1 << 13,
    TASKLOOP_STRICT = 1 << 14,
};

/* A task construct, as the compiler describes it. */
typedef struct task_spec {
    outlined_fn function;
    void *data;
    void (*copy)(void *destination, void *source);
    size_t size, alignment;
    unsigned flags;
    int priority;
    bool deferrable;
    void **depend;
    const uint64_t *bounds; /* for a taskloop: two words to put at the start of the data */
    task_event **event;     /* for a detach clause: it goes here, and at the start of the data */
} task_spec;

static void create_task(member *self, const task_spec *spec) {
    if (settings.cancellation && !spec->event && task_is_cancelled(self, self->task))
        return;
    task *child = task_new(self, spec->flags & TASK_FINAL, spec->size, spec->alignment);
    if (spec->event) {
        *spec->event = detach_create_event(self, child);
        if (spec->data)
            *(task_event **)spec->data = *spec->event;
    }
    if (spec->copy) {
        /* Copy constructors belong to the new task. */
        self->task = child;
        spec->copy(child->data, spec->data);
        self->task = child->parent;
    } else if (spec->size) {
        memcpy(child->data, spec->data, spec->size);
    }
    if (spec->bounds)
        memcpy(child->data, spec->bounds, 2 * sizeof *spec->bounds);
    child->code = child->function = spec->function;
    child->constructed = spec->copy != NULL;
    child->priority = (int)smaller(spec->priority, settings.max_task_priority);
    task_submit(self, child, spec->deferrable, GOMP_DEPENDENCES(spec->depend));
}

/* Older compilers do not pass the last three arguments, so only `flags` says if they are there. */
ENTRY void GOMP_task(outlined_fn function, void *data, void (*copy)(void *, void *), long size,
                     long alignment, bool deferrable, unsigned flags, void **depend, int priority,
                     task_event **event) {
    member *self = current_member();
    if (WEAVE_LIKELY(!copy && !(flags & (TASK_DEPENDS | TASK_DETACH)) && !settings.cancellation) &&
        !(deferrable && task_should_defer(self))) {
        task_run_at_once(self, function, data, flags & TASK_FINAL);
        return;
    }
    create_task(self, &(task_spec){function, data, copy, (size_t)size, (size_t)alignment, flags,
                                   flags & TASK_PRIORITY ? priority : 0, deferrable,
                                   flags & TASK_DEPENDS ? depend : NULL, NULL,
                                   flags & TASK_DETACH ? event : NULL});
}

ENTRY void GOMP_taskwait(void) {
    if (running_member)
        taskwait(running_member);
}

ENTRY void GOMP_taskwait_depend(void **depend) {
    task_await_dependences(current_member(), GOMP_DEPENDENCES(depend));
}

ENTRY void GOMP_taskwait_depend_nowait(void **depend) {
    task_submit_empty(current_member(), true, GOMP_DEPENDENCES(depend));
}

/* The specification allows a task to carry on at a taskyield. */
ENTRY void GOMP_taskyield(void) {}

ENTRY void GOMP_taskgroup_start(void) {
    taskgroup_open(current_member());
}

ENTRY void GOMP_taskgroup_end(void) {
    taskgroup_close(current_member());
}

/* A runner's tasks share one copy of the construct's data, which without a copy function they only
 * read. */
typedef struct runner {
    outlined_fn function;
    uint64_t *data; /* it begins with the bounds */
    iterations space;
    taskloop_supply *supply;
} runner;

static void run_bundles(void *data) {
    const runner own = *(runner *)data;
    member *self = running_member;
    task *child = record_create(self, false);
    task_enter(self, child);
    for (taskloop drawn; taskloop_draw(own.supply, &drawn);)
        for (taskloop bundle = drawn;
             taskloop_next(&bundle) &&
             !(settings.cancellation && task_is_cancelled(self, self->task));) {
            own.data[0] = iteration_value(&own.space, bundle.start);
            own.data[1] = iteration_value(&own.space, bundle.stop);
            own.function(own.data);
            child = task_enter_next(self, child);
        }
    task_return(self, child);
    record_retire(self, child);
}

static void create_runners(member *self, const task_spec *spec, iterations space,
                           taskloop_supply *supply) {
    size_t alignment = larger(spec->alignment, _Alignof(runner)),
           offset = divide_up(sizeof(runner), alignment) * alignment;
    for (int left = taskloop_runners(self, spec->deferrable); left > 0; left--) {
        task *child = task_new(self, spec->flags & TASK_FINAL, offset + spec->size, alignment);
        *(runner *)child->data =
            (runner){spec->function, memcpy((char *)child->data + offset, spec->data, spec->size),
                     space, supply};
        child->function = run_bundles;
        child->code = spec->function;
        child->priority = (int)smaller(spec->priority, settings.max_task_priority);
        taskloop_submit_runner(self, child, spec->deferrable);
    }
}

/* `amount` is the grain size or the number of tasks, as the flags say, or 0 for neither. */
static void create_tasks(member *self, task_spec spec, uint64_t amount, iterations space) {
    taskloop_rule rule = !(spec.flags & TASKLOOP_GRAINSIZE) ? BY_TASK_COUNT
                         : spec.flags & TASKLOOP_STRICT     ? BY_EXACT_GRAIN
                                                            : BY_GRAIN;
    taskloop loop = taskloop_divide(self, space.count, rule, amount);
    taskloop_supply *supply =
        spec.copy ? NULL : taskloop_supply_create(self, &loop, spec.deferrable);
    if (supply) {
        create_runners(self, &spec, space, supply);
        return;
    }
    uint64_t bounds[2];
    spec.bounds = bounds;
    while (taskloop_next(&loop)) {
        bounds[0] = iteration_value(&space, loop.start);
        bounds[1] = iteration_value(&space, loop.stop);
        create_task(self, &spec);
    }
}

static void run_taskloop(task_spec spec, uint64_t amount, iterations space) {
    member *self = current_member();
    bool grouped = !(spec.flags & TASKLOOP_NOGROUP);
    spec.deferrable = spec.flags & TASKLOOP_IF;
    if (grouped)
        taskgroup_open(self);
    if (spec.flags & TASKLOOP_REDUCTION)
        /* The description follows the two bounds. */
        reduction_register(self, ((uintptr_t **)spec.data)[2]);
    create_tasks(self, spec, amount, space);
    if (grouped)
        taskgroup_close(self);
}

#define TASKLOOP(name, type, space)                                                                \
    ENTRY void name(outlined_fn function, void *data, void (*copy)(void *, void *), long size,     \
                    long alignment, unsigned flags, unsigned long amount, int priority,            \
                    type start, type end, type step) {                                             \
                                                                                                   \
        run_taskloop((task_spec){function, data, copy, (size_t)size, (size_t)alignment,            \
                                 .flags = flags, .priority = priority},                            \
                     amount, space);                                                               \
    }

TASKLOOP(GOMP_taskloop, long, signed_iterations(start, end, step))
TASKLOOP(GOMP_taskloop_ull, ull, unsigned_iterations(flags &TASKLOOP_UP, start, end, step))
