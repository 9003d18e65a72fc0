"""Where the extremes are: the extreme first, and then the least position that holds it.

Long axes are searched in blocks, so that the second look finds its block in cache and positions
within a block are no wider than the values.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from weavepy.compiler import graph
from weavepy.compiler.graph import Node
from weavepy.compiler.graph.build import INDEX_DTYPE, identity_of
from weavepy.compiler.graph.views import unit_move
from weavepy.compiler.trace.tracer import Tracer

BLOCK = 4096


def first_extreme(a: Any, axes: tuple[int, ...], largest: bool, where: Any = None) -> Tracer:
    """The position, counted over `axes` in C order, of the first NaN or else the first extreme."""
    combiner, axes = "maximum" if largest else "minimum", tuple(sorted(axes))
    mask = None if where is None else graph.broadcast_to(where.node, a.shape)
    is_short = math.prod(a.shape[axis] for axis in axes) <= 2 * BLOCK
    search = _search_whole if is_short else _search_blocks
    return Tracer(search(combiner, a.node, axes, mask)[1])


def _search(
    combiner: str, values: Node, axes: tuple[int, ...], mask: Node | None, positions: Node
) -> tuple[Node, Node]:
    """The extremes and their positions. Where the mask leaves nothing, the dtype's largest."""
    if mask is not None:
        blank = graph.constant(identity_of(combiner, values.dtype), values.dtype)
        values = graph.elementwise("where", mask, values, blank)
    extremes = graph.reduce(combiner, values, axes)
    found = graph.elementwise("equal", values, extremes, dtype=bool)
    if values.dtype.kind == "f":
        is_nan = graph.elementwise("isnan", values, dtype=bool)
        found = graph.elementwise("logical_or", found, is_nan)
    if mask is not None:
        found = graph.elementwise("logical_and", found, mask)
    nowhere = graph.constant(np.iinfo(positions.dtype).max, positions.dtype)
    candidates = graph.elementwise("where", found, positions, nowhere)
    return extremes, graph.cast(graph.reduce("minimum", candidates, axes), INDEX_DTYPE)


def _search_whole(
    combiner: str, values: Node, axes: tuple[int, ...], mask: Node | None
) -> tuple[Node, Node]:
    shape = _only(values.shape, axes)
    dtype = np.int16 if values.dtype.itemsize == 1 else np.int32
    positions = graph.literal(np.arange(math.prod(shape), dtype=dtype).reshape(shape))
    return _search(combiner, values, axes, mask, positions)


def _search_blocks(
    combiner: str, values: Node, axes: tuple[int, ...], mask: Node | None
) -> tuple[Node, Node]:
    """A block is `rows` steps of axis `cut` and the whole of the searched axes after it."""
    row, cuttable = 1, list(axes)
    while row * values.shape[cuttable[-1]] <= BLOCK:
        row *= values.shape[cuttable.pop()]
    cut, rows = cuttable[-1], BLOCK // row
    inner = tuple(axis + 1 for axis in axes if axis >= cut)
    count, rest = divmod(values.shape[cut], rows)

    parts = []
    for start, extents in [(0, (count, rows)), (count * rows, (1, rest))][: 1 + bool(rest)]:
        # A node of its own, so that a costly value is kept for one block and not for all.
        blocks = graph.elementwise("cast", _blocks(values, cut, start, extents))
        part_mask = mask and _blocks(mask, cut, start, extents)
        found = _search_whole(combiner, blocks, inner, part_mask)
        parts.append([graph.squeeze(node, [cut + 1]) for node in found])
    extremes, within = (graph.concatenate(nodes, cut) for nodes in zip(*parts, strict=True))

    outer = _only(values.shape, tuple(cuttable))
    firsts = graph.reshape(graph.iota(math.prod(outer)), outer)
    steps = [rows if axis == cut else 1 for axis in range(values.ndim)]
    firsts = graph.strided_slice(firsts, [0] * values.ndim, _only(within.shape, axes), steps)
    starts = graph.elementwise("multiply", firsts, graph.constant(row, INDEX_DTYPE))
    if mask is not None:
        mask = graph.elementwise("less", within, graph.constant(BLOCK, INDEX_DTYPE), dtype=bool)
    return _search(combiner, extremes, axes, mask, graph.elementwise("add", starts, within))


def _blocks(node: Node, axis: int, start: int, extents: tuple[int, int]) -> Node:
    """A stretch of one axis, seen as two axes."""
    before, after = node.shape[:axis], node.shape[axis + 1 :]
    origin = unit_move(node.ndim, axis, start)
    stretch = graph.strided_slice(node, origin, (*before, math.prod(extents), *after))
    return graph.reshape(stretch, (*before, *extents, *after))


def _only(shape: tuple[int, ...], axes: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(extent if axis in axes else 1 for axis, extent in enumerate(shape))
