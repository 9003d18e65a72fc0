/* Which CPU a worker is on. Nothing is pinned: a thread moves once, and the kernel may move
 * it again.
 *
 * On a quiet machine, Linux often wakes a thread on its waker's CPU and leaves it there, so the two
 * must be parted. On a busy one it is the other way round. Members that wait for one another cannot
 * get far unless both have a core at once, whereas two on one CPU take turns at the cost of a
 * context switch, and leave the other CPU to the other process. */
#include "openmp/placement.h"

#include <sched.h>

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

void placement_adjust(team *team, int number, uint64_t *moved_ns) {
    if (number >= settings.cores)
        return;
    int cpu = placement_note(team->members[number]);
    int64_t back_off_ns = weave_private_back_off_ns();
    if (back_off_ns < LASTING_CONTENTION_NS) {
        if (cpu == cpu_of(team, 0) && may_move(moved_ns))
            weave_private_leave_cpu(cpu);
    } else if (number % 2 && cpu != cpu_of(team, number - 1) &&
               atomic_load_explicit(&team->everyone, memory_order_relaxed) && may_move(moved_ns)) {
        weave_private_move_to_cpu(cpu_of(team, number - 1));
    }
}
