/* How long to spin before sleeping, and noticing when others want the cores. */
#include "scheduler/config.h"

/* About the cost of sleeping and being woken: spinning longer cannot win back much. */
#define SPIN_NS 50000
#define CONTENDED_SPIN_NS 2000
/* A pause this long in a spin means that the thread was off its core. */
#define PREEMPTED_NS 300000
#define CONTENTION_LASTS_NS 20000000
#define ROUNDS_PER_CLOCK 16

static _Alignas(WEAVE_LINE) _Atomic int64_t contended_until;

void weave_private_note_contention(void) {
    atomic_store_explicit(&contended_until, weave_rough_ns() + CONTENTION_LASTS_NS,
                          memory_order_relaxed);
}

static bool contended_at(int64_t now) {
    return now < atomic_load_explicit(&contended_until, memory_order_relaxed);
}

bool weave_private_contended(void) {
    return contended_at(weave_rough_ns());
}

bool weave_private_spin(weave_spin *spin) {
    weave_cpu_relax();
    if (spin->rounds++ % ROUNDS_PER_CLOCK != 0)
        return true;
    int64_t now = weave_rough_ns();
    if (spin->rounds == 1)
        spin->began = now;
    else if (now - spin->last > PREEMPTED_NS)
        weave_private_note_contention();
    spin->last = now;
    int64_t budget = atomic_load_explicit(&weave_config.fixed_spin_ns, memory_order_relaxed);
    if (budget < 0)
        budget = contended_at(now) ? CONTENDED_SPIN_NS : SPIN_NS;
    if ((uint64_t)(now - spin->began) < (uint64_t)budget)
        return true;
    *spin = (weave_spin){0};
    return false;
}
