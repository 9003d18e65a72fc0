/* What Linux knows about this process and its threads. */
#include "platform/platform.h"

#ifdef __linux__
#include <pthread.h>
#include <sched.h>
#include <sys/resource.h>
#include <unistd.h>

#define MOST_CPUS 8192

int weave_os_affinity(void) {
    cpu_set_t allowed[MOST_CPUS / CPU_SETSIZE];
    if (sched_getaffinity(0, sizeof allowed, allowed) == 0)
        return CPU_COUNT_S(sizeof allowed, allowed);
    return (int)sysconf(_SC_NPROCESSORS_ONLN);
}

uintptr_t weave_os_stack_floor(void) {
    pthread_attr_t attributes;
    void *floor = NULL;
    size_t size;
    if (pthread_getattr_np(pthread_self(), &attributes) == 0) {
        pthread_attr_getstack(&attributes, &floor, &size);
        pthread_attr_destroy(&attributes);
    }
    return (uintptr_t)floor;
}

void weave_os_name_thread(const char *name) {
    pthread_setname_np(pthread_self(), name);
}

long weave_os_preemptions(void) {
    struct rusage usage;
    return getrusage(RUSAGE_THREAD, &usage) == 0 ? usage.ru_nivcsw : 0;
}
#endif
