"""Measures the special functions and their derivatives against mpmath.

Run as `PYTHONPATH=.:tests python -m support.special_accuracy`, it prints a table of
docs/numerics.md.
"""

import functools
import itertools
import math
import os
import sys
from typing import NamedTuple

import numpy as np
from mpmath import mp, mpf
from scipy import special

import weavepy as wp
from support.accuracy import ulps
from support.lowering import LEVELS
from support.strict import fuse


def gammaln(x):
    return mp.loggamma(x).real


def polygamma(order, x):
    if x > 0:
        return mp.psi(order, x)
    cot = mp.cospi(x) / mp.sinpi(x)
    slopes = [cot, -mp.pi * (1 + cot**2), 2 * mp.pi**2 * cot * (1 + cot**2)]
    return (-1) ** order * mp.psi(order, 1 - x) - mp.pi * slopes[order]


def log_ndtr(x):
    if abs(x) > mp.ldexp(1, mp.prec // 4):  # mpmath's erfc overflows a float
        return (
            -x * x / 2 + mp.log(mp.npdf(0) / -x) - x**-2 + 2.5 * x**-4 if x < 0 else -mp.exp(-1e9)
        )
    return mp.log(ncdf(x)) if x < 0 else mp.log1p(-ncdf(-x))


def ncdf(x):
    if x > -1e9:
        return mp.ncdf(x)
    return mp.npdf(x) / -x * mp.hyp2f0(0.5, 1, -2 / x**2)


def hazard(x):
    return mp.npdf(x) / (ncdf(x) if x < 1e9 else 1)


def ndtri(p):
    if not 0 < p < 1:
        return mp.nan
    if p > 0.5:
        return -ndtri(1 - p)
    return _quantile(p, mp.prec)


@functools.lru_cache(maxsize=64)
def _quantile(p, bits):
    """Each step of Newton's method doubles the bits."""
    if bits < 45:
        return mpf(special.ndtri(float(p)))
    with mp.workprec(bits // 2 + 12):
        x = _quantile(+p if bits > 200 else p, mp.prec)
    with mp.workprec(bits + 12):
        return x - (mp.ncdf(x) - p) / mp.npdf(x) if p != 0.5 else mpf(0)


def scaled(order, x):
    return mp.besseli(order, x) * mp.exp(-abs(x))


def between(low, high):
    return lambda rng, count, info: rng.uniform(low, high, count)


def decades(low, high):
    return lambda rng, count, info: 10 ** rng.uniform(low, high, count)


def any_size(rng, count, info):
    return np.exp2(rng.uniform(info.minexp - info.nmant, info.maxexp - 1e-3, count))


def below_one(rng, count, info):
    return np.exp2(rng.uniform(info.minexp - info.nmant, 0, count))


def around(*centres):
    def draw(rng, count, info):
        offsets = rng.choice([-1, 1], count) * info.eps ** rng.uniform(0.1, 1, count)
        return rng.choice(centres, count) * (1 + offsets)

    return draw


def negated(*draws):
    return [lambda *arguments, draw=draw: -draw(*arguments) for draw in draws]


def pairs(firsts, seconds):
    return [(first, second) for first in firsts for second in seconds]


class Case(NamedTuple):
    function: str
    order: int
    """Of the derivative by the first argument."""
    exact: object
    ranges: list
    limit: int
    """In ULP, as docs/numerics.md states it."""
    floor: object = None
    """Where the result is smaller than this function of the arguments, ULP are those of this."""


POSITIVE = [between(0, 1), between(0, 3), between(2, 14), decades(0, 6), any_size]
GAMMA = [*POSITIVE, around(0.5, 1, 2, 8, 1.4616321449683623)]
NEGATIVE = negated(between(0, 1), between(0, 20), decades(0, 6), below_one, around(1, 2, 3, 14))
REAL = [between(-1, 1), between(-5, 5), between(-40, 40), any_size, *negated(any_size)]
BESSEL = [*REAL, between(80, 95), between(700, 720)]
UNIT = [between(0, 1), between(0, 0.02), decades(-9, 0), below_one, around(0.5, 1)]
SHAPES = [between(0, 3), decades(-3, 6), any_size]
BETA = pairs(SHAPES, SHAPES)
MIXED = pairs(NEGATIVE[:3], [*SHAPES, *NEGATIVE[:3]])


def betaln(a, b):
    return gammaln(a) + gammaln(b) - gammaln(a + b)


def one(*operands):
    return 1


CASES = {
    "`gammaln`, x > 0": Case("gammaln", 0, gammaln, GAMMA, 8),
    "`gammaln`, x < 0": Case(
        "gammaln", 0, gammaln, NEGATIVE, 8, lambda x: np.maximum(1, special.gammaln(1 - x))
    ),
    "`digamma`, x > 0": Case("digamma", 0, lambda x: polygamma(0, x), GAMMA, 8),
    "`digamma`, x < 0": Case(
        "digamma", 0, lambda x: polygamma(0, x), NEGATIVE, 8, lambda x: 1 + np.log(1 - x)
    ),
    "`betaln`, both > 0": Case("betaln", 0, betaln, BETA, 12, one),
    "`betaln`, otherwise": Case(
        "betaln", 0, betaln, MIXED, 8, lambda a, b: 1 + abs(np.log(-a)) + abs(np.log(abs(b)))
    ),
    "`ndtri`": Case("ndtri", 0, ndtri, UNIT, 4),
    "`log_ndtr`": Case("log_ndtr", 0, log_ndtr, REAL, 8),
    "`i0`": Case("i0", 0, lambda x: mp.besseli(0, x), BESSEL, 8),
    "`i1`": Case("i1", 0, lambda x: mp.besseli(1, x), BESSEL, 8),
    "`i0e`": Case("i0e", 0, lambda x: scaled(0, x), REAL, 8),
    "`i1e`": Case("i1e", 0, lambda x: scaled(1, x), REAL, 8),
    "`digamma`'": Case("digamma", 1, lambda x: polygamma(1, x), POSITIVE + NEGATIVE, 8),
    "`digamma`'', x > 0": Case("digamma", 2, lambda x: polygamma(2, x), POSITIVE, 8),
    "`betaln`', both > 0": Case("betaln", 1, lambda a, b: mp.psi(0, a) - mp.psi(0, a + b), BETA, 8),
    "`betaln`'', both > 0": Case(
        "betaln", 2, lambda a, b: mp.psi(1, a) - mp.psi(1, a + b), BETA, 8
    ),
    "`ndtri`'": Case("ndtri", 1, lambda p: 1 / mp.npdf(ndtri(p)), UNIT, 8),
    "`ndtri`''": Case("ndtri", 2, lambda p: (x := ndtri(p)) / mp.npdf(x) ** 2, UNIT, 12),
    "`log_ndtr`'": Case("log_ndtr", 1, hazard, REAL, 8),
    "`log_ndtr`''": Case("log_ndtr", 2, lambda x: -(h := hazard(x)) * (x + h), REAL, 12),
    "`i1`'": Case("i1", 1, lambda x: (mp.besseli(0, x) + mp.besseli(2, x)) / 2, REAL, 8),
    "`i0e`'": Case("i0e", 1, lambda x: scaled(1, x) - mp.sign(x) * scaled(0, x), REAL, 8),
    "`i0e`''": Case(
        "i0e", 2, lambda x: 2 * scaled(0, x) - scaled(1, x) * (2 * mp.sign(x) + 1 / x), REAL, 64
    ),
    "`i1e`'": Case(
        "i1e",
        1,
        lambda x: scaled(0, x) - scaled(1, x) * (mp.sign(x) + 1 / x),
        REAL,
        8,
        lambda x: (1 + abs(x)) ** -1.5,
    ),
}


def samples(case, dtype, count, seed=0):
    """`count` arguments in all, without the poles."""
    rng, info = np.random.default_rng(seed), np.finfo(dtype)
    rows = [draws if isinstance(draws, tuple) else (draws,) for draws in case.ranges]
    parts = [[draw(rng, -(-count // len(rows)), info) for draw in row] for row in rows]
    operands = np.concatenate(parts, axis=1).astype(dtype)
    valid = operands != 0
    if case.function in ("gammaln", "digamma", "betaln"):
        sums = np.cumsum(operands, 0, np.longdouble)
        valid &= ((operands > 0) | (operands % 1 != 0)) & ((sums > 0) | (sums % 1 != 0))
    elif case.function == "ndtri":
        valid &= operands < 1
    return list(operands[:, valid.all(0)])


def reference(case, operands):
    def exact(*point):
        # Terms of the exact formulas cancel, by up to a few times the bits of an exponent.
        exponents = [math.frexp(x)[1] for x in point]
        spread = max(exponents) - min(exponents) if len(point) > 1 else 0
        cancels = case.order and case.function in ("log_ndtr", "i0e", "i1e")
        with mp.workprec(100 + spread + (4 * max(*exponents, 0) if cancels else 0)):
            value = case.exact(*map(mpf, point))
            if not value:
                return np.longdouble(0)
            size = min(max(abs(value), mpf("1e-400")), mpf("1e400"))
            return np.longdouble(mp.nstr(size, 25)) * int(mp.sign(value))

    return np.array([exact(*point) for point in zip(*(x.tolist() for x in operands), strict=True)])


def derivative(function, order):
    if not order:
        return lambda *x: function(*x)
    return wp.grad(lambda *x: derivative(function, order - 1)(*x).sum())


def worst_error(case, operands, exact):
    actual = fuse(derivative(getattr(special, case.function), case.order))(*operands)
    floor = case.floor(*(x.astype(float) for x in operands)) if case.floor else 0
    if case.order:  # A slope may pass through subnormal numbers on its way.
        floor = np.maximum(floor, np.finfo(actual.dtype).tiny * 2**10)
    errors = ulps(actual, exact, floor)
    at = errors.argmax()
    return float(errors[at]), [float(x[at]) for x in operands]


def trials(case, dtype, count):
    """Operands with their exact results. SciPy's float64 is quick, and exact enough for float32."""
    operands = samples(case, dtype, count // 10 if case.order else count)
    yield operands, reference(case, operands)
    if dtype == "f" and not case.order and case.ranges is not MIXED:
        operands = samples(case, dtype, 200 * count, seed=1)
        yield operands, getattr(special, case.function)(*(x.astype(float) for x in operands))


def main(names, count=10_000):
    print("| function | bound | float32 | float64 |\n|---|---|---|---|")
    for label, case in CASES.items():
        if names and case.function not in names:
            continue
        cells = []
        for dtype in "fd":
            found = []
            for (operands, exact), level in itertools.product(trials(case, dtype, count), LEVELS):
                os.environ["WEAVEPY_TARGET"] = level
                found.append(worst_error(case, operands, exact))
            error, at = max(found)
            cells.append(f"{error:.1f}" if error <= case.limit else f"{error:.1f} at {at}")
        print(f"| {label} | {case.limit} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    with np.errstate(all="ignore"):
        main(sys.argv[1:])
