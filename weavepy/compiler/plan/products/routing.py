"""Decides whether a contraction gets a product's kernel, or becomes a fused reduction."""

from __future__ import annotations

import math

from weavepy.compiler import dtypes
from weavepy.compiler.graph import Kind, Node
from weavepy.compiler.plan.tuning import Tuning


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
    if rows * columns * depth <= 64 or node.size * depth <= 512:
        return True
    larger, length = (left, rows) if rows > columns else (right, columns)
    if _is_window(larger) and length > 1 and larger.size >= tuning.least_window_terms:
        return False
    if min(rows, columns) == 1:
        # A reduction can compute the matrix as it goes, but reads a stored one more slowly.
        is_wide = min(length, depth) >= tuning.least_matrix_side
        is_large = length * depth >= tuning.least_matrix_elements
        return not (is_wide and is_large and _is_stored(larger))
    return rows * columns <= 4 or depth <= 2 or (depth <= 4 and min(rows, columns) <= 3)


def _is_window(node: Node) -> bool:
    """Whether a view moves along one axis of its source in two ways, and so repeats elements."""
    if node.kind is not Kind.VIEW:
        return False
    return any(sum(map(bool, steps)) > 1 for steps in zip(*node.attr.moves, strict=True))


def _is_stored(node: Node) -> bool:
    while node.kind in (Kind.VIEW, Kind.RESHAPE) and node.size <= node.inputs[0].size:
        (node,) = node.inputs
    return node.kind in (Kind.PARAMETER, Kind.LITERAL, Kind.CONTRACT)
