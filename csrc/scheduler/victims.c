#include "scheduler/victims.h"

#include "scheduler/arithmetic.h"
#include "scheduler/offers.h"
#include "scheduler/topology.h"

#define RAID_NS 50000
/* One search in so many has no preferences, so that no victim is starved. */
#define SEARCHES_PER_FAIR_ONE 8
/* Each look costs the victim a cache miss. With waits of up to this much for each rival thief, all
 * of them together look about as often as one would. */
#define WAIT_NS_PER_RIVAL 1000
#define LONGEST_WAIT_NS 128000

/* ---- Raids ---- */

static bool lasts(int64_t until_ns) {
    return until_ns && (uint64_t)(until_ns - weave_rough_ns()) <= RAID_NS;
}

bool weave_begin_raid(weave_thread *victim) {
    int64_t until_ns = atomic_load_explicit(&victim->raided_until_ns, memory_order_relaxed);
    return !lasts(until_ns) && atomic_compare_exchange_strong_explicit(
                                   &victim->raided_until_ns, &until_ns, weave_rough_ns() + RAID_NS,
                                   memory_order_relaxed, memory_order_relaxed);
}

void weave_end_raid(weave_thread *victim) {
    atomic_store_explicit(&victim->raided_until_ns, 0, memory_order_relaxed);
}

/* ---- Backing off ---- */

void weave_note_search(weave_thread *self, bool found) {
    int64_t wait_ns = self->thief.wait_ns;
    int64_t most_ns = weave_min((weave_cores() - 2) * WAIT_NS_PER_RIVAL, LONGEST_WAIT_NS);
    self->thief.wait_ns =
        found ? wait_ns * 3 / 4 : weave_min(2 * wait_ns + WAIT_NS_PER_RIVAL, most_ns);
}

static void back_off(weave_thread *self) {
    if (self->thief.wait_ns < WAIT_NS_PER_RIVAL)
        return;
    uint32_t random = (self->thief.searches + (uint32_t)self->ordinal * 1021) * 0x9e3779b9u;
    uint64_t wait_ns = (uint64_t)self->thief.wait_ns * random >> 32;
    for (int64_t began = weave_rough_ns();
         (uint64_t)(weave_rough_ns() - began) < wait_ns &&
         !atomic_load_explicit(&weave_offered.loops, memory_order_relaxed);)
        weave_cpu_relax();
}

/* ---- Choosing ---- */

static weave_thread *after(weave_thread *thread) {
    return thread->next ? thread->next : weave_first_thread();
}

static bool is_far(weave_thread *thread, int cache) {
    int its = atomic_load_explicit(&thread->cache, memory_order_relaxed);
    return cache != WEAVE_ANY_CACHE && its != WEAVE_ANY_CACHE && its != cache;
}

/* Looks at `from`, and then at the others that are not known to be outside `cache`. */
static weave_thread *search(weave_thread *from, int cache, bool *passed_over) {
    weave_thread *thread = from;
    do {
        if (thread != from && is_far(thread, cache))
            continue;
        if (lasts(atomic_load_explicit(&thread->raided_until_ns, memory_order_relaxed)))
            *passed_over = true;
        else if (weave_has_tasks(thread))
            return thread;
    } while ((thread = after(thread)) != from);
    return NULL;
}

weave_thread *weave_choose_victim(weave_thread *self, bool *passed_over) {
    back_off(self);
    int cache = weave_own_cache();
    if (atomic_load_explicit(&self->cache, memory_order_relaxed) != cache)
        atomic_store_explicit(&self->cache, cache, memory_order_relaxed);
    weave_thread *from = self->thief.last_victim ? self->thief.last_victim : self, *victim = NULL;
    if (++self->thief.searches % SEARCHES_PER_FAIR_ONE == 0)
        from = after(from);
    else if (cache != WEAVE_ANY_CACHE)
        victim = search(from, cache, passed_over);
    if (victim || (victim = search(from, WEAVE_ANY_CACHE, passed_over)))
        self->thief.last_victim = victim;
    return victim;
}
