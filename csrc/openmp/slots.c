/* Whoever offers a member sets its bit and then looks for sleepers. A thread that goes to sleep
 * sets its own bit and then looks for members. Those accesses, and the ones to `everyone`, are
 * seq_cst, so that one side sees the other. Claiming a bit also acquires the region that was
 * published with it. A late thread therefore needs no generation count: whatever it manages to
 * claim belongs to the current region. */
#include "openmp/slots.h"

/* Each thread that is woken wakes this many more, so the leader's cost does not grow. */
#define WAKE_FAN_OUT 2

/* The bits of one word that stand for the numbers from 1 to `end` - 1. */
static uint64_t bits_below(int end, int word) {
    uint64_t bits = end >= 64 * (word + 1) ? UINT64_MAX : end > 64 * word ? bit_of(end) - 1 : 0;
    return word ? bits : bits & ~(uint64_t)1;
}

int slots_count_open(team *team) {
    int count = 0;
    for (int word = 0; 64 * word < size_of(team); word++)
        count += __builtin_popcountll(read_bits(&team->slots[word].open));
    return count;
}

int slots_count_claimers(team *team) {
    int count = slots_claim_limit(team);
    for (int word = 0, end = count; 64 * word < end && !needs_everyone(team); word++)
        count -=
            __builtin_popcountll(read_bits(&team->slots[word].resting) & bits_below(end, word));
    return count;
}

int slots_claim_open(team *team) {
    for (int word = 0; 64 * word < size_of(team); word++)
        /* From the top, as the low members are the likeliest to be taken by their own threads. */
        for (uint64_t open; (open = read_bits(&team->slots[word].open));) {
            int number = 64 * word + 63 - __builtin_clzll(open);
            if (take_bit(&team->slots[word].open, number))
                return number;
        }
    return NOBODY;
}

int slots_claim(team *team, int thread) {
    slots *slots = &team->slots[thread / 64];
    if (take_bit(&slots->reserved, thread))
        return thread;
    if (thread >= slots_claim_limit(team))
        return NOBODY;
    /* Its own member first, whose data is likely to be in this core's cache. */
    return take_bit(&slots->open, thread) ? thread : slots_claim_open(team);
}

/* ---- Waking ---- */

bool slots_wake(team *team, int number) {
    if (!take_bit(&team->slots[number / 64].asleep, number))
        return false;
    _Atomic uint32_t *woken = &team->members[number]->woken;
    /* Pairs with the exchange in await_wake. */
    atomic_store_explicit(woken, 1, memory_order_release);
    weave_private_futex_wake(woken, 1);
    return true;
}

uint64_t slots_wanted_sleepers(team *team, int word) {
    slots *slots = &team->slots[word];
    uint64_t asleep = read_bits(&slots->asleep);
    if (!asleep)
        return 0;
    uint64_t wanted = read_bits(&slots->reserved);
    if (slots_count_open(team)) {
        uint64_t excused = needs_everyone(team) ? 0 : read_bits(&slots->resting);
        wanted |= bits_below(slots_claim_limit(team), word) & ~excused;
    }
    return asleep & wanted;
}

void slots_wake_some(team *team) {
    int left = WAKE_FAN_OUT;
    for (int word = 0; left && 64 * word < size_of(team); word++)
        for (uint64_t wanted; left && (wanted = slots_wanted_sleepers(team, word));)
            left -= slots_wake(team, 64 * word + __builtin_ctzll(wanted));
}

void slots_wake_everyone(team *team) {
    atomic_store_explicit(&team->everyone, true, memory_order_seq_cst);
    slots_wake_some(team);
}

/* ---- Offering ---- */

static _Atomic uint64_t *offers(team *team, int word) {
    return team->setting.claiming ? &team->slots[word].open : &team->slots[word].reserved;
}

bool slots_offer_all(team *team) {
    int size = team->setting.size;
    uint64_t asleep = 0, resting = 0;
    for (int word = 0; 64 * word < size; word++) {
        atomic_store_explicit(offers(team, word), bits_below(size, word), memory_order_seq_cst);
        asleep |= read_bits(&team->slots[word].asleep);
        resting |= read_bits(&team->slots[word].resting);
    }
    if (asleep)
        slots_wake_some(team);
    return resting || size > settings.cores;
}

void slots_offer(team *team, int number) {
    set_bits(offers(team, number / 64), bit_of(number));
}
