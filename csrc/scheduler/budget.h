/* One budget of cores for the pool and for OpenMP's teams. Whichever had work last may spin, and
 * the other's idle threads leave it the cores that it needs. All of this is only a hint. */
#ifndef WEAVE_BUDGET_H
#define WEAVE_BUDGET_H

#include "scheduler/config.h"

/* The pool's claims, by the first work that it has had since a region. A team's claim is positive:
 * the threads of the largest since the pool had work. */
enum { WEAVE_CLAIM_KERNEL = -1, WEAVE_CLAIM_OTHER = 0 };

typedef struct weave_budget {
    /* A program that uses only one of the two hardly ever writes it. */
    _Alignas(WEAVE_LINE) _Atomic int claim;
} weave_budget;

extern WEAVE_HIDDEN weave_budget weave_core_budget;

static inline int weave_latest_claim(void) {
    return atomic_load_explicit(&weave_core_budget.claim, memory_order_relaxed);
}

static inline void weave_claim_for_pool(int claim) {
    if (WEAVE_UNLIKELY(weave_latest_claim() > 0))
        atomic_store_explicit(&weave_core_budget.claim, claim, memory_order_relaxed);
}

/* For a region. Returns whether it follows a kernel. */
WEAVE_API bool weave_private_claim_for_team(int threads);

/* Whether a team needs the core of this slot's idle worker. */
static inline bool weave_team_needs_core(int slot) {
    int claim = weave_latest_claim();
    return WEAVE_UNLIKELY(claim > 0) && claim + slot >= weave_cores();
}

#endif
