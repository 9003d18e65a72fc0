/* critical, atomic and the lock routines. Whoever holds a lock is running, so waiting for one needs
 * no further threads. */
#include <stdlib.h>

#include "openmp/team.h"

static _Alignas(WEAVE_LINE) mutex critical_lock;
static _Alignas(WEAVE_LINE) mutex atomic_lock;

static inline void acquire(mutex *lock) {
    if (WEAVE_LIKELY(mutex_try(lock)))
        return;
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

ENTRY void GOMP_critical_start(void) {
    acquire(&critical_lock);
}

ENTRY void GOMP_critical_end(void) {
    mutex_unlock(&critical_lock);
}

/* Each name has a zeroed word of its own in the program. */
ENTRY void GOMP_critical_name_start(mutex *name) {
    acquire(name);
}

ENTRY void GOMP_critical_name_end(mutex *name) {
    mutex_unlock(name);
}

ENTRY void GOMP_atomic_start(void) {
    acquire(&atomic_lock);
}

ENTRY void GOMP_atomic_end(void) {
    mutex_unlock(&atomic_lock);
}

/* ---- Simple locks, which are the same in Fortran ---- */

ENTRY void omp_init_lock(mutex *lock) {
    atomic_init(lock, UNLOCKED);
}

ENTRY void omp_destroy_lock(mutex *lock) {
    (void)lock;
}

ENTRY void omp_set_lock(mutex *lock) {
    acquire(lock);
}

ENTRY void omp_unset_lock(mutex *lock) {
    mutex_unlock(lock);
}

ENTRY int omp_test_lock(mutex *lock) {
    return mutex_try(lock);
}

#define SAME_IN_FORTRAN(name) ENTRY __typeof__(name) name##_ __attribute__((alias(#name)))
SAME_IN_FORTRAN(omp_init_lock);
SAME_IN_FORTRAN(omp_destroy_lock);
SAME_IN_FORTRAN(omp_set_lock);
SAME_IN_FORTRAN(omp_unset_lock);
SAME_IN_FORTRAN(omp_test_lock);

/* ---- Nestable locks, which a task owns ---- */

typedef struct nest_lock {
    mutex lock;
    int depth;
    _Atomic(task *) owner; /* relaxed: a task only asks whether it is the owner itself */
} nest_lock;

_Static_assert(sizeof(nest_lock) == 8 + sizeof(void *), "the size of omp_nest_lock_t");

/* Returns the new depth, or 0 if another task has the lock and `wait` is false. */
static int enter(nest_lock *nest, bool wait) {
    task *self = current_member()->task;
    if (atomic_load_explicit(&nest->owner, memory_order_relaxed) != self) {
        if (wait)
            acquire(&nest->lock);
        else if (!mutex_try(&nest->lock))
            return 0;
        atomic_store_explicit(&nest->owner, self, memory_order_relaxed);
    }
    return ++nest->depth;
}

static void leave(nest_lock *nest) {
    if (--nest->depth == 0) {
        atomic_store_explicit(&nest->owner, NULL, memory_order_relaxed);
        mutex_unlock(&nest->lock);
    }
}

ENTRY void omp_init_nest_lock(nest_lock *nest) {
    *nest = (nest_lock){0};
}

ENTRY void omp_destroy_nest_lock(nest_lock *nest) {
    (void)nest;
}

ENTRY void omp_set_nest_lock(nest_lock *nest) {
    enter(nest, true);
}

ENTRY void omp_unset_nest_lock(nest_lock *nest) {
    leave(nest);
}

ENTRY int omp_test_nest_lock(nest_lock *nest) {
    return enter(nest, false);
}

/* Fortran's variable has room only for a pointer. */

ENTRY void omp_init_nest_lock_(nest_lock **nest) {
    *nest = allocate(1, sizeof **nest);
}

ENTRY void omp_destroy_nest_lock_(nest_lock **nest) {
    free(*nest);
    *nest = NULL;
}

ENTRY void omp_set_nest_lock_(nest_lock **nest) {
    enter(*nest, true);
}

ENTRY void omp_unset_nest_lock_(nest_lock **nest) {
    leave(*nest);
}

ENTRY int omp_test_nest_lock_(nest_lock **nest) {
    return enter(*nest, false);
}
