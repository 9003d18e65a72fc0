#include "scheduler/monitor.h"

#include "scheduler/alert.h"
#include "scheduler/arithmetic.h"
#include "scheduler/config.h"
#include "scheduler/offers.h"
#include "scheduler/pool.h"
#include "scheduler/shared_loop.h"
#include "scheduler/steal.h"
#include "scheduler/thread.h"

#define TICK_NS 4000000
#define IDLE_TICKS 16
#define STUCK_TICKS 8
#define SLACK_MEMORY_TICKS 8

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

static void sleep_until_alerted(void) {
    weave_alert_prepare_wait();
    /* See weave_offers. */
    weave_alert_wait(atomic_load_explicit(&weave_offered.loops, memory_order_seq_cst) ||
                     weave_tasks_waiting());
}

void *weave_monitor_main(void *unused) {
    weave_os_name_thread("weave-sentinel");
    uint32_t loops_seen[WEAVE_LOOPS] = {0};
    slack meter = {.wall_ns = (int64_t)weave_private_now_ns()};
    int64_t steals_seen = 0;
    bool tasks_seen = false;
    for (int idle = 0, stuck = 0;;) {
        bool loops = weave_widen_stale_loops(loops_seen), tasks = weave_tasks_waiting();
        bool room = cores_have_room(&meter, tasks && tasks_seen);
        int64_t steals = count_steals();
        stuck = tasks && steals == steals_seen ? (int)weave_min(stuck + 1, STUCK_TICKS) : 0;
        weave_pool_oversubscribe(room || stuck == STUCK_TICKS);
        steals_seen = steals;
        tasks_seen = tasks;
        idle = loops || tasks ? 0 : idle + 1;
        if (idle < IDLE_TICKS) {
            weave_alert_pause(TICK_NS);
        } else {
            sleep_until_alerted();
            idle = 0;
        }
    }
    return unused;
}
