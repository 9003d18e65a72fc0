/* The linker sends the scheduler's calls here (--wrap), so that tests can make them fail. */
#include <errno.h>

#include "harness.h"

counter threads_started, warnings;
static counter threads_left = UNLIMITED, allocations_left = UNLIMITED;

void allow_threads(int64_t count) {
    atomic_store_explicit(&threads_left, count, memory_order_relaxed);
}

void allow_allocations(int64_t count) {
    atomic_store_explicit(&allocations_left, count, memory_order_relaxed);
}

int __real_pthread_create(pthread_t *, const pthread_attr_t *, void *(*)(void *), void *);
void *__real_malloc(size_t size);
void *__real_calloc(size_t count, size_t size);
void *__real_aligned_alloc(size_t alignment, size_t size);

int start_test_thread(pthread_t *thread, const pthread_attr_t *attributes,
                      void *(*function)(void *), void *argument) {
    return __real_pthread_create(thread, attributes, function, argument);
}

int __wrap_pthread_create(pthread_t *thread, const pthread_attr_t *attributes,
                          void *(*function)(void *), void *argument) {
    if (add(&threads_left, -1) < 0)
        return EAGAIN;
    add(&threads_started, 1);
    return __real_pthread_create(thread, attributes, function, argument);
}

void *__wrap_malloc(size_t size) {
    return add(&allocations_left, -1) < 0 ? NULL : __real_malloc(size);
}

void *__wrap_calloc(size_t count, size_t size) {
    return add(&allocations_left, -1) < 0 ? NULL : __real_calloc(count, size);
}

void *__wrap_aligned_alloc(size_t alignment, size_t size) {
    return add(&allocations_left, -1) < 0 ? NULL : __real_aligned_alloc(alignment, size);
}

static void count_warning(const char *message) {
    CHECK(*message);
    add(&warnings, 1);
}

void count_warnings(void) {
    weave_private_on_warning(count_warning);
}
