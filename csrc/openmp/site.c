#include "openmp/site.h"

#define BUCKET_BITS 10
/* One function may serve many operations, as in oneDNN. A stall costs milliseconds and a needless
 * full team microseconds, so it takes many regions without a stall to outweigh one with. */
#define TRUST_PER_STALL 32

/* Sites are never removed. Two threads may both add one, which does no harm. */
static _Atomic(site *) buckets[1 << BUCKET_BITS];

site *site_of(const void *code) {
    _Atomic(site *) *bucket = &buckets[scramble((uintptr_t)code) >> (64 - BUCKET_BITS)];
    /* Pairs with the release below. */
    site *head = atomic_load_explicit(bucket, memory_order_acquire);
    for (site *each = head; each; each = each->next)
        if (each->code == code && module_is_loaded(each->module))
            return each;

    site *added = allocate(1, sizeof *added);
    added->code = code;
    added->module = module_of(code);
    added->next = head;
    /* Pairs with the acquire above. */
    while (!atomic_compare_exchange_weak_explicit(bucket, &added->next, added, memory_order_release,
                                                  memory_order_relaxed)) {
    }
    return added;
}

void site_note_stall(site *site) {
    if (atomic_load_explicit(&site->needs_everyone, memory_order_relaxed) != TRUST_PER_STALL)
        atomic_store_explicit(&site->needs_everyone, TRUST_PER_STALL, memory_order_relaxed);
}

void site_note_independence(site *site) {
    int trust = atomic_load_explicit(&site->needs_everyone, memory_order_relaxed);
    if (trust > 0)
        atomic_store_explicit(&site->needs_everyone, trust - 1, memory_order_relaxed);
}
