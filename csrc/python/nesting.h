/* Which chunks of Python loops a thread is working for. Exit needs that to see that a task cannot
 * finish, when what waits is a chunk of its loop on another thread. Ctrl-C needs it to reach the
 * loops that other threads have started inside the main thread's. */
#ifndef WEAVEPY_NESTING_H
#define WEAVEPY_NESTING_H

#include "python/bridge.h"

/* Where a loop was called. */
typedef struct call_site {
    unsigned long thread;
    struct running_chunk *inside; /* or NULL */
    bool for_task;                /* and not for one of the user's threads */
    bool for_main;                /* on the main thread, or inside its loops with no task between */
    _Atomic bool interrupted;     /* the loop has met a KeyboardInterrupt */
} call_site;

typedef struct running_chunk {
    const call_site *site;
    struct running_chunk *before; /* on this thread */
    int tasks;                    /* that this thread is running inside it */
    _Atomic bool told;            /* that its loop was interrupted */
} running_chunk;

call_site this_call_site(void);
/* These need no GIL. */
void chunk_begin(running_chunk *chunk, const call_site *site);
void chunk_end(const running_chunk *chunk);
/* With 1 before this thread runs a task, and with -1 after. */
void count_task_in_chunk(int change);
/* Whether the loop at `site` should raise the KeyboardInterrupt of a loop around it. As in serial
 * code, a chunk gets only one, so that its clean-up can run loops. */
bool take_outer_interrupt(const call_site *site);

#endif
