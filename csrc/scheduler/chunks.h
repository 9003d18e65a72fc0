/* A published loop's range, and how threads take chunks from it.
 *
 * The range is cut into one home slice per thread. A thread takes chunks from the front of its own
 * slice, and then from the back of the others'. Slices only shrink, so one pass that finds them
 * all empty proves that every chunk has been taken. */
#ifndef WEAVE_CHUNKS_H
#define WEAVE_CHUNKS_H

#include "scheduler/participant.h"
#include "scheduler/slices.h"

/* How the range is cut. Slices and chunks are counted in units. */
typedef struct weave_cut {
    int64_t start, count;
    int64_t unit; /* indices */
    int64_t min_chunk_ns;
    int32_t units;
    int32_t slices;
} weave_cut;

typedef struct weave_range {
    _Alignas(WEAVE_LINE) _Atomic int status; /* the first failure */
    weave_cut cut;
    weave_slices slices;
} weave_range;

/* One thread's pass over a range. */
typedef struct weave_pass {
    weave_range *range;
    weave_participant *participant;
    uint16_t tag;
    int home;
    float index_ns;       /* the expected cost, or 0 */
    weave_poller *poller; /* NULL on a worker with no loop of its own */
    weave_range *polled;  /* what a failed poll stops: `range`, or a loop that it is nested in */
    int64_t now;          /* the clock, at the start and after each chunk */
    void (*on_slow_chunk)(weave_range *range); /* for one that took far longer than expected */
} weave_pass;

weave_cut weave_cut_range(int64_t start, int64_t stop, int64_t grain, int slices,
                          int64_t min_chunk_ns);

/* Runs chunks until none is left or the loop has failed, and returns true; or until the polled
 * loop has failed, and returns false. */
bool weave_run_chunks(weave_pass *pass);
/* The same for a wide loop, from inside `slice`. It returns from outside, and says whether it was
 * the last to leave. If not, the loop may be gone. */
bool weave_run_wide_chunks(weave_pass *pass, uint64_t round, int slice);

static inline int weave_range_status(weave_range *range) {
    return atomic_load_explicit(&range->status, memory_order_relaxed);
}

/* Records a failure, unless there is one already. The loop's gate orders what goes with it. */
static inline void weave_range_fail(weave_range *range, int status) {
    int none = 0;
    if (WEAVE_UNLIKELY(status != 0))
        atomic_compare_exchange_strong_explicit(&range->status, &none, status, memory_order_relaxed,
                                                memory_order_relaxed);
}

#endif
