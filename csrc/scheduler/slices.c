#include "scheduler/slices.h"

#include "scheduler/arithmetic.h"

/* A round and a gate both hold a loop's number, above a flag and a count. */
#define COUNT 0x1fffu
#define SHUT 0x2000u
#define NUMBER (~(uint64_t)(SHUT | COUNT))
_Static_assert(WEAVE_MAX_THREADS * 4 < COUNT, "a gate counts every possible helper");
_Static_assert(WEAVE_SLICE_GROUPS * 32 >= WEAVE_SLICES, "a tally has a bit for each member");

int weave_round_slices(uint64_t round) {
    return (int)(round & COUNT);
}

/* About the square root, so that no tally takes many more writes than another. */
static int group_size(uint64_t round) {
    int size = 1;
    while (size * size < weave_round_slices(round))
        size *= 2;
    return size;
}

static int count_groups(uint64_t round) {
    return (int)weave_pieces(weave_round_slices(round), group_size(round));
}

static int count_members(uint64_t round, int group) {
    return (int)weave_min(group_size(round), weave_round_slices(round) - group * group_size(round));
}

uint64_t weave_slices_open(weave_slices *slices, int count) {
    uint64_t last = atomic_load_explicit(&slices->round, memory_order_relaxed);
    uint64_t round = (last | ~NUMBER) + 1 + (uint64_t)count;
    /* Pairs with the load in weave_slices_round. */
    atomic_store_explicit(&slices->round, round, memory_order_release);
    return round;
}

uint64_t weave_slices_round(weave_slices *slices) {
    uint64_t round = atomic_load_explicit(&slices->round, memory_order_acquire);
    return round & SHUT ? 0 : round;
}

/* A loop ends only once each of its slices is shut under its number. So if this one is not, the
 * loop is still there, however old the round may be. */
static bool enter_slice(weave_slice *slice, uint64_t round) {
    uint64_t gate = atomic_load_explicit(&slice->gate, memory_order_relaxed);
    uint64_t empty = round & NUMBER;
    while (gate < (empty | SHUT))
        if (atomic_compare_exchange_weak_explicit(&slice->gate, &gate,
                                                  (gate < empty ? empty : gate) + 1,
                                                  memory_order_relaxed, memory_order_relaxed))
            return true;
    return false;
}

/* Only a hint of what need not be looked at. If it is a later loop's, this one's slices are shut.
 */
static uint32_t read_tally(weave_tally *tally) {
    return atomic_load_explicit(&tally->finished, memory_order_relaxed);
}

static bool still_open(weave_slices *slices, uint64_t round) {
    return atomic_load_explicit(&slices->round, memory_order_relaxed) == round;
}

static int enter_group(weave_slices *slices, uint64_t round, int group, int from) {
    int members = count_members(round, group), first = group * group_size(round);
    uint32_t finished = read_tally(&slices->groups[group]);
    for (int i = 0; i < members && still_open(slices, round); i++) {
        int member = (from + i) % members;
        if (!(finished >> member & 1) && enter_slice(&slices->each[first + member], round))
            return first + member;
    }
    return WEAVE_NO_SLICE;
}

int weave_slices_enter(weave_slices *slices, uint64_t round, int from) {
    if (enter_slice(&slices->each[from], round))
        return from;
    int size = group_size(round), groups = count_groups(round);
    int slice = enter_group(slices, round, from / size, from % size);
    if (slice != WEAVE_NO_SLICE || !still_open(slices, round))
        return slice;
    uint32_t finished = read_tally(&slices->all);
    for (int i = 0; i < groups && slice == WEAVE_NO_SLICE && still_open(slices, round); i++) {
        int group = (from + i) % groups; /* a group's members set out for different ones */
        if (group != from / size && !(finished >> group & 1))
            slice = enter_group(slices, round, group, from / size);
    }
    if (slice == WEAVE_NO_SLICE && still_open(slices, round))
        atomic_compare_exchange_strong_explicit(&slices->round, &round, round | SHUT,
                                                memory_order_relaxed, memory_order_relaxed);
    return slice;
}

void weave_slices_shut(weave_slices *slices, int slice) {
    atomic_fetch_or_explicit(&slices->each[slice].gate, SHUT, memory_order_relaxed);
}

/* Returns whether `member` was the last. */
static bool mark(weave_tally *tally, int member, int members) {
    uint32_t bit = (uint32_t)1 << member;
    /* Pairs with itself. */
    if (atomic_fetch_add_explicit(&tally->finished, bit, memory_order_acq_rel) + bit !=
        UINT32_MAX >> (32 - members))
        return false;
    atomic_store_explicit(&tally->finished, 0, memory_order_relaxed);
    return true;
}

bool weave_slices_leave(weave_slices *slices, uint64_t round, int slice) {
    int size = group_size(round), group = slice / size;
    /* Pairs with itself. */
    uint64_t gate = atomic_fetch_sub_explicit(&slices->each[slice].gate, 1, memory_order_acq_rel);
    if ((gate & ~NUMBER) != (SHUT | 1) ||
        !mark(&slices->groups[group], slice % size, count_members(round, group)) ||
        !mark(&slices->all, group, count_groups(round)))
        return false;
    atomic_store_explicit(&slices->round, round | SHUT, memory_order_relaxed);
    return true;
}

void weave_slices_clear_tags(weave_slices *slices, int count) {
    for (int i = 0; i < count; i++)
        atomic_store_explicit(&slices->each[i].taken, 0, memory_order_relaxed);
}

void weave_slices_after_fork(weave_slices *slices) {
    atomic_fetch_or_explicit(&slices->round, SHUT, memory_order_relaxed);
    atomic_store_explicit(&slices->all.finished, 0, memory_order_relaxed);
    for (int i = 0; i < WEAVE_SLICE_GROUPS; i++)
        atomic_store_explicit(&slices->groups[i].finished, 0, memory_order_relaxed);
}
