/* A member that finds its chunks short takes several at a time. They stay where the others can take
 * them once the counter runs out, so the loop is as well balanced as without.
 *
 * The compiler takes lastprivate's values from a member whose final chunk was the loop's last. So
 * that chunk is kept back, in one more batch, until there is no other to be had. */
#include "openmp/batches.h"

#include <sched.h>

#define FEWEST_CHUNKS_PER_MEMBER 256
#define MOST_ITERATIONS ((uint64_t)1 << 48)
#define LARGEST_BATCH 64
/* Batches grow while they take less than this, and otherwise shrink. */
#define SHORT_BATCH_NS 2000
#define LEFT_BITS 8
/* No chunks, but about to have some. */
#define FILLING ((uint64_t)1 << 63)

struct batch {
    /* The iteration at which the batch ends, above LEFT_BITS that count its chunks not taken. */
    _Alignas(WEAVE_LINE) _Atomic uint64_t chunks;
    /* The rest is the member's own. */
    uint64_t filled_ns;
    uint64_t size; /* 0 once the counter has run out */
};

static uint64_t last_chunk(const workshare *share) {
    return (share->space.count - 1) / share->chunk * share->chunk;
}

batch *batches_create(const workshare *share, int size) {
    uint64_t count = share->space.count;
    if (count > MOST_ITERATIONS || count / share->chunk < (uint64_t)size * FEWEST_CHUNKS_PER_MEMBER)
        return NULL;
    batch *batches = allocate_aligned(WEAVE_LINE, ((size_t)size + 1) * sizeof *batches);
    for (int number = 0; number < size; number++)
        batches[number] = (batch){.size = 1};
    batches[size] = (batch){.chunks = (last_chunk(share) + share->chunk) << LEFT_BITS | 1};
    return batches;
}

static inline bool take_from(batch *batch, uint64_t chunk, uint64_t *first) {
    uint64_t seen = atomic_load_explicit(&batch->chunks, memory_order_relaxed);
    for (uint64_t left; (left = seen % (1 << LEFT_BITS));)
        if (atomic_compare_exchange_weak_explicit(&batch->chunks, &seen, seen - 1,
                                                  memory_order_relaxed, memory_order_relaxed)) {
            *first = (seen >> LEFT_BITS) - left * chunk;
            return true;
        }
    return false;
}

static bool refill(batch *own, workshare *share, uint64_t *first) {
    uint64_t now = weave_private_now_ns(), chunk = share->chunk, end = last_chunk(share);
    own->size = now - own->filled_ns < SHORT_BATCH_NS ? smaller(2 * own->size, LARGEST_BATCH)
                                                      : divide_up(own->size, 2);
    own->filled_ns = now;
    atomic_store_explicit(&own->chunks, FILLING, memory_order_relaxed);
    /* Pairs with itself: whoever finds that the counter has run out sees every earlier FILLING. */
    *first = atomic_fetch_add_explicit(&share->taken, own->size * chunk, memory_order_acq_rel);
    uint64_t chunks = *first < end ? smaller(own->size, (end - *first) / chunk) : 0;
    uint64_t rest = chunks ? (*first + chunks * chunk) << LEFT_BITS | (chunks - 1) : 0;
    atomic_store_explicit(&own->chunks, rest, memory_order_relaxed);
    if (!chunks)
        own->size = 0;
    return chunks;
}

static __attribute__((noinline)) bool find_more(member *self, batch *own, uint64_t *first) {
    workshare *share = self->share;
    if (own->size && refill(own, share, first))
        return true;
    for (int step = 1; step < self->size; step++) {
        batch *other = &share->batches[(self->number + step) % self->size];
        for (backoff backoff = {0};
             atomic_load_explicit(&other->chunks, memory_order_relaxed) == FILLING;)
            if (!keep_spinning(&backoff, team_is_crowded(self->team)))
                sched_yield();
        if (take_from(other, share->chunk, first))
            return true;
    }
    return take_from(&share->batches[self->size], share->chunk, first);
}

bool batches_take(member *self, uint64_t *first) {
    batch *own = &self->share->batches[self->number];
    return take_from(own, self->share->chunk, first) || find_more(self, own, first);
}
