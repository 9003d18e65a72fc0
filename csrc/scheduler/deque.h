/* A work-stealing deque, after Chase and Lev, "Dynamic Circular Work-Stealing Deque" (2005).
 *
 * The owner pushes and pops at the bottom, and thieves take from the top. The accesses to `top`
 * and `bottom` are seq_cst, and pair with one another: each side writes its own end and then reads
 * the other's, so at least one of them sees that they are after the same task. */
#ifndef WEAVE_DEQUE_H
#define WEAVE_DEQUE_H

#include "platform/platform.h"

#define WEAVE_FIRST_CAPACITY 256

typedef struct weave_ring {
    int64_t mask;
    struct weave_ring *smaller; /* never freed, as a slow thief may still be reading it */
    _Atomic(weave_task *) tasks[];
} weave_ring;

/* All zeros is an empty deque. */
typedef struct weave_deque {
    _Alignas(WEAVE_LINE) _Atomic int64_t top;
    _Alignas(WEAVE_LINE) _Atomic int64_t bottom;
    _Atomic(weave_ring *) ring;
    int64_t full_at; /* the owner's note: there is room at least until `bottom` gets here */
} weave_deque;

/* Owner only. Makes room for one push, and fails only for want of memory. */
bool weave_deque_grow(weave_deque *deque);

/* Owner only. */
static inline int64_t weave_deque_bottom(weave_deque *deque) {
    return atomic_load_explicit(&deque->bottom, memory_order_relaxed);
}

static inline bool weave_deque_has_room(weave_deque *deque) {
    return weave_deque_bottom(deque) < deque->full_at;
}

static inline bool weave_deque_reserve(weave_deque *deque) {
    return WEAVE_LIKELY(weave_deque_has_room(deque)) || weave_deque_grow(deque);
}

/* Owner only, after weave_deque_reserve or a pop. Returns true if the deque was empty. */
static inline bool weave_deque_push(weave_deque *deque, weave_task *task) {
    int64_t bottom = weave_deque_bottom(deque);
    weave_ring *ring = atomic_load_explicit(&deque->ring, memory_order_relaxed);
    atomic_store_explicit(&ring->tasks[bottom & ring->mask], task, memory_order_relaxed);
    /* Publishes the task to weave_deque_peek. Either we see below that the last thief emptied the
     * deque, or that thief sees this task when it looks for more. */
    atomic_store_explicit(&deque->bottom, bottom + 1, memory_order_seq_cst);
    return atomic_load_explicit(&deque->top, memory_order_seq_cst) >= bottom;
}

/* Owner only. Takes back the task at `position`, the newest, unless a thief has it. */
static inline bool weave_deque_retract(weave_deque *deque, int64_t position) {
    atomic_store_explicit(&deque->bottom, position, memory_order_seq_cst);
    int64_t top = atomic_load_explicit(&deque->top, memory_order_seq_cst);
    if (WEAVE_LIKELY(top < position))
        return true;
    /* The last task goes to whoever advances `top`. */
    bool won = top == position &&
               atomic_compare_exchange_strong_explicit(&deque->top, &top, position + 1,
                                                       memory_order_seq_cst, memory_order_seq_cst);
    atomic_store_explicit(&deque->bottom, position + 1, memory_order_seq_cst);
    return won;
}

/* Owner only. Returns NULL if the deque is empty. */
static inline weave_task *weave_deque_pop(weave_deque *deque) {
    int64_t newest = weave_deque_bottom(deque) - 1;
    /* `top` only grows, so a stale value never says wrongly that the deque is empty. */
    if (atomic_load_explicit(&deque->top, memory_order_relaxed) > newest ||
        !weave_deque_retract(deque, newest))
        return NULL;
    weave_ring *ring = atomic_load_explicit(&deque->ring, memory_order_relaxed);
    return atomic_load_explicit(&ring->tasks[newest & ring->mask], memory_order_relaxed);
}

/* Any thread. The oldest task and its position, or NULL. It may be followed only once
 * weave_deque_take has succeeded. */
static inline weave_task *weave_deque_peek(weave_deque *deque, int64_t *position) {
    *position = atomic_load_explicit(&deque->top, memory_order_seq_cst);
    if (*position >= atomic_load_explicit(&deque->bottom, memory_order_seq_cst))
        return NULL;
    /* Pairs with the release in weave_deque_grow. */
    weave_ring *ring = atomic_load_explicit(&deque->ring, memory_order_acquire);
    return atomic_load_explicit(&ring->tasks[*position & ring->mask], memory_order_relaxed);
}

static inline bool weave_deque_take(weave_deque *deque, int64_t position) {
    return atomic_compare_exchange_strong_explicit(&deque->top, &position, position + 1,
                                                   memory_order_seq_cst, memory_order_seq_cst);
}

/* Any thread. */
static inline bool weave_deque_empty(weave_deque *deque) {
    int64_t top = atomic_load_explicit(&deque->top, memory_order_seq_cst);
    return top >= atomic_load_explicit(&deque->bottom, memory_order_seq_cst);
}

/* Any thread. Returns NULL only after seeing the deque empty. */
static inline weave_task *weave_deque_steal(weave_deque *deque) {
    while (!weave_deque_empty(deque)) {
        int64_t position;
        weave_task *task = weave_deque_peek(deque, &position);
        if (task && weave_deque_take(deque, position))
            return task;
    }
    return NULL;
}

#endif
