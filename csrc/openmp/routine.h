/* Defining an omp_* routine together with its Fortran names. Fortran passes arguments by
 * reference, and has a second name, ending in _8_, for eight-byte integers. */
#ifndef WEAVE_OPENMP_ROUTINE_H
#define WEAVE_OPENMP_ROUTINE_H

#include <limits.h>

#include "openmp/abi.h"
#include "openmp/thread.h"

static inline int narrow(int64_t value) {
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

static inline const process_settings *process(void) {
    current_member();
    return &settings;
}

#endif
