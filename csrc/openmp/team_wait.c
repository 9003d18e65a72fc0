#include "openmp/team_wait.h"

#include "openmp/fibers.h"
#include "openmp/placement.h"
#include "openmp/slots.h"

static void count_wait(member *self) {
    uint64_t waits = atomic_load_explicit(&self->waits, memory_order_relaxed);
    atomic_store_explicit(&self->waits, waits + 1, memory_order_relaxed);
    self->pace.waits++;
}

/* Members that meet every few microseconds get far only while each has a core, and then a sleep
 * costs more than many waits. So under contention they keep apart and spin a little. They run at
 * full speed while their time slices overlap, and sleep through the rest. */
static void wait_or_hurry(member *self, backoff *backoff) {
    bool resumed = backoff->resumed;
    if (!backoff->rounds && !backoff->ticket && !resumed)
        count_wait(self);
    else if (WEAVE_UNLIKELY(backoff->rounds == ROUNDS_PER_CLOCK - 1) && !resumed)
        backoff->insistent = pace_is_hurried(&self->pace) && placement_part(self);
    uint64_t began_ns = backoff->ticket ? backoff->began_ns : 0;
    eventcount_wait(&self->team->events, backoff, false);
    if (WEAVE_LIKELY(!began_ns))
        return;
    backoff->resumed = true;
    placement_note(self);
    if (!resumed)
        pace_note_sleep(&self->pace, began_ns);
    self->pace.woke_ns = weave_private_now_ns();
}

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
    if (team->setting.takes_turns || team_is_crowded(team)) {
        eventcount_wait(&team->events, backoff, team_is_crowded(team));
    } else {
        wait_or_hurry(self, backoff);
    }
}
