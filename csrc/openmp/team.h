/* Teams and their members, as data. docs/openmp-internals.md gives the order of the modules.
 *
 * A member is what OpenMP calls a thread: a number, an implicit task and a place in the team's
 * loops. Which OS thread runs it is settled in slots.h. A team and its members outlive the region:
 * the thread that opened it, the leader, uses them again for its next one. */
#ifndef WEAVE_OPENMP_TEAM_H
#define WEAVE_OPENMP_TEAM_H

#include <time.h>

#include "openmp/site.h"
#include "openmp/spares.h"
#include "openmp/task_record.h"
#include "openmp/thrift.h"
#include "scheduler/profile.h"

#define SLOT_WORDS (WEAVE_MAX_THREADS / 64)

#define NOBODY (-1)

typedef struct workshare workshare;

/* An initial thread, and all the teams under it. */
typedef struct contention_group {
    int thread_limit;
    _Atomic int extra_threads;   /* counted only if there is a limit */
    int team_number, team_count; /* in its league */
} contention_group;

/* What lets the watchdog part a thread from its partner: see placement.c. */
typedef struct seat {
    int thread;          /* the system's number for it */
    clockid_t clock;     /* of its CPU time */
    mutex *moving;       /* held while its affinity is narrowed */
    _Atomic bool paired; /* it runs a member on its partner's CPU. This publishes the above */
    uint64_t seen_steps, seen_cpu_ns; /* the watchdog's own */
} seat;

/* Except where noted, only the thread that runs the member touches it. */
struct member {
    _Alignas(WEAVE_LINE) team *team;
    int number, size;
    task *task;                 /* the one that is running */
    uint64_t barriers, singles; /* how many it has met in this region */

    workshare *share; /* the latest that it has entered */
    workshare *spare_share;
    uint64_t static_chunks;           /* how many it has taken */
    uint64_t chunk_start, chunk_stop; /* the iterations that it holds, in an ordered loop */
    uint64_t ordered_left;            /* how many of them have yet to pass the ordered construct */

    struct doacross_nest *nest; /* see kmpc_doacross.c */
    uintptr_t allocator;        /* its default, or 0 for that of its parent */

    spares spare_tasks;
    int inline_depth;

    /* Settles a race between the end of its body and the region's first task: see member.c. */
    _Atomic uint64_t departure;
    bool recalled;

    spares spare_nodes;
    thrift thrift;
    pace pace;
    _Atomic uint64_t waits; /* in the runtime, ever; a thread may read it after the member's end */
    uint64_t moved_ns;      /* when its thread last changed CPU in a wait */

    _Alignas(WEAVE_LINE) task implicit;
    _Alignas(WEAVE_LINE) task_queue queue;
    /* These belong to the thread of the same number: what it sleeps on, and where it last was. */
    _Alignas(WEAVE_LINE) _Atomic uint32_t woken;
    _Atomic int cpu;
    seat seat;
};

/* One bit for each of 64 members, or for the workers of the same numbers. */
typedef struct slots {
    _Atomic uint64_t open;     /* not started; any thread may claim it */
    _Atomic uint64_t reserved; /* not started; only the thread of its number may */
    _Atomic uint64_t asleep;   /* whoever clears the bit must wake the thread */
    _Atomic uint64_t resting;  /* asleep, and to be woken only if the region cannot do without */
} slots;

/* What members inherit from the construct. It seldom differs from one region to the next, and is
 * written only when it does, so that it stays in every core's cache. */
typedef struct region_setting {
    member *parent; /* NULL for the team of one that a thread is in outside any region */
    uintptr_t *reductions;
    task_controls controls;
    int size, level, active_level;
    uint32_t float_mode;
    bool claiming, takes_turns;
    bool starts_in_share;
    uint8_t binding : 4;     /* a bind_policy */
    uint8_t handed_down : 4; /* the one for regions within it, if a clause has set that */
} region_setting;

static inline bind_policy policy_within(const region_setting *region) {
    return region->handed_down ? (bind_policy)region->handed_down : policy_at(region->level);
}

struct team {
    /* Starting and joining a region of up to 64 members moves only this one cache line. */
    _Alignas(WEAVE_LINE) outlined_fn function;
    void *data;
    _Atomic uint64_t regions;    /* how many it has begun */
    _Atomic uint64_t unfinished; /* bodies and helpers: see BODY */
    slots slots[SLOT_WORDS];

    _Alignas(WEAVE_LINE) region_setting setting;
    _Atomic int size;       /* for threads that hold no member, and may not read `setting` */
    _Atomic bool everyone;  /* each member needs a thread at once */
    _Atomic bool tasking;   /* a task has been deferred in this region */
    _Atomic bool cancelled; /* the region was */
    _Atomic bool detaching; /* a task has had a detach clause */
    _Atomic bool stopping;
    bool musters;                     /* its members start together */
    _Atomic uint64_t cancelled_share; /* the number of the barrier that ends it */
    _Atomic uint64_t after_kernel;    /* the latest region to follow one of the pool's, or 0 */
    eventcount events;                /* for every wait within the region */

    _Alignas(WEAVE_LINE) _Atomic uint64_t arrivals; /* at all of the region's barriers */
    _Alignas(WEAVE_LINE) _Atomic uint64_t singles;
    _Atomic int present; /* these two are muster.c's */
    _Atomic uint64_t excused_ns;
    void *broadcast;
    mutex reduction_lock;
    _Atomic(workshare *) oldest_share;

    _Alignas(WEAVE_LINE) depot task_depot;
    depot node_depot;

    _Alignas(WEAVE_LINE) team *next_idle;
    _Atomic(site *) site;
    const void *code;   /* the construct, as profiles and statistics know it */
    bind_policy clause; /* BIND_FALSE if it has no proc_bind */
    weave_span span;
    void (*run_member)(team *, int number); /* what a fiber starts in */
    uint64_t led_regions;                   /* a copy of `regions`, off the contended line */
    int threads;                            /* the leader and the workers */
    lookout lookout;                        /* the leader's */
    bool cannot_grow;                       /* a thread has failed to start */
    _Atomic int owners; /* those threads until they exit, and unfulfilled events */
    contention_group *group;
    const void *host; /* the leader, as the pool knows it */

    /* These two are for the team of an initial task. */
    contention_group own_group;
    member *outer; /* the one that met the target or teams construct, if any */

    team *next_watched; /* these two are the watchdog's */
    uint64_t last_seen;

    member *members[];
};

extern _Thread_local member *running_member __attribute__((tls_model("initial-exec")));

/* For a thread that holds a member: whether more threads are at work than there are cores. */
static inline bool team_is_crowded(team *team) {
    return team->setting.size > settings.cores &&
           atomic_load_explicit(&team->everyone, memory_order_relaxed);
}

/* The units of `unfinished`, which as a rule leaves the leader's body out. Its accesses are seq_cst
 * (see `eventcount`), and hand all that a member wrote to the leader. */
#define BODY ((uint64_t)1)
#define HELPER ((uint64_t)1 << 32)

static inline uint64_t stay_mark(team *team) {
    return 2 * atomic_load_explicit(&team->regions, memory_order_relaxed);
}

static inline uint64_t left_mark(team *team) {
    return stay_mark(team) + 1;
}

static inline void team_count_unfinished(team *team, uint64_t change) {
    uint64_t now = atomic_fetch_add_explicit(&team->unfinished, change, memory_order_seq_cst);
    if ((now + change) % HELPER == 0)
        eventcount_notify(&team->events);
}

static inline bool region_is_cancelled(team *team) {
    /* Pairs with cancel_activate: see `eventcount`. */
    return atomic_load_explicit(&team->cancelled, memory_order_seq_cst);
}

/* Whether the latest barrier that the member has come to lets it pass. */
static inline bool barrier_is_open(const member *self) {
    return atomic_load_explicit(&self->team->arrivals, memory_order_seq_cst) >=
               self->barriers * (uint64_t)self->size ||
           region_is_cancelled(self->team);
}

#endif
