/* Loops and sections that a team shares, as data. */
#ifndef WEAVE_OPENMP_LOOP_H
#define WEAVE_OPENMP_LOOP_H

#include "openmp/team.h"

typedef unsigned long long ull;
_Static_assert(sizeof(long) == sizeof(ull), "signed and unsigned loops share one implementation");

/* A loop of any type and direction, as iterations 0 to count - 1. The arithmetic wraps. */
typedef struct iterations {
    uint64_t first, step, end, count;
} iterations;

static inline iterations make_iterations(bool runs, bool up, ull start, ull end, ull step) {
    uint64_t count = !runs ? 0 : up ? divide_up(end - start, step) : divide_up(start - end, -step);
    return (iterations){start, step, end, count};
}

static inline iterations signed_iterations(long start, long end, long step) {
    return make_iterations(step > 0 ? start < end : start > end, step > 0, start, end, step);
}

static inline iterations unsigned_iterations(bool up, ull start, ull end, ull step) {
    return make_iterations(up ? start < end : start > end, up, start, end, step);
}

/* One step past the last iteration may not fit the loop's type, so the loop's own end is given. */
static inline uint64_t iteration_value(const iterations *space, uint64_t index) {
    return index == space->count ? space->end : space->first + index * space->step;
}

/* Added to a schedule that lets a member go back to an earlier chunk. */
#define SCHEDULE_ANY_ORDER 0x40000000u

/* A worksharing construct, as the compiler describes it. */
typedef struct loop_spec {
    iterations space;
    unsigned schedule;
    uint64_t chunk;
    bool ordered;
    bool sections;
    unsigned doacross_rank;
    const ull *doacross_counts;
    /* Zeroed memory for the team: `memory`, and if an alignment is given, `block`. */
    size_t shared_bytes, block_bytes_each, block_alignment;
} loop_spec;

/* Memory that a construct may use after the team has passed on to other workshares, as a scope does
 * its reduction's copies. The workshare holds a reference, and so does each member that uses it. */
typedef struct team_block {
    _Atomic int references;
    void *memory;
} team_block;

typedef struct doacross doacross;
typedef struct batch batch;

struct workshare {
    iterations space;
    uint64_t chunk; /* 0 for a static loop in one piece per member */
    uint8_t schedule;
    bool ordered;
    bool just_add;  /* a dynamic loop in which adding to `taken` cannot overflow */
    batch *batches; /* one for each member, in a long dynamic loop that may run in any order */
    doacross *doacross;
    void *memory;
    team_block *block;

    _Alignas(WEAVE_LINE) _Atomic uint64_t taken; /* iterations, in a dynamic or guided loop */
    _Atomic(workshare *) next;
    _Atomic int passed; /* members that have moved on to the next */

    _Alignas(WEAVE_LINE) _Atomic uint64_t turn; /* the first iteration of the chunk in order */
};

#endif
