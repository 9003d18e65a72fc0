/* LLVM's entries for barriers, single, masked, critical, reductions and cancellation. */
#include "openmp/barrier.h"
#include "openmp/kmpc.h"
#include "openmp/lock.h"
#include "openmp/ordered.h"
#include "openmp/schedule.h"
#include "openmp/workshare.h"

ENTRY void __kmpc_barrier(void) {
    barrier_wait(current_member());
}

ENTRY int32_t __kmpc_cancel_barrier(void) {
    return barrier_wait(current_member());
}

ENTRY void __kmpc_flush(void) {
    __sync_synchronize();
}

ENTRY int32_t __kmpc_master(void) {
    return current_member()->number == 0;
}

ENTRY int32_t __kmpc_masked(CALLER, int32_t filter) {
    return current_member()->number == filter;
}

ENTRY int32_t __kmpc_single(void) {
    return single_is_mine(current_member());
}

ENTRY void __kmpc_end_master(void) {}
ENTRY void __kmpc_end_masked(void) {}
ENTRY void __kmpc_end_single(void) {}
ENTRY void __kmpc_scope(void) {}
ENTRY void __kmpc_end_scope(void) {}

/* `data` is NULL in all members but the one that ran the block. The compiler adds a barrier. */
ENTRY void *__kmpc_copyprivate_light(CALLER, void *data) {
    member *self = current_member();
    if (!data)
        return broadcast_receive(self);
    broadcast_send(self, data);
    return data;
}

ENTRY void __kmpc_copyprivate(CALLER, size_t size, void *data, void (*copy)(void *to, void *from),
                              int32_t ran_it) {
    (void)size;
    void *source = __kmpc_copyprivate_light(location, global_number, ran_it ? data : NULL);
    if (source && !ran_it)
        copy(data, source);
    barrier_wait(running_member);
}

/* Each name has zeroed words of its own in the program. */
ENTRY void __kmpc_critical(CALLER, mutex *name) {
    lock_acquire(name);
}

ALIAS(__kmpc_critical_with_hint, __kmpc_critical);

ENTRY void __kmpc_end_critical(CALLER, mutex *name) {
    mutex_unlock(name);
}

ENTRY void __kmpc_atomic_start(void) {
    lock_acquire(&atomic_lock);
}

ENTRY void __kmpc_atomic_end(void) {
    mutex_unlock(&atomic_lock);
}

/* ---- Reductions: each member adds its own part to the original, one at a time ---- */

/* An ordered loop with an iteration for each member. */
static void await_lower_members(member *self) {
    workshare_enter(
        self, &(loop_spec){signed_iterations(0, self->size, 1), SCHEDULE_STATIC, .ordered = true});
    ull start, end;
    schedule_next(&start, &end);
    ordered_begin(self);
}

ENTRY int32_t __kmpc_reduce_nowait(void) {
    enum { COMBINE_THEN_CALL_END = 1 };
    member *self = current_member();
    if (settings.ordered_reductions)
        await_lower_members(self);
    else
        lock_acquire(&self->team->reduction_lock);
    return COMBINE_THEN_CALL_END;
}

ENTRY void __kmpc_end_reduce_nowait(void) {
    if (settings.ordered_reductions)
        ordered_end(running_member);
    else
        mutex_unlock(&running_member->team->reduction_lock);
}

ALIAS(__kmpc_reduce, __kmpc_reduce_nowait);

ENTRY void __kmpc_end_reduce(void) {
    __kmpc_end_reduce_nowait();
    barrier_wait(running_member);
}

/* ---- Cancellation ---- */

static cancel_kind kind_of(int32_t construct) {
    enum { PARALLEL = 1, LOOP, SECTIONS, TASKGROUP };
    return construct == PARALLEL    ? CANCEL_REGION
           : construct == TASKGROUP ? CANCEL_TASKGROUP
                                    : CANCEL_WORKSHARE;
}

ENTRY int32_t __kmpc_cancel(CALLER, int32_t construct) {
    return cancel_activate(current_member(), kind_of(construct));
}

ENTRY int32_t __kmpc_cancellationpoint(CALLER, int32_t construct) {
    return cancel_is_active(current_member(), kind_of(construct));
}
