"""IR values with operators, so that lowerings read as formulas.

Every operator is one IEEE or two's-complement instruction; nothing is reassociated or contracted.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import TypeVar

import numpy as np

from weavepy.compiler.dtypes import BOOL, FLOAT64, INT32, INT64, DType, row
from weavepy.compiler.llvm.builder import FLOAT_TYPES, Builder, Value

T = TypeVar("T")

# Beyond this many terms, one chain of multiply-adds leaves the pipelines idle.
_LONGEST_CHAIN = 10


@cache
def register_type(dtype: DType) -> str:
    """The IR type in which a dtype is computed."""
    held = row(dtype).computed_in
    types = {"?": "i1", "f": "float", "d": "double", "F": "c64", "D": "c128"}
    return types.get(held.char, f"i{8 * held.itemsize}")


class Vector:
    """Lanes of one dtype. A Python number beside it stands for a constant of that dtype."""

    __slots__ = ("b", "dtype", "value")

    def __init__(self, b: Builder, value: Value, dtype: DType) -> None:
        self.b = b
        self.value = value
        self.dtype = dtype

    # What it is

    @property
    def is_float(self) -> bool:
        return self.value.type in FLOAT_TYPES

    @property
    def is_signed(self) -> bool:
        return self.dtype.kind == "i"

    @property
    def is_bool(self) -> bool:
        return self.dtype.kind == "b"

    @property
    def is_double(self) -> bool:
        return self.value.type == "double"

    @property
    def width(self) -> int:
        """The bits of a lane in a register."""
        return self.pick(32, 64) if self.is_float else 8 * self.dtype.itemsize

    @property
    def mantissa_bits(self) -> int:
        return self.pick(23, 52)

    @property
    def bias(self) -> int:
        return self.pick(127, 1023)

    @property
    def number(self) -> float | None:
        """The value of every lane, if it is known while compiling."""
        number = self.b.known(self.value)
        if number is None or self.is_float:
            return number
        if self.is_bool:
            return int(bool(number))
        lowest = -(1 << (self.width - 1)) if self.is_signed else 0
        return (int(number) - lowest) % (1 << self.width) + lowest

    def pick(self, single: T, double: T) -> T:
        """One of two things, by precision."""
        return double if self.is_double else single

    # Making more

    def wrap(self, value: Value, dtype: DType | None = None) -> Vector:
        return Vector(self.b, value, self.dtype if dtype is None else dtype)

    def like(self, other: Vector | float) -> Vector:
        """`other` itself, or that number in lanes like these."""
        return other if isinstance(other, Vector) else self.wrap(self.b.like(other, self.value))

    def constant(self, number: float, dtype: DType) -> Vector:
        return self.wrap(self.b.constant(number, register_type(dtype), self.value.lanes), dtype)

    def binary(self, opcode: str, other: Vector | float) -> Vector:
        return self.wrap(self.b.binary(opcode, self.value, self.like(other).value))

    def compare(self, predicate: str, other: Vector | float) -> Vector:
        return self.wrap(self.b.compare(predicate, self.value, self.like(other).value), BOOL)

    def intrinsic(self, name: str, *others: Vector | float) -> Vector:
        values = (self.like(other).value for other in others)
        return self.wrap(self.b.intrinsic(name, self.value, *values))

    def convert(self, opcode: str, dtype: DType) -> Vector:
        return self.wrap(self.b.convert(opcode, self.value, register_type(dtype)), dtype)

    def resize(self, dtype: DType) -> Vector:
        """Float to float, or integer to integer as C does it."""
        wider = dtype.itemsize > self.dtype.itemsize or self.is_bool
        if self.is_float:
            return self.convert("fpext" if wider else "fptrunc", dtype)
        return self.convert(("sext" if self.is_signed else "zext") if wider else "trunc", dtype)

    def to_float(self, dtype: DType) -> Vector:
        return self.convert("sitofp" if self.is_signed else "uitofp", dtype)

    @property
    def bits(self) -> Vector:
        """A float's bits as a signed integer."""
        return self.convert("bitcast", self.pick(INT32, INT64))

    @property
    def unsigned(self) -> Vector:
        return self.wrap(self.value, np.dtype(f"u{self.dtype.itemsize}"))

    def from_bits(self, bits: Vector) -> Vector:
        """The float like this one that has `bits`."""
        return bits.convert("bitcast", self.dtype)

    # Operators

    def __add__(self, other: Vector | float) -> Vector:
        return self.binary("fadd" if self.is_float else "add", other)

    def __sub__(self, other: Vector | float) -> Vector:
        return self.binary("fsub" if self.is_float else "sub", other)

    def __mul__(self, other: Vector | float) -> Vector:
        return self.binary("fmul" if self.is_float else "mul", other)

    def __truediv__(self, other: Vector | float) -> Vector:
        return self.binary("fdiv", other)

    __radd__ = __add__
    __rmul__ = __mul__

    def __rsub__(self, other: float) -> Vector:
        return self.like(other) - self

    def __rtruediv__(self, other: float) -> Vector:
        return self.like(other) / self

    def __neg__(self) -> Vector:
        if not self.is_float:
            return 0 - self
        return self.wrap(self.b.emit(f"fneg {self.value.typed}", self.value.type, self.value.lanes))

    def __abs__(self) -> Vector:
        if self.is_float:
            return self.intrinsic("fabs")
        return self.intrinsic("smax", -self) if self.is_signed else self

    def __and__(self, other: Vector | int) -> Vector:
        return self.binary("and", other)

    def __or__(self, other: Vector | int) -> Vector:
        return self.binary("or", other)

    def __xor__(self, other: Vector | int) -> Vector:
        return self.binary("xor", other)

    def __invert__(self) -> Vector:
        return self ^ -1

    def __lshift__(self, other: Vector | int) -> Vector:
        return self.binary("shl", other)

    def __rshift__(self, other: Vector | int) -> Vector:
        return self.binary("ashr" if self.is_signed else "lshr", other)

    def _ordered(self, relation: str, other: Vector | float) -> Vector:
        order = "o" if self.is_float else "s" if self.is_signed else "u"
        return self.compare(order + relation, other)

    def __lt__(self, other: Vector | float) -> Vector:
        return self._ordered("lt", other)

    def __le__(self, other: Vector | float) -> Vector:
        return self._ordered("le", other)

    def __gt__(self, other: Vector | float) -> Vector:
        return self._ordered("gt", other)

    def __ge__(self, other: Vector | float) -> Vector:
        return self._ordered("ge", other)

    def equals(self, other: Vector | float) -> Vector:
        return self.compare("oeq" if self.is_float else "eq", other)

    def differs(self, other: Vector | float) -> Vector:
        return self.compare("une" if self.is_float else "ne", other)

    @property
    def truth(self) -> Vector:
        return self if self.is_bool else self.differs(0)

    def __bool__(self) -> bool:
        raise TypeError("lanes have no truth value while compiling: use select")

    # Floats

    def is_nan(self) -> Vector:
        return self.compare("uno", 0)

    def is_infinite(self) -> Vector:
        return abs(self).equals(math.inf)

    def has_sign(self) -> Vector:
        return self.bits < 0

    def at_most(self, limit: Vector | float) -> Vector:
        """The smaller of the two; these lanes if either is NaN. One instruction on x86."""
        return select(self.like(limit) < self, limit, self)

    def at_least(self, limit: Vector | float) -> Vector:
        """The larger of the two; these lanes if either is NaN. One instruction on x86."""
        return select(self.like(limit) > self, limit, self)

    def with_sign_of(self, other: Vector) -> Vector:
        return self.intrinsic("copysign", other)

    def flip_sign(self, bits: Vector) -> Vector:
        """Negated where the top bit of `bits` is set."""
        return self.from_bits(self.bits ^ (bits & (1 << (self.width - 1))))

    def sqrt(self) -> Vector:
        return self.intrinsic("sqrt")

    def replace_rarely(self, condition: Vector, make: Callable[[], Vector]) -> Vector:
        """`select(condition, make(), self)`, with that code skipped when no lane needs it."""

        def patched() -> Value:
            return select(condition, make(), self).value

        return self.wrap(self.b.replace_when(condition.value, self.value, patched, unlikely=True))


def select(condition: Vector, yes: Vector | float, no: Vector | float) -> Vector:
    model = yes if isinstance(yes, Vector) else no
    assert isinstance(model, Vector)
    return model.wrap(model.b.select(condition.value, model.like(yes).value, model.like(no).value))


def fma(a: Vector, b: Vector | float, c: Vector | float) -> Vector:
    """a * b + c, rounded once where the target can."""
    return a.wrap(a.b.multiply_add(a.value, a.like(b).value, a.like(c).value))


def polynomial(x: Vector, coefficients: Sequence[Vector | float]) -> Vector:
    """The sum of coefficients[k] * x**k."""
    if len(coefficients) > _LONGEST_CHAIN:
        # Two chains in x * x. The leading terms, which decide the rounding error, stay in one.
        head, tail = coefficients[:2], coefficients[2:]
        square = x * x
        coefficients = [*head, fma(_horner(square, tail[1::2]), x, _horner(square, tail[::2]))]
    return _horner(x, coefficients)


def _horner(x: Vector, coefficients: Sequence[Vector | float]) -> Vector:
    total = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = fma(total, x, coefficient)
    return total


def iterate(
    state: Sequence[Vector],
    unfinished: Callable[..., Vector],
    step: Callable[..., Sequence[Vector]],
) -> list[Vector]:
    """Apply `step` to the state, at least once, and again while any lane is `unfinished`."""
    b = state[0].b
    slots = [b.variable(part.value) for part in state]
    name = b.fresh("repeat")
    b.statement(f"br label %{name}")
    b.label(name)
    pairs = zip(slots, state, strict=True)
    after = step(*(x.wrap(b.load(slot, x.value.type, x.value.lanes)) for slot, x in pairs))
    for slot, part in zip(slots, after, strict=True):
        b.store(slot, part.value)
    b.statement(f"br {b.any(unfinished(*after).value).typed}, label %{name}, label %{name}.end")
    b.label(f"{name}.end")
    return list(after)


def libm(name: str, *operands: Vector) -> Vector:
    """The C library's double-precision function, called for one lane after another."""
    first = operands[0]
    b, lanes = first.b, first.value.lanes
    slots = [b.variable(operand.resize(FLOAT64).value) for operand in operands]
    with b.loop(0, 8 * lanes, 8) as at:
        arguments = [b.load(b.offset(slot, at), "double") for slot in slots]
        b.store(b.offset(slots[0], at), b.call(name, arguments, "double"))
    return first.wrap(b.load(slots[0], "double", lanes), FLOAT64).resize(first.dtype)
