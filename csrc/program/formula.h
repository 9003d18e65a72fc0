/* Computes what depends on a call's sizes, and tests that they suit a trace or a plan.
 *
 * A formula arrives as 64-bit integers, written by weavepy/compiler/symbolic/formulas.py:
 *
 *     inputs, constants, instructions
 *     the least and the greatest value of each input
 *     the constants
 *     for each instruction, an operation and the registers of three operands
 *
 * Registers hold the inputs, then the constants, then the result of each instruction. A float is
 * held as its bits. Integers follow Python's rules, and one that would overflow fails the test. */
#ifndef WEAVE_FORMULA_H
#define WEAVE_FORMULA_H

#include <stdbool.h>
#include <stdint.h>

typedef struct formula {
    int64_t inputs, constants, instructions;
    int64_t rest[];
} formula;

static inline int64_t formula_registers(const formula *self) {
    return self->inputs + self->constants + self->instructions;
}

/* The first part of the test, which needs no registers. */
static inline bool formula_admits(const formula *self, const int64_t *inputs) {
    for (int64_t index = 0; index < self->inputs; index++)
        if (inputs[index] < self->rest[2 * index] || inputs[index] > self->rest[2 * index + 1])
            return false;
    return true;
}

/* The rest of it. The inputs are in the first registers already. */
bool formula_evaluate(const formula *self, int64_t *registers);

#endif
