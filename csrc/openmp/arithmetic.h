/* Unsigned arithmetic that does not overflow. */
#ifndef WEAVE_OPENMP_ARITHMETIC_H
#define WEAVE_OPENMP_ARITHMETIC_H

#include <stdint.h>

static inline uint64_t smaller(uint64_t a, uint64_t b) {
    return a < b ? a : b;
}

static inline uint64_t larger(uint64_t a, uint64_t b) {
    return a > b ? a : b;
}

/* The high bits of the result depend on all of the value's. */
static inline uint64_t scramble(uint64_t value) {
    return value * 0x9e3779b97f4a7c15u;
}

static inline uint64_t divide_up(uint64_t total, uint64_t size) {
    return total ? (total - 1) / size + 1 : 0;
}

/* Where part `number` begins, of `parts` nearly equal ones. The larger ones come first, as in the
 * static loops that the compiler schedules itself. */
static inline uint64_t even_split(uint64_t count, uint64_t parts, uint64_t number) {
    return count / parts * number + smaller(number, count % parts);
}

/* The inverse: which part holds `index`. */
static inline uint64_t even_split_part(uint64_t count, uint64_t parts, uint64_t index) {
    uint64_t small = count / parts, large_parts = count % parts;
    return index < large_parts * (small + 1) ? index / (small + 1) : (index - large_parts) / small;
}

#endif
