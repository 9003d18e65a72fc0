/* Which chunks of Python loops a thread is working for. Exit needs that to see that a task cannot
 * finish, when what waits is a chunk of its loop on another thread. */
#ifndef WEAVEPY_NESTING_H
#define WEAVEPY_NESTING_H

#include "python/bridge.h"

/* Where a loop was called. */
typedef struct call_site {
    unsigned long thread;
    const struct running_chunk *inside; /* or NULL */
    bool for_task;                      /* and not for one of the user's threads */
} call_site;

typedef struct running_chunk {
    const call_site *site;
    struct running_chunk *before; /* on this thread */
} running_chunk;

call_site this_call_site(void);
/* These need no GIL. */
void chunk_begin(running_chunk *chunk, const call_site *site);
void chunk_end(const running_chunk *chunk);

#endif
