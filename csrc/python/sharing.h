/* Whether a short loop of Python chunks gains from other threads.
 *
 * The scheduler shares by cost alone. But a body that lets go of the GIL for microseconds at a time
 * makes threads wake one another over and over, and runs several times slower than on one. Only a
 * trial can tell, so each loop is timed both ways, and the slower way is tried again now and then.
 */
#ifndef WEAVEPY_SHARING_H
#define WEAVEPY_SHARING_H

#include "scheduler/loop.h"

typedef struct sharing_trial {
    uint64_t key, began_ns;
    bool alone;
} sharing_trial;

/* Sets the job's min_chunk_ns. A job that was thought short is still shared if it proves long. */
sharing_trial sharing_begin(weave_job *job);
/* After a run that succeeded. */
void sharing_end(const sharing_trial *trial, const weave_job *job);

#endif
