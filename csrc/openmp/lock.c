#include "openmp/lock.h"
#include "scheduler/profile.h"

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

int nest_lock_enter(nest_lock *nest, task *self, bool wait) {
    if (atomic_load_explicit(&nest->owner, memory_order_relaxed) != self) {
        if (wait)
            lock_acquire(&nest->lock);
        else if (!mutex_try(&nest->lock))
            return 0;
        atomic_store_explicit(&nest->owner, self, memory_order_relaxed);
    }
    return ++nest->depth;
}

void nest_lock_leave(nest_lock *nest) {
    if (--nest->depth == 0) {
        atomic_store_explicit(&nest->owner, NULL, memory_order_relaxed);
        mutex_unlock(&nest->lock);
    }
}
