"""The shape rule of each kind of node: the type that its inputs and its `attr` give it.

The constructors follow these rules and the verifier applies them, so a first call does not load
this module. Where a node chooses its own shape or dtype, the rule says which it may choose.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from weavepy.compiler.dtypes import FLOAT32, is_bfloat16
from weavepy.compiler.graph.build import INDEX_DTYPE
from weavepy.compiler.graph.node import COMBINERS, Kind, Node, Shape, topological_order
from weavepy.compiler.graph.views import index_range

Type = tuple[Shape, np.dtype[Any]]


class Miscompiled(AssertionError):
    """A pass broke an invariant. It is a fault of weavepy's."""


def require(condition: object, otherwise: str) -> None:
    if not condition:
        raise Miscompiled(otherwise)


def type_of(node: Node) -> Type:
    return node.shape, node.dtype


def _leaf(node: Node) -> Type:
    if node.kind is Kind.PARAMETER:
        require(isinstance(node.attr, int) and node.attr >= 0, "it has no slot")
        return type_of(node)
    if node.kind is Kind.IOTA:
        return (node.size,), INDEX_DTYPE
    if node.kind is Kind.CONSTANT:
        return (), node.attr.dtype
    require(node.attr.flags.c_contiguous, "its data are not contiguous")
    return node.attr.shape, node.attr.dtype


def _map(node: Node, first: Node, *others: Node) -> Type:
    require(all(other.shape == first.shape for other in others), "its operands differ in shape")
    return first.shape, node.dtype


def _view(node: Node, source: Node) -> Type:
    origin, moves = node.attr
    require({len(x) for x in (origin, *moves)} == {source.ndim}, "its index has the wrong rank")
    for extent, move in zip(node.shape, moves, strict=True):
        require(extent > 1 or not any(move), "an axis of one element moves")
    for axis, extent in enumerate(source.shape if node.size else ()):
        low, high = index_range(node.shape, node.attr, axis)
        require(low >= 0 and high < extent, f"it reads outside axis {axis} of its source")
    return node.shape, source.dtype


def _reshape(node: Node, source: Node) -> Type:
    require(node.size == source.size, "it changes the number of elements")
    return node.shape, source.dtype


def _place(node: Node, base: Node, value: Node) -> Type:
    require(value.dtype == base.dtype, "its value has another dtype than its base")
    for start, step, count, extent in zip(*node.attr, value.shape, base.shape, strict=True):
        require(
            step > 0 and 0 <= start < extent - (count - 1) * step, "its box is outside its base"
        )
    return type_of(base)


def _reduce(node: Node, source: Node) -> Type:
    _require_combining(node.attr[0], node.attr[1], source)
    return tuple(1 if k in node.attr[1] else n for k, n in enumerate(source.shape)), source.dtype


def _scan(node: Node, source: Node) -> Type:
    _require_combining(node.attr[0], node.attr[1:], source)
    return type_of(source)


def _require_combining(combiner: str, axes: tuple[int, ...], source: Node) -> None:
    require(combiner in COMBINERS, "its combiner is unknown")
    known = tuple(axis for axis in range(source.ndim) if axis in axes)
    require(axes and axes == known, "its axes are not some of its source's, in order")


def _gather(node: Node, source: Node, *indices: Node) -> Type:
    require(0 < len(indices) <= source.ndim, "it has the wrong number of indices")
    types = set(map(type_of, indices))
    require(types == {(indices[0].shape, INDEX_DTYPE)}, "its indices are not int64 of one shape")
    return indices[0].shape + source.shape[len(indices) :], source.dtype


def _scatter(node: Node, base: Node, values: Node, *indices: Node) -> Type:
    require(node.attr in ("set", *COMBINERS), "its combiner is unknown")
    require(type_of(values) == _gather(node, base, *indices), "its values do not fit its indices")
    return type_of(base)


def _contract(node: Node, left: Node, right: Node) -> Type:
    batch, summed = node.attr
    rows_end, columns_end = left.ndim - summed, right.ndim - summed
    sums, other = (FLOAT32 if is_bfloat16(x.dtype) else x.dtype for x in (left, right))
    require(
        batch <= min(rows_end, columns_end)
        and (left.shape[:batch], left.shape[rows_end:], sums)
        == (right.shape[:batch], right.shape[columns_end:], other),
        "its factors do not fit each other",
    )
    return left.shape[:rows_end] + right.shape[batch:columns_end], sums


def _call(node: Node, *arguments: Node) -> Type:
    parameters: Sequence[Node] = node.attr.parameters
    wanted = [(parameter.attr, type_of(parameter)) for parameter in parameters]
    require(wanted == list(enumerate(map(type_of, arguments))), "its arguments do not fit its body")
    read = {x for x in topological_order(node.attr.results) if x.kind is Kind.PARAMETER}
    require(read <= set(parameters), "its body reads from outside")
    return (), np.dtype(np.void)


def _result(node: Node, call: Node) -> Type:
    require(call.kind is Kind.CALL and 0 <= node.attr < len(call.attr.results), "it is no result")
    return type_of(call.attr.results[node.attr])


# Each takes the node and then its inputs.
SHAPE_RULES: dict[Kind, Callable[..., Type]] = {
    **dict.fromkeys([Kind.PARAMETER, Kind.CONSTANT, Kind.LITERAL, Kind.IOTA], _leaf),
    Kind.MAP: _map,
    Kind.VIEW: _view,
    Kind.RESHAPE: _reshape,
    Kind.PLACE: _place,
    Kind.REDUCE: _reduce,
    Kind.SCAN: _scan,
    Kind.GATHER: _gather,
    Kind.SCATTER: _scatter,
    Kind.CONTRACT: _contract,
    Kind.CALL: _call,
    Kind.RESULT: _result,
    Kind.MARK: lambda node, value, *others: type_of(value),
}
