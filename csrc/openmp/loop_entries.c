/* The loop entries. The ABI has one for each combination of schedule, index type and ordering, and
 * all of them come down to a loop_recipe. Bounds travel as 64-bit words, whatever their sign. */
#include "openmp/workshare.h"

static bool start_loop(loop_recipe recipe, ull *start, ull *end) {
    workshare_enter(current_member(), &recipe);
    /* Without `start`, the compiler schedules the loop itself and only wants the shared memory. */
    return !start || schedule_next(start, end);
}

static team *prepare_loop(unsigned threads, loop_recipe recipe) {
    return workshare_preset(team_prepare(threads), &recipe);
}

/* Each family of entries has its own leading parameters, and the recipe's fields for them. */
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
        return start_loop((loop_recipe){family##_FIELDS, .schedule = kind, .chunk = chunk}, start, \
                          end);                                                                    \
    }

#define START_RUNTIME(name, family)                                                                \
    ENTRY bool name##_start(family##_PARAMETERS, ull *start, ull *end) {                           \
        return start_loop((loop_recipe){family##_FIELDS, .schedule = SCHEDULE_RUNTIME}, start,     \
                          end);                                                                    \
    }

/* The form that OpenMP 5.0 added, for scans, task reductions and conditional lastprivate. */
#define START_GENERAL(name, family)                                                                \
    ENTRY bool name##_start(family##_PARAMETERS, long schedule, ull chunk, ull *start, ull *end,   \
                            uintptr_t *reductions, void **memory) {                                \
        return start_loop((loop_recipe){family##_FIELDS, .schedule = (unsigned)schedule,           \
                                        .chunk = chunk, .reductions = reductions,                  \
                                        .memory = memory},                                         \
                          start, end);                                                             \
    }

#define NEXT(name)                                                                                 \
    ENTRY bool name##_next(ull *start, ull *end) {                                                 \
        return schedule_next(start, end);                                                          \
    }

#define STARTS(prefix, family)                                                                     \
    START(prefix##_static, family, SCHEDULE_STATIC)                                                \
    START(prefix##_dynamic, family, SCHEDULE_DYNAMIC)                                              \
    START(prefix##_guided, family, SCHEDULE_GUIDED)                                                \
    START_RUNTIME(prefix##_runtime, family)                                                        \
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
    START_RUNTIME(prefix##_nonmonotonic_runtime, family)                                           \
    START_RUNTIME(prefix##_maybe_nonmonotonic_runtime, family)                                     \
    NEXT(prefix##_nonmonotonic_dynamic)                                                            \
    NEXT(prefix##_nonmonotonic_guided)                                                             \
    NEXT(prefix##_nonmonotonic_runtime)                                                            \
    NEXT(prefix##_maybe_nonmonotonic_runtime)

LOOPS(GOMP_loop, SIGNED)
LOOPS(GOMP_loop_ull, UNSIGNED)

/* ---- Combined with their region. The proc_bind flags that may follow are left unread. ---- */

#define PARALLEL(name, launch, kind)                                                               \
    ENTRY void GOMP_parallel_loop_##name(outlined_fn function, void *data, unsigned threads,       \
                                         SIGNED_PARAMETERS, ull chunk) {                           \
        loop_recipe recipe = {SIGNED_FIELDS, .schedule = kind, .chunk = chunk};                    \
        launch(prepare_loop(threads, recipe), function, data, NULL);                               \
    }

#define PARALLEL_RUNTIME(name, launch)                                                             \
    ENTRY void GOMP_parallel_loop_##name(outlined_fn function, void *data, unsigned threads,       \
                                         SIGNED_PARAMETERS) {                                      \
        loop_recipe recipe = {SIGNED_FIELDS, .schedule = SCHEDULE_RUNTIME};                        \
        launch(prepare_loop(threads, recipe), function, data, NULL);                               \
    }

PARALLEL(static, team_run, SCHEDULE_STATIC)
PARALLEL(dynamic, team_run, SCHEDULE_DYNAMIC)
PARALLEL(guided, team_run, SCHEDULE_GUIDED)
PARALLEL(nonmonotonic_dynamic, team_run, SCHEDULE_DYNAMIC | SCHEDULE_ANY_ORDER)
PARALLEL(nonmonotonic_guided, team_run, SCHEDULE_GUIDED)
PARALLEL_RUNTIME(runtime, team_run)
PARALLEL_RUNTIME(nonmonotonic_runtime, team_run)
PARALLEL_RUNTIME(maybe_nonmonotonic_runtime, team_run)

/* Before gcc 4.9, the caller ran its own member and then called GOMP_parallel_end. */
PARALLEL(static_start, team_start, SCHEDULE_STATIC)
PARALLEL(dynamic_start, team_start, SCHEDULE_DYNAMIC)
PARALLEL(guided_start, team_start, SCHEDULE_GUIDED)
PARALLEL_RUNTIME(runtime_start, team_start)
