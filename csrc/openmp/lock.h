/* The locks behind critical, atomic and the lock routines. Whoever holds a lock is running, so
 * waiting for one needs no further threads. */
#ifndef WEAVE_OPENMP_LOCK_H
#define WEAVE_OPENMP_LOCK_H

#include "openmp/task_record.h"

extern WEAVE_HIDDEN mutex critical_lock, atomic_lock;
void locks_after_fork(void);

void lock_wait(mutex *lock);

static inline void lock_acquire(mutex *lock) {
    if (WEAVE_UNLIKELY(!mutex_try(lock)))
        lock_wait(lock);
}

/* A lock that a task may take again. LLVM's omp_nest_lock_t, and Fortran's, have room only for a
 * pointer. It is NULL until the first use. */
typedef _Atomic(struct nest_state *) nest_lock;

/* Returns the new depth, or 0 if another task has the lock and `wait` is false. */
int nest_lock_enter(nest_lock *lock, task *self, bool wait);
void nest_lock_leave(nest_lock *lock);
void nest_lock_destroy(nest_lock *lock);

#endif
