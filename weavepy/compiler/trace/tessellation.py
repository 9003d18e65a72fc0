"""Repeating an array to any shape, and the reduction that is its gradient."""

from __future__ import annotations

from typing import Any

import numpy as np

from weavepy.compiler import graph
from weavepy.compiler.graph import Node, Shape
from weavepy.compiler.graph.views import cut
from weavepy.compiler.trace.arguments import as_array, as_shape
from weavepy.compiler.trace.errors import user_line
from weavepy.compiler.trace.tracer import Tracer


def tessellate(x: Any, shape: Any) -> Tracer:
    """Repeats `x` to fill `shape`: out[i, j] = x[i % m, j % n].

    As in broadcasting, `x` may have fewer axes. The extents of `shape` need not be multiples of
    those of `x`, and may be smaller.
    """
    node, shape = as_array(x).node, as_shape(shape)
    node = graph.reshape(node, _tile_shape(node.shape, shape))
    if 0 in shape:
        return Tracer(graph.full(shape, 0, node.dtype))
    corner = [0] * len(shape)
    node = graph.strided_slice(node, corner, tuple(map(min, node.shape, shape)))
    repeats = tuple(-(-extent // n) for extent, n in zip(shape, node.shape, strict=True))
    return Tracer(graph.strided_slice(tile(node, repeats), corner, shape))


def tessellate_backward(grad: Any, input_shape: Any) -> Tracer:
    """The gradient of `tessellate`: each element is the sum of `grad` over that element's copies.

    Floats keep their dtype. Integers and bools are summed as np.sum does.
    """
    node, input_shape = as_array(grad).node, as_shape(input_shape)
    shape = _tile_shape(input_shape, node.shape)
    dtype = np.zeros(0, node.dtype).sum().dtype
    if node.size == 0:
        return Tracer(graph.full(input_shape, 0, dtype))
    node = graph.cast(node, dtype)
    # Partial tiles are folded one axis at a time, the one that shrinks the array most first.
    ragged = [axis for axis, n in enumerate(shape) if node.shape[axis] % n]
    for axis in sorted(ragged, key=lambda axis: shape[axis] / node.shape[axis]):
        even = [n if k not in ragged else node.shape[k] for k, n in enumerate(shape)]
        node = _fold_ragged(node, even, axis, shape[axis])
    return Tracer(graph.reshape(_fold(node, shape), input_shape))


def tile(node: Node, repeats: Shape) -> Node:
    """Whole copies along each axis."""
    pairs = list(zip(repeats, node.shape, strict=True))
    spaced = graph.expand_dims(node, range(0, 2 * node.ndim, 2))
    copies = graph.broadcast_to(spaced, tuple(n for pair in pairs for n in pair))
    return graph.reshape(copies, tuple(count * n for count, n in pairs))


def _tile_shape(small: Shape, large: Shape) -> Shape:
    padded = (1,) * (len(large) - len(small)) + small
    if len(small) > len(large) or (0 in small and 0 not in large):
        raise ValueError(f"cannot tessellate shape {small} to shape {large}{user_line()}")
    return padded


def _fold(node: Node, shape: Shape) -> Node:
    """Sums whole tiles."""
    split = tuple(x for extent, n in zip(node.shape, shape, strict=True) for x in (extent // n, n))
    sums = graph.reduce("add", graph.reshape(node, split), range(0, len(split), 2))
    return graph.reshape(sums, shape)


def _fold_ragged(node: Node, even: list[int], axis: int, period: int) -> Node:
    """Folds to the shape `even`, but to `period` along an axis that ends in a partial tile."""

    def with_extent(shape: Any, extent: int) -> Shape:
        return (*shape[:axis], extent, *shape[axis + 1 :])

    rest = node.shape[axis] % period
    whole = node.shape[axis] - rest
    head, tail = cut(node, axis, 0, whole), cut(node, axis, whole, whole + rest)
    shape = with_extent(even, period)
    zeros = graph.full(shape, 0, node.dtype)
    partial = graph.place(zeros, _fold(tail, with_extent(even, rest)), [0] * node.ndim)
    return graph.elementwise("add", _fold(head, shape), partial) if whole else partial
