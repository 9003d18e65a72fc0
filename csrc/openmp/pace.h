/* What a team's past says about how its threads should share cores that others want too. This is
 * only the reckoning: placement.c and team_wait.c measure and act. */
#ifndef WEAVE_OPENMP_PACE_H
#define WEAVE_OPENMP_PACE_H

#include "openmp/arithmetic.h"
#include "platform/platform.h"

/* ---- A member that waits very often ---- */

/* Sleeping costs more than this much work between waits. */
#define HURRIED_NS 4000
#define HURRIED_FROM 8
#define MOST_HASTE 32

typedef struct pace {
    uint64_t woke_ns; /* when its latest sleep ended */
    uint32_t waits;   /* since then */
    uint32_t haste;   /* grows with each sleep that follows only short spells of work */
} pace;

static inline bool pace_is_hurried(const pace *pace) {
    return pace->haste >= HURRIED_FROM;
}

/* For a wait that began at `began_ns`, and has come to a sleep. */
static inline void pace_note_sleep(pace *pace, uint64_t began_ns) {
    bool brief = began_ns - pace->woke_ns < HURRIED_NS * larger(pace->waits, 1);
    pace->haste = brief ? (uint32_t)smaller(pace->haste + 1, MOST_HASTE) : pace->haste / 2;
    pace->waits = 0;
}

/* ---- Whether a construct's members can share a CPU ----
 *
 * One that spins on a flag of its own keeps the CPU from the member that would set it, for a whole
 * time slice. So they share only while they are seen to reach the runtime's waits sooner. */

/* Just under the shortest slice that Linux gives on two or more CPUs, which is 1.4 ms. */
#define SLICE_NS 1200000
#define MOST_TRUST 32
#define TRUST_PER_SLICE 8
/* They then stay apart for this many times the CPU time that may have been wasted. */
#define APART_PER_WASTE 64

/* A hint: racing updates may lose a step, and no more. */
typedef struct pairing {
    _Atomic int trust;
    _Atomic uint64_t suspect_until_ns;
} pairing;

static inline bool pairing_is_trusted(pairing *pairing) {
    return atomic_load_explicit(&pairing->trust, memory_order_relaxed) > 0;
}

static inline bool pairing_has_wasted(pairing *pairing) {
    return atomic_load_explicit(&pairing->suspect_until_ns, memory_order_relaxed);
}

static inline bool pairing_is_suspect(pairing *pairing, uint64_t now_ns) {
    return now_ns < atomic_load_explicit(&pairing->suspect_until_ns, memory_order_relaxed);
}

/* A slice has passed without a wait in the runtime. `cpu_ns` is what that may have wasted. */
static inline void pairing_note_waste(pairing *pairing, uint64_t cpu_ns, uint64_t now_ns) {
    int trust = atomic_load_explicit(&pairing->trust, memory_order_relaxed);
    trust = trust > TRUST_PER_SLICE ? trust - TRUST_PER_SLICE : 0;
    atomic_store_explicit(&pairing->trust, trust, memory_order_relaxed);
    if (!trust && cpu_ns)
        atomic_store_explicit(&pairing->suspect_until_ns, now_ns + APART_PER_WASTE * cpu_ns,
                              memory_order_relaxed);
}

/* A member has taken `cpu_ns`, and waited in the runtime `waits` times, its end included. */
static inline void pairing_note_run(pairing *pairing, bool paired, uint64_t cpu_ns, uint64_t waits,
                                    uint64_t now_ns) {
    int trust = atomic_load_explicit(&pairing->trust, memory_order_relaxed);
    if (cpu_ns / waits >= SLICE_NS)
        pairing_note_waste(pairing, paired ? cpu_ns : 0, now_ns);
    else if (paired ? trust < MOST_TRUST : !trust && !pairing_is_suspect(pairing, now_ns))
        atomic_store_explicit(&pairing->trust, trust + 1, memory_order_relaxed);
}

#endif
