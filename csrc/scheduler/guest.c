#include "scheduler/guest.h"

#include "scheduler/budget.h"
#include "scheduler/offers.h"
#include "scheduler/pool.h"
#include "scheduler/shared_loop.h"
#include "scheduler/slots.h"

const void *weave_private_host(void) {
    return weave_thread_key();
}

static bool take_slot(int slot) {
    if (slot + 1 >= weave_min(weave_threads(), weave_cores()) || !weave_slot_asleep(slot))
        return false;
    weave_thread *self = weave_self();
    return self && weave_has_headroom(self) && weave_slot_claim(slot);
}

void weave_private_guest_leave(weave_guest *guest) {
    /* As a worker parks: first say so, then look again. */
    guest->has_slot = false;
    weave_slot_free(guest->slot);
    weave_current->slot = guest->slot; /* so the worker is not kept off this CPU */
    if (weave_any_loop_admits(guest->slot))
        weave_pool_wake(guest->slot, 1, 1);
    weave_current->slot = -1;
    weave_pool_offer_tasks();
}

static weave_visit stand_in(weave_guest *guest) {
    weave_thread *self = weave_current;
    bool others = false;
    self->slot = guest->slot;
    bool helped = weave_help_kernel_of(self, guest->host, &others);
    self->slot = -1;
    if (helped)
        return WEAVE_VISIT_HELPED;
    return others || atomic_load_explicit(&weave_offered.tasks, memory_order_relaxed)
               ? WEAVE_VISIT_GIVE_WAY
               : WEAVE_VISIT_IDLE;
}

weave_visit weave_private_guest_visit(weave_guest *guest, bool expected) {
    int claim = weave_latest_claim();
    if (!guest->has_slot && (claim == WEAVE_CLAIM_KERNEL || (claim > 0 && expected)))
        guest->has_slot = take_slot(guest->slot);
    if (guest->has_slot)
        return stand_in(guest);
    /* The leader and the members up to this one come on top of the workers. */
    return claim <= 0 && guest->slot + 2 + weave_pool_running() > weave_cores()
               ? WEAVE_VISIT_GIVE_WAY
               : WEAVE_VISIT_IDLE;
}
