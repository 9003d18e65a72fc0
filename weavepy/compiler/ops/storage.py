"""How each dtype is held in memory and in registers, and the conversions between the two."""

from __future__ import annotations

import math

from weavepy.compiler.llvm import Builder, Value
from weavepy.compiler.ops.vector import (
    FLOAT16,
    FLOAT32,
    INT32,
    UINT16,
    DType,
    Vector,
    register_type,
    select,
)

__all__ = ["from_memory", "memory_type", "register_type", "round_to_half", "to_memory"]

_HALF_MAX = 65504.0
_HALF_TINY = 2.0**-14
_HALF_INFINITY = 0x7C00
# float32 has 13 more bits of mantissa than float16, and its exponent bias is 112 larger.
_EXTRA_BITS = 13
_REBIAS = 112 << 23


def memory_type(dtype: DType) -> str:
    """The IR type that is loaded and stored: i8 for bool, and i16 for float16."""
    if dtype.kind == "b":
        return "i8"
    return "i16" if dtype == FLOAT16 else register_type(dtype)


def from_memory(b: Builder, value: Value, dtype: DType) -> Value:
    if dtype.kind == "b":
        return b.compare("ne", value, 0)
    if dtype != FLOAT16:
        return value
    if b.target.has("f16c"):
        return b.convert("fpext", b.convert("bitcast", value, "half"), "float")
    return _decode_half(Vector(b, value, UINT16).resize(INT32)).value


def to_memory(b: Builder, value: Value, dtype: DType) -> Value:
    if dtype.kind == "b":
        return b.convert("zext", value, "i8")
    if dtype != FLOAT16:
        return value
    if b.target.has("f16c"):
        return b.convert("bitcast", _to_half(b, value), "i16")
    return _encode_half(round_to_half(Vector(b, value, FLOAT32))).resize(UINT16).value


def round_to_half(x: Vector) -> Vector:
    """The float16 nearest to a float32 or a float64, rounded once, in a float32 register."""
    b = x.b
    if b.target.has("f16c") and not x.is_double:
        return x.wrap(b.convert("fpext", _to_half(b, x.value), "float"), FLOAT16)
    size = abs(x)
    binade = x.from_bits(size.bits & x.like(math.inf).bits).at_least(_HALF_TINY).at_most(2.0**16)
    # Adding a number whose last place is float16's makes the hardware do the rounding.
    shift = binade * 2.0 ** (x.mantissa_bits - 10)
    rounded = (size + shift) - shift
    return select(rounded > _HALF_MAX, math.inf, rounded).with_sign_of(x).resize(FLOAT16)


def _to_half(b: Builder, value: Value) -> Value:
    # Without the fence LLVM merges this with a truncation from double, into a call of a routine
    # that is slow and that the process may lack.
    return b.convert("fptrunc", b.intrinsic("arithmetic.fence", value), "half")


def _decode_half(bits: Vector) -> Vector:
    size = bits & 0x7FFF
    normal = (size << _EXTRA_BITS) + _REBIAS
    widened = select(size >= _HALF_INFINITY, normal + _REBIAS, normal).convert("bitcast", FLOAT32)
    return select(size < 0x400, size.to_float(FLOAT32) * 2.0**-24, widened).flip_sign(bits << 16)


def _encode_half(x: Vector) -> Vector:
    """The bits of a value that is a float16 already."""
    size = abs(x)
    normal = (size.bits - _REBIAS) >> _EXTRA_BITS
    subnormal = (size + 0.5).bits - x.like(0.5).bits
    bits = select(size < _HALF_TINY, subnormal, select(size > _HALF_MAX, _HALF_INFINITY, normal))
    return select(x.is_nan(), _HALF_INFINITY | 0x200, bits) | ((x.bits >> 16) & 0x8000)
