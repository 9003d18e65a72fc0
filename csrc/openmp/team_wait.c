#include "openmp/team_wait.h"

#include "openmp/fibers.h"
#include "openmp/slots.h"

void team_wait(member *self, backoff *backoff) {
    team *team = self->team;
    /* The member that we wait for may not have a thread yet. */
    if (team->setting.takes_turns) {
        if (fibers_yield(team, backoff)) {
            *backoff = (struct backoff){0};
            return;
        }
    } else if (WEAVE_UNLIKELY(!atomic_load_explicit(&team->everyone, memory_order_relaxed))) {
        site_note_stall(atomic_load_explicit(&team->site, memory_order_relaxed));
        slots_wake_everyone(team);
    }
    eventcount_wait(&team->events, backoff, team_is_crowded(team));
}
