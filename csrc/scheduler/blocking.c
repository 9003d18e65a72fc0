#include "scheduler/blocking.h"

#include "scheduler/frames.h"
#include "scheduler/pool.h"
#include "scheduler/slots.h"
#include "scheduler/steal.h"
#include "scheduler/thread.h"

/* How often a waiter looks for tasks that no thread is left to run. */
#define STRANDED_POLL_NS 1000000

void weave_private_block_begin(void) {
    weave_offer_frames();
    weave_thread *self = weave_current;
    if (!self || !self->has_permit)
        return;
    self->gave_up_permit = true;
    weave_pool_block(self);
}

void weave_private_block_end(void) {
    weave_thread *self = weave_current;
    if (!self || !self->gave_up_permit)
        return;
    self->gave_up_permit = false;
    weave_pool_unblock(self);
}

bool weave_private_short_of_threads(void) {
    return weave_usable_slots() < WEAVE_SLOTS;
}

bool weave_private_run_stranded(void) {
    weave_thread *self = weave_self();
    if (!self || !weave_private_short_of_threads() || weave_pool_others_running(self))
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

void weave_block(_Atomic uint32_t *word, uint32_t expected, int64_t timeout_ns) {
    weave_private_block_begin();
    bool on_our_own = timeout_ns < 0 && weave_private_short_of_threads();
    weave_private_futex_wait(word, expected, on_our_own ? 0 : timeout_ns);
    weave_private_block_end();
    if (on_our_own && !weave_private_run_stranded()) {
        weave_private_block_begin();
        weave_private_futex_wait(word, expected, STRANDED_POLL_NS);
        weave_private_block_end();
    }
}
