/* How threads wait: spin while the cores are free, sleep once others want them.
 *
 *     backoff backoff = {0};
 *     while (!ready())
 *         eventcount_wait(&events, &backoff, crowded);
 */
#ifndef WEAVE_OPENMP_WAITING_H
#define WEAVE_OPENMP_WAITING_H

#include "openmp/settings.h"

#define ROUNDS_PER_CLOCK 16

/* One wait's progress. All zeros is a wait that has just begun. */
typedef struct backoff {
    uint64_t began_ns, yielded_ns;
    uint32_t rounds;
    uint32_t ticket; /* the eventcount as it was when this thread said that it would sleep, or 0 */
    bool displaced;  /* the wait ended because another thread wanted this core */
    bool resumed;    /* it has slept, and was woken too early */
    bool insistent;  /* it is likely to end very soon, so even contention leaves it a short spin */
} backoff;

/* Pauses briefly. Returns false when it is time to sleep. `crowded` says that the threads which
 * work together outnumber the cores. */
bool keep_spinning(backoff *backoff, bool crowded);

/* Offers the core to other threads, and says whether one kept it for long. */
bool core_is_wanted(uint64_t now_ns, bool crowded);

/* Members that wait for one another in code of their own may never spin here. So their threads
 * offer their cores between regions, and report contention if someone is waiting for them. */
typedef struct lookout {
    uint64_t looked_ns;
    uint32_t rivals; /* a bit for each of the latest looks, set if it found one */
} lookout;

#define BETWEEN_LOOKS_NS 500000

void look_for_rivals(lookout *lookout, uint64_t now_ns);

/* An event count. Its lowest bit says that someone sleeps on it, or is about to.
 *
 * A sleeper sets that bit and then checks its condition. A notifier makes the condition true and
 * then reads the bit. All four accesses must be seq_cst, so that one side sees the other. */
typedef _Atomic uint32_t eventcount;

void eventcount_wait(eventcount *events, backoff *backoff, bool crowded);
void eventcount_wake(eventcount *events, uint32_t seen);

static inline void eventcount_notify(eventcount *events) {
    uint32_t seen = atomic_load_explicit(events, memory_order_seq_cst);
    if (WEAVE_UNLIKELY(seen & 1))
        eventcount_wake(events, seen);
}

/* A lock in the four bytes of an omp_lock_t. */
typedef _Atomic uint32_t mutex;
enum { UNLOCKED, LOCKED, LOCKED_WITH_SLEEPERS };

void mutex_lock_slowly(mutex *mutex);

static inline bool mutex_try(mutex *mutex) {
    uint32_t expected = UNLOCKED;
    /* Pairs with mutex_unlock. */
    return atomic_compare_exchange_strong_explicit(mutex, &expected, LOCKED, memory_order_acquire,
                                                   memory_order_relaxed);
}

static inline void mutex_lock(mutex *mutex) {
    if (WEAVE_UNLIKELY(!mutex_try(mutex)))
        mutex_lock_slowly(mutex);
}

static inline void mutex_unlock(mutex *mutex) {
    /* Pairs with mutex_try and mutex_lock_slowly. */
    if (atomic_exchange_explicit(mutex, UNLOCKED, memory_order_release) == LOCKED_WITH_SLEEPERS)
        weave_private_futex_wake(mutex, 1);
}

#endif
