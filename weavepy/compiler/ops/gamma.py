"""The logarithms of the gamma and beta functions, and the digamma function.

Each is a polynomial for small arguments and Stirling's series for large ones. Negative arguments
are reflected, in code that is skipped when no lane needs it.
"""

from __future__ import annotations

import math

from weavepy.compiler.ops import special_coefficients as fits
from weavepy.compiler.ops.exponential import LN2
from weavepy.compiler.ops.floats import rint
from weavepy.compiler.ops.logarithm import log, log1p
from weavepy.compiler.ops.polygamma import polygamma, polygamma_drop
from weavepy.compiler.ops.primitives import normalise
from weavepy.compiler.ops.table import both_ways, op
from weavepy.compiler.ops.vector import Vector, fma, polynomial, select

_HALF_LOG_TWO_PI = math.log(2 * math.pi) / 2


def _off_whole(x: Vector) -> Vector:
    """x less the nearest whole number, which is exact."""
    return x - rint(x)


def _sine(r: Vector) -> Vector:
    """sin(pi r) / pi for |r| <= 1/2."""
    return r * polynomial(r * r, [1, *fits.SINE_OF_HALF_TURNS[r.width]])


def _q_or_inverse(x: Vector, name: str) -> tuple[Vector, Vector]:
    """Where x is small, and the variable of the polynomial that serves x. They share a division."""
    near, c = x < fits.ASYMPTOTIC_FROM, fits.CENTRES[name][x.width]
    return near, select(near, x - c, 1) / select(near, x + c, x)


@op("gammaln", 55, lambda g, y, x: g * polygamma(0, x), has_pole=True)
def gammaln(x: Vector) -> Vector:
    size = abs(x)
    # Around 0, gamma(x) is gamma(x + 1) / x.
    lifted = size < 0.5
    near, v = _q_or_inverse(select(lifted, x + 1, size), "GAMMALN_NEAR")
    log_size = log(size)
    zeros = select(lifted, x, size - 2) * (select(lifted, x, size) - 1)
    ratio = polynomial(v, fits.GAMMALN_NEAR[x.width])
    small = fma(zeros, ratio, select(lifted, -log_size, 0))
    rest = fma(v, polynomial(v * v, fits.GAMMALN_FAR[x.width]), _HALF_LOG_TWO_PI - 0.5)
    result = select(near, small, fma(size - 0.5, log_size - 1, rest))

    def reflected() -> Vector:
        value = -log(abs(x * _sine(_off_whole(x)))) - result
        return select(x.is_infinite(), x, select(rint(x).equals(x), math.inf, value))

    return result.replace_rarely(x <= -0.5, reflected)


@op("digamma", 55, lambda g, y, x: g * polygamma(1, x), has_pole=True)
def digamma(x: Vector) -> Vector:
    size = x.replace_rarely(x < 0, lambda: 1 - x)
    # Below 1, digamma(x) is digamma(x + 1) - 1 / x.
    lifted = size < 1
    near, v = _q_or_inverse(select(lifted, size + 1, size), "DIGAMMA_NEAR")
    high, low = fits.DIGAMMA_ZERO_PARTS[x.width]
    ratio = polynomial(v, fits.DIGAMMA_NEAR[x.width])
    from_zero = (size - select(lifted, x.like(high - 1), high)) - low
    small = fma(from_zero, ratio, select(lifted, -1 / size, 0))
    large = fma(-v, fma(v, polynomial(v * v, fits.DIGAMMA_FAR[x.width]), 0.5), log(size))
    result = select(near, small, large)

    def reflected() -> Vector:
        r = _off_whole(x)
        return select(r.equals(0), math.nan, result - math.pi * _sine(0.5 - abs(r)) / _sine(r))

    return result.replace_rarely(x < 0, reflected)


def _stirling_error(x: Vector) -> Vector:
    """What Stirling's formula leaves of gammaln(x + 1), for x from 0 to inf."""
    c = fits.CENTRES["STIRLING_ERROR"][x.width]
    w = 1 / (x + c)
    return w * polynomial(fma(w, -2 * c, 1), fits.STIRLING_ERROR[x.width])


def _betaln_of_positives(a: Vector, b: Vector) -> Vector:
    """Stirling's formula at a + 1, b + 1 and a + b + 2, with the large terms cancelled on paper."""
    p, q = select(a < b, a, b), select(a < b, b, a)
    ratio = (p + 1) / (q + 1)
    log_sum = log1p(ratio)
    large = fma(p, log(ratio) - log_sum, -(q + 0.5) * log_sum)
    normal, lift = normalise(p)
    factor = (1 + p / q) * (1 - 1 / (p + q + 2)) * (p + 1).sqrt()
    errors = (_stirling_error(q) - _stirling_error(p + q + 1)) + _stirling_error(p)
    result = large + (fma(lift, LN2, log(factor / normal)) + (errors + _HALF_LOG_TWO_PI))
    result = select(p.equals(1) & q.equals(1), 0, result)
    return select(q.equals(math.inf) & (p < math.inf), -math.inf, result)


@op("betaln", 130, *both_ways(lambda g, y, a, b: g * polygamma_drop(0, a, b)), has_pole=True)
def betaln(a: Vector, b: Vector) -> Vector:
    """Reflecting each negative one of a, b and a + b leaves a beta function of two positives."""
    p, q, total = select(a < b, a, b), select(a < b, b, a), a + b
    unusual, only_p, all_three = (a <= 0) | (b <= 0), total > 0, q < 0
    first = a.replace_rarely(unusual, lambda: select(only_p | all_three, -p, 1 - total))
    second = b.replace_rarely(unusual, lambda: select(only_p, total, abs(q)))
    result = _betaln_of_positives(first, second)

    def reflected() -> Vector:
        # From the parts, because the sum may have lost its fraction to rounding.
        rests = _off_whole(p), _off_whole(q), _off_whole(_off_whole(p) + _off_whole(q))
        sine_p, sine_q, sine_total = (abs(_sine(r)) for r in rests)
        above = select(only_p, 1, sine_total * select(all_three, total / p, 1))
        below = log(select(only_p, -p, select(all_three, -q, 1))) + log(sine_p)
        sines = log(above) - (below + log(select(all_three, sine_q, 1)))
        value = sines + select(only_p | all_three, -result, result)
        value = select(q.equals(math.inf) & (p < 0), math.inf, value)
        pole = ((a <= 0) & rint(a).equals(a)) | ((b <= 0) & rint(b).equals(b))
        # The pole of gamma(a + b) cancels one of the others.
        cancels = (q > 0) & rests[1].equals(0) & ~only_p & (p > -math.inf)
        return select(pole, select(cancels, result, math.inf), value)

    return result.replace_rarely(unusual, reflected)
