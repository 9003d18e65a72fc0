/* When a thief should leave tasks to their owner. A theft moves several cache lines, and slows the
 * owner about as much, so tasks that take little longer than that are done sooner by one thread. */
#ifndef WEAVE_OPENMP_THRIFT_H
#define WEAVE_OPENMP_THRIFT_H

#include <stdbool.h>

#include "openmp/arithmetic.h"

#define WORK_PER_THEFT 6
/* A theft that takes longer has met something other than cache misses. */
#define LONGEST_THEFT_NS 1000
#define LONGEST_ABSTINENCE_NS 50000
/* While thefts pay, one in so many is timed. */
#define THEFTS_PER_TIMING 8

typedef struct thrift {
    uint64_t thefts;
    uint64_t stole_ns; /* when a timed theft ended, or 0 once it has been judged */
    uint64_t worth_ns; /* how much work would pay for it */
    uint64_t pushes;   /* how many tasks the team had queued by then */
    uint64_t abstinence_ns, until_ns;
} thrift;

static inline bool thrift_wants_timing(const thrift *thrift) {
    return thrift->abstinence_ns || thrift->thefts % THEFTS_PER_TIMING == 0;
}

static inline void thrift_note_theft(thrift *thrift, uint64_t began_ns, uint64_t now_ns,
                                     uint64_t pushes) {
    /* Owners who queue nothing are busy with other things, and are not disturbed. */
    if (pushes == thrift->pushes) {
        thrift->abstinence_ns = 0;
        return;
    }
    thrift->pushes = pushes;
    thrift->stole_ns = now_ns;
    thrift->worth_ns = WORK_PER_THEFT * smaller(now_ns - began_ns, LONGEST_THEFT_NS);
}

static inline bool thrift_may_abstain(const thrift *thrift) {
    return thrift->stole_ns || thrift->until_ns;
}

/* For a member that has run out of work. */
static inline bool thrift_abstains(thrift *thrift, uint64_t now_ns) {
    if (thrift->stole_ns && now_ns - thrift->stole_ns >= thrift->worth_ns) {
        thrift->abstinence_ns /= 4;
    } else if (thrift->stole_ns) {
        thrift->abstinence_ns =
            smaller(2 * thrift->abstinence_ns + thrift->worth_ns, LONGEST_ABSTINENCE_NS);
        thrift->until_ns = now_ns + thrift->abstinence_ns;
    }
    thrift->stole_ns = 0;
    if (now_ns >= thrift->until_ns)
        thrift->until_ns = 0;
    return thrift->until_ns;
}

#endif
