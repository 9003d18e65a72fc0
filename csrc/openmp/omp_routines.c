/* The omp_* routines other than locks, each with its Fortran names. Fortran passes arguments by
 * reference, and has a second name, ending in _8_, for eight-byte integers. */
#include <limits.h>
#include <time.h>

#include "openmp/abi.h"
#include "openmp/thread.h"
#include "scheduler/worker.h"

static int narrow(int64_t value) {
    return value > INT_MAX ? INT_MAX : value < INT_MIN ? INT_MIN : (int)value;
}

/* Each of these opens the definition of a routine, after declaring its other names. */
#define QUERY(type, name)                                                                          \
    ENTRY type name##_(void) __attribute__((alias(#name)));                                        \
    ENTRY type name(void)

#define WITH_ARGUMENT(type, give, name, argument)                                                  \
    ENTRY type name(int argument);                                                                 \
    ENTRY type name##_(const int32_t *value) {                                                     \
        give name(*value);                                                                         \
    }                                                                                              \
    ENTRY type name##_8_(const int64_t *value) {                                                   \
        give name(narrow(*value));                                                                 \
    }                                                                                              \
    ENTRY type name(int argument)

#define SETTER(name, argument) WITH_ARGUMENT(void, , name, argument)
#define LOOKUP(name, argument) WITH_ARGUMENT(int, return, name, argument)

static task_controls *controls(void) {
    return &current_member()->task->controls;
}

static const process_settings *process(void) {
    settings_read();
    return &settings;
}

/* ---- Where this thread is. These do not register it, which would fix the settings: OpenBLAS calls
 * them as NumPy loads, perhaps before a script has set OMP_NUM_THREADS. ---- */

static __attribute__((noinline)) int outside(int answer) {
    thread_note_outsider();
    return answer;
}

QUERY(int, omp_get_thread_num) {
    return running_member ? running_member->number : outside(0);
}

QUERY(int, omp_get_num_threads) {
    return running_member ? running_member->size : outside(1);
}

QUERY(int, omp_in_parallel) {
    return running_member ? running_member->team->setting.active_level > 0
                          : outside(weave_private_is_worker());
}

/* ---- Nesting ---- */

QUERY(int, omp_get_level) {
    return current_member()->team->setting.level;
}

QUERY(int, omp_get_active_level) {
    return current_member()->team->setting.active_level;
}

static member *ancestor_at(int level) {
    member *each = current_member();
    if (level < 0 || level > each->team->setting.level)
        return NULL;
    while (each->team->setting.level > level && each->team->setting.parent)
        each = each->team->setting.parent;
    return each;
}

LOOKUP(omp_get_ancestor_thread_num, level) {
    member *ancestor = ancestor_at(level);
    return ancestor ? ancestor->number : -1;
}

LOOKUP(omp_get_team_size, level) {
    member *ancestor = ancestor_at(level);
    return ancestor ? ancestor->size : -1;
}

QUERY(int, omp_in_final) {
    return current_member()->task->final;
}

/* ---- Controls ---- */

SETTER(omp_set_num_threads, count) {
    controls()->threads = count < 1 ? 1 : (int)smaller(count, WEAVE_MAX_THREADS);
}

QUERY(int, omp_get_max_threads) {
    return controls()->threads;
}

SETTER(omp_set_dynamic, enabled) {
    controls()->dynamic = enabled != 0;
}

QUERY(int, omp_get_dynamic) {
    return controls()->dynamic;
}

SETTER(omp_set_nested, enabled) {
    uint16_t *levels = &controls()->max_active_levels;
    *levels = enabled ? SUPPORTED_LEVELS : *levels > 0;
}

QUERY(int, omp_get_nested) {
    int levels = controls()->max_active_levels;
    return levels > 1 && levels > running_member->team->setting.active_level;
}

SETTER(omp_set_max_active_levels, levels) {
    if (levels >= 0)
        controls()->max_active_levels = (uint16_t)smaller(levels, SUPPORTED_LEVELS);
}

QUERY(int, omp_get_max_active_levels) {
    return controls()->max_active_levels;
}

QUERY(int, omp_get_supported_active_levels) {
    return SUPPORTED_LEVELS;
}

ENTRY void omp_set_schedule(unsigned schedule, int chunk) {
    unsigned kind = schedule & ~SCHEDULE_MONOTONIC;
    if (kind < SCHEDULE_STATIC || kind > SCHEDULE_AUTO)
        return;
    controls()->schedule = schedule;
    if (kind != SCHEDULE_AUTO)
        controls()->chunk = chunk > 0 ? chunk : kind != SCHEDULE_STATIC;
}

ENTRY void omp_get_schedule(unsigned *schedule, int *chunk) {
    *schedule = controls()->schedule;
    *chunk = controls()->chunk;
}

#define FORTRAN_SCHEDULE(suffix, integer)                                                          \
    ENTRY void omp_set_schedule##suffix(const unsigned *schedule, const integer *chunk) {          \
        omp_set_schedule(*schedule, narrow(*chunk));                                               \
    }                                                                                              \
    ENTRY void omp_get_schedule##suffix(unsigned *schedule, integer *chunk) {                      \
        *schedule = controls()->schedule & ~SCHEDULE_MONOTONIC;                                    \
        *chunk = controls()->chunk;                                                                \
    }

FORTRAN_SCHEDULE(_, int32_t)
FORTRAN_SCHEDULE(_8_, int64_t)

/* ---- The process ---- */

QUERY(int, omp_get_num_procs) {
    return process()->cores;
}

QUERY(int, omp_get_thread_limit) {
    return process()->thread_limit;
}

QUERY(int, omp_get_cancellation) {
    return process()->cancellation;
}

QUERY(int, omp_get_max_task_priority) {
    return process()->max_task_priority;
}

QUERY(double, omp_get_wtime) {
    return (double)weave_private_now_ns() / 1e9;
}

QUERY(double, omp_get_wtick) {
    struct timespec tick;
    clock_getres(CLOCK_MONOTONIC, &tick);
    return (double)tick.tv_sec + (double)tick.tv_nsec / 1e9;
}

/* Ends the calling thread's workers, as programs do before they fork. Both kinds of pause do. */
ENTRY int omp_pause_resource_all(int kind) {
    (void)kind;
    if (current_member()->team->setting.parent)
        return -1;
    thread_stop_workers();
    return 0;
}

ENTRY int omp_pause_resource(int kind, int device) {
    return device == 0 ? omp_pause_resource_all(kind) : -1;
}

ENTRY int omp_pause_resource_all_(const int *kind) {
    return omp_pause_resource_all(*kind);
}

ENTRY int omp_pause_resource_(const int *kind, const int *device) {
    return omp_pause_resource(*kind, *device);
}

/* ---- The host is the only device, and has one league of one team ---- */

#define CONSTANT(name, value)                                                                      \
    QUERY(int, name) {                                                                             \
        return value;                                                                              \
    }

CONSTANT(omp_get_num_devices, 0)
CONSTANT(omp_get_initial_device, 0)
CONSTANT(omp_get_device_num, 0)
CONSTANT(omp_is_initial_device, 1)
CONSTANT(omp_get_num_teams, 1)
CONSTANT(omp_get_team_num, 0)

SETTER(omp_set_default_device, device) {
    controls()->default_device = device < 0 ? 0 : device;
}

QUERY(int, omp_get_default_device) {
    return controls()->default_device;
}

/* ---- Threads are not bound, so the list of places is empty ---- */

CONSTANT(omp_get_proc_bind, 0)
CONSTANT(omp_get_num_places, 0)
CONSTANT(omp_get_place_num, -1)
CONSTANT(omp_get_partition_num_places, 0)

LOOKUP(omp_get_place_num_procs, place) {
    (void)place;
    return 0;
}

/* These fill in an array with one element for each place, or for each processor of one. */
#define EMPTY_LIST(name)                                                                           \
    ENTRY void name(void) {}                                                                       \
    ENTRY void name##_(void) {}                                                                    \
    ENTRY void name##_8_(void) {}

EMPTY_LIST(omp_get_place_proc_ids)
EMPTY_LIST(omp_get_partition_place_nums)
