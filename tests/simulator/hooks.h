/* Code compiled with -fsanitize=thread calls a function at each access to memory. This defines
 * those functions, in place of the sanitizer's library, in terms of five that the includer has:
 *
 *     void plain(const void *address, size_t size, bool writing);
 *     uint64_t load(void *address, size_t size, int order);
 *     void store(void *address, size_t size, uint64_t value, int order);
 *     uint64_t modify(void *address, size_t size, operation, uint64_t operand, int order);
 *     bool swap(void *address, size_t size, uint64_t *seen, uint64_t value, int order,
 *               int or_else);
 */
#ifndef HOOKS_H
#define HOOKS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef enum operation { EXCHANGE, ADD, AND, OR } operation;

#define PLAIN_HOOKS(size)                                                                          \
    void __tsan_read##size(void *address) {                                                        \
        plain(address, size, false);                                                               \
    }                                                                                              \
    void __tsan_write##size(void *address) {                                                       \
        plain(address, size, true);                                                                \
    }

#define MODIFY_HOOK(bits, name, how, sign)                                                         \
    uint##bits##_t __tsan_atomic##bits##_##name(void *address, uint##bits##_t value, int order) {  \
        return (uint##bits##_t)modify(address, bits / 8, how, sign(uint64_t) value, order);        \
    }

#define SWAP_HOOK(bits, name)                                                                      \
    bool __tsan_atomic##bits##_##name(void *address, uint##bits##_t *expected,                     \
                                      uint##bits##_t value, int order, int or_else) {              \
        uint64_t seen = *expected;                                                                 \
        bool swapped = swap(address, bits / 8, &seen, value, order, or_else);                      \
        *expected = (uint##bits##_t)seen;                                                          \
        return swapped;                                                                            \
    }

#define ATOMIC_HOOKS(bits)                                                                         \
    uint##bits##_t __tsan_atomic##bits##_load(void *address, int order) {                          \
        return (uint##bits##_t)load(address, bits / 8, order);                                     \
    }                                                                                              \
    void __tsan_atomic##bits##_store(void *address, uint##bits##_t value, int order) {             \
        store(address, bits / 8, value, order);                                                    \
    }                                                                                              \
    MODIFY_HOOK(bits, exchange, EXCHANGE, +)                                                       \
    MODIFY_HOOK(bits, fetch_add, ADD, +)                                                           \
    MODIFY_HOOK(bits, fetch_sub, ADD, -)                                                           \
    MODIFY_HOOK(bits, fetch_and, AND, +)                                                           \
    MODIFY_HOOK(bits, fetch_or, OR, +)                                                             \
    SWAP_HOOK(bits, compare_exchange_weak)                                                         \
    SWAP_HOOK(bits, compare_exchange_strong)

// clang-format off
#define DEFINE_HOOKS                                                                               \
    PLAIN_HOOKS(1) PLAIN_HOOKS(2) PLAIN_HOOKS(4) PLAIN_HOOKS(8) PLAIN_HOOKS(16)                    \
    ATOMIC_HOOKS(8) ATOMIC_HOOKS(16) ATOMIC_HOOKS(32) ATOMIC_HOOKS(64)                             \
    void __tsan_read_range(void *address, size_t size) { plain(address, size, false); }            \
    void __tsan_write_range(void *address, size_t size) { plain(address, size, true); }            \
    void __tsan_init(void) {}
// clang-format on

static inline uint64_t apply(operation how, uint64_t old, uint64_t operand) {
    return how == ADD   ? old + operand
           : how == AND ? old & operand
           : how == OR  ? old | operand
                        : operand;
}

#endif
