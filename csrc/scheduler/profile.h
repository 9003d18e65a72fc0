/* Recording what threads do, and the longest chain of dependent work: the critical path.
 *
 * Each thread carries the length of the longest chain that leads to where it is. Work adds to it,
 * a chunk or a task starts from the length at which it was made, and a join takes the longest. */
#ifndef WEAVE_PROFILE_H
#define WEAVE_PROFILE_H

#include <stdio.h>

#include "scheduler/config.h"

/* Ends a chunk that could have been cut into `parts`. Returns the chain through one part, and puts
 * the thread's own chain back to where the chunk began. */
int64_t weave_profile_end_piece(weave_span *span, int64_t parts);

static inline int64_t weave_profile_swap_path(int64_t path_ns) {
    return weave_private_swap_path(path_ns);
}

static inline void weave_raise(_Atomic int64_t *longest, int64_t path_ns) {
    if (WEAVE_LIKELY(path_ns == 0))
        return;
    int64_t seen = atomic_load_explicit(longest, memory_order_relaxed);
    while (seen < path_ns &&
           !atomic_compare_exchange_weak_explicit(longest, &seen, path_ns, memory_order_relaxed,
                                                  memory_order_relaxed)) {
    }
}

/* ---- Between profile.c, which records, and the files that write ---- */

typedef struct weave_record {
    int64_t began_ns, length_ns; /* from the start of the profile */
    int64_t start, stop;
    const char *name; /* owned by the lane, or NULL */
    const void *code;
    uint8_t kind;
} weave_record;

typedef struct weave_lane_log {
    struct weave_lane_log *next;
    char thread_name[16];
    weave_record *records;
    size_t count, capacity, dropped;
    char **names; /* a hash table of copies */
    size_t name_count, name_capacity;
    int64_t work_ns, longest_path_ns;
} weave_lane_log;

/* Stops recording. Returns the logs, oldest lane first, for the caller to free. */
weave_lane_log *weave_profile_collect(weave_summary *summary);
void weave_free_logs(weave_lane_log *logs);

/* Writes and closes `file`. Returns 0 or an errno value. */
int weave_write_trace(FILE *file, const weave_lane_log *lanes, const weave_summary *summary);

#endif
