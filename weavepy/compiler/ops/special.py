"""The error function and its complement."""

from __future__ import annotations

import math

from weavepy.compiler.ops import coefficients
from weavepy.compiler.ops.exponential import exp_below_overflow
from weavepy.compiler.ops.primitives import (
    exact_product,
    has_avx512,
    look_up,
    remainder_of_product,
    rounding_shift,
)
from weavepy.compiler.ops.table import op
from weavepy.compiler.ops.term import Term
from weavepy.compiler.ops.vector import Vector, fma, polynomial, select


def _erf_slope(x: Term) -> Term:
    return (-(x * x)).apply("exp") * (2 / math.sqrt(math.pi))


@op("erf", 16, lambda g, y, x: g * _erf_slope(x))
def erf(x: Vector) -> Vector:
    size = abs(x).at_most(coefficients.ERF_LIMIT[x.width])
    return (_erf_piecewise(size) if has_avx512(x) else _erf_in_two_ranges(size)).with_sign_of(x)


def _erf_piecewise(x: Vector) -> Vector:
    """A polynomial around the nearest multiple of a step, its coefficients picked by permutes."""
    step, shift = coefficients.ERF_STEP[x.width], rounding_shift(x)
    shifted = fma(x, 1 / step, shift)
    rows = coefficients.ERF_PIECES[x.width]
    return polynomial(fma(shifted - shift, -step, x), [look_up(r, shifted.bits, x) for r in rows])


def _erf_near_zero(x: Vector) -> Vector:
    return fma(x, polynomial(x * x, coefficients.ERF_NEAR[x.width]), x)


def _erf_in_two_ranges(x: Vector) -> Vector:
    far = 1 - exp_below_overflow(polynomial(x - 1, coefficients.LOG_ERFC[x.width]))
    return select(x < 1, _erf_near_zero(x), far)


@op("erfc", 45, lambda g, y, x: -g * _erf_slope(x))
def erfc(x: Vector) -> Vector:
    """e**(-x * x) / (1 + 2x), times a factor that stays between 1 and 1.3."""
    size = abs(x).at_most(coefficients.ERFC_LIMIT[x.width])
    centre = coefficients.ERFC_CENTRE[x.width]
    excess = polynomial((size - centre) / (size + centre), coefficients.ERFC_EXCESS[x.width])
    square, square_error = exact_product(size, size)
    gauss = exp_below_overflow(-square)
    divisor = fma(size, 2, 1)
    quotient = gauss / divisor
    # What the division, the divisor and the square lost to rounding.
    lost = fma(-quotient, fma(size, 2, 1 - divisor), remainder_of_product(gauss, quotient, divisor))
    lost = fma(-quotient, square_error, lost / divisor)
    tail = quotient + fma(quotient, excess, fma(lost, excess, lost))
    tail = select(size < 0.6, 1 - _erf_near_zero(size), tail)
    return select(x < 0, 2 - tail, tail)
