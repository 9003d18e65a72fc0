/* LLVM's entries for doacross loops. The compiler does not say how the nest is scheduled or
 * collapsed, so the lanes of doacross.c do not apply, and each iteration has a mark. Setting it
 * releases the iteration's writes to the waiter's acquire. */
#include <stdlib.h>
#include <string.h>

#include "openmp/doacross.h"
#include "openmp/kmpc.h"
#include "openmp/workshare.h"

/* A mark is a byte, which a plain store can set. Beyond this many, it is a bit. */
#define MOST_BYTE_MARKS ((uint64_t)1 << 24)

typedef struct dimension {
    int64_t lower, upper, step;
} dimension;

struct doacross_nest {
    team_block *bits;
    int rank;
    bool packed;
    dimension dimensions[];
};

/* How many steps lead from the lower bound to `value`, which must not come before it. */
static uint64_t steps_to(const dimension *loop, int64_t value) {
    if (loop->step == 1)
        return (ull)value - (ull)loop->lower;
    return loop->step > 0 ? ((ull)value - (ull)loop->lower) / (ull)loop->step
                          : ((ull)loop->lower - (ull)value) / -(ull)loop->step;
}

static bool includes(const dimension *loop, int64_t value) {
    return loop->step > 0 ? loop->lower <= value && value <= loop->upper
                          : loop->upper <= value && value <= loop->lower;
}

ENTRY void __kmpc_doacross_init(CALLER, int32_t rank, const dimension *dimensions) {
    member *self = current_member();
    if (self->size == 1)
        return;
    uint64_t count = 1;
    for (const dimension *loop = dimensions; loop < dimensions + rank; loop++)
        if (__builtin_mul_overflow(
                count, includes(loop, loop->upper) ? steps_to(loop, loop->upper) + 1 : 0, &count))
            fail("a doacross loop has more than 2^64 iterations");
    bool packed = count > MOST_BYTE_MARKS;
    uint64_t bytes = packed ? divide_up(count, 8) : count;
    workshare_enter(self, &(loop_spec){.schedule = SCHEDULE_STATIC,
                                       .block_alignment = WEAVE_LINE,
                                       .block_bytes_each = divide_up(bytes, (uint64_t)self->size)});
    self->nest = allocate(1, sizeof *self->nest + (size_t)rank * sizeof *dimensions);
    self->nest->bits = workshare_retain_block(self);
    self->nest->rank = rank;
    self->nest->packed = packed;
    memcpy(self->nest->dimensions, dimensions, (size_t)rank * sizeof *dimensions);
}

/* Returns the byte that has the iteration's bit, or NULL if there is nothing to wait for. */
static _Atomic uint8_t *find_bit(const struct doacross_nest *nest, const int64_t *values,
                                 uint8_t *bit) {
    if (!nest)
        return NULL;
    uint64_t position = 0;
    for (int axis = 0; axis < nest->rank; axis++) {
        const dimension *loop = &nest->dimensions[axis];
        if (!includes(loop, values[axis]))
            return NULL;
        position = position * (steps_to(loop, loop->upper) + 1) + steps_to(loop, values[axis]);
    }
    *bit = (uint8_t)(nest->packed ? 1 << position % 8 : 1);
    return (_Atomic uint8_t *)nest->bits->memory + (nest->packed ? position / 8 : position);
}

ENTRY void __kmpc_doacross_wait(CALLER, const int64_t *values) {
    uint8_t bit;
    _Atomic uint8_t *byte = find_bit(running_member->nest, values, &bit);
    for (doacross_patience patience = {0};
         byte && !(atomic_load_explicit(byte, memory_order_acquire) & bit);)
        doacross_pause(running_member, &patience);
}

ENTRY void __kmpc_doacross_post(CALLER, const int64_t *values) {
    uint8_t bit;
    _Atomic uint8_t *byte = find_bit(running_member->nest, values, &bit);
    if (!byte)
        return;
    if (running_member->nest->packed)
        atomic_fetch_or_explicit(byte, bit, memory_order_release);
    else
        atomic_store_explicit(byte, bit, memory_order_release);
    doacross_notify(running_member);
}

ENTRY void __kmpc_doacross_fini(void) {
    member *self = running_member;
    if (self->nest)
        workshare_release_block(self->nest->bits);
    free(self->nest);
    self->nest = NULL;
}
