#include "scheduler/alert.h"

#include "scheduler/warning.h"

#define STACK_BYTES ((size_t)1 << 20)

enum { ABSENT, WATCHING, ASLEEP };

/* Like a worker's bit in the pool, this pairs with weave_offers: all accesses are seq_cst. */
static _Alignas(WEAVE_LINE) _Atomic uint32_t state;
static void *(*start_routine)(void *);

void weave_alert_set_up(void *(*monitor)(void *)) {
    start_routine = monitor;
}

void weave_alert_monitor(void) {
    if (atomic_load_explicit(&state, memory_order_seq_cst) == WATCHING)
        return;
    uint32_t previous = atomic_exchange_explicit(&state, WATCHING, memory_order_seq_cst);
    if (previous == ASLEEP)
        weave_private_futex_wake(&state, 1);
    else if (previous == ABSENT &&
             weave_private_thread_start(start_routine, NULL, STACK_BYTES) != 0)
        weave_warn_of_thread_failure();
}

void weave_alert_pause(int64_t timeout_ns) {
    weave_private_futex_wait(&state, WATCHING, timeout_ns);
}

void weave_alert_prepare_wait(void) {
    atomic_store_explicit(&state, ASLEEP, memory_order_seq_cst);
}

void weave_alert_wait(bool found_work) {
    if (found_work)
        atomic_store_explicit(&state, WATCHING, memory_order_seq_cst);
    while (atomic_load_explicit(&state, memory_order_seq_cst) == ASLEEP)
        weave_private_futex_wait(&state, ASLEEP, WEAVE_FOREVER);
}

void weave_alert_after_fork(void) {
    atomic_store_explicit(&state, ABSENT, memory_order_relaxed);
}
