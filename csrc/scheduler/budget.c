#include "scheduler/budget.h"

weave_budget weave_core_budget;

bool weave_private_claim_for_team(int threads) {
    int before = weave_latest_claim();
    if (before < threads)
        atomic_store_explicit(&weave_core_budget.claim, threads, memory_order_relaxed);
    return before == WEAVE_CLAIM_KERNEL;
}
