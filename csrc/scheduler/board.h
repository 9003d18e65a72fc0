/* The board of published loops, which other threads may join. */
#ifndef WEAVE_BOARD_H
#define WEAVE_BOARD_H

#include "scheduler/thread.h"
#include "scheduler/visit.h"

/* How many loops can be published at once. Any more run on their callers alone. */
#define WEAVE_LOOPS 64

typedef struct weave_request {
    int64_t start, stop;
    double index_ns; /* 0 if unknown */
    int64_t min_chunk_ns;
    int threads;

    /* Results. */
    int status;
    int64_t own_ns;  /* until the caller ran out of chunks */
    int64_t wait_ns; /* from then until the helpers had finished */
} weave_request;

/* The workers that a loop started here with `threads` threads may use. */
weave_crew weave_choose_crew(const weave_thread *self, int threads);

/* Publishes a loop, takes part and waits for it. Returns false, having done nothing, if the board
 * is full. */
bool weave_board_run(weave_thread *self, weave_request *request, weave_visit *visit,
                     weave_watch *watch);

/* Workers only: joins one loop, if any wants this worker. */
bool weave_board_help(weave_thread *self);
bool weave_board_wants(int slot);

/* Sentinel only. Opens to their whole crew the loops that were already in `seen`, and updates it.
 * Returns whether there are any loops. */
bool weave_board_widen_stale(uint32_t seen[WEAVE_LOOPS]);

/* `kept` are the loops that the surviving thread is inside. */
void weave_board_after_fork(uint64_t kept);

#endif
