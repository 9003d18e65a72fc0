/* Sleeping on a word with Linux's futex. */
#include "platform/platform.h"

#if defined(__linux__) && !defined(WEAVE_PORTABLE_PARKING)
#include <errno.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

/* As in <linux/futex.h>, which does not come with musl. */
enum { FUTEX_WAIT_PRIVATE = 128, FUTEX_WAKE_PRIVATE = 129 };

void weave_private_futex_wait(_Atomic uint32_t *word, uint32_t expected, int64_t timeout_ns) {
    struct timespec timeout = {timeout_ns / 1000000000, timeout_ns % 1000000000};
    int saved = errno;
    syscall(SYS_futex, word, FUTEX_WAIT_PRIVATE, expected, timeout_ns < 0 ? NULL : &timeout);
    errno = saved;
}

void weave_private_futex_wake(_Atomic uint32_t *word, int count) {
    syscall(SYS_futex, word, FUTEX_WAKE_PRIVATE, count);
}
#endif
