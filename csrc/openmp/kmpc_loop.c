/* LLVM's entries for loops. Each comes in four index types, and both bounds are inclusive. */
#include "openmp/kmpc.h"
#include "openmp/ordered.h"
#include "openmp/schedule.h"
#include "openmp/workshare.h"

/* The schedules that are told apart. Ordered loops add 32 to these, and Intel's compilers may add
 * 128. */
enum {
    STATIC_CHUNKED = 33,
    STATIC,
    DYNAMIC,
    GUIDED,
    RUNTIME,
    AUTO,
    GREEDY = 40,
    BALANCED,
    STEALING = 44,
    STATIC_SIMD,
    RUNTIME_SIMD = 47,
    DISTRIBUTE_CHUNKED = 91,
    DISTRIBUTE
};
#define ORDERED_FROM 64
#define KIND_BITS 0x7f
#define NONMONOTONIC (1 << 30)

/* The bounds have been widened as their own type requires. */
static iterations inclusive(bool runs, ull lower, ull upper, int64_t step) {
    if (!step)
        fail("an OpenMP loop has a step of 0");
    uint64_t span = step > 0 ? upper - lower : lower - upper,
             stride = step > 0 ? (ull)step : -(ull)step;
    uint64_t count = !runs ? 0 : stride == 1 ? span + 1 : span / stride + 1;
    return (iterations){lower, (ull)step, lower + count * (ull)step, count};
}

#define INCLUSIVE(lower, upper, step)                                                              \
    inclusive(step > 0 ? lower <= upper : lower >= upper, (ull)(lower), (ull)(upper), step)

/* ---- Static loops, in which the compiler steps from a member's first chunk to its others ---- */

typedef struct portion {
    ull lower, upper, stride;
    bool has_last;
} portion;

/* A `chunk` of 0 gives each of the parts one piece. */
static portion divide(iterations space, uint64_t chunk, uint64_t parts, uint64_t number) {
    uint64_t count = space.count, start, stop, stride = count,
             last_owner = smaller(count, parts) - 1;
    if (chunk) {
        uint64_t chunks = divide_up(count, chunk = smaller(chunk, count));
        start = number < chunks ? number * chunk : count;
        stop = start + smaller(chunk, count - start);
        stride = smaller(chunks, parts) * chunk;
        last_owner = (chunks - 1) % parts;
    } else {
        start = even_split(count, parts, number);
        stop = even_split(count, parts, number + 1);
    }
    return (portion){iteration_value(&space, start), iteration_value(&space, stop) - space.step,
                     (count ? stride : 1) * space.step, count && number == last_owner};
}

static portion divide_in_league(iterations space, uint64_t chunk) {
    const contention_group *group = current_member()->team->group;
    return divide(space, chunk, (uint64_t)group->team_count, (uint64_t)group->team_number);
}

static portion divide_statically(iterations space, int32_t schedule, int64_t chunk) {
    member *self = current_member();
    uint64_t length = chunk > 0 ? (uint64_t)chunk : 1, size = (uint64_t)self->size;
    switch (schedule & KIND_BITS) {
    case DISTRIBUTE_CHUNKED:
        return divide_in_league(space, length);
    case DISTRIBUTE:
        return divide_in_league(space, 0);
    case STATIC_SIMD:
        length *= divide_up(divide_up(space.count, size), length);
        break;
    case STATIC_CHUNKED:
        break;
    default:
        length = 0;
    }
    return divide(space, length, size, (uint64_t)self->number);
}

ENTRY void __kmpc_for_static_fini(void) {}

/* ---- Loops that ask for each chunk ---- */

static void dispatch(iterations space, int32_t schedule, int64_t chunk) {
    member *self = current_member();
    int kind = schedule & KIND_BITS;
    unsigned order = schedule & NONMONOTONIC ? SCHEDULE_ANY_ORDER : 0;
    loop_spec spec = {space, SCHEDULE_GUIDED, chunk > 0 ? (uint64_t)chunk : 1,
                      .ordered = kind > ORDERED_FROM};
    switch (spec.ordered ? kind - 32 : kind) {
    case STATIC:
    case AUTO:
    case GREEDY:
    case BALANCED:
        spec.chunk = 0;
        /* fall through */
    case STATIC_CHUNKED:
    case STATIC_SIMD:
        spec.schedule = SCHEDULE_STATIC;
        break;
    case DYNAMIC:
    case STEALING:
        spec.schedule = SCHEDULE_DYNAMIC | order;
        break;
    case RUNTIME:
    case RUNTIME_SIMD:
        /* Programs for LLVM's runtime count on its default, which is far cheaper than gcc's. */
        spec.schedule = self->task->controls.schedule & SCHEDULE_UNCHOSEN
                            ? SCHEDULE_STATIC
                            : SCHEDULE_RUNTIME | order;
        spec.chunk = 0;
    }
    workshare_enter(self, &spec);
}

ENTRY void __kmpc_dispatch_deinit(void) {}

ENTRY void __kmpc_ordered(void) {
    ordered_begin(current_member());
}

ENTRY void __kmpc_end_ordered(void) {
    ordered_end(running_member);
}

#define GIVE(index, step_type, own)                                                                \
    *lower = (index)own.lower;                                                                     \
    *upper = (index)own.upper;                                                                     \
    *stride = (step_type)own.stride;                                                               \
    if (last)                                                                                      \
    *last = own.has_last

#define LOOPS(suffix, index, step_type)                                                            \
    ENTRY void __kmpc_for_static_init_##suffix(CALLER, int32_t schedule, int32_t *last,            \
                                               index *lower, index *upper, step_type *stride,      \
                                               step_type step, step_type chunk) {                  \
        portion own = divide_statically(INCLUSIVE(*lower, *upper, step), schedule, chunk);         \
        GIVE(index, step_type, own);                                                               \
    }                                                                                              \
    /* distribute parallel for */                                                                  \
    ENTRY void __kmpc_dist_for_static_init_##suffix(                                               \
        CALLER, int32_t schedule, int32_t *last, index *lower, index *upper, index *team_upper,    \
        step_type *stride, step_type step, step_type chunk) {                                      \
        portion teams = divide_in_league(INCLUSIVE(*lower, *upper, step), 0);                      \
        *team_upper = (index)teams.upper;                                                          \
        portion own =                                                                              \
            divide_statically(INCLUSIVE((index)teams.lower, *team_upper, step), schedule, chunk);  \
        own.has_last &= teams.has_last;                                                            \
        GIVE(index, step_type, own);                                                               \
    }                                                                                              \
    ENTRY void __kmpc_dispatch_init_##suffix(CALLER, int32_t schedule, index lower, index upper,   \
                                             step_type step, step_type chunk) {                    \
        dispatch(INCLUSIVE(lower, upper, step), schedule, chunk);                                  \
    }                                                                                              \
    ENTRY int __kmpc_dispatch_next_##suffix(CALLER, int32_t *last, index *lower, index *upper,     \
                                            step_type *stride) {                                   \
        ull start, end;                                                                            \
        if (!schedule_next(&start, &end))                                                          \
            return false;                                                                          \
        const iterations *space = &running_member->share->space;                                   \
        *lower = (index)start;                                                                     \
        *upper = (index)(end - space->step);                                                       \
        if (stride)                                                                                \
            *stride = (step_type)space->step;                                                      \
        if (last)                                                                                  \
            *last = end == space->end;                                                             \
        return true;                                                                               \
    }                                                                                              \
    ENTRY void __kmpc_dispatch_fini_##suffix(void) {}

LOOPS(4, int32_t, int32_t)
LOOPS(4u, uint32_t, int32_t)
LOOPS(8, int64_t, int64_t)
LOOPS(8u, uint64_t, int64_t)
