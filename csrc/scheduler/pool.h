/* How many threads may run, and whom to wake. docs/scheduler.md describes the protocol. */
#ifndef WEAVE_POOL_H
#define WEAVE_POOL_H

#include "scheduler/thread.h"

/* Wakes at most `most` sleepers among `count` slots. Returns how many. */
int weave_pool_wake(int first, int count, int most);
/* Returns the permit that a waker took for a worker which could not start. */
void weave_pool_cancel_wake(void);

/* Wakes a worker if tasks are on offer and a permit is free. */
void weave_pool_offer_tasks(void);
/* Says that a deque is no longer empty. */
void weave_pool_announce_task(void);
/* Lets tasks use every thread that was asked for, and not just one per core; or stops that. */
void weave_pool_oversubscribe(bool allowed);

/* Permits bound how many threads run tasks at once. Taking one always succeeds, and may leave the
 * pool over its limit until some worker finishes its task. */
void weave_pool_take_permit(weave_thread *self);
void weave_pool_release_permit(weave_thread *self);
/* How many are taken. An awake worker holds one, and a guest none. */
int weave_pool_running(void);
bool weave_pool_over_limit(void);
bool weave_pool_others_running(const weave_thread *self);
/* An external thread (no worker) that has helped in a wait tends to go on spawning and joining.
 * While it is expected, the last permit is kept for it, until the monitor allows oversubscription.
 */
void weave_pool_external_enter(weave_thread *self);
void weave_pool_external_leave(weave_thread *self);
/* For a thread that shows that it will not help. */
void weave_pool_expect_no_external(void);

/* Sleeps on a word, and meanwhile leaves this thread's permit, if it has one, to another. */
void weave_pool_sleep(weave_thread *self, _Atomic uint32_t *word, uint32_t expected,
                      int64_t timeout_ns);

/* These bracket a wait for tasks by a thread that holds a permit. */
void weave_pool_block(weave_thread *self);
void weave_pool_unblock(weave_thread *self);
/* How many workers are waiting for tasks, and have left their permits to spares. */
int weave_pool_blocked(void);

void weave_pool_after_fork(void);

#endif
