/* MKL and oneDNN spin in barriers of their own. If a member that they wait for has no thread,
 * nothing would ever call the runtime again. So while any team runs short-handed, this thread looks
 * at every team once a tick, and calls in everyone where no member was claimed since the last.
 * It also watches while two members share a CPU, where one that spins holds up the other. */
#include "openmp/watchdog.h"

#include <pthread.h>

#include "openmp/elf_object.h"
#include "openmp/placement.h"
#include "openmp/slots.h"

#define TICK_NS 2000000
#define TICKS_PER_ALERT 16

enum { ABSENT, WATCHING, ASLEEP, FAILED };

/* Like a thread's bit in `asleep`, this pairs with the offering of members: all is seq_cst. */
static _Alignas(WEAVE_LINE) _Atomic uint32_t state;
static _Alignas(WEAVE_LINE) mutex list_lock;
static team *teams;

void watchdog_add(team *team) {
    mutex_lock(&list_lock);
    team->next_watched = teams;
    teams = team;
    mutex_unlock(&list_lock);
}

void watchdog_remove(team *removed) {
    mutex_lock(&list_lock);
    for (team **link = &teams; *link; link = &(*link)->next_watched)
        if (*link == removed) {
            *link = removed->next_watched;
            break;
        }
    mutex_unlock(&list_lock);
}

/* Returns whether any member is waiting for a thread, or is paired. */
static bool inspect_teams(void) {
    bool waiting = false;
    mutex_lock(&list_lock);
    for (team *each = teams; each; each = each->next_watched) {
        int open = slots_count_open(each);
        uint64_t regions = atomic_load_explicit(&each->regions, memory_order_relaxed);
        uint64_t progress = regions * WEAVE_MAX_THREADS + (uint64_t)open;
        if (open && progress == each->last_seen) {
            /* Pairs with the store in region_start. */
            site *stalled = atomic_load_explicit(&each->site, memory_order_acquire);
            if (stalled)
                site_note_stall(stalled);
            slots_wake_everyone(each);
        }
        waiting |= placement_rescue(each) || open > 0;
        each->last_seen = progress;
    }
    mutex_unlock(&list_lock);
    return waiting;
}

static void sleep_until_alerted(void) {
    atomic_store_explicit(&state, ASLEEP, memory_order_seq_cst);
    if (inspect_teams())
        atomic_store_explicit(&state, WATCHING, memory_order_seq_cst);
    while (atomic_load_explicit(&state, memory_order_seq_cst) == ASLEEP)
        weave_private_futex_wait(&state, ASLEEP, WEAVE_FOREVER);
}

static void *watch(void *unused) {
    pthread_setname_np(pthread_self(), "weave-omp-watch");
    for (;;) {
        for (int tick = 0; tick < TICKS_PER_ALERT; tick++) {
            weave_private_futex_wait(&state, WATCHING, TICK_NS);
            inspect_teams();
        }
        /* Teams that still need watching alert us again with their next region. */
        sleep_until_alerted();
    }
    return unused;
}

bool watchdog_alert(void) {
    if (WEAVE_LIKELY(atomic_load_explicit(&state, memory_order_seq_cst) == WATCHING))
        return true;
    mutex_lock(&list_lock);
    uint32_t previous = atomic_load_explicit(&state, memory_order_seq_cst);
    bool failed =
        previous == FAILED ||
        (previous == ABSENT &&
         weave_private_thread_start(watch, NULL, USUAL_STACK + elf_thread_local_bytes()) != 0);
    atomic_store_explicit(&state, failed ? FAILED : WATCHING, memory_order_seq_cst);
    mutex_unlock(&list_lock);
    if (previous == ASLEEP)
        weave_private_futex_wake(&state, 1);
    return !failed;
}

void watchdog_after_fork(void) {
    atomic_store_explicit(&state, ABSENT, memory_order_relaxed);
    atomic_store_explicit(&list_lock, UNLOCKED, memory_order_relaxed);
    teams = NULL;
}

void watchdog_cover(team *team) {
    if (!needs_everyone(team) && !watchdog_alert())
        slots_wake_everyone(team);
}
