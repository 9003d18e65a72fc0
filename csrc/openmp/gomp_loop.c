/* gcc's entries for loops and sections. The ABI has one for each combination of schedule, index
 * type and ordering, and all of them come down to a loop_spec. Bounds travel as 64-bit words,
 * whatever their sign. */
#include <stdarg.h>

#include "openmp/abi.h"
#include "openmp/barrier.h"
#include "openmp/doacross.h"
#include "openmp/gomp_reduction.h"
#include "openmp/ordered.h"
#include "openmp/region.h"
#include "openmp/schedule.h"
#include "openmp/thread.h"
#include "openmp/workshare.h"

#define RUNTIME_IN_ANY_ORDER (SCHEDULE_RUNTIME | SCHEDULE_ANY_ORDER)

static bool start_loop(loop_spec spec, ull *start, ull *end) {
    workshare_enter(current_member(), &spec);
    return schedule_next(start, end);
}

static bool start_general(loop_spec spec, ull *start, ull *end, uintptr_t *reductions,
                          void **memory) {
    reduction_enter_workshare(&spec, reductions, memory);
    /* Without `start`, the compiler schedules the loop itself and only wants the shared memory. */
    return !start || schedule_next(start, end);
}

static team *prepare_loop(unsigned threads, unsigned flags, loop_spec spec) {
    return workshare_preset(region_prepare(threads, GOMP_BINDING(flags)), &spec);
}

/* Each family of entries has its own leading parameters, and the spec's fields for them. */
#define SIGNED_PARAMETERS long first, long limit, long step
#define SIGNED_FIELDS .space = signed_iterations(first, limit, step)
#define UNSIGNED_PARAMETERS bool up, ull first, ull limit, ull step
#define UNSIGNED_FIELDS .space = unsigned_iterations(up, first, limit, step)
#define SIGNED_ORDERED_PARAMETERS SIGNED_PARAMETERS
#define SIGNED_ORDERED_FIELDS SIGNED_FIELDS, .ordered = true
#define UNSIGNED_ORDERED_PARAMETERS UNSIGNED_PARAMETERS
#define UNSIGNED_ORDERED_FIELDS UNSIGNED_FIELDS, .ordered = true
#define DOACROSS_PARAMETERS unsigned rank, const ull *counts
#define DOACROSS_FIELDS                                                                            \
    .space = unsigned_iterations(true, 0, counts[0], 1), .doacross_rank = rank,                    \
    .doacross_counts = counts

/* ---- Inside a region ---- */

#define START(name, family, kind)                                                                  \
    ENTRY bool name##_start(family##_PARAMETERS, ull chunk, ull *start, ull *end) {                \
        return start_loop((loop_spec){family##_FIELDS, .schedule = kind, .chunk = chunk}, start,   \
                          end);                                                                    \
    }

#define START_RUNTIME(name, family, kind)                                                          \
    ENTRY bool name##_start(family##_PARAMETERS, ull *start, ull *end) {                           \
        return start_loop((loop_spec){family##_FIELDS, .schedule = kind}, start, end);             \
    }

/* The form that OpenMP 5.0 added, for scans, task reductions and conditional lastprivate. */
#define START_GENERAL(name, family)                                                                \
    ENTRY bool name##_start(family##_PARAMETERS, long schedule, ull chunk, ull *start, ull *end,   \
                            uintptr_t *reductions, void **memory) {                                \
        return start_general(                                                                      \
            (loop_spec){family##_FIELDS, .schedule = (unsigned)schedule, .chunk = chunk}, start,   \
            end, reductions, memory);                                                              \
    }

#define NEXT(name)                                                                                 \
    ENTRY bool name##_next(ull *start, ull *end) {                                                 \
        return schedule_next(start, end);                                                          \
    }

#define STARTS(prefix, family)                                                                     \
    START(prefix##_static, family, SCHEDULE_STATIC)                                                \
    START(prefix##_dynamic, family, SCHEDULE_DYNAMIC)                                              \
    START(prefix##_guided, family, SCHEDULE_GUIDED)                                                \
    START_RUNTIME(prefix##_runtime, family, SCHEDULE_RUNTIME)                                      \
    START_GENERAL(prefix, family)

#define NEXTS(prefix)                                                                              \
    NEXT(prefix##_static) NEXT(prefix##_dynamic) NEXT(prefix##_guided) NEXT(prefix##_runtime)

#define LOOPS(prefix, family)                                                                      \
    STARTS(prefix, family)                                                                         \
    NEXTS(prefix)                                                                                  \
    STARTS(prefix##_ordered, family##_ORDERED)                                                     \
    NEXTS(prefix##_ordered)                                                                        \
    STARTS(prefix##_doacross, DOACROSS)                                                            \
    START(prefix##_nonmonotonic_dynamic, family, SCHEDULE_DYNAMIC | SCHEDULE_ANY_ORDER)            \
    START(prefix##_nonmonotonic_guided, family, SCHEDULE_GUIDED)                                   \
    START_RUNTIME(prefix##_nonmonotonic_runtime, family, RUNTIME_IN_ANY_ORDER)                     \
    START_RUNTIME(prefix##_maybe_nonmonotonic_runtime, family, RUNTIME_IN_ANY_ORDER)               \
    NEXT(prefix##_nonmonotonic_dynamic)                                                            \
    NEXT(prefix##_nonmonotonic_guided)                                                             \
    NEXT(prefix##_nonmonotonic_runtime)                                                            \
    NEXT(prefix##_maybe_nonmonotonic_runtime)

LOOPS(GOMP_loop, SIGNED)
LOOPS(GOMP_loop_ull, UNSIGNED)

/* ---- Combined with their region ---- */

#define PARALLEL(name, kind)                                                                       \
    ENTRY void GOMP_parallel_loop_##name(outlined_fn function, void *data, unsigned threads,       \
                                         SIGNED_PARAMETERS, ull chunk, unsigned flags) {           \
        loop_spec spec = {SIGNED_FIELDS, .schedule = kind, .chunk = chunk};                        \
        region_run(prepare_loop(threads, flags, spec), function, data, NULL);                      \
    }

#define PARALLEL_RUNTIME(name, kind)                                                               \
    ENTRY void GOMP_parallel_loop_##name(outlined_fn function, void *data, unsigned threads,       \
                                         SIGNED_PARAMETERS, unsigned flags) {                      \
        loop_spec spec = {SIGNED_FIELDS, .schedule = kind};                                        \
        region_run(prepare_loop(threads, flags, spec), function, data, NULL);                      \
    }

PARALLEL(static, SCHEDULE_STATIC)
PARALLEL(dynamic, SCHEDULE_DYNAMIC)
PARALLEL(guided, SCHEDULE_GUIDED)
PARALLEL(nonmonotonic_dynamic, SCHEDULE_DYNAMIC | SCHEDULE_ANY_ORDER)
PARALLEL(nonmonotonic_guided, SCHEDULE_GUIDED)
PARALLEL_RUNTIME(runtime, SCHEDULE_RUNTIME)
PARALLEL_RUNTIME(nonmonotonic_runtime, RUNTIME_IN_ANY_ORDER)
PARALLEL_RUNTIME(maybe_nonmonotonic_runtime, RUNTIME_IN_ANY_ORDER)

/* Before gcc 4.9, the caller ran its own member and then called GOMP_parallel_end. The runtime
 * schedule has no chunk argument, and ignores what it finds in its place. */
#define PARALLEL_START(name, kind)                                                                 \
    ENTRY void GOMP_parallel_loop_##name##_start(outlined_fn function, void *data,                 \
                                                 unsigned threads, SIGNED_PARAMETERS, ull chunk) { \
        loop_spec spec = {SIGNED_FIELDS, .schedule = kind, .chunk = chunk};                        \
        region_start(prepare_loop(threads, 0, spec), function, data, NULL);                        \
    }

PARALLEL_START(static, SCHEDULE_STATIC)
PARALLEL_START(dynamic, SCHEDULE_DYNAMIC)
PARALLEL_START(guided, SCHEDULE_GUIDED)
PARALLEL_START(runtime, SCHEDULE_RUNTIME)

/* ---- The end of a loop or of sections ---- */

ENTRY void GOMP_loop_end(void) {
    barrier_wait(running_member);
}

ENTRY bool GOMP_loop_end_cancel(void) {
    return barrier_wait(running_member);
}

ENTRY void GOMP_loop_end_nowait(void) {}

ENTRY void GOMP_sections_end(void) __attribute__((alias("GOMP_loop_end")));
ENTRY bool GOMP_sections_end_cancel(void) __attribute__((alias("GOMP_loop_end_cancel")));
ENTRY void GOMP_sections_end_nowait(void) __attribute__((alias("GOMP_loop_end_nowait")));

/* ---- Sections: a dynamic loop from 1, in which 0 means that none is left ---- */

static loop_spec sections(unsigned count) {
    return (loop_spec){.space = signed_iterations(1, (long)count + 1, 1),
                       .schedule = SCHEDULE_DYNAMIC,
                       .sections = true};
}

static unsigned next_section(void) {
    ull section, end;
    return schedule_next(&section, &end) ? (unsigned)section : 0;
}

static unsigned start_sections(unsigned count, uintptr_t *reductions, void **memory) {
    loop_spec spec = sections(count);
    reduction_enter_workshare(&spec, reductions, memory);
    return next_section();
}

ENTRY unsigned GOMP_sections_next(void) {
    return next_section();
}

ENTRY unsigned GOMP_sections_start(unsigned count) {
    return start_sections(count, NULL, NULL);
}

ENTRY unsigned GOMP_sections2_start(unsigned count, uintptr_t *reductions, void **memory) {
    return start_sections(count, reductions, memory);
}

ENTRY void GOMP_parallel_sections(outlined_fn function, void *data, unsigned threads,
                                  unsigned count, unsigned flags) {
    region_run(prepare_loop(threads, flags, sections(count)), function, data, NULL);
}

ENTRY void GOMP_parallel_sections_start(outlined_fn function, void *data, unsigned threads,
                                        unsigned count) {
    region_start(prepare_loop(threads, 0, sections(count)), function, data, NULL);
}

/* ---- ordered and doacross ---- */

ENTRY void GOMP_ordered_start(void) {
    ordered_begin(current_member());
}

ENTRY void GOMP_ordered_end(void) {
    ordered_end(running_member);
}

ENTRY void GOMP_doacross_post(const ull *indices) {
    if (running_member->share->doacross)
        doacross_post(running_member, indices);
}

ENTRY void GOMP_doacross_wait(ull outer, ...) {
    const doacross *loop = running_member->share->doacross;
    if (!loop)
        return;
    ull indices[loop->rank];
    indices[0] = outer;
    va_list inner;
    va_start(inner, outer);
    for (unsigned axis = 1; axis < loop->rank; axis++)
        indices[axis] = va_arg(inner, ull);
    va_end(inner);
    doacross_wait(running_member, indices);
}

ENTRY void GOMP_doacross_ull_post(const ull *indices) __attribute__((alias("GOMP_doacross_post")));
ENTRY void GOMP_doacross_ull_wait(ull outer, ...) __attribute__((alias("GOMP_doacross_wait")));
