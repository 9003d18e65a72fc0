"""Comparisons, and logical and bitwise ops. None has a derivative."""

from __future__ import annotations

from collections.abc import Callable

from weavepy.compiler.dtypes import UINT8
from weavepy.compiler.ops.table import op
from weavepy.compiler.ops.vector import Vector, select


def _relate(a: Vector, b: Vector, relation: Callable[[Vector, Vector], Vector]) -> Vector:
    if a.is_signed == b.is_signed:
        return relation(a, b)
    # int64 against uint64: a negative number is below every unsigned one.
    negative = (a if a.is_signed else b) < 0
    below, above = a.unsigned.like(0), a.unsigned.like(1)
    settled = relation(below, above) if a.is_signed else relation(above, below)
    return select(negative, settled, relation(a.unsigned, b.unsigned))


@op("equal", 1)
def equal(a: Vector, b: Vector) -> Vector:
    return _relate(a, b, Vector.equals)


@op("not_equal", 1)
def not_equal(a: Vector, b: Vector) -> Vector:
    return _relate(a, b, Vector.differs)


@op("less", 1)
def less(a: Vector, b: Vector) -> Vector:
    return _relate(a, b, Vector.__lt__)


@op("less_equal", 1)
def less_equal(a: Vector, b: Vector) -> Vector:
    return _relate(a, b, Vector.__le__)


@op("greater", 1)
def greater(a: Vector, b: Vector) -> Vector:
    return _relate(a, b, Vector.__gt__)


@op("greater_equal", 1)
def greater_equal(a: Vector, b: Vector) -> Vector:
    return _relate(a, b, Vector.__ge__)


def _truth(x: Vector) -> Vector:
    return x if x.is_bool else x.differs(0)


@op("logical_and", 1)
def logical_and(a: Vector, b: Vector) -> Vector:
    return _truth(a) & _truth(b)


@op("logical_or", 1)
def logical_or(a: Vector, b: Vector) -> Vector:
    return _truth(a) | _truth(b)


@op("logical_xor", 1)
def logical_xor(a: Vector, b: Vector) -> Vector:
    return _truth(a) ^ _truth(b)


@op("logical_not", 1)
def logical_not(x: Vector) -> Vector:
    return ~_truth(x)


@op("bitwise_and", 1)
def bitwise_and(a: Vector, b: Vector) -> Vector:
    return a & b


@op("bitwise_or", 1)
def bitwise_or(a: Vector, b: Vector) -> Vector:
    return a | b


@op("bitwise_xor", 1)
def bitwise_xor(a: Vector, b: Vector) -> Vector:
    return a ^ b


@op("invert", 1)
def invert(x: Vector) -> Vector:
    return ~x


@op("left_shift", 1)
def left_shift(x: Vector, count: Vector) -> Vector:
    """A count that is negative, or the width or more, shifts every bit out."""
    return select(count.unsigned < x.width, x << count, 0)


@op("right_shift", 1)
def right_shift(x: Vector, count: Vector) -> Vector:
    if x.is_signed:
        return x >> count.intrinsic("umin", x.width - 1)
    return select(count < x.width, x >> count, 0)


@op("bitwise_count", 3)
def bitwise_count(x: Vector) -> Vector:
    return abs(x).intrinsic("ctpop").resize(UINT8)
