"""What a formula can compute: each operation's value, and bounds on it."""

import enum
import math
import operator
import struct
from collections.abc import Callable
from typing import Any

Bounds = tuple[Any, Any]

ANY_INT: Bounds = (-(2**63), 2**63 - 1)
ANY_FLOAT: Bounds = (-math.inf, math.inf)  # or NaN
LARGEST_EXACT_INT = 2**53


class Op(enum.IntEnum):
    """In the order of `operation` in csrc/program/formula.c. A truth value is 0 or 1."""

    WITHIN = 0  # a guard: the second operand <= the first <= the third
    DIFFERS = enum.auto()  # a guard
    # To an int
    ADD = enum.auto()
    MULTIPLY = enum.auto()
    FLOOR_DIVIDE = enum.auto()
    REMAINDER = enum.auto()
    MINIMUM = enum.auto()
    MAXIMUM = enum.auto()
    LESS = enum.auto()
    FLOAT_LESS = enum.auto()
    FLOAT_EQUAL = enum.auto()
    FLOOR = enum.auto()
    FLOAT32_BITS = enum.auto()
    # To either
    SELECT = enum.auto()
    # To a float
    FLOAT = enum.auto()
    FLOAT_ADD = enum.auto()
    FLOAT_SUBTRACT = enum.auto()
    FLOAT_MULTIPLY = enum.auto()
    FLOAT_DIVIDE = enum.auto()
    SQRT = enum.auto()
    POWER = enum.auto()  # From here on, nothing is assumed of a result.
    LOG = enum.auto()
    EXP = enum.auto()
    SIN = enum.auto()
    COS = enum.auto()
    FLOAT_REMAINDER = enum.auto()
    ROUND_TO_FLOAT32 = enum.auto()


VALUES: dict[Op, Callable[..., Any]] = {
    Op.ADD: operator.add,
    Op.MULTIPLY: operator.mul,
    Op.FLOOR_DIVIDE: operator.floordiv,
    Op.REMAINDER: operator.mod,
    Op.MINIMUM: min,
    Op.MAXIMUM: max,
    Op.LESS: lambda a, b: int(a < b),
    Op.FLOAT_LESS: lambda a, b: int(a < b),
    Op.FLOAT_EQUAL: lambda a, b: int(a == b),
    Op.FLOOR: math.floor,
    Op.FLOAT32_BITS: lambda x: int.from_bytes(struct.pack("<f", x), "little"),
    Op.SELECT: lambda condition, a, b: a if condition else b,
    Op.FLOAT: float,
    Op.FLOAT_ADD: operator.add,
    Op.FLOAT_SUBTRACT: operator.sub,
    Op.FLOAT_MULTIPLY: operator.mul,
    Op.FLOAT_DIVIDE: operator.truediv,
    Op.SQRT: math.sqrt,
    Op.POWER: math.pow,
    Op.LOG: math.log,
    Op.EXP: math.exp,
    Op.SIN: math.sin,
    Op.COS: math.cos,
    Op.FLOAT_REMAINDER: operator.mod,
    Op.ROUND_TO_FLOAT32: lambda x: struct.unpack("<f", struct.pack("<f", x))[0],
}

_NOT_MONOTONIC = (Op.FLOAT_EQUAL, Op.FLOAT32_BITS)


def bounds_of(op: Op, is_float: bool, operands: list[Bounds]) -> Bounds:
    """Most operations are monotonic in each operand, rounding included, so corners bound them."""
    unknown = ANY_FLOAT if is_float else (0, 1) if Op.LESS <= op <= Op.FLOAT_EQUAL else ANY_INT
    if op in _NOT_MONOTONIC or op >= Op.POWER or ANY_FLOAT in operands:
        return unknown
    low, high = operands[-1]
    if op is Op.SELECT:
        return min(operands[1][0], low), max(operands[1][1], high)
    if op is Op.REMAINDER:
        first = operands[0]
        return (0, min(high - 1, first[1]) if first[0] >= 0 else high - 1) if low > 0 else unknown
    if op in (Op.FLOOR_DIVIDE, Op.FLOAT_DIVIDE) and low <= 0 <= high:
        return unknown
    if op is Op.SQRT and low < 0:
        return unknown
    value = VALUES[op]
    if len(operands) == 1:
        corners = [value(low), value(high)]
    else:
        corners = [value(a, b) for a in operands[0] for b in (low, high)]
    if is_float and not all(map(math.isfinite, corners)):
        return unknown
    return min(corners), max(corners)
