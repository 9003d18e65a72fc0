/* The teams that each thread owns, from its first OpenMP call to its exit, and across fork. */
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "openmp/team.h"
#include "openmp/workshare.h"

_Thread_local member *running_member;

/* Teams that are not in a region, as two stacks: those of one member, and those with a crew. Since
 * regions nest, the same depth always gets the same team, and so the same threads. */
static _Thread_local team *idle_teams[2] __attribute__((tls_model("initial-exec")));
static _Thread_local team *initial_team __attribute__((tls_model("initial-exec")));
static pthread_key_t exit_key;

static void *allocate_lines(size_t bytes) {
    return memset(allocate_aligned(WEAVE_LINE, bytes), 0, bytes);
}

member *roster_add_member(team *team, int number) {
    member *added = allocate_lines(sizeof *added);
    added->team = team;
    added->number = number;
    task_init_implicit(&added->implicit);
    return team->members[number] = added;
}

static team *create_team(int capacity) {
    team *created = allocate_lines(sizeof *created + (size_t)capacity * sizeof(member *));
    created->threads = 1;
    atomic_init(&created->owners, 1);
    roster_add_member(created, 0);
    /* Any value but NULL, so that the destructor runs. */
    pthread_setspecific(exit_key, &exit_key);
    return created;
}

void roster_drop_team(team *team) {
    /* Pairs with itself: the last owner sees all that the others did. */
    if (atomic_fetch_sub_explicit(&team->owners, 1, memory_order_acq_rel) != 1)
        return;
    workshare_clear(team);
    for (int number = 0; number < team->threads; number++) {
        task_free_spares(team->members[number]);
        free(team->members[number]->spare_share);
        free(team->members[number]);
    }
    free(team);
}

team *roster_take(bool with_crew) {
    team *taken = idle_teams[with_crew];
    if (WEAVE_UNLIKELY(!taken))
        return create_team(with_crew ? WEAVE_MAX_THREADS : 1);
    idle_teams[with_crew] = taken->next_idle;
    return taken;
}

void roster_put_back(team *team) {
    bool with_crew = team->threads > 1 || team->cannot_grow;
    team->next_idle = idle_teams[with_crew];
    idle_teams[with_crew] = team;
}

static void dismiss(team **stack) {
    for (team *each; (each = *stack);) {
        *stack = each->next_idle;
        crew_disband(each);
        roster_drop_team(each);
    }
}

void roster_dismiss_crews(void) {
    dismiss(&idle_teams[true]);
}

member *enrol_thread(void) {
    settings_read();
    initial_team = create_team(1);
    initial_team->extra_threads = &initial_team->extra_threads_here;
    member *self = initial_team->members[0];
    self->size = initial_team->setting.size = 1;
    self->task = &self->implicit;
    self->task->controls = settings.initial;
    if (weave_private_is_worker()) {
        /* The pool already fills the cores. Libraries that see an active region around them keep
         * to one thread, whereas many break if they just get fewer than they asked for. */
        initial_team->setting.level = initial_team->setting.active_level = 1;
        self->task->controls.threads = 1;
    }
    return running_member = self;
}

static void at_thread_exit(void *unused) {
    (void)unused;
    dismiss(&idle_teams[false]);
    dismiss(&idle_teams[true]);
    /* A thread that is made to exit inside a region, as Python's daemons are, leaves members
     * running that may still look at the teams above them. */
    if (initial_team && running_member == initial_team->members[0])
        roster_drop_team(initial_team);
    turns_free_stacks();
    initial_team = NULL;
    running_member = NULL;
}

/* The child has none of the crews' threads. It forgets their teams, and starts anew. */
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
