/* A thread's memory of what its recent loops cost. It is private, so that a loop that stays inline
 * touches no shared cache line. */
#ifndef WEAVE_HISTORY_H
#define WEAVE_HISTORY_H

#include "scheduler/trial.h"

#define WEAVE_HISTORY_BITS 8

typedef struct weave_timing {
    uint64_t key;
    float index_ns; /* 0 if unknown */
    uint8_t calls;
    bool shared; /* whether the last run was published */
    weave_trial trial;
} weave_timing;

typedef struct weave_history {
    weave_timing sets[1 << WEAVE_HISTORY_BITS][2];
} weave_history;

/* Finds or makes the entry for a body at about this size: each power of two has its own, since
 * caches and fixed costs change the time per index. A nested loop may evict the entry, so look it
 * up again after running a body. */
static inline weave_timing *weave_recall(weave_history *history, uintptr_t identity,
                                         int64_t count) {
    uint64_t key = identity ^ (uint64_t)__builtin_clzll((uint64_t)count) << 57;
    weave_timing *set = history->sets[key * 0x9e3779b97f4a7c15u >> (64 - WEAVE_HISTORY_BITS)];
    if (WEAVE_LIKELY(set[0].key == key))
        return &set[0];
    if (set[1].key == key)
        return &set[1];
    set[1] = set[0];
    set[0] = (weave_timing){.key = key};
    return &set[0];
}

#endif
