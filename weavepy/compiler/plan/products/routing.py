"""Decides whether a contraction gets a product's kernel, or becomes a fused reduction."""

from __future__ import annotations

import math

from weavepy.compiler import dtypes
from weavepy.compiler.graph import Kind, Node
from weavepy.compiler.symbolic import least
from weavepy.compiler.tuning import Tuning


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
