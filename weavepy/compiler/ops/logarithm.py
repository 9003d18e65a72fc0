"""Logarithms, and the functions that are built on them.

All write their argument as (1 + f) * 2**e with f in [-0.25, 0.5], and approximate log(1 + f).
"""

from __future__ import annotations

import math

from weavepy.compiler.ops import coefficients
from weavepy.compiler.ops.exponential import LN2, LOG2_E, exp2, exp_below_overflow
from weavepy.compiler.ops.primitives import (
    exponent,
    exponent_around_one,
    has_avx512,
    power_of_two,
    split_around_one,
    with_logarithm_edges,
)
from weavepy.compiler.ops.table import both_ways, op
from weavepy.compiler.ops.term import Term
from weavepy.compiler.ops.trigonometry import one_minus_square
from weavepy.compiler.ops.vector import Vector, fma, polynomial, select


def _log1p_near_zero(f: Vector, addend: Vector, factor: float = 1.0) -> Vector:
    """addend + factor * log(1 + f)."""
    if not f.is_double:
        return fma(f, polynomial(f, [factor * c for c in (1, *coefficients.LOG1P[32])]), addend)
    # log(1 + f) = 2 atanh(s) = 2s + s**3 P(s**2), and 2s = f - s f keeps the error of s small.
    s = f / (2 + f)
    z = s * s
    log = fma(s, fma(z, polynomial(z, coefficients.ATANH[64]), -f), f)
    return log + addend if factor == 1 else fma(log, factor, addend)


@op("log", 16, lambda g, y, x: g / x)
def log(x: Vector) -> Vector:
    m, e = split_around_one(x)
    return with_logarithm_edges(_log1p_near_zero(m - 1, e * LN2), x)


@op("log2", 15, lambda g, y, x: g * LOG2_E / x)
def log2(x: Vector) -> Vector:
    m, e = split_around_one(x)
    return with_logarithm_edges(_log1p_near_zero(m - 1, e, LOG2_E), x)


@op("log10", 17, lambda g, y, x: g * coefficients.LOG10_E / x)
def log10(x: Vector) -> Vector:
    m, e = split_around_one(x)
    # Two parts make the logarithms of powers of ten whole numbers.
    high, low = coefficients.LOG10_2_PARTS[x.width]
    result = fma(e, high, _log1p_near_zero(m - 1, e * low, coefficients.LOG10_E))
    return with_logarithm_edges(result, x)


def _log1p_inside(x: Vector) -> Vector:
    """log(1 + x) for a finite x above -1. f comes from x itself, because 1 + x is rounded."""
    if has_avx512(x):
        minus_e = -1 - exponent(fma(x, 2 / 3, 2 / 3))
        shrink = power_of_two(minus_e)
        # This order of operands keeps the sign of a zero.
        return _log1p_near_zero(fma(x, shrink, -(1 - shrink)), minus_e * -LN2)
    field, e = exponent_around_one(1 + x)
    # 4 / 2**e is a normal number for every e.
    shrink = x.from_bits(x.like(4).bits - field)
    f = x.from_bits(x.bits - field) + fma(shrink, 0.25, -1)
    return _log1p_near_zero(f, e * LN2).with_sign_of(x)


@op("log1p", 17, lambda g, y, x: g / (1 + x))
def log1p(x: Vector) -> Vector:
    return with_logarithm_edges(_log1p_inside(x), 1 + x)


def _share(a: Term, b: Term, scale: float | None = None) -> Term:
    """The part of e**a + e**b that is e**a. Two terms of inf tie, and one of -inf has no part."""
    gap = (a - b).unless(a.equals(b) & a.test("isinf"), a.apply("minimum", 0))
    return (gap if scale is None else gap * scale).apply("expit")


@op("logaddexp", 34, *both_ways(lambda g, y, a, b: g * _share(a, b)))
def logaddexp(a: Vector, b: Vector) -> Vector:
    gap = _negative_gap(a, b)
    return select(gap.is_nan(), gap, a.at_least(b) + _log1p_inside(exp_below_overflow(gap)))


@op("logaddexp2", 35, *both_ways(lambda g, y, a, b: g * _share(a, b, LN2)))
def logaddexp2(a: Vector, b: Vector) -> Vector:
    gap = _negative_gap(a, b)
    return select(gap.is_nan(), gap, fma(_log1p_inside(exp2(gap)), LOG2_E, a.at_least(b)))


def _negative_gap(a: Vector, b: Vector) -> Vector:
    """-|a - b|, and zero between equal infinities."""
    return select(a.equals(b), 0, -abs(a - b))


def _log1p_or_log_of_twice(x: Vector, argument: Vector) -> Vector:
    """log1p(argument); or log(2x) where x is huge, and `argument` may have overflowed."""
    huge = x > 2.0**30
    result = log1p(select(huge, x - 1, argument))
    return select(huge, result + LN2, result)


@op("arcsinh", 42, lambda g, y, x: g / x.apply("hypot", 1))
def arcsinh(x: Vector) -> Vector:
    size = abs(x)
    argument = fma(size, size / (1 + fma(size, size, 1).sqrt()), size)
    return _log1p_or_log_of_twice(size, argument).with_sign_of(x)


@op(
    "arccosh",
    36,
    lambda g, y, x: g / ((x - 1).apply("sqrt") * (x + 1).apply("sqrt")),
    has_pole=True,
)
def arccosh(x: Vector) -> Vector:
    excess = x - 1
    argument = excess + fma(excess, excess, excess + excess).sqrt()
    return select(x < 1, math.nan, _log1p_or_log_of_twice(x, argument))


@op("arctanh", 28, lambda g, y, x: g / one_minus_square(x))
def arctanh(x: Vector) -> Vector:
    size = abs(x)
    return (0.5 * log1p((size + size) / (1 - size))).with_sign_of(x)
