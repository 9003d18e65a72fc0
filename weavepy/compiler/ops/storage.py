"""How each dtype is held in memory and in registers, and the conversions between the two."""

import math
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

from weavepy.compiler.dtypes import FLOAT32, INT32, UINT8, UINT16, UINT32, DType, row
from weavepy.compiler.llvm.builder import Builder, Value
from weavepy.compiler.ops.vector import Vector, register_type, select

_HALF_MAX = 65504.0
_HALF_TINY = 2.0**-14
_HALF_INFINITY = 0x7C00
# float32 has 13 more bits of mantissa than float16, and its exponent bias is 112 larger.
_EXTRA_BITS = 13
_REBIAS = 112 << 23


@cache
def memory_type(dtype: DType) -> str:
    """The IR type that is loaded and stored."""
    return register_type(row(dtype).stored_as)


def from_memory(b: Builder, value: Value, dtype: DType) -> Value:
    codec = _CODECS.get(dtype.type.__name__)
    return codec.decode(Vector(b, value, row(dtype).stored_as)).value if codec else value


def to_memory(b: Builder, value: Value, dtype: DType) -> Value:
    codec = _CODECS.get(dtype.type.__name__)
    return codec.encode(Vector(b, value, row(dtype).computed_in)).value if codec else value


def rounded_to(x: Vector, dtype: DType) -> Vector:
    """The nearest value of a narrow float, in the register that it is computed in."""
    return _CODECS[dtype.type.__name__].round(x).resize(dtype)


def _round_half(x: Vector) -> Vector:
    if x.b.target.has("f16c") and not x.is_double:
        return x.wrap(x.b.convert("fpext", _to_half(x), "float"))
    size = abs(x)
    binade = x.from_bits(size.bits & x.like(math.inf).bits).at_least(_HALF_TINY).at_most(2.0**16)
    # Adding a number whose last place is float16's makes the hardware do the rounding.
    shift = binade * 2.0 ** (x.mantissa_bits - 10)
    rounded = (size + shift) - shift
    return select(rounded > _HALF_MAX, math.inf, rounded).with_sign_of(x)


def _to_half(x: Vector) -> Value:
    # Without the fence LLVM merges this with a truncation from double, into a call of a routine
    # that is slow and that the process may lack.
    return x.b.convert("fptrunc", x.intrinsic("arithmetic.fence").value, "half")


def _decode_half(bits: Vector) -> Vector:
    if bits.b.target.has("f16c"):
        return bits.wrap(bits.b.convert("bitcast", bits.value, "half")).convert("fpext", FLOAT32)
    bits = bits.resize(INT32)
    size = bits & 0x7FFF
    normal = (size << _EXTRA_BITS) + _REBIAS
    widened = select(size >= _HALF_INFINITY, normal + _REBIAS, normal).convert("bitcast", FLOAT32)
    return select(size < 0x400, size.to_float(FLOAT32) * 2.0**-24, widened).flip_sign(bits << 16)


def _encode_half(x: Vector) -> Vector:
    if x.b.target.has("f16c"):
        return x.wrap(_to_half(x)).convert("bitcast", UINT16)
    x = _round_half(x)
    size = abs(x)
    normal = (size.bits - _REBIAS) >> _EXTRA_BITS
    subnormal = (size + 0.5).bits - x.like(0.5).bits
    bits = select(size < _HALF_TINY, subnormal, select(size > _HALF_MAX, _HALF_INFINITY, normal))
    bits = select(x.is_nan(), _HALF_INFINITY | 0x200, bits) | ((x.bits >> 16) & 0x8000)
    return bits.resize(UINT16)


def _decode_bfloat16(bits: Vector) -> Vector:
    return (bits.resize(UINT32) << 16).convert("bitcast", FLOAT32)


def _encode_bfloat16(x: Vector) -> Vector:
    return (x.bits >> 16).resize(UINT16)


def _round_bfloat16(x: Vector) -> Vector:
    """By way of float32, as in ml_dtypes and PyTorch. The CPU's instruction drops subnormals."""
    x = x.resize(FLOAT32)
    bits = select(x.is_nan(), x.bits | 0x400000, x.bits + 0x7FFF + ((x.bits >> 16) & 1))
    return x.from_bits(bits & -0x10000)


class _Codec(NamedTuple):
    """The arithmetic of a dtype that is stored as one dtype and computed in another."""

    decode: Callable[[Vector], Vector]  # from `stored_as` to `computed_in`
    encode: Callable[[Vector], Vector]  # and back
    round: Callable[[Vector], Vector] = lambda x: x  # a float32 or a float64, to the nearest


_CODECS = {
    "bool": _Codec(lambda x: x.differs(0), lambda x: x.resize(UINT8)),
    "float16": _Codec(_decode_half, _encode_half, _round_half),
    "bfloat16": _Codec(_decode_bfloat16, _encode_bfloat16, _round_bfloat16),
}
