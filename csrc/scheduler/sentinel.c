/* Threads beyond the number of cores only slow short work down, yet bodies that block need them.
 * So work starts with one thread per core, and this thread, which exists only if some were held
 * back, brings in the rest for work that is still waiting a whole tick later. */
#include "scheduler/board.h"
#include "scheduler/pool.h"
#include "scheduler/task.h"

#define TICK_NS 4000000
#define IDLE_TICKS 16
#define STACK_BYTES ((size_t)1 << 20)

enum { ABSENT, WATCHING, ASLEEP };

/* Like a worker's bit in the pool, this pairs with weave_offers: all accesses are seq_cst. */
static _Alignas(WEAVE_LINE) _Atomic uint32_t state;

static void sleep_until_alerted(void) {
    atomic_store_explicit(&state, ASLEEP, memory_order_seq_cst);
    if (atomic_load_explicit(&weave_offered.loops, memory_order_seq_cst) || weave_tasks_waiting())
        atomic_store_explicit(&state, WATCHING, memory_order_seq_cst);
    while (atomic_load_explicit(&state, memory_order_seq_cst) == ASLEEP)
        weave_private_futex_wait(&state, ASLEEP, WEAVE_FOREVER);
}

static void *watch(void *unused) {
    weave_os_name_thread("weave-sentinel");
    uint32_t loops_seen[WEAVE_LOOPS] = {0};
    bool tasks_seen = false;
    for (int idle = 0;;) {
        bool loops = weave_board_widen_stale(loops_seen), tasks = weave_tasks_waiting();
        weave_pool_allow_surplus(tasks && tasks_seen);
        tasks_seen = tasks;
        idle = loops || tasks ? 0 : idle + 1;
        if (idle < IDLE_TICKS) {
            weave_private_futex_wait(&state, WATCHING, TICK_NS);
        } else {
            sleep_until_alerted();
            idle = 0;
        }
    }
    return unused;
}

void weave_sentinel_alert(void) {
    if (atomic_load_explicit(&state, memory_order_seq_cst) == WATCHING)
        return;
    uint32_t previous = atomic_exchange_explicit(&state, WATCHING, memory_order_seq_cst);
    if (previous == ASLEEP)
        weave_private_futex_wake(&state, 1);
    else if (previous == ABSENT && weave_private_thread_start(watch, NULL, STACK_BYTES) != 0)
        weave_warn_of_thread_failure();
}

void weave_sentinel_after_fork(void) {
    atomic_store_explicit(&state, ABSENT, memory_order_relaxed);
}
