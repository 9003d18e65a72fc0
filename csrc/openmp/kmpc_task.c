/* LLVM's entries for tasks and taskloops.
 *
 * The compiler asks for a task's memory, fills it in, and submits it. A task's data is therefore a
 * `prefix`, the compiler's `thunk` with the private variables, and the pointers to the shared ones.
 */
#include <string.h>

#include "openmp/detach.h"
#include "openmp/kmpc.h"
#include "openmp/task.h"
#include "openmp/taskgroup.h"

enum { FINAL = 1 << 1, HAS_DESTRUCTORS = 1 << 3, HAS_PRIORITY = 1 << 5 };

typedef struct thunk thunk;
typedef int32_t (*thunk_fn)(int32_t global_number, thunk *thunk);

struct thunk {
    void *shared;
    thunk_fn routine;
    int32_t part;
    thunk_fn destructors; /* these two are there only if the flags say so */
    int32_t priority;
};

typedef struct prefix {
    task *owner;
    size_t thunk_bytes, shared_bytes;
    int32_t flags;
    bool has_more_parts;
} prefix;

static prefix *prefix_of(thunk *thunk) {
    return (prefix *)thunk - 1;
}

/* ---- Running ---- */

/* At each scheduling point, an untied task submits itself again and returns. */
static void finish_parts(thunk *thunk) {
    prefix *own = prefix_of(thunk);
    while (own->has_more_parts) {
        own->has_more_parts = false;
        thunk->routine(kmpc_global_number(), thunk);
    }
    if (own->flags & HAS_DESTRUCTORS)
        thunk->destructors(kmpc_global_number(), thunk);
}

static void run_thunk(void *data) {
    member *self = running_member;
    prefix_of(data)->has_more_parts =
        !(settings.cancellation && task_is_cancelled(self, self->task));
    finish_parts(data);
}

/* ---- Creating ---- */

static thunk *create(member *self, int32_t flags, size_t thunk_bytes, size_t shared_bytes,
                     thunk_fn routine) {
    /* The compiler does not give the alignment, but the size is a multiple of it. */
    size_t alignment = larger(smaller(thunk_bytes & -thunk_bytes, 4096), _Alignof(max_align_t));
    size_t before = larger(alignment, sizeof(prefix));
    thunk_bytes = divide_up(thunk_bytes, sizeof(void *)) * sizeof(void *);
    task *child = task_new(self, flags & FINAL, before + thunk_bytes + shared_bytes, alignment);
    thunk *made = child->data = (char *)child->data + before;
    *prefix_of(made) = (prefix){child, thunk_bytes, shared_bytes, flags, false};
    made->shared = shared_bytes ? (char *)made + thunk_bytes : NULL;
    child->code = made->routine = routine;
    made->part = 0;
    child->function = run_thunk;
    child->constructed = flags & HAS_DESTRUCTORS;
    return made;
}

_Static_assert(sizeof(prefix) == 32, "a power of two, so that the thunk after it is aligned");

ENTRY thunk *__kmpc_omp_task_alloc(CALLER, int32_t flags, size_t thunk_bytes, size_t shared_bytes,
                                   thunk_fn routine) {
    return create(current_member(), flags, thunk_bytes, shared_bytes, routine);
}

ALIAS(__kmpc_omp_target_task_alloc, __kmpc_omp_task_alloc);

ENTRY task_event *__kmpc_task_allow_completion_event(CALLER, thunk *thunk) {
    return detach_create_event(running_member, prefix_of(thunk)->owner);
}

ENTRY int32_t __kmpc_omp_reg_task_with_affinity(void) {
    return 0;
}

/* ---- Dependences ---- */

typedef struct dependence {
    void *address;
    size_t length;
    uint8_t kind;
} dependence;

typedef struct dependence_lists {
    int32_t counts[2];
    const dependence *items[2];
} dependence_lists;

static void declare(dependence_node *node, const void *list) {
    enum { READS = 1, ALL_MEMORY = 0x80 };
    const dependence_lists *lists = list;
    for (int which = 0; which < 2; which++)
        for (int32_t i = 0; i < lists->counts[which]; i++) {
            const dependence *item = &lists->items[which][i];
            if (item->kind == ALL_MEMORY)
                depend_on_everything(node);
            else
                depend_on(node, item->address, item->kind != READS);
        }
}

#define DEPEND_PARAMETERS                                                                          \
    int32_t count, const dependence *items, int32_t more_count, const dependence *more_items
#define DEPENDENCES                                                                                \
    (&(dependences){declare, &(dependence_lists){{count, more_count}, {items, more_items}}})

/* ---- Submitting ---- */

static void submit(member *self, thunk *thunk, bool deferrable, const dependences *depend) {
    prefix *own = prefix_of(thunk);
    if (own->flags & HAS_PRIORITY && thunk->priority > 0)
        own->owner->priority = (int)smaller(thunk->priority, settings.max_task_priority);
    task_submit(self, own->owner, deferrable, depend);
}

ENTRY int32_t __kmpc_omp_task(CALLER, thunk *thunk) {
    member *self = running_member;
    if (prefix_of(thunk)->owner == self->task)
        prefix_of(thunk)->has_more_parts = true;
    else
        submit(self, thunk, true, NULL);
    return 0;
}

ENTRY int32_t __kmpc_omp_task_with_deps(CALLER, thunk *thunk, DEPEND_PARAMETERS) {
    submit(running_member, thunk, true, DEPENDENCES);
    return 0;
}

/* With a false if clause, the compiler calls the routine itself between these two. */
ENTRY void __kmpc_omp_task_begin_if0(CALLER, thunk *thunk) {
    task_enter(running_member, prefix_of(thunk)->owner);
}

ENTRY void __kmpc_omp_task_complete_if0(CALLER, thunk *thunk) {
    finish_parts(thunk);
    task_leave(running_member);
}

/* ---- Waiting ---- */

ENTRY int32_t __kmpc_omp_taskwait(void) {
    taskwait(current_member());
    return 0;
}

ENTRY void __kmpc_omp_wait_deps(CALLER, DEPEND_PARAMETERS) {
    task_await_dependences(current_member(), DEPENDENCES);
}

ENTRY void __kmpc_omp_taskwait_deps_51(CALLER, DEPEND_PARAMETERS, int32_t nowait) {
    if (nowait)
        task_submit_empty(current_member(), true, DEPENDENCES);
    else
        task_await_dependences(current_member(), DEPENDENCES);
}

/* Programs for LLVM's runtime wait for their tasks by polling around this. */
ENTRY int32_t __kmpc_omp_taskyield(void) {
    task_yield(current_member());
    return 0;
}

/* ---- Taskloops. The compiler makes one task as a pattern, with the whole loop's bounds. ---- */

typedef void (*duplicate_fn)(thunk *copy, thunk *pattern, int32_t has_last);

typedef struct loop_pattern {
    thunk *thunk;
    size_t lower_offset, upper_offset; /* of the bounds in a thunk */
    uint64_t first, step;
    duplicate_fn duplicate; /* NULL if a copy of the bytes will do */
} loop_pattern;

static thunk *copy_thunk(member *self, thunk *original) {
    const prefix *own = prefix_of(original);
    thunk *copy = create(self, own->flags, own->thunk_bytes, own->shared_bytes, original->routine);
    void *shared = copy->shared;
    memcpy(copy, original, own->thunk_bytes + own->shared_bytes);
    copy->shared = shared;
    return copy;
}

static void create_loop_tasks(member *self, const loop_pattern *pattern, taskloop loop,
                              bool deferrable) {
    while (taskloop_next(&loop)) {
        thunk *copy = copy_thunk(self, pattern->thunk);
        *(uint64_t *)((char *)copy + pattern->lower_offset) =
            pattern->first + loop.start * pattern->step;
        *(uint64_t *)((char *)copy + pattern->upper_offset) =
            pattern->first + (loop.stop - 1) * pattern->step;
        if (pattern->duplicate)
            pattern->duplicate(copy, pattern->thunk, loop.stop == loop.count);
        submit(self, copy, deferrable, NULL);
    }
}

/* A copy of the pattern's prefix and bytes follows. */
typedef struct runner {
    loop_pattern pattern;
    taskloop_supply *supply;
    _Alignas(max_align_t) prefix prefix;
} runner;

static void run_bundles(void *data) {
    runner *own = data;
    for (taskloop bundle; taskloop_draw(own->supply, &bundle);)
        create_loop_tasks(running_member, &own->pattern, bundle, false);
}

static void create_runners(member *self, const loop_pattern *pattern, taskloop_supply *supply) {
    const prefix *original = prefix_of(pattern->thunk);
    size_t bytes = original->thunk_bytes + original->shared_bytes;
    for (int left = taskloop_runners(self, true); left > 0; left--) {
        task *child = task_new(self, false, sizeof(runner) + bytes, _Alignof(runner));
        runner *own = child->data;
        *own = (runner){*pattern, supply, *original};
        own->pattern.thunk = memcpy(&own->prefix + 1, pattern->thunk, bytes);
        child->function = run_bundles;
        child->code = pattern->thunk->routine;
        taskloop_submit_runner(self, child, true);
    }
}

ENTRY void __kmpc_taskloop_5(CALLER, thunk *thunk, int deferrable, uint64_t *lower, uint64_t *upper,
                             int64_t step, int nogroup, int clause, uint64_t amount, int strict,
                             duplicate_fn duplicate) {
    enum { NO_CLAUSE, GRAINSIZE, NUM_TASKS };
    member *self = running_member;
    loop_pattern pattern = {thunk,
                            (size_t)((char *)lower - (char *)thunk),
                            (size_t)((char *)upper - (char *)thunk),
                            *lower,
                            (uint64_t)step,
                            duplicate};
    int64_t span = (int64_t)(step > 0 ? *upper - *lower : *lower - *upper);
    uint64_t count =
        span < 0 ? 0 : (uint64_t)span / (step > 0 ? (uint64_t)step : -(uint64_t)step) + 1;
    taskloop_rule rule = clause != GRAINSIZE ? BY_TASK_COUNT : strict ? BY_EXACT_GRAIN : BY_GRAIN;
    if (!nogroup)
        taskgroup_open(self);
    taskloop loop = taskloop_divide(self, count, rule, clause == NO_CLAUSE ? 0 : amount);
    bool plain =
        deferrable && !duplicate && !(prefix_of(thunk)->flags & (HAS_DESTRUCTORS | HAS_PRIORITY));
    taskloop_supply *supply = plain ? taskloop_supply_create(self, &loop, true) : NULL;
    if (supply)
        create_runners(self, &pattern, supply);
    else
        create_loop_tasks(self, &pattern, loop, deferrable);
    if (!nogroup)
        taskgroup_close(self);
    task_enter(self, prefix_of(thunk)->owner);
    finish_parts(thunk);
    task_leave(self);
}

ENTRY void __kmpc_taskloop(CALLER, thunk *thunk, int deferrable, uint64_t *lower, uint64_t *upper,
                           int64_t step, int nogroup, int clause, uint64_t amount,
                           duplicate_fn duplicate) {
    __kmpc_taskloop_5(location, global_number, thunk, deferrable, lower, upper, step, nogroup,
                      clause, amount, false, duplicate);
}
