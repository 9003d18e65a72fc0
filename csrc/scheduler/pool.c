#include "scheduler/pool.h"

#include <string.h>

#include "scheduler/alert.h"
#include "scheduler/arithmetic.h"
#include "scheduler/budget.h"
#include "scheduler/offers.h"
#include "scheduler/slots.h"

static struct {
    _Alignas(WEAVE_LINE) _Atomic int running; /* permits that are taken */
    _Atomic int blocked;
    _Atomic bool oversubscribed;
    _Atomic bool external_expected; /* only a hint, since the monitor ends it */
} pool;

static int offer_tasks(bool staying);

/* ---- Permits. Accesses to `running` are seq_cst: see weave_offers. */

static int permits(void) {
    int threads = weave_threads();
    bool oversubscribed = atomic_load_explicit(&pool.oversubscribed, memory_order_relaxed);
    return oversubscribed ? threads : (int)weave_min(threads, weave_cores());
}

static int permits_taken(void) {
    return atomic_load_explicit(&pool.running, memory_order_seq_cst);
}

static void count_permits(int change) {
    atomic_fetch_add_explicit(&pool.running, change, memory_order_seq_cst);
}

int weave_pool_running(void) {
    return permits_taken();
}

bool weave_pool_over_limit(void) {
    return permits_taken() > permits();
}

bool weave_pool_others_running(const weave_thread *self) {
    return permits_taken() > self->has_permit;
}

static bool reserve_permit(void) {
    int taken = permits_taken();
    while (taken < permits())
        if (atomic_compare_exchange_weak_explicit(&pool.running, &taken, taken + 1,
                                                  memory_order_seq_cst, memory_order_seq_cst))
            return true;
    return false;
}

void weave_pool_take_permit(weave_thread *self) {
    self->has_permit = true;
    count_permits(1);
}

void weave_pool_release_permit(weave_thread *self) {
    if (!self->has_permit)
        return; /* the process has forked since the permit was taken */
    self->has_permit = false;
    count_permits(-1);
    offer_tasks(false);
}

static bool external_expected(void) {
    return atomic_load_explicit(&pool.external_expected, memory_order_relaxed);
}

static void expect_external(bool expected) {
    atomic_store_explicit(&pool.external_expected, expected, memory_order_relaxed);
}

void weave_pool_external_enter(weave_thread *self) {
    weave_pool_take_permit(self);
    expect_external(false);
}

void weave_pool_external_leave(weave_thread *self) {
    expect_external(true);
    weave_pool_release_permit(self);
}

void weave_pool_expect_no_external(void) {
    if (external_expected() && !(weave_current && weave_current->has_permit)) {
        expect_external(false);
        weave_pool_offer_tasks();
    }
}

/* ---- Waking ---- */

void weave_pool_cancel_wake(void) {
    count_permits(-1);
    weave_pool_offer_tasks();
}

int weave_pool_wake(int first, int count, int most) {
    int woken = 0;
    for (int slot; woken < most && (slot = weave_claim_sleeper(first, first + count)) >= 0;
         woken++) {
        count_permits(1);
        if (!weave_slot_wake(slot, !weave_current || weave_current->slot != slot)) {
            weave_pool_cancel_wake();
            break;
        }
    }
    return woken;
}

/* Returns the slot that it woke, or -1. */
static int offer_tasks(bool staying) {
    while (atomic_load_explicit(&weave_offered.tasks, memory_order_seq_cst)) {
        int taken = permits_taken(), all = permits();
        bool kept = taken > 0 && taken == all - 1 && external_expected();
        if (taken >= all || kept) {
            if (all < weave_threads() || kept)
                weave_alert_monitor();
            return -1;
        }
        if (weave_find_sleeper(0, WEAVE_SLOTS) < 0)
            return -1;
        if (!reserve_permit())
            continue;
        int slot = weave_claim_sleeper(0, WEAVE_SLOTS);
        if (slot >= 0 && weave_slot_wake(slot, staying))
            return slot;
        count_permits(-1); /* someone may have relied on the reservation, so look again */
    }
    return -1;
}

void weave_pool_offer_tasks(void) {
    offer_tasks(true);
}

void weave_pool_announce_task(void) {
    weave_claim_for_pool(WEAVE_CLAIM_OTHER);
    /* See weave_offers. A thief clears the flag before it looks, so if we still see it set, that
     * thief will see the task. */
    if (!atomic_load_explicit(&weave_offered.tasks, memory_order_seq_cst))
        atomic_store_explicit(&weave_offered.tasks, true, memory_order_seq_cst);
    /* While thieves keep up, every push comes here. A wake for each would see to it that they do.
     */
    weave_thread *self = weave_current;
    if (self->last_woken < 0 || !weave_slot_is_waking(self->last_woken))
        self->last_woken = offer_tasks(true);
}

void weave_pool_oversubscribe(bool allowed) {
    if (atomic_load_explicit(&pool.oversubscribed, memory_order_relaxed) != allowed)
        atomic_store_explicit(&pool.oversubscribed, allowed, memory_order_relaxed);
    if (allowed) {
        expect_external(false);
        weave_pool_offer_tasks();
    }
}

/* ---- Waiting ---- */

void weave_pool_sleep(weave_thread *self, _Atomic uint32_t *word, uint32_t expected,
                      int64_t timeout_ns) {
    bool had_permit = self->has_permit;
    weave_pool_release_permit(self);
    weave_private_futex_wait(word, expected, timeout_ns);
    if (had_permit)
        weave_pool_take_permit(self);
}

int weave_pool_blocked(void) {
    return atomic_load_explicit(&pool.blocked, memory_order_relaxed);
}

void weave_pool_block(weave_thread *self) {
    if (self->slot >= 0)
        atomic_fetch_add_explicit(&pool.blocked, 1, memory_order_relaxed);
    weave_pool_release_permit(self);
}

void weave_pool_unblock(weave_thread *self) {
    if (self->slot >= 0)
        atomic_fetch_sub_explicit(&pool.blocked, 1, memory_order_relaxed);
    weave_pool_take_permit(self);
}

void weave_pool_after_fork(void) {
    memset(&pool, 0, sizeof pool);
}
