/* What libweave exports to the other libraries of this package. Not installed, and not stable. */
#ifndef WEAVE_PRIVATE_H
#define WEAVE_PRIVATE_H

#include "platform/platform.h"

/* ---- Thread counts ---- */

/* The count at start-up: WEAVEPY_NUM_THREADS, else OMP_NUM_THREADS, else the usable cores. */
WEAVE_API int weave_private_default_threads(void);
/* The process-wide count now, whatever this thread's cap. */
WEAVE_API int weave_private_process_threads(void);
/* A phrase that says where the process-wide count came from. */
WEAVE_API const char *weave_private_threads_reason(void);
/* min(affinity, cgroup quota): how many threads can really run at once. */
WEAVE_API int weave_private_cores(void);

/* Sends warnings to `handler` in place of stderr. Any thread may call it, with static text. */
WEAVE_API void weave_private_on_warning(void (*handler)(const char *message));
/* For tests: makes the pool believe in that many cores, and fixes the spin budget (-1: adapt). */
WEAVE_API void weave_private_pretend(int cores, int64_t spin_ns);

/* ---- Loops ---- */

/* A loop in the one form that the pool runs. */
typedef struct weave_job {
    int64_t start, stop;
    weave_body_fn body; /* unused if there are `stages` */
    const weave_stages *stages;
    void *context;
    const weave_options *options; /* may be NULL */
    uintptr_t identity;           /* whose timings predict this loop: as a rule, the user's code */
    int64_t weight;               /* how many elements the range stands for; 0: one per index */
    int64_t min_chunk_ns;         /* for bodies that are dear to enter; 0 for native code */
} weave_job;

WEAVE_API int weave_private_run(const weave_job *job);
/* The size of a reduction's leaves when no grain is given. */
WEAVE_API int64_t weave_private_leaf_size(int64_t count);

/* ---- Waiting by other means ---- */

WEAVE_API bool weave_private_is_worker(void);
/* Brackets a wait that the pool cannot see, so that another thread takes this one's place. */
WEAVE_API void weave_private_block_begin(void);
WEAVE_API void weave_private_block_end(void);
/* Whether a thread failed to start. From then on, waiters must keep calling run_stranded, which
 * runs one task here if no thread is left to do so, and says whether it did. */
WEAVE_API bool weave_private_short_of_threads(void);
WEAVE_API bool weave_private_run_stranded(void);

/* ---- Spinning ----
 *
 *     weave_spin spin = {0};
 *     while (!ready())
 *         if (!weave_private_spin(&spin))
 *             sleep_on_a_futex();
 */
typedef struct weave_spin {
    int64_t began, last;
    uint32_t rounds;
    bool patient; /* spin for longer, since the wait is likely to end soon */
} weave_spin;

/* Pauses once. Returns false when the budget, which shrinks under contention, is spent. */
WEAVE_API bool weave_private_spin(weave_spin *spin);
/* Whether threads of this process have lately been kept off their cores. */
WEAVE_API bool weave_private_contended(void);
/* If so, the length of the present back-off, which grows while the contention lasts; else 0. */
WEAVE_API int64_t weave_private_back_off_ns(void);
/* Reports evidence of that, such as a long wait for a thread that had little to do. */
WEAVE_API void weave_private_note_contention(int64_t stall_ns);

/* ---- fork ---- */

/* Grows by one in the child of each fork, before handlers that other libraries registered with
 * pthread_atfork run. */
WEAVE_API uint32_t weave_private_fork_generation(void);

/* ---- Profiling ----
 *
 *     weave_span span;
 *     weave_span_begin(&span, WEAVE_SPAN_KERNEL, name, NULL);
 *     ...
 *     weave_span_end(&span);
 *
 * Spans nest on their thread's lane. With WEAVEPY_PROFILE=path in the environment, the whole
 * process is recorded and the trace is written at exit. */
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

typedef struct weave_summary {
    int64_t wall_ns, work_ns, path_ns;
    int64_t events, dropped_events;
    int threads;
    double utilisation, bound_16, bound_64;
} weave_summary;

#define WEAVE_SUMMARY_BYTES 320

/* Starts recording, unless it is under way: WEAVE_INVALID. */
WEAVE_API int weave_private_profile_start(void);
/* Stops, and writes the trace to `path`. Returns 0 or an errno value. */
WEAVE_API int weave_private_profile_stop(const char *path, weave_summary *summary);
/* Three lines for people to read. */
WEAVE_API void weave_private_describe_profile(const weave_summary *summary,
                                              char text[WEAVE_SUMMARY_BYTES]);
/* The length of the longest chain of work that leads to this point on this thread, and a way to
 * say that what follows also depends on a chain of `path_ns`. */
WEAVE_API int64_t weave_private_path(void);
WEAVE_API void weave_private_follow_path(int64_t path_ns);
/* Puts the thread on another chain, and returns the one that it was on. */
WEAVE_API int64_t weave_private_swap_path(int64_t path_ns);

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

#endif
