/* Which CPU a worker is on. Nothing is pinned: a thread moves once, and the kernel may move
 * it again.
 *
 * On a quiet machine, Linux often wakes a thread on its waker's CPU and leaves it there, so the two
 * must be parted. On a busy one it is the other way round. Members that wait for one another cannot
 * get far unless both have a core at once, whereas two on one CPU take turns at the cost of a
 * context switch, and leave the other CPU to the other process. pace.h says when that
 * does not hold. */
#include "openmp/placement.h"

#include <pthread.h>
#include <sched.h>
#include <unistd.h>

#include "scheduler/spin.h"

/* A back-off grows this long only if the cores are still wanted each time that one ends. */
#define LASTING_CONTENTION_NS 2000000
/* A move takes tens of microseconds, and may be impossible. */
#define BETWEEN_MOVES_NS 250000
/* The watchdog sees one tick of a stall. As much came before it, and more goes in the parting. */
#define WASTE_PER_SEEN 4

static int cpu_of(team *team, int number) {
    return atomic_load_explicit(&team->members[number]->cpu, memory_order_relaxed);
}

int placement_note(member *own) {
    int cpu = sched_getcpu();
    if (atomic_load_explicit(&own->cpu, memory_order_relaxed) != cpu)
        atomic_store_explicit(&own->cpu, cpu, memory_order_relaxed);
    return cpu;
}

static _Thread_local mutex moving;

void placement_take_seat(member *own) {
    own->seat.moving = &moving;
    own->seat.thread = gettid();
    pthread_getcpuclockid(pthread_self(), &own->seat.clock);
}

static uint64_t cpu_time_ns(member *of) {
    struct timespec time = {0};
    clock_gettime(of->seat.clock, &time);
    return (uint64_t)time.tv_sec * 1000000000 + (uint64_t)time.tv_nsec;
}

static void move_off(int cpu) {
    mutex_lock(&moving);
    weave_private_move_off_cpu(0, cpu);
    mutex_unlock(&moving);
}

static void move_to(int cpu) {
    mutex_lock(&moving);
    weave_private_move_to_cpu(cpu);
    mutex_unlock(&moving);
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
            move_off(cpu);
    } else if (number % 2 && cpu != cpu_of(team, number - 1) && everyone &&
               may_move(&own->moved_ns)) {
        move_to(cpu_of(team, number - 1));
    }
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
        move_off(cpu_of(team, self->number));
    own->paired = is_with_partner(self);
    own->suspect = !own->paired && pairing_is_suspect(&own->site->pairing, weave_private_now_ns());
    own->waits = atomic_load_explicit(&self->waits, memory_order_relaxed);
    own->cpu_ns = cpu_time_ns(self);
    /* Pairs with placement_rescue. */
    atomic_store_explicit(&self->seat.paired, own->paired, memory_order_release);
}

void placement_end_measuring(member *self, placement *own) {
    uint64_t waits = atomic_load_explicit(&self->waits, memory_order_relaxed) - own->waits + 1;
    bool parted =
        own->paired && !atomic_exchange_explicit(&self->seat.paired, false, memory_order_relaxed);
    if (!parted)
        pairing_note_run(&own->site->pairing, own->paired, cpu_time_ns(self) - own->cpu_ns, waits,
                         weave_private_now_ns());
    own->may_pair &= pairing_is_trusted(&own->site->pairing);
    own->site = NULL;
}

static uint64_t count_steps(member *first, member *second) {
    return atomic_load_explicit(&first->team->regions, memory_order_relaxed) +
           atomic_load_explicit(&first->waits, memory_order_relaxed) +
           atomic_load_explicit(&second->waits, memory_order_relaxed);
}

static void rescue_pair(member *first, member *second) {
    seat *seat = &second->seat;
    uint64_t steps = count_steps(first, second), cpu_ns = cpu_time_ns(first) + cpu_time_ns(second);
    if (steps != seat->seen_steps) {
        seat->seen_steps = steps;
        seat->seen_cpu_ns = cpu_ns;
    }
    uint64_t used_ns = cpu_ns - seat->seen_cpu_ns;
    if (used_ns < SLICE_NS || !mutex_try(seat->moving))
        return;
    if (atomic_exchange_explicit(&seat->paired, false, memory_order_relaxed)) {
        /* Pairs with the store in region_start. */
        site *site = atomic_load_explicit(&first->team->site, memory_order_acquire);
        if (site)
            pairing_note_waste(&site->pairing, WASTE_PER_SEEN * used_ns, weave_private_now_ns());
        weave_private_move_off_cpu(seat->thread, cpu_of(first->team, first->number));
    }
    mutex_unlock(seat->moving);
}

bool placement_rescue(team *team) {
    bool any = false;
    /* Pairs with the store in describe_region, so that these members exist. */
    int size = atomic_load_explicit(&team->size, memory_order_acquire);
    for (int number = 1; number < size; number++) {
        member *second = team->members[number];
        /* Pairs with placement_begin_measuring. */
        if (atomic_load_explicit(&second->seat.paired, memory_order_acquire)) {
            rescue_pair(team->members[number - 1], second);
            any = true;
        }
    }
    return any;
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
        move_off(cpu);
        return placement_note(self) != cpu;
    }
    return true;
}
