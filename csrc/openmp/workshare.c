#include "openmp/workshare.h"

#include <stdlib.h>
#include <string.h>

static workshare *create(member *self, const loop_recipe *recipe, const task_controls *controls) {
    workshare *share = self->spare_share;
    self->spare_share = NULL;
    if (!share)
        share = allocate_aligned(WEAVE_LINE, sizeof *share);
    schedule_plan(share, recipe, controls, self->size);
    share->doacross = recipe->doacross_rank ? doacross_create(share, recipe, self->size) : NULL;
    share->reduction_copies =
        recipe->reductions ? reduction_allocate(recipe->reductions, self->size) : NULL;
    share->memory = NULL;
    if (recipe->memory) {
        size_t bytes = (uintptr_t)*recipe->memory;
        share->memory = memset(allocate_aligned(WEAVE_LINE, bytes), 0, bytes);
    }
    atomic_store_explicit(&share->taken, 0, memory_order_relaxed);
    atomic_store_explicit(&share->next, NULL, memory_order_relaxed);
    atomic_store_explicit(&share->passed, 0, memory_order_relaxed);
    atomic_store_explicit(&share->turn, 0, memory_order_relaxed);
    return share;
}

static void destroy(member *self, workshare *share) {
    free(share->batches);
    free(share->doacross);
    free(share->memory);
    free(share->reduction_copies);
    if (self->spare_share)
        free(share);
    else
        self->spare_share = share;
}

static workshare *find_or_add(member *self, _Atomic(workshare *) *link, const loop_recipe *recipe) {
    /* The acquires here pair with the release, which publishes the workshare. */
    workshare *found = atomic_load_explicit(link, memory_order_acquire);
    if (found)
        return found;
    workshare *created = create(self, recipe, &self->task->controls);
    if (atomic_compare_exchange_strong_explicit(link, &found, created, memory_order_acq_rel,
                                                memory_order_acquire))
        return created;
    destroy(self, created);
    return found;
}

void workshare_enter(member *self, const loop_recipe *recipe) {
    team *team = self->team;
    workshare *previous = self->share;
    workshare *share = find_or_add(self, previous ? &previous->next : &team->oldest_share, recipe);
    /* Pairs with itself: the last to pass sees that the others are done with it. */
    if (previous &&
        atomic_fetch_add_explicit(&previous->passed, 1, memory_order_acq_rel) + 1 == self->size) {
        atomic_store_explicit(&team->oldest_share, share, memory_order_relaxed);
        destroy(self, previous);
    }
    self->share = share;
    self->static_chunks = self->ordered_left = 0;
    if (recipe->memory)
        *recipe->memory = share->memory;
    if (recipe->reductions) {
        reduction_attach(recipe->reductions, share->reduction_copies, self->size);
        taskgroup *group = taskgroup_open(self);
        group->reductions = recipe->reductions;
        group->for_workshare = true;
    }
}

team *workshare_preset(team *team, const loop_recipe *recipe) {
    workshare *share = create(team->members[0], recipe, &running_member->task->controls);
    atomic_store_explicit(&team->oldest_share, share, memory_order_relaxed);
    return team;
}

void workshare_clear(team *team) {
    workshare *share = atomic_load_explicit(&team->oldest_share, memory_order_relaxed);
    atomic_store_explicit(&team->oldest_share, NULL, memory_order_relaxed);
    for (workshare *next; share; share = next) {
        next = atomic_load_explicit(&share->next, memory_order_relaxed);
        destroy(team->members[0], share);
    }
}

/* ---- The end of a loop or of sections ---- */

ENTRY void GOMP_loop_end(void) {
    team_barrier(running_member);
}

ENTRY bool GOMP_loop_end_cancel(void) {
    return team_barrier(running_member);
}

ENTRY void GOMP_loop_end_nowait(void) {}

ENTRY void GOMP_sections_end(void) __attribute__((alias("GOMP_loop_end")));
ENTRY bool GOMP_sections_end_cancel(void) __attribute__((alias("GOMP_loop_end_cancel")));
ENTRY void GOMP_sections_end_nowait(void) __attribute__((alias("GOMP_loop_end_nowait")));

/* ---- Sections: a dynamic loop from 1, in which 0 means that none is left ---- */

static loop_recipe sections(unsigned count) {
    return (loop_recipe){.space = signed_iterations(1, (long)count + 1, 1),
                         .schedule = SCHEDULE_DYNAMIC,
                         .sections = true};
}

static unsigned next_section(void) {
    ull section, end;
    return schedule_next(&section, &end) ? (unsigned)section : 0;
}

static unsigned start_sections(unsigned count, uintptr_t *reductions, void **memory) {
    loop_recipe recipe = sections(count);
    recipe.reductions = reductions;
    recipe.memory = memory;
    workshare_enter(current_member(), &recipe);
    return next_section();
}

ENTRY unsigned GOMP_sections_next(void) {
    return next_section();
}

ENTRY unsigned GOMP_sections_start(unsigned count) {
    return start_sections(count, NULL, NULL);
}

ENTRY unsigned GOMP_sections2_start(unsigned count, uintptr_t *reductions, void **memory) {
    return start_sections(count, reductions, memory);
}

ENTRY void GOMP_parallel_sections(outlined_fn function, void *data, unsigned threads,
                                  unsigned count) {
    loop_recipe recipe = sections(count);
    team_run(workshare_preset(team_prepare(threads), &recipe), function, data, NULL);
}

ENTRY void GOMP_parallel_sections_start(outlined_fn function, void *data, unsigned threads,
                                        unsigned count) {
    loop_recipe recipe = sections(count);
    team_start(workshare_preset(team_prepare(threads), &recipe), function, data, NULL);
}
