#include "openmp/waiting.h"

#include <limits.h>
#include <sched.h>

#include "scheduler/spin.h"

#define CROWDED_SPIN_NS 1000000
/* Long enough for a partner that has just been woken to arrive. */
#define INSISTENT_SPIN_NS 100000
#define YIELD_EVERY_NS 20000
/* A yield that takes longer has run something other than the kernel's housekeeping. */
#define DISPLACED_NS 100000
/* In a crowd, the team's own threads take their turns first. */
#define CROWDED_DISPLACED_NS 2000000
/* A yield that takes longer has switched threads. */
#define SWITCHED_NS 8000
#define LOOKS_KEPT 6
#define RIVALS_OF_LOOKS 3

static uint64_t time_yield(uint64_t now_ns) {
    sched_yield();
    return weave_private_now_ns() - now_ns;
}

/* A rival that yields often itself hands the core back at once, and starves. Unlike a thread that
 * merely wakes now and then, it is there at most looks. */
void look_for_rivals(lookout *lookout, uint64_t now_ns) {
    if (now_ns - lookout->looked_ns < BETWEEN_LOOKS_NS || weave_private_contended())
        return;
    uint64_t away_ns = time_yield(now_ns);
    lookout->looked_ns = now_ns + away_ns;
    lookout->rivals = (2 * lookout->rivals + (away_ns > SWITCHED_NS)) % (1 << LOOKS_KEPT);
    if (lookout->rivals % 2 && __builtin_popcount(lookout->rivals) >= RIVALS_OF_LOOKS)
        weave_private_note_contention((int64_t)larger(away_ns, LOOKS_KEPT * BETWEEN_LOOKS_NS));
    else if (away_ns >= DISPLACED_NS)
        weave_private_note_contention((int64_t)away_ns);
}

bool core_is_wanted(uint64_t now_ns, bool crowded) {
    uint64_t away_ns = time_yield(now_ns);
    if (away_ns < (crowded ? CROWDED_DISPLACED_NS : DISPLACED_NS))
        return false;
    weave_private_note_contention((int64_t)away_ns);
    return true;
}

static uint64_t spin_budget(uint64_t spin_ns, bool crowded) {
    if (settings.waiting == WAIT_ACTIVE && !crowded)
        return spin_ns;
    return weave_private_contended() ? 0 : crowded ? smaller(spin_ns, CROWDED_SPIN_NS) : spin_ns;
}

bool keep_spinning(backoff *backoff, bool crowded) {
    uint64_t spin_ns = atomic_load_explicit(&settings.spin_ns, memory_order_relaxed);
    if (!spin_ns)
        return false;
    weave_cpu_relax();
    if (++backoff->rounds % ROUNDS_PER_CLOCK != 0 && !crowded)
        return true;
    uint64_t now = weave_private_now_ns();
    if (!backoff->began_ns)
        backoff->began_ns = backoff->yielded_ns = now;
    if (backoff->insistent && now - backoff->began_ns < smaller(spin_ns, INSISTENT_SPIN_NS))
        return true;
    if (now - backoff->began_ns >= spin_budget(spin_ns, crowded))
        return false;
    if (!crowded && now - backoff->yielded_ns < YIELD_EVERY_NS)
        return true;
    backoff->yielded_ns = now;
    backoff->displaced = core_is_wanted(now, crowded);
    return !backoff->displaced;
}

void eventcount_wait(eventcount *events, backoff *backoff, bool crowded) {
    if (backoff->ticket) {
        weave_private_futex_wait(events, backoff->ticket, WEAVE_FOREVER);
        *backoff = (struct backoff){0};
    } else if (!keep_spinning(backoff, crowded)) {
        /* See `eventcount`. The caller checks its condition once more before we sleep. */
        backoff->ticket = atomic_fetch_or_explicit(events, 1, memory_order_seq_cst) | 1;
    }
}

void eventcount_wake(eventcount *events, uint32_t seen) {
    /* See `eventcount`. If this fails, another notifier has moved the count on and wakes the
     * sleepers. */
    if (atomic_compare_exchange_strong_explicit(events, &seen, seen + 1, memory_order_seq_cst,
                                                memory_order_seq_cst))
        weave_private_futex_wake(events, INT_MAX);
}

void mutex_lock_slowly(mutex *mutex) {
    for (backoff backoff = {0}; keep_spinning(&backoff, false);)
        if (atomic_load_explicit(mutex, memory_order_relaxed) == UNLOCKED && mutex_try(mutex))
            return;
    /* Pairs with mutex_unlock. */
    while (atomic_exchange_explicit(mutex, LOCKED_WITH_SLEEPERS, memory_order_acquire) != UNLOCKED)
        weave_private_futex_wait(mutex, LOCKED_WITH_SLEEPERS, WEAVE_FOREVER);
}
