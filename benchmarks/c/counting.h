/* Put before each of the scheduler's files, this counts every thread's atomic operations. */
#include <stdatomic.h>

typedef struct tally {
    long reads, writes, system_calls;
} tally;

extern _Thread_local tally counted;

/* Calls, because one expression may hold several operations. */
static inline void count_read(void) {
    counted.reads++;
}

static inline void count_write(void) {
    counted.writes++;
}

#undef atomic_load_explicit
#undef atomic_store_explicit
#undef atomic_exchange_explicit
#undef atomic_compare_exchange_weak_explicit
#undef atomic_compare_exchange_strong_explicit
#undef atomic_fetch_add_explicit
#undef atomic_fetch_sub_explicit
#undef atomic_fetch_or_explicit
#undef atomic_fetch_and_explicit

#define atomic_load_explicit(...) (count_read(), __atomic_load_n(__VA_ARGS__))
#define atomic_store_explicit(...) (count_write(), __atomic_store_n(__VA_ARGS__))
#define atomic_exchange_explicit(...) (count_write(), __atomic_exchange_n(__VA_ARGS__))
#define atomic_compare_exchange_weak_explicit(word, seen, wanted, ...)                             \
    (count_write(), __atomic_compare_exchange_n(word, seen, wanted, 0, __VA_ARGS__))
#define atomic_compare_exchange_strong_explicit atomic_compare_exchange_weak_explicit
#define atomic_fetch_add_explicit(...) (count_write(), __atomic_fetch_add(__VA_ARGS__))
#define atomic_fetch_sub_explicit(...) (count_write(), __atomic_fetch_sub(__VA_ARGS__))
#define atomic_fetch_or_explicit(...) (count_write(), __atomic_fetch_or(__VA_ARGS__))
#define atomic_fetch_and_explicit(...) (count_write(), __atomic_fetch_and(__VA_ARGS__))
