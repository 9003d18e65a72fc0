/* The parts beneath weave.h: deque, victims, futex, back-off, placement and profiler. */
#include <limits.h>
#include <sched.h>
#include <unistd.h>

#include "harness.h"
#include "scheduler/deque.h"
#include "scheduler/placement.h"
#include "scheduler/report.h"
#include "scheduler/spin.h"
#include "scheduler/topology.h"
#include "scheduler/trial.h"
#include "scheduler/victims.h"

/* ---- The deque ---- */

#define ITEMS 200000

static weave_deque deque;
static unsigned char takings[ITEMS];
static counter pushed_all;

static void take_item(weave_task *item) {
    if (item)
        ++*(unsigned char *)item;
}

static void own_or_steal(int thread) {
    while (thread > 0 && !get(&pushed_all))
        take_item(weave_deque_steal(&deque));
    if (thread > 0)
        return;
    uint64_t seed = 10;
    for (int next = 0; next < rounds(ITEMS - 1);) {
        /* Mostly the last item is fought over, but now and then the ring must grow. */
        for (int64_t burst = draw(&seed, 500) ? 1 : 1500; burst-- && next < rounds(ITEMS - 1);) {
            CHECK(weave_deque_reserve(&deque));
            weave_deque_push(&deque, (weave_task *)&takings[next++]);
        }
        for (int64_t pops = draw(&seed, 4); pops--;)
            take_item(weave_deque_pop(&deque));
    }
    while (!weave_deque_empty(&deque))
        take_item(weave_deque_pop(&deque));
    add(&pushed_all, 1);
}

TEST_ONCE(each_item_of_a_deque_is_taken_once) {
    on_threads(3, own_or_steal);
    for (int i = 0; i < rounds(ITEMS - 1); i++)
        CHECK_EQUAL(takings[i], 1);
}

/* ---- Victims, among threads that have a task each and no workers ---- */

#define VICTIMS 3

static weave_thread *victims[VICTIMS];

static void become_a_victim(int thread) {
    static meeting all = {.expected = VICTIMS};
    weave_thread *self = victims[thread] = weave_self();
    CHECK(weave_deque_reserve(&self->spawned));
    weave_deque_push(&self->spawned, (weave_task *)takings);
    meet(&all); /* or they would share one record */
}

/* How many of 64 searches choose the victim. Unless `sticking`, each forgets the last. */
static int times_chosen(int victim, bool sticking) {
    int times = 0;
    for (int search = 0; search < 64; search++) {
        if (!sticking)
            weave_self()->thief.last_victim = NULL;
        times += weave_choose_victim(weave_self(), &(bool){0}) == victims[victim];
    }
    return times;
}

TEST_ONCE(a_thief_keeps_to_its_victim_but_starves_no_other) {
    weave_self();
    on_threads(VICTIMS, become_a_victim);
    for (int i = 0; i < VICTIMS; i++)
        CHECK(times_chosen(i, true) >= 16);
}

TEST_ON_LINUX(a_thief_prefers_a_victim_in_its_own_cache) {
    use_pool(8, 8, 0);
    cpu_set_t here = {0};
    CPU_SET(weave_os_cpu(), &here);
    CHECK_EQUAL(sched_setaffinity(0, sizeof here, &here), 0);
    weave_self();
    on_threads(VICTIMS, become_a_victim);
    int cache = weave_own_cache();
    for (int near = 0; near < VICTIMS && cache != WEAVE_ANY_CACHE; near++) {
        for (int i = 0; i < VICTIMS; i++)
            atomic_store_explicit(&victims[i]->cache, cache + (i != near), memory_order_relaxed);
        CHECK(times_chosen(near, false) >= 48);
    }
}

TEST_ONCE(a_raid_that_is_never_ended_lapses) {
    weave_self();
    on_threads(VICTIMS, become_a_victim);
    CHECK(weave_begin_raid(victims[0]));
    AWAIT(times_chosen(0, true) > 0);
    CHECK(weave_begin_raid(victims[0]));
}

/* ---- Sleeping on a word ---- */

static _Atomic uint32_t turn;

static void take_turns(int thread) {
    for (uint32_t mine = (uint32_t)thread; mine < (uint32_t)rounds(1000) * 3; mine += 3) {
        for (uint32_t seen; (seen = atomic_load_explicit(&turn, memory_order_relaxed)) != mine;)
            weave_private_futex_wait(&turn, seen, WEAVE_FOREVER);
        atomic_store_explicit(&turn, mine + 1, memory_order_relaxed);
        weave_private_futex_wake(&turn, INT_MAX);
    }
}

TEST_ONCE(a_futex_loses_no_wake_and_times_out) {
    weave_private_futex_wait(&turn, 1, WEAVE_FOREVER);
    weave_private_futex_wait(&turn, 0, 1000000);
    on_threads(3, take_turns);
    CHECK_EQUAL(atomic_load_explicit(&turn, memory_order_relaxed), rounds(1000) * 3);
}

/* ---- Backing off, on a made-up clock ---- */

#define MS 1000000

static int64_t contended_for(int64_t now) {
    int64_t length = 0;
    while (weave_contended_at(now + length))
        length += MS / 100;
    return length;
}

TEST_ONCE(stalls_that_are_rare_cost_little_and_those_that_recur_stop_the_sharing) {
    int64_t now = 1000 * MS;
    for (int stall = 0; stall < 10; stall++) {
        weave_note_stall(now += 40 * MS, 4 * MS);
        CHECK(contended_for(now) > 0 && contended_for(now) < MS);
    }
    for (int stall = 0; stall < 10; stall++)
        weave_note_stall(now += contended_for(now) + 8 * MS, 4 * MS);
    CHECK(contended_for(now) > 40 * MS && contended_for(now) < 200 * MS);
    CHECK(!weave_contended_at(0));

    /* As when the process was stopped for a second. */
    weave_note_stall(now += contended_for(now) + 2000 * MS, 1000 * MS);
    CHECK(contended_for(now) < 10 * MS);
}

/* ---- Trials of sharing and not, on made-up times ---- */

/* How many of 20000 calls are shared. The first call after a change of sides is slow. */
static int calls_shared(weave_trial *trial, float alone_ns, float shared_ns, bool helped) {
    int total = 0;
    for (int call = 0, last = false; call < 20000; call++) {
        bool shared = weave_trial_choose(trial, true);
        weave_trial_record(trial, (shared ? shared_ns : alone_ns) * (shared == last ? 1 : 9),
                           helped);
        total += last = shared;
    }
    return total;
}

TEST_ONCE(the_quicker_way_wins_the_trial_and_the_other_is_seldom_tried) {
    weave_trial trial = {0};
    CHECK(calls_shared(&trial, 1, 1.2f, true) < 200);
    CHECK(calls_shared(&trial, 1, 0.8f, true) > 15000);
    CHECK(calls_shared(&trial, 1, 0.8f, true) > 19900);
    CHECK(calls_shared(&trial, 1, 1.1f, false) < 6000);
}

/* ---- Placement ---- */

static int count_allowed_cpus(void) {
    cpu_set_t cpus;
    CHECK_EQUAL(sched_getaffinity(0, sizeof cpus, &cpus), 0);
    return CPU_COUNT(&cpus);
}

/* This thread plays both parts, so it starts out on its waker's CPU. */
TEST_ON_LINUX(a_worker_that_met_its_waker_is_steered_away_for_a_while) {
    int all = count_allowed_cpus(), steered = 0;
    weave_placement placement = {.thread = weave_os_thread()};
    for (int attempt = 0; attempt < 100 && !placement.excluded; attempt++) {
        weave_place_before_wake(&placement, true);
        CHECK_EQUAL(count_allowed_cpus(), all);
        weave_place_after_wake(&placement);
    }
    CHECK_EQUAL(placement.excluded, all > 1);
    for (; placement.wakes_to_steer > 0; steered++) {
        weave_place_before_wake(&placement, true);
        CHECK(count_allowed_cpus() == all - 1 && weave_os_cpu() != placement.waker_cpu);
        weave_place_after_wake(&placement);
        CHECK_EQUAL(count_allowed_cpus(), all);
    }
    CHECK_EQUAL(steered, all > 1 ? WEAVE_STEERED_WAKES : 0);
}

/* ---- Profiles. tests/runtime checks what they say. ---- */

static void profile_or_work(int thread) {
    static counter finished;
    if (thread > 0) {
        while (!get(&finished)) {
            check_each_index_once(0, 50, ONE_BY_ONE);
            CHECK_EQUAL(fibonacci(6), 8);
            sleep_us(100);
        }
        return;
    }
    char path[] = "/tmp/weave-profile-XXXXXX", *text = NULL;
    FILE *file = fdopen(mkstemp(path), "r");
    FOR_ROUNDS (6) {
        CHECK_EQUAL(weave_private_profile_start(), WEAVE_OK);
        check_each_index_once(0, 9, &(weave_options){.grain = 1, .name = "a \"name\""});
        CHECK_EQUAL(weave_private_profile_stop(path, &(weave_summary){0}), 0);
    }
    add(&finished, 1);
    unlink(path);
    CHECK(getdelim(&text, &(size_t){0}, '\0', file) > 0 && strstr(text, "a \\u0022name\\u0022"));
    free(text);
    fclose(file);
}

TEST(a_profile_may_start_and_stop_while_work_runs) {
    on_threads(3, profile_or_work);
}
