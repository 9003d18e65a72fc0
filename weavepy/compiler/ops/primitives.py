"""Steps that the math functions share, each in an AVX-512 form and a portable one.

AVX-512 instructions are always issued at their full width, on padded or split operands, so that a
result does not depend on the number of lanes.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from weavepy.compiler.llvm.builder import Builder, Value
from weavepy.compiler.ops.vector import Vector, fma, select

_CURRENT_ROUNDING = Value("4", "i32")
# vgetmant: into [0.75, 1.5), and NaN for a negative number.
_MANTISSA_AROUND_ONE = Value(str(0b1011), "i32")
# vfixupimm: a nibble for each class, from the top: positive, negative, +inf, -inf, one, zero and
# two kinds of NaN. 0 keeps the result, 3 gives NaN, 4 gives -inf and 5 gives +inf.
_LOGARITHM_EDGES = 0x03530433


def has_avx512(x: Vector) -> bool:
    return x.b.target.name == "avx512"


def _avx512(name: str, x: Vector, *operands: Vector | Value | None) -> Vector:
    """Call an AVX-512 intrinsic whose result is like `x`; '{}' in its name becomes ps or pd.

    A Vector is cut into registers, a Value is passed as it is, and None is a full write mask.
    """
    b, lanes = x.b, x.value.lanes
    native = 512 // x.width
    name = "llvm.x86.avx512." + name.format(x.pick("ps", "pd")) + ".512"
    parts = []
    for start in range(0, lanes, native):
        arguments = [_register(b, operand, start, native) for operand in operands]
        parts.append(b.call(name, arguments, x.value.type, native))
    if lanes < native:
        return x.wrap(b.shuffle(parts[0], None, range(lanes)))
    return x.wrap(b.concatenate(parts))


def _register(b: Builder, operand: Vector | Value | None, start: int, native: int) -> Value:
    if operand is None:
        return Value("-1", f"i{native}")
    if isinstance(operand, Value):
        return operand
    value, number = operand.value, operand.number
    if number is not None:
        value = b.constant(number, value.type, native)
    elif value.lanes == 1:
        value = b.splat(value, native)
    elif value.lanes != native:
        # Padding repeats the lanes: leftovers of other work could be slow subnormals.
        value = b.shuffle(value, None, [(start + lane) % value.lanes for lane in range(native)])
    return b.reinterpret(value, f"i{native}") if operand.is_bool else value


def look_up(table: Sequence[float], index: Vector, like: Vector) -> Vector:
    """table[index % len(table)], for a table that fills one or two AVX-512 registers."""
    b, type, native = like.b, like.value.type, 512 // like.width
    low = b.vector(table[:native], type)
    if len(table) == native:
        return _avx512("permvar." + like.pick("sf", "df"), like, low, index)
    return _avx512("vpermi2var.{}", like, low, index, b.vector(table[native:], type))


def rounding_shift(x: Vector, step: float = 1.0) -> float:
    """Adding this to a moderate number rounds it to a multiple of `step`, a power of two.

    The low bits of the sum then hold that multiple as a two's-complement integer.
    """
    return 1.5 * 2.0**x.mantissa_bits * step


def power_of_two(n: Vector) -> Vector:
    """2**n for a whole number n in the range of normal exponents."""
    if has_avx512(n):
        return scale(n.like(1), n)
    return _low_bits_as_exponent(n + (rounding_shift(n) + n.bias))


def _low_bits_as_exponent(shifted: Vector) -> Vector:
    return shifted.from_bits(shifted.bits << shifted.mantissa_bits)


def scale(x: Vector, n: Vector, keep: Vector | None = None) -> Vector:
    """x * 2**n for x near 1 and a whole number n, up to twice the range of exponents.

    Lanes outside `keep` become zero without underflowing, which is slow on many CPUs. With AVX-512
    x and n may be anything, and n is rounded down.
    """
    if has_avx512(x):
        return _avx512("mask.scalef.{}", x, x, n, x.like(0), keep, _CURRENT_ROUNDING)
    shift = rounding_shift(n) + n.bias
    first = fma(n, 0.5, shift)
    second = _low_bits_as_exponent((n - (first - shift)) + shift)
    result = x * _low_bits_as_exponent(first)
    if keep is None:
        return result * second
    return select(keep, result * select(keep, second, 0), 0)


def exponent(x: Vector) -> Vector:
    """floor(log2(|x|)) as a float, with AVX-512 only."""
    return _avx512("mask.getexp.{}", x, x, x.like(0), None, _CURRENT_ROUNDING)


def small_integer_to_float(n: Vector, like: Vector) -> Vector:
    """An integer as wide as `like` and below 2**22 in size, converted."""
    if not like.is_double:
        return n.to_float(like.dtype)
    # Before AVX-512 there is no vector instruction for 64-bit integers.
    shift = like.like(rounding_shift(like))
    return like.from_bits(n + shift.bits) - shift


def normalise(x: Vector) -> tuple[Vector, Vector]:
    """A normal number and k, with x = number * 2**-k. x is positive."""
    subnormal = x < 2.0 ** (1 - x.bias)
    return x * select(subnormal, x.like(2.0**x.width), 1), select(subnormal, x.like(x.width), 0)


def split_around_one(x: Vector) -> tuple[Vector, Vector]:
    """m in [0.75, 1.5) and a whole e, with x = m * 2**e, for a positive and finite x."""
    if has_avx512(x):
        zero = x.like(0)
        m = _avx512("mask.getmant.{}", x, x, _MANTISSA_AROUND_ONE, zero, None, _CURRENT_ROUNDING)
        return m, exponent(x) - exponent(m)
    normal, lift = normalise(x)
    field, e = exponent_around_one(normal)
    return x.from_bits(normal.bits - field), e - lift


def exponent_around_one(x: Vector) -> tuple[Vector, Vector]:
    """The e of `split_around_one` for a normal x: in the exponent field, and as a float."""
    one = x.like(1).bits
    biased = (x.bits + (one - x.like(0.75).bits)).unsigned >> x.mantissa_bits
    signed = biased.wrap(biased.value, one.dtype)
    return (signed << x.mantissa_bits) - one, small_integer_to_float(signed - x.bias, x)


def with_logarithm_edges(result: Vector, x: Vector) -> Vector:
    """`result` where x is positive and finite; elsewhere the logarithm of x."""
    if has_avx512(x):
        table, quiet = x.bits.like(_LOGARITHM_EDGES), Value("0", "i32")
        return _avx512("mask.fixupimm.{}", x, result, x, table, quiet, None, _CURRENT_ROUNDING)
    edge = select(x.equals(0), -math.inf, select(x < 0, math.nan, x))
    return select((x > 0) & (x < math.inf), result, edge)


def exact_product(a: Vector, b: Vector | float) -> tuple[Vector, Vector]:
    """The rounded product and its rounding error."""
    b = a.like(b)
    product = a * b
    if a.b.target.has_fma:
        return product, fma(a, b, -product)
    (a_high, a_low), (b_high, b_low) = _halves(a), _halves(b)
    return product, (
        ((a_high * b_high - product) + a_high * b_low) + a_low * b_high
    ) + a_low * b_low


def _halves(x: Vector) -> tuple[Vector, Vector]:
    """Veltkamp's split into two numbers whose products with one another are exact."""
    spread = x * x.pick(2.0**12 + 1, 2.0**27 + 1)
    high = spread - (spread - x)
    return high, x - high


def exact_sum(large: Vector, small: Vector) -> tuple[Vector, Vector]:
    """The rounded sum and its rounding error. `large` is zero or has the larger exponent."""
    total = large + small
    return total, (large - total) + small


def remainder_of_product(total: Vector, a: Vector, b: Vector) -> Vector:
    """total - a * b with one rounding, where the two nearly cancel."""
    if a.b.target.has_fma:
        return fma(-a, b, total)
    product, error = exact_product(a, b)
    return (total - product) - error
