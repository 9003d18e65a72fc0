"""The error function and its complement."""

from __future__ import annotations

import math

from weavepy.compiler.ops import coefficients
from weavepy.compiler.ops.exponential import exp_below_overflow
from weavepy.compiler.ops.primitives import has_avx512, look_up, rounding_shift
from weavepy.compiler.ops.table import op
from weavepy.compiler.ops.term import Term
from weavepy.compiler.ops.vector import Vector, fma, libm, polynomial, select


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


def _erf_in_two_ranges(x: Vector) -> Vector:
    near = fma(x, polynomial(x * x, coefficients.ERF_NEAR[x.width]), x)
    far = 1 - exp_below_overflow(polynomial(x - 1, coefficients.LOG_ERFC[x.width]))
    return select(x < 1, near, far)


@op("erfc", 400, lambda g, y, x: -g * _erf_slope(x))
def erfc(x: Vector) -> Vector:
    return libm("erfc", x)
