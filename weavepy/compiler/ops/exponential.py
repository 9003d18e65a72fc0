"""Exponentials, and the hyperbolic functions that are built on them.

All write x as n ln 2 + r, approximate e**r for the small r, and scale that by 2**n. Polynomials are
evaluated as r * (1 + r * ...), never through powers of r, which would underflow on tiny inputs.
"""

from __future__ import annotations

import math

from weavepy.compiler.ops import coefficients
from weavepy.compiler.ops.formula import with_rules
from weavepy.compiler.ops.primitives import (
    has_avx512,
    look_up,
    power_of_two,
    rounding_shift,
    scale,
)
from weavepy.compiler.ops.table import op
from weavepy.compiler.ops.term import Term
from weavepy.compiler.ops.vector import Vector, fma, polynomial, select

LN2 = math.log(2)
LOG2_E = 1 / LN2
_TABLE_STEP = 1 / len(coefficients.EXP2_TABLE)


def reduce_by_ln2(x: Vector, step: float = 1.0) -> tuple[Vector, Vector, Vector]:
    """x = n ln 2 + r with n a multiple of `step`. Gives r, n, and n / step in the low bits."""
    shift = rounding_shift(x, step)
    shifted = fma(x, LOG2_E, shift)
    n = shifted - shift
    high, low = coefficients.LN2_PARTS[x.width]
    return fma(n, -low, fma(n, -high, x)), n, shifted.bits


def exp_near_zero(r: Vector) -> Vector:
    """e**r for |r| <= ln 2 / 2."""
    return polynomial(r, [1, 1, *coefficients.EXP[r.width]])


def _exp_from_table(r: Vector, index: Vector) -> Vector:
    """2**(index % 16 / 16) * e**r for |r| <= ln 2 / 32."""
    entry = look_up(coefficients.EXP2_TABLE, index, r)
    return fma(entry, r * polynomial(r, [1, *coefficients.EXP_SHORT[r.width]]), entry)


def _underflow_exponent(x: Vector) -> int:
    """2**n rounds to zero for any n up to this."""
    return -(x.bias + x.mantissa_bits)


def exp_below_overflow(x: Vector, halvings: int = 0) -> Vector:
    """e**x / 2**halvings, for x no larger than a little beyond overflow."""
    if has_avx512(x):
        r, n, index = reduce_by_ln2(x, _TABLE_STEP)
        mantissa = _exp_from_table(r, index)
    else:
        r, n, _ = reduce_by_ln2(x)
        mantissa = exp_near_zero(r)
    if halvings:
        return scale(mantissa, n - halvings)
    return scale(mantissa, n, keep=x.compare("uge", _underflow_exponent(x) * LN2))


def _cap(x: Vector) -> Vector:
    """x, but no larger than a number whose exponential overflows even when halved."""
    return x.at_most(x.pick(90, 711))


@op("exp", 12, lambda g, y, x: g * y)
def exp(x: Vector) -> Vector:
    return exp_below_overflow(_cap(x))


@op("exp2", 12, lambda g, y, x: g * y * LN2)
def exp2(x: Vector) -> Vector:
    x = x.at_most(x.bias + 2)
    shift = rounding_shift(x, _TABLE_STEP if has_avx512(x) else 1)
    shifted = x + shift
    n = shifted - shift
    r = (x - n) * LN2
    mantissa = _exp_from_table(r, shifted.bits) if has_avx512(x) else exp_near_zero(r)
    return scale(mantissa, n, keep=x.compare("ugt", _underflow_exponent(x)))


def _expm1_parts(x: Vector) -> tuple[Vector, Vector, Vector]:
    """r, q and n, with e**x = 2**n * (1 + r * q)."""
    r, n, _ = reduce_by_ln2(x)
    return r, polynomial(r, [1, *coefficients.EXP[x.width]]), n


@op("expm1", 16, lambda g, y, x: g * x.apply("exp"))
def expm1(x: Vector) -> Vector:
    r, q, n = _expm1_parts(_cap(x).at_least(-40))
    result = scale(fma(r, q, 1 - power_of_two(-n.at_most(64))), n)
    return result.with_sign_of(x)


def _bell(x: Term) -> Term:
    """expit(x) * expit(-x), whose tails `y * (1 - y)` would round to zero."""
    small = (-x.apply("absolute")).apply("exp")
    value = small / (1 + small).apply("square")
    return with_rules(value, (x,), lambda g, y, x: -(g * y) * (x * 0.5).apply("tanh"))


@op("tanh", 20, lambda g, y, x: g * (4 * _bell(x + x)))
def tanh(x: Vector) -> Vector:
    size = abs(x).at_most(x.pick(10, 20))
    r, q, n = _expm1_parts(size + size)
    # With t = (e**2x - 1) / 2**n, tanh x = t / (t + 2 / 2**n).
    inverse = power_of_two(-n)
    t = fma(r, q, 1 - inverse)
    return (t / fma(inverse, 2, t)).with_sign_of(x)


@op("sinh", 26, lambda g, y, x: g * x.apply("cosh"))
def sinh(x: Vector) -> Vector:
    size = abs(x)
    half = exp_below_overflow(_cap(size), halvings=1)
    near = size * polynomial(size * size, [1, *coefficients.SINH[x.width]])
    return select(size < 1, near, half - 0.25 / half).with_sign_of(x)


@op("cosh", 18, lambda g, y, x: g * x.apply("sinh"))
def cosh(x: Vector) -> Vector:
    half = exp_below_overflow(_cap(abs(x)), halvings=1)
    return half + 0.25 / half


@op("expit", 19, lambda g, y, x: g * _bell(x))
def expit(x: Vector) -> Vector:
    small = exp_below_overflow(-abs(x))
    return select(x < 0, small, 1) / (1 + small)
