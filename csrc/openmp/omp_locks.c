/* The lock routines. */
#include <stdlib.h>

#include "openmp/abi.h"
#include "openmp/lock.h"
#include "openmp/thread.h"

/* ---- Simple locks, which are the same in Fortran ---- */

ENTRY void omp_init_lock(mutex *lock) {
    atomic_init(lock, UNLOCKED);
}

ENTRY void omp_destroy_lock(mutex *lock) {
    (void)lock;
}

ENTRY void omp_set_lock(mutex *lock) {
    lock_acquire(lock);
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

_Static_assert(sizeof(nest_lock) == 8 + sizeof(void *), "the size of omp_nest_lock_t");

ENTRY void omp_init_nest_lock(nest_lock *nest) {
    *nest = (nest_lock){0};
}

ENTRY void omp_destroy_nest_lock(nest_lock *nest) {
    (void)nest;
}

ENTRY void omp_set_nest_lock(nest_lock *nest) {
    nest_lock_enter(nest, current_member()->task, true);
}

ENTRY void omp_unset_nest_lock(nest_lock *nest) {
    nest_lock_leave(nest);
}

ENTRY int omp_test_nest_lock(nest_lock *nest) {
    return nest_lock_enter(nest, current_member()->task, false);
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
    nest_lock_enter(*nest, current_member()->task, true);
}

ENTRY void omp_unset_nest_lock_(nest_lock **nest) {
    nest_lock_leave(*nest);
}

ENTRY int omp_test_nest_lock_(nest_lock **nest) {
    return nest_lock_enter(*nest, current_member()->task, false);
}
