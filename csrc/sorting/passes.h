/* What the passes share: element types, pieces, and the choice of instructions. */
#ifndef WEAVE_SORTING_PASSES_H
#define WEAVE_SORTING_PASSES_H

#include <stdbool.h>
#include <stdint.h>

#include "scheduler/loop.h"

typedef enum { I8, I16, I32, I64, U8, U16, U32, U64, F32, F64 } element;

/* Contiguous, aligned numbers. */
typedef struct line {
    const char *data;
    int64_t length;
    element type;
} line;

static inline int64_t width_of(element type) {
    return type < F32 ? 1 << type % 4 : type == F32 ? 4 : 8;
}

static inline int64_t least(int64_t a, int64_t b) {
    return a < b ? a : b;
}

static inline int64_t pieces_in(int64_t length, int64_t piece) {
    return (length + piece - 1) / piece;
}

/* `options` says how to poll. */
static inline int run_pass(const char *name, int64_t pieces, double piece_ns, weave_body_fn body,
                           void *context, weave_options options) {
    options.name = name;
    options.cost_ns = piece_ns;
    return weave_private_for_kernel(0, pieces, body, context, &options);
}

#define INLINE static inline __attribute__((always_inline))

/* Whether to use AVX-512. Never true unless the CPU has all that WIDE names. */
extern bool use_wide;

#ifdef __x86_64__
#define WIDE __attribute__((target("avx512f,avx512bw,avx512dq,avx512vl,popcnt,bmi,bmi2")))
#else
#define WIDE
#endif

static inline bool cpu_is_wide(void) {
#if defined(__x86_64__) && !defined(__APPLE__) /* macOS hides AVX-512 until it is first used */
    return __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
           __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl") &&
           __builtin_cpu_supports("popcnt") && __builtin_cpu_supports("bmi") &&
           __builtin_cpu_supports("bmi2");
#else
    return false;
#endif
}

/* Compiles `name(start, stop, context, wide)` twice. BODY(name) is the one for this CPU. */
#define TWO_BODIES(name)                                                                           \
    WIDE __attribute__((flatten)) static int name##_wide(int64_t start, int64_t stop, void *c) {   \
        return name(start, stop, c, true);                                                         \
    }                                                                                              \
    static int name##_plain(int64_t start, int64_t stop, void *c) {                                \
        return name(start, stop, c, false);                                                        \
    }
#define BODY(name) (use_wide ? name##_wide : name##_plain)

#endif
