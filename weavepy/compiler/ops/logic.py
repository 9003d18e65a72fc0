"""Comparisons, and logical and bitwise ops. None has a derivative."""

from __future__ import annotations

from collections.abc import Callable

from weavepy.compiler.dtypes import UINT8
from weavepy.compiler.ops.table import op
from weavepy.compiler.ops.vector import Vector, select

_Binary = Callable[[Vector, Vector], Vector]


def _comparison(relation: _Binary) -> _Binary:
    def compare(a: Vector, b: Vector) -> Vector:
        if a.is_signed == b.is_signed:
            return relation(a, b)
        # int64 against uint64: a negative number is below every unsigned one.
        negative = (a if a.is_signed else b) < 0
        below, above = a.unsigned.like(0), a.unsigned.like(1)
        settled = relation(below, above) if a.is_signed else relation(above, below)
        return select(negative, settled, relation(a.unsigned, b.unsigned))

    return compare


op("equal", 1)(_comparison(Vector.equals))
op("not_equal", 1)(_comparison(Vector.differs))
op("less", 1)(_comparison(Vector.__lt__))
op("less_equal", 1)(_comparison(Vector.__le__))
op("greater", 1)(_comparison(Vector.__gt__))
op("greater_equal", 1)(_comparison(Vector.__ge__))

op("logical_and", 1)(lambda a, b: a.truth & b.truth)
op("logical_or", 1)(lambda a, b: a.truth | b.truth)
op("logical_xor", 1)(lambda a, b: a.truth ^ b.truth)
op("logical_not", 1)(lambda x: ~x.truth)

op("bitwise_and", 1)(Vector.__and__)
op("bitwise_or", 1)(Vector.__or__)
op("bitwise_xor", 1)(Vector.__xor__)
op("invert", 1)(Vector.__invert__)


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
