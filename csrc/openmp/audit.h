/* Sees to it that no library has its calls split between this runtime and another.
 *
 * With one runtime's fork and another's omp_get_thread_num, every member would take itself for the
 * only one. Such a library stops the process. One that is wholly on another runtime is named. */
#ifndef WEAVE_OPENMP_AUDIT_H
#define WEAVE_OPENMP_AUDIT_H

#include <stdbool.h>

/* Examines what has been loaded since the last call. It must be called before a library's first
 * region, and when a thread that is in none of our teams first asks where it is. */
void audit_libraries(void);

typedef struct foreign_user {
    struct foreign_user *next;
    char *library, *runtime;
} foreign_user;

/* For the exit: a last audit, which stops nothing. Returns all that are on other runtimes. */
const foreign_user *audit_finish(void);

#endif
