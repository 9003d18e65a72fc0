/* Moves a team's threads to the CPUs where they do best. */
#ifndef WEAVE_OPENMP_PLACEMENT_H
#define WEAVE_OPENMP_PLACEMENT_H

#include "openmp/team.h"

/* A worker's own. */
typedef struct placement {
    uint64_t moved_ns;
    bool contended; /* at the latest look */
    bool may_pair;  /* as the latest member that it ran allows */
    bool suspect;   /* that member may spin unseen, so a sleep here would hold up its partner */

    /* The run that is being measured, if there is a site. */
    site *site;
    bool paired;
    uint64_t cpu_ns, waits;
} placement;

/* Each of a team's threads calls this once, with the member of its own number. */
void placement_take_seat(member *own);
/* For the watchdog. Parts each pair that has used a slice since it last came to the runtime.
 * Returns whether there are any pairs. */
bool placement_rescue(team *team);

/* Records, and returns, the caller's CPU as that of the thread of this member's number. */
int placement_note(member *own);
/* Between members: moves a worker if it would do better on another CPU. */
void placement_adjust(team *team, int number, placement *own);

void placement_begin_measuring(member *self, placement *own);
void placement_end_measuring(member *self, placement *own);

/* These bracket a worker's run of the member of its own number. */
static inline void placement_begin(member *self, placement *own) {
    if (WEAVE_UNLIKELY(own->contended))
        placement_begin_measuring(self, own);
}

static inline void placement_end(member *self, placement *own) {
    if (WEAVE_UNLIKELY(own->site))
        placement_end_measuring(self, own);
}

/* For the leader: whether its members may spin unseen, and so have been given CPUs of their own. */
bool placement_keeps_apart(team *team);
/* For a member that waits. Its thread leaves a CPU that a lower one is on. Returns whether it
 * has its own. */
bool placement_part(member *self);

#endif
