/* Which thread runs which member. Each member has a slot, which the leader offers and a thread
 * claims. */
#ifndef WEAVE_OPENMP_SLOTS_H
#define WEAVE_OPENMP_SLOTS_H

#include "openmp/team.h"

static inline uint64_t read_bits(_Atomic uint64_t *bits) {
    return atomic_load_explicit(bits, memory_order_seq_cst);
}

static inline void set_bits(_Atomic uint64_t *bits, uint64_t mask) {
    atomic_fetch_or_explicit(bits, mask, memory_order_seq_cst);
}

static inline uint64_t bit_of(int number) {
    return (uint64_t)1 << number % 64;
}

/* Returns whether it was this call that cleared the bit. */
static inline bool take_bit(_Atomic uint64_t *bits, int number) {
    uint64_t bit = bit_of(number);
    return (read_bits(bits) & bit) &&
           (atomic_fetch_and_explicit(bits, ~bit, memory_order_seq_cst) & bit);
}

static inline int size_of(team *team) {
    return atomic_load_explicit(&team->size, memory_order_seq_cst);
}

static inline bool needs_everyone(team *team) {
    return atomic_load_explicit(&team->everyone, memory_order_seq_cst);
}

/* Threads below this number claim open members. More than there are cores would only get in one
 * another's way. */
static inline int slots_claim_limit(team *team) {
    return needs_everyone(team) ? size_of(team) : (int)smaller(size_of(team), settings.cores);
}

/* Returns whether some member may be left without a thread. */
bool slots_offer_all(team *team);
void slots_offer(team *team, int number);

/* Returns the number of a member that now is the caller's to run, or NOBODY. `thread` is the
 * caller's own number, and 0 for the leader. */
int slots_claim(team *team, int thread);
int slots_claim_open(team *team);
int slots_count_open(team *team);
/* How many threads, the leader among them, can be counted on to claim members. */
int slots_count_claimers(team *team);

/* The sleepers of one word for whom there is work. */
uint64_t slots_wanted_sleepers(team *team, int word);
/* Returns whether the thread was asleep. */
bool slots_wake(team *team, int number);
void slots_wake_some(team *team);
/* Gives each member that has not started a thread. */
void slots_wake_everyone(team *team);

#endif
