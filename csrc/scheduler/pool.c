#include "scheduler/pool.h"

#include <stdio.h>
#include <string.h>

#include "scheduler/board.h"
#include "scheduler/placement.h"
#include "scheduler/task.h"

/* Each blocked task holds a thread, so there are far more slots than WEAVE_MAX_THREADS. */
#define SLOTS 32768
#define SPARE_LINGERS_NS 1000000000

/* Whoever sets a slot's bit in `awake` must wake its worker, or start one. */
typedef struct slot_state {
    _Atomic uint32_t woken;
    bool has_thread; /* belongs to whoever set the bit */
    weave_placement placement;
} slot_state;

weave_offers weave_offered;

static struct {
    _Alignas(WEAVE_LINE) _Atomic uint64_t awake[SLOTS / 64];
    _Alignas(WEAVE_LINE) _Atomic int running; /* places that are taken */
    _Atomic int blocked;
    _Atomic int lost_slots; /* at the end of the table, after a thread failed to start */
    _Atomic bool surplus;
    _Atomic bool guest_expected; /* only a hint, since the sentinel ends it */
    _Alignas(WEAVE_LINE) slot_state slots[SLOTS];
} pool;

static void *work(void *argument);
static void offer_tasks(bool staying);

/* ---- Slots. Accesses to `awake` are seq_cst: see weave_offers. They also hand on has_thread. */

static uint64_t bit_of(int slot) {
    return (uint64_t)1 << slot % 64;
}

static bool claim_slot(int slot) {
    uint64_t bit = bit_of(slot);
    return !(atomic_fetch_or_explicit(&pool.awake[slot / 64], bit, memory_order_seq_cst) & bit);
}

static void free_slot(int slot) {
    atomic_fetch_and_explicit(&pool.awake[slot / 64], ~bit_of(slot), memory_order_seq_cst);
}

static int usable_slots(void) {
    return SLOTS - atomic_load_explicit(&pool.lost_slots, memory_order_relaxed);
}

/* The lowest slot in [first, end) whose worker sleeps or was never started, or -1. Always taking
 * the lowest keeps the same few workers, and their caches, warm. */
static int find_sleeper(int first, int end) {
    end = (int)weave_min(end, usable_slots());
    for (int from = first; from < end; from = from / 64 * 64 + 64) {
        uint64_t asleep = ~atomic_load_explicit(&pool.awake[from / 64], memory_order_seq_cst);
        if (asleep >> from % 64) {
            int slot = from + __builtin_ctzll(asleep >> from % 64);
            return slot < end ? slot : -1;
        }
    }
    return -1;
}

static int claim_sleeper(int first, int end) {
    int slot;
    do
        slot = find_sleeper(first, end);
    while (slot >= 0 && !claim_slot(slot));
    return slot;
}

bool weave_pool_asleep(int slot) {
    return find_sleeper(slot, slot + 1) >= 0;
}

static void give_up_slots_from(int slot) {
    int lost = atomic_load_explicit(&pool.lost_slots, memory_order_relaxed);
    while (lost < SLOTS - slot &&
           !atomic_compare_exchange_weak_explicit(&pool.lost_slots, &lost, SLOTS - slot,
                                                  memory_order_relaxed, memory_order_relaxed)) {
    }
    weave_warn_of_thread_failure();
}

/* Wakes or starts the worker of a slot that the caller has claimed. If the caller will go on
 * running and the cores have room for both, the worker is kept off its CPU. */
static bool rouse(int slot, bool staying) {
    slot_state *state = &pool.slots[slot];
    bool apart = staying && slot < weave_cores() - 1;
    if (state->has_thread) {
        weave_place_before_wake(&state->placement, apart);
        /* Pairs with the exchange in sleep_in_slot. */
        atomic_store_explicit(&state->woken, 1, memory_order_release);
        weave_private_futex_wake(&state->woken, 1);
        return true;
    }
    state->has_thread = true;
    if (weave_place_and_start(&state->placement, apart, work, state) == 0)
        return true;
    state->has_thread = false;
    give_up_slots_from(slot);
    free_slot(slot);
    return false;
}

/* ---- Places. Accesses to `running` are seq_cst: see weave_offers. */

static int places(void) {
    int threads = weave_threads();
    bool surplus = atomic_load_explicit(&pool.surplus, memory_order_relaxed);
    return surplus ? threads : (int)weave_min(threads, weave_cores());
}

static int places_taken(void) {
    return atomic_load_explicit(&pool.running, memory_order_seq_cst);
}

static void count_places(int change) {
    atomic_fetch_add_explicit(&pool.running, change, memory_order_seq_cst);
}

bool weave_pool_crowded(void) {
    return places_taken() > places();
}

static bool reserve_place(void) {
    int taken = places_taken();
    while (taken < places())
        if (atomic_compare_exchange_weak_explicit(&pool.running, &taken, taken + 1,
                                                  memory_order_seq_cst, memory_order_seq_cst))
            return true;
    return false;
}

void weave_pool_take_place(weave_thread *self) {
    self->running = true;
    count_places(1);
}

void weave_pool_leave_place(weave_thread *self) {
    if (!self->running)
        return; /* the process has forked since the place was taken */
    self->running = false;
    count_places(-1);
    offer_tasks(false);
}

static bool guest_expected(void) {
    return atomic_load_explicit(&pool.guest_expected, memory_order_relaxed);
}

static void expect_guest(bool expected) {
    atomic_store_explicit(&pool.guest_expected, expected, memory_order_relaxed);
}

void weave_pool_guest_arrives(weave_thread *self) {
    weave_pool_take_place(self);
    expect_guest(false);
}

void weave_pool_guest_leaves(weave_thread *self) {
    expect_guest(true);
    weave_pool_leave_place(self);
}

void weave_pool_expect_no_guest(void) {
    if (guest_expected() && !(weave_current && weave_current->running)) {
        expect_guest(false);
        weave_pool_offer_tasks();
    }
}

/* ---- Waking ---- */

int weave_pool_wake(int first, int count, int most) {
    int woken = 0;
    for (int slot; woken < most && (slot = claim_sleeper(first, first + count)) >= 0; woken++) {
        count_places(1);
        if (!rouse(slot, !weave_current || weave_current->slot != slot)) {
            count_places(-1);
            weave_pool_offer_tasks();
            break;
        }
    }
    return woken;
}

static void offer_tasks(bool staying) {
    while (atomic_load_explicit(&weave_offered.tasks, memory_order_seq_cst)) {
        int taken = places_taken(), all = places();
        bool kept = taken > 0 && taken == all - 1 && guest_expected();
        if (taken >= all || kept) {
            if (all < weave_threads() || kept)
                weave_sentinel_alert();
            return;
        }
        if (find_sleeper(0, SLOTS) < 0)
            return;
        if (!reserve_place())
            continue;
        int slot = claim_sleeper(0, SLOTS);
        if (slot >= 0 && rouse(slot, staying))
            return;
        count_places(-1); /* someone may have relied on the reservation, so look again */
    }
}

void weave_pool_offer_tasks(void) {
    offer_tasks(true);
}

void weave_pool_announce_task(void) {
    /* See weave_offers. A thief clears the flag before it looks, so if we still see it set, that
     * thief will see the task. */
    if (!atomic_load_explicit(&weave_offered.tasks, memory_order_seq_cst))
        atomic_store_explicit(&weave_offered.tasks, true, memory_order_seq_cst);
    weave_pool_offer_tasks();
}

void weave_pool_allow_surplus(bool allowed) {
    if (atomic_load_explicit(&pool.surplus, memory_order_relaxed) != allowed)
        atomic_store_explicit(&pool.surplus, allowed, memory_order_relaxed);
    if (allowed) {
        expect_guest(false);
        weave_pool_offer_tasks();
    }
}

/* ---- Waiting ---- */

void weave_pool_sleep(weave_thread *self, _Atomic uint32_t *word, uint32_t expected,
                      int64_t timeout_ns) {
    bool had_place = self->running;
    weave_pool_leave_place(self);
    weave_private_futex_wait(word, expected, timeout_ns);
    if (had_place)
        weave_pool_take_place(self);
}

int weave_pool_blocked(void) {
    return atomic_load_explicit(&pool.blocked, memory_order_relaxed);
}

void weave_private_block_begin(void) {
    weave_thread *self = weave_current;
    if (!self || !self->running)
        return;
    self->gave_up_place = true;
    if (self->slot >= 0)
        atomic_fetch_add_explicit(&pool.blocked, 1, memory_order_relaxed);
    weave_pool_leave_place(self);
}

void weave_private_block_end(void) {
    weave_thread *self = weave_current;
    if (!self || !self->gave_up_place)
        return;
    self->gave_up_place = false;
    if (self->slot >= 0)
        atomic_fetch_sub_explicit(&pool.blocked, 1, memory_order_relaxed);
    weave_pool_take_place(self);
}

bool weave_private_is_worker(void) {
    return weave_current && weave_current->slot >= 0;
}

bool weave_private_short_of_threads(void) {
    return usable_slots() < SLOTS;
}

bool weave_private_run_stranded(void) {
    weave_thread *self = weave_self();
    if (!self || !weave_private_short_of_threads() || places_taken() > self->running)
        return false;
    /* One task runs however small the stack, or a thread with no workers could never go on. */
    bool nested = self->runs_stranded;
    if (nested && !weave_has_headroom(self))
        return false;
    self->runs_stranded = true;
    bool ran = weave_run_any_task(self);
    self->runs_stranded = nested;
    return ran;
}

/* ---- A worker's life ---- */

/* Returns false if the worker was a spare that nobody needed, and has given up its slot. */
static bool sleep_in_slot(int slot) {
    slot_state *state = &pool.slots[slot];
    uint64_t since = weave_private_now_ns();
    /* Pairs with the store in rouse. */
    while (!atomic_exchange_explicit(&state->woken, 0, memory_order_acquire)) {
        bool spare = slot >= weave_threads();
        if (spare && weave_private_now_ns() - since >= SPARE_LINGERS_NS && claim_slot(slot)) {
            state->has_thread = false;
            free_slot(slot);
            weave_pool_offer_tasks();
            return false;
        }
        weave_private_futex_wait(&state->woken, 0, spare ? SPARE_LINGERS_NS : WEAVE_FOREVER);
    }
    weave_place_after_wake(&state->placement);
    return true;
}

static bool park(weave_thread *self) {
    /* First say so, then look again. For work that came meanwhile we wake a worker as its owner
     * would have, and that may well be ourselves. */
    free_slot(self->slot);
    weave_pool_leave_place(self);
    if (weave_board_wants(self->slot))
        weave_pool_wake(self->slot, 1, 1);

    weave_span span;
    weave_span_begin(&span, WEAVE_SPAN_SLEEP, "sleep", NULL);
    self->running = sleep_in_slot(self->slot); /* the waker took a place for us */
    weave_span_end(&span);
    return self->running;
}

static void *work(void *argument) {
    int slot = (int)((slot_state *)argument - pool.slots);
    weave_place_after_start(&pool.slots[slot].placement);
    weave_thread *self = weave_self();
    if (!self) {
        pool.slots[slot].has_thread = false;
        give_up_slots_from(slot);
        free_slot(slot);
        count_places(-1);
        weave_pool_offer_tasks();
        return NULL;
    }
    char name[24];
    snprintf(name, sizeof name, "weave-%d", slot + 1);
    weave_os_name_thread(name);
    self->slot = slot;
    self->running = true;

    weave_spin spin = {0};
    bool patient = false; /* whether a longer spin would have saved the last sleep */
    while (self->slot >= 0) {
        if (weave_board_help(self) || (!weave_pool_crowded() && weave_run_any_task(self))) {
            spin = (weave_spin){.patient = patient};
        } else if (weave_pool_crowded() || !weave_private_spin(&spin)) {
            uint64_t parked = weave_private_now_ns();
            if (!park(self))
                return NULL;
            patient = weave_private_now_ns() - parked < WEAVE_PATIENT_SPIN_NS;
            spin = (weave_spin){.patient = patient};
        }
    }
    /* A body has forked, and the child has returned from it. This is the child's main thread. */
    exit(EXIT_SUCCESS);
}

void weave_pool_after_fork(void) {
    /* Only what is set is cleared, to leave untouched pages unmapped. */
    for (int slot = 0; slot < SLOTS; slot++)
        if (pool.slots[slot].has_thread)
            memset(&pool.slots[slot], 0, sizeof pool.slots[slot]);
    memset(&pool, 0, (size_t)((char *)pool.slots - (char *)&pool));
    memset(&weave_offered, 0, sizeof weave_offered);
    weave_sentinel_after_fork();
}
