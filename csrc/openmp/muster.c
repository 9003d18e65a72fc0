/* Members that spin on flags of their own get on only while all have a core. Two such processes can
 * hold one core each for ever, with both spinning. So a member does not begin until the others are
 * there: it waits briefly, and then lets whoever else wants its core have it. The cores thus pass
 * from one team to the other as a whole.
 *
 * `present` counts the members that are waiting on a core, and stays once it is full. It orders
 * nothing, so its accesses are relaxed. */
#include "openmp/muster.h"

#include <sched.h>

#include "openmp/placement.h"

/* A member waits for one to three times this. The spread keeps two teams from yielding in step. */
#define PATIENCE_NS 20000
#define GIVE_UP_NS 20000000
/* After giving up, a team does without for this many times as long. */
#define EXCUSED_PER_FAILURE 16

bool muster_call(team *team) {
    if (!placement_keeps_apart(team) ||
        weave_private_now_ns() < atomic_load_explicit(&team->excused_ns, memory_order_relaxed))
        return false;
    atomic_store_explicit(&team->present, 0, memory_order_relaxed);
    return true;
}

static bool await_others(member *self, uint64_t now_ns) {
    _Atomic int *present = &self->team->present;
    uint64_t until_ns = now_ns + PATIENCE_NS + (scramble(now_ns) >> 32) % (2 * PATIENCE_NS);
    int seen = atomic_fetch_add_explicit(present, 1, memory_order_relaxed) + 1;
    while (seen < self->size) {
        weave_cpu_relax();
        if (weave_private_now_ns() < until_ns)
            seen = atomic_load_explicit(present, memory_order_relaxed);
        else if (atomic_compare_exchange_weak_explicit(present, &seen, seen - 1,
                                                       memory_order_relaxed, memory_order_relaxed))
            return false;
    }
    return true;
}

void muster(member *self) {
    team *team = self->team;
    uint64_t began_ns = weave_private_now_ns();
    for (uint64_t now_ns = began_ns; !await_others(self, now_ns);) {
        placement_part(self);
        sched_yield();
        now_ns = weave_private_now_ns();
        if (now_ns - began_ns > GIVE_UP_NS) {
            atomic_store_explicit(&team->excused_ns, now_ns + EXCUSED_PER_FAILURE * GIVE_UP_NS,
                                  memory_order_relaxed);
            atomic_store_explicit(&team->present, self->size, memory_order_relaxed);
            return;
        }
    }
}
