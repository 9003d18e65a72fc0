/* Which CPU a worker is on. Nothing is pinned: a thread moves once, and the kernel may move
 * it again.
 *
 * On a quiet machine, Linux often wakes a thread on its waker's CPU and leaves it there, so the two
 * must be parted. On a busy one it is the other way round. Members that wait for one another cannot
 * get far unless both have a core at once, whereas two on one CPU take turns at the cost of a
 * context switch, and leave the other CPU to the other process. pace.h says when that
 * does not hold. */
#include "openmp/placement.h"

#include <sched.h>
#include <time.h>

#include "scheduler/spin.h"

/* A back-off grows this long only if the cores are still wanted each time that one ends. */
#define LASTING_CONTENTION_NS 2000000
/* A move takes tens of microseconds, and may be impossible. */
#define BETWEEN_MOVES_NS 250000

static int cpu_of(team *team, int number) {
    return atomic_load_explicit(&team->members[number]->cpu, memory_order_relaxed);
}

int placement_note(member *own) {
    int cpu = sched_getcpu();
    if (atomic_load_explicit(&own->cpu, memory_order_relaxed) != cpu)
        atomic_store_explicit(&own->cpu, cpu, memory_order_relaxed);
    return cpu;
}

static bool may_move(uint64_t *moved_ns) {
    uint64_t now = weave_private_now_ns();
    if (now - *moved_ns < BETWEEN_MOVES_NS)
        return false;
    *moved_ns = now;
    return true;
}

void placement_adjust(team *team, int number, placement *own) {
    if (number >= settings.cores)
        return;
    int cpu = placement_note(team->members[number]);
    int64_t back_off_ns = weave_private_back_off_ns();
    bool everyone = atomic_load_explicit(&team->everyone, memory_order_relaxed);
    own->contended = back_off_ns > 0 || own->suspect;
    if (back_off_ns < LASTING_CONTENTION_NS || (everyone && !own->may_pair)) {
        if (cpu == cpu_of(team, 0) && may_move(&own->moved_ns))
            weave_private_leave_cpu(cpu);
    } else if (number % 2 && cpu != cpu_of(team, number - 1) && everyone &&
               may_move(&own->moved_ns)) {
        weave_private_move_to_cpu(cpu_of(team, number - 1));
    }
}

static uint64_t thread_cpu_ns(void) {
    struct timespec time = {0};
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return (uint64_t)time.tv_sec * 1000000000 + (uint64_t)time.tv_nsec;
}

static bool is_with_partner(member *self) {
    return placement_note(self) == cpu_of(self->team, self->number - 1);
}

void placement_begin_measuring(member *self, placement *own) {
    team *team = self->team;
    own->suspect = false;
    if (!atomic_load_explicit(&team->everyone, memory_order_relaxed) ||
        team->setting.size > settings.cores)
        return;
    own->site = atomic_load_explicit(&team->site, memory_order_relaxed);
    own->may_pair = pairing_is_trusted(&own->site->pairing) && !pace_is_hurried(&self->pace);
    if (!own->may_pair && is_with_partner(self))
        weave_private_leave_cpu(cpu_of(team, self->number));
    own->paired = is_with_partner(self);
    own->suspect = !own->paired && pairing_is_suspect(&own->site->pairing, weave_private_now_ns());
    own->waits = atomic_load_explicit(&self->waits, memory_order_relaxed);
    own->cpu_ns = thread_cpu_ns();
}

void placement_end_measuring(member *self, placement *own) {
    uint64_t waits = atomic_load_explicit(&self->waits, memory_order_relaxed) - own->waits + 1;
    pairing_note_run(&own->site->pairing, own->paired, thread_cpu_ns() - own->cpu_ns, waits,
                     weave_private_now_ns());
    own->may_pair &= pairing_is_trusted(&own->site->pairing);
    own->site = NULL;
}

bool placement_keeps_apart(team *team) {
    site *site = atomic_load_explicit(&team->site, memory_order_relaxed);
    return pairing_is_suspect(&site->pairing, weave_private_now_ns()) && !team_is_crowded(team) &&
           cpu_of(team, 0) != cpu_of(team, 1);
}

bool placement_part(member *self) {
    int cpu = placement_note(self);
    for (int number = 0; number < self->size; number++) {
        if (number == self->number || cpu_of(self->team, number) != cpu)
            continue;
        if (number > self->number || !may_move(&self->moved_ns))
            return false;
        weave_private_leave_cpu(cpu);
        return placement_note(self) != cpu;
    }
    return true;
}
