/* What the runtime does when other processes want the cores. The tests report contention
 * themselves.
 */
#include <sched.h>

#define fail fail_in_runtime /* the harness has one too */
#include "openmp/placement.h"
#undef fail
#include "rig.h"
#include "scheduler/spin.h"

#define SECOND_NS ((uint64_t)1000000000)

static void sleep_after(pace *pace, uint32_t waits, uint64_t work_ns) {
    pace->waits = waits;
    pace_note_sleep(pace, pace->woke_ns + work_ns);
    pace->woke_ns += work_ns + SECOND_NS;
}

TEST_ONCE(a_member_is_hurried_only_while_it_does_little_between_waits) {
    pace pace = {0};
    for (int i = 0; i < 100; i++) {
        sleep_after(&pace, 1, i % 3 ? 100 : 50000); /* barriers in a row, amid real work */
        CHECK(!pace_is_hurried(&pace));
    }
    for (int i = 0; i < 100; i++)
        sleep_after(&pace, 1, 500);
    CHECK(pace_is_hurried(&pace));
    sleep_after(&pace, 30000, 3000000); /* a whole slice at full speed */
    sleep_after(&pace, 1, SECOND_NS);   /* serial code */
    CHECK(pace_is_hurried(&pace));
    for (int i = 0; i < 3; i++)
        sleep_after(&pace, 1, 50000);
    CHECK(!pace_is_hurried(&pace));
}

TEST_ONCE(members_that_waste_a_slice_on_one_cpu_stay_apart_for_far_longer) {
    pairing site = {0};
    uint64_t now = SECOND_NS, waste = 40000000;
    CHECK(!pairing_is_trusted(&site));
    pairing_note_run(&site, false, 20000, 1, now);
    CHECK(pairing_is_trusted(&site));
    pairing_note_run(&site, true, waste, 1, now);
    pairing_note_run(&site, false, 20000, 1, now + 50 * waste);
    CHECK(!pairing_is_trusted(&site) && pairing_is_suspect(&site, now + 50 * waste));
    pairing_note_run(&site, false, 20000, 1, now + 100 * waste);
    CHECK(pairing_is_trusted(&site));
}

TEST_ONCE(long_members_are_never_paired_and_one_long_run_among_short_ones_is_forgiven) {
    pairing site = {0};
    pairing_note_run(&site, false, SECOND_NS, 1, SECOND_NS);
    CHECK(!pairing_is_trusted(&site) && !pairing_is_suspect(&site, SECOND_NS));
    pairing_note_run(&site, false, SECOND_NS, 100000, SECOND_NS); /* long, but full of barriers */
    for (int run = 1; run < 200; run++) {
        CHECK(pairing_is_trusted(&site));
        pairing_note_run(&site, true, run % 20 ? 20000 : 5000000, 1, SECOND_NS);
    }
}

TEST(barriers_ordered_loops_and_unseen_waits_hold_under_lasting_contention) {
    cpu_set_t before, after;
    CHECK_EQUAL(sched_getaffinity(0, sizeof before, &before), 0);
    FOR_ROUNDS(20) {
        int values[64], next = 0;
        counter arrived = 0;
#pragma omp parallel
        {
            for (int step = 0, own = omp_get_thread_num(); step < 20; step++) {
                weave_private_note_contention(8000000);
                values[own] = step;
#pragma omp barrier
                CHECK_EQUAL(values[(own + 1) % threads], step);
#pragma omp barrier
            }
#pragma omp for ordered schedule(static, 1)
            for (int i = 0; i < 50; i++) {
#pragma omp ordered
                CHECK_EQUAL(next++, i);
            }
        }
#pragma omp parallel private(after)
        {
            meet_unseen(&arrived, threads);
            /* Threads move, and none stays pinned. */
            AWAIT(sched_getaffinity(0, sizeof after, &after) == 0 && CPU_EQUAL(&before, &after));
        }
    }
}

/* Returns whether the members mustered. */
static bool meet_as_suspects(void) {
    counter arrived = 0;
    bool mustered = false;
#pragma omp parallel num_threads(2)
    {
        if (omp_get_thread_num() == 0) {
            team *team = running_member->team;
            mustered = team->musters;
            pairing_note_waste(&atomic_load(&team->site)->pairing, SECOND_NS,
                               weave_private_now_ns());
        }
        meet_unseen(&arrived, 2);
    }
    return mustered;
}

TEST_ONCE(suspect_members_muster_and_give_up_if_they_have_one_cpu) {
    set_variable("WEAVEPY_OPENMP_MODE", "strict");
    if (omp_get_num_procs() < 2)
        return;
    FOR_ROUNDS(20)
    AWAIT(meet_as_suspects());
    cpu_set_t one = {0};
    CPU_SET(sched_getcpu(), &one);
#pragma omp parallel num_threads(2)
    CHECK_EQUAL(sched_setaffinity(0, sizeof one, &one), 0);
    AWAIT(!meet_as_suspects());
}

TEST_ONCE(the_watchdog_parts_a_pair_that_spins) {
    set_variable("WEAVEPY_OPENMP_MODE", "strict");
    if (omp_get_num_procs() < 2)
        return;
    for (counter parted = 0; get(&parted) < 3;) {
        weave_private_note_contention(8000000);
#pragma omp parallel num_threads(2)
        if (omp_get_thread_num() == 1 && atomic_load(&running_member->seat.paired)) {
            while (atomic_load(&running_member->seat.paired))
                work_ns(1000);
            add(&parted, 1);
        }
    }
}

/* Returns how long the thief then abstains. */
static uint64_t steal(thrift *thrift, uint64_t work_ns, uint64_t pushes) {
    uint64_t now = SECOND_NS + work_ns;
    thrift_note_theft(thrift, SECOND_NS - 200, SECOND_NS, pushes);
    while (thrift_abstains(thrift, now))
        now += 100;
    return now - SECOND_NS - work_ns;
}

TEST_ONCE(a_thief_abstains_only_from_tiny_tasks_whose_owner_makes_more) {
    thrift thrift = {0};
    uint64_t pushes = 0;
    CHECK_EQUAL(steal(&thrift, 5000, ++pushes), 0);
    for (int i = 0; i < 10; i++)
        CHECK(steal(&thrift, 100, ++pushes) > 0);
    CHECK_EQUAL(steal(&thrift, 100, ++pushes), LONGEST_ABSTINENCE_NS);
    CHECK_EQUAL(steal(&thrift, 5000, ++pushes), 0);
    CHECK_EQUAL(steal(&thrift, 100, pushes), 0);
}
