"""Constructors of nodes that only move elements. Axes are never negative here."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable, Sequence
from weakref import WeakKeyDictionary

from weavepy.compiler.graph.node import Box, IndexMap, Kind, Node, Shape
from weavepy.compiler.graph.strides import dense_strides

# A write to at most one element in this many is worth doing without a pass over the rest.
SPARSE_RATIO = 4


def is_sparse(touched: int, array: Node) -> bool:
    return SPARSE_RATIO * touched <= array.size


def only_moves(node: Node) -> bool:
    """Whether its elements are, bit for bit, those of its input."""
    return node.kind in (Kind.VIEW, Kind.RESHAPE) or (
        node.kind is Kind.MAP and node.attr == "bitcast"
    )


def unit_move(rank: int, axis: int | None, step: int = 1) -> tuple[int, ...]:
    """A move of `step` along one source axis, or none at all."""
    if axis is None or axis >= rank:
        return (0,) * rank
    return (0,) * axis + (step,) + (0,) * (rank - axis - 1)


# For a `PLACE`: the base of the run that it ends, and the range of that run's boxes on each axis.
_written: WeakKeyDictionary[Node, tuple[Node, tuple[tuple[int, int], ...]]] = WeakKeyDictionary()


def view(source: Node, shape: Shape, origin: Sequence[int], moves: Sequence[Sequence[int]]) -> Node:
    """The general view: see `IndexMap`. Views of views are composed."""
    shape = tuple(shape)
    index = _tidy(shape, origin, moves)
    while 0 not in shape:
        if source.kind is Kind.VIEW:
            index, source = compose(index, source.attr), source.inputs[0]
        elif source.kind is Kind.PLACE and (under := _under_all_writes(source, shape, index)):
            source = under
        elif source.kind is Kind.PLACE and (part := one_side(source, shape, index)):
            source, index = part
        else:
            break
    if (0 in shape or index == identity_map(shape)) and shape == source.shape:
        return source
    return Node(Kind.VIEW, (source,), shape, source.dtype, index)


def broadcast_to(source: Node, shape: Shape) -> Node:
    if source.shape == tuple(shape):
        return source
    added = len(shape) - source.ndim
    assert added >= 0 and all(n in (1, shape[added + axis]) for axis, n in enumerate(source.shape))
    axes = [None] * added + [None if n == 1 else axis for axis, n in enumerate(source.shape)]
    return _rearrange(source, shape, axes)


def transpose(source: Node, axes: Sequence[int]) -> Node:
    assert sorted(axes) == list(range(source.ndim))
    return _rearrange(source, tuple(source.shape[axis] for axis in axes), axes)


def squeeze(source: Node, axes: Iterable[int]) -> Node:
    dropped = set(axes)
    return reshape(source, tuple(n for axis, n in enumerate(source.shape) if axis not in dropped))


def expand_dims(source: Node, axes: Iterable[int]) -> Node:
    """`axes` are positions in the result."""
    shape = list(source.shape)
    for axis in sorted(axes):
        shape.insert(axis, 1)
    return reshape(source, tuple(shape))


def strided_slice(
    source: Node, starts: Sequence[int], shape: Shape, steps: Sequence[int] | None = None
) -> Node:
    """Keeps the rank. Steps may be negative."""
    steps = [1] * source.ndim if steps is None else steps
    moves = [unit_move(source.ndim, axis, step) for axis, step in enumerate(steps)]
    return view(source, shape, starts, moves)


def reshape(source: Node, shape: Shape) -> Node:
    shape = tuple(shape)
    assert math.prod(shape) == source.size
    if source.kind is Kind.RESHAPE:
        source = source.inputs[0]
    if source.size == 0 or is_uniform(source):
        return _rearrange(source, shape, [None] * len(shape))
    long_axes = [axis for axis, extent in enumerate(source.shape) if extent != 1]
    if [source.shape[axis] for axis in long_axes] == [extent for extent in shape if extent != 1]:
        remaining = iter(long_axes)
        return _rearrange(source, shape, [None if n == 1 else next(remaining) for n in shape])
    return Node(Kind.RESHAPE, (source,), shape, source.dtype)


def cut(source: Node, axis: int, start: int, stop: int) -> Node:
    """A slice along one axis."""
    shape = (*source.shape[:axis], stop - start, *source.shape[axis + 1 :])
    return strided_slice(source, unit_move(source.ndim, axis, start), shape)


def in_runs(source: Node, axis: int, length: int) -> list[Node]:
    """One axis as two: its whole runs of `length` elements, then a last short run if any."""
    before, extent, after = source.shape[:axis], source.shape[axis], source.shape[axis + 1 :]
    end = extent - extent % length
    runs = reshape(cut(source, axis, 0, end), (*before, end // length, length, *after))
    return [runs, expand_dims(cut(source, axis, end, extent), [axis])] if end < extent else [runs]


def place(
    base: Node, value: Node, starts: Sequence[int], steps: Sequence[int] | None = None
) -> Node:
    """`base` with `value`, of the same rank, written at `starts`. Steps may be negative."""
    assert value.dtype == base.dtype and value.ndim == base.ndim
    if value.size == 0:
        return base
    steps = [1] * base.ndim if steps is None else steps
    steps = [1 if extent == 1 else step for extent, step in zip(value.shape, steps, strict=True)]
    if any(step < 0 for step in steps):
        far = [n - 1 if step < 0 else 0 for n, step in zip(value.shape, steps, strict=True)]
        value = strided_slice(value, far, value.shape, [-1 if step < 0 else 1 for step in steps])
        starts = [at + n * step for at, n, step in zip(starts, far, steps, strict=True)]
    if value.shape == base.shape:
        return value
    box = Box(tuple(starts), tuple(abs(step) for step in steps))
    if base.kind is Kind.PLACE and base.attr == box and base.inputs[1].shape == value.shape:
        base = base.inputs[0]
    return Node(Kind.PLACE, (base, value), base.shape, base.dtype, box)


def concatenate(parts: Sequence[Node], axis: int) -> Node:
    first = parts[0]
    shape = (*first.shape[:axis], sum(part.shape[axis] for part in parts), *first.shape[axis + 1 :])
    result = broadcast_to(Node(Kind.CONSTANT, (), (), first.dtype, first.dtype.type(0)), shape)
    start = 0
    for part in parts:
        result = place(result, part, unit_move(len(shape), axis, start))
        start += part.shape[axis]
    return result


def compact(node: Node) -> Node:
    """The node with an extent of 1 along each axis where it plainly repeats itself."""
    views = node.inputs if node.kind is Kind.MAP else (node,)
    if any(view.kind is not Kind.VIEW for view in views):
        return node
    shape = tuple(
        extent if any(any(view.attr.moves[axis]) for view in views) else 1
        for axis, extent in enumerate(node.shape)
    )
    if shape == node.shape:
        return node
    parts = tuple(strided_slice(view, [0] * node.ndim, shape) for view in views)
    return Node(Kind.MAP, parts, shape, node.dtype, node.attr) if views != (node,) else parts[0]


def index_range(shape: Shape, index: IndexMap, axis: int) -> tuple[int, int]:
    """The lowest and the highest index that a non-empty view reaches on a source axis."""
    reaches = [(extent - 1) * move[axis] for extent, move in zip(shape, index.moves, strict=True)]
    origin = index.origin[axis]
    return origin + sum(r for r in reaches if r < 0), origin + sum(r for r in reaches if r > 0)


def _rearrange(source: Node, shape: Shape, axes: Sequence[int | None]) -> Node:
    return view(source, shape, [0] * source.ndim, [unit_move(source.ndim, axis) for axis in axes])


def is_uniform(node: Node) -> bool:
    return node.kind is Kind.VIEW and not any(any(move) for move in node.attr.moves)


def _tidy(shape: Shape, origin: Sequence[int], moves: Sequence[Sequence[int]]) -> IndexMap:
    still = (0,) * len(origin)
    pairs = zip(shape, moves, strict=True)
    return IndexMap(tuple(origin), tuple([tuple(move) if n > 1 else still for n, move in pairs]))


def identity_map(shape: Shape) -> IndexMap:
    return _identity_map(tuple([extent > 1 for extent in shape]))


@functools.lru_cache(maxsize=256)
def _identity_map(are_long: tuple[bool, ...]) -> IndexMap:
    rank = len(are_long)
    moves = (unit_move(rank, axis, int(is_long)) for axis, is_long in enumerate(are_long))
    return IndexMap((0,) * rank, tuple(moves))


def compose(outer: IndexMap, inner: IndexMap) -> IndexMap:
    def through(point: Sequence[int], start: Sequence[int]) -> tuple[int, ...]:
        total = list(start)
        for count, move in zip(point, inner.moves, strict=True):
            if count:
                total = [at + count * step for at, step in zip(total, move, strict=True)]
        return tuple(total)

    still = [0] * len(inner.origin)
    moves = tuple(through(move, still) for move in outer.moves)
    return IndexMap(through(outer.origin, inner.origin), moves)


def before_reshape(node: Node, index: IndexMap) -> IndexMap:
    """The index into the source of a RESHAPE. It is exact if it stays in range on every axis."""
    shape = node.inputs[0].shape
    weights, source_weights = dense_strides(node.shape, 1), dense_strides(shape, 1)

    def digits(point: tuple[int, ...]) -> tuple[int, ...]:
        flat = sum(count * weight for count, weight in zip(point, weights, strict=True))
        sign = -1 if flat < 0 else 1
        return tuple(
            sign * (abs(flat) // w % n) for w, n in zip(source_weights, shape, strict=True)
        )

    return IndexMap(digits(index.origin), tuple(map(digits, index.moves)))


def _under_all_writes(node: Node, shape: Shape, index: IndexMap) -> Node | None:
    """The base of a run of replaced boxes, if the view reads none of them.

    So a loop that fills an array does not walk back over all its earlier trips.
    """
    pending, under = [], node
    while under.kind is Kind.PLACE and under not in _written:
        pending.append(under)
        under = under.inputs[0]
    known = _written.get(under)
    under, hull = known if known and known[1] else (under, ())
    for place in reversed(pending):
        box = [*zip(*place.attr, place.inputs[1].shape, strict=True)]
        if all(type(x) is int for numbers in box for x in numbers):
            own = [(start, start + (extent - 1) * step) for start, step, extent in box]
            pairs = zip(own, hull or own, strict=True)
            hull = tuple((min(a, c), max(b, d)) for (a, b), (c, d) in pairs)
            _written[place] = under, hull
        else:  # Comparing symbols would leave guards.
            _written[place] = place.inputs[0], ()
            under, hull = place, ()
    under, hull = _written[node]
    numbers = (*shape, *index.origin, *(x for move in index.moves for x in move))
    if all(type(x) is int for x in numbers):
        for axis, (first, last) in enumerate(hull):
            low, high = index_range(shape, index, axis)
            if high < first or low > last:
                return under
    return None


def one_side(node: Node, shape: Shape, index: IndexMap) -> tuple[Node, IndexMap] | None:
    """The same view of the base or of the value, if it reads only one of them."""
    base, value = node.inputs
    inside = True
    for axis, (start, step) in enumerate(zip(*node.attr, strict=True)):
        low, high = index_range(shape, index, axis)
        last = start + (value.shape[axis] - 1) * step
        keeps_phase = all(move[axis] % step == 0 for move in index.moves)
        in_phase = (index.origin[axis] - start) % step == 0
        if high < start or low > last or (keeps_phase and not in_phase):
            return base, index
        inside = inside and start <= low and high <= last and keeps_phase
    if not inside:
        return None
    starts, steps = node.attr
    origin = tuple((at - a) // s for at, a, s in zip(index.origin, starts, steps, strict=True))
    moves = tuple(tuple(m // s for m, s in zip(move, steps, strict=True)) for move in index.moves)
    return value, IndexMap(origin, moves)


def under_views(node: Node) -> Node:
    """The node whose elements it shows, through any views and reshapes."""
    while node.kind in (Kind.VIEW, Kind.RESHAPE):
        node = node.inputs[0]
    return node


def takes_all(node: Node) -> bool:
    """Whether a view only transposes, flips and broadcasts."""
    steps = [(move, n) for move, n in zip(node.attr.moves, node.shape, strict=True) if any(move)]
    is_plain = all(sum(map(abs, move)) == 1 for move, _ in steps)
    walks = [(list(map(abs, move)).index(1), n) for move, n in steps] if is_plain else []
    return all((axis, n) in walks for axis, n in enumerate(node.inputs[0].shape) if n > 1)
