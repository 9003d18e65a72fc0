/* The list of places and the binding policies, as the environment gives them. */
#ifndef WEAVE_OPENMP_PLACES_H
#define WEAVE_OPENMP_PLACES_H

#include <sched.h>
#include <stdbool.h>

#include "openmp/arithmetic.h"

/* How many levels of nesting a variable's list can cover. */
#define LISTED_LEVELS 16

/* The values of omp_proc_bind_t, which both compilers also use for the clause. */
typedef enum { BIND_FALSE, BIND_TRUE, BIND_PRIMARY, BIND_CLOSE, BIND_SPREAD } bind_policy;

/* Added to a clause from gcc, whose runtime hands it down to the levels that are not listed. */
#define BIND_HANDED_DOWN 8

typedef struct place_list {
    int count; /* 0 if threads are not bound */
    cpu_set_t *cpus;
    bind_policy policy_at_level[LISTED_LEVELS];
    int levels_listed; /* by OMP_PROC_BIND. More than one turns nesting on */
} place_list;

/* Reads the variables at its first call. That is apart from settings_read, since OpenBLAS asks for
 * the number of places as NumPy loads, perhaps before a script has set OMP_NUM_THREADS. */
const place_list *places(void);

/* The policy for regions opened at this level, if they have no clause. */
static inline bind_policy policy_at(int level) {
    return places()->policy_at_level[smaller(level, LISTED_LEVELS - 1)];
}

#endif
