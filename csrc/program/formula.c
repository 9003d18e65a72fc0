#include "program/formula.h"

#include <math.h>
#include <string.h>

/* In the order of `Op` in weavepy/compiler/symbolic/operations.py. */
typedef enum operation {
    WITHIN,
    DIFFERS,
    ADD,
    MULTIPLY,
    FLOOR_DIVIDE,
    REMAINDER,
    MINIMUM,
    MAXIMUM,
    LESS,
    FLOAT_LESS,
    FLOAT_EQUAL,
    FLOOR,
    FLOAT32_BITS,
    SELECT,
    FLOAT,
    FLOAT_ADD,
    FLOAT_SUBTRACT,
    FLOAT_MULTIPLY,
    FLOAT_DIVIDE,
    SQRT,
    POWER,
    LOG,
    EXP,
    SIN,
    COS,
    FLOAT_REMAINDER,
    ROUND_TO_FLOAT32,
} operation;

static inline double real(int64_t word) {
    double value;
    memcpy(&value, &word, sizeof value);
    return value;
}

static inline int64_t bits(double value) {
    int64_t word;
    memcpy(&word, &value, sizeof word);
    return word;
}

static inline bool divide(operation op, int64_t a, int64_t b, int64_t *result) {
    if (b == 0 || (b == -1 && a == INT64_MIN))
        return false;
    int64_t quotient = a / b, rest = a % b;
    bool rounded_up = rest != 0 && (rest < 0) != (b < 0);
    *result = op == FLOOR_DIVIDE ? quotient - rounded_up : rest + (rounded_up ? b : 0);
    return true;
}

static double float_remainder(double a, double b) {
    double rest = fmod(a, b);
    return rest == 0 ? copysign(0, b) : (rest < 0) != (b < 0) ? rest + b : rest;
}

static inline int64_t float32_bits(double value) {
    float narrow = (float)value;
    uint32_t word;
    memcpy(&word, &narrow, sizeof word);
    return word;
}

static inline bool set(int64_t *result, int64_t value) {
    *result = value;
    return true;
}

static inline bool follow(operation op, int64_t a, int64_t b, int64_t c, int64_t *result) {
    switch (op) {
    case WITHIN:
        return b <= a && a <= c;
    case DIFFERS:
        return a != b;
    case ADD:
        return !__builtin_add_overflow(a, b, result);
    case MULTIPLY:
        return !__builtin_mul_overflow(a, b, result);
    case FLOOR_DIVIDE:
    case REMAINDER:
        return divide(op, a, b, result);
    case MINIMUM:
        return set(result, a < b ? a : b);
    case MAXIMUM:
        return set(result, a > b ? a : b);
    case LESS:
        return set(result, a < b);
    case FLOAT_LESS:
        return set(result, real(a) < real(b));
    case FLOAT_EQUAL:
        return set(result, real(a) == real(b));
    case FLOOR:
        return fabs(real(a)) < 0x1p63 && set(result, (int64_t)floor(real(a)));
    case FLOAT32_BITS:
        return set(result, float32_bits(real(a)));
    case SELECT:
        return set(result, a ? b : c);
    case FLOAT:
        return set(result, bits((double)a));
    case FLOAT_ADD:
        return set(result, bits(real(a) + real(b)));
    case FLOAT_SUBTRACT:
        return set(result, bits(real(a) - real(b)));
    case FLOAT_MULTIPLY:
        return set(result, bits(real(a) * real(b)));
    case FLOAT_DIVIDE:
        return set(result, bits(real(a) / real(b)));
    case SQRT:
        return set(result, bits(sqrt(real(a))));
    case POWER:
        return set(result, bits(pow(real(a), real(b))));
    case LOG:
        return set(result, bits(log(real(a))));
    case EXP:
        return set(result, bits(exp(real(a))));
    case SIN:
        return set(result, bits(sin(real(a))));
    case COS:
        return set(result, bits(cos(real(a))));
    case FLOAT_REMAINDER:
        return set(result, bits(float_remainder(real(a), real(b))));
    case ROUND_TO_FLOAT32:
        return set(result, bits((double)(float)real(a)));
    }
    return false;
}

bool formula_evaluate(const formula *self, int64_t *registers) {
    const int64_t *constants = self->rest + 2 * self->inputs;
    int64_t *result = registers + self->inputs;
    for (int64_t index = 0; index < self->constants; index++)
        *result++ = constants[index];
    const int64_t *next = constants + self->constants, *end = next + 4 * self->instructions;
    for (; next < end; next += 4, result++)
        if (!follow((operation)next[0], registers[next[1]], registers[next[2]], registers[next[3]],
                    result))
            return false;
    return true;
}
