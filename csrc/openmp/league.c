#include "openmp/league.h"

#include <limits.h>

#include "openmp/task.h"
#include "openmp/thread.h"

_Atomic int chosen_team_count, chosen_teams_thread_limit;

int league_default_count(void) {
    int chosen = atomic_load_explicit(&chosen_team_count, memory_order_relaxed);
    return chosen ? chosen : settings.team_count;
}

int league_default_thread_limit(void) {
    int chosen = atomic_load_explicit(&chosen_teams_thread_limit, memory_order_relaxed);
    return chosen ? chosen : settings.teams_thread_limit;
}

static void limit_threads(member *self, unsigned limit) {
    if (limit)
        self->team->group->thread_limit = (int)smaller(limit, INT_MAX);
}

static member *enter_initial_task(task_controls controls) {
    member *outer = running_member, *self = thread_begin_initial(thread_take_team(false), controls);
    self->team->outer = outer;
    return self;
}

static void leave_initial_task(member *self) {
    task_await_descendants(self);
    running_member = self->team->outer;

    thread_return_team(self->team);
}

void league_run_target(outlined_fn function, void *data, unsigned thread_limit) {
    current_member();
    member *self = enter_initial_task(settings.initial);
    limit_threads(self, thread_limit);
    function(data);
    leave_initial_task(self);
}

void league_begin(member *self, unsigned count, unsigned thread_limit) {
    count = count ? count : (unsigned)league_default_count();
    self->team->group->team_count = count ? (int)smaller(count, INT_MAX) : 1;
    limit_threads(self, thread_limit ? thread_limit : (unsigned)league_default_thread_limit());
}

bool league_next(member *self) {
    contention_group *group = self->team->group;
    task_await_descendants(self);
    return ++group->team_number < group->team_count;
}

void league_run_teams(outlined_fn function, void *data, unsigned count, unsigned thread_limit) {
    member *outer = current_member(), *self = enter_initial_task(outer->task->controls);
    self->team->group->thread_limit = outer->team->group->thread_limit;
    self->allocator = outer->allocator;
    league_begin(self, count, thread_limit);
    do {
        self->task->controls = outer->task->controls;
        function(data);
    } while (league_next(self));
    leave_initial_task(self);
}
