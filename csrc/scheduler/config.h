/* The process-wide settings. They are read once, when the first thread is enrolled. */
#ifndef WEAVE_CONFIG_H
#define WEAVE_CONFIG_H

#include "scheduler/private.h"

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
void weave_warn(const char *message);
void weave_warn_of_thread_failure(void);

static inline int weave_threads(void) {
    return atomic_load_explicit(&weave_config.threads, memory_order_relaxed);
}

static inline int weave_cores(void) {
    return atomic_load_explicit(&weave_config.cores, memory_order_relaxed);
}

static inline int64_t weave_min(int64_t a, int64_t b) {
    return a < b ? a : b;
}

static inline int64_t weave_max(int64_t a, int64_t b) {
    return a > b ? a : b;
}

/* Division of positive numbers, rounded up, without overflow. */
static inline int64_t weave_pieces(int64_t total, int64_t size) {
    return (total - 1) / size + 1;
}

#endif
