/* The omp_* routines for teams, controls, tasks and the process. */
#include <time.h>

#include "openmp/detach.h"
#include "openmp/display.h"
#include "openmp/routine.h"
#include "scheduler/worker.h"

static task_controls *controls(void) {
    return &current_member()->task->controls;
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

QUERY(int, omp_in_explicit_task) {
    return running_member && running_member->task != &running_member->implicit;
}

ENTRY void omp_fulfill_event(task_event *event) {
    detach_fulfil(event);
}

/* gfortran passes this argument by value. */
ENTRY void omp_fulfill_event_(task_event *event) __attribute__((alias("omp_fulfill_event")));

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
    uint8_t *levels = &controls()->max_active_levels;
    *levels = enabled ? SUPPORTED_LEVELS : *levels > 0;
}

QUERY(int, omp_get_nested) {
    int levels = controls()->max_active_levels;
    return levels > 1 && levels > running_member->team->setting.active_level;
}

SETTER(omp_set_max_active_levels, levels) {
    if (levels >= 0)
        controls()->max_active_levels = (uint8_t)smaller(levels, SUPPORTED_LEVELS);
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
    *schedule = controls()->schedule & ~SCHEDULE_UNCHOSEN;
    *chunk = controls()->chunk;
}

#define FORTRAN_SCHEDULE(suffix, integer)                                                          \
    ENTRY void omp_set_schedule##suffix(const unsigned *schedule, const integer *chunk) {          \
        omp_set_schedule(*schedule, narrow(*chunk));                                               \
    }                                                                                              \
    ENTRY void omp_get_schedule##suffix(unsigned *schedule, integer *chunk) {                      \
        *schedule = schedule_kind(controls()->schedule);                                           \
        *chunk = controls()->chunk;                                                                \
    }

FORTRAN_SCHEDULE(_, int32_t)
FORTRAN_SCHEDULE(_8_, int64_t)

/* ---- The process ---- */

QUERY(int, omp_get_thread_limit) {
    int limit = current_member()->team->group->thread_limit;
    return controls()->thread_limit ? (int)smaller(controls()->thread_limit, limit) : limit;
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
    /* -1 is omp_initial_device. */
    return device == 0 || device == -1 ? omp_pause_resource_all(kind) : -1;
}

ENTRY int omp_pause_resource_all_(const int *kind) {
    return omp_pause_resource_all(*kind);
}

ENTRY int omp_pause_resource_(const int *kind, const int *device) {
    return omp_pause_resource(*kind, *device);
}

/* A verbose report has nothing to add. */
SETTER(omp_display_env, verbose) {
    (void)verbose;
    process();
    display_environment();
}

/* Intel's omp.h renames these. */
ALIAS(ompc_set_num_threads, omp_set_num_threads);
ALIAS(ompc_set_dynamic, omp_set_dynamic);
ALIAS(ompc_set_nested, omp_set_nested);
ALIAS(ompc_set_max_active_levels, omp_set_max_active_levels);
ALIAS(ompc_set_schedule, omp_set_schedule);
ALIAS(ompc_get_ancestor_thread_num, omp_get_ancestor_thread_num);
ALIAS(ompc_get_team_size, omp_get_team_size);
