#include "openmp/region.h"

#include <limits.h>
#include <string.h>

#include "openmp/fibers.h"
#include "openmp/member.h"
#include "openmp/muster.h"
#include "openmp/placement.h"
#include "openmp/slots.h"
#include "openmp/statistics.h"
#include "openmp/thread.h"
#include "openmp/watchdog.h"
#include "openmp/workers.h"
#include "scheduler/budget.h"
#include "scheduler/profile.h"

/* Reading the clock would be a good part of an empty region. */
#define REGIONS_PER_LOOK 8

/* Takes up to `wanted` threads from what the thread limit leaves, and returns how many. */
static int take_extra_threads(contention_group *group, int wanted) {
    _Atomic int *in_use = &group->extra_threads;
    int seen = atomic_load_explicit(in_use, memory_order_relaxed), granted;
    do
        granted = (int)smaller(wanted, group->thread_limit - 1 - seen);
    while (!atomic_compare_exchange_weak_explicit(in_use, &seen, seen + granted,
                                                  memory_order_relaxed, memory_order_relaxed));
    return granted;
}

static void return_extra_threads(team *team, int count) {
    if (WEAVE_UNLIKELY(team->group->thread_limit != INT_MAX))
        atomic_fetch_sub_explicit(&team->group->extra_threads, count, memory_order_relaxed);
}

static int choose_size(member *parent, unsigned asked) {
    const task_controls *controls = &parent->task->controls;
    if (asked == 1 || parent->team->setting.active_level >= controls->max_active_levels)
        return 1;
    int size = asked ? (int)smaller(asked, WEAVE_MAX_THREADS) : controls->threads;
    if (WEAVE_UNLIKELY(controls->thread_limit))
        size = (int)smaller(size, controls->thread_limit);
    if (controls->dynamic)
        size = (int)smaller(size, settings.cores);
    if (WEAVE_UNLIKELY(parent->team->group->thread_limit != INT_MAX))
        size = 1 + take_extra_threads(parent->team->group, size - 1);
    return size;
}

team *region_prepare(unsigned threads_asked, bind_policy clause) {
    member *parent = current_member();
    int size = choose_size(parent, threads_asked);
    team *team = thread_take_team(size > 1);
    team->group = parent->team->group;
    team->clause = clause;
    if (WEAVE_UNLIKELY(size > team->threads)) {
        int possible = workers_start(team, size);
        return_extra_threads(team, size - possible);
        size = possible;
    }
    team->members[0]->size = size;
    return team;
}

static void choose_binding(region_setting *region, bind_policy clause) {
    const region_setting *outer = &region->parent->team->setting;
    region->binding = clause ? clause & ~BIND_HANDED_DOWN : policy_within(outer);
    if (region->level >= places()->levels_listed)
        region->handed_down = clause & BIND_HANDED_DOWN ? region->binding : outer->handed_down;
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
        .takes_turns =
            mode == MODE_TURNS && parent->team->setting.active_level == 0 && !fibers_started,
        .starts_in_share = atomic_load_explicit(&team->oldest_share, memory_order_relaxed) != NULL,
    };
    if (setting.level < LISTED_LEVELS && settings.threads_at_level[setting.level])
        setting.controls.threads = settings.threads_at_level[setting.level];
    if (WEAVE_UNLIKELY(settings.bound))
        choose_binding(&setting, team->clause);
    if (memcmp(&setting, &team->setting, sizeof setting) != 0) {
        team->setting = setting;
        /* Published with the slots, and pairs with placement_rescue. */
        atomic_store_explicit(&team->size, size, memory_order_release);
    }
}

/* For a region whose members must all run at once. Returns whether they are to muster. */
static bool mind_company(team *team, site *site) {
    if (WEAVE_UNLIKELY(team->led_regions % REGIONS_PER_LOOK == 0) && !team_is_crowded(team))
        look_for_rivals(&team->lookout, weave_private_now_ns());
    return WEAVE_UNLIKELY(pairing_has_wasted(&site->pairing)) && muster_call(team);
}

void region_start_as(const void *code, team *team, outlined_fn function, void *data,
                     uintptr_t *reductions) {
    member *leader = team->members[0];
    site *site = leader->size > 1 || settings.statistics ? site_of(code) : NULL;
    team->code = code;
    /* Pairs with the watchdog's load. */
    atomic_store_explicit(&team->site, site, memory_order_release);
    describe_region(team, site ? site->module->mode : MODE_STRICT, reductions);
    bool everyone = !team->setting.claiming ||
                    (!team->setting.takes_turns &&
                     atomic_load_explicit(&site->needs_everyone, memory_order_relaxed) > 0);
    if (atomic_load_explicit(&team->everyone, memory_order_relaxed) != everyone)
        atomic_store_explicit(&team->everyone, everyone, memory_order_relaxed);
    bool musters = everyone && leader->size > 1 && mind_company(team, site);
    if (team->musters != musters)
        team->musters = musters;
    member_begin(leader);
    weave_span_begin(&team->span, leader->size > 1 ? WEAVE_SPAN_REGION : WEAVE_SPAN_KERNEL, NULL,
                     code);
    uint64_t region = ++team->led_regions;

    if (leader->size > 1 && WEAVE_UNLIKELY(weave_private_claim_for_team(leader->size)))
        atomic_store_explicit(&team->after_kernel, region, memory_order_relaxed);
    team->function = function;
    team->data = data;
    atomic_store_explicit(&team->regions, region, memory_order_relaxed);
    atomic_store_explicit(&team->unfinished, (leader->size - 1) * BODY, memory_order_relaxed);
    if (leader->size > 1) {
        placement_note(leader);
        if (slots_offer_all(team))
            watchdog_cover(team);
    }
    running_member = leader;
    member_settle(leader);
    if (WEAVE_UNLIKELY(musters))
        muster(leader);
}

/* Returns how many members other than its own that came to. */
static int run_in_leader(team *team, int number) {
    /* Member 0 has ended before this one began, so it did not wait for it. */
    if (team->setting.claiming)
        site_note_independence(atomic_load_explicit(&team->site, memory_order_relaxed));
    uint32_t float_mode = weave_float_mode();
    member_run(team, number);
    int count = (number > 0) + fibers_finish(team);
    if (WEAVE_UNLIKELY(weave_float_mode() != float_mode))
        weave_set_float_mode(float_mode);
    return count;
}

/* Returns how many members the leader ran meanwhile. */
static int await_members(team *team) {
    int count = 0;
    weave_span span;
    weave_span_begin(&span, WEAVE_SPAN_WAIT, "join", NULL);
    for (backoff backoff = {0}; atomic_load_explicit(&team->unfinished, memory_order_seq_cst);) {
        int number = slots_claim(team, 0);
        if (number == NOBODY) {
            if (WEAVE_UNLIKELY(backoff.rounds == ROUNDS_PER_CLOCK - 1))
                backoff.insistent = placement_keeps_apart(team);
            eventcount_wait(&team->events, &backoff, team_is_crowded(team));
        } else {
            count += run_in_leader(team, number);
            backoff = (struct backoff){0};
        }
    }
    weave_span_end(&span);
    return count;
}

void region_join(void) {
    member *leader = running_member;
    team *team = leader->team;
    weave_span_end(&team->span);
    if (member_end_body(leader, 2 * team->led_regions + 1)) {
        team_count_unfinished(team, -BODY);
        member_help(leader);
    }
    int run_here = 1;
    if (leader->size > 1) {
        run_here += fibers_finish(team);
        run_here += await_members(team);
        return_extra_threads(team, leader->size - 1);
    }
    if (WEAVE_UNLIKELY(settings.statistics))
        statistics_count(atomic_load_explicit(&team->site, memory_order_relaxed), leader->size,
                         run_here);

    running_member = team->setting.parent;
    thread_return_team(team);
}
