/* The linker sends the scheduler's calls here (--wrap), so that tests can make them fail or wait.
 */
#include <errno.h>

#include "harness.h"
#include "scheduler/spin.h"
#include "scheduler/warning.h"
#include "scheduler/worker.h"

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

enum { NOT_HOLDING, WAITING_TO_HOLD, HOLDING };
static counter hold;

bool __real_weave_private_spin(weave_spin *spin);

bool __wrap_weave_private_spin(weave_spin *spin) {
    if (__real_weave_private_spin(spin))
        return true;
    if (get(&hold) == WAITING_TO_HOLD && weave_private_is_worker()) {
        add(&hold, 1);
        AWAIT(get(&hold) != HOLDING);
    }
    return false;
}

void hold_a_parking_worker(void (*cause_parking)(void)) {
    add(&hold, 1);
    cause_parking();
    AWAIT(get(&hold) == HOLDING);
}

void release_the_parking_worker(void) {
    atomic_store_explicit(&hold, NOT_HOLDING, memory_order_relaxed);
}

static void count_warning(const char *message) {
    CHECK(*message);
    add(&warnings, 1);
}

void count_warnings(void) {
    weave_private_on_warning(count_warning);
}
