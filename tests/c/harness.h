/* Each test runs in a process of its own, so it starts with a fresh pool and may hang or crash. */
#ifndef HARNESS_H
#define HARNESS_H

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "platform/platform.h"

/* A TEST runs once on each pool that harness.c lists. A TEST_ONCE sets up its own. */
#define TEST(name) DEFINE_TEST(name, true)
#define TEST_ONCE(name) DEFINE_TEST(name, false)
/* For affinities, cgroups and sysfs, which macOS lacks. */
#ifdef OVER_APPLE_STAND_INS
#define TEST_ON_LINUX(name) __attribute__((unused)) static void name(void)
#else
#define TEST_ON_LINUX(name) TEST_ONCE(name)
#endif
#define DEFINE_TEST(name, on_each_pool)                                                            \
    static void name(void);                                                                        \
    __attribute__((constructor)) static void add_##name(void) {                                    \
        add_test(#name, name, on_each_pool);                                                       \
    }                                                                                              \
    static void name(void)

#define CHECK(condition) CHECK_EQUAL(!!(condition), true)
#define CHECK_EQUAL(actual, expected)                                                              \
    check_equal((int64_t)(actual), (int64_t)(expected), #actual, __FILE__, __LINE__)

/* Tests prove that threads run at once by having them wait for each other, never by timing. */
#define AWAIT(condition)                                                                           \
    while (!(condition))                                                                           \
    sleep_us(20)

#define LENGTH(array) ((int)(sizeof(array) / sizeof *(array)))
#define ONE_BY_ONE (&(weave_options){.grain = 1})
#define ADAPTIVE_SPIN (-1)
#define FAILURE 7
#define TIME_LIMIT_SECONDS 150

void add_test(const char *name, void (*run)(void), bool on_each_pool);
void check_equal(int64_t actual, int64_t expected, const char *text, const char *file, int line);

/* The pool that the test runs on. */
extern int threads, cores;
void use_pool(int thread_count, int core_count, int64_t spin_ns);

/* Counters are relaxed, so that they add no ordering which would hide a race in the scheduler. */
typedef _Atomic int64_t counter;

static inline int64_t add(counter *count, int64_t amount) {
    return atomic_fetch_add_explicit(count, amount, memory_order_relaxed) + amount;
}

static inline int64_t get(counter *count) {
    return atomic_load_explicit(count, memory_order_relaxed);
}

/* `usual` rounds, or fewer in builds and on pools where a round is slow. */
int rounds(int usual);
/* Counts `round` from 1 to rounds(usual). On a loaded machine it stops early, but not before 4. */
#define FOR_ROUNDS(usual) for (int round = 1; round <= rounds(usual) && in_time(round); round++)
bool in_time(int round);
/* From 0 to bound - 1. The same seed gives the same numbers. */
int64_t draw(uint64_t *seed, int64_t bound);
void sleep_us(long microseconds);
void work_ns(int64_t nanoseconds);
/* Runs function(0) to function(count - 1) on threads of their own, and waits for them. */
void on_threads(int count, void (*function)(int));
/* Runs a function in a forked child, which must succeed. */
void in_child(void (*function)(void));

/* ---- Bodies and tasks that many tests use (bodies.c) ---- */

int do_nothing(int64_t start, int64_t stop, void *context);
int count_indices(int64_t start, int64_t stop, void *total);
int count_call(void *total);
int fail(void *context);
int wait_for_event(void *event);

/* Returns once `expected` threads have come. */
typedef struct meeting {
    counter arrived;
    int64_t expected;
} meeting;
int meet(void *meeting);
int meet_in_chunk(int64_t start, int64_t stop, void *meeting);

/* A loop that finishes only if `count` threads take part. */
void check_threads_meet(int count);
/* A loop that must reach each of `count` indices once. */
void check_each_index_once(int64_t start, int64_t count, const weave_options *options);
/* With a task for each call. */
int64_t fibonacci(int64_t n);

/* ---- Failures on demand (faults.c) ---- */

#define UNLIMITED INT64_MAX

/* The threads that the scheduler has started. */
extern counter threads_started;
/* Lets that many more calls succeed, and fails all later ones. */
void allow_threads(int64_t count);
void allow_allocations(int64_t count);
int start_test_thread(pthread_t *thread, const pthread_attr_t *attributes,
                      void *(*function)(void *), void *argument);

/* Holds the next worker that gives up spinning, after its last look for work and before it says
 * that it sleeps. The first waits until one is held, and the second lets it go on. */
void hold_a_parking_worker(void (*cause_parking)(void));
void release_the_parking_worker(void);

/* From the call on, warnings are counted in place of being printed. */
extern counter warnings;
void count_warnings(void);

#endif
