/* gcc's entries for regions, barriers, single, critical, atomic and cancellation. */
#include "openmp/abi.h"
#include "openmp/barrier.h"
#include "openmp/lock.h"
#include "openmp/region.h"
#include "openmp/thread.h"

ENTRY void GOMP_parallel(outlined_fn function, void *data, unsigned threads, unsigned flags) {
    region_run(region_prepare(threads, GOMP_BINDING(flags)), function, data, NULL);
}

ENTRY void GOMP_parallel_start(outlined_fn function, void *data, unsigned threads) {
    region_start(region_prepare(threads, BIND_FALSE), function, data, NULL);
}

ENTRY void GOMP_parallel_end(void) {
    region_join();
}

ENTRY void GOMP_barrier(void) {
    barrier_wait(current_member());
}

ENTRY bool GOMP_barrier_cancel(void) {
    return barrier_wait(current_member());
}

ENTRY bool GOMP_single_start(void) {
    return single_is_mine(current_member());
}

/* NULL tells the member to run the block itself. */
ENTRY void *GOMP_single_copy_start(void) {
    member *self = current_member();
    return single_is_mine(self) ? NULL : broadcast_receive(self);
}

ENTRY void GOMP_single_copy_end(void *data) {
    broadcast_send(current_member(), data);
}

ENTRY void GOMP_critical_start(void) {
    lock_acquire(&critical_lock);
}

ENTRY void GOMP_critical_end(void) {
    mutex_unlock(&critical_lock);
}

/* Each name has a zeroed word of its own in the program. */
ENTRY void GOMP_critical_name_start(mutex *name) {
    lock_acquire(name);
}

ENTRY void GOMP_critical_name_end(mutex *name) {
    mutex_unlock(name);
}

ENTRY void GOMP_atomic_start(void) {
    lock_acquire(&atomic_lock);
}

ENTRY void GOMP_atomic_end(void) {
    mutex_unlock(&atomic_lock);
}

static cancel_kind kind_of(int construct) {
    enum { PARALLEL = 1, LOOP = 2, SECTIONS = 4, TASKGROUP = 8 };
    return construct & (LOOP | SECTIONS) ? CANCEL_WORKSHARE
           : construct & TASKGROUP       ? CANCEL_TASKGROUP
                                         : CANCEL_REGION;
}

ENTRY bool GOMP_cancellation_point(int construct) {
    return cancel_is_active(current_member(), kind_of(construct));
}

ENTRY bool GOMP_cancel(int construct, bool condition) {
    return (condition ? cancel_activate : cancel_is_active)(current_member(), kind_of(construct));
}
