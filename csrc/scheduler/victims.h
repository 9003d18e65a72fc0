/* Whom a thief steals from, and when. All of this is hints: the deques alone say who gets a task.
 */
#ifndef WEAVE_VICTIMS_H
#define WEAVE_VICTIMS_H

#include "scheduler/thread.h"

static inline bool weave_has_tasks(weave_thread *thread) {
    return !weave_deque_empty(&thread->spawned) || !weave_deque_empty(&thread->released);
}

/* A thread that has tasks: the last victim if it still does, else a near one, else any. It passes
 * over those that are being raided, and sets `*passed_over` if there were any. A thief that has
 * lately missed first waits for a random time. */
weave_thread *weave_choose_victim(weave_thread *self, bool *passed_over);
/* Says whether the search ended with a task. */
void weave_note_search(weave_thread *self, bool found);

/* A raid takes several tasks in a row, which is quick only while other thieves leave the deque's
 * lines alone. It lapses by itself, so a thief that is preempted keeps nobody out for long. */
bool weave_begin_raid(weave_thread *victim);
void weave_end_raid(weave_thread *victim);

#endif
