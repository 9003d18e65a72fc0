"""Decides whether a contraction gets a product's kernel, or becomes a fused reduction."""

from __future__ import annotations

import math

from weavepy.compiler import dtypes, graph
from weavepy.compiler.graph import Kind, Node
from weavepy.compiler.llvm.target import DotUnit
from weavepy.compiler.symbolic import least
from weavepy.compiler.tuning import Tuning

# With up to so many rows on one side, the other factor is read in place and widened in registers.
_THIN = 8
_LEAST_PACKED_DEPTH = 16


def prefers_reduction(node: Node, tuning: Tuning) -> bool:
    """Whether a contraction is better run as a multiplication and a sum, fused with neighbours.

    Each bound is about where the two ways take equally long.
    """
    if not dtypes.row(node.dtype).has_product_kernels:
        return True
    left, right = node.inputs
    batch, summed = node.attr
    rows = math.prod(left.shape[batch : left.ndim - summed])
    columns = math.prod(right.shape[batch : right.ndim - summed])
    depth = math.prod(left.shape[left.ndim - summed :])
    # With a side of 1 it is a reduction until it is large, so only larger sizes leave a guard.
    is_thin = 1 in (rows, columns) and not (_is_window(left) or _is_window(right))
    if not is_thin and (rows * columns * depth <= 64 or node.size * depth <= 512):
        return True
    if 1 not in (rows, columns) and not (_is_window(left) or _is_window(right)):
        return _is_tiny(rows, columns, depth)
    larger, length = (left, rows) if rows > columns else (right, columns)
    if _is_window(larger) and length > 1 and larger.size >= tuning.least_window_terms:
        return False
    if 1 in (rows, columns):
        # A reduction can compute the matrix as it goes, but reads a stored one more slowly.
        is_large = _is_stored(larger) and length * depth >= tuning.least_matrix_elements
        return not (is_large and least(length, depth) >= tuning.least_matrix_side)
    return _is_tiny(rows, columns, depth)


def with_stored_factors(node: Node, tuning: Tuning) -> Node:
    """A product of widened factors reads bfloat16 ones as they are, if that pays.

    Otherwise it widens what is under a window, which is smaller than the window.
    """
    (batch, summed), factors = node.attr, list(node.inputs)
    narrow = [_before_widening(x) or x for x in factors]
    are_bfloat16 = [dtypes.is_bfloat16(x.dtype) for x in narrow]
    for at, x in enumerate(narrow):
        if x is not factors[at] and _is_window(x):
            factors[at] = _widened_window(x)
    if not any(are_bfloat16):
        return node.with_inputs(*factors)
    sides = [math.prod(x.shape[batch : x.ndim - summed]) for x in factors]
    depth = math.prod(factors[0].shape[factors[0].ndim - summed :])
    wide, has_window = int(sides[1] > sides[0]), any(map(_is_window, factors))
    has_unit = tuning.dot_unit is not DotUnit.NONE
    if sides[1 - wide] <= _THIN:
        if are_bfloat16[wide] and not _is_window(narrow[wide]):
            factors[wide] = narrow[wide]
    elif all(are_bfloat16) and depth >= _LEAST_PACKED_DEPTH and (has_unit or not has_window):
        factors = narrow
    return node.with_inputs(*factors)


def _before_widening(node: Node) -> Node | None:
    """The same elements in the narrow float that they were cast from."""
    if node.kind is Kind.MAP and node.attr == "cast":
        (source,) = node.inputs
        is_widened = dtypes.is_float(source.dtype) and dtypes.is_narrow(source.dtype)
        return source if is_widened and node.dtype == dtypes.FLOAT32 else None
    if node.kind not in (Kind.VIEW, Kind.RESHAPE) or not (
        under := _before_widening(node.inputs[0])
    ):
        return None
    if node.kind is Kind.VIEW:
        return graph.view(under, node.shape, *node.attr)
    return graph.reshape(under, node.shape)


def _widened_window(window: Node) -> Node:
    return graph.view(graph.cast(window.inputs[0], dtypes.FLOAT32), window.shape, *window.attr)


def _is_tiny(rows: int, columns: int, depth: int) -> bool:
    return rows * columns <= 4 or depth <= 2 or (least(rows, columns) <= 3 and depth <= 4)


def _is_window(node: Node) -> bool:
    """Whether a view moves along one axis of its source in two ways, and so repeats elements."""
    if node.kind is not Kind.VIEW:
        return False
    return any(sum(map(bool, steps)) > 1 for steps in zip(*node.attr.moves, strict=True))


def _is_stored(node: Node) -> bool:
    while node.kind in (Kind.VIEW, Kind.RESHAPE) and node.size <= node.inputs[0].size:
        (node,) = node.inputs
    return node.kind in (Kind.PARAMETER, Kind.LITERAL, Kind.CONTRACT)
