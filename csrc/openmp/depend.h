/* Dependences between sibling tasks. */
#ifndef WEAVE_OPENMP_DEPEND_H
#define WEAVE_OPENMP_DEPEND_H

#include "openmp/task_queue.h"

/* A construct's depend clauses, in a front end's format. `declare` calls depend_on for each. */
typedef struct dependences {
    void (*declare)(dependence_node *node, const void *list);
    const void *list;
} dependences;

typedef struct node_list {
    dependence_node **nodes;
    size_t count, capacity;
} node_list;

/* The part of a task that its siblings see. It lives for as long as the table names it. */
struct dependence_node {
    _Atomic int references;
    /* Unfinished predecessors, and one until all are counted. Its accesses are seq_cst (see
     * `eventcount`), and hand their writes on. */
    _Atomic int blockers;
    _Atomic bool finished;
    mutex lock; /* orders additions to its successors and the setting of `finished` */
    dependence_node *first_successor; /* most have no other, and so need no list */
    node_list successors;
    task *parent;
    task *task; /* NULL if it stands for a wait */
};

void depend_on(dependence_node *node, void *address, bool writes);
/* omp_all_memory. */
void depend_on_everything(dependence_node *node);

/* Orders a task after its earlier siblings. Returns true if they have finished, and otherwise it is
 * queued when they have. */
bool depend_submit(member *self, task *task, const dependences *depend);
/* `search` is the wait in which the task ran, or NULL. */
void depend_finish(member *self, dependence_node *node, task_search *search);
/* Once its children have finished, or it will have no more. */
void depend_forget_children(task *parent);

#endif
