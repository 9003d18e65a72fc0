#include "openmp/lock.h"

#include "scheduler/profile.h"
#include <stdlib.h>

_Alignas(WEAVE_LINE) mutex critical_lock;
_Alignas(WEAVE_LINE) mutex atomic_lock;

void lock_wait(mutex *lock) {
    settings_read();
    weave_span span;
    weave_span_begin(&span, WEAVE_SPAN_WAIT, "lock", NULL);
    mutex_lock_slowly(lock);
    weave_span_end(&span);
}

/* A thread that held one of these in the parent does not exist in the child. */
void locks_after_fork(void) {
    atomic_store_explicit(&critical_lock, UNLOCKED, memory_order_relaxed);
    atomic_store_explicit(&atomic_lock, UNLOCKED, memory_order_relaxed);
}

typedef struct nest_state {
    mutex lock;
    int depth;
    _Atomic(task *) owner; /* relaxed: a task only asks whether it is the owner itself */
} nest_state;

static nest_state *state_of(nest_lock *lock) {
    /* The acquires here pair with the release, which publishes the state. */
    nest_state *found = atomic_load_explicit(lock, memory_order_acquire);
    if (WEAVE_LIKELY(found))
        return found;
    nest_state *made = allocate(1, sizeof *made);
    if (atomic_compare_exchange_strong_explicit(lock, &found, made, memory_order_acq_rel,
                                                memory_order_acquire))
        return made;
    free(made);
    return found;
}

void nest_lock_destroy(nest_lock *lock) {
    free(atomic_exchange_explicit(lock, NULL, memory_order_relaxed));
}

int nest_lock_enter(nest_lock *lock, task *self, bool wait) {
    nest_state *nest = state_of(lock);
    if (atomic_load_explicit(&nest->owner, memory_order_relaxed) != self) {
        if (wait)
            lock_acquire(&nest->lock);
        else if (!mutex_try(&nest->lock))
            return 0;
        atomic_store_explicit(&nest->owner, self, memory_order_relaxed);
    }
    return ++nest->depth;
}

void nest_lock_leave(nest_lock *lock) {
    nest_state *nest = atomic_load_explicit(lock, memory_order_relaxed);
    if (--nest->depth == 0) {
        atomic_store_explicit(&nest->owner, NULL, memory_order_relaxed);
        mutex_unlock(&nest->lock);
    }
}
