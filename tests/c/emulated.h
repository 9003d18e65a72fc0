/* Included first in every file of the build that runs under qemu.
 *
 * On aarch64 a seq_cst store (STLR) is ordered before a later seq_cst load (LDAR). qemu-user on an
 * x86-64 host puts no barrier between them, so that the load may pass the store, and a deque's
 * owner and a thief both take one task. This puts the missing barrier after each such store. */
#include <stdatomic.h>

#define __atomic_store_n(place, value, order)                                                      \
    __extension__({                                                                                \
        __auto_type stored_at = (place);                                                           \
        __typeof__((void)0, *stored_at) stored_value = (value);                                    \
        __atomic_store(stored_at, &stored_value, order);                                           \
        if ((order) == __ATOMIC_SEQ_CST)                                                           \
            __atomic_thread_fence(__ATOMIC_SEQ_CST);                                               \
    })

#undef atomic_store_explicit
#define atomic_store_explicit(place, value, order) __atomic_store_n(place, value, order)
