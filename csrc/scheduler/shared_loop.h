/* Publishing a loop in a table of descriptors, and joining one that is there. */
#ifndef WEAVE_SHARED_LOOP_H
#define WEAVE_SHARED_LOOP_H

#include "scheduler/participant.h"
#include "scheduler/thread.h"

/* How many loops can be published at once. Any more run on their callers alone. */
#define WEAVE_LOOPS 64

typedef struct weave_request {
    int64_t start, stop;
    double index_ns; /* 0 if unknown */
    int64_t min_chunk_ns;
    int threads;
    bool kernel; /* see weave_job */

    /* Results. */
    int status;
    int64_t own_ns;  /* until the caller ran out of chunks */
    int64_t wait_ns; /* from then until the helpers had finished */
} weave_request;

/* Publishes a loop, takes part and waits for it. Returns false, having done nothing, if the table
 * is full. */
bool weave_share_loop(weave_thread *self, weave_request *request, weave_participant *participant,
                      weave_poller *poller);

/* Workers only: joins one loop, if any wants this worker. */
bool weave_help_any_loop(weave_thread *self);
/* Guests only: joins one of that thread's kernels. Sets `others` if it sees that any other loop
 * wants this slot. */
bool weave_help_kernel_of(weave_thread *self, const void *host, bool *others);
bool weave_any_loop_admits(int slot);
/* Whether a loop that was in `seen` is still open. Updates `seen`, which starts as zeros. */
bool weave_any_loop_lasts(uint32_t seen[WEAVE_LOOPS]);

/* Monitor only. Opens to their whole team the loops that were already in `seen`, and updates it.
 * Returns whether there are any loops. */
bool weave_widen_stale_loops(uint32_t seen[WEAVE_LOOPS]);

/* `kept` are the loops that the surviving thread is inside. */
void weave_loops_after_fork(uint64_t kept);

#endif
