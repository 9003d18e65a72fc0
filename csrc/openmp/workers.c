#include "openmp/workers.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "openmp/elf_object.h"
#include "openmp/fibers.h"
#include "openmp/member.h"
#include "openmp/placement.h"
#include "openmp/slots.h"
#include "openmp/team_memory.h"
#include "openmp/watchdog.h"
#include "scheduler/guest.h"
#include "scheduler/profile.h"

#define PLACEMENT_ROUNDS 64
#define SHORTEST_REST_NS 500000
#define LONGEST_REST_NS 64000000
#define REST_GROWTH 4
/* Each such time without losing the core halves the next rest. */
#define CALM_SPELL_NS 8000000
/* For this many regions after a kernel, another is expected. */
#define KERNEL_EXPECTED_REGIONS 64
/* Regions that follow one another sooner leave no time for any. */
#define ROUNDS_BEFORE_VISITS 8

typedef struct worker {
    team *team;
    slots *slots;
    int number;
    uint64_t rest_ns, rest_until_ns;
    lookout lookout;
    placement placement;
    weave_guest guest;
} worker;

static bool is_stopping(team *team) {
    return atomic_load_explicit(&team->stopping, memory_order_seq_cst);
}

/* A thread that shares its core holds its team up whenever it is preempted with a member running.
 * It stays away for a while, and for longer if the core is still wanted on its return. */
static void plan_rest(worker *self) {
    uint64_t now = weave_private_now_ns();
    if (now < self->rest_until_ns)
        return;
    uint64_t calm_spells = smaller((now - self->rest_until_ns) / CALM_SPELL_NS, 63);
    self->rest_ns = smaller(REST_GROWTH * self->rest_ns >> calm_spells, LONGEST_REST_NS);
    if (self->rest_ns < SHORTEST_REST_NS)
        self->rest_ns = SHORTEST_REST_NS;
    self->rest_until_ns = now + self->rest_ns;
}

/* Returns whether it was the end of the rest that woke the thread. */
static bool await_wake(worker *self, uint64_t rest_until_ns) {
    _Atomic uint32_t *woken = &self->team->members[self->number]->woken;
    /* Pairs with the store in slots_wake. */
    while (!atomic_exchange_explicit(woken, 0, memory_order_acquire)) {
        uint64_t now = rest_until_ns ? weave_private_now_ns() : 0;
        if (rest_until_ns && now >= rest_until_ns && take_bit(&self->slots->asleep, self->number))
            return true;
        weave_private_futex_wait(
            woken, 0, now < rest_until_ns ? (int64_t)(rest_until_ns - now) : WEAVE_FOREVER);
    }
    return false;
}

/* Returns as await_wake does. */
static bool go_to_sleep(worker *self) {
    team *team = self->team;
    uint64_t bit = bit_of(self->number);
    bool resting = weave_private_now_ns() < self->rest_until_ns;
    if (resting)
        set_bits(&self->slots->resting, bit);
    set_bits(&self->slots->asleep, bit);
    if (resting)
        watchdog_cover(team);
    bool wanted = (slots_wanted_sleepers(team, self->number / 64) & bit) || is_stopping(team);
    bool rested = false;
    if (!wanted || !take_bit(&self->slots->asleep, self->number)) {
        weave_span span;
        weave_span_begin(&span, WEAVE_SPAN_SLEEP, "sleep", NULL);
        rested = await_wake(self, resting ? self->rest_until_ns : 0);
        weave_span_end(&span);
    }
    if (resting)
        take_bit(&self->slots->resting, self->number);
    slots_wake_some(team);
    return rested;
}

/* A thread that is kept busy never spins for long, so it also looks around between members.
 * Returns whether it should make way. */
static bool look_around(worker *self) {
    uint64_t now = weave_private_now_ns();
    if (needs_everyone(self->team)) {
        if (size_of(self->team) <= settings.cores)
            look_for_rivals(&self->lookout, now);
        return false;
    }
    if (now - self->lookout.looked_ns < BETWEEN_LOOKS_NS)
        return false;
    self->lookout.looked_ns = now;
    return now < self->rest_until_ns || core_is_wanted(now, false);
}

static void sleep_until_useful(worker *self) {
    team *team = self->team;
    for (;;) {
        uint64_t regions = atomic_load_explicit(&team->regions, memory_order_relaxed);
        if (!go_to_sleep(self))
            return;
        /* A rest has ended. If the program has gone serial meanwhile, it will wake us. */
        if (regions == atomic_load_explicit(&team->regions, memory_order_relaxed))
            continue;
        /* Better to lose the core again now than with a member running. */
        placement_adjust(team, self->number, &self->placement);
        if (!core_is_wanted(weave_private_now_ns(), false))
            return;
        plan_rest(self);
    }
}

static bool kernel_is_expected(team *team) {
    uint64_t latest = atomic_load_explicit(&team->after_kernel, memory_order_relaxed);
    return latest && atomic_load_explicit(&team->regions, memory_order_relaxed) - latest <
                         KERNEL_EXPECTED_REGIONS;
}

static void leave_pool(worker *self) {
    if (WEAVE_UNLIKELY(self->guest.has_slot))
        weave_private_guest_leave(&self->guest);
}

/* One turn of the wait for a member. Returns false when it is time to sleep. */
static bool stay_awake(worker *self, backoff *backoff) {
    team *team = self->team;
    if (self->number >= slots_claim_limit(team) ||
        !keep_spinning(backoff, size_of(team) > settings.cores && needs_everyone(team)))
        return false;
    if (backoff->rounds < ROUNDS_BEFORE_VISITS && !self->guest.has_slot)
        return true;
    weave_visit visit = weave_private_guest_visit(&self->guest, kernel_is_expected(team));
    if (visit != WEAVE_VISIT_HELPED)
        return visit == WEAVE_VISIT_IDLE;
    *backoff = (struct backoff){.displaced = look_around(self)};
    return !backoff->displaced;
}

static void *serve(void *argument) {
    member *own = argument;
    team *team = own->team;
    worker self = {.team = team, .slots = &team->slots[own->number / 64], .number = own->number};
    self.guest = (weave_guest){.host = team->host, .slot = self.number - 1};
    char name[16];
    snprintf(name, sizeof name, "weave-omp-%d", self.number % 10000);
    pthread_setname_np(pthread_self(), name);
    placement_take_seat(own);

    for (backoff backoff = {0}; !is_stopping(team);) {
        /* At each start, and then now and again: this is too dear for every turn of a spin. */
        if (backoff.rounds % PLACEMENT_ROUNDS == 0)
            placement_adjust(team, self.number, &self.placement);
        int number = slots_claim(team, self.number);
        if (number != NOBODY) {
            leave_pool(&self);
            if (number == self.number)
                placement_begin(own, &self.placement);
            if (WEAVE_UNLIKELY(self.placement.site) && self.placement.paired)
                watchdog_alert();
            member_run(team, number);
            placement_end(own, &self.placement);
            fibers_finish(team);
            backoff = (struct backoff){.displaced = look_around(&self),
                                       .insistent = self.placement.suspect};
            if (!backoff.displaced)
                continue;
        } else if (stay_awake(&self, &backoff)) {
            continue;
        }
        leave_pool(&self);
        if (backoff.displaced)
            plan_rest(&self);
        sleep_until_useful(&self);
        backoff = (struct backoff){0};
    }
    leave_pool(&self);
    fibers_free();
    team_release(team);
    return NULL;
}

static int start_thread(member *own) {
    size_t stack = settings_stack_bytes(), data = elf_thread_local_bytes();
    int error = weave_private_thread_start(serve, own, stack + data);
    /* The main thread's limit may be more than can be mapped. */
    if (error && stack == settings.default_stack_bytes && stack > USUAL_STACK)
        error = weave_private_thread_start(serve, own, USUAL_STACK + data);
    return error;
}

int workers_start(team *team, int size) {
    if (team->threads == 1) {
        team->host = weave_private_host();
        placement_take_seat(team->members[0]);
    }
    while (team->threads < size && !team->cannot_grow) {
        member *added = team_add_member(team, team->threads);
        atomic_fetch_add_explicit(&team->owners, 1, memory_order_relaxed);
        int error = start_thread(added);
        if (error) {
            warn("cannot start an OpenMP thread (%s): going on with teams of %d", strerror(error),
                 team->threads);
            atomic_fetch_sub_explicit(&team->owners, 1, memory_order_relaxed);
            free(added);
            team->cannot_grow = true;
        } else if (++team->threads == 2) {
            watchdog_add(team);
        }
    }
    return (int)smaller(size, team->threads);
}

void workers_stop(team *team) {
    if (team->threads == 1)
        return;
    watchdog_remove(team);
    atomic_store_explicit(&team->stopping, true, memory_order_seq_cst);
    for (int number = 1; number < team->threads; number++)
        slots_wake(team, number);
}
