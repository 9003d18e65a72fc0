/* Ordered loops and doacross loops. The words that members wait on are seq_cst (see `bell`), and
 * hand one iteration's writes to the next. */
#include <stdarg.h>

#include "openmp/workshare.h"

/* ---- ordered: chunks take turns, and a chunk's iterations are in order anyway ---- */

static void await_turn(member *self) {
    for (patience patience = {0};
         atomic_load_explicit(&self->share->turn, memory_order_seq_cst) != self->chunk_start;)
        team_wait(self, &patience);
}

static void pass_turn(member *self) {
    self->ordered_left = 0;
    atomic_store_explicit(&self->share->turn, self->chunk_stop, memory_order_seq_cst);
    bell_ring(&self->team->bell);
}

void ordered_leave_chunk(member *self) {
    if (self->ordered_left) {
        await_turn(self);
        pass_turn(self);
    }
}

ENTRY void GOMP_ordered_start(void) {
    member *self = current_member();
    if (self->ordered_left)
        await_turn(self);
}

ENTRY void GOMP_ordered_end(void) {
    member *self = running_member;
    /* An iteration has at most one ordered region, so the rest of the last need not be awaited. */
    if (self->ordered_left && --self->ordered_left == 0)
        pass_turn(self);
}

/* ---- doacross ----
 *
 * The iterations of the whole nest are numbered in order. A lane is a set of them that one member
 * runs in that order: all of its own in a static loop, or else one chunk. Each lane records how far
 * it has got. */

#define MOST_PADDED_LANES 4096

struct doacross {
    unsigned rank;
    size_t lane_stride;
    uint64_t *counts;
    _Atomic uint64_t progress[]; /* one more than the number of the last iteration to post */
};

doacross *doacross_create(const workshare *share, const loop_recipe *recipe, int size) {
    if (size == 1)
        return NULL;
    size_t lanes = share->schedule == SCHEDULE_STATIC ? (size_t)size
                                                      : divide_up(share->space.count, share->chunk);
    size_t stride = lanes <= MOST_PADDED_LANES ? 8 : 1;
    size_t words = sizeof(doacross) / sizeof(uint64_t) + recipe->doacross_rank;
    doacross *created = allocate(smaller(lanes * stride, SIZE_MAX / 2) + words, sizeof(uint64_t));
    created->rank = recipe->doacross_rank;
    created->lane_stride = stride;
    created->counts = (uint64_t *)&created->progress[lanes * stride];
    for (unsigned axis = 0; axis < created->rank; axis++)
        created->counts[axis] = recipe->doacross_counts[axis];
    return created;
}

static _Atomic uint64_t *lane_of(member *self, uint64_t outer) {
    const workshare *share = self->share;
    uint64_t size = (uint64_t)self->size, lane;
    if (share->chunk) {
        lane = outer / share->chunk;
        if (share->schedule == SCHEDULE_STATIC)
            lane %= size;
    } else {
        /* The inverse of even_split. */
        uint64_t small = share->space.count / size, large_parts = share->space.count % size;
        lane =
            outer < large_parts * (small + 1) ? outer / (small + 1) : (outer - large_parts) / small;
    }
    return &share->doacross->progress[lane * share->doacross->lane_stride];
}

ENTRY void GOMP_doacross_post(const ull *indices) {
    member *self = running_member;
    const doacross *loop = self->share->doacross;
    if (!loop)
        return;
    uint64_t position = indices[0];
    for (unsigned axis = 1; axis < loop->rank; axis++)
        position = position * loop->counts[axis] + indices[axis];
    atomic_store_explicit(lane_of(self, indices[0]), position + 1, memory_order_seq_cst);
    bell_ring(&self->team->bell);
}

ENTRY void GOMP_doacross_wait(ull outer, ...) {
    member *self = running_member;
    const doacross *loop = self->share->doacross;
    if (!loop)
        return;
    uint64_t position = outer;
    bool exists = outer < loop->counts[0];
    va_list inner;
    va_start(inner, outer);
    for (unsigned axis = 1; axis < loop->rank; axis++) {
        ull index = va_arg(inner, ull);
        exists &= index < loop->counts[axis];
        position = position * loop->counts[axis] + index;
    }
    va_end(inner);
    if (!exists)
        return;
    _Atomic uint64_t *lane = lane_of(self, outer);
    for (patience patience = {0}; atomic_load_explicit(lane, memory_order_seq_cst) <= position;)
        team_wait(self, &patience);
}

ENTRY void GOMP_doacross_ull_post(const ull *indices) __attribute__((alias("GOMP_doacross_post")));
ENTRY void GOMP_doacross_ull_wait(ull outer, ...) __attribute__((alias("GOMP_doacross_wait")));
