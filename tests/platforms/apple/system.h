/* Included first in each file of csrc/platform, to run its macOS code on Linux.
 *
 * These stand-ins do what Apple documents, and abort on what Apple refuses. They test our side of
 * each call. Whether macOS agrees, only a Mac can show. */
#include <dlfcn.h>
#include <errno.h>
#include <limits.h>
#include <linux/futex.h>
#include <pthread.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "os/clock.h"

#define APPLE_PAGE 16384

static inline void require(int condition) {
    if (!condition)
        abort();
}

/* ---- Sleeping on a word ---- */

static inline int futex(void *word, size_t size, uint32_t flags, int operation, uint64_t value,
                        const struct timespec *timeout) {
    require(word && (uintptr_t)word % 4 == 0 && size == 4 && flags == 0 && value <= UINT32_MAX);
    return (int)syscall(SYS_futex, word, operation, (uint32_t)value, timeout);
}

static inline int wait_on_address(void *word, uint64_t value, size_t size, uint32_t flags) {
    return futex(word, size, flags, FUTEX_WAIT_PRIVATE, value, NULL);
}

static inline int wait_with_timeout(void *word, uint64_t value, size_t size, uint32_t flags,
                                    os_clockid_t clock, uint64_t ns) {
    require(clock == OS_CLOCK_MACH_ABSOLUTE_TIME && ns > 0);
    struct timespec timeout = {(time_t)(ns / 1000000000), (long)(ns % 1000000000)};
    return futex(word, size, flags, FUTEX_WAIT_PRIVATE, value, &timeout);
}

static inline int wake(void *word, size_t size, uint32_t flags, int count) {
    if (futex(word, size, flags, FUTEX_WAKE_PRIVATE, (uint64_t)count, NULL) > 0)
        return 0;
    errno = ENOENT;
    return -1;
}

static inline int wake_any(void *word, size_t size, uint32_t flags) {
    return wake(word, size, flags, 1);
}

static inline int wake_all(void *word, size_t size, uint32_t flags) {
    return wake(word, size, flags, INT_MAX);
}

static inline void *apple_dlsym(void *library, const char *name) {
    const struct {
        const char *name;
        void *function;
    } known[] = {
        {"os_sync_wait_on_address", wait_on_address},
        {"os_sync_wait_on_address_with_timeout", wait_with_timeout},
        {"os_sync_wake_by_address_any", wake_any},
        {"os_sync_wake_by_address_all", wake_all},
    };
    require(library == RTLD_DEFAULT);
    for (size_t i = 0; i < sizeof known / sizeof *known; i++)
        if (strcmp(name, known[i].name) == 0)
            return getenv("OLD_MACOS") ? NULL : known[i].function;
    abort();
}

/* ---- Threads and clocks ---- */

static inline void *own_stack(pthread_t thread, size_t *size) {
    pthread_attr_t attributes;
    void *floor;
    require(pthread_getattr_np(thread, &attributes) == 0);
    pthread_attr_getstack(&attributes, &floor, size);
    pthread_attr_destroy(&attributes);
    return floor;
}

static inline size_t pthread_get_stacksize_np(pthread_t thread) {
    size_t size;
    own_stack(thread, &size);
    return size;
}

static inline void *pthread_get_stackaddr_np(pthread_t thread) {
    size_t size;
    char *floor = own_stack(thread, &size);
    return floor + size;
}

static inline int pthread_main_np(void) {
    return syscall(SYS_gettid) == getpid();
}

static inline int apple_setstacksize(pthread_attr_t *attributes, size_t size) {
    return size % APPLE_PAGE ? EINVAL : pthread_attr_setstacksize(attributes, size);
}

#define CLOCK_UPTIME_RAW CLOCK_MONOTONIC

/* Apple's CPUs count at 24 MHz. */
static inline uint64_t clock_gettime_nsec_np(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return ((uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec) * 3 / 125 * 125 / 3;
}

#define dlsym apple_dlsym
#define pthread_attr_setstacksize apple_setstacksize
#define pthread_setname_np(name) pthread_setname_np(pthread_self(), name)
#define sysconf(name) ((name) == _SC_PAGESIZE ? APPLE_PAGE : sysconf(name))

#undef __linux__
#define __APPLE__ 1
