"""The modified Bessel functions of orders 0 and 1, plain and scaled by e**-|x|.

Two polynomials serve all arguments. They give the square of the scaled function, whose root then
has half the error.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from weavepy.compiler.ops import special_coefficients as fits
from weavepy.compiler.ops.exponential import exp_below_overflow
from weavepy.compiler.ops.table import op
from weavepy.compiler.ops.term import Term, horner
from weavepy.compiler.ops.vector import Vector, fma, polynomial, select

_SPLIT = fits.BESSEL_SPLIT
# The exponential is halved this often, so that it overflows no sooner than the result.
_HALVINGS = 8
# Taylor's series of i1(x) / x, in even powers. Up to 1, it is exact in float64.
_I1_OVER_X = [0.5 / (4**k * math.factorial(k) * math.factorial(k + 1)) for k in range(11)]


def _both_sides(name: str, width: int) -> list[Sequence[float]]:
    return [getattr(fits, f"{name}_{side}")[width] for side in ("NEAR", "FAR")]


def _scaled(order: int, x: Vector, factor: float = 1) -> Vector:
    """The scaled function times a power of two. NaN at infinity."""
    size = abs(x)
    is_near = size < _SPLIT
    v = select(is_near, fma(size, -3, _SPLIT), size - 3 * _SPLIT) / (size + _SPLIT)
    near, far = (polynomial(v, side) for side in _both_sides(f"I{order}E", x.width))
    root = fma(size, select(is_near, near, far), 0.25).sqrt() * factor
    if order == 0:
        return root / (size + 0.5)
    # Adding 0 makes i1(-0.0) SciPy's 0.0.
    return (x + 0.0) / (size + 1) * root / (size + 1)


def _plain(order: int, x: Vector) -> Vector:
    """NaN at infinity, as in SciPy and NumPy."""
    growth = exp_below_overflow(abs(x).at_most(x.pick(96, 720)), _HALVINGS)
    return _scaled(order, x, 2.0**_HALVINGS) * growth


def _scaled_slope(order: int, x: Term) -> Term:
    """The slope at |x|. As a difference of the two functions, it would cancel for large x."""
    size = x.apply("absolute")
    near, far = _both_sides(f"I{order}E_SLOPE", x.width)
    v = ((_SPLIT - 3 * size) / (size + _SPLIT)).where(
        size < _SPLIT, 1 - 4 * _SPLIT / (size + _SPLIT)
    )
    value = horner(v, near).where(size < _SPLIT, horner(v, far))
    return value / (size + 1) / (size + 1).apply("sqrt")


def _i1_slope(y: Term, x: Term) -> Term:
    """Near 0, the slope of the quotient i1(x) / x would cancel."""
    quotient = horner(x * x, _I1_OVER_X).where(x.apply("absolute") < 1, y / x)
    return x.apply("i0") - quotient.unless(y.test("isinf"))


@op("i0", 55, lambda g, y, x: g * x.apply("i1"))
def i0(x: Vector) -> Vector:
    return _plain(0, x).at_least(1)


@op("i1", 60, lambda g, y, x: g * _i1_slope(y, x))
def i1(x: Vector) -> Vector:
    return _plain(1, x)


@op("i0e", 45, lambda g, y, x: g * x.apply("sign") * _scaled_slope(0, x))
def i0e(x: Vector) -> Vector:
    return select(x.is_infinite(), 0, _scaled(0, x).at_most(1))


@op("i1e", 50, lambda g, y, x: g * _scaled_slope(1, x))
def i1e(x: Vector) -> Vector:
    return select(x.is_infinite(), x.like(0).with_sign_of(x), _scaled(1, x))
