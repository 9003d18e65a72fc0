/* Queues of tasks that are ready to run. Each member takes its own newest task and steals others'
 * oldest. */
#ifndef WEAVE_OPENMP_TASK_QUEUE_H
#define WEAVE_OPENMP_TASK_QUEUE_H

#include "openmp/team.h"

/* A task runs at once when its creator has this many queued per member. Near the root of a task
 * tree, one creator may have to feed the whole team. Further down, every member makes its own. */
#define QUEUED_NEAR_ROOT 64
#define QUEUED_FURTHER_DOWN 2
#define ROOT_DEPTH 3

/* One wait during which tasks may be run. All zeros allows any task. */
typedef struct task_search {
    backoff backoff;
    /* A task that waits may hold a lock, so only its descendants may run on top of it. */
    const task *ancestor;
    const taskgroup *group;
    /* In the member's own queue, all from this ticket on are such descendants. */
    uint64_t first_ticket;
    /* The member, if it waits at a barrier: tasks made beyond that must not run inside it. */
    const member *at_barrier;
    uint64_t pushes_seen; /* one more than the team's total when a search last found nothing */
    task *kept;           /* what it runs next: see task_keep_or_enqueue */
} task_search;

static inline uint64_t next_ticket(member *self) {
    return atomic_load_explicit(&self->queue.pushes, memory_order_relaxed);
}

void task_enqueue(member *self, task *task);
/* For a task that another has just made ready. The first that the search allows stays out of the
 * queue, so that a chain keeps to one thread and takes no lock. `search` may be NULL. */
void task_keep_or_enqueue(member *self, task *task, task_search *search);
/* Takes a task that the search allows, or returns NULL. */
task *task_find(member *self, task_search *search);

/* Every wait ends with this. */
static inline void task_search_end(member *self, task_search *search) {
    if (WEAVE_UNLIKELY(search->kept))
        task_enqueue(self, search->kept);
}

#endif
