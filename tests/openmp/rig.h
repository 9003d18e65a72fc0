/* The runtime reads its variables at the first OpenMP call, so a test may begin by setting them. A
 * TEST's default team size is its pool's `threads`. */
#ifndef RIG_H
#define RIG_H

#include <omp.h>

#include "harness.h"

/* ThreadSanitizer is too slow on the largest pools. */
#ifdef __SANITIZE_THREAD__
#undef TEST
#define TEST(name)                                                                                 \
    static void name##_on_pool(void);                                                              \
    DEFINE_TEST(name, true) {                                                                      \
        if (threads <= 8)                                                                          \
            name##_on_pool();                                                                      \
    }                                                                                              \
    static void name##_on_pool(void)
#endif

#ifdef __clang__
#define BY_CLANG true
#else
#define BY_CLANG false
#endif

#define PRAGMA(...) _Pragma(#__VA_ARGS__)

static inline void set_variable(const char *name, const char *value) {
    CHECK_EQUAL(setenv(name, value, true), 0);
}

/* Checks that each counter is at `expected`, and clears it. */
static inline void check_all(counter *counts, int length, int64_t expected) {
    for (int i = 0; i < length; i++)
        CHECK_EQUAL(add(&counts[i], -expected), 0);
}

/* A barrier that the runtime cannot see, as MKL and oneDNN have. */
static inline void meet_unseen(counter *arrived, int64_t expected) {
    add(arrived, 1);
    AWAIT(get(arrived) >= expected);
}

#endif
