/* What every system's version of csrc/platform must do. */
#include <errno.h>
#include <limits.h>
#include <sys/resource.h>

#include "harness.h"

static _Atomic uint32_t word;
static counter woken;

TEST_ONCE(a_wait_returns_on_another_value_or_a_timeout_and_keeps_errno) {
    errno = EDOM;
    weave_private_futex_wait(&word, 1, WEAVE_FOREVER);
    weave_private_futex_wait(&word, 1, INT64_MAX);
    weave_private_futex_wait(&word, 0, 0);
    weave_private_futex_wait(&word, 0, 1000);
    weave_private_futex_wake(&word, 1);
    CHECK_EQUAL(errno, EDOM);
}

static void *wait_for_the_word(void *unused) {
    while (!atomic_load(&word))
        weave_private_futex_wait(&word, 0, WEAVE_FOREVER);
    add(&woken, 1);
    return NULL;
}

TEST_ONCE(a_wake_ends_as_many_waits_as_it_says) {
    for (int i = 0; i < 5; i++)
        CHECK_EQUAL(weave_private_thread_start(wait_for_the_word, NULL, 0), 0);
    sleep_us(20000);
    atomic_store(&word, 1);
    weave_private_futex_wake(&word, 1);
    AWAIT(get(&woken) >= 1);
    weave_private_futex_wake(&word, 2);
    AWAIT(get(&woken) >= 3);
    weave_private_futex_wake(&word, INT_MAX);
    AWAIT(get(&woken) == 5);
}

/* Most of `least` bytes lie below the caller. */
static void check_stack(size_t least) {
    size_t size;
    uintptr_t floor = weave_os_stack_floor(&size), here = weave_stack_position();
    CHECK(here - floor < size && here - floor > least / 2);
}

static void *check_new_thread(void *least) {
    check_stack((size_t)least);
    CHECK(!weave_private_is_main_thread());
    add(&woken, 1);
    return NULL;
}

TEST_ONCE(a_thread_has_the_stack_that_was_asked_for_and_is_not_the_main_one) {
    size_t odd = (3 << 20) + 100;
    CHECK_EQUAL(weave_private_thread_start(check_new_thread, (void *)odd, odd), 0);
    CHECK_EQUAL(weave_private_thread_start(check_new_thread, (void *)(8 << 20), 0), 0);
    AWAIT(get(&woken) == 2);
    CHECK(weave_private_is_main_thread());
}

#ifndef EMULATED /* where the stack is qemu's */
TEST_ONCE(the_main_stack_counts_what_it_may_yet_grow_by) {
    struct rlimit limit;
    CHECK_EQUAL(getrlimit(RLIMIT_STACK, &limit), 0);
    check_stack(limit.rlim_cur < 8 << 20 ? limit.rlim_cur : 8 << 20);
}
#endif

TEST_ONCE(code_is_named_by_its_function_or_else_its_file) {
    char name[64];
    weave_os_name_code(check_new_thread, name, sizeof name);
#ifdef OVER_APPLE_STAND_INS /* Linux's dladdr knows no local function. */
    CHECK(strncmp(name, "tests+0x", 8) == 0);
#else
    CHECK(strcmp(name, "check_new_thread") == 0);
#endif
    weave_os_name_code((void *)16, name, sizeof name);
    CHECK(strcmp(name, "0x10") == 0);
}
