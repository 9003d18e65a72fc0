/* Sleeping on a word with the functions of <os/os_sync_wait_on_address.h>. They came with macOS
 * 14.4, so they are looked up as the library loads, and older systems sleep the portable way. */
#include "platform/futex_portable.h"

#if defined(__APPLE__) && !defined(WEAVE_PORTABLE_PARKING)
#include <dlfcn.h>
#include <errno.h>
#include <os/clock.h>

#define WITHIN_THE_PROCESS 0 /* the flags of a wait or a wake */
/* Far from the end of the kernel's range. Callers wait again. */
#define LONGEST_TIMEOUT_NS 1000000000

static struct {
    int (*wait)(void *word, uint64_t expected, size_t size, uint32_t flags);
    int (*wait_for)(void *word, uint64_t expected, size_t size, uint32_t flags, os_clockid_t clock,
                    uint64_t timeout_ns);
    int (*wake_one)(void *word, size_t size, uint32_t flags);
    int (*wake_all)(void *word, size_t size, uint32_t flags);
    bool present;
} os;

__attribute__((constructor(101))) static void set_up(void) {
    os.present = (os.wait = dlsym(RTLD_DEFAULT, "os_sync_wait_on_address")) &&
                 (os.wait_for = dlsym(RTLD_DEFAULT, "os_sync_wait_on_address_with_timeout")) &&
                 (os.wake_one = dlsym(RTLD_DEFAULT, "os_sync_wake_by_address_any")) &&
                 (os.wake_all = dlsym(RTLD_DEFAULT, "os_sync_wake_by_address_all"));
}

void weave_private_futex_wait(_Atomic uint32_t *word, uint32_t expected, int64_t timeout_ns) {
    int saved = errno;
    if (!os.present)
        weave_portable_wait(word, expected, timeout_ns);
    else if (timeout_ns < 0)
        os.wait(word, expected, sizeof *word, WITHIN_THE_PROCESS);
    else if (timeout_ns > 0) /* 0 is an error there */
        os.wait_for(word, expected, sizeof *word, WITHIN_THE_PROCESS, OS_CLOCK_MACH_ABSOLUTE_TIME,
                    (uint64_t)(timeout_ns < LONGEST_TIMEOUT_NS ? timeout_ns : LONGEST_TIMEOUT_NS));
    errno = saved;
}

void weave_private_futex_wake(_Atomic uint32_t *word, int count) {
    int saved = errno; /* It is an error there that nobody sleeps. */
    if (os.present)
        (count == 1 ? os.wake_one : os.wake_all)(word, sizeof *word, WITHIN_THE_PROCESS);
    else
        weave_portable_wake_all(word);
    errno = saved;
}
#endif
