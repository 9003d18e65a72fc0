"""Gets the variance of an array that outgrows the caches from the pass that gets its mean.

For any c, sum((x - m)**2) = sum((x - c)**2) - 2 (m - c) sum(x - c) + n (m - c)**2. With one of the
n elements as c, cancellation loses a factor of n at most, which float64 has to spare for float32.
"""

from __future__ import annotations

import numpy as np

from weavepy.compiler import graph as g
from weavepy.compiler.graph import Kind, Node
from weavepy.compiler.tuning import Tuning


def squares_in_one_pass(node: Node, tuning: Tuning) -> Node:
    """Rewrites a float32 sum of squared distances from a mean, and no other reduction."""
    (combiner, axes), (squares,) = node.attr, node.inputs
    terms = squares.size // node.size
    if combiner != "add" or node.dtype != np.float32 or not _is_map(squares, "square"):
        return node
    if not _is_map(squares.inputs[0], "subtract") or terms < tuning.one_pass_elements:
        return node
    x, spread = squares.inputs[0].inputs
    if spread.kind is not Kind.VIEW or any(any(spread.attr.moves[axis]) for axis in axes):
        return node
    mean = g.strided_slice(spread, [0] * node.ndim, node.shape)
    if not _is_quotient_of_sum(mean, x, axes):
        return node

    origin = g.cast(g.strided_slice(x, [0] * node.ndim, node.shape), np.float64)
    distances = g.elementwise("subtract", g.cast(x, np.float64), origin)
    first = g.reduce("add", distances, axes)
    second = g.reduce("add", g.elementwise("square", distances), axes)
    shift = g.elementwise("subtract", g.cast(mean, np.float64), origin)
    factor = g.elementwise(
        "subtract",
        g.elementwise("multiply", shift, g.constant(terms, np.float64)),
        g.elementwise("add", first, first),
    )
    total = g.elementwise("add", second, g.elementwise("multiply", shift, factor))
    return g.cast(g.elementwise("maximum", total, g.constant(0, np.float64)), np.float32)


def _is_map(node: Node, name: str) -> bool:
    return node.kind is Kind.MAP and node.attr == name


def _is_quotient_of_sum(node: Node, x: Node, axes: tuple[int, ...]) -> bool:
    """Only then does the rewrite save a pass."""
    while node.kind is Kind.VIEW or _is_map(node, "cast") or _is_map(node, "divide"):
        node = node.inputs[0]
    return node.kind is Kind.REDUCE and node.inputs[0] is x and node.attr == ("add", axes)
