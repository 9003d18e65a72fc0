"""Python's own arithmetic on run-time Python floats."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from weavepy.compiler import graph
from weavepy.compiler.graph import Node, elementwise
from weavepy.compiler.trace.constants import check, is_constant, uniform_value
from weavepy.compiler.trace.power import power
from weavepy.compiler.trace.tracer import Tracer
from weavepy.compiler.trace.ufuncs import COMPARISONS, compare

_ON_FLOATS: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "floor_divide": operator.floordiv,
    "remainder": operator.mod,
    "power": operator.pow,
    "negative": operator.neg,
    "positive": operator.pos,
    "absolute": operator.abs,
    **COMPARISONS,
}
_ON_VALUES: dict[str, Callable[..., Any]] = {
    **_ON_FLOATS,
    "divmod": divmod,
    "matmul": operator.matmul,
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
    "left_shift": operator.lshift,
    "right_shift": operator.rshift,
    "invert": operator.invert,
}


def is_python_number(value: Any) -> bool:
    return value.weak if type(value) is Tracer else type(value) in (bool, int, float)


def python_operator(name: str, operands: Sequence[Any]) -> Any:
    """An operator whose operands are all Python numbers, some of them traced."""
    traced = [x for x in operands if isinstance(x, Tracer)]
    on_floats = name in _ON_FLOATS and all(x.dtype.kind == "f" for x in traced)
    if not on_floats or all(is_constant(x.node) for x in traced):
        return _ON_VALUES[name](*map(_value, operands))
    nodes = [x.node if isinstance(x, Tracer) else graph.constant(x, np.float64) for x in operands]
    if name in COMPARISONS:
        return Tracer(compare(name, *nodes), weak=True)
    if name == "power":
        return Tracer(_power(*nodes), weak=True)
    if name in ("divide", "floor_divide", "remainder"):
        check(compare("equal", nodes[1], 0), ZeroDivisionError, "float division by zero")
    return Tracer(elementwise(name, *nodes), weak=True)


def _value(number: Any) -> Any:
    if not isinstance(number, Tracer):
        return number
    return float(number) if number.dtype.kind == "f" else bool(number)


def _power(base: Node, exponent: Node) -> Node:
    """Where NumPy gives inf or NaN for finite operands, Python raises or turns complex."""
    result = power(base, exponent)
    known = uniform_value(exponent)
    finite = _both(_test("isfinite", base), _test("isfinite", exponent))
    zero = compare("equal", base, 0)
    if known is None or known < 0:
        failed = _both(finite, _both(zero, compare("less", exponent, 0)))
        check(failed, ZeroDivisionError, "0.0 cannot be raised to a negative power")
    if known is None or not known.is_integer():
        message = "a negative Python float to a fractional power is complex, which cannot be fused"
        check(_both(finite, _test("isnan", result)), ValueError, message)
    if known is None or not 0 <= known <= 1:
        failed = _both(_both(finite, _test("logical_not", zero)), _test("isinf", result))
        check(failed, OverflowError, "the power of a Python float is out of range")
    return result


def _test(name: str, node: Node) -> Node:
    return elementwise(name, node, dtype=bool)


def _both(first: Node, second: Node) -> Node:
    return elementwise("logical_and", first, second)
