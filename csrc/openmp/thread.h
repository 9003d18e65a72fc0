/* The teams that each thread owns, from its first OpenMP call to its exit, and across fork. */
#ifndef WEAVE_OPENMP_THREAD_H
#define WEAVE_OPENMP_THREAD_H

#include "openmp/team.h"

member *thread_register(void);
/* For a thread that is not registered and asks where it is: it may be in another runtime's team. */
void thread_note_outsider(void);

static inline member *current_member(void) {
    member *self = running_member;
    return WEAVE_LIKELY(self) ? self : thread_register();
}

team *thread_take_team(bool with_workers);
/* Once its region or its initial task has ended. */
void thread_return_team(team *team);
/* Makes the thread run a new initial task, as the one member of this team. */
member *thread_begin_initial(team *team, task_controls controls);
void thread_stop_workers(void);

#endif
