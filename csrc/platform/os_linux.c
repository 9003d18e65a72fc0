/* What Linux knows about this process and its threads. */
#include "platform/platform.h"

#ifdef __linux__
#include <limits.h>
#include <pthread.h>
#include <sched.h>
#include <sys/auxv.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#define MOST_CPUS 8192

typedef cpu_set_t cpu_mask[MOST_CPUS / CPU_SETSIZE];

/* Linux has a mask for each thread and none for the process, so the main thread's stands for it. */
static bool read_affinities(cpu_mask own, cpu_mask process) {
    if (sched_getaffinity(0, sizeof(cpu_mask), own) != 0 ||
        sched_getaffinity(getpid(), sizeof(cpu_mask), process) != 0)
        return false;
    CPU_OR_S(sizeof(cpu_mask), process, process, own);
    return true;
}

int weave_os_affinity(void) {
    cpu_mask own, process;
    return read_affinities(own, process) ? CPU_COUNT_S(sizeof process, process)
                                         : (int)sysconf(_SC_NPROCESSORS_ONLN);
}

int weave_os_unpin(void) {
    cpu_mask own, process;
    if (!read_affinities(own, process))
        return MOST_CPUS;
    if (!CPU_EQUAL_S(sizeof own, own, process))
        sched_setaffinity(0, sizeof process, process);
    return CPU_COUNT_S(sizeof process, process);
}

bool weave_private_is_main_thread(void) {
    return weave_os_thread() == getpid();
}

#ifndef __GLIBC__
#define UNLIMITED_STACK ((size_t)8 << 20)

/* musl reports only as much of the first stack as has been used so far. It may grow to its limit,
 * counted from the program's name, which lies above the arguments and the environment. */
static void extend_first_stack(void **floor, size_t *size) {
    uintptr_t top = (uintptr_t)*floor + *size, page = getauxval(AT_PAGESZ);
    /* In a forked child, the main thread may be on another stack. */
    if (getauxval(AT_RANDOM) - (uintptr_t)*floor > *size + page)
        return;
    struct rlimit limit;
    bool is_limited = getrlimit(RLIMIT_STACK, &limit) == 0 && limit.rlim_cur < top / 2;
    uintptr_t end = getauxval(AT_EXECFN) + PATH_MAX + page;
    uintptr_t lowest = (end > top ? end : top) - (is_limited ? limit.rlim_cur : UNLIMITED_STACK);
    if (lowest < (uintptr_t)*floor) {
        *floor = (void *)lowest;
        *size = top - lowest;
    }
}
#endif

uintptr_t weave_os_stack_floor(size_t *size) {
    pthread_attr_t attributes;
    void *floor = NULL;
    *size = 0;
    if (pthread_getattr_np(pthread_self(), &attributes) == 0) {
        pthread_attr_getstack(&attributes, &floor, size);
        pthread_attr_destroy(&attributes);
#ifndef __GLIBC__
        extend_first_stack(&floor, size);
#endif
    }
    return (uintptr_t)floor;
}

int64_t weave_os_preemptions(void) {
    struct rusage usage = {0};
    getrusage(RUSAGE_THREAD, &usage);
    return usage.ru_nivcsw;
}

void weave_os_name_thread(const char *name) {
    pthread_setname_np(pthread_self(), name);
}

int weave_os_thread(void) {
    return (int)syscall(SYS_gettid);
}

int weave_os_cpu(void) {
    return sched_getcpu();
}

static bool affinity_without(int thread, int cpu, cpu_mask allowed) {
    if (cpu == WEAVE_NO_CPU || sched_getaffinity(thread, sizeof(cpu_mask), allowed) != 0 ||
        !CPU_ISSET_S(cpu, sizeof(cpu_mask), allowed))
        return false;
    CPU_CLR_S(cpu, sizeof(cpu_mask), allowed);
    return CPU_COUNT_S(sizeof(cpu_mask), allowed) > 0;
}

bool weave_os_exclude_cpu(int thread, int cpu) {
    cpu_mask allowed;
    return affinity_without(thread, cpu, allowed) &&
           sched_setaffinity(thread, sizeof allowed, allowed) == 0;
}

bool weave_os_exclude_cpu_from_start(pthread_attr_t *attributes, int cpu) {
#ifdef __GLIBC__
    cpu_mask allowed;
    return affinity_without(0, cpu, allowed) &&
           pthread_attr_setaffinity_np(attributes, sizeof allowed, allowed) == 0;
#else /* musl has no such attribute. A worker that starts on that CPU leaves it by itself. */
    (void)attributes, (void)cpu;
    return false;
#endif
}

void weave_os_allow_cpu(int cpu) {
    cpu_mask allowed;
    if (sched_getaffinity(0, sizeof allowed, allowed) == 0) {
        CPU_SET_S(cpu, sizeof allowed, allowed);
        sched_setaffinity(0, sizeof allowed, allowed);
    }
}

void weave_private_move_to_cpu(int cpu) {
    cpu_mask allowed, only = {0};
    if (sched_getaffinity(0, sizeof allowed, allowed) != 0 ||
        !CPU_ISSET_S(cpu, sizeof allowed, allowed))
        return;
    CPU_SET_S(cpu, sizeof only, only);
    if (sched_setaffinity(0, sizeof only, only) == 0)
        sched_setaffinity(0, sizeof allowed, allowed);
}

void weave_private_move_off_cpu(int thread, int cpu) {
    cpu_mask allowed;
    if (affinity_without(thread, cpu, allowed) &&
        sched_setaffinity(thread, sizeof allowed, allowed) == 0) {
        CPU_SET_S(cpu, sizeof allowed, allowed);
        sched_setaffinity(thread, sizeof allowed, allowed);
    }
}
#endif
