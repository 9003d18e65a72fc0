#include "openmp/thread.h"

#include <pthread.h>

#include "openmp/audit.h"
#include "openmp/display.h"
#include "openmp/fibers.h"
#include "openmp/lock.h"
#include "openmp/member.h"
#include "openmp/statistics.h"
#include "openmp/team_memory.h"
#include "openmp/watchdog.h"
#include "openmp/workers.h"
#include "openmp/workshare.h"
#include "scheduler/worker.h"

/* Teams that are not in a region, as two stacks: those of one member, and those with workers. Since
 * regions nest, the same depth always gets the same team, and so the same threads. */
static _Thread_local team *idle_teams[2] __attribute__((tls_model("initial-exec")));
static _Thread_local team *initial_team __attribute__((tls_model("initial-exec")));
static pthread_key_t exit_key;

static team *create_team(int capacity) {
    /* Any value but NULL, so that the destructor runs. */
    pthread_setspecific(exit_key, &exit_key);
    return team_create(capacity);
}

team *thread_take_team(bool with_workers) {
    team *taken = idle_teams[with_workers];
    if (WEAVE_UNLIKELY(!taken))
        return create_team(with_workers ? WEAVE_MAX_THREADS : 1);
    idle_teams[with_workers] = taken->next_idle;
    return taken;
}

/* Clears only what was used, to leave the other lines in the workers' caches. */
static void tidy_up(team *team) {
#define CLEAR(field)                                                                               \
    if (atomic_load_explicit(&team->field, memory_order_relaxed))                                  \
    atomic_store_explicit(&team->field, 0, memory_order_relaxed)
    CLEAR(arrivals);
    CLEAR(singles);
    CLEAR(tasking);
    CLEAR(detaching);
    CLEAR(cancelled);
    CLEAR(cancelled_share);
#undef CLEAR
    if (atomic_load_explicit(&team->oldest_share, memory_order_relaxed))
        workshare_clear(team);
}

void thread_return_team(team *team) {
    bool with_workers = team->threads > 1 || team->cannot_grow;
    team->next_idle = idle_teams[with_workers];
    idle_teams[with_workers] = team;
    tidy_up(team);
}

static void drop_teams(team **stack) {
    for (team *each; (each = *stack);) {
        *stack = each->next_idle;
        workers_stop(each);
        team_release(each);
    }
}

void thread_stop_workers(void) {
    drop_teams(&idle_teams[true]);
}

void thread_note_outsider(void) {
    static _Thread_local bool audited __attribute__((tls_model("initial-exec")));
    if (WEAVE_UNLIKELY(!audited)) {
        audit_libraries();
        audited = true;
    }
}

member *thread_begin_initial(team *team, task_controls controls) {
    team->setting = (region_setting){.controls = controls, .size = 1};
    team->own_group = (contention_group){.thread_limit = settings.thread_limit, .team_count = 1};
    team->group = &team->own_group;
    atomic_store_explicit(&team->everyone, true, memory_order_relaxed);
    member_begin(team->members[0]);
    return running_member = team->members[0];
}

member *thread_register(void) {
    thread_note_outsider();
    settings_read();
    static pthread_once_t displayed = PTHREAD_ONCE_INIT;
    if (settings.display_environment)
        pthread_once(&displayed, display_environment);
    initial_team = create_team(1);
    member *self = thread_begin_initial(initial_team, settings.initial);
    if (weave_private_is_worker()) {
        /* The pool already fills the cores. Libraries that see an active region around them keep
         * to one thread, whereas many break if they just get fewer than they asked for. */
        initial_team->setting.level = initial_team->setting.active_level = 1;
        self->task->controls.threads = 1;
    }
    return self;
}

static void at_thread_exit(void *unused) {
    (void)unused;
    drop_teams(&idle_teams[false]);
    drop_teams(&idle_teams[true]);
    /* A thread that is made to exit inside a region, as Python's daemons are, leaves members
     * running that may still look at the teams above them. */
    if (initial_team && running_member == initial_team->members[0])
        team_release(initial_team);
    fibers_free();
    initial_team = NULL;
    running_member = NULL;
}

/* The child has none of the workers. It forgets their teams, and starts anew. */
static void after_fork_in_child(void) {
    idle_teams[true] = NULL;
    watchdog_after_fork();
    locks_after_fork();
    statistics_after_fork();
}

__attribute__((constructor)) static void set_up(void) {
    pthread_key_create(&exit_key, at_thread_exit);
    pthread_atfork(NULL, NULL, after_fork_in_child);
}
