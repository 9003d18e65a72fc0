/* Sleeping on a word with POSIX alone: words hash to a mutex and a condition variable. */
#include "platform/futex_portable.h"

#if defined(__APPLE__) || defined(WEAVE_PORTABLE_PARKING)
#include <pthread.h>
#include <time.h>

#define BUCKETS 251
/* Condition variables time out by the wall clock, which can be set back; callers wait again. */
#define LONGEST_TIMEOUT_NS 1000000000

typedef struct bucket {
    _Alignas(WEAVE_LINE) pthread_mutex_t mutex;
    pthread_cond_t changed;
} bucket;

static bucket buckets[BUCKETS];

static void reset_buckets(void) {
    for (int i = 0; i < BUCKETS; i++) {
        pthread_mutex_init(&buckets[i].mutex, NULL);
        pthread_cond_init(&buckets[i].changed, NULL);
    }
}

__attribute__((constructor(101))) static void set_up(void) {
    reset_buckets();
    pthread_atfork(NULL, NULL, reset_buckets);
}

static bucket *lock_bucket(_Atomic uint32_t *word) {
    bucket *found = &buckets[(uintptr_t)word / sizeof *word % BUCKETS];
    pthread_mutex_lock(&found->mutex);
    return found;
}

void weave_portable_wait(_Atomic uint32_t *word, uint32_t expected, int64_t timeout_ns) {
    bucket *home = lock_bucket(word);
    /* A waker changes the word and then takes the mutex: we see the change or get its signal. */
    if (atomic_load_explicit(word, memory_order_relaxed) == expected) {
        if (timeout_ns < 0) {
            pthread_cond_wait(&home->changed, &home->mutex);
        } else {
            struct timespec until;
            clock_gettime(CLOCK_REALTIME, &until);
            int64_t ns =
                until.tv_nsec + (timeout_ns < LONGEST_TIMEOUT_NS ? timeout_ns : LONGEST_TIMEOUT_NS);
            until.tv_sec += ns / 1000000000;
            until.tv_nsec = ns % 1000000000;
            pthread_cond_timedwait(&home->changed, &home->mutex, &until);
        }
    }
    pthread_mutex_unlock(&home->mutex);
}

/* The bucket is shared, so waking only some might miss this word's sleepers. */
void weave_portable_wake_all(_Atomic uint32_t *word) {
    bucket *home = lock_bucket(word);
    pthread_cond_broadcast(&home->changed);
    pthread_mutex_unlock(&home->mutex);
}
#endif

#ifdef WEAVE_PORTABLE_PARKING
void weave_private_futex_wait(_Atomic uint32_t *word, uint32_t expected, int64_t timeout_ns) {
    weave_portable_wait(word, expected, timeout_ns);
}

void weave_private_futex_wake(_Atomic uint32_t *word, int count) {
    (void)count;
    weave_portable_wake_all(word);
}
#endif
