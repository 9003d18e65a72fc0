/* The lock routines. */

#include "openmp/abi.h"
#include "openmp/lock.h"
#include "openmp/thread.h"

/* ---- Simple locks ---- */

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

SAME_IN_FORTRAN(omp_init_lock);
SAME_IN_FORTRAN(omp_destroy_lock);
SAME_IN_FORTRAN(omp_set_lock);
SAME_IN_FORTRAN(omp_unset_lock);
SAME_IN_FORTRAN(omp_test_lock);

/* ---- Nestable locks, which a task owns ---- */

ENTRY void omp_init_nest_lock(nest_lock *nest) {
    atomic_init(nest, NULL);
}

ENTRY void omp_destroy_nest_lock(nest_lock *nest) {
    nest_lock_destroy(nest);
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

SAME_IN_FORTRAN(omp_init_nest_lock);
SAME_IN_FORTRAN(omp_destroy_nest_lock);
SAME_IN_FORTRAN(omp_set_nest_lock);
SAME_IN_FORTRAN(omp_unset_nest_lock);
SAME_IN_FORTRAN(omp_test_nest_lock);

/* ---- Hints are ignored ---- */

ALIAS(omp_init_lock_with_hint, omp_init_lock);
ALIAS(omp_init_lock_with_hint_, omp_init_lock);
ALIAS(omp_init_nest_lock_with_hint, omp_init_nest_lock);
ALIAS(omp_init_nest_lock_with_hint_, omp_init_nest_lock);
