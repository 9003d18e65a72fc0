/* Explicit tasks. Each member has a queue, takes its own newest task and steals others' oldest. */
#ifndef WEAVE_OPENMP_TASK_H
#define WEAVE_OPENMP_TASK_H

#include "openmp/site.h"
#include "openmp/waiting.h"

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

typedef struct member member;
typedef struct dependence_node dependence_node;
typedef struct dependence_table dependence_table;

typedef struct taskgroup {
    struct taskgroup *outer;
    uintptr_t *reductions;
    _Atomic uint64_t unfinished; /* seq_cst: see `bell` */
    _Atomic bool cancelled;
    bool for_workshare; /* it only holds a loop's reductions, and the user does not see it */
} taskgroup;

typedef struct task {
    /* Counts its unfinished children, and what keeps this record alive: see task.c. */
    _Atomic uint64_t family;
    struct task *parent;
    struct task *root; /* the implicit task that it descends from; set only if it starts a line */
    taskgroup *group;  /* the innermost that it is in, or has opened */
    dependence_table *children; /* what its children depend on */
    task_controls controls;
    bool final;
    bool constructed; /* its data has destructors, so it must run even if cancelled */
    uint32_t depth;
    int priority;

    outlined_fn function;
    void *data;
    void *large_data; /* to be freed */
    dependence_node *node;
    struct task *newer, *older;
    _Alignas(16) char small_data[96];
} task;

/* A task keeps its ancestors' records alive, but only back to the start of its line. Otherwise a
 * chain of tasks, each of which spawns the next and ends, would keep them all. */
#define GENERATIONS_PER_LINE 64

static inline bool starts_line(const task *task) {
    return task->depth % GENERATIONS_PER_LINE == 0;
}

/* A task runs at once when its creator has this many queued per member. Near the root of a task
 * tree, one creator may have to feed the whole team. Further down, every member makes its own. */
#define QUEUED_NEAR_ROOT 64
#define QUEUED_FURTHER_DOWN 2
#define ROOT_DEPTH 3

typedef struct task_queue {
    mutex lock;
    _Atomic uint32_t length;
    _Atomic uint64_t pushes; /* seq_cst: see `bell` */
    task *newest, *oldest;
} task_queue;

/* One wait during which tasks may be run. All zeros allows any task. */
typedef struct task_search {
    patience patience;
    /* A task that waits may hold a lock, so only its descendants may run on top of it. */
    const task *ancestor;
    const taskgroup *group;
    /* The member, if it waits at a barrier: tasks made beyond that must not run inside it. */
    const member *at_barrier;
    uint64_t pushes_seen; /* one more than the team's total when a search last found nothing */
} task_search;

/* A task construct, as the compiler describes it. */
typedef struct task_recipe {
    outlined_fn function;
    void *data;
    void (*copy)(void *destination, void *source);
    size_t size, alignment;
    unsigned flags;
    int priority;
    bool deferrable;
    void **depend;
    const uint64_t *bounds; /* for a taskloop: two words to put at the start of the data */
} task_recipe;

/* ---- task.c ---- */

void task_init_implicit(task *implicit);
void task_free_spares(member *self);
void task_create(member *self, const task_recipe *recipe);
void task_run_deferred(member *self, task *task);
bool task_is_cancelled(member *self, const task *task);
/* At a barrier or the end of the body: waits for all that descends from the implicit task. */
void task_await_descendants(member *self);

/* ---- task_queue.c ---- */

void task_enqueue(member *self, task *task);
/* One step of a wait: runs a task if there is one, and otherwise is team_wait. */
void task_help_or_wait(member *self, task_search *search);

/* ---- taskgroup.c ---- */

taskgroup *taskgroup_open(member *self);
void taskgroup_close(member *self);
void taskgroup_cancel(taskgroup *group);

/* ---- depend.c ---- */

/* Orders a deferred task after its earlier siblings, and queues it once they have finished. */
void depend_submit(member *self, task *task, void **depend);
/* Waits until the current task's children allow a new one with these dependences to start. */
void depend_await(member *self, void **depend);
void depend_finish(member *self, dependence_node *node);
/* Once its children have finished, or it will have no more. */
void depend_forget_children(task *parent);

/* ---- reduction.c ---- */

/* Zeroed room for the private copies that `reductions` describes, for each of `size` members. */
void *reduction_allocate(const uintptr_t *reductions, int size);
void reduction_attach(uintptr_t *reductions, void *copies, int size);
/* Both of these, for the current task's innermost taskgroup. */
void reduction_register(member *self, uintptr_t *reductions);

#endif
