/* Recording what threads do, and the longest chain of dependent work: the critical path.
 *
 * Each thread carries the length of the longest chain that leads to where it is. Work adds to it,
 * a chunk or a task starts from the length at which it was made, and a join takes the longest.
 *
 *     weave_span span;
 *     weave_span_begin(&span, WEAVE_SPAN_KERNEL, name, NULL);
 *     ...
 *     weave_span_end(&span);
 *
 * Spans nest on their thread's lane. With WEAVEPY_PROFILE=path in the environment, the whole
 * process is recorded and the trace is written at exit. */
#ifndef WEAVE_PROFILE_H
#define WEAVE_PROFILE_H

#include "platform/platform.h"

/* ---- Spans ---- */

typedef enum weave_span_kind {
    WEAVE_SPAN_KERNEL, /* a label around serial code and loops */
    WEAVE_SPAN_REGION, /* one thread's share of an OpenMP region: work that more threads divide */
    WEAVE_SPAN_WAIT,   /* a barrier, a lock or a join: not work */
    WEAVE_SPAN_SLEEP,
    WEAVE_SPAN_LOOP,
    WEAVE_SPAN_CHUNK,
    WEAVE_SPAN_STOLEN_CHUNK,
    WEAVE_SPAN_TASK,
    WEAVE_SPAN_STOLEN_TASK,
} weave_span_kind;

typedef struct weave_span {
    uint32_t session; /* 0 when nothing is being recorded */
    uint8_t kind, outer_activity;
    const char *name; /* copied when the span ends */
    const void *code; /* without a name, the span is called after the symbol at this address */
    uint64_t began_ns;
    int64_t start, stop; /* the indices of a loop or a chunk */
    int64_t outer_path_ns;
} weave_span;

WEAVE_API extern _Atomic uint32_t weave_private_profile_session;
WEAVE_API void weave_private_span_begin(weave_span *span, weave_span_kind kind, const char *name,
                                        const void *code);
WEAVE_API void weave_private_span_end(weave_span *span);

static inline bool weave_profiling(void) {
    return WEAVE_UNLIKELY(
        atomic_load_explicit(&weave_private_profile_session, memory_order_relaxed) != 0);
}

static inline void weave_span_begin(weave_span *span, weave_span_kind kind, const char *name,
                                    const void *code) {
    span->session = 0;
    if (weave_profiling())
        weave_private_span_begin(span, kind, name, code);
}

static inline void weave_span_end(weave_span *span) {
    if (WEAVE_UNLIKELY(span->session != 0))
        weave_private_span_end(span);
}

/* ---- The critical path ---- */

/* The length of the longest chain of work that leads to this point on this thread, and a way to
 * say that what follows also depends on a chain of `path_ns`. */
WEAVE_API int64_t weave_private_path(void);
WEAVE_API void weave_private_follow_path(int64_t path_ns);
/* Puts the thread on another chain, and returns the one that it was on. */
WEAVE_API int64_t weave_private_swap_path(int64_t path_ns);

/* Ends a chunk that could have been cut into `parts`. Returns the chain through one part, and puts
 * the thread's own chain back to where the chunk began. */
int64_t weave_profile_end_piece(weave_span *span, int64_t parts);

static inline void weave_raise(_Atomic int64_t *longest, int64_t path_ns) {
    if (WEAVE_LIKELY(path_ns == 0))
        return;
    int64_t seen = atomic_load_explicit(longest, memory_order_relaxed);
    while (seen < path_ns &&
           !atomic_compare_exchange_weak_explicit(longest, &seen, path_ns, memory_order_relaxed,
                                                  memory_order_relaxed)) {
    }
}

/* ---- Starting and stopping ---- */

typedef struct weave_summary {
    int64_t wall_ns, work_ns, path_ns;
    int64_t events, dropped_events;
    int threads;
    double utilisation, bound_16, bound_64;
} weave_summary;

/* Starts recording, unless it is under way: WEAVE_INVALID. */
WEAVE_API int weave_private_profile_start(void);

typedef struct weave_record {
    int64_t began_ns, length_ns; /* from the start of the profile */
    int64_t start, stop;
    const char *name; /* owned by the lane, or NULL */
    const void *code;
    uint8_t kind;
} weave_record;

typedef struct weave_lane_log {
    struct weave_lane_log *next;
    char thread_name[16];
    weave_record *records;
    size_t count, capacity, dropped;
    char **names; /* a hash table of copies */
    size_t name_count, name_capacity;
    int64_t work_ns, longest_path_ns;
} weave_lane_log;

/* Stops recording. Returns the logs, oldest lane first, for the caller to free. */
weave_lane_log *weave_profile_collect(weave_summary *summary);
void weave_free_logs(weave_lane_log *logs);

#endif
