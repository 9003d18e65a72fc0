"""Where the extremes are: the extreme first, and then the least position that holds it.

Long axes are searched in blocks, so that the second look finds its block in cache and positions
within a block are no wider than the values. In an argument, only the best block gets that look.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from weavepy.compiler import dtypes, graph
from weavepy.compiler.graph import Kind, Node
from weavepy.compiler.graph.build import INDEX_DTYPE, identity_of
from weavepy.compiler.graph.strides import memory_order
from weavepy.compiler.graph.views import cut, unit_move
from weavepy.compiler.ops import Term
from weavepy.compiler.trace.tracer import Tracer

BLOCK = 4096
MIN_WINDOWS = 16
MIN_RUN = 256  # From here, a search along memory gains by stopping at what it finds.
NOWHERE = np.iinfo(INDEX_DTYPE).max


def first_extreme(a: Any, axes: tuple[int, ...], largest: bool, where: Any = None) -> Tracer:
    """The position, counted over `axes` in C order, of the first NaN or else the first extreme."""
    combiner, axes = "maximum" if largest else "minimum", tuple(sorted(axes))
    mask = None if where is None else graph.broadcast_to(where.node, a.shape)
    count = math.prod(a.shape[axis] for axis in axes)
    is_run = count >= MIN_RUN and _lie_innermost(a, axes)
    if is_run and mask is None and a.dtype == bool:
        found = Term(first_true((a if largest else ~a).node, axes))
        return Tracer(found.unless(found.equals(NOWHERE)).node)
    source = a.node.inputs[0] if a.node.kind is Kind.VIEW else a.node
    is_long_argument = (
        mask is None
        and source.kind is Kind.PARAMETER
        and (count > 2 * BLOCK or (is_run and count > 2 * MIN_RUN and a.size > 4 * BLOCK))
        and a.size
    )
    if is_long_argument and (len(axes) == 1 or (len(axes) == a.ndim and a.plainly_c_ordered)):
        rows = a.ravel() if len(axes) > 1 else np.moveaxis(a, axes[0], -1)
        shape = tuple(1 if axis in axes else extent for axis, extent in enumerate(a.shape))
        return Tracer(graph.reshape(_search_best_window(combiner, rows.node), shape))
    search = _search_whole if count <= 2 * BLOCK else _search_blocks
    return Tracer(search(combiner, a.node, axes, mask, is_run)[1])


def first_true(mask: Node, axes: tuple[int, ...]) -> Node:
    """The position, or NOWHERE. The planner knows this form, and stops at the first."""
    candidates = Term(_counted(_only(mask.shape, axes))).where(Term(mask), NOWHERE)
    return graph.reduce("minimum", candidates.node, axes)


def nth_true(mask: Any, skipped: int) -> Any:
    """In a vector, the position that follows `skipped` true elements, or NOWHERE."""
    start: Any = 0
    if skipped and mask.size > 2 * BLOCK:  # Counts of whole blocks say which one to look in.
        blocks = mask[: mask.size - mask.size % BLOCK].reshape(-1, BLOCK)
        counts = blocks.sum(1, np.int16).astype(INDEX_DTYPE)
        is_before = counts.cumsum() <= skipped
        start, skipped = is_before.sum() * BLOCK, skipped - (counts * is_before).sum()
        places = start + Tracer(graph.iota(BLOCK))
        mask = Tracer(graph.gather(mask.node, [places.node])) & (places < mask.size)
        mask = mask.cumsum() > skipped
    elif skipped:
        mask = mask.cumsum() > skipped
    found: Any = Tracer(graph.reshape(first_true(mask.node, (0,)), ()))
    return np.where(found == NOWHERE, found, found + start)


def _lie_innermost(a: Any, axes: tuple[int, ...]) -> bool:
    """Whether memory runs along the searched axes, in their order."""
    order = range(a.ndim) if a.plainly_c_ordered else memory_order(a.strides)
    long = [axis for axis in order if a.shape[axis] > 1]
    searched = [axis for axis in axes if axis in long]
    return long[len(long) - len(searched) :] == searched


def _counted(shape: tuple[int, ...]) -> Node:
    return graph.reshape(graph.iota(math.prod(shape)), shape)


def _search(
    combiner: str, values: Node, axes: tuple[int, ...], mask: Node | None, positions: Node
) -> tuple[Node, Node]:
    """The extremes and their positions. Where the mask leaves nothing, the dtype's largest."""
    x = Term(values)
    if mask is not None:
        x = x.where(Term(mask), identity_of(combiner, values.dtype))
    extremes = graph.reduce(combiner, x.node, axes)
    found = _is_at(x, extremes)
    if mask is not None:
        found &= Term(mask)
    candidates = Term(positions).where(found, np.iinfo(positions.dtype).max)
    return extremes, graph.cast(graph.reduce("minimum", candidates.node, axes), INDEX_DTYPE)


def _is_at(x: Term, extremes: Node) -> Term:
    found = x.equals(Term(extremes))
    return found | x.test("isnan") if dtypes.is_float(extremes.dtype) else found


def _search_whole(
    combiner: str, values: Node, axes: tuple[int, ...], mask: Node | None, is_run: bool
) -> tuple[Node, Node]:
    shape = _only(values.shape, axes)
    if is_run:
        return _search(combiner, values, axes, mask, _counted(shape))
    dtype = np.int16 if values.dtype.itemsize == 1 else np.int32
    counted = cut(graph.literal(np.arange(2 * BLOCK, dtype=dtype)), 0, 0, math.prod(shape))
    positions = graph.reshape(counted, shape)
    return _search(combiner, values, axes, mask, positions)


def _search_blocks(
    combiner: str, values: Node, axes: tuple[int, ...], mask: Node | None, is_run: bool
) -> tuple[Node, Node]:
    """A block is `rows` steps of axis `split` and the whole of the searched axes after it."""
    row, cuttable = 1, list(axes)
    while row * values.shape[cuttable[-1]] <= BLOCK:
        row *= values.shape[cuttable.pop()]
    split, rows = cuttable[-1], BLOCK // row
    inner = tuple(axis + 1 for axis in axes if axis >= split)
    runs = graph.in_runs(values, split, rows)
    masks = [None] * len(runs) if mask is None else graph.in_runs(mask, split, rows)

    parts = []
    for blocks, part_mask in zip(runs, masks, strict=True):
        # A node of its own, so that a costly value is kept for one block and not for all.
        found = _search_whole(combiner, graph.elementwise("cast", blocks), inner, part_mask, is_run)
        parts.append([graph.squeeze(node, [split + 1]) for node in found])
    extremes, within = (graph.concatenate(nodes, split) for nodes in zip(*parts, strict=True))

    outer = _only(values.shape, tuple(cuttable))
    firsts = _counted(outer)
    steps = [rows if axis == split else 1 for axis in range(values.ndim)]
    firsts = graph.strided_slice(firsts, [0] * values.ndim, _only(within.shape, axes), steps)
    mask = None if mask is None else (Term(within) < BLOCK).node
    return _search(combiner, extremes, axes, mask, (Term(firsts) * row + Term(within)).node)


def _search_best_window(combiner: str, values: Node) -> Node:
    """Along the last axis. The last window overlaps the one before, which has lost if it wins."""
    *lead, length = values.shape
    last, width = len(lead), BLOCK
    while width * MIN_WINDOWS > length and width > MIN_RUN // 2:
        width //= 2
    moves = [unit_move(values.ndim, axis) for axis in (*range(values.ndim), last)]
    windows = graph.view(values, (*lead, length - width + 1, width), [0] * values.ndim, moves)

    def extremes(start: int, count: int) -> Node:
        origin, steps = unit_move(last + 2, last, start), [1] * last + [width, 1]
        some = graph.strided_slice(windows, origin, (*lead, count, width), steps)
        return graph.squeeze(graph.reduce(combiner, some, [last + 1]), [last + 1])

    ends = [extremes(length - width, 1)] if length % width else []
    found = graph.concatenate([extremes(0, length // width), *ends], last)
    starts = (Term(graph.iota(found.shape[-1])) * width).apply("minimum", length - width).node
    best, start = _search(combiner, found, (last,), None, starts)
    start = graph.squeeze(start, [last])
    rows = [graph.build.positions((*lead,), axis) for axis in range(last)]
    within = first_true(_is_at(Term(graph.gather(windows, [*rows, start])), best).node, (last,))
    return graph.elementwise("add", start, graph.squeeze(within, [last]))


def _only(shape: tuple[int, ...], axes: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(extent if axis in axes else 1 for axis, extent in enumerate(shape))
