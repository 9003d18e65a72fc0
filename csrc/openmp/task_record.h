/* The records of tasks, taskgroups and queues, which members embed. task.h operates on them. */
#ifndef WEAVE_OPENMP_TASK_RECORD_H
#define WEAVE_OPENMP_TASK_RECORD_H

#include "openmp/module.h"
#include "openmp/waiting.h"

typedef struct member member;
typedef struct team team;
typedef struct dependence_node dependence_node;
typedef struct dependence_table dependence_table;

typedef struct taskgroup {
    struct taskgroup *outer;
    uintptr_t *gomp_reductions;
    struct kmpc_reductions *kmpc_reductions;
    _Atomic uint64_t unfinished; /* seq_cst: see `eventcount` */
    uint64_t first_ticket; /* no task that it waits for has a lower one in its owner's queue */
    _Atomic bool cancelled;
    bool hidden; /* it only holds a construct's reductions, and the user does not see it */
    struct team_block *workshare_copies;
} taskgroup;

enum { EVENT_PENDING, EVENT_FULFILLED, EVENT_AWAITED, EVENT_ABANDONED };

/* The event of a detach clause. Its task awaits it after running, or abandons it if cancelled. */
typedef struct task_event {
    _Atomic unsigned state;
    struct task *task;
    team *team;
} task_event;

typedef struct task {
    /* Counts its unfinished children, and what keeps this record alive: see task_memory.h. */
    _Atomic uint64_t counts;
    struct task *parent;
    struct task
        *root;        /* the implicit task that it descends from; set only if it starts a segment */
    taskgroup *group; /* the innermost that it is in, or has opened */
    dependence_table *children; /* what its children depend on */
    task_controls controls;
    bool final;
    bool constructed; /* its data has destructors, so it must run even if cancelled */
    uint32_t depth;
    int priority;
    struct task *newer, *older;

    outlined_fn function; /* NULL if it has run, and is queued only to be completed */
    const void *code;     /* what a profile calls it */
    void *data;
    void *large_data; /* to be freed */
    dependence_node *node;
    task_event *event;
    /* A queue numbers its tasks in the order of their coming. */
    uint64_t ticket;
    uint64_t first_ticket; /* while it has unfinished children: none of them has a lower one here */
    _Alignas(16) char small_data[144];
} task;

/* A task keeps its ancestors' records alive, but only back to the start of its segment. Otherwise a
 * chain of tasks, each of which spawns the next and ends, would keep them all. */
#define GENERATIONS_PER_SEGMENT 64

static inline bool starts_segment(const task *task) {
    return task->depth % GENERATIONS_PER_SEGMENT == 0;
}

typedef struct task_queue {
    mutex lock;
    _Atomic uint32_t length;
    _Atomic uint64_t pushes; /* seq_cst: see `eventcount` */
    task *newest, *oldest;
    bool unordered; /* a priority or an event has upset the order: see task_queue.c */
} task_queue;

#endif
