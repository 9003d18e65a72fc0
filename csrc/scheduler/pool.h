/* The workers: who is awake, and whom to wake. docs/scheduler.md describes the protocol. */
#ifndef WEAVE_POOL_H
#define WEAVE_POOL_H

#include "scheduler/thread.h"

/* The one line that idle workers spin on. Whoever offers work writes here and then looks for
 * sleepers; a worker says that it sleeps and then looks here. All four steps are seq_cst and pair
 * with one another, so one side sees the other. */
typedef struct weave_offers {
    _Alignas(WEAVE_LINE) _Atomic uint64_t loops; /* a bit for each loop that wants help */
    _Atomic bool tasks; /* set if a deque holds a task, unless a thief is just looking for it */
} weave_offers;

extern weave_offers weave_offered;

/* Wakes at most `most` sleepers among `count` slots. Returns how many. */
int weave_pool_wake(int first, int count, int most);
bool weave_pool_asleep(int slot);
/* How many workers are waiting for tasks, and have left their places to spares. */
int weave_pool_blocked(void);

/* Wakes a worker if tasks are on offer and a place is free. */
void weave_pool_offer_tasks(void);
/* Says that a deque is no longer empty. */
void weave_pool_announce_task(void);
/* Lets tasks use every thread that was asked for, and not just one per core; or stops that. */
void weave_pool_allow_surplus(bool allowed);

/* Places bound how many threads run tasks at once. Taking one always succeeds, and may leave the
 * pool crowded until some worker finishes its task. */
void weave_pool_take_place(weave_thread *self);
void weave_pool_leave_place(weave_thread *self);
bool weave_pool_crowded(void);
/* A thread from outside that has helped in a wait tends to go on spawning and joining. While it is
 * expected, the last place is kept for it, until the sentinel allows a surplus. */
void weave_pool_guest_arrives(weave_thread *self);
void weave_pool_guest_leaves(weave_thread *self);
/* For a thread that shows that it will not help. */
void weave_pool_expect_no_guest(void);

/* Sleeps on a word, and meanwhile leaves this thread's place, if it has one, to another. */
void weave_pool_sleep(weave_thread *self, _Atomic uint32_t *word, uint32_t expected,
                      int64_t timeout_ns);

void weave_pool_after_fork(void);

#define WEAVE_PATIENT_SPIN_NS 250000

/* A delay this long means that a thread was off its core. spin.c turns these into a back-off. */
#define WEAVE_STALL_NS 300000
void weave_note_stall(int64_t now, int64_t stall_ns);
bool weave_contended_at(int64_t now);

/* The sentinel (sentinel.c) brings in threads beyond the number of cores, for work that lasts. */
void weave_sentinel_alert(void);
void weave_sentinel_after_fork(void);

#endif
