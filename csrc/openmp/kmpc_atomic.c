/* The atomic construct on integers, floats and doubles, as Intel's compilers call it. clang and gcc
 * use the processor's instructions, which these agree with. The ABI names no order, so all is
 * seq_cst. */
#include "openmp/kmpc.h"

/* Each operation is an expression in `old` and `operand`. `_cpt` also gives the new or the old
 * value. */
#define OPERATION(plain, capturing, type, expression)                                              \
    ENTRY type __kmpc_atomic_##capturing(CALLER, _Atomic type *target, type operand,               \
                                         int give_new) {                                           \
        type old = atomic_load_explicit(target, memory_order_relaxed), new;                        \
        do                                                                                         \
            new = (type)(expression);                                                              \
        while (!atomic_compare_exchange_weak_explicit(target, &old, new, memory_order_seq_cst,     \
                                                      memory_order_relaxed));                      \
        return give_new ? new : old;                                                               \
    }                                                                                              \
    ENTRY void __kmpc_atomic_##plain(CALLER, _Atomic type *target, type operand) {                 \
        __kmpc_atomic_##capturing(location, global_number, target, operand, false);                \
    }

#define UPDATE(name, type, expression) OPERATION(name, name##_cpt, type, expression)

/* `wide` is the type to compute in: unsigned where the result may wrap. */
#define BOTH_WAYS(name, type, wide, operator)                                                      \
    UPDATE(name, type, (wide)old operator(wide) operand)                                           \
    OPERATION(name##_rev, name##_cpt_rev, type, (wide)operand operator(wide) old)

#define NUMBER(name, type, wide)                                                                   \
    UPDATE(name##_add, type, (wide)old + (wide)operand)                                            \
    UPDATE(name##_mul, type, (wide)old *(wide)operand)                                             \
    UPDATE(name##_min, type, operand < old ? operand : old)                                        \
    UPDATE(name##_max, type, operand > old ? operand : old)                                        \
    BOTH_WAYS(name##_sub, type, wide, -)                                                           \
    BOTH_WAYS(name##_div, type, type, /)                                                           \
    ENTRY type __kmpc_atomic_##name##_rd(CALLER, _Atomic type *target) {                           \
        return atomic_load_explicit(target, memory_order_seq_cst);                                 \
    }                                                                                              \
    ENTRY void __kmpc_atomic_##name##_wr(CALLER, _Atomic type *target, type value) {               \
        atomic_store_explicit(target, value, memory_order_seq_cst);                                \
    }                                                                                              \
    ENTRY type __kmpc_atomic_##name##_swp(CALLER, _Atomic type *target, type value) {              \
        return atomic_exchange_explicit(target, value, memory_order_seq_cst);                      \
    }

#define INTEGER(name, type)                                                                        \
    NUMBER(name, type, uint64_t)                                                                   \
    UPDATE(name##_andb, type, (old & operand))                                                     \
    UPDATE(name##_orb, type, old | operand)                                                        \
    UPDATE(name##_xor, type, old ^ operand)                                                        \
    UPDATE(name##_andl, type, (old && operand))                                                    \
    UPDATE(name##_orl, type, old || operand)                                                       \
    UPDATE(name##_eqv, type, ~(old ^ operand))                                                     \
    UPDATE(name##_neqv, type, old ^ operand)                                                       \
    BOTH_WAYS(name##_shl, type, uint64_t, <<)                                                      \
    BOTH_WAYS(name##_shr, type, type, >>)                                                          \
    BOTH_WAYS(name##u_div, u##type, u##type, /)                                                    \
    BOTH_WAYS(name##u_shr, u##type, u##type, >>)

INTEGER(fixed1, int8_t)
INTEGER(fixed2, int16_t)
INTEGER(fixed4, int32_t)
INTEGER(fixed8, int64_t)
NUMBER(float4, float, float)
NUMBER(float8, double, double)
