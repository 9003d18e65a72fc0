#include "scheduler/profile.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "scheduler/arithmetic.h"
#include "scheduler/config.h"

/* Past this many records (about 110 MB), spans still count in the summary but are not kept. */
#define MOST_RECORDS 2000000
#define FIRST_RECORDS 256

/* What a thread's time counts as. */
enum { IDLE, SERIAL_WORK, DIVISIBLE_WORK };

typedef struct lane {
    /* Taken by the lane's thread, and once by whoever stops the profile. */
    pthread_mutex_t mutex;
    struct lane *next;
    bool abandoned; /* its thread has exited; guarded by `control` */
    uint32_t session;
    weave_lane_log *log;
    uint8_t activity;
    int64_t since_ns, path_ns;
    bool asleep; /* since `since_ns`: a sleep holds no other spans */
} lane;

_Atomic uint32_t weave_private_profile_session;

static pthread_mutex_t control = PTHREAD_MUTEX_INITIALIZER;
static lane *lanes;
static uint32_t sessions;
static _Atomic int64_t began_ns;
static _Atomic int64_t records_left;
static pthread_key_t lane_key;

static uint32_t current_session(void) {
    /* Pairs with the store in weave_private_profile_start. */
    return atomic_load_explicit(&weave_private_profile_session, memory_order_acquire);
}

/* Paths are measured from the clock's origin, as if all before the profile were one chain. So a
 * length left over from an earlier profile is always too short to matter. */
static int64_t origin(void) {
    return atomic_load_explicit(&began_ns, memory_order_relaxed);
}

/* ---- Lanes ---- */

static void abandon_lane(void *pointer) {
    pthread_mutex_lock(&control);
    ((lane *)pointer)->abandoned = true;
    pthread_mutex_unlock(&control);
}

static lane *own_lane(void) {
    lane *own = pthread_getspecific(lane_key);
    if (own || !(own = calloc(1, sizeof *own)))
        return own;
    pthread_mutex_init(&own->mutex, NULL);
    pthread_mutex_lock(&control);
    own->next = lanes;
    lanes = own;
    pthread_mutex_unlock(&control);
    pthread_setspecific(lane_key, own);
    return own;
}

/* Charges the time since the lane's last event. */
static void account(lane *own, int64_t now) {
    int64_t spent = weave_max(now - own->since_ns, 0);
    own->since_ns = now;
    if (own->activity != IDLE)
        own->log->work_ns += spent;
    if (own->activity == SERIAL_WORK)
        own->path_ns += spent;
}

/* This thread's lane, locked and brought up to date; or NULL if nothing is being recorded. */
static lane *open_lane(void) {
    lane *own = current_session() ? own_lane() : NULL;
    if (!own)
        return NULL;
    pthread_mutex_lock(&own->mutex);
    uint32_t session = current_session();
    if (session && own->session != session && (own->log = calloc(1, sizeof *own->log))) {
        pthread_getname_np(pthread_self(), own->log->thread_name, sizeof own->log->thread_name);
        own->session = session;
        own->activity = IDLE;
        own->path_ns = origin();
    }
    if (!session || own->session != session) {
        pthread_mutex_unlock(&own->mutex);
        return NULL;
    }
    own->asleep = false;
    account(own, (int64_t)weave_private_now_ns());
    return own;
}

static void close_lane(lane *own) {
    pthread_mutex_unlock(&own->mutex);
}

/* ---- Records ---- */

static char **find_name(char **names, size_t capacity, const char *name) {
    size_t hash = 5381;
    for (const char *c = name; *c; c++)
        hash = hash * 33 + (unsigned char)*c;
    while (names[hash % capacity] && strcmp(names[hash % capacity], name) != 0)
        hash++;
    return &names[hash % capacity];
}

static const char *keep_name(weave_lane_log *log, const char *name) {
    if (2 * log->name_count >= log->name_capacity) {
        size_t capacity = log->name_capacity ? 2 * log->name_capacity : 64;
        char **names = calloc(capacity, sizeof *names);
        if (!names)
            return NULL;
        for (size_t i = 0; i < log->name_capacity; i++)
            if (log->names[i])
                *find_name(names, capacity, log->names[i]) = log->names[i];
        free(log->names);
        log->names = names;
        log->name_capacity = capacity;
    }
    char **place = find_name(log->names, log->name_capacity, name);
    if (!*place && (*place = strdup(name)))
        log->name_count++;
    return *place;
}

static bool make_room(weave_lane_log *log) {
    if (log->count < log->capacity)
        return true;
    int64_t more = (int64_t)log->capacity / 2 + FIRST_RECORDS;
    if (log->dropped || atomic_fetch_sub_explicit(&records_left, more, memory_order_relaxed) < more)
        return false;
    size_t capacity = log->capacity + (size_t)more;
    weave_record *records = realloc(log->records, capacity * sizeof *records);
    if (!records)
        return false;
    log->records = records;
    log->capacity = capacity;
    return true;
}

static void record(lane *own, const weave_span *span) {
    weave_lane_log *log = own->log;
    if (!make_room(log)) {
        log->dropped++;
        return;
    }
    log->records[log->count++] = (weave_record){
        .began_ns = (int64_t)span->began_ns - origin(),
        .length_ns = own->since_ns - (int64_t)span->began_ns,
        .start = span->start,
        .stop = span->stop,
        .name = span->name ? keep_name(log, span->name) : NULL,
        .code = span->code,
        .kind = span->kind,
    };
}

void weave_free_logs(weave_lane_log *log) {
    for (weave_lane_log *next; log; log = next) {
        next = log->next;
        for (size_t i = 0; i < log->name_capacity; i++)
            free(log->names[i]);
        free(log->names);
        free(log->records);
        free(log);
    }
}

/* ---- Spans ---- */

static uint8_t activity_in(weave_span_kind kind, uint8_t outer) {
    switch (kind) {
    case WEAVE_SPAN_WAIT:
    case WEAVE_SPAN_SLEEP:
    case WEAVE_SPAN_LOOP: /* only its chunks are work; the rest is the scheduler's overhead */
        return IDLE;
    case WEAVE_SPAN_REGION:
        return DIVISIBLE_WORK;
    default:
        return outer == DIVISIBLE_WORK ? outer : SERIAL_WORK;
    }
}

void weave_private_span_begin(weave_span *span, weave_span_kind kind, const char *name,
                              const void *code) {
    *span = (weave_span){.kind = (uint8_t)kind, .name = name, .code = code};
    lane *own = open_lane();
    if (!own)
        return;
    span->session = own->session;
    span->began_ns = (uint64_t)own->since_ns;
    span->outer_activity = own->activity;
    span->outer_path_ns = own->path_ns;
    own->activity = activity_in(kind, own->activity);
    own->asleep = kind == WEAVE_SPAN_SLEEP;
    close_lane(own);
}

/* With `parts` of 0 the thread stays on its chain. */
static int64_t end_span(weave_span *span, int64_t parts) {
    lane *own = open_lane();
    if (!own)
        return 0;
    int64_t path_ns = 0;
    if (own->session == span->session) {
        record(own, span);
        own->activity = span->outer_activity;
        path_ns = own->path_ns;
        if (parts) {
            path_ns = span->outer_path_ns + (path_ns - span->outer_path_ns) / parts;
            own->path_ns = span->outer_path_ns;
        }
        own->log->longest_path_ns = weave_max(own->log->longest_path_ns, path_ns);
    }
    close_lane(own);
    return path_ns;
}

void weave_private_span_end(weave_span *span) {
    end_span(span, 0);
}

int64_t weave_profile_end_piece(weave_span *span, int64_t parts) {
    return end_span(span, parts);
}

static int64_t move_path(int64_t path_ns, bool only_forward) {
    lane *own = open_lane();
    if (!own)
        return 0;
    int64_t previous = own->path_ns;
    own->path_ns = weave_max(path_ns, only_forward ? previous : origin());
    close_lane(own);
    return previous;
}

int64_t weave_private_swap_path(int64_t path_ns) {
    return move_path(path_ns, false);
}

void weave_private_follow_path(int64_t path_ns) {
    move_path(path_ns, true);
}

int64_t weave_private_path(void) {
    return move_path(0, true);
}

/* ---- Starting and stopping ---- */

int weave_private_profile_start(void) {
    if (!own_lane())
        return WEAVE_NO_MEMORY;
    pthread_mutex_lock(&control);
    bool busy = current_session() != 0;
    if (!busy) {
        atomic_store_explicit(&began_ns, (int64_t)weave_private_now_ns(), memory_order_relaxed);
        atomic_store_explicit(&records_left, MOST_RECORDS, memory_order_relaxed);
        /* Pairs with current_session. */
        atomic_store_explicit(&weave_private_profile_session, ++sessions, memory_order_release);
    }
    pthread_mutex_unlock(&control);
    if (busy)
        return WEAVE_INVALID;
    /* The starting thread is the program: what it does outside any span is serial work. */
    lane *own = open_lane();
    if (own) {
        own->activity = SERIAL_WORK;
        close_lane(own);
    }
    return WEAVE_OK;
}

/* Takes every lane's log, oldest lane first, and frees the lanes of threads that have exited. */
static weave_lane_log *collect(weave_summary *summary, int64_t now) {
    weave_lane_log *logs = NULL;
    for (lane **link = &lanes, *each; (each = *link);) {
        pthread_mutex_lock(&each->mutex);
        weave_lane_log *log = each->log;
        if (log) {
            weave_span sleep = {.kind = WEAVE_SPAN_SLEEP, .began_ns = (uint64_t)each->since_ns};
            if (!each->abandoned)
                account(each, weave_max(now, each->since_ns));
            if (each->asleep)
                record(each, &sleep);
            summary->work_ns += log->work_ns;
            int64_t longest = weave_max(log->longest_path_ns, each->path_ns) - origin();
            summary->path_ns = weave_max(summary->path_ns, longest);
            log->next = logs;
            logs = log;
            each->log = NULL;
        }
        pthread_mutex_unlock(&each->mutex);
        if (each->abandoned) {
            *link = each->next;
            pthread_mutex_destroy(&each->mutex);
            free(each);
        } else {
            link = &each->next;
        }
    }
    return logs;
}

/* No schedule beats an even split of the work, nor the critical path. */
static double speedup_bound(const weave_summary *summary, int cores) {
    double parallelism = (double)summary->work_ns / (double)weave_max(summary->path_ns, 1);
    return parallelism < 1 ? 1 : parallelism < cores ? parallelism : cores;
}

weave_lane_log *weave_profile_collect(weave_summary *summary) {
    pthread_mutex_lock(&control);
    /* Each lane's mutex orders this before its thread's next look. */
    atomic_store_explicit(&weave_private_profile_session, 0, memory_order_relaxed);
    int64_t now = (int64_t)weave_private_now_ns();
    *summary = (weave_summary){.wall_ns = weave_max(now - origin(), 1)};
    weave_lane_log *logs = collect(summary, now);
    pthread_mutex_unlock(&control);

    int working = 0;
    for (weave_lane_log *log = logs; log; log = log->next) {
        working += log->work_ns > 0;
        summary->events += (int64_t)log->count;
        summary->dropped_events += (int64_t)log->dropped;
    }
    /* A program that starts tasks and waits for them is not one more thread of the pool. */
    int64_t busy = weave_pieces(weave_max(summary->work_ns, 1), summary->wall_ns);
    summary->threads = (int)weave_max(weave_private_process_threads(), weave_min(busy, working));
    summary->utilisation = (double)summary->work_ns / (double)summary->wall_ns / summary->threads;
    summary->bound_16 = speedup_bound(summary, 16);
    summary->bound_64 = speedup_bound(summary, 64);
    return logs;
}

/* The child records nothing, and leaves its copy of the lanes alone: their locks may be held. */
static void after_fork_in_child(void) {
    atomic_store_explicit(&weave_private_profile_session, 0, memory_order_relaxed);
    pthread_mutex_init(&control, NULL);
    pthread_setspecific(lane_key, NULL);
    lanes = NULL;
}

/* Before report.c's, which may start a profile. */
__attribute__((constructor(101))) static void set_up(void) {
    pthread_key_create(&lane_key, abandon_lane);
    pthread_atfork(NULL, NULL, after_fork_in_child);
}
