/* What macOS knows about this process and its threads. It has no affinities and no CPU quotas, and
 * places threads by itself. */
#include "platform/platform.h"

#ifdef __APPLE__
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

/* The efficiency cores count too: no loop waits for a slow thread that has nothing in hand. */
int weave_os_affinity(void) {
    return (int)sysconf(_SC_NPROCESSORS_ONLN);
}

int weave_os_unpin(void) {
    return WEAVE_MAX_THREADS;
}

double weave_os_quota(const char *root) {
    (void)root;
    return 0;
}

uintptr_t weave_os_stack_floor(size_t *size) {
    pthread_t self = pthread_self();
    *size = pthread_get_stacksize_np(self);
    return (uintptr_t)pthread_get_stackaddr_np(self) - *size; /* that address is the top */
}

/* They are counted only for the whole process. A worker still notices what it loses in a spin. */
int64_t weave_os_preemptions(void) {
    return 0;
}

void weave_os_name_thread(const char *name) {
    pthread_setname_np(name);
}

/* dladdr knows local functions too. Symbols have no sizes, so in a stripped file the nearest one
 * belongs to another function. */
void weave_os_name_code(const void *code, char *name, size_t capacity) {
    Dl_info info;
    if (!dladdr(code, &info)) {
        snprintf(name, capacity, "%p", code);
    } else if (info.dli_sname && info.dli_saddr == code) {
        snprintf(name, capacity, "%s", info.dli_sname);
    } else {
        const char *slash = strrchr(info.dli_fname, '/');
        snprintf(name, capacity, "%s+0x%zx", slash ? slash + 1 : info.dli_fname,
                 (size_t)((uintptr_t)code - (uintptr_t)info.dli_fbase));
    }
}

bool weave_private_is_main_thread(void) {
    return pthread_main_np() != 0;
}

/* ---- Placement ---- */

int weave_os_thread(void) {
    return 0;
}

int weave_os_cpu(void) {
    return WEAVE_NO_CPU;
}

int weave_os_cache_of(const char *root, int cpu) {
    (void)root, (void)cpu;
    return WEAVE_ANY_CACHE;
}

bool weave_os_exclude_cpu(int thread, int cpu) {
    (void)thread, (void)cpu;
    return false;
}

bool weave_os_exclude_cpu_from_start(pthread_attr_t *attributes, int cpu) {
    (void)attributes, (void)cpu;
    return false;
}

void weave_os_allow_cpu(int cpu) {
    (void)cpu;
}

void weave_private_move_to_cpu(int cpu) {
    (void)cpu;
}

void weave_private_move_off_cpu(int thread, int cpu) {
    (void)thread, (void)cpu;
}
#endif
