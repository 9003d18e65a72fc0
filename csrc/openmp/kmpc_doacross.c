/* LLVM's entries for doacross loops. The compiler does not say how the nest is scheduled or
 * collapsed, so the lanes of doacross.c do not apply, and each iteration has a bit. Those accesses
 * are seq_cst (see `eventcount`), and hand an iteration's writes on. */
#include <stdlib.h>
#include <string.h>

#include "openmp/kmpc.h"
#include "openmp/team_wait.h"
#include "openmp/workshare.h"

typedef struct dimension {
    int64_t lower, upper, step;
} dimension;

struct doacross_nest {
    team_block *bits;
    int rank;
    dimension dimensions[];
};

/* How many steps lead from the lower bound to `value`, which must not come before it. */
static uint64_t steps_to(const dimension *loop, int64_t value) {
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
    workshare_enter(self, &(loop_spec){.schedule = SCHEDULE_STATIC,
                                       .block_alignment = WEAVE_LINE,
                                       .block_bytes_each =
                                           divide_up(divide_up(count, 8), (uint64_t)self->size)});
    self->nest = allocate(1, sizeof *self->nest + (size_t)rank * sizeof *dimensions);
    self->nest->bits = workshare_retain_block(self);
    self->nest->rank = rank;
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
    *bit = (uint8_t)(1 << position % 8);
    return (_Atomic uint8_t *)nest->bits->memory + position / 8;
}

ENTRY void __kmpc_doacross_wait(CALLER, const int64_t *values) {
    uint8_t bit;
    _Atomic uint8_t *byte = find_bit(running_member->nest, values, &bit);
    for (backoff backoff = {0}; byte && !(atomic_load_explicit(byte, memory_order_seq_cst) & bit);)
        team_wait(running_member, &backoff);
}

ENTRY void __kmpc_doacross_post(CALLER, const int64_t *values) {
    uint8_t bit;
    _Atomic uint8_t *byte = find_bit(running_member->nest, values, &bit);
    if (byte) {
        atomic_fetch_or_explicit(byte, bit, memory_order_seq_cst);
        eventcount_notify(&running_member->team->events);
    }
}

ENTRY void __kmpc_doacross_fini(void) {
    member *self = running_member;
    if (self->nest)
        workshare_release_block(self->nest->bits);
    free(self->nest);
    self->nest = NULL;
}
