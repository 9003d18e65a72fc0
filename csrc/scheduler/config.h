/* The process-wide settings. They are read once, when the first thread is registered. */
#ifndef WEAVE_CONFIG_H
#define WEAVE_CONFIG_H

#include "platform/platform.h"

typedef struct weave_settings {
    _Alignas(WEAVE_LINE) _Atomic int threads;
    _Atomic int cores;
    _Atomic int64_t fixed_spin_ns; /* negative: adapt */
    uint32_t fork_generation;      /* written only while the process has one thread */
} weave_settings;

extern weave_settings weave_config;

#define WEAVE_TEXT_BYTES 160

/* How many threads can run at once, and why. `quota` is in CPUs, or 0. */
int weave_count_cores(int affinity, double quota, char reason[WEAVE_TEXT_BYTES]);
void weave_configure(void);

static inline int weave_threads(void) {
    return atomic_load_explicit(&weave_config.threads, memory_order_relaxed);
}

static inline int weave_cores(void) {
    return atomic_load_explicit(&weave_config.cores, memory_order_relaxed);
}

/* The count at start-up: WEAVEPY_NUM_THREADS, else OMP_NUM_THREADS, else the usable cores. */
WEAVE_API int weave_private_default_threads(void);
/* Whether that count was sought in this value of OMP_NUM_THREADS, with a warning if it is bad. */
WEAVE_API bool weave_private_has_read_omp_threads(const char *value);
/* The process-wide count now, whatever this thread's cap. */
WEAVE_API int weave_private_process_threads(void);
/* A phrase that says where the process-wide count came from. */
WEAVE_API const char *weave_private_threads_reason(void);
/* min(affinity, cgroup quota): how many threads can really run at once. */
WEAVE_API int weave_private_cores(void);

/* For tests: makes the pool believe in that many cores, and fixes the spin budget (-1: adapt). */
WEAVE_API void weave_private_pretend(int cores, int64_t spin_ns);

#endif
