/* What the environment asks for. It is read at the first OpenMP call rather than at load time,
 * since scripts set OMP_* variables just before they import the library that uses them. */
#ifndef WEAVE_OPENMP_SETTINGS_H
#define WEAVE_OPENMP_SETTINGS_H

#include "openmp/arithmetic.h"
#include "openmp/failure.h"
#include "openmp/places.h"
#include "platform/platform.h"

#define SUPPORTED_LEVELS 255
#define DEFAULT_ALLOCATOR 1
#define USUAL_STACK ((size_t)8 << 20)

/* The values of omp_sched_t. The compiler also passes 0 and AUTO to mean schedule(runtime). */
enum { SCHEDULE_RUNTIME, SCHEDULE_STATIC, SCHEDULE_DYNAMIC, SCHEDULE_GUIDED, SCHEDULE_AUTO };
#define SCHEDULE_MONOTONIC 0x80000000u
/* Added to the default schedule, which the program has not chosen. */
#define SCHEDULE_UNCHOSEN 0x20000000u

static inline unsigned schedule_kind(unsigned schedule) {
    return schedule & 7;
}

/* The specification's internal control variables, of which each task has a copy. */
typedef struct task_controls {
    int threads;
    unsigned schedule;
    int chunk;
    int default_device;
    uint16_t thread_limit; /* from a target construct that clang has made a task of, or 0 */
    uint8_t max_active_levels;
    bool dynamic;
} task_controls;

typedef enum { WAIT_ADAPTIVE, WAIT_ACTIVE, WAIT_PASSIVE } wait_policy;
/* The values of kmp_set_library. */
enum { LIBRARY_SERIAL = 1, LIBRARY_TURNAROUND, LIBRARY_THROUGHPUT };
/* Strict: member i runs on thread i. Claiming: on any thread. Turns: likewise, and members that
 * wait may share a thread. */
typedef enum { MODE_AUTO, MODE_STRICT, MODE_CLAIMING, MODE_TURNS } team_mode;

typedef struct process_settings {
    task_controls initial;
    int threads_at_level[LISTED_LEVELS]; /* from OMP_NUM_THREADS; 0 where it names none */
    int cores, allowed_cpus; /* the latter counts the affinity mask, whatever the quota */
    int thread_limit, max_task_priority;
    int team_count, teams_thread_limit; /* 0 if not given */
    int default_threads;                /* what `initial` would have but for KMP_LIBRARY */
    size_t default_stack_bytes;
    /* The kmp_* routines change these three. */
    _Atomic size_t chosen_stack_bytes; /* 0 for the default */
    _Atomic uint64_t spin_ns;
    _Atomic int library;
    uintptr_t allocator;
    const char *affinity_format;
    wait_policy waiting;
    team_mode mode;
    bool cancellation, statistics, must_offload, ordered_reductions;
    bool bound, display_affinity, display_environment;
    bool minds_places; /* `bound` or `display_affinity` */
} process_settings;

/* Valid once settings_read has returned on this thread, or on one that started it. */
extern WEAVE_HIDDEN process_settings settings;
void settings_read(void);
void settings_set_spin(uint64_t ns);
void settings_set_stack(size_t bytes);
size_t settings_stack_bytes(void);
extern const char *const mode_names[];
/* The predefined allocators, whose handles count up from DEFAULT_ALLOCATOR. */
extern const char *const allocator_names[];

#endif
