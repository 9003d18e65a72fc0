/* Teams and their members. docs/openmp.md explains how a region runs.
 *
 * A member is what OpenMP calls a thread: a number, an implicit task and a place in the team's
 * loops. Which OS thread runs it is the crew's business. A team and its members outlive the
 * region: the thread that opened it, the leader, uses them again for its next one. */
#ifndef WEAVE_OPENMP_TEAM_H
#define WEAVE_OPENMP_TEAM_H

#include "openmp/site.h"
#include "openmp/task.h"
#include "openmp/waiting.h"

#define SEAT_WORDS (WEAVE_MAX_THREADS / 64)

#define NOBODY (-1)

typedef struct team team;
typedef struct workshare workshare;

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

    task *spare_tasks;
    int spare_count, inline_depth;

    /* Settles a race between the end of its body and the region's first task: see team.c. */
    _Atomic uint64_t departure;
    bool recalled;

    _Alignas(WEAVE_LINE) task implicit;
    _Alignas(WEAVE_LINE) task_queue queue;
    /* These belong to the thread of the same number: what it sleeps on, and where it last was. */
    _Alignas(WEAVE_LINE) _Atomic uint32_t woken;
    _Atomic int cpu;
};

/* One bit for each of 64 members, or for the crew's threads of the same numbers. */
typedef struct seats {
    _Atomic uint64_t open;     /* not started; any thread may claim it */
    _Atomic uint64_t reserved; /* not started; only the thread of its number may */
    _Atomic uint64_t asleep;   /* whoever clears the bit must wake the thread */
    _Atomic uint64_t resting;  /* asleep, and to be woken only if the region cannot do without */
} seats;

/* What members inherit from the construct. It seldom differs from one region to the next, and is
 * written only when it does, so that it stays in every core's cache. */
typedef struct region_setting {
    member *parent; /* NULL for the team of one that a thread is in outside any region */
    uintptr_t *reductions;
    task_controls controls;
    int size, level, active_level;
    uint32_t float_mode;
    bool claiming, takes_turns;
    uint16_t starts_in_share;
} region_setting;

struct team {
    /* Starting and joining a region of up to 64 members moves only this one cache line. */
    _Alignas(WEAVE_LINE) outlined_fn function;
    void *data;
    _Atomic uint64_t regions;    /* how many it has begun */
    _Atomic uint64_t unfinished; /* bodies and helpers: see team.c */
    seats seats[SEAT_WORDS];

    _Alignas(WEAVE_LINE) region_setting setting;
    _Atomic int size;       /* for threads that hold no member, and may not read `setting` */
    _Atomic bool everyone;  /* each member needs a thread at once */
    _Atomic bool tasking;   /* a task has been deferred in this region */
    _Atomic bool cancelled; /* the region was */
    _Atomic bool disbanded;
    _Atomic uint64_t cancelled_share; /* the number of the barrier that ends it */
    bell bell;                        /* for every wait within the region */

    _Alignas(WEAVE_LINE) _Atomic uint64_t arrivals; /* at all of the region's barriers */
    _Alignas(WEAVE_LINE) _Atomic uint64_t singles;
    void *broadcast;
    _Atomic(workshare *) oldest_share;

    _Alignas(WEAVE_LINE) team *next_idle;
    _Atomic(site *) site;
    weave_span span;
    uint64_t led_regions;       /* a copy of `regions`, off the contended line */
    int threads;                /* the leader and the crew */
    bool cannot_grow;           /* a thread has failed to start */
    _Atomic int owners;         /* those threads, until they exit */
    _Atomic int *extra_threads; /* in all the teams under one initial thread */
    _Atomic int extra_threads_here;

    team *next_watched; /* these two are the watchdog's */
    uint64_t last_seen;

    member *members[];
};

extern _Thread_local member *running_member __attribute__((tls_model("initial-exec")));
member *enrol_thread(void);

static inline member *current_member(void) {
    member *self = running_member;
    return WEAVE_LIKELY(self) ? self : enrol_thread();
}

/* For a thread that holds a member: whether more threads are at work than there are cores. */
static inline bool team_is_crowded(team *team) {
    return team->setting.size > settings.cores &&
           atomic_load_explicit(&team->everyone, memory_order_relaxed);
}

/* ---- team.c ---- */

/* A region runs as: team_prepare, perhaps some set-up, team_start, the leader's body, team_join. */
team *team_prepare(unsigned threads_asked);
void team_start(team *team, outlined_fn function, void *data, uintptr_t *reductions);
void team_join(void);
/* All of that but team_prepare. */
void team_run(team *team, outlined_fn function, void *data, uintptr_t *reductions);

void team_run_member(team *team, int number);
void team_begin_tasking(member *self);

/* ---- roster.c ---- */

team *roster_take(bool with_crew);
void roster_put_back(team *team);
void roster_dismiss_crews(void);
void roster_drop_team(team *team);
member *roster_add_member(team *team, int number);

/* ---- crew.c ---- */

/* Starts threads until a team of `size` can run. Returns the size that can. */
int crew_grow(team *team, int size);
void crew_offer_all(team *team);
void crew_offer(team *team, int number);
/* Returns the number of a member that now is the caller's to run, or NOBODY. `thread` is the
 * caller's own number, and 0 for the leader. */
int crew_claim(team *team, int thread);
int crew_claim_open(team *team);
int crew_count_open(team *team);
/* How many threads, the leader among them, can be counted on to claim members. */
int crew_count_expected(team *team);
/* Gives each member that has not started a thread. */
void crew_call_everyone(team *team);
void crew_disband(team *team);

/* ---- placement.c ---- */

/* Records, and returns, the CPU of the thread of this member's number, which must be the caller. */
int placement_note(member *own);
/* Between members: moves a thread of the crew if it would do better on another CPU. */
void placement_adjust(team *team, int number, uint64_t *moved_ns);

/* ---- turns.c ---- */

/* For a member that waits: lets another run on this thread, and says whether there was one. */
bool turns_give_way(team *team, const patience *patience);
int turns_finish_guests(team *team);
void turns_free_stacks(void);
extern _Thread_local int guests_started __attribute__((tls_model("initial-exec")));

/* After a member that the thread claimed: ends those that it took on meanwhile, and counts them. */
static inline int turns_finish(team *team) {
    return WEAVE_UNLIKELY(guests_started) ? turns_finish_guests(team) : 0;
}

/* ---- watchdog.c ---- */

/* Returns false if the watchdog cannot be started. */
bool watchdog_alert(void);
void watchdog_add(team *team);
void watchdog_remove(team *team);
void watchdog_after_fork(void);

/* ---- barrier.c ---- */

/* Returns whether the region has been cancelled. */
bool team_barrier(member *self);
/* Whether the latest barrier that the member has come to lets it pass. */
bool team_barrier_is_open(const member *self);
/* One step of a wait for another member. That member must ring the team's bell. */
void team_wait(member *self, patience *patience);

/* ---- locks.c ---- */

void locks_after_fork(void);

#endif
