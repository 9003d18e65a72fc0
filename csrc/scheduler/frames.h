/* Offering forked calls to other threads.
 *
 * weave_fork only lists its frame in weave_forks, which no other thread reads. Now and then every
 * listed frame is offered: it leaves the list and becomes an ordinary task. A thread is made to do
 * so, at its next fork or join, by raising its `limit` above any stack. */
#ifndef WEAVE_FRAMES_H
#define WEAVE_FRAMES_H

#include "scheduler/thread.h"

/* Lists and offers a new frame, or returns why it is refused. */
int weave_frame_add(weave_thread *self, weave_frame *frame);
void weave_offer_listed_frames(void);

/* A listed frame does not record its scope, cap, floating-point mode or parent task. So a thread
 * calls this before it changes any of them, and before it sleeps. */
static inline void weave_offer_frames(void) {
    if (WEAVE_UNLIKELY(weave_forks.newest))
        weave_offer_listed_frames();
}

/* Whether this thread has offered the frame, and has yet to join it. */
bool weave_frame_is_offered(const weave_frame *frame);
/* The task of an offered frame. It belongs to no scope, and is NULL if memory had run out. */
weave_task *weave_frame_task(const weave_frame *frame);
/* Ends an offered frame, whose call is over. */
void weave_frame_retire(weave_frame *frame);

void weave_frames_after_fork(void);

#endif
