/* The iterations of the whole nest are numbered in order. A lane is a set of them that one member
 * runs in that order: all of its own in a static loop, or else one chunk. Each lane records how far
 * it has got, with a release that hands an iteration's writes to the waiter's acquire. */
#include "openmp/doacross.h"

#include "openmp/team_wait.h"

#define MOST_PADDED_LANES 4096
#define FIRST_SLEEP_NS 1000000

/* A lane that a member has looked up, and how far it had got when the member last read it. */
typedef struct bookmark {
    _Atomic uint64_t *lane;
    uint64_t outer, progress;
} bookmark;

/* These spare a member the divisions, and reads of a line that another keeps writing. */
struct doacross_view {
    _Alignas(WEAVE_LINE) bookmark own;
    bookmark awaited;
};

void doacross_pause(member *self, doacross_patience *patience) {
    uint32_t ticket = patience->backoff.ticket;
    if (ticket && ticket != patience->timed_ticket) {
        patience->timed_ticket = ticket;
        weave_private_futex_wait(&self->team->events, ticket, FIRST_SLEEP_NS);
        if (atomic_load_explicit(&self->team->events, memory_order_relaxed) == ticket)
            return;
    }
    team_wait(self, &patience->backoff);
}

doacross *doacross_create(const workshare *share, const loop_spec *spec, int size) {
    if (size == 1)
        return NULL;
    size_t lanes = share->schedule == SCHEDULE_STATIC ? (size_t)size
                                                      : divide_up(share->space.count, share->chunk);
    size_t stride = lanes <= MOST_PADDED_LANES ? 8 : 1;
    size_t words = sizeof(doacross) / sizeof(uint64_t) + spec->doacross_rank +
                   ((size_t)size + 1) * sizeof(struct doacross_view) / sizeof(uint64_t);
    doacross *created = allocate(smaller(lanes * stride, SIZE_MAX / 2) + words, sizeof(uint64_t));
    created->rank = spec->doacross_rank;
    created->lane_stride = stride;
    created->counts = (uint64_t *)&created->progress[lanes * stride];
    char *rest = (char *)&created->counts[created->rank];
    created->views = (struct doacross_view *)(rest + -(uintptr_t)rest % WEAVE_LINE);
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

static bookmark *turn_to(member *self, bookmark *mark, uint64_t outer) {
    if (!mark->lane || mark->outer != outer)
        *mark = (bookmark){lane_of(self, outer), outer, 0};
    return mark;
}

void doacross_post(member *self, const ull *indices) {
    const doacross *loop = self->share->doacross;
    uint64_t position = indices[0];
    for (unsigned axis = 1; axis < loop->rank; axis++)
        position = position * loop->counts[axis] + indices[axis];
    bookmark *mark = turn_to(self, &loop->views[self->number].own, indices[0]);
    atomic_store_explicit(mark->lane, position + 1, memory_order_release);
    doacross_notify(self);
}

void doacross_wait(member *self, const ull *indices) {
    const doacross *loop = self->share->doacross;
    uint64_t position = 0;
    for (unsigned axis = 0; axis < loop->rank; axis++) {
        if (indices[axis] >= loop->counts[axis])
            return;
        position = position * loop->counts[axis] + indices[axis];
    }
    struct doacross_view *view = &loop->views[self->number];
    /* Its own earlier iterations have run. */
    if (view->own.lane && view->own.outer == indices[0])
        return;
    bookmark *mark = turn_to(self, &view->awaited, indices[0]);
    if (mark->progress > position)
        return;
    for (doacross_patience patience = {0};
         (mark->progress = atomic_load_explicit(mark->lane, memory_order_acquire)) <= position;)
        doacross_pause(self, &patience);
}
