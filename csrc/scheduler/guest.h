/* An idle thread of an OpenMP team, as a guest of the pool. It holds the slot of a sleeping worker,
 * and runs in its place the kernels of the team's leader, its host. So regions and kernels in turn
 * use the same threads, and nobody has to be woken between them.
 *
 * A guest must be back for the host's next region. That is why it takes no other work: a task or a
 * user's body might wait for that very region, and another thread's loop might outlast it. */
#ifndef WEAVE_GUEST_H
#define WEAVE_GUEST_H

#include "platform/platform.h"

typedef struct weave_guest {
    const void *host; /* what weave_private_host returned on that thread */
    int slot;         /* the one that it may hold: its number in the team, less one */
    bool has_slot;
} weave_guest;

typedef enum weave_visit {
    WEAVE_VISIT_IDLE,
    WEAVE_VISIT_HELPED,
    WEAVE_VISIT_GIVE_WAY, /* the pool's own threads need this core */
} weave_visit;

WEAVE_API const void *weave_private_host(void);
/* One turn of an idle spin. `expected` says that there have been kernels lately. */
WEAVE_API weave_visit weave_private_guest_visit(weave_guest *guest, bool expected);
/* A guest that has a slot must call this before it sleeps or does anything else. */
WEAVE_API void weave_private_guest_leave(weave_guest *guest);

#endif
