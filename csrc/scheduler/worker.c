#include "scheduler/worker.h"

#include <stdio.h>
#include <stdlib.h>

#include "scheduler/budget.h"
#include "scheduler/offers.h"
#include "scheduler/pool.h"
#include "scheduler/profile.h"
#include "scheduler/shared_loop.h"
#include "scheduler/slots.h"
#include "scheduler/spin.h"
#include "scheduler/steal.h"

#define REST_TICK_NS 4000000

/* Stays off a core that someone else wants, until the back-off ends or there is work that a stall
 * would hardly delay. The worker counts as awake and keeps its permit, so none takes its place. */
static void rest(void) {
    uint32_t loops_seen[WEAVE_LOOPS] = {0};
    _Atomic uint32_t never_woken = 0;
    weave_span span;
    weave_span_begin(&span, WEAVE_SPAN_SLEEP, "sleep", NULL);
    for (int64_t left; (left = weave_rest_left_ns()) && !weave_any_loop_lasts(loops_seen) &&
                       !atomic_load_explicit(&weave_offered.tasks, memory_order_relaxed);)
        weave_private_futex_wait(&never_woken, 0, weave_min(left, REST_TICK_NS));
    weave_span_end(&span);
    weave_end_rest();
}

static bool park(weave_thread *self) {
    /* First say so, then look again. For work that came meanwhile we wake a worker as its owner
     * would have, and that may well be ourselves. */
    weave_slot_free(self->slot);
    weave_pool_release_permit(self);
    if (weave_any_loop_admits(self->slot))
        weave_pool_wake(self->slot, 1, 1);

    weave_span span;
    weave_span_begin(&span, WEAVE_SPAN_SLEEP, "sleep", NULL);
    self->has_permit = weave_slot_sleep(self->slot); /* the waker took a permit for us */
    if (!self->has_permit)
        weave_pool_offer_tasks(); /* while we held the slot to give it up, no waker could have it */
    weave_span_end(&span);
    return self->has_permit;
}

void *weave_worker_main(void *argument) {
    int slot = weave_slot_occupy(argument);
    weave_thread *self = weave_self();
    if (!self) {
        weave_slot_abandon(slot);
        weave_pool_cancel_wake();
        return NULL;
    }
    char name[24];
    snprintf(name, sizeof name, "weave-%d", slot + 1);
    weave_os_name_thread(name);
    self->slot = slot;
    self->has_permit = true;
    weave_own_standing = WEAVE_MAY_REST;

    weave_spin spin = {0};
    bool patient = false; /* whether a longer spin would have saved the last sleep */
    while (self->slot >= 0) {
        if (WEAVE_UNLIKELY(weave_own_standing == WEAVE_MUST_REST)) {
            rest();
            spin = (weave_spin){0};
        } else if (weave_help_any_loop(self) ||
                   (!weave_pool_over_limit() && weave_run_tasks(self))) {
            spin = (weave_spin){.patient = patient};
        } else if ((weave_pool_over_limit() || weave_team_needs_core(slot) ||
                    !weave_private_spin(&spin)) &&
                   weave_own_standing != WEAVE_MUST_REST) {
            uint64_t parked = weave_private_now_ns();
            if (!park(self))
                return NULL;
            self->thief.wait_ns = 0;
            patient = weave_private_now_ns() - parked < WEAVE_PATIENT_SPIN_NS;
            spin = (weave_spin){.patient = patient};
        }
    }
    /* A body has forked, and the child has returned from it. This is the child's main thread. */
    exit(EXIT_SUCCESS);
}

bool weave_private_is_worker(void) {
    return weave_current && weave_current->slot >= 0;
}
