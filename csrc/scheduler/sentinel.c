/* Threads beyond the number of cores only slow short work down, yet bodies that block need them.
 * So work starts with one thread per core, and this thread, which exists only if some were held
 * back, brings in the rest for work that is still waiting a whole tick later. Tasks come in
 * streams that always have some waiting, so for them the cores must also have room, or none of
 * them have moved for a while. */
#include "scheduler/board.h"
#include "scheduler/pool.h"
#include "scheduler/task.h"

#define TICK_NS 4000000
#define IDLE_TICKS 16
#define STUCK_TICKS 8
#define SLACK_MEMORY_TICKS 8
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

/* The time that the cores have gone unused by this process while work was waiting. */
typedef struct slack {
    int64_t wall_ns, cpu_ns; /* at the last tick */
    int64_t unused_ns;
} slack;

/* The CPU time of a running thread is known only to about a tick, so less than that is noise. */
static bool cores_have_room(slack *meter, bool waiting) {
    int64_t wall_ns = (int64_t)weave_private_now_ns(), cpu_ns = weave_process_cpu_ns();
    int64_t unused_ns = (wall_ns - meter->wall_ns) * weave_cores() - (cpu_ns - meter->cpu_ns);
    int64_t noise_ns = (int64_t)TICK_NS * weave_cores();
    unused_ns += meter->unused_ns - meter->unused_ns / SLACK_MEMORY_TICKS;
    *meter = (slack){wall_ns, cpu_ns, waiting ? weave_min(unused_ns, 2 * noise_ns) : 0};
    return meter->unused_ns > noise_ns;
}

static int64_t count_steals(void) {
    int64_t steals = 0;
    for (weave_thread *thread = weave_first_thread(); thread; thread = thread->next)
        steals += atomic_load_explicit(&thread->spawned.top, memory_order_relaxed) +
                  atomic_load_explicit(&thread->released.top, memory_order_relaxed);
    return steals;
}

static void *watch(void *unused) {
    weave_os_name_thread("weave-sentinel");
    uint32_t loops_seen[WEAVE_LOOPS] = {0};
    slack meter = {.wall_ns = (int64_t)weave_private_now_ns()};
    int64_t steals_seen = 0;
    bool tasks_seen = false;
    for (int idle = 0, stuck = 0;;) {
        bool loops = weave_board_widen_stale(loops_seen), tasks = weave_tasks_waiting();
        bool room = cores_have_room(&meter, tasks && tasks_seen);
        int64_t steals = count_steals();
        stuck = tasks && steals == steals_seen ? (int)weave_min(stuck + 1, STUCK_TICKS) : 0;
        weave_pool_allow_surplus(room || stuck == STUCK_TICKS);
        steals_seen = steals;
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
