/* Which threads are near one another. Workers are not pinned, so the answer is only a hint. */
#ifndef WEAVE_TOPOLOGY_H
#define WEAVE_TOPOLOGY_H

#include "platform/platform.h"

/* The last cache of the CPU that this thread is on, or WEAVE_ANY_CACHE if there is nothing to
 * choose between: it is not known, or there are too few cores. */
int weave_own_cache(void);

#endif
