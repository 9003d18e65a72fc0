/* Loops and sections that a team shares.
 *
 * With nowait, one member may be any number of constructs ahead of another, which may not even have
 * started. So a region's workshares form a list: the first member to get to one adds it, and the
 * last to move past it frees it. Nobody waits to enter. */
#ifndef WEAVE_OPENMP_WORKSHARE_H
#define WEAVE_OPENMP_WORKSHARE_H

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

/* Where part `number` begins, of `parts` nearly equal ones. The larger ones come first, as in the
 * static loops that the compiler schedules itself. */
static inline uint64_t even_split(uint64_t count, uint64_t parts, uint64_t number) {
    return count / parts * number + smaller(number, count % parts);
}

/* Added to a schedule that lets a member go back to an earlier chunk. */
#define SCHEDULE_ANY_ORDER 0x40000000u

/* A worksharing construct, as the compiler describes it. */
typedef struct loop_recipe {
    iterations space;
    unsigned schedule;
    uint64_t chunk;
    bool ordered;
    bool sections;
    unsigned doacross_rank;
    const ull *doacross_counts;
    uintptr_t *reductions;
    void **memory; /* in: how many bytes the team should share; out: where they are */
} loop_recipe;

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
    void *memory, *reduction_copies;

    _Alignas(WEAVE_LINE) _Atomic uint64_t taken; /* iterations, in a dynamic or guided loop */
    _Atomic(workshare *) next;
    _Atomic int passed; /* members that have moved on to the next */

    _Alignas(WEAVE_LINE) _Atomic uint64_t turn; /* the first iteration of the chunk in order */
};

/* ---- workshare.c ---- */

void workshare_enter(member *self, const loop_recipe *recipe);
/* Between team_prepare and team_start: makes every member begin inside this construct. */
team *workshare_preset(team *team, const loop_recipe *recipe);
/* When no member is running. */
void workshare_clear(team *team);

/* ---- schedule.c ---- */

void schedule_plan(workshare *share, const loop_recipe *recipe, const task_controls *controls,
                   int size);
/* Takes the member's next chunk, as values of the loop's variable. */
bool schedule_next(ull *start, ull *end);

/* ---- batches.c ---- */

/* Returns NULL if the loop would gain nothing from them. */
batch *batches_create(const workshare *share, int size);
/* Takes a chunk, and gives its first iteration. */
bool batches_take(member *self, uint64_t *first);

/* ---- ordered.c ---- */

/* Lets the chunk after this member's have its turn, unless that has been done. */
void ordered_leave_chunk(member *self);
doacross *doacross_create(const workshare *share, const loop_recipe *recipe, int size);

#endif
