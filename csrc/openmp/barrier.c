/* Barriers, and what is built on them: single, copyprivate and cancellation. */
#include "openmp/team.h"

/* The constructs that GOMP_cancel and GOMP_cancellation_point name. */
enum { CANCEL_PARALLEL = 1, CANCEL_LOOP = 2, CANCEL_SECTIONS = 4, CANCEL_TASKGROUP = 8 };

void team_wait(member *self, patience *patience) {
    team *team = self->team;
    /* The member that we wait for may not have a thread yet. */
    if (team->setting.takes_turns) {
        if (turns_give_way(team, patience)) {
            *patience = (struct patience){0};
            return;
        }
    } else if (WEAVE_UNLIKELY(!atomic_load_explicit(&team->everyone, memory_order_relaxed))) {
        site_note_stall(atomic_load_explicit(&team->site, memory_order_relaxed));
        crew_call_everyone(team);
    }
    bell_wait(&team->bell, patience, team_is_crowded(team));
}

static bool region_is_cancelled(team *team) {
    /* Pairs with GOMP_cancel: see `bell`. */
    return atomic_load_explicit(&team->cancelled, memory_order_seq_cst);
}

bool team_barrier_is_open(const member *self) {
    return atomic_load_explicit(&self->team->arrivals, memory_order_seq_cst) >=
               self->barriers * (uint64_t)self->size ||
           region_is_cancelled(self->team);
}

/* Arrivals are counted through the whole region, so the last one in opens the barrier with the
 * same write. The accesses are seq_cst (see `bell`), and hand each member's writes to the rest. */
bool team_barrier(member *self) {
    team *team = self->team;
    /* Every task descends from some member, so when all have arrived, all tasks are done. */
    task_await_descendants(self);
    uint64_t all_in = ++self->barriers * (uint64_t)self->size;
    if (self->size == 1)
        return region_is_cancelled(team);
    if (atomic_fetch_add_explicit(&team->arrivals, 1, memory_order_seq_cst) + 1 == all_in) {
        bell_ring(&team->bell);
        return region_is_cancelled(team);
    }
    weave_span span;
    weave_span_begin(&span, WEAVE_SPAN_WAIT, "barrier", NULL);
    for (task_search search = {.at_barrier = self}; !team_barrier_is_open(self);)
        task_help_or_wait(self, &search);
    weave_span_end(&span);
    return region_is_cancelled(team);
}

ENTRY void GOMP_barrier(void) {
    team_barrier(current_member());
}

ENTRY bool GOMP_barrier_cancel(void) {
    return team_barrier(current_member());
}

/* ---- single ---- */

static bool wins_single(member *self) {
    uint64_t earlier = self->singles++;
    return self->size == 1 ||
           atomic_compare_exchange_strong_explicit(&self->team->singles, &earlier, earlier + 1,
                                                   memory_order_relaxed, memory_order_relaxed);
}

ENTRY bool GOMP_single_start(void) {
    return wins_single(current_member());
}

/* The compiler puts a second barrier after the copying, so `broadcast` is not overwritten early. */
ENTRY void *GOMP_single_copy_start(void) {
    member *self = current_member();
    if (wins_single(self))
        return NULL;
    /* After a cancellation there may be nothing to copy, so this member runs the block itself. */
    return team_barrier(self) ? NULL : self->team->broadcast;
}

ENTRY void GOMP_single_copy_end(void *data) {
    member *self = current_member();
    if (!region_is_cancelled(self->team))
        self->team->broadcast = data;
    team_barrier(self);
}

/* ---- Cancellation ---- */

ENTRY bool GOMP_cancellation_point(int construct) {
    member *self = current_member();
    if (!settings.cancellation)
        return false;
    if (construct & (CANCEL_LOOP | CANCEL_SECTIONS))
        /* A static loop never calls the runtime, so it is known by the barrier that ends it. */
        return atomic_load_explicit(&self->team->cancelled_share, memory_order_relaxed) ==
               self->barriers + 1;
    if (construct & CANCEL_TASKGROUP)
        return task_is_cancelled(self, self->task);
    return region_is_cancelled(self->team);
}

ENTRY bool GOMP_cancel(int construct, bool condition) {
    member *self = current_member();
    if (!settings.cancellation || !condition)
        return GOMP_cancellation_point(construct);
    team *team = self->team;
    if (construct & (CANCEL_LOOP | CANCEL_SECTIONS)) {
        atomic_store_explicit(&team->cancelled_share, self->barriers + 1, memory_order_relaxed);
    } else if (construct & CANCEL_TASKGROUP) {
        taskgroup_cancel(self->task->group);
    } else {
        /* Pairs with region_is_cancelled. */
        atomic_store_explicit(&team->cancelled, true, memory_order_seq_cst);
        bell_ring(&team->bell);
    }
    return true;
}
