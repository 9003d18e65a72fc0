"""Measures the math functions in units in the last place, against a wider precision.

Run as `PYTHONPATH=.:tests python -m support.accuracy`, it prints the table of docs/numerics.md.
"""

import os
import sys

import mpmath
import numpy as np
import scipy.special

from support.lowering import LEVELS, operands_for, run_op

# The ranges in which each function changes most, beyond those that all are sampled in.
FOCUS = {
    "exp": [(-110, 95), (-750, 715)],
    "exp2": [(-155, 130), (-1080, 1030)],
    "expm1": [(-45, 95), (0.3, 0.4), (700, 715)],
    "log": [(0.6, 1.6)],
    "log2": [(0.6, 1.6)],
    "log10": [(0.6, 1.6)],
    "log1p": [(-0.4, 0.6)],
    "sin": [(-1e5, 1e5), (-1e7, 1e7)],
    "cos": [(-1e5, 1e5), (-1e7, 1e7)],
    "tan": [(-1e5, 1e5), (-1e7, 1e7)],
    "arcsin": [(0.45, 0.6)],
    "arccos": [(0.45, 0.6)],
    "arctan": [(0.8, 1.2)],
    "sinh": [(-92, 92), (700, 715)],
    "cosh": [(-92, 92), (700, 715)],
    "tanh": [(0.1, 0.3)],
    "arcsinh": [(0.1, 0.6)],
    "arccosh": [(1, 1.2)],
    "arctanh": [(0.1, 0.3)],
    "cbrt": [],
    "erf": [(0, 0.3), (3, 6.5)],
    "erfc": [(0, 28)],
    "expit": [(-110, 20), (-750, 40)],
}
BINARY = ["arctan2", "hypot", "power", "logaddexp", "logaddexp2"]
FUNCTIONS = [*FOCUS, *BINARY]
# mpmath, the only reference for these in float64, is slow.
MPMATH_SAMPLES = 4000


def samples(name, dtype, count, seed=0):
    """Edge values, random bits, and `count` values from each of several ranges."""
    rng = np.random.default_rng(seed)
    if name in ("erf", "erfc") and dtype == "d":
        count = min(count, MPMATH_SAMPLES)

    def spread(decades):
        return rng.choice([-1, 1], count) * 10 ** rng.uniform(-decades, decades, count)

    if name in FOCUS:
        ranges = [(-1, 1), (-10, 10), *FOCUS[name]]
        parts = [[rng.uniform(*bounds, count)] for bounds in ranges]
        parts += [[spread(9)], [1 - spread(9)]]
        if name in ("sin", "cos", "tan"):
            parts.append([np.rint(spread(7)) * (np.pi / 2)])
    else:
        parts = [[spread(decades), spread(decades)] for decades in (0.2, 2, 20)]
    if name == "power":
        # Results over the whole range, from bases at which the logarithm is least accurate.
        reach = -np.log(float(np.finfo(dtype).smallest_subnormal))
        for base in (rng.uniform(0.6, 1.6, count), abs(spread(30)), 1 + spread(3) * 1e-4):
            parts.append([base, rng.uniform(-reach, reach, count) / np.log(base)])
        parts.append([spread(1), rng.integers(-30, 30, count)])
    parts.append(operands_for(dtype * len(parts[0]), count))
    return [
        np.concatenate([x.astype(dtype) for x in column]) for column in zip(*parts, strict=True)
    ]


def reference(name, *operands):
    """The function in float64, or for float64 operands in long double."""
    wide = [x.astype(np.longdouble if x.dtype == "d" else "d") for x in operands]
    if name == "expit":
        return np.exp(np.minimum(wide[0], 0)) / (1 + np.exp(-abs(wide[0])))
    if name not in ("erf", "erfc"):
        return getattr(np, name)(*wide)
    result = getattr(scipy.special, name)(operands[0].astype("d")).astype(wide[0].dtype)
    if operands[0].dtype == "d":
        with mpmath.workprec(70):
            for i in np.flatnonzero((abs(wide[0]) < 30) & (wide[0] != 0)):
                result[i] = np.longdouble(str(getattr(mpmath, name)(float(operands[0][i]))))
    return result


def ulps(actual, exact, floor=0):
    """The error of each result; infinite where a NaN, an infinity or a zero's sign is wrong."""
    info = np.finfo(actual.dtype)
    nearest = exact.astype(actual.dtype)
    _, exponent = np.frexp(np.clip(np.maximum(abs(exact), floor), info.tiny, info.max))
    unit = np.ldexp(exact.dtype.type(1), exponent - info.nmant - 1)
    # Infinity counts as the number after the largest, so that a result may round either way.
    top = np.ldexp(exact.dtype.type(1), info.maxexp)
    error = abs(np.clip(actual.astype(exact.dtype), -top, top) - np.clip(exact, -top, top)) / unit
    error[np.isnan(actual) & np.isnan(exact)] = 0
    wrong = np.isnan(error) | (np.isinf(exact) & (actual != nearest))
    wrong |= (
        (exact == 0) & (floor == 0) & ((actual != 0) | (np.signbit(actual) != np.signbit(exact)))
    )
    return np.where(wrong, np.inf, error)


def worst_error(name, operands, exact=None):
    """The largest error and the operands that give it."""
    exact = reference(name, *operands) if exact is None else exact
    # Where the two terms of logaddexp cancel, only the absolute error is small, as in NumPy.
    floor = 1 if name.startswith("logaddexp") else 0
    errors = ulps(run_op(name, *operands), exact, floor)
    at = errors.argmax()
    return float(errors[at]), [x[at] if x.ndim else x for x in operands]


def main(names, count=200_000):
    print(
        "| function | " + " | ".join(f"float{n} {level}" for n in (32, 64) for level in LEVELS), "|"
    )
    print("|---" * (1 + 2 * len(LEVELS)) + "|")
    for name in names:
        cells = []
        for dtype in "fd":
            operands = samples(name, dtype, count)
            exact = reference(name, *operands)
            for level in LEVELS:
                os.environ["WEAVEPY_TARGET"] = level
                error, at = worst_error(name, operands, exact)
                cells.append(f"{error:.1f}" if error <= 4 else f"{error:.1f} at {at}")
        print(f"| `{name}` | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    with np.errstate(all="ignore"):
        main(sys.argv[1:] or FUNCTIONS)
