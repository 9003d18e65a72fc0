"""Computes scalar nodes as symbols, so that Python can branch on them and use them as sizes."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from weavepy.compiler import graph
from weavepy.compiler.graph import Kind, Node
from weavepy.compiler.graph.computed import computed
from weavepy.compiler.graph.views import index_range, takes_all
from weavepy.compiler.symbolic import MATH, type_of
from weavepy.compiler.symbolic.operations import LARGEST_EXACT_INT
from weavepy.compiler.trace.context import current_trace

_EXACT: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "floor_divide": operator.floordiv,
    "remainder": operator.mod,
    "negative": operator.neg,
    "positive": operator.pos,
    "absolute": abs,
    "fabs": abs,
    "square": lambda x: x * x,
    "reciprocal": lambda x: 1 / x,
    "sqrt": MATH["sqrt"],
    "minimum": lambda a, b: a if a < b or a != a else b,
    "maximum": lambda a, b: a if a > b or a != a else b,
    "floor": math.floor,
    "ceil": math.ceil,
    "trunc": math.trunc,
    "less": operator.lt,
    "less_equal": operator.le,
    "greater": operator.gt,
    "greater_equal": operator.ge,
    "equal": operator.eq,
    "not_equal": operator.ne,
    "isnan": lambda x: x != x,
    "isinf": lambda x: abs(x) == math.inf,
    "isfinite": lambda x: abs(x) < math.inf,
    "logical_and": lambda a, b: bool(a and b),
    "logical_or": lambda a, b: bool(a or b),
    "logical_not": operator.not_,
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "where": lambda condition, a, b: a if condition else b,
    "cast": lambda x: x,
}
# These are Python's own to the bit, and within rounding of NumPy's.
_AS_IN_MATH = {**MATH, "power": operator.pow}


def apply_exactly(name: str, operands: list[Any], dtype: np.dtype[Any]) -> Any:
    """The Python number or symbol that equals an op's result. None if Python cannot tell."""
    return _apply(_EXACT.get(name), operands, dtype)


def _apply(function: Callable[..., Any] | None, operands: list[Any], dtype: np.dtype[Any]) -> Any:
    if function is None or any(x is None for x in operands) or dtype.char not in "?fdbBhHiIlLqQ":
        return None
    try:
        value = function(*operands)
        if dtype.kind == "b":
            return bool(value)
        if dtype.kind != "f":
            value = math.trunc(value)
            return value if np.iinfo(dtype).min <= value <= np.iinfo(dtype).max else None
        if type_of(value) is complex or (type_of(value) is int and abs(value) > LARGEST_EXACT_INT):
            return None
    except (ArithmeticError, ValueError):
        return None
    with np.errstate(over="ignore"):
        return (computed(value, dtype) or dtype.type(float(value))).item()


def number_of(root: Node, exactly: bool) -> Any:
    """The value of one element that depends on no array. None if no formula can compute it.

    A constant is wanted `exactly` as NumPy would evaluate it.
    """
    binder, values = current_trace().binder, dict[Node, Any]()
    for node in graph.topological_order([root], lambda node: node.size != 1):
        inputs = [values.get(source) for source in node.inputs]
        if node.dtype.kind == "c":
            return None
        if node.kind is Kind.CONSTANT:
            value = node.attr.item()
        elif node.kind is Kind.PARAMETER and node.dtype.kind != "b":
            value = binder and binder.symbol_for(node.attr)
        elif node.kind is Kind.MAP:
            is_double = node.dtype == np.float64 and not exactly
            function = _EXACT.get(node.attr) or (_AS_IN_MATH.get(node.attr) if is_double else None)
            value = _apply(function, inputs, node.dtype)
        else:
            value = inputs[0] if node.kind in (Kind.VIEW, Kind.RESHAPE) else None
        if value is None:
            return None
        values[node] = value
    return values[root]


def range_of(node: Node) -> tuple[int, int] | None:
    """The least and the greatest element, if it counts in even steps, as np.arange does."""
    if node.dtype != np.int64:
        return None
    if node.kind is Kind.IOTA:
        return 0, node.size - 1
    source = node.inputs[0] if node.inputs else node
    if node.kind is Kind.VIEW and source.kind is Kind.IOTA:
        return index_range(node.shape, node.attr, 0)
    if node.kind is Kind.CONSTANT:
        return node.attr.item(), node.attr.item()
    if node.kind is Kind.RESHAPE or (node.kind is Kind.VIEW and takes_all(node)):
        return range_of(source)
    if node.kind is not Kind.MAP or node.attr not in ("add", "subtract", "multiply"):
        return None
    left, right = map(range_of, node.inputs)
    if not (left and right and (right[0] == right[1] or left[0] == left[1])):
        return None
    ends = [_EXACT[node.attr](*pair) for pair in zip(left, right, strict=True)]
    return (min(ends), max(ends)) if all(-(2**62) < end < 2**62 for end in ends) else None
