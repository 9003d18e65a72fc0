"""The logarithm and the inverse of the normal distribution function.

The tail beyond x is the density over the hazard, and the hazard is x plus a small, smooth excess.
Nothing in that form underflows or cancels, in the functions or in their slopes.
"""

from __future__ import annotations

import math

from weavepy.compiler.ops import special_coefficients as fits
from weavepy.compiler.ops.exponential import exp_below_overflow
from weavepy.compiler.ops.formula import with_rules
from weavepy.compiler.ops.logarithm import log, log1p
from weavepy.compiler.ops.primitives import exact_product
from weavepy.compiler.ops.table import op
from weavepy.compiler.ops.term import Term, horner
from weavepy.compiler.ops.vector import Vector, fma, polynomial, select

_PEAK = 1 / math.sqrt(2 * math.pi)


def _mean_excess(x: Term) -> Term:
    """The hazard at x, less x, for x from 0 to inf."""
    c = fits.CENTRES["MEAN_EXCESS"][x.width]
    w = 1 / (x + c)
    return w * horner(1 - w * (2 * c), fits.MEAN_EXCESS[x.width])


def _hazard(size: Term) -> Term:
    return size + _mean_excess(size)


def _log_ndtr_slope(x: Term) -> Term:
    """The hazard at -x. Above 0, it is the hazard at x times the odds of the tail."""
    hazard, odds = _hazard(x.apply("absolute")), (-x.apply("log_ndtr")).apply("expm1")
    value = (odds * hazard).unless(odds.equals(0)).where(x > 0, hazard)

    def rule(g: Term, y: Term, x: Term) -> Term:
        curvature = (y * _slope_plus_x(x)).unless(y.equals(0)).unless(y.test("isinf"), 1)
        return -g * curvature

    return with_rules(value, (x,), rule)


def _slope_plus_x(x: Term) -> Term:
    value = (x + _log_ndtr_slope(x)).where(x > 0, _mean_excess(x.apply("absolute")))
    return with_rules(value, (x,), lambda g, y, x: g * (1 - y * _log_ndtr_slope(x)))


@op("log_ndtr", 70, lambda g, y, x: g * _log_ndtr_slope(x))
def log_ndtr(x: Vector) -> Vector:
    size, c = abs(x), fits.CENTRES["MEAN_EXCESS"][x.width]
    w = 1 / (size + c)
    hazard = fma(w, polynomial(fma(w, -2 * c, 1), fits.MEAN_EXCESS[x.width]), size)
    # Beyond 40, the tail is zero.
    bounded = select(x < 0, 0, size.at_most(40))
    square, square_error = exact_product(bounded, bounded)
    gauss = exp_below_overflow(square * -0.5)
    density = gauss * fma(square_error, -0.5 * _PEAK, _PEAK)
    logarithm = log1p(select(x < 0, fma(hazard, 1 / _PEAK, -1), -density / hazard))
    return select(x < 0, fma(x * -0.5, x, -logarithm), logarithm)


def _ndtri_slope(y: Term, p: Term) -> Term:
    """1 / pdf(y). The tail's area is known exactly, where e**(y * y / 2) would magnify errors."""
    value = 1 / _hazard(y.apply("absolute")) / p.apply("minimum", 1 - p)
    value = value.unless(y.test("isinf"), math.inf)
    return with_rules(value, (y,), lambda g, slope, y: g * y * slope, has_pole=True)


@op("ndtri", 36, lambda g, y, p: g * _ndtri_slope(y, p), has_pole=True)
def ndtri(p: Vector) -> Vector:
    w, offset = -log(4 * p * (1 - p)), p - 0.5
    centre = fits.CENTRES["NDTRI_NEAR"][p.width]
    near = offset * polynomial(w - centre, fits.NDTRI_NEAR[p.width])

    def tail() -> Vector:
        root, c = (w + w).sqrt(), fits.CENTRES["NDTRI_TAIL"][p.width]
        excess = polynomial(1 - 2 * c / (root + c), fits.NDTRI_TAIL[p.width])
        return (root + excess).with_sign_of(offset)

    return near.replace_rarely(w > fits.NDTRI_TAIL_FROM, tail)
