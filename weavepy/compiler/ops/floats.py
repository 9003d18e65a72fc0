"""Ops on the parts of a float: rounding, classes, signs, exponents and neighbours."""

from __future__ import annotations

import math

import numpy as np

from weavepy.compiler import graph
from weavepy.compiler.dtypes import BOOL, FLOAT16, INT32
from weavepy.compiler.ops.casts import bitcast
from weavepy.compiler.ops.primitives import exponent, has_avx512, normalise, power_of_two, scale
from weavepy.compiler.ops.table import op
from weavepy.compiler.ops.term import Term
from weavepy.compiler.ops.vector import Vector, select


def _has_rounding(x: Vector) -> bool:
    """SSE2 has no instruction that rounds to a whole number."""
    return x.b.target.name != "sse2"


@op("rint", 1, exact=True)
def rint(x: Vector) -> Vector:
    if _has_rounding(x):
        return x.intrinsic("rint")
    size, whole = abs(x), 2.0**x.mantissa_bits
    return select(size < whole, ((size + whole) - whole).with_sign_of(x), x)


@op("floor", 1, exact=True)
def floor(x: Vector) -> Vector:
    if not x.is_float:
        return x
    if _has_rounding(x):
        return x.intrinsic("floor")
    nearest = rint(x)
    return select(nearest > x, nearest - 1, nearest)


@op("ceil", 1, exact=True)
def ceil(x: Vector) -> Vector:
    if not x.is_float:
        return x
    return x.intrinsic("ceil") if _has_rounding(x) else -floor(-x)


@op("trunc modf_integer", 1, exact=True)
def trunc(x: Vector) -> Vector:
    if not x.is_float:
        return x
    return x.intrinsic("trunc") if _has_rounding(x) else floor(abs(x)).with_sign_of(x)


@op("modf_fraction", 5, lambda g, y, x: g, exact=True)
def modf_fraction(x: Vector) -> Vector:
    return select(x.is_infinite(), 0, x - trunc(x)).with_sign_of(x)


@op("isnan", 1)
def isnan(x: Vector) -> Vector:
    return x.is_nan() if x.is_float else x.constant(False, BOOL)


@op("isinf", 2)
def isinf(x: Vector) -> Vector:
    return x.is_infinite() if x.is_float else x.constant(False, BOOL)


@op("isfinite", 2)
def isfinite(x: Vector) -> Vector:
    return abs(x) < math.inf if x.is_float else x.constant(True, BOOL)


@op("signbit", 1)
def signbit(x: Vector) -> Vector:
    return x.has_sign()


@op("copysign", 1, lambda g, y, a, b: g * a.apply("sign") * y.apply("sign"), exact=True)
def copysign(a: Vector, b: Vector) -> Vector:
    return a.with_sign_of(b)


def _step(x: Vector, outwards: Vector) -> Vector:
    """The neighbour of x in its own dtype, away from zero or towards it."""
    bits = bitcast(x, np.dtype(f"i{x.dtype.itemsize}"))
    return bitcast(select(outwards, bits + 1, bits - 1), x.dtype)


@op("nextafter", 10, lambda g, y, x, to: g, exact=True)
def nextafter(x: Vector, to: Vector) -> Vector:
    start = select(x.equals(0), x.with_sign_of(to), x)
    moved = _step(start, (to > x) ^ start.has_sign())
    # Between zeros of either sign, NumPy's float16 stays where it is and C's floats move.
    arrived = x if x.dtype == FLOAT16 else to
    return select(x.compare("uno", to), math.nan, select(x.equals(to), arrived, moved))


@op("spacing", 8)
def spacing(x: Vector) -> Vector:
    start = x + 0.0
    # NumPy measures float16 upwards, and the other floats away from zero.
    outwards = ~start.has_sign() if x.dtype == FLOAT16 else x.constant(True, BOOL)
    return select(isfinite(x), _step(start, outwards) - start, math.nan)


@op("ldexp", 3, lambda g, y, x, n: g.apply("ldexp", n))
def ldexp(x: Vector, n: Vector) -> Vector:
    reach = 4 * x.bias
    count = n.intrinsic("smin", reach).intrinsic("smax", -reach).resize(INT32).to_float(x.dtype)
    if has_avx512(x):
        return scale(x, count)
    # Scaling the mantissa rounds once; several steps from x itself could round twice.
    mantissa, e = _frexp(x)
    limit = x.bias + x.mantissa_bits + 4
    total = (count + e.to_float(x.dtype)).at_most(limit).at_least(-limit)
    half = floor(total * 0.5)
    return mantissa * power_of_two(half) * power_of_two(total - half)


def _frexp(x: Vector) -> tuple[Vector, Vector]:
    size = abs(x)
    ordinary = (size > 0) & (size < math.inf)
    if has_avx512(x):
        e = select(ordinary, exponent(x) + 1, 0)
        return scale(x, -e), e.convert("fptosi", INT32)
    normal, lift = normalise(size)
    field = (normal.bits.unsigned >> x.mantissa_bits).resize(INT32)
    fraction = normal.bits & ((1 << x.mantissa_bits) - 1)
    mantissa = x.from_bits(fraction | x.like(0.5).bits).with_sign_of(x)
    e = field - (x.bias - 1) - lift.convert("fptosi", INT32)
    return select(ordinary, mantissa, x), select(ordinary, e, 0)


def _mantissa_rule(g: Term, y: Term, x: Term) -> Term:
    return g.apply("ldexp", -Term(graph.elementwise("frexp_exponent", x.node, dtype=INT32)))


@op("frexp_mantissa", 10, _mantissa_rule, exact=True)
def frexp_mantissa(x: Vector) -> Vector:
    return _frexp(x)[0]


@op("frexp_exponent", 10)
def frexp_exponent(x: Vector) -> Vector:
    return _frexp(x)[1]
