"""Powers and roots.

x**y is e**(y log x). The exponential magnifies the rounding error of its argument up to 745 times,
so the logarithm is carried in a wider form: float64 for float32, and a pair of them for float64.
"""

from __future__ import annotations

import math
from collections.abc import Callable

from weavepy.compiler.dtypes import FLOAT64
from weavepy.compiler.ops import coefficients
from weavepy.compiler.ops.exponential import LN2, LOG2_E
from weavepy.compiler.ops.floats import floor, trunc
from weavepy.compiler.ops.formula import with_rules
from weavepy.compiler.ops.primitives import (
    exact_product,
    exact_sum,
    power_of_two,
    remainder_of_product,
    rounding_shift,
    scale,
    split_around_one,
)
from weavepy.compiler.ops.table import both_ways, op
from weavepy.compiler.ops.term import Term
from weavepy.compiler.ops.vector import Vector, fma, iterate, polynomial, select


def _for_root(x: Vector) -> Vector:
    """A fractional power treats -0 as 0 and -inf as inf, which sqrt does not."""
    return select(x.equals(-math.inf), math.inf, x + 0.0)


def _square(x: Vector) -> Vector:
    return x * x


# Constant exponents with a short form. NumPy has the first five too, sqrt's edge cases included.
_SHORT_POWERS: dict[float | None, Callable[[Vector], Vector]] = {
    -1: lambda x: 1 / x,
    0: lambda x: x.like(1),
    0.5: Vector.sqrt,
    1: lambda x: x,
    2: _square,
    3: lambda x: x * x * x,
    4: lambda x: _square(x * x),
    -2: lambda x: 1 / x / x,
    -0.5: lambda x: 1 / _for_root(x).sqrt(),
    1.5: lambda x: abs(x) * _for_root(x).sqrt(),
}


def _monomial(factor: Term, x: Term, p: Term, logs: int, again: bool = False) -> Term:
    """factor * x**p * log(x)**logs. Every derivative of a power is a sum of these.

    A factor or a power that is zero outweighs the rest, even where that is infinite.
    """
    raised = x.apply("power", p)
    value = factor * raised
    if again and p.number is None:  # A tiny factor may bring the power back into range.
        root = x.apply("power", p * 0.5)
        value = value.unless(raised.equals(math.inf) & (x > 0), factor * root * root)
    for _ in range(logs):
        value *= x.apply("log")
    if logs or again:
        value = value.unless(raised.equals(0) & (x >= 0))
    if not factor.number:
        value = value.unless(factor.equals(0))

    def by_base(g: Term, y: Term, factor: Term, x: Term, p: Term) -> Term:
        slope = _monomial(factor * p, x, _one_less(p), logs, again=True)
        return g * (slope + _monomial(factor * logs, x, _one_less(p), logs - 1) if logs else slope)

    return with_rules(
        value,
        (factor, x, p),
        lambda g, y, factor, x, p: g * _monomial(x.like(1), x, p, logs),
        by_base,
        lambda g, y, factor, x, p: g * _monomial(factor, x, p, logs + 1),
        has_pole=True,
    )


def _one_less(p: Term) -> Term:
    """A constant stays one, so that it can select a short form."""
    return p - 1 if p.number is None else p.like(p.number - 1)


def _exponent_rule(g: Term, y: Term, x: Term, p: Term) -> Term:
    return g * _monomial(x.like(1), x, p, 1).unless(x.equals(0) & p.equals(0))


@op(
    "power float_power",
    70,
    lambda g, y, x, p: g * _monomial(p, x, _one_less(p), 0),
    _exponent_rule,
    has_pole=True,
)
def power(x: Vector, y: Vector) -> Vector:
    if not x.is_float:
        return _integer_power(x, y)
    if y.number in _SHORT_POWERS:
        return _SHORT_POWERS[y.number](x)
    size = abs(x)
    # Every exponent this large is even, and overflows or underflows unless |x| is 1.
    bounded = y.at_most(2.0**64).at_least(-(2.0**64))
    result = (_power_of_double if x.is_double else _power_of_single)(size, bounded)
    ordinary = (x > 0) & (x < math.inf) & y.compare("ord", 0)
    return result.replace_rarely(~ordinary, lambda: _with_power_edges(result, x, y))


def _with_power_edges(result: Vector, x: Vector, y: Vector) -> Vector:
    """x**y for any operands, from a `result` that is |x|**y where x is finite and not zero."""
    zero, infinite = x.equals(0), x.is_infinite()
    result = select(zero | infinite, select(zero ^ (y < 0), 0, x.like(math.inf)), result)
    whole = trunc(y).equals(y)
    odd = whole & trunc(y * 0.5).differs(y * 0.5)
    result = select(odd, result.with_sign_of(x), result)
    result = select(((x < 0) & ~infinite & ~whole) | x.compare("uno", y), math.nan, result)
    return select(y.equals(0) | x.equals(1), 1, result)


def _power_of_single(x: Vector, y: Vector) -> Vector:
    m, e = split_around_one(x)
    f = (m - 1).resize(FLOAT64)
    s = f / (2 + f)
    series = polynomial(s * s, [LOG2_E * c for c in (2, *coefficients.ATANH[32])])
    log2 = fma(s, series, e.resize(FLOAT64))
    t = (log2 * y.resize(FLOAT64)).at_most(200).at_least(-200)
    shift = rounding_shift(t)
    n = (t + shift) - shift
    return (polynomial(t - n, [1, *coefficients.EXP2_WIDE[32]]) * power_of_two(n)).resize(x.dtype)


def _log_as_pair(x: Vector) -> tuple[Vector, Vector]:
    """log x to about 2**-65: e ln 2 + 2s + 2/3 s**3 + s**5 P(s**2), with s = (m - 1) / (m + 1)."""
    m, e = split_around_one(x)
    f = m - 1
    divisor, divisor_low = exact_sum(x.like(2), f)
    inverse = 1 / divisor
    s = f * inverse
    s_low = fma(-s, divisor_low, remainder_of_product(f, s, divisor)) * inverse
    z, z_low = exact_product(s, s)
    cube, cube_low = exact_product(s, z)
    cube_low = fma(s, z_low, cube_low)
    # The series goes on as s**3 times this factor.
    third_high, third_low = coefficients.TWO_THIRDS_PARTS
    factor, factor_low = exact_sum(
        x.like(third_high), fma(z, polynomial(z, coefficients.ATANH_TAIL[64]), third_low)
    )
    tail, tail_low = exact_product(cube, factor)
    tail_low = fma(cube, factor_low, fma(cube_low, factor, tail_low))
    ln2_high, ln2_low = coefficients.LN2_PARTS[64]
    head, first_error = exact_sum(e * ln2_high, s + s)
    high, second_error = exact_sum(head, tail)
    # s_low enters through the derivative of 2 atanh s.
    low = fma(s_low, polynomial(z, [2, 2, 2, 2]), tail_low) + (first_error + second_error)
    return exact_sum(high, fma(e, ln2_low, low))


def _power_of_double(x: Vector, y: Vector) -> Vector:
    log, log_low = _log_as_pair(x)
    t, t_low = exact_product(log, y)
    t_low = select(abs(t) < 750, fma(log_low, y, t_low), 0)
    t = t.at_most(750).at_least(-750)
    shift = rounding_shift(t)
    n = fma(t, LOG2_E, shift) - shift
    ln2_high, ln2_low = coefficients.LN2_PARTS[64]
    r, r_low = exact_sum(fma(n, -ln2_high, t), fma(n, -ln2_low, t_low))
    # Adding the largest terms last and exactly gives 10.0 ** 2.0 as 100.0.
    head, head_low = exact_sum(x.like(1), r)
    rest = fma(r * r, polynomial(r, coefficients.EXP[64]), fma(r_low, head, head_low))
    return scale(head + rest, n, keep=t.compare("ugt", -1075 * LN2))


def _integer_power(x: Vector, y: Vector) -> Vector:
    """Square and multiply, wrapping. A negative exponent, which NumPy refuses, counts as zero."""

    def step(result: Vector, base: Vector, left: Vector) -> tuple[Vector, Vector, Vector]:
        return select((left & 1).equals(0), result, result * base), base * base, left >> 1

    start = [x.like(1), x, y.intrinsic("smax", 0) if y.is_signed else y]
    return iterate(start, lambda result, base, left: left.differs(0), step)[0]


@op("cbrt", 40, lambda g, y, x: g / (3 * (y * y)), has_pole=True)
def cbrt(x: Vector) -> Vector:
    size = abs(x)
    m, e = split_around_one(size)
    third = floor(fma(e, 1 / 3, 1 / 6))
    cube = m * power_of_two(fma(third, -3, e))
    root = polynomial(cube, coefficients.CBRT_START)
    # Each of Halley's steps triples the number of right digits.
    for _ in range(x.pick(1, 2)):
        square = root * root
        residual = remainder_of_product(cube, square, root)
        root = fma(root, residual / fma(square, root + root, cube), root)
    ordinary = (size > 0) & (size < math.inf)
    return select(ordinary, (root * power_of_two(third)).with_sign_of(x), x)


def _cosine(a: Term, b: Term, radius: Term) -> Term:
    """a / radius, and 0 at the origin."""
    value = (a / radius).unless(a.test("isinf"), a.apply("sign")).unless(radius.equals(0))

    def by(g: Term, first: Term, second: Term) -> Term:
        return (g * first * second / radius).unless(radius.equals(0))

    return with_rules(
        value,
        (a, b),
        lambda g, y, a, b: by(g, _cosine(b, a, radius), _cosine(b, a, radius)),
        lambda g, y, a, b: by(-g, y, _cosine(b, a, radius)),
    )


@op("hypot", 24, *both_ways(lambda g, y, a, b: g * _cosine(a, b, y)))
def hypot(a: Vector, b: Vector) -> Vector:
    a, b = abs(a), abs(b)
    largest = a.at_least(b)
    # Squares outside this range would overflow or lose digits.
    limit, rescale = a.pick((2.0**50, 2.0**90), (2.0**500, 2.0**700))
    huge, tiny = largest > limit, largest < 1 / limit
    inward = select(huge, 1 / rescale, select(tiny, rescale, a.like(1)))
    outward = select(huge, rescale, select(tiny, 1 / rescale, a.like(1)))
    p, q = a * inward, b * inward
    # Two roundings rather than an FMA, so that the order of the operands does not matter.
    result = (p * p + q * q).sqrt() * outward
    return select(a.equals(math.inf) | b.equals(math.inf), math.inf, result)
