#include "scheduler/shared_loop.h"

#include <string.h>

#include "scheduler/alert.h"
#include "scheduler/arithmetic.h"
#include "scheduler/budget.h"
#include "scheduler/chunks.h"
#include "scheduler/frames.h"
#include "scheduler/offers.h"
#include "scheduler/pool.h"
#include "scheduler/profile.h"
#include "scheduler/slots.h"
#include "scheduler/spin.h"
#include "scheduler/team.h"

/* A loop's gate: its generation, three flags, and the number of helpers inside. A helper enters
 * only while it is open, and the caller returns only once it is shut and empty. So a helper that is
 * inside may use the caller's stack, and one that comes late touches only this descriptor.
 *
 * The helpers of a wide loop enter its slices instead (see slices.h), and count here as one. */
#define GATE_HELPERS 0x1fffu
#define GATE_WIDE 0x2000u
#define GATE_OPEN 0x4000u
#define GATE_SLEEPER 0x8000u /* the caller sleeps on the gate */
#define GATE_GENERATION_SHIFT 16
_Static_assert(WEAVE_MAX_THREADS * 4 < GATE_HELPERS, "the gate counts every possible helper");

/* A loop with more slices than this is wide. */
#define MOST_NARROW_SLICES 4
/* What each thread adds to a wide loop's time, since all of them read the same few lines. */
#define SHARER_NS 48
/* While there is this much of a wide loop for each thread, a thread that joins wakes up to so many
 * others before it starts on the work. */
#define URGENT_SHARE_NS 30000
#define MOST_URGENT_WAKES 8

/* Written by the caller while the gate is shut, and read by helpers who are inside. */
typedef struct loop_terms {
    weave_callee callee;
    weave_context context;
    uint32_t float_mode;
    int caller_slot;
    int wanted; /* slots, from the team's first, that are worth waking */
} loop_terms;

typedef struct weave_loop {
    _Alignas(WEAVE_LINE) _Atomic uint32_t gate;
    /* These are read before entering, and are stale only if entering then fails. */
    _Atomic uint32_t admitted; /* the first slot, and above it the number of slots */
    _Atomic uint64_t outer_loops;
    _Atomic(const void *) host;            /* the caller of a kernel, and otherwise NULL */
    _Atomic int caller_slot, urgent_slots; /* for wide loops */

    float index_ns;
    int64_t began_path_ns; /* for profiles */
    _Atomic int64_t path_ns;
    int most_slices; /* of any loop so far */

    _Alignas(WEAVE_LINE) loop_terms terms;
    weave_range range;
} weave_loop;

static weave_loop loops[WEAVE_LOOPS];
static _Alignas(WEAVE_LINE) _Atomic uint64_t in_use;
static _Alignas(WEAVE_LINE) _Atomic uint64_t sleeping_callers;

static uint64_t bit_of(const weave_loop *loop) {
    return (uint64_t)1 << (loop - loops);
}

static weave_loop *lowest(uint64_t set) {
    return &loops[__builtin_ctzll(set)];
}

static uint64_t offered_loops(void) {
    return atomic_load_explicit(&weave_offered.loops, memory_order_seq_cst); /* weave_offers */
}

static uint32_t read_gate(weave_loop *loop) {
    /* Pairs with the store in publish, and with the exchange in leave. */
    return atomic_load_explicit(&loop->gate, memory_order_acquire);
}

static uint32_t identity_of(uint32_t gate) {
    return gate & ~(GATE_HELPERS | GATE_SLEEPER);
}

/* ---- Helpers ---- */

/* Names one loop among those that a descriptor has held. */
typedef struct ticket {
    uint32_t gate;
    uint64_t round; /* 0 unless it is wide */
} ticket;

static inline bool is_open(weave_loop *loop, ticket *seen) {
    *seen = (ticket){.gate = read_gate(loop)};
    return seen->gate & GATE_OPEN &&
           (!(seen->gate & GATE_WIDE) || (seen->round = weave_slices_round(&loop->range.slices)));
}

static bool admits(weave_loop *loop, int slot) {
    /* Pairs, as in weave_offers, with the store in widen. */
    uint32_t admitted = atomic_load_explicit(&loop->admitted, memory_order_seq_cst);
    return (uint32_t)slot - (admitted & 0xffff) < admitted >> 16;
}

/* Enters if the loop that `gate` was read from is still open. */
static bool enter(weave_loop *loop, uint32_t gate) {
    uint32_t generation = gate >> GATE_GENERATION_SHIFT;
    while (gate & GATE_OPEN && gate >> GATE_GENERATION_SHIFT == generation)
        /* Pairs with the store in publish. */
        if (atomic_compare_exchange_weak_explicit(&loop->gate, &gate, gate + 1,
                                                  memory_order_acquire, memory_order_relaxed))
            return true;
    return false;
}

static void leave(weave_loop *loop, bool drained) {
    uint32_t gate = atomic_load_explicit(&loop->gate, memory_order_relaxed);
    uint32_t kept = drained ? ~GATE_OPEN : ~0u;
    /* Pairs with the caller's read_gate or shut: it hands over all that the chunks wrote. */
    while (!atomic_compare_exchange_weak_explicit(&loop->gate, &gate, (gate - 1) & kept,
                                                  memory_order_release, memory_order_relaxed)) {
    }
    if (gate & GATE_SLEEPER && (gate & GATE_HELPERS) == 1)
        weave_private_futex_wake(&loop->gate, 1);
}

/* The same thread gets the same slice in every loop, and so finds its data in its cache. */
static int home_slice(int slot, int caller_slot, int first, int slices) {
    if (slot < first)
        return slices - 1;
    bool after_caller = caller_slot >= first && slot > caller_slot;
    return (slot - first + 1 - after_caller) % slices;
}

static int first_slot(weave_loop *loop) {
    return (int)(atomic_load_explicit(&loop->admitted, memory_order_relaxed) & 0xffff);
}

static int admitted_slots(weave_loop *loop) {
    return (int)(atomic_load_explicit(&loop->admitted, memory_order_relaxed) >> 16);
}

/* Lets more of its team into a loop that this thread is inside. */
static void widen(weave_loop *loop, int slots) {
    int first = loop->terms.context.team.first;
    /* Pairs with the load in admits. */
    atomic_store_explicit(&loop->admitted, (uint32_t)(first | slots << 16), memory_order_seq_cst);
    weave_pool_wake(first, slots, 2);
}

static void widen_to_the_cores(weave_range *range) {
    weave_loop *loop = (weave_loop *)((char *)range - offsetof(weave_loop, range));
    if (admitted_slots(loop) < loop->terms.context.team.fitting)
        widen(loop, loop->terms.context.team.fitting);
}

/* Wakes `least` sleepers for a wide loop, or more if it is long. It is called from outside, so that
 * the loop need not wait for the system calls. */
static void spread_wake(weave_loop *loop, uint64_t round, int least) {
    int urgent = atomic_load_explicit(&loop->urgent_slots, memory_order_relaxed);
    for (int woken = 0; woken < MOST_URGENT_WAKES; woken++) {
        int slots = woken < least ? admitted_slots(loop) : urgent;
        if (weave_slices_round(&loop->range.slices) != round ||
            !weave_pool_wake(first_slot(loop), slots, 1))
            return;
    }
}

/* Works on a loop that this thread has entered, and leaves it. `slice` is where, if it is wide. */
static WEAVE_INLINE void take_part(weave_thread *self, weave_loop *loop, ticket seen, int home,
                                   int slice, weave_poller *poller, weave_loop *polled) {
    const loop_terms *terms = &loop->terms;
    /* Stages and profiles need the loop after its last chunk, so they keep it from ending. */
    bool counted = !seen.round || terms->callee.stages || weave_profiling();
    if (seen.round)
        seen.gate = counted ? atomic_fetch_add_explicit(&loop->gate, 1, memory_order_relaxed)
                            : read_gate(loop);

    uint32_t fork_generation = weave_config.fork_generation;
    weave_context own_context = self->context;
    self->context = terms->context;
    uint32_t own_mode = weave_adopt_float_mode(terms->float_mode);
    int64_t own_path = weave_profiling() ? weave_private_swap_path(loop->began_path_ns) : 0;
    weave_participant participant = {.callee = &terms->callee};
    weave_pass pass = {
        .range = &loop->range,
        .participant = &participant,
        .tag = (uint16_t)(seen.gate >> GATE_GENERATION_SHIFT),
        .home = home,
        .index_ns = loop->index_ns,
        .poller = poller,
        .polled = polled ? &polled->range : NULL,
        .now = weave_rough_ns(),
        .on_slow_chunk = widen_to_the_cores,
    };
    self->entered_loops |= bit_of(loop);
    bool drained = true;
    if (!seen.round)
        drained = weave_run_chunks(&pass);
    else if (weave_run_wide_chunks(&pass, seen.round, slice))
        leave(loop, true);
    weave_range_fail(&loop->range, weave_participant_end(&participant));
    self->entered_loops &= ~bit_of(loop);
    if (weave_profiling()) {
        if (counted)
            weave_raise(&loop->path_ns, participant.path_ns);
        weave_private_swap_path(own_path);
    }
    weave_adopt_float_mode(own_mode);
    self->context = own_context;
    if (counted && fork_generation == weave_config.fork_generation)
        leave(loop, drained && !seen.round);
}

static bool join_narrow(weave_thread *self, weave_loop *loop, uint32_t gate, weave_poller *poller,
                        weave_loop *polled) {
    if (!enter(loop, gate))
        return false;
    int first = loop->terms.context.team.first;
    weave_pool_wake(first, admitted_slots(loop), 2);
    int home = home_slice(self->slot, loop->terms.caller_slot, first, loop->range.cut.slices);
    take_part(self, loop, (ticket){.gate = gate}, home, WEAVE_NO_SLICE, poller, polled);
    return true;
}

static bool join_wide(weave_thread *self, weave_loop *loop, uint64_t round, weave_poller *poller,
                      weave_loop *polled) {
    spread_wake(loop, round, 2);
    int caller_slot = atomic_load_explicit(&loop->caller_slot, memory_order_relaxed);
    int home = home_slice(self->slot, caller_slot, first_slot(loop), weave_round_slices(round));
    int slice = weave_slices_enter(&loop->range.slices, round, home);
    if (slice == WEAVE_NO_SLICE)
        return false;
    take_part(self, loop, (ticket){.round = round}, home, slice, poller, polled);
    return true;
}

/* Takes part in a loop, unless it is too late for that. */
static inline bool join(weave_thread *self, weave_loop *loop, ticket seen, weave_poller *poller,
                        weave_loop *polled) {
    return seen.round ? join_wide(self, loop, seen.round, poller, polled)
                      : join_narrow(self, loop, seen.gate, poller, polled);
}

bool weave_help_any_loop(weave_thread *self) {
    ticket seen;
    for (uint64_t rest = offered_loops(); rest; rest &= rest - 1) {
        weave_loop *loop = lowest(rest);
        if (is_open(loop, &seen) && admits(loop, self->slot) && join(self, loop, seen, NULL, NULL))
            return true;
    }
    return false;
}

bool weave_help_kernel_of(weave_thread *self, const void *host, bool *others) {
    ticket seen;
    for (uint64_t rest = offered_loops(); rest; rest &= rest - 1) {
        weave_loop *loop = lowest(rest);
        if (!is_open(loop, &seen) || !admits(loop, self->slot))
            continue;
        if (atomic_load_explicit(&loop->host, memory_order_relaxed) != host)
            *others = true;
        else if (join(self, loop, seen, NULL, NULL))
            return true;
    }
    return false;
}

bool weave_any_loop_admits(int slot) {
    ticket seen;
    for (uint64_t rest = offered_loops(); rest; rest &= rest - 1)
        if (is_open(lowest(rest), &seen) && admits(lowest(rest), slot))
            return true;
    return false;
}

bool weave_any_loop_lasts(uint32_t seen[WEAVE_LOOPS]) {
    bool lasts = false;
    ticket now;
    for (uint64_t rest = offered_loops(); rest; rest &= rest - 1) {
        weave_loop *loop = lowest(rest);
        if (is_open(loop, &now)) {
            lasts |= seen[loop - loops] == identity_of(now.gate);
            seen[loop - loops] = identity_of(now.gate);
        }
    }
    return lasts;
}

/* ---- Callers ---- */

static weave_loop *take_descriptor(void) {
    uint64_t used = atomic_load_explicit(&in_use, memory_order_relaxed);
    while (~used)
        /* Pairs with the release in return_descriptor. */
        if (atomic_compare_exchange_weak_explicit(&in_use, &used, used | (used + 1),
                                                  memory_order_acquire, memory_order_relaxed))
            return lowest(~used);
    return NULL;
}

static void return_descriptor(weave_loop *loop) {
    /* Pairs with the acquire in take_descriptor. */
    atomic_fetch_and_explicit(&in_use, ~bit_of(loop), memory_order_release);
}

/* Loops repeat, and memory that is not written stays in the helpers' caches. */
static inline void update(void *stored, const void *value, size_t size) {
    if (memcmp(stored, value, size) != 0)
        memcpy(stored, value, size);
}

/* The most of `threads` that a wide loop gains from. One more must take more off the others than it
 * costs them, and must be awake or have time to wake. */
static int64_t count_wide_sharers(int64_t threads, double total_ns) {
    int64_t most = MOST_NARROW_SLICES;
    while (most < threads && (double)(most * most * SHARER_NS) < total_ns)
        most += most / 8 + 1;
    most = weave_min(most, threads);
    double in_time =
        2 * weave_count_awake(weave_cores()) + MOST_NARROW_SLICES + total_ns / URGENT_SHARE_NS;
    return in_time < (double)most ? (int64_t)in_time : most;
}

/* Enough threads for each to have a chunk that is worth taking. */
static int count_sharers(const weave_request *request) {
    int64_t sharers = weave_min(request->threads, weave_cores());
    if (request->index_ns > 0) {
        double total_ns = request->index_ns * (double)(request->stop - request->start);
        double chunks = total_ns / (double)request->min_chunk_ns;
        sharers = chunks < (double)sharers ? (int64_t)chunks : sharers;
        if (sharers > MOST_NARROW_SLICES)
            sharers = count_wide_sharers(sharers, total_ns);
    }
    return (int)weave_min(weave_max(sharers, 2), request->stop - request->start);
}

static void describe(weave_loop *loop, weave_thread *self, const weave_request *request,
                     const weave_callee *callee) {
    int sharers = count_sharers(request);
    weave_cut cut = weave_cut_range(request->start, request->stop, callee->grain, sharers,
                                    request->min_chunk_ns);
    update(&loop->range.cut, &cut, sizeof cut);
    if (weave_range_status(&loop->range))
        atomic_store_explicit(&loop->range.status, 0, memory_order_relaxed);

    weave_team team = weave_choose_team(self, request->threads);
    loop_terms terms;
    memset(&terms, 0, sizeof terms); /* the padding is compared too */
    terms.callee = *callee;
    terms.context.loops = self->context.loops | bit_of(loop);
    terms.context.scope = self->context.scope;
    terms.context.team = team;
    terms.context.cap = self->context.cap;
    terms.float_mode = weave_float_mode();
    terms.caller_slot = self->slot;
    /* With the pool to itself, a small loop keeps out the workers that it has no slice for. */
    bool alone = self->slot < 0 && loop == loops && !weave_pool_blocked();
    terms.wanted = alone ? (int)weave_min(sharers - 1, team.fitting) : team.fitting;
    update(&loop->terms, &terms, sizeof terms);

    loop->index_ns = (float)request->index_ns;
    loop->began_path_ns = weave_profiling() ? weave_private_path() : 0;
    atomic_store_explicit(&loop->path_ns, 0, memory_order_relaxed);
    atomic_store_explicit(&loop->outer_loops, self->context.loops, memory_order_relaxed);
    atomic_store_explicit(&loop->host, request->kernel ? weave_thread_key() : NULL,
                          memory_order_relaxed);
    atomic_store_explicit(&loop->admitted, team.first | (uint32_t)terms.wanted << 16,
                          memory_order_relaxed);
}

static void describe_wide(weave_loop *loop) {
    const weave_cut *cut = &loop->range.cut;
    float shares = loop->index_ns * (float)cut->count / URGENT_SHARE_NS;
    int urgent = shares < (float)loop->terms.wanted ? (int)shares : loop->terms.wanted;
    atomic_store_explicit(&loop->urgent_slots, urgent, memory_order_relaxed);
    atomic_store_explicit(&loop->caller_slot, loop->terms.caller_slot, memory_order_relaxed);
    loop->most_slices = (int)weave_max(loop->most_slices, cut->slices);
}

static void clear_tags(weave_loop *loop) {
    weave_slices_clear_tags(&loop->range.slices,
                            (int)weave_max(loop->most_slices, MOST_NARROW_SLICES));
}

static ticket publish(weave_loop *loop, uint64_t outer_loops) {
    uint32_t gate = atomic_load_explicit(&loop->gate, memory_order_relaxed);
    uint16_t generation = (uint16_t)((gate >> GATE_GENERATION_SHIFT) + 1);
    if (generation == 0) /* the tags come round again: no old one may pass for a new one */
        clear_tags(loop);
    ticket made = {.gate = (uint32_t)generation << GATE_GENERATION_SHIFT | GATE_OPEN};
    bool wide = loop->range.cut.slices > MOST_NARROW_SLICES;
    if (wide) {
        describe_wide(loop);
        made.gate |= GATE_WIDE | 1;
    }
    /* Pairs with read_gate and enter: it hands over the description, and the body's inputs. */
    atomic_store_explicit(&loop->gate, made.gate, memory_order_release);
    if (wide)
        made.round = weave_slices_open(&loop->range.slices, loop->range.cut.slices);
    /* See weave_offers; sleeping_callers plays the part of the workers' bits. */
    atomic_fetch_or_explicit(&weave_offered.loops, bit_of(loop), memory_order_seq_cst);

    const weave_team *team = &loop->terms.context.team;
    if (wide)
        spread_wake(loop, made.round, 1);
    else
        weave_pool_wake(team->first, loop->terms.wanted, 1);
    if (team->fitting < team->size)
        weave_alert_monitor();
    uint64_t idle = outer_loops & atomic_load_explicit(&sleeping_callers, memory_order_seq_cst);
    if (idle) {
        /* Pairs with the exchange in sleep_at_gate. */
        atomic_fetch_and_explicit(&lowest(idle)->gate, ~GATE_SLEEPER, memory_order_seq_cst);
        weave_private_futex_wake(&lowest(idle)->gate, 1);
    }
    return made;
}

/* An open loop that is nested in `outer`, and its ticket; or NULL. */
static weave_loop *find_nested(weave_loop *outer, ticket *seen) {
    for (uint64_t rest = offered_loops(); rest; rest &= rest - 1) {
        weave_loop *loop = lowest(rest);
        if (is_open(loop, seen) &&
            atomic_load_explicit(&loop->outer_loops, memory_order_relaxed) & bit_of(outer))
            return loop;
    }
    return NULL;
}

static void sleep_at_gate(weave_thread *self, weave_loop *loop, bool helping, int64_t timeout_ns) {
    /* The last helper sees the flag, or we see that it has left. Likewise, as in weave_offers, a
     * nested loop's caller sees our bit and clears the flag, or we see its loop. */
    uint32_t gate = atomic_fetch_or_explicit(&loop->gate, GATE_SLEEPER, memory_order_seq_cst);
    if (helping)
        atomic_fetch_or_explicit(&sleeping_callers, bit_of(loop), memory_order_seq_cst);
    ticket unused;
    if (gate & GATE_HELPERS && !(helping && find_nested(loop, &unused)))
        weave_pool_sleep(self, &loop->gate, gate | GATE_SLEEPER, timeout_ns);
    atomic_fetch_and_explicit(&sleeping_callers, ~bit_of(loop), memory_order_relaxed);
}

/* Waits for the helpers that are inside, and meanwhile helps only with loops nested in this one:
 * those must finish first in any case. */
static void wait_for_helpers(weave_thread *self, weave_loop *loop, weave_poller *poller) {
    weave_span span;
    weave_span_begin(&span, WEAVE_SPAN_WAIT, "join", NULL);
    weave_spin spin = {.patient = true}; /* the last chunks of a loop are short */
    while (read_gate(loop) & GATE_HELPERS) {
        bool failed = weave_range_status(&loop->range) != 0;
        bool helping = !failed && weave_has_headroom(self);
        ticket seen;
        weave_loop *nested = helping ? find_nested(loop, &seen) : NULL;
        if (nested && join(self, nested, seen, poller, loop)) {
            spin = (weave_spin){.patient = true};
        } else if (!weave_private_spin(&spin)) {
            bool polling = poller->poll && !failed;
            sleep_at_gate(self, loop, helping, polling ? WEAVE_POLL_NS : WEAVE_FOREVER);
            if (polling)
                weave_range_fail(&loop->range, weave_poll_if_due(poller, weave_rough_ns()));
        }
    }
    weave_span_end(&span);
}

bool weave_share_loop(weave_thread *self, weave_request *request, weave_participant *participant,
                      weave_poller *poller) {
    weave_offer_frames();
    weave_loop *loop = take_descriptor();
    if (!loop)
        return false;
    weave_claim_for_pool(request->kernel ? WEAVE_CLAIM_KERNEL : WEAVE_CLAIM_OTHER);
    describe(loop, self, request, participant->callee);
    weave_context own_context = self->context;
    ticket made = publish(loop, own_context.loops);
    weave_pass pass = {
        .range = &loop->range,
        .participant = participant,
        .tag = (uint16_t)(made.gate >> GATE_GENERATION_SHIFT),
        .index_ns = (float)request->index_ns,
        .poller = poller,
        .polled = &loop->range,
        .on_slow_chunk = widen_to_the_cores,
    };
    self->context = loop->terms.context;
    self->entered_loops |= bit_of(loop);
    int64_t began = pass.now = weave_rough_ns();
    if (!made.round)
        weave_run_chunks(&pass);
    else if (weave_run_wide_chunks(&pass, made.round,
                                   weave_slices_enter(&loop->range.slices, made.round, 0)))
        leave(loop, true);
    request->own_ns = pass.now - began;

    atomic_fetch_and_explicit(&weave_offered.loops, ~bit_of(loop), memory_order_relaxed);
    /* Pairs with the exchange in leave. */
    if (atomic_fetch_and_explicit(&loop->gate, ~GATE_OPEN, memory_order_acquire) & GATE_HELPERS)
        wait_for_helpers(self, loop, poller);
    request->wait_ns = weave_rough_ns() - pass.now;
    request->status = weave_range_status(&loop->range);
    participant->path_ns =
        weave_max(participant->path_ns, atomic_load_explicit(&loop->path_ns, memory_order_relaxed));
    self->entered_loops &= ~bit_of(loop);
    self->context = own_context;
    return_descriptor(loop);
    return true;
}

/* ---- The monitor, and fork ---- */

bool weave_widen_stale_loops(uint32_t seen[WEAVE_LOOPS]) {
    uint64_t offered = offered_loops();
    for (uint64_t rest = offered; rest; rest &= rest - 1) {
        weave_loop *loop = lowest(rest);
        uint32_t gate = read_gate(loop), identity = identity_of(gate);
        if (seen[loop - loops] == identity && enter(loop, gate)) {
            widen(loop, loop->terms.context.team.size);
            leave(loop, false);
        }
        seen[loop - loops] = identity;
    }
    return offered != 0;
}

void weave_loops_after_fork(uint64_t kept) {
    uint64_t used = atomic_load_explicit(&in_use, memory_order_relaxed);
    for (uint64_t rest = used; rest; rest &= rest - 1) {
        weave_loop *loop = lowest(rest);
        /* A thread that forked inside a body may yet return into the loop. It stops there. */
        atomic_store_explicit(&loop->range.status, WEAVE_FORKED, memory_order_relaxed);
        atomic_fetch_and_explicit(&loop->gate, ~0u << GATE_GENERATION_SHIFT, memory_order_relaxed);
        clear_tags(loop); /* it may have been in the middle of publish */
        weave_slices_after_fork(&loop->range.slices);
    }
    atomic_store_explicit(&in_use, kept, memory_order_relaxed);
    atomic_store_explicit(&sleeping_callers, 0, memory_order_relaxed);
}
