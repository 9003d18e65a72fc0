/* The kmp_* routines that LLVM's and Intel's omp.h declare, other than those for memory. */
#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "openmp/kmpc.h"
#include "openmp/routine.h"

#define NS_PER_MS 1000000

/* Opens the definition of a routine that takes one value, after its Fortran and Intel names. */
#define KMP_SETTER(name, type, argument)                                                           \
    ENTRY void kmp_##name(type argument);                                                          \
    ENTRY void kmp_##name##_(const type *value) {                                                  \
        kmp_##name(*value);                                                                        \
    }                                                                                              \
    ALIAS(kmpc_##name, kmp_##name);                                                                \
    ENTRY void kmp_##name(type argument)

#define ACTION(name) QUERY(void, name)

/* ---- Waiting and stacks. These settings are the whole process's. ---- */

KMP_SETTER(set_blocktime, int, milliseconds) {
    process();
    settings_set_spin(milliseconds > 0 ? (uint64_t)milliseconds * NS_PER_MS : 0);
}

QUERY(int, kmp_get_blocktime) {
    return (int)divide_up(atomic_load_explicit(&process()->spin_ns, memory_order_relaxed),
                          NS_PER_MS);
}

KMP_SETTER(set_stacksize_s, size_t, bytes) {
    process();
    settings_set_stack(bytes);
}

KMP_SETTER(set_stacksize, int, bytes) {
    kmp_set_stacksize_s(bytes > 0 ? (size_t)bytes : 0);
}

QUERY(size_t, kmp_get_stacksize_s) {
    process();
    return settings_stack_bytes();
}

QUERY(int, kmp_get_stacksize) {
    return (int)smaller(kmp_get_stacksize_s(), INT_MAX);
}

KMP_SETTER(set_library, int, mode) {
    member *self = current_member();
    if (mode < LIBRARY_SERIAL || mode > LIBRARY_THROUGHPUT)
        return;
    int earlier = atomic_exchange_explicit(&settings.library, mode, memory_order_relaxed);
    if (mode == LIBRARY_SERIAL)
        self->task->controls.threads = 1;
    else if (earlier == LIBRARY_SERIAL)
        self->task->controls.threads = settings.default_threads;
}

QUERY(int, kmp_get_library) {
    return atomic_load_explicit(&process()->library, memory_order_relaxed);
}

ACTION(kmp_set_library_serial) {
    kmp_set_library(LIBRARY_SERIAL);
}

ACTION(kmp_set_library_turnaround) {
    kmp_set_library(LIBRARY_TURNAROUND);
}

ACTION(kmp_set_library_throughput) {
    kmp_set_library(LIBRARY_THROUGHPUT);
}

/* ---- Those with nothing to set ---- */

/* Any number of loops may be under way. */
KMP_SETTER(set_disp_num_buffers, int, count) {
    (void)count;
}

ACTION(kmp_set_warnings_on) {}
ACTION(kmp_set_warnings_off) {}

ENTRY void kmp_set_defaults_(const char *text, size_t length) {
    warn("ignoring kmp_set_defaults('%.*s'): set the variable in the environment",
         (int)smaller(length, 80), text);
}

ENTRY void kmp_set_defaults(const char *text) {
    kmp_set_defaults_(text, SIZE_MAX);
}

ALIAS(kmpc_set_defaults, kmp_set_defaults);

/* No tool can attach. */
QUERY(int, omp_control_tool) {
    enum { NO_TOOL = -2 };
    return NO_TOOL;
}

/* ---- Affinity masks. A kmp_affinity_mask_t is a pointer. ---- */

ENTRY void kmp_create_affinity_mask(cpu_set_t **mask) {
    *mask = allocate(1, sizeof **mask);
}

ENTRY void kmp_destroy_affinity_mask(cpu_set_t **mask) {
    free(*mask);
    *mask = NULL;
}

ENTRY int kmp_set_affinity(cpu_set_t **mask) {
    process();
    return sched_setaffinity(0, sizeof **mask, *mask) == 0 ? 0 : errno;
}

ENTRY int kmp_get_affinity(cpu_set_t **mask) {
    return sched_getaffinity(0, sizeof **mask, *mask) == 0 ? 0 : errno;
}

SAME_IN_FORTRAN(kmp_create_affinity_mask);
SAME_IN_FORTRAN(kmp_destroy_affinity_mask);
SAME_IN_FORTRAN(kmp_set_affinity);
SAME_IN_FORTRAN(kmp_get_affinity);

QUERY(int, kmp_get_affinity_max_proc) {
    return (int)smaller(sysconf(_SC_NPROCESSORS_CONF), CPU_SETSIZE);
}

#define MASK_ROUTINE(verb, result)                                                                 \
    ENTRY int kmp_##verb##_affinity_mask_proc(int cpu, cpu_set_t **mask) {                         \
        return cpu < 0 || cpu >= kmp_get_affinity_max_proc() ? -1 : (result);                      \
    }                                                                                              \
    ENTRY int kmp_##verb##_affinity_mask_proc_(const int *cpu, cpu_set_t **mask) {                 \
        return kmp_##verb##_affinity_mask_proc(*cpu, mask);                                        \
    }                                                                                              \
    ALIAS(kmpc_##verb##_affinity_mask_proc, kmp_##verb##_affinity_mask_proc)

MASK_ROUTINE(set, (CPU_SET(cpu, *mask), 0));
MASK_ROUTINE(unset, (CPU_CLR(cpu, *mask), 0));
MASK_ROUTINE(get, CPU_ISSET(cpu, *mask) != 0);
