#include "openmp/workshare.h"

#include <stdlib.h>
#include <string.h>

#include "openmp/doacross.h"
#include "openmp/schedule.h"

static void *zeroed(size_t alignment, size_t bytes) {
    return memset(allocate_aligned(alignment, bytes), 0, bytes);
}

static team_block *create_block(const loop_spec *spec, int size) {
    team_block *block = allocate(1, sizeof *block);
    atomic_init(&block->references, 1);
    block->memory = zeroed(spec->block_alignment, spec->block_bytes_each * (size_t)size);
    return block;
}

team_block *workshare_retain_block(member *self) {
    atomic_fetch_add_explicit(&self->share->block->references, 1, memory_order_relaxed);
    return self->share->block;
}

void workshare_release_block(team_block *block) {
    /* Pairs with itself: the last one sees all that the others did. */
    if (atomic_fetch_sub_explicit(&block->references, 1, memory_order_acq_rel) == 1) {
        free(block->memory);
        free(block);
    }
}

static workshare *create(member *self, const loop_spec *spec, const task_controls *controls) {
    workshare *share = self->spare_share;
    self->spare_share = NULL;
    if (!share)
        share = allocate_aligned(WEAVE_LINE, sizeof *share);
    schedule_plan(share, spec, controls, self->size);
    share->doacross = spec->doacross_rank ? doacross_create(share, spec, self->size) : NULL;
    share->block = spec->block_alignment ? create_block(spec, self->size) : NULL;
    share->memory = spec->shared_bytes ? zeroed(WEAVE_LINE, spec->shared_bytes) : NULL;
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
    if (share->block)
        workshare_release_block(share->block);
    if (self->spare_share)
        free(share);
    else
        self->spare_share = share;
}

static workshare *find_or_add(member *self, _Atomic(workshare *) *link, const loop_spec *spec) {
    /* The acquires here pair with the release, which publishes the workshare. */
    workshare *found = atomic_load_explicit(link, memory_order_acquire);
    if (found)
        return found;
    workshare *created = create(self, spec, &self->task->controls);
    if (atomic_compare_exchange_strong_explicit(link, &found, created, memory_order_acq_rel,
                                                memory_order_acquire))
        return created;
    destroy(self, created);
    return found;
}

void workshare_enter(member *self, const loop_spec *spec) {
    team *team = self->team;
    workshare *previous = self->share;
    workshare *share = find_or_add(self, previous ? &previous->next : &team->oldest_share, spec);
    /* Pairs with itself: the last to pass sees that the others are done with it. */
    if (previous &&
        atomic_fetch_add_explicit(&previous->passed, 1, memory_order_acq_rel) + 1 == self->size) {
        atomic_store_explicit(&team->oldest_share, share, memory_order_relaxed);
        destroy(self, previous);
    }
    self->share = share;
    self->static_chunks = self->ordered_left = 0;
}

team *workshare_preset(team *team, const loop_spec *spec) {
    workshare *share = create(team->members[0], spec, &running_member->task->controls);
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
