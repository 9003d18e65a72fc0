#include "scheduler/slots.h"

#include <string.h>

#include "scheduler/config.h"
#include "scheduler/placement.h"
#include "scheduler/warning.h"

#define SPARE_LINGERS_NS 1000000000

typedef struct slot_state {
    _Atomic uint32_t woken;
    bool has_thread; /* belongs to whoever set the bit */
    weave_placement placement;
} slot_state;

weave_slot_bits weave_slots;
static _Alignas(WEAVE_LINE) slot_state slots[WEAVE_SLOTS];
static void *(*start_routine)(void *);

void weave_slots_set_up(void *(*worker)(void *)) {
    start_routine = worker;
}

void weave_slot_abandon(int slot) {
    slots[slot].has_thread = false;
    int lost = atomic_load_explicit(&weave_slots.lost, memory_order_relaxed);
    while (lost < WEAVE_SLOTS - slot &&
           !atomic_compare_exchange_weak_explicit(&weave_slots.lost, &lost, WEAVE_SLOTS - slot,
                                                  memory_order_relaxed, memory_order_relaxed)) {
    }
    weave_warn_of_thread_failure();
    weave_slot_free(slot);
}

bool weave_slot_wake(int slot, bool staying) {
    slot_state *state = &slots[slot];
    bool apart = staying && slot < weave_cores() - 1;
    if (state->has_thread) {
        weave_place_before_wake(&state->placement, apart);
        /* Pairs with the exchange in weave_slot_sleep. */
        atomic_store_explicit(&state->woken, 1, memory_order_release);
        weave_private_futex_wake(&state->woken, 1);
        return true;
    }
    state->has_thread = true;
    if (weave_place_and_start(&state->placement, apart, start_routine, state) == 0)
        return true;
    weave_slot_abandon(slot);
    return false;
}

bool weave_slot_is_waking(int slot) {
    /* Pairs, as in weave_offers, with the exchange in weave_slot_sleep. */
    return atomic_load_explicit(&slots[slot].woken, memory_order_seq_cst);
}

int weave_slot_occupy(void *argument) {
    slot_state *state = argument;
    weave_place_after_start(&state->placement);
    return (int)(state - slots);
}

bool weave_slot_sleep(int slot) {
    slot_state *state = &slots[slot];
    uint64_t since = weave_private_now_ns();
    /* Pairs with the store in weave_slot_wake, and with weave_slot_is_waking. */
    while (!atomic_exchange_explicit(&state->woken, 0, memory_order_seq_cst)) {
        bool spare = slot >= weave_threads();
        if (spare && weave_private_now_ns() - since >= SPARE_LINGERS_NS && weave_slot_claim(slot)) {
            state->has_thread = false;
            weave_slot_free(slot);
            return false;
        }
        weave_private_futex_wait(&state->woken, 0, spare ? SPARE_LINGERS_NS : WEAVE_FOREVER);
    }
    weave_place_after_wake(&state->placement);
    return true;
}

void weave_slots_after_fork(void) {
    /* Only what is set is cleared, to leave untouched pages unmapped. */
    for (int slot = 0; slot < WEAVE_SLOTS; slot++)
        if (slots[slot].has_thread)
            memset(&slots[slot], 0, sizeof slots[slot]);
    memset(&weave_slots, 0, sizeof weave_slots);
}
