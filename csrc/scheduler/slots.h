/* The table of workers: which of them sleep, and how one is woken or started.
 *
 * Whoever claims a slot, by setting its bit in `awake`, must wake its worker or start one. Accesses
 * to `awake` are seq_cst: see weave_offers. They also hand on the rest of the slot's state. */
#ifndef WEAVE_SLOTS_H
#define WEAVE_SLOTS_H

#include "platform/platform.h"
#include "scheduler/arithmetic.h"

/* Each blocked task holds a thread, so there are far more slots than WEAVE_MAX_THREADS. */
#define WEAVE_SLOTS 32768

typedef struct weave_slot_bits {
    _Alignas(WEAVE_LINE) _Atomic int lost; /* at the table's end, after a thread failed to start */
    _Atomic uint64_t awake[WEAVE_SLOTS / 64];
} weave_slot_bits;

extern WEAVE_HIDDEN weave_slot_bits weave_slots;

static inline uint64_t weave_slot_bit(int slot) {
    return (uint64_t)1 << slot % 64;
}

static inline bool weave_slot_claim(int slot) {
    uint64_t bit = weave_slot_bit(slot);
    return !(atomic_fetch_or_explicit(&weave_slots.awake[slot / 64], bit, memory_order_seq_cst) &
             bit);
}

static inline void weave_slot_free(int slot) {
    atomic_fetch_and_explicit(&weave_slots.awake[slot / 64], ~weave_slot_bit(slot),
                              memory_order_seq_cst);
}

static inline int weave_usable_slots(void) {
    return WEAVE_SLOTS - atomic_load_explicit(&weave_slots.lost, memory_order_relaxed);
}

/* The lowest slot in [first, end) whose worker sleeps or was never started, or -1. Always taking
 * the lowest keeps the same few workers, and their caches, warm. */
static inline int weave_find_sleeper(int first, int end) {
    end = (int)weave_min(end, weave_usable_slots());
    for (int from = first; from < end; from = from / 64 * 64 + 64) {
        uint64_t asleep =
            ~atomic_load_explicit(&weave_slots.awake[from / 64], memory_order_seq_cst);
        if (asleep >> from % 64) {
            int slot = from + __builtin_ctzll(asleep >> from % 64);
            return slot < end ? slot : -1;
        }
    }
    return -1;
}

static inline int weave_claim_sleeper(int first, int end) {
    int slot;
    do
        slot = weave_find_sleeper(first, end);
    while (slot >= 0 && !weave_slot_claim(slot));
    return slot;
}

/* Only a hint. It looks at the first `slots`, rounded up to a whole word. */
static inline int weave_count_awake(int slots) {
    int count = 0;
    for (int word = 0; word * 64 < weave_min(slots, WEAVE_SLOTS); word++)
        count += __builtin_popcountll(
            atomic_load_explicit(&weave_slots.awake[word], memory_order_relaxed));
    return count;
}

static inline bool weave_slot_asleep(int slot) {
    return weave_find_sleeper(slot, slot + 1) >= 0;
}

/* Once, at load time. Gives the workers' start routine. */
void weave_slots_set_up(void *(*worker)(void *));

/* Wakes or starts the worker of a slot that the caller has claimed. If the caller will go on
 * running and the cores have room for both, the worker is kept off its CPU. Returns false, having
 * freed the slot, if no thread could be started. */
bool weave_slot_wake(int slot, bool staying);
/* Whether the worker has been woken and has yet to run, so that it will see what is on offer now.
 */
bool weave_slot_is_waking(int slot);

/* The rest is for a slot's own worker. */

/* The first call of a new thread. Returns the slot that its start routine's argument stands for. */
int weave_slot_occupy(void *argument);
/* Gives up the slot, and all after it, for a thread that cannot work. */
void weave_slot_abandon(int slot);
/* After weave_slot_free, sleeps until woken. Returns false if the worker was a spare that nobody
 * needed, and has given up its slot. */
bool weave_slot_sleep(int slot);

void weave_slots_after_fork(void);

#endif
