/* Whether there is work for an idle worker. */
#ifndef WEAVE_OFFERS_H
#define WEAVE_OFFERS_H

#include "platform/platform.h"

/* The one line that idle workers spin on. Whoever offers work writes here and then looks for
 * sleepers; a worker says that it sleeps and then looks here. All four steps are seq_cst and pair
 * with one another, so one side sees the other. */
typedef struct weave_offers {
    _Alignas(WEAVE_LINE) _Atomic uint64_t loops; /* a bit for each loop that wants help */
    _Atomic bool tasks; /* set if a deque holds a task, unless a thief is just looking for it */
} weave_offers;

extern weave_offers weave_offered;

void weave_offers_after_fork(void);

#endif
