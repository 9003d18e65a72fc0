/* What fork does to the scheduler. */
#ifndef WEAVE_FORK_H
#define WEAVE_FORK_H

#include "platform/platform.h"

/* The scheduler holds no locks, so fork needs no preparation. The child forgets the threads that
 * it does not have, and all work that was in flight. */
void weave_after_fork(void);

/* Grows by one in the child of each fork, before handlers that other libraries registered with
 * pthread_atfork run. */
WEAVE_API uint32_t weave_private_fork_generation(void);

#endif
