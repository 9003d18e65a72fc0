"""Complex numbers: their parts, the four operations and tests. The formulas are NumPy's.

The cotangent of x + iy is dL/dx + i dL/dy.
"""

from __future__ import annotations

import math

import numpy as np

from weavepy.compiler import graph
from weavepy.compiler.dtypes import DType, complex_dtype, is_complex, part_dtype
from weavepy.compiler.ops import arithmetic, casts, floats, powers
from weavepy.compiler.ops.table import complex_op, holomorphic
from weavepy.compiler.ops.term import Term
from weavepy.compiler.ops.vector import Vector, fma, select

_ZERO_HAS_RECIPROCAL = np.lib.NumpyVersion(np.__version__) >= "2.6.0"  # inf + nan j, and not NaN


def parts(z: Vector) -> tuple[Vector, Vector]:
    x, y = (z.wrap(value, part_dtype(z.dtype)) for value in z.b.parts(z.value))
    return x, y


@complex_op("complex", 1, lambda g, y, a, b: g.real, lambda g, y, a, b: g.imag, linear=True)
def join(x: Vector, y: Vector) -> Vector:
    return x.wrap(x.b.join(x.value, y.value), complex_dtype(x.dtype))


@complex_op("real", 1, lambda g, y, z: g.plus_i(0), linear=True)
def real(z: Vector) -> Vector:
    return parts(z)[0]


@complex_op("imag", 1, lambda g, y, z: g.like(0).plus_i(g), linear=True)
def imag(z: Vector) -> Vector:
    return parts(z)[1]


def _cast_rule(g: Term, y: Term, x: Term) -> Term:
    dtype = x.node.dtype
    return Term(graph.cast((g if is_complex(dtype) else g.real).node, dtype))


@complex_op("cast", 2, _cast_rule, converts=True, linear=True)
def cast(z: Vector, dtype: DType) -> Vector:
    if z.dtype == dtype:
        return z
    if not is_complex(dtype):
        assert dtype.kind == "b", "a cast would drop the imaginary part"
        return ~equal(z, z.like(0))
    if is_complex(z.dtype):
        return join(*(x.resize(part_dtype(dtype)) for x in parts(z)))
    x = casts.cast(z, part_dtype(dtype))
    return join(x, x.like(0))


@holomorphic("where", 2)
def where(condition: Vector, a: Vector, b: Vector) -> Vector:
    pairs = zip(parts(a), parts(b), strict=True)
    return join(*(arithmetic.where(condition, *pair) for pair in pairs))


def _part_by_part(opcode: str, a: Vector, b: Vector) -> Vector:
    """A running total and what comes from memory are added as they lie, with no shuffle."""
    if a.b.is_joined(a.value):
        return join(*(x.binary(opcode, y) for x, y in zip(parts(a), parts(b), strict=True)))
    return a.binary(opcode, b)


@holomorphic("add", 2)
def add(a: Vector, b: Vector) -> Vector:
    return _part_by_part("fadd", a, b)


@holomorphic("subtract", 2)
def subtract(a: Vector, b: Vector) -> Vector:
    return _part_by_part("fsub", a, b)


@holomorphic("multiply", 6)
def multiply(left: Vector, right: Vector) -> Vector:
    (a, b), (c, d) = parts(left), parts(right)
    return join(fma(a, c, -(b * d)), fma(a, d, b * c))


@holomorphic("square", 5)
def square(z: Vector) -> Vector:
    return multiply(z, z)


def _ratio(z: Vector) -> tuple[Vector, Vector, Vector]:
    """For Smith's division: where |x| >= |y|, small part / large part, and |z|**2 / large part."""
    x, y = parts(z)
    is_flat = abs(x) >= abs(y)
    large, small = select(is_flat, x, y), select(is_flat, y, x)
    ratio = small / large
    return is_flat, ratio, large + small * ratio


@holomorphic("divide", 32)
def divide(left: Vector, right: Vector) -> Vector:
    (a, b), (is_flat, ratio, size) = parts(left), _ratio(right)
    x = select(is_flat, a + b * ratio, a * ratio + b)
    y = select(is_flat, b - a * ratio, b * ratio - a)
    by_zero = equal(right, right.like(0))
    scale = select(by_zero, math.inf, 1 / size)
    return join(select(by_zero, a, x) * scale, select(by_zero, b, y) * scale)


@holomorphic("reciprocal", 28)
def reciprocal(z: Vector) -> Vector:
    is_flat, ratio, size = _ratio(z)
    x = select(is_flat, 1, ratio) / size
    if _ZERO_HAS_RECIPROCAL:
        x = select(equal(z, z.like(0)), math.inf, x)
    return join(x, -select(is_flat, ratio, 1) / size)


@holomorphic("negative", 2)
def negative(z: Vector) -> Vector:
    return join(*(-x for x in parts(z)))


@holomorphic("positive", 0)
def positive(z: Vector) -> Vector:
    return z


@complex_op("conjugate", 1, lambda g, y, z: g.conjugate, linear=True)
def conjugate(z: Vector) -> Vector:
    x, y = parts(z)
    return join(x, -y)


@complex_op("absolute", 26, lambda g, y, z: g.plus_i(0) * z.apply("sign"))
def absolute(z: Vector) -> Vector:
    return powers.hypot(*parts(z))


def _sign_rule(g: Term, y: Term, z: Term) -> Term:
    """Only a step around the origin changes it."""
    turn = (g / y).imag
    return (turn.like(0).plus_i(turn) / z.conjugate).unless(z.equals(0))


@complex_op("sign", 46, _sign_rule)
def sign(z: Vector) -> Vector:
    (x, y), size = parts(z), absolute(z)

    def with_infinity(own: Vector, other: Vector) -> Vector:
        unit = select(own.is_infinite(), own.like(1).with_sign_of(own), 0)
        return select(own.is_infinite() & other.is_infinite(), math.nan, unit)

    # Where a finite number's size overflows, NumPy takes its imaginary part for infinite.
    tall = select(x.is_infinite(), y, y.like(math.inf).with_sign_of(y))
    pairs = (x, with_infinity(x, tall)), (y, with_infinity(tall, x))
    units = (select(size.is_infinite(), edge, part / size) for part, edge in pairs)
    return join(*(select(size.equals(0), 0, unit) for unit in units))


@complex_op("rint", 2)
def rint(z: Vector) -> Vector:
    return join(*map(floats.rint, parts(z)))


@complex_op("equal", 3)
def equal(left: Vector, right: Vector) -> Vector:
    (a, b), (c, d) = parts(left), parts(right)
    return a.equals(c) & b.equals(d)


@complex_op("not_equal", 3)
def not_equal(left: Vector, right: Vector) -> Vector:
    return ~equal(left, right)


@complex_op("isnan", 2)
def isnan(z: Vector) -> Vector:
    x, y = parts(z)
    return x.compare("uno", y)


@complex_op("isinf", 5)
def isinf(z: Vector) -> Vector:
    x, y = parts(z)
    return x.is_infinite() | y.is_infinite()


@complex_op("isfinite", 5)
def isfinite(z: Vector) -> Vector:
    x, y = parts(z)
    return floats.isfinite(x) & floats.isfinite(y)
