/* The iterations of the whole nest are numbered in order. A lane is a set of them that one member
 * runs in that order: all of its own in a static loop, or else one chunk. Each lane records how far
 * it has got. Those accesses are seq_cst (see `eventcount`), and hand an iteration's writes on. */
#include "openmp/doacross.h"

#include "openmp/team_wait.h"

#define MOST_PADDED_LANES 4096

doacross *doacross_create(const workshare *share, const loop_spec *spec, int size) {
    if (size == 1)
        return NULL;
    size_t lanes = share->schedule == SCHEDULE_STATIC ? (size_t)size
                                                      : divide_up(share->space.count, share->chunk);
    size_t stride = lanes <= MOST_PADDED_LANES ? 8 : 1;
    size_t words = sizeof(doacross) / sizeof(uint64_t) + spec->doacross_rank;
    doacross *created = allocate(smaller(lanes * stride, SIZE_MAX / 2) + words, sizeof(uint64_t));
    created->rank = spec->doacross_rank;
    created->lane_stride = stride;
    created->counts = (uint64_t *)&created->progress[lanes * stride];
    for (unsigned axis = 0; axis < created->rank; axis++)
        created->counts[axis] = spec->doacross_counts[axis];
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
        lane = even_split_part(share->space.count, size, outer);
    }
    return &share->doacross->progress[lane * share->doacross->lane_stride];
}

void doacross_post(member *self, const ull *indices) {
    const doacross *loop = self->share->doacross;
    uint64_t position = indices[0];
    for (unsigned axis = 1; axis < loop->rank; axis++)
        position = position * loop->counts[axis] + indices[axis];
    atomic_store_explicit(lane_of(self, indices[0]), position + 1, memory_order_seq_cst);
    eventcount_notify(&self->team->events);
}

void doacross_wait(member *self, const ull *indices) {
    const doacross *loop = self->share->doacross;
    uint64_t position = 0;
    for (unsigned axis = 0; axis < loop->rank; axis++) {
        if (indices[axis] >= loop->counts[axis])
            return;
        position = position * loop->counts[axis] + indices[axis];
    }
    _Atomic uint64_t *lane = lane_of(self, indices[0]);
    for (backoff backoff = {0}; atomic_load_explicit(lane, memory_order_seq_cst) <= position;)
        team_wait(self, &backoff);
}
