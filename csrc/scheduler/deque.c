#include "scheduler/deque.h"

#include <stdlib.h>

bool weave_deque_grow(weave_deque *deque) {
    int64_t bottom = weave_deque_bottom(deque);
    /* Pairs with weave_deque_take: thieves have finished with the places below `top`. */
    int64_t top = atomic_load_explicit(&deque->top, memory_order_acquire);
    weave_ring *ring = atomic_load_explicit(&deque->ring, memory_order_relaxed);
    if (!ring || bottom - top > ring->mask) {
        int64_t capacity = ring ? 2 * (ring->mask + 1) : WEAVE_FIRST_CAPACITY;
        weave_ring *larger = calloc(1, sizeof *ring + (size_t)capacity * sizeof ring->tasks[0]);
        if (!larger)
            return false;
        larger->mask = capacity - 1;
        larger->smaller = ring;
        for (int64_t i = top; i < bottom; i++) {
            weave_task *task =
                atomic_load_explicit(&ring->tasks[i & ring->mask], memory_order_relaxed);
            atomic_store_explicit(&larger->tasks[i & larger->mask], task, memory_order_relaxed);
        }
        ring = larger;
        /* Pairs with the acquire in weave_deque_peek. */
        atomic_store_explicit(&deque->ring, ring, memory_order_release);
    }
    deque->full_at = top + ring->mask + 1;
    return true;
}
