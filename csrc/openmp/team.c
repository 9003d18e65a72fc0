/* A parallel region, from its start to its join.
 *
 * A member whose body has ended leaves at once, so that its thread can claim another. But tasks
 * may turn up later, and then it should help. So the region's first task asks every member to
 * stay, and recalls those that have left. Both sides swap a mark into `departure`, and whichever
 * comes second sees the other's. */
#include "openmp/team.h"

#include <limits.h>
#include <string.h>

#include "openmp/workshare.h"

/* The units of `unfinished`, which as a rule leaves the leader's body out. Its accesses are seq_cst
 * (see `bell`), and hand all that a member wrote to the leader. */
#define BODY ((uint64_t)1)
#define HELPER ((uint64_t)1 << 32)

_Static_assert(offsetof(team, seats[1]) == 64, "the first seats share a line with the function");
_Static_assert(sizeof(region_setting) == 56, "settings are compared as bytes, so have no padding");

static uint64_t stay_mark(team *team) {
    return 2 * atomic_load_explicit(&team->regions, memory_order_relaxed);
}

static uint64_t left_mark(team *team) {
    return stay_mark(team) + 1;
}

/* ---- Members ---- */

static void begin_member(member *self) {
    team *team = self->team;
    self->size = team->setting.size;
    self->task = &self->implicit;
    self->implicit.controls = team->setting.controls;
    self->barriers = self->singles = self->static_chunks = 0;
    self->share = team->setting.starts_in_share
                      ? atomic_load_explicit(&team->oldest_share, memory_order_relaxed)
                      : NULL;
}

/* Returns whether the member has been asked to stay. */
static bool end_body(member *self, uint64_t left) {
    task_await_descendants(self);
    /* Pairs with team_begin_tasking. */
    return atomic_exchange_explicit(&self->departure, left, memory_order_acq_rel) == left - 1;
}

static void count_unfinished(team *team, uint64_t change) {
    uint64_t now = atomic_fetch_add_explicit(&team->unfinished, change, memory_order_seq_cst);
    if ((now + change) % HELPER == 0)
        bell_ring(&team->bell);
}

static void help_while_bodies_run(member *self) {
    for (task_search search = {0};
         atomic_load_explicit(&self->team->unfinished, memory_order_seq_cst) % HELPER;)
        task_help_or_wait(self, &search);
}

void team_run_member(team *team, int number) {
    member *self = team->members[number], *outer = running_member;
    running_member = self;
    if (WEAVE_UNLIKELY(weave_float_mode() != team->setting.float_mode))
        weave_set_float_mode(team->setting.float_mode);
    bool helping = self->recalled;
    if (helping) {
        self->recalled = false;
    } else {
        uint64_t left = left_mark(team);
        weave_span span;
        weave_span_begin(&span, WEAVE_SPAN_REGION, NULL, team->function);
        begin_member(self);
        team->function(team->data);
        weave_span_end(&span);
        if ((helping = end_body(self, left)))
            count_unfinished(team, HELPER - BODY);
    }
    if (helping)
        help_while_bodies_run(self);
    running_member = outer;
    count_unfinished(team, helping ? -HELPER : -BODY);
}

void team_begin_tasking(member *self) {
    team *team = self->team;
    /* Pairs with task_help_or_wait: see `bell`. */
    if (atomic_exchange_explicit(&team->tasking, true, memory_order_seq_cst) || self->size == 1)
        return;
    /* Helpers must know when the leader's body ends, so from here on it is counted too. */
    count_unfinished(team, BODY);
    for (int number = 0; number < self->size; number++) {
        member *other = team->members[number];
        /* Pairs with end_body. */
        if (atomic_exchange_explicit(&other->departure, stay_mark(team), memory_order_acq_rel) ==
            left_mark(team)) {
            other->recalled = true;
            count_unfinished(team, number ? HELPER : HELPER - BODY);
            crew_offer(team, number);
        }
    }
    crew_call_everyone(team);
    bell_ring(&team->bell);
}

/* ---- The leader ---- */

/* Takes up to `wanted` threads from what OMP_THREAD_LIMIT leaves, and returns how many. */
static int take_extra_threads(_Atomic int *in_use, int wanted) {
    int seen = atomic_load_explicit(in_use, memory_order_relaxed), granted;
    do
        granted = (int)smaller(wanted, settings.thread_limit - 1 - seen);
    while (!atomic_compare_exchange_weak_explicit(in_use, &seen, seen + granted,
                                                  memory_order_relaxed, memory_order_relaxed));
    return granted;
}

static void return_extra_threads(team *team, int count) {
    if (WEAVE_UNLIKELY(settings.thread_limit != INT_MAX))
        atomic_fetch_sub_explicit(team->extra_threads, count, memory_order_relaxed);
}

static int choose_size(member *parent, unsigned asked) {
    const task_controls *controls = &parent->task->controls;
    if (asked == 1 || parent->team->setting.active_level >= controls->max_active_levels)
        return 1;
    int size = asked ? (int)smaller(asked, WEAVE_MAX_THREADS) : controls->threads;
    if (controls->dynamic)
        size = (int)smaller(size, settings.cores);
    if (WEAVE_UNLIKELY(settings.thread_limit != INT_MAX))
        size = 1 + take_extra_threads(parent->team->extra_threads, size - 1);
    return size;
}

team *team_prepare(unsigned threads_asked) {
    member *parent = current_member();
    int size = choose_size(parent, threads_asked);
    team *team = roster_take(size > 1);
    team->extra_threads = parent->team->extra_threads;
    if (WEAVE_UNLIKELY(size > team->threads)) {
        int possible = crew_grow(team, size);
        return_extra_threads(team, size - possible);
        size = possible;
    }
    team->members[0]->size = size;
    return team;
}

static void describe_region(team *team, team_mode mode, uintptr_t *reductions) {
    member *parent = running_member;
    int size = team->members[0]->size;
    region_setting setting = {
        .parent = parent,
        .reductions = reductions,
        .controls = parent->task->controls,
        .size = size,
        .level = parent->team->setting.level + 1,
        .active_level = parent->team->setting.active_level + (size > 1),
        .float_mode = weave_float_mode(),
        .claiming = mode != MODE_STRICT,
        .takes_turns = mode == MODE_TURNS && parent->team->setting.active_level == 0,
        .starts_in_share = atomic_load_explicit(&team->oldest_share, memory_order_relaxed) != NULL,
    };
    if (setting.level < LISTED_LEVELS && settings.threads_at_level[setting.level])
        setting.controls.threads = settings.threads_at_level[setting.level];
    if (memcmp(&setting, &team->setting, sizeof setting) != 0) {
        team->setting = setting;
        /* Published with the seats. */
        atomic_store_explicit(&team->size, size, memory_order_relaxed);
    }
}

void team_start(team *team, outlined_fn function, void *data, uintptr_t *reductions) {
    member *leader = team->members[0];
    site *site = leader->size > 1 || settings.statistics ? site_of(function) : NULL;
    /* Pairs with the watchdog's load. */
    atomic_store_explicit(&team->site, site, memory_order_release);
    describe_region(team, site ? site->module->mode : MODE_STRICT, reductions);
    bool everyone = !team->setting.claiming ||
                    (!team->setting.takes_turns &&
                     atomic_load_explicit(&site->needs_everyone, memory_order_relaxed) > 0);
    if (atomic_load_explicit(&team->everyone, memory_order_relaxed) != everyone)
        atomic_store_explicit(&team->everyone, everyone, memory_order_relaxed);
    begin_member(leader);
    weave_span_begin(&team->span, leader->size > 1 ? WEAVE_SPAN_REGION : WEAVE_SPAN_KERNEL, NULL,
                     function);
    uint64_t region = ++team->led_regions;

    team->function = function;
    team->data = data;
    atomic_store_explicit(&team->regions, region, memory_order_relaxed);
    atomic_store_explicit(&team->unfinished, (leader->size - 1) * BODY, memory_order_relaxed);
    if (leader->size > 1)
        crew_offer_all(team);
    running_member = leader;
}

/* Returns how many members other than its own that came to. */
static int run_in_leader(team *team, int number) {
    /* Member 0 has ended before this one began, so it did not wait for it. */
    if (team->setting.claiming)
        site_note_independence(atomic_load_explicit(&team->site, memory_order_relaxed));
    uint32_t float_mode = weave_float_mode();
    team_run_member(team, number);
    int count = (number > 0) + turns_finish(team);
    if (WEAVE_UNLIKELY(weave_float_mode() != float_mode))
        weave_set_float_mode(float_mode);
    return count;
}

/* Returns how many members the leader ran meanwhile. */
static int await_members(team *team) {
    int count = 0;
    weave_span span;
    weave_span_begin(&span, WEAVE_SPAN_WAIT, "join", NULL);
    for (patience patience = {0}; atomic_load_explicit(&team->unfinished, memory_order_seq_cst);) {
        int number = crew_claim(team, 0);
        if (number == NOBODY) {
            bell_wait(&team->bell, &patience, team_is_crowded(team));
        } else {
            count += run_in_leader(team, number);
            patience = (struct patience){0};
        }
    }
    weave_span_end(&span);
    return count;
}

/* Clears only what was used, to leave the other lines in the crew's caches. */
static void tidy_up(team *team) {
#define CLEAR(field)                                                                               \
    if (atomic_load_explicit(&team->field, memory_order_relaxed))                                  \
    atomic_store_explicit(&team->field, 0, memory_order_relaxed)
    CLEAR(arrivals);
    CLEAR(singles);
    CLEAR(tasking);
    CLEAR(cancelled);
    CLEAR(cancelled_share);
#undef CLEAR
    if (atomic_load_explicit(&team->oldest_share, memory_order_relaxed))
        workshare_clear(team);
}

void team_join(void) {
    member *leader = running_member;
    team *team = leader->team;
    weave_span_end(&team->span);
    if (end_body(leader, 2 * team->led_regions + 1)) {
        count_unfinished(team, -BODY);
        help_while_bodies_run(leader);
    }
    int run_here = 1;
    if (leader->size > 1) {
        run_here += turns_finish(team);
        run_here += await_members(team);
        return_extra_threads(team, leader->size - 1);
    }
    if (WEAVE_UNLIKELY(settings.statistics))
        statistics_count(atomic_load_explicit(&team->site, memory_order_relaxed), leader->size,
                         run_here);
    tidy_up(team);
    running_member = team->setting.parent;
    roster_put_back(team);
}

void team_run(team *team, outlined_fn function, void *data, uintptr_t *reductions) {
    team_start(team, function, data, reductions);
    function(data);
    team_join();
}

/* ---- Entries. `flags` holds the proc_bind clause, and threads are never bound. ---- */

ENTRY void GOMP_parallel(outlined_fn function, void *data, unsigned threads, unsigned flags) {
    (void)flags;
    team_run(team_prepare(threads), function, data, NULL);
}

ENTRY void GOMP_parallel_start(outlined_fn function, void *data, unsigned threads) {
    team_start(team_prepare(threads), function, data, NULL);
}

ENTRY void GOMP_parallel_end(void) {
    team_join();
}
