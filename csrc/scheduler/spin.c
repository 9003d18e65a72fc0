#include "scheduler/spin.h"

#include "scheduler/arithmetic.h"
#include "scheduler/config.h"

/* About the cost of sleeping and being woken: spinning longer cannot win back much. */
#define SPIN_NS 50000
#define CONTENDED_SPIN_NS 2000
#define ROUNDS_PER_CLOCK 16

/* Any machine takes a core away now and then, so one stall means little. The back-off starts short,
 * grows while stalls take a good part of the time between back-offs, and otherwise shrinks. */
#define SHORTEST_BACK_OFF_NS 500000
#define LONGEST_BACK_OFF_NS 128000000
#define BACK_OFF_GROWTH 8
#define RUN_PER_STALL 3
/* A stall counts for no more than this, since the whole process may have been stopped. */
#define LONGEST_STALL_NS 8000000

/* A hint: racing updates may lose a step, and no more. */
static struct {
    _Alignas(WEAVE_LINE) _Atomic int64_t until;
    _Atomic int64_t length;
} back_off;

bool weave_contended_at(int64_t now) {
    /* The upper bound is for a clock that steps back, as it can after a suspend. */
    int64_t left = atomic_load_explicit(&back_off.until, memory_order_relaxed) - now;
    return left > 0 && left <= 2 * LONGEST_BACK_OFF_NS;
}

void weave_note_stall(int64_t now, int64_t stall_ns) {
    if (weave_contended_at(now))
        return;
    int64_t until = atomic_load_explicit(&back_off.until, memory_order_relaxed);
    int64_t length = atomic_load_explicit(&back_off.length, memory_order_relaxed);
    int64_t run_ns = now - stall_ns - until;
    int64_t short_run_ns = RUN_PER_STALL * weave_min(stall_ns, LONGEST_STALL_NS);
    length = run_ns < short_run_ns ? weave_min(length * BACK_OFF_GROWTH, LONGEST_BACK_OFF_NS)
                                   : length * short_run_ns / run_ns;
    length = weave_max(length, SHORTEST_BACK_OFF_NS);
    atomic_store_explicit(&back_off.length, length, memory_order_relaxed);
    atomic_store_explicit(&back_off.until, now + length, memory_order_relaxed);
}

void weave_private_note_contention(int64_t stall_ns) {
    weave_note_stall(weave_rough_ns(), stall_ns);
}

int64_t weave_private_back_off_ns(void) {
    return weave_private_contended() ? atomic_load_explicit(&back_off.length, memory_order_relaxed)
                                     : 0;
}

bool weave_private_contended(void) {
    return weave_contended_at(weave_rough_ns());
}

bool weave_private_spin(weave_spin *spin) {
    weave_cpu_relax();
    if (spin->rounds++ % ROUNDS_PER_CLOCK != 0)
        return true;
    int64_t now = weave_rough_ns();
    if (spin->rounds == 1)
        spin->began = now;
    else if (now - spin->last > WEAVE_STALL_NS)
        weave_note_stall(now, now - spin->last);
    spin->last = now;
    int64_t budget = atomic_load_explicit(&weave_config.fixed_spin_ns, memory_order_relaxed);
    if (budget < 0)
        budget = weave_contended_at(now) ? CONTENDED_SPIN_NS
                 : spin->patient         ? WEAVE_PATIENT_SPIN_NS
                                         : SPIN_NS;
    if ((uint64_t)(now - spin->began) < (uint64_t)budget)
        return true;
    *spin = (weave_spin){0};
    return false;
}
