"""Python's own arithmetic on Python numbers whose values are known only at run time."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from weavepy.compiler import dtypes, graph
from weavepy.compiler.graph import Node, elementwise
from weavepy.compiler.ops import Term
from weavepy.compiler.symbolic import type_of
from weavepy.compiler.trace.constants import check, depends_on_arrays, is_constant, uniform_value
from weavepy.compiler.trace.errors import unsupported
from weavepy.compiler.trace.power import power
from weavepy.compiler.trace.tracer import Tracer, python_number, require_int64
from weavepy.compiler.trace.ufuncs import COMPARISONS, compare

_MAY_GROW = ("add", "subtract", "multiply", "power", "negative", "absolute", "floor_divide")
_ARITHMETIC = (*_MAY_GROW, "divide", "remainder", "positive", *COMPARISONS)
_ON_COMPLEX = (
    *("add", "subtract", "multiply", "divide", "power", "negative", "positive"),
    *("absolute", "conjugate", "equal", "not_equal"),
)
_BITWISE = ("bitwise_and", "bitwise_or", "bitwise_xor", "invert")
_OPERATORS: dict[str, Callable[..., Any]] = {
    **COMPARISONS,
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "floor_divide": operator.floordiv,
    "remainder": operator.mod,
    "power": operator.pow,
    "negative": operator.neg,
    "positive": operator.pos,
    "absolute": abs,
    "conjugate": complex.conjugate,
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
    "invert": operator.invert,
    "left_shift": operator.lshift,
    "right_shift": operator.rshift,
}


def is_python_number(value: Any) -> bool:
    return value.weak if type(value) is Tracer else type_of(value) in (bool, int, float, complex)


def python_int(node: Node, rounding: str = "trunc") -> Tracer:
    """What int() makes of one element; or math.floor, math.ceil or round, by their op."""
    if dtypes.is_float(node.dtype):
        node = elementwise(rounding, graph.cast(node, np.float64))
        check(Term(node).test("isnan").node, ValueError, "cannot convert float NaN to integer")
        _require_small(node)
    return python_number(node if node.dtype.kind == "u" else graph.cast(node, np.int64))


def python_operator(name: str, operands: Sequence[Any]) -> Any:
    """An operator whose operands are all Python numbers, some of them traced."""
    if name == "matmul":
        return NotImplemented
    if name == "divmod":
        return tuple(python_operator(part, operands) for part in ("floor_divide", "remainder"))
    traced = [x for x in operands if isinstance(x, Tracer)]
    kinds = {x.dtype.kind if isinstance(x, Tracer) else np.dtype(type_of(x)).kind for x in operands}
    if all(dtypes.is_inexact(x.dtype) for x in traced):
        at_run_time = not all(is_constant(x.node) for x in traced)
    else:  # Ints tend to become sizes, so they are real ones wherever that is possible.
        at_run_time = any(depends_on_arrays(x.node) for x in traced)
    is_inverse = name == "power" and type_of(operands[1]) is int and operands[1] < 0
    dtype: Any = np.float64 if "f" in kinds or name == "divide" or is_inverse else np.int64
    is_traced = name in _ARITHMETIC or (name in _BITWISE and "f" not in kinds)
    if "c" in kinds:
        dtype, is_traced = np.complex128, name in _ON_COMPLEX
    if not (at_run_time and is_traced):
        return _OPERATORS[name](*map(_value, operands))
    if kinds == {"b"} and name.startswith("bitwise"):
        dtype = np.bool_
    if dtype is np.int64 and any(type(x) is int and abs(x) >= 2**63 for x in operands):
        raise unsupported("An int beyond 64 bits, beside one that is computed from arrays,")
    nodes = [
        graph.cast(x.node, dtype) if isinstance(x, Tracer) else graph.constant(x, dtype)
        for x in operands
    ]
    return Tracer(_compute(name, nodes), weak=True)


def _compute(name: str, nodes: list[Node]) -> Node:
    if name in COMPARISONS:
        return compare(name, *nodes)
    if name in ("divide", "floor_divide", "remainder"):
        check(compare("equal", nodes[1], 0), ZeroDivisionError, "division by zero")
    if nodes[0].dtype.kind == "i" and name in _MAY_GROW:
        _require_small(elementwise(name, *(graph.cast(x, np.float64) for x in nodes)))
    if dtypes.is_complex(nodes[0].dtype) and name in ("power", "absolute"):
        return _complex_in_range(name, *map(Term, nodes))
    if name == "power":
        return (_float_power if dtypes.is_float(nodes[0].dtype) else power)(*nodes)
    return elementwise(name, *nodes)


def _complex_in_range(name: str, z: Term, *exponent: Term) -> Node:
    """Where NumPy gives inf or NaN, Python raises."""
    if name == "absolute":
        result = z.real.apply("hypot", z.imag)
        failed = result.test("isinf") & z.test("isfinite")
    else:
        (p,) = exponent
        failed = z.equals(0) & ((p.real < 0) | p.imag.test("not_equal", 0))
        check(failed.node, ZeroDivisionError, "zero to a negative or complex power")
        result = Term(power(z.node, p.node))
        failed = result.test("isinf")
    check(failed.node, OverflowError, "a Python complex number is out of range")
    return result.node


def _require_small(node: Node) -> None:
    # A little below 2**63, because `node` may be a rounded estimate.
    require_int64(Term(node).apply("absolute") > 2.0**63 - 2.0**14)


def _value(number: Any) -> Any:
    if not isinstance(number, Tracer):
        return number
    found = number.as_symbol()
    return number.__class__(number) if found is None else found


def _float_power(base: Node, exponent: Node) -> Node:
    """Where NumPy gives inf or NaN for finite operands, Python raises or turns complex."""
    x, y, result = map(Term, (base, exponent, power(base, exponent)))
    known = None if (value := uniform_value(exponent)) is None else value.item()
    finite, zero = x.test("isfinite") & y.test("isfinite"), x.equals(0)
    if known is None or known < 0:
        failed = finite & (zero & (y < 0))
        check(failed.node, ZeroDivisionError, "0.0 cannot be raised to a negative power")
    if known is None or known % 1 != 0:
        message = "a negative Python float to a fractional power is complex: make the base complex"
        check((finite & result.test("isnan")).node, ValueError, message, is_limit=True)
    if known is None or not 0 <= known <= 1:
        failed = finite & zero.test("logical_not") & result.test("isinf")
        check(failed.node, OverflowError, "the power of a Python float is out of range")
    return result.node
