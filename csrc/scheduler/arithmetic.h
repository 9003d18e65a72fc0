/* Small helpers for counts and sizes. */
#ifndef WEAVE_ARITHMETIC_H
#define WEAVE_ARITHMETIC_H

#include <stdint.h>

static inline int64_t weave_min(int64_t a, int64_t b) {
    return a < b ? a : b;
}

static inline int64_t weave_max(int64_t a, int64_t b) {
    return a > b ? a : b;
}

/* Division of positive numbers, rounded up, without overflow. */
static inline int64_t weave_pieces(int64_t total, int64_t size) {
    return (total - 1) / size + 1;
}

#endif
