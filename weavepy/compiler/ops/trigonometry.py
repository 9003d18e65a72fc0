"""The circular functions and their inverses."""

from __future__ import annotations

import math
from collections.abc import Callable

from weavepy.compiler.dtypes import FLOAT64
from weavepy.compiler.ops import coefficients
from weavepy.compiler.ops.formula import with_rules
from weavepy.compiler.ops.primitives import rounding_shift
from weavepy.compiler.ops.table import op
from weavepy.compiler.ops.term import Term
from weavepy.compiler.ops.vector import Vector, fma, libm, polynomial, select


def _reduce_by_quarter_turns(x: Vector) -> tuple[Vector, Vector]:
    """r in about [-pi/4, pi/4] with x = n pi/2 + r, and an integer whose low bits are n's."""
    shift = rounding_shift(x)
    shifted = fma(x, 2 / math.pi, shift)
    n, r = shifted - shift, x
    parts: tuple[float, ...]
    if x.b.target.has_fma:
        parts = coefficients.HALF_PI_PARTS[x.width]
    else:
        # Each product must be exact by itself, which takes short parts and float64.
        n, r = n.resize(FLOAT64), x.resize(FLOAT64)
        parts = coefficients.HALF_PI_SHORT_PARTS[: x.pick(3, 4)]
    for part in parts:
        r = fma(n, -part, r)
    return r.resize(x.dtype), shifted.bits


def _periodic(name: str, x: Vector, evaluate: Callable[[Vector, Vector], Vector]) -> Vector:
    """`evaluate(r, n)`; libm serves the lanes too large for the parts of pi that are kept."""
    result = evaluate(*_reduce_by_quarter_turns(x))
    return result.replace_rarely(abs(x) > x.pick(2.0**17, 2.0**23), lambda: libm(name, x))


def _sine_in_quadrant(r: Vector, n: Vector) -> Vector:
    """sin(n pi/2 + r). Two polynomials, so that no result exceeds 1 and cos 0 is 1."""
    z = r * r
    sine = r * polynomial(z, [1, *coefficients.SIN[r.width]])
    cosine = polynomial(z, [1, *coefficients.COS[r.width]])
    return select((n & 1).equals(0), sine, cosine).flip_sign(n << (r.width - 2))


@op("sin", 20, lambda g, y, x: g * x.apply("cos"))
def sin(x: Vector) -> Vector:
    return _periodic("sin", x, _sine_in_quadrant)


@op("cos", 21, lambda g, y, x: -g * x.apply("sin"))
def cos(x: Vector) -> Vector:
    return _periodic("cos", x, lambda r, n: _sine_in_quadrant(r, n + 1))


def _tangent_in_quadrant(r: Vector, n: Vector) -> Vector:
    z = r * r
    tangent = fma(r, z * polynomial(z, coefficients.TAN[r.width]), r)
    return select((n & 1).equals(0), tangent, -1 / tangent)


@op("tan", 24, lambda g, y, x: g * (1 + y * y))
def tan(x: Vector) -> Vector:
    return _periodic("tan", x, _tangent_in_quadrant)


def _arcsine_parts(x: Vector) -> tuple[Vector, Vector]:
    """Where |x| > 1/2, and an angle: there half of arccos |x|, and elsewhere arcsin |x|."""
    size = abs(x)
    outer = size > 0.5
    z = select(outer, fma(size, -0.5, 0.5), size * size)
    s = select(outer, z.sqrt(), size)
    return outer, fma(s, z * polynomial(z, coefficients.ASIN[x.width]), s)


def one_minus_square(x: Term) -> Term:
    """Accurate near 1, with a slope that is accurate near 0."""
    return with_rules((1 - x) * (1 + x), (x,), lambda g, y, x: -g * (x + x))


def _cosine_of_arcsine(x: Term) -> Term:
    return one_minus_square(x).apply("sqrt")


@op("arcsin", 22, lambda g, y, x: g / _cosine_of_arcsine(x), has_pole=True)
def arcsin(x: Vector) -> Vector:
    outer, angle = _arcsine_parts(x)
    return select(outer, fma(angle, -2, math.pi / 2), angle).with_sign_of(x)


@op("arccos", 25, lambda g, y, x: -g / _cosine_of_arcsine(x), has_pole=True)
def arccos(x: Vector) -> Vector:
    outer, angle = _arcsine_parts(x)
    twice = angle + angle
    near_ends = select(x < 0, math.pi - twice, twice)
    return select(outer, near_ends, math.pi / 2 - angle.with_sign_of(x))


def _arctangent(ratio: Vector, inverted: Vector) -> Vector:
    """arctan of a ratio in [0, 1], or of its reciprocal where `inverted`."""
    z = ratio * ratio
    angle = fma(ratio, z * polynomial(z, coefficients.ATAN[ratio.width]), ratio)
    return select(inverted, math.pi / 2 - angle, angle)


def _arctangent_slope(x: Term) -> Term:
    return with_rules(
        1 / (1 + x * x), (x,), lambda g, y, x: -2 * g * (x * y).unless(x.test("isinf")) * y
    )


@op("arctan", 22, lambda g, y, x: g * _arctangent_slope(x))
def arctan(x: Vector) -> Vector:
    size = abs(x)
    inverted = size > 1
    return _arctangent(select(inverted, 1 / size, size), inverted).with_sign_of(x)


def _over_squared_radius(g: Term, side: Term, a: Term, b: Term) -> Term:
    """g * side / (a * a + b * b), whose squares may be out of range. 0 at the origin."""
    radius = a.apply("hypot", b)
    return (g * (side / radius) / radius).unless(radius.equals(0) | radius.equals(math.inf))


@op(
    "arctan2",
    32,
    lambda g, y, a, b: _over_squared_radius(g, b, a, b),
    lambda g, y, a, b: _over_squared_radius(g, -a, a, b),
)
def arctan2(y: Vector, x: Vector) -> Vector:
    rise, run = abs(y), abs(x)
    steep = rise > run
    ratio = select(steep, run, rise) / select(steep, rise, run)
    # 0 / 0 counts as 0 and inf / inf as 1.
    ratio = select(rise.equals(run), select(rise > 0, x.like(1), 0), ratio)
    angle = _arctangent(ratio, steep)
    return select(x.has_sign(), math.pi - angle, angle).with_sign_of(y)
