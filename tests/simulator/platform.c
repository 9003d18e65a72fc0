/* csrc/platform, on the simulated machine. It has no affinities. */
#include "platform/platform.h"

#include <stdio.h>

#include "machine.h"

void weave_private_futex_wait(_Atomic uint32_t *word, uint32_t expected, int64_t timeout_ns) {
    sim_yield(0);
    if (*word == expected && timeout_ns != 0)
        sim_sleep(word, (double)timeout_ns);
    else
        sim_work(sim.costs.clock);
}

void weave_private_futex_wake(_Atomic uint32_t *word, int count) {
    sim_wake(word, count);
}

int weave_thread_start_apart(void *(*function)(void *), void *argument, size_t stack_bytes, int cpu,
                             bool *excluded) {
    *excluded = false;
    return weave_private_thread_start(function, argument, stack_bytes);
}

int weave_private_thread_start(void *(*function)(void *), void *argument, size_t stack_bytes) {
    sim_start(function, argument);
    return 0;
}

void weave_cpu_relax(void) {
    sim_self->now += sim.costs.pause;
}

void *weave_address_for_others(void *local) {
    return sim_saved_local(local);
}

uint64_t weave_tick_scale = 1 << 24;

void weave_calibrate_ticks(void) {}

uint64_t weave_private_now_ns(void) {
    return (uint64_t)(sim_self->now += sim.costs.clock);
}

int64_t weave_process_cpu_ns(void) {
    return (int64_t)sim_cpu_time();
}

int weave_os_affinity(void) {
    return sim.cores;
}

int weave_os_unpin(void) {
    return sim.cores;
}

double weave_os_quota(const char *root) {
    return 0;
}

uintptr_t weave_os_stack_floor(size_t *size) {
    *size = SIM_STACK_BYTES;
    return (uintptr_t)sim_self->stack;
}

int64_t weave_os_preemptions(void) {
    return sim_self->preemptions;
}

void weave_os_name_thread(const char *name) {}

void weave_os_name_code(const void *code, char *name, size_t capacity) {
    snprintf(name, capacity, "%p", code);
}

int weave_os_thread(void) {
    return sim_self->number;
}

int weave_os_cpu(void) {
    return sim_self->core;
}

int weave_os_cache_of(const char *root, int cpu) {
    return sim.cores_per_cache ? cpu - cpu % sim.cores_per_cache : 0;
}

bool weave_os_exclude_cpu(int thread, int cpu) {
    return false;
}

void weave_os_allow_cpu(int cpu) {}

/* The linker sends these here (--wrap), since all fibers are one thread to the C library. */

int __wrap_pthread_mutex_lock(pthread_mutex_t *mutex) {
    while (pthread_mutex_trylock(mutex) != 0)
        sim_sleep(mutex, WEAVE_FOREVER);
    return 0;
}

int __real_pthread_mutex_unlock(pthread_mutex_t *mutex);

int __wrap_pthread_mutex_unlock(pthread_mutex_t *mutex) {
    int error = __real_pthread_mutex_unlock(mutex);
    sim_wake(mutex, 1);
    return error;
}
