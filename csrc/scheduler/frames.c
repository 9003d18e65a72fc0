#include "scheduler/frames.h"

#include "scheduler/arithmetic.h"
#include "scheduler/pool.h"

/* A thread offers every fork until this many are waiting for thieves. */
#define LEAST_WAITING 2
/* Beyond those it offers what its allowance covers, which grows with time up to a burst. So forks
 * of long calls are all offered at once, and offers take a small share of the time of short ones.
 */
#define NS_PER_OFFER 8000
#define BURST 128

#define CALL_THE_LIBRARY UINTPTR_MAX

/* What an offered frame keeps. Its `older` is itself, and its `stack` is the room that was left. */
enum { TASK, OWNER, SCOPE, NEST };

__thread weave_fork_list weave_forks = {.limit = CALL_THE_LIBRARY};

static weave_forker *own_forker(weave_thread *self) {
    weave_forker *own = &self->forker;
    if (WEAVE_UNLIKELY(!own->limit)) {
        own->limit = weave_address_for_others(&weave_forks.limit);
        own->floor = weave_os_stack_floor(&own->stack_bytes) + self->stack_reserve;
        own->nest_too_deep = &own->own_nest_too_deep;
    }
    return own;
}

/* False on a coroutine's stack, whose size is unknown. */
static bool on_own_stack(const weave_thread *self, const weave_forker *own, uintptr_t position) {
    return position - self->stack_floor < own->stack_bytes;
}

static void set_limit(weave_forker *owner, uintptr_t limit) {
    __atomic_store_n(owner->limit, limit, __ATOMIC_SEQ_CST);
}

static void ask_for_offers(weave_forker *owner) {
    if (__atomic_load_n(owner->limit, __ATOMIC_SEQ_CST) != CALL_THE_LIBRARY)
        set_limit(owner, CALL_THE_LIBRARY);
}

static bool nest_is_too_deep(const weave_forker *own) {
    return atomic_load_explicit(own->nest_too_deep, memory_order_relaxed);
}

/* ---- Running an offered call ---- */

/* The call gets no more stack than its forker had left, so that a runaway recursion cannot go on
 * from thread to thread. */
static int call_for_another(weave_thread *self, const weave_frame *frame) {
    weave_forker *own = own_forker(self);
    uintptr_t own_floor = own->floor, here = weave_stack_position();
    _Atomic bool *own_nest = own->nest_too_deep;
    if (on_own_stack(self, own, here) && here > own_floor && here - own_floor > frame->stack)
        own->floor = here - frame->stack;
    own->nest_too_deep = frame->reserved[NEST];
    ask_for_offers(own);
    uint32_t generation = weave_config.fork_generation;
    int status = frame->function(frame->context);
    own->floor = own_floor;
    if (generation == weave_config.fork_generation)
        own->nest_too_deep = own_nest;
    ask_for_offers(own);
    return status;
}

/* Profiles show this name. */
static int forked_call(void *context) {
    const weave_frame *frame = context;
    weave_forker *owner = frame->reserved[OWNER];
    weave_thread *self = weave_current;
    bool stolen = owner != &self->forker;
    /* Pairs with stop_offering: it sees this count, or we see the limit that it set. */
    if (atomic_fetch_sub_explicit(&owner->waiting, 1, memory_order_seq_cst) <= LEAST_WAITING ||
        stolen)
        ask_for_offers(owner);
    self->context.scope = frame->reserved[SCOPE];
    int status = stolen ? call_for_another(self, frame) : frame->function(frame->context);
    self->context.scope = NULL;
    return status;
}

/* ---- Offering ---- */

static bool has_allowance(weave_forker *own) {
    if (own->allowance > 0)
        return true;
    int64_t now = weave_rough_ns(), earned = (now - own->allowed_at_ns) / NS_PER_OFFER;
    if (earned != 0)
        own->allowed_at_ns = now;
    own->allowance = weave_min(earned, BURST + 2 * weave_threads());
    return own->allowance > 0;
}

static bool enough_waiting(weave_forker *own) {
    return atomic_load_explicit(&own->waiting, memory_order_seq_cst) >= LEAST_WAITING;
}

static void stop_offering(weave_forker *own) {
    set_limit(own, own->floor);
    if (!enough_waiting(own))
        set_limit(own, CALL_THE_LIBRARY);
}

static void offer(weave_thread *self, weave_forker *own, weave_frame *frame, void *scope) {
    bool measured = on_own_stack(self, own, frame->stack);
    frame->stack = measured ? frame->stack - own->floor : UINTPTR_MAX;
    frame->older = frame;
    frame->reserved[OWNER] = own;
    frame->reserved[SCOPE] = scope;
    frame->reserved[NEST] = (void *)own->nest_too_deep;
    own->unjoined++;
    own->allowance--;
    atomic_fetch_add_explicit(&own->waiting, 1, memory_order_relaxed);
    if (!(frame->reserved[TASK] = weave_spawn(forked_call, frame)))
        atomic_fetch_sub_explicit(&own->waiting, 1, memory_order_relaxed);
}

void weave_offer_listed_frames(void) {
    weave_thread *self = weave_self();
    if (!self)
        return;
    weave_forker *own = own_forker(self);
    /* Thieves take the first task, which should be the oldest fork: so the links are reversed. */
    weave_frame *frame = NULL, *next;
    for (weave_frame *newest = weave_forks.newest; newest; newest = next) {
        next = newest->older;
        newest->older = frame;
        frame = newest;
    }
    weave_forks.newest = NULL;
    /* A thread that forks works through its calls as a worker would, so it counts as one. */
    if (frame && !self->has_permit && !self->gave_up_permit) {
        own->took_permit = true;
        weave_pool_external_enter(self);
    }
    /* Like a plain call, a forked one is neither cancelled by its scope nor able to fail it. */
    struct weave_scope_state *scope = self->context.scope;
    self->context.scope = NULL;
    for (; frame; frame = next) {
        next = frame->older;
        offer(self, own, frame, scope);
    }
    self->context.scope = scope;
    if (enough_waiting(own) && !has_allowance(own) && !nest_is_too_deep(own))
        stop_offering(own);
}

int weave_frame_add(weave_thread *self, weave_frame *frame) {
    weave_forker *own = own_forker(self);
    bool nested = own->unjoined || own->nest_too_deep != &own->own_nest_too_deep;
    bool too_deep = frame->stack < own->floor && on_own_stack(self, own, frame->stack);
    if (too_deep && nested)
        atomic_store_explicit(own->nest_too_deep, true, memory_order_relaxed);
    if (too_deep || nest_is_too_deep(own)) {
        ask_for_offers(own); /* so that forks higher up the stack are refused as well */
        return WEAVE_TOO_DEEP;
    }
    weave_forks.newest = frame;
    weave_offer_listed_frames();
    return WEAVE_OK;
}

/* ---- Joining ---- */

bool weave_frame_is_offered(const weave_frame *frame) {
    weave_thread *self = weave_current;
    return self && frame->older == frame && frame->reserved[OWNER] == &self->forker;
}

weave_task *weave_frame_task(const weave_frame *frame) {
    return frame->reserved[TASK];
}

void weave_frame_retire(weave_frame *frame) {
    weave_forker *own = frame->reserved[OWNER];
    frame->older = NULL;
    if (--own->unjoined > 0)
        return;
    atomic_store_explicit(&own->own_nest_too_deep, false, memory_order_relaxed);
    if (own->took_permit) {
        own->took_permit = false;
        weave_pool_external_leave(weave_current);
    }
}

void weave_frames_after_fork(void) {
    weave_forks.limit = CALL_THE_LIBRARY;
    if (!weave_current)
        return;
    weave_forker *own = &weave_current->forker;
    atomic_store_explicit(&own->waiting, 0, memory_order_relaxed);
    own->took_permit = false;
    own->nest_too_deep = &own->own_nest_too_deep;
}
