"""The four operations, signs, extremes and selection. All give NumPy's bits."""

from __future__ import annotations

import math
from collections.abc import Callable

from weavepy.compiler.ops.table import both_ways, op
from weavepy.compiler.ops.term import Rule, Term
from weavepy.compiler.ops.vector import Vector, select


@op("add", 1, lambda g, y, a, b: g, lambda g, y, a, b: g, linear=True)
def add(a: Vector, b: Vector) -> Vector:
    return a | b if a.is_bool else a + b


@op("subtract", 1, lambda g, y, a, b: g, lambda g, y, a, b: -g, linear=True)
def subtract(a: Vector, b: Vector) -> Vector:
    return a - b


@op("multiply", 1, lambda g, y, a, b: g * b, lambda g, y, a, b: g * a)
def multiply(a: Vector, b: Vector) -> Vector:
    return a & b if a.is_bool else a * b


@op("divide", 6, lambda g, y, a, b: g / b, lambda g, y, a, b: -(g * y) / b)
def divide(a: Vector, b: Vector) -> Vector:
    return a / b


@op("negative", 1, lambda g, y, x: -g, exact=True, linear=True)
def negative(x: Vector) -> Vector:
    return -x


@op("positive conjugate", 0, lambda g, y, x: g, exact=True, linear=True)
def positive(x: Vector) -> Vector:
    return x


@op("absolute fabs", 1, lambda g, y, x: g * x.apply("sign"), exact=True)
def absolute(x: Vector) -> Vector:
    return abs(x)


@op("sign", 3, exact=True)
def sign(x: Vector) -> Vector:
    if x.is_float:
        return select(x < 0, -1, select(x > 0, 1, abs(x)))
    return x.intrinsic("smin", 1).intrinsic("smax", -1) if x.is_signed else x.intrinsic("umin", 1)


@op("square", 1, lambda g, y, x: g * (x + x))
def square(x: Vector) -> Vector:
    return x * x


@op("reciprocal", 6, lambda g, y, x: -(g * y) * y)
def reciprocal(x: Vector) -> Vector:
    return 1 / x if x.is_float else select(abs(x).equals(1), x, 0)


@op("sqrt", 8, lambda g, y, x: g / (y + y), has_pole=True)
def sqrt(x: Vector) -> Vector:
    return x.sqrt()


@op("deg2rad radians", 1, lambda g, y, x: g.apply("deg2rad"), linear=True)
def deg2rad(x: Vector) -> Vector:
    return x * (x.like(math.pi) / 180)


@op("rad2deg degrees", 1, lambda g, y, x: g.apply("rad2deg"), linear=True)
def rad2deg(x: Vector) -> Vector:
    return x * (180 / x.like(math.pi))


@op("heaviside", 4, None, lambda g, y, x, at_zero: g.where(x.equals(0)), selects=True)
def heaviside(x: Vector, at_zero: Vector) -> Vector:
    return select(x.equals(0), at_zero, select(x < 0, 0, select(x > 0, 1, x)))


@op(
    "where",
    1,
    None,
    lambda g, y, condition, a, b: g.where(condition),
    lambda g, y, condition, a, b: g.unless(condition),
    selects=True,
)
def where(condition: Vector, a: Vector, b: Vector) -> Vector:
    return select(condition.truth, a, b)


def _share(g: Term, loser: Term, winner: Term) -> Term:
    """Nothing where `loser` is below `winner`, half of g at a tie, and otherwise all of it."""
    return g.unless(loser.equals(winner), g * 0.5).unless(loser < winner)


def _is_number(x: Vector) -> bool:
    return x.number is not None and not math.isnan(x.number)


def _extreme(a: Vector, b: Vector, which: str, keeps_nan: bool) -> Vector:
    if a.is_bool:
        return a | b if which == "max" else a & b
    if not a.is_float:
        return a.intrinsic(("s" if a.is_signed else "u") + which, b)
    bound = Vector.at_least if which == "max" else Vector.at_most
    if _is_number(a):
        a, b = b, a
    result = bound(a, b) if keeps_nan else bound(b, a)
    return result if _is_number(b) else select(b.is_nan(), b if keeps_nan else a, result)


@op("maximum", 2, *both_ways(lambda g, y, a, b: _share(g, a, b)), selects=True)
def maximum(a: Vector, b: Vector) -> Vector:
    return _extreme(a, b, "max", keeps_nan=True)


@op("minimum", 2, *both_ways(lambda g, y, a, b: _share(g, b, a)), selects=True)
def minimum(a: Vector, b: Vector) -> Vector:
    return _extreme(a, b, "min", keeps_nan=True)


def _first_if(wins: Callable[[Term, Term], Term]) -> tuple[Rule, Rule]:
    """The rules of an op that gives its first operand where that wins or the second is NaN."""
    return (
        lambda g, y, a, b: g.where(wins(a, b) | b.test("isnan")),
        lambda g, y, a, b: g.unless(wins(a, b) | b.test("isnan")),
    )


@op("fmax", 2, *_first_if(Term.__ge__), selects=True)
def fmax(a: Vector, b: Vector) -> Vector:
    return _extreme(a, b, "max", keeps_nan=False)


@op("fmin", 2, *_first_if(Term.__le__), selects=True)
def fmin(a: Vector, b: Vector) -> Vector:
    return _extreme(a, b, "min", keeps_nan=False)


@op(
    "clip",
    3,
    lambda g, y, x, low, high: g.where((x >= low) & (x <= high)),
    lambda g, y, x, low, high: g.where((x < low) & (low < high)),
    lambda g, y, x, low, high: g.where((x > high) | (high < low)),
    selects=True,
)
def clip(x: Vector, low: Vector, high: Vector) -> Vector:
    return minimum(maximum(x, low), high)
