/* Sleeping in the middle of a task, while a spare thread keeps the other tasks going. */
#ifndef WEAVE_BLOCKING_H
#define WEAVE_BLOCKING_H

#include "platform/platform.h"

/* Brackets a wait that the pool cannot see, so that another thread can have this one's permit. */
WEAVE_API void weave_private_block_begin(void);
WEAVE_API void weave_private_block_end(void);
/* Whether a thread failed to start. From then on, waiters must keep calling run_stranded, which
 * runs one task here if no thread is left to do so, and says whether it did. */
WEAVE_API bool weave_private_short_of_threads(void);
WEAVE_API bool weave_private_run_stranded(void);

/* Sleeps on a word, and leaves this thread's permit to a spare. If none can be started, runs a task
 * that the spare would have run. */
void weave_block(_Atomic uint32_t *word, uint32_t expected, int64_t timeout_ns);

#endif
