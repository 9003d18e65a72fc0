/* The threads that serve a team: how they find members to run, sleep and are woken.
 *
 * Whoever offers a member sets its bit and then looks for sleepers. A thread that goes to sleep
 * sets its own bit and then looks for members. Those accesses, and the ones to `everyone`, are
 * seq_cst, so that one side sees the other. Claiming a bit also acquires the region that was
 * published with it. A late thread therefore needs no generation count: whatever it manages to
 * claim belongs to the current region. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "openmp/team.h"

/* Each thread that is woken wakes this many more, so the leader's cost does not grow. */
#define WAKE_FAN_OUT 2
/* A thread that is kept busy never spins for long, so it also looks around between members. */
#define LOOK_AROUND_NS 500000
#define PLACEMENT_ROUNDS 64
#define SHORTEST_REST_NS 500000
#define LONGEST_REST_NS 64000000
#define REST_GROWTH 4
/* Each such time without losing the core halves the next rest. */
#define CALM_SPELL_NS 8000000

static uint64_t read_bits(_Atomic uint64_t *bits) {
    return atomic_load_explicit(bits, memory_order_seq_cst);
}

static void set_bits(_Atomic uint64_t *bits, uint64_t mask) {
    atomic_fetch_or_explicit(bits, mask, memory_order_seq_cst);
}

static uint64_t bit_of(int number) {
    return (uint64_t)1 << number % 64;
}

/* Returns whether it was this call that cleared the bit. */
static bool take_bit(_Atomic uint64_t *bits, int number) {
    uint64_t bit = bit_of(number);
    return (read_bits(bits) & bit) &&
           (atomic_fetch_and_explicit(bits, ~bit, memory_order_seq_cst) & bit);
}

/* The bits of one word that stand for the numbers from 1 to `end` - 1. */
static uint64_t bits_below(int end, int word) {
    uint64_t bits = end >= 64 * (word + 1) ? UINT64_MAX : end > 64 * word ? bit_of(end) - 1 : 0;
    return word ? bits : bits & ~(uint64_t)1;
}

static int size_of(team *team) {
    return atomic_load_explicit(&team->size, memory_order_seq_cst);
}

static bool needs_everyone(team *team) {
    return atomic_load_explicit(&team->everyone, memory_order_seq_cst);
}

/* Threads below this number claim open members. More than there are cores would only get in one
 * another's way. */
static int claimers(team *team) {
    return needs_everyone(team) ? size_of(team) : (int)smaller(size_of(team), settings.cores);
}

int crew_count_open(team *team) {
    int count = 0;
    for (int word = 0; 64 * word < size_of(team); word++)
        count += __builtin_popcountll(read_bits(&team->seats[word].open));
    return count;
}

int crew_count_expected(team *team) {
    int count = claimers(team);
    for (int word = 0, end = count; 64 * word < end && !needs_everyone(team); word++)
        count -=
            __builtin_popcountll(read_bits(&team->seats[word].resting) & bits_below(end, word));
    return count;
}

int crew_claim_open(team *team) {
    for (int word = 0; 64 * word < size_of(team); word++)
        /* From the top, as the low members are the likeliest to be taken by their own threads. */
        for (uint64_t open; (open = read_bits(&team->seats[word].open));) {
            int number = 64 * word + 63 - __builtin_clzll(open);
            if (take_bit(&team->seats[word].open, number))
                return number;
        }
    return NOBODY;
}

int crew_claim(team *team, int thread) {
    seats *seats = &team->seats[thread / 64];
    if (take_bit(&seats->reserved, thread))
        return thread;
    if (thread >= claimers(team))
        return NOBODY;
    /* Its own member first, whose data is likely to be in this core's cache. */
    return take_bit(&seats->open, thread) ? thread : crew_claim_open(team);
}

/* ---- Waking ---- */

static bool wake(team *team, int number) {
    if (!take_bit(&team->seats[number / 64].asleep, number))
        return false;
    _Atomic uint32_t *woken = &team->members[number]->woken;
    /* Pairs with the exchange in await_wake. */
    atomic_store_explicit(woken, 1, memory_order_release);
    weave_private_futex_wake(woken, 1);
    return true;
}

/* The sleepers of one word for whom there is work. */
static uint64_t wanted_sleepers(team *team, int word) {
    seats *seats = &team->seats[word];
    uint64_t asleep = read_bits(&seats->asleep);
    if (!asleep)
        return 0;
    uint64_t wanted = read_bits(&seats->reserved);
    if (crew_count_open(team)) {
        uint64_t excused = needs_everyone(team) ? 0 : read_bits(&seats->resting);
        wanted |= bits_below(claimers(team), word) & ~excused;
    }
    return asleep & wanted;
}

static void recruit(team *team) {
    int left = WAKE_FAN_OUT;
    for (int word = 0; left && 64 * word < size_of(team); word++)
        for (uint64_t wanted; left && (wanted = wanted_sleepers(team, word));)
            left -= wake(team, 64 * word + __builtin_ctzll(wanted));
}

void crew_call_everyone(team *team) {
    atomic_store_explicit(&team->everyone, true, memory_order_seq_cst);
    recruit(team);
}

/* Members may be left without a thread, and may be waited for in a way that we cannot see. */
static void insure(team *team) {
    if (!needs_everyone(team) && !watchdog_alert())
        crew_call_everyone(team);
}

static _Atomic uint64_t *offers(team *team, int word) {
    return team->setting.claiming ? &team->seats[word].open : &team->seats[word].reserved;
}

void crew_offer_all(team *team) {
    int size = team->setting.size;
    placement_note(team->members[0]);
    uint64_t asleep = 0, resting = 0;
    for (int word = 0; 64 * word < size; word++) {
        atomic_store_explicit(offers(team, word), bits_below(size, word), memory_order_seq_cst);
        asleep |= read_bits(&team->seats[word].asleep);
        resting |= read_bits(&team->seats[word].resting);
    }
    if (asleep)
        recruit(team);
    if (resting || size > settings.cores)
        insure(team);
}

void crew_offer(team *team, int number) {
    set_bits(offers(team, number / 64), bit_of(number));
}

/* ---- A thread's life ---- */

typedef struct hand {
    team *team;
    seats *seats;
    int number;
    uint64_t moved_ns, looked_ns, rest_ns, rest_until_ns;
} hand;

static bool is_disbanded(team *team) {
    return atomic_load_explicit(&team->disbanded, memory_order_seq_cst);
}

/* A thread that shares its core holds its team up whenever it is preempted with a member in hand.
 * It stays away for a while, and for longer if the core is still wanted on its return. */
static void plan_rest(hand *self) {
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
static bool await_wake(hand *self, uint64_t rest_until_ns) {
    _Atomic uint32_t *woken = &self->team->members[self->number]->woken;
    /* Pairs with the store in wake. */
    while (!atomic_exchange_explicit(woken, 0, memory_order_acquire)) {
        uint64_t now = rest_until_ns ? weave_private_now_ns() : 0;
        if (rest_until_ns && now >= rest_until_ns && take_bit(&self->seats->asleep, self->number))
            return true;
        weave_private_futex_wait(
            woken, 0, now < rest_until_ns ? (int64_t)(rest_until_ns - now) : WEAVE_FOREVER);
    }
    return false;
}

/* Returns as await_wake does. */
static bool go_to_sleep(hand *self) {
    team *team = self->team;
    uint64_t bit = bit_of(self->number);
    bool resting = weave_private_now_ns() < self->rest_until_ns;
    if (resting)
        set_bits(&self->seats->resting, bit);
    set_bits(&self->seats->asleep, bit);
    if (resting)
        insure(team);
    bool wanted = (wanted_sleepers(team, self->number / 64) & bit) || is_disbanded(team);
    bool rested = false;
    if (!wanted || !take_bit(&self->seats->asleep, self->number)) {
        weave_span span;
        weave_span_begin(&span, WEAVE_SPAN_SLEEP, "sleep", NULL);
        rested = await_wake(self, resting ? self->rest_until_ns : 0);
        weave_span_end(&span);
    }
    if (resting)
        take_bit(&self->seats->resting, self->number);
    recruit(team);
    return rested;
}

/* Returns whether the thread should make way. */
static bool look_around(hand *self) {
    uint64_t now = weave_private_now_ns();
    if (now - self->looked_ns < LOOK_AROUND_NS || needs_everyone(self->team))
        return false;
    self->looked_ns = now;
    return now < self->rest_until_ns || core_is_wanted(now, false);
}

static void sleep_until_useful(hand *self) {
    team *team = self->team;
    for (;;) {
        uint64_t regions = atomic_load_explicit(&team->regions, memory_order_relaxed);
        if (!go_to_sleep(self))
            return;
        /* A rest has ended. If the program has gone serial meanwhile, it will wake us. */
        if (regions == atomic_load_explicit(&team->regions, memory_order_relaxed))
            continue;
        /* Better to lose the core again now than with a member in hand. */
        placement_adjust(team, self->number, &self->moved_ns);
        if (!core_is_wanted(weave_private_now_ns(), false))
            return;
        plan_rest(self);
    }
}

static void *serve(void *argument) {
    member *own = argument;
    team *team = own->team;
    hand self = {.team = team, .seats = &team->seats[own->number / 64], .number = own->number};
    char name[16];
    snprintf(name, sizeof name, "weave-omp-%d", self.number % 10000);
    pthread_setname_np(pthread_self(), name);

    for (patience patience = {0}; !is_disbanded(team);) {
        /* At each start, and then now and again: this is too dear for every turn of a spin. */
        if (patience.rounds % PLACEMENT_ROUNDS == 0)
            placement_adjust(team, self.number, &self.moved_ns);
        int number = crew_claim(team, self.number);
        if (number != NOBODY) {
            team_run_member(team, number);
            turns_finish(team);
            patience = (struct patience){.displaced = look_around(&self)};
            if (!patience.displaced)
                continue;
        } else if (self.number < claimers(team) &&
                   keep_spinning(&patience,
                                 size_of(team) > settings.cores && needs_everyone(team))) {
            continue;
        }
        if (patience.displaced)
            plan_rest(&self);
        sleep_until_useful(&self);
        patience = (struct patience){0};
    }
    turns_free_stacks();
    roster_drop_team(team);
    return NULL;
}

int crew_grow(team *team, int size) {
    while (team->threads < size && !team->cannot_grow) {
        member *added = roster_add_member(team, team->threads);
        atomic_fetch_add_explicit(&team->owners, 1, memory_order_relaxed);
        int error = weave_private_thread_start(serve, added, settings.stack_bytes);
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

void crew_disband(team *team) {
    if (team->threads == 1)
        return;
    watchdog_remove(team);
    atomic_store_explicit(&team->disbanded, true, memory_order_seq_cst);
    for (int number = 1; number < team->threads; number++)
        wake(team, number);
}
