"""Whole quotients, remainders and common divisors, with NumPy's bits.

Integer division by zero gives zero, and the smallest integer divided by -1 gives itself.
"""

from __future__ import annotations

import math

from weavepy.compiler.dtypes import FLOAT32, FLOAT64, INT32
from weavepy.compiler.ops.floats import floor, trunc
from weavepy.compiler.ops.table import op
from weavepy.compiler.ops.vector import Vector, fma, iterate, libm, select


def _truncating_divmod(a: Vector, b: Vector) -> tuple[Vector, Vector]:
    """C's quotient and remainder of integers, without its traps."""
    by_zero = b.equals(0)
    by_minus_one = b.equals(-1) if a.is_signed else by_zero
    divisor = select(by_zero | by_minus_one, 1, b)
    if a.width == 64 or b.number is not None:
        quotient = a.binary("sdiv" if a.is_signed else "udiv", divisor)
    else:
        # There is no vector integer division, but a float twice as wide cannot round a quotient
        # across a whole number.
        wide = FLOAT64 if a.width == 32 else FLOAT32
        ratio = a.to_float(wide) / divisor.to_float(wide)
        opcode = "fptosi" if a.is_signed or a.width < 32 else "fptoui"
        quotient = ratio.convert(opcode, INT32).resize(a.dtype)
    rest = a - quotient * divisor
    return select(by_zero, 0, select(by_minus_one, -a, quotient)), rest


def _overshoots(rest: Vector, b: Vector) -> Vector:
    """Where truncating a quotient rounded it up instead of down."""
    return rest.differs(0) & ((rest < 0) ^ (b < 0))


def _is_power_of_two(b: Vector) -> bool:
    return (
        not b.is_float and b.number is not None and b.number > 0 and int(b.number).bit_count() == 1
    )


@op(
    "fmod",
    16,
    lambda g, y, a, b: g,
    lambda g, y, a, b: -g * ((a - y) / b).apply("rint"),
    exact=True,
    has_pole=True,
)
def fmod(a: Vector, b: Vector) -> Vector:
    if not a.is_float:
        return _truncating_divmod(a, b)[1]
    if not a.b.target.has_fma:
        return libm("fmod", a, b)
    size, divisor = abs(a), abs(b)
    quotient = trunc(size / divisor)
    # While quotients are whole numbers exactly, this one is right or one too large, and either way
    # the remainder is a float.
    rest = fma(-quotient, divisor, size)
    rest = select(rest < 0, rest + divisor, rest).with_sign_of(a)
    hard = (quotient >= 2.0**a.mantissa_bits) | divisor.equals(math.inf)
    return rest.replace_rarely(hard, lambda: libm("fmod", a, b))


@op(
    "remainder",
    22,
    lambda g, y, a, b: g,
    lambda g, y, a, b: -g * a.apply("floor_divide", b),
    has_pole=True,
)
def remainder(a: Vector, b: Vector) -> Vector:
    if _is_power_of_two(b):
        return a & (b - 1)
    rest = fmod(a, b)
    result = select(_overshoots(rest, b), rest + b, rest)
    return result.with_sign_of(b) if a.is_float else result


@op("floor_divide", 36)
def floor_divide(a: Vector, b: Vector) -> Vector:
    if _is_power_of_two(b):
        return a >> int(b.number or 0).bit_length() - 1
    if not a.is_float:
        quotient, rest = _truncating_divmod(a, b)
        return select(_overshoots(rest, b), quotient - 1, quotient)
    rest = fmod(a, b)
    quotient = (a - rest) / b
    quotient = select(_overshoots(rest, b), quotient - 1, quotient)
    whole = floor(quotient)
    whole = select(quotient - whole > 0.5, whole + 1, whole)
    ratio = a / b
    return select(b.equals(0), ratio, select(quotient.equals(0), whole.with_sign_of(ratio), whole))


@op("gcd", 200)
def gcd(a: Vector, b: Vector) -> Vector:
    def step(x: Vector, y: Vector) -> tuple[Vector, Vector]:
        return select(y.equals(0), x, y), _truncating_divmod(x, y)[1]

    divisor, _ = iterate([abs(a).unsigned, abs(b).unsigned], lambda x, y: y.differs(0), step)
    return a.wrap(divisor.value)


@op("lcm", 220)
def lcm(a: Vector, b: Vector) -> Vector:
    quotient, _ = _truncating_divmod(abs(a).unsigned, gcd(a, b).unsigned)
    return abs(b) * quotient
