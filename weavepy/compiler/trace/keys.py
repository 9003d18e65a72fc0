"""Reads the key of `a[key]`: the view that it takes, and the arrays that then index that view."""

from __future__ import annotations

import itertools
from dataclasses import dataclass
from typing import Any

import numpy as np

from weavepy.compiler import dtypes, graph
from weavepy.compiler.graph import Node, Shape
from weavepy.compiler.graph.build import positions
from weavepy.compiler.graph.views import unit_move
from weavepy.compiler.symbolic import type_of
from weavepy.compiler.trace.arguments import as_int, broadcast_shapes
from weavepy.compiler.trace.constants import check, concrete, depends_on_sizes, is_constant
from weavepy.compiler.trace.errors import unsupported, user_line
from weavepy.compiler.trace.numbers import range_of
from weavepy.compiler.trace.registry import implements
from weavepy.compiler.trace.selection import Selection, first_selection
from weavepy.compiler.trace.tracer import Tracer, holds_arrays, lift
from weavepy.compiler.trace.ufuncs import compare, select
from weavepy.compiler.trace.windows import is_moving

_VALID = (
    "only integers, slices (`:`), ellipsis (`...`), numpy.newaxis (`None`) and integer or boolean "
    "arrays are valid indices"
)


@dataclass
class Key:
    # The view that the integers and slices take. The axes that `arrays` index come first in it.
    shape: Shape
    origin: list[int]
    moves: list[tuple[int, ...]]
    # Masks and integer arrays, traced or selected, with the first axis of the source each indexes.
    arrays: list[tuple[Any, int]]
    # Where NumPy puts the axes that the arrays produce, among those that the slices leave.
    position: int
    has_ellipsis: bool

    def view(self, node: Node) -> Node:
        return graph.view(node, self.shape, self.origin, self.moves)

    @property
    def mask(self) -> Node | None:
        """The key's only array, if that is a mask or all of np.nonzero(mask)."""
        arrays = [array for array, _ in self.arrays]
        first = arrays[0]
        if type(first) is Tracer:
            return first.node if len(arrays) == 1 and first.dtype == bool else None
        mask: Node = first.mask
        whole = len(arrays) == mask.ndim and self.shape[: mask.ndim] == mask.shape
        in_order = all(
            type(x) is Selection and x.mask is mask and x.coordinate == axis
            for axis, x in enumerate(arrays)
        )
        return mask if whole and in_order else None

    def indices(self) -> tuple[list[Node], Selection | None]:
        """Checked, non-negative indices of one shape, and the selection that they are under."""
        arrays = [
            (part, axis + offset)
            for array, axis in self.arrays
            for offset, part in enumerate(nonzero(array) if array.dtype == bool else (array,))
        ]
        selection = first_selection([array for array, _ in arrays])
        if selection is not None:
            arrays = [(selection.align(array), axis) for array, axis in arrays]
        try:
            shape = broadcast_shapes(*(array.shape for array, _ in arrays))
        except ValueError as error:
            raise IndexError(f"shape mismatch between indexing arrays: {error}") from None
        active = None if selection is None else selection.where.node
        nodes = [
            checked_index(array.node, extent, axis, active)
            if 0 not in shape
            else graph.cast(array.node, np.int64)
            for (array, axis), extent in zip(arrays, self.shape, strict=False)
        ]
        return [graph.broadcast_to(node, shape) for node in nodes], selection


def moving_slices(rank: int, key: Any) -> tuple[dict[int, slice], Any]:
    """By axis, the slices whose bounds come from the data, and the key with `:` for each."""
    items = key if isinstance(key, tuple) else (key,)
    if not any(map(is_moving, items)):
        return {}, key
    rest = tuple(slice(None) if is_moving(item) else _read_item(item) for item in items)
    spare = rank - sum(map(_axes_used, rest))
    if spare < 0 or sum(item is ... for item in rest) > 1:
        return {}, rest  # to be refused
    axes = itertools.accumulate((spare if x is ... else _axes_used(x) for x in rest), initial=0)
    return {axis: item for axis, item in zip(axes, items, strict=False) if is_moving(item)}, rest


def parse_key(shape: Shape, key: Any) -> Key:
    items = [_read_item(item) for item in (key if isinstance(key, tuple) else (key,))]
    ellipses = sum(item is ... for item in items)
    if ellipses > 1:
        raise IndexError("an index can only have a single ellipsis ('...')")
    used, rank = sum(map(_axes_used, items)), len(shape)
    if used > rank:
        raise IndexError(
            f"too many indices for array: array is {rank}-dimensional, but {used} were indexed"
        )
    origin = [0] * rank
    sliced: list[tuple[int, tuple[int, ...]]] = []
    indexed: list[tuple[int, tuple[int, ...]]] = []
    arrays: list[tuple[Any, int]] = []
    advanced: list[tuple[int, int]] = []  # Of each integer or array: its place in key and result.
    axis = 0
    for place, item in enumerate(items if ellipses else [*items, ...]):
        span = range(axis, axis + (rank - used if item is ... else _axes_used(item)))
        if item is None:
            sliced.append((1, unit_move(rank, None)))
        elif item is ...:
            sliced.extend((shape[other], unit_move(rank, other)) for other in span)
        elif type(item) is slice:
            origin[axis], count, step = _picked(item, shape[axis])
            sliced.append((count, unit_move(rank, axis, step)))
        elif type_of(item) is int:
            advanced.append((place, len(sliced)))
            if not -shape[axis] <= item < shape[axis]:
                raise IndexError(_out_of_bounds(f"index {item}", axis, shape[axis]) + user_line())
            origin[axis] = item if item >= 0 else item + shape[axis]
        else:
            advanced.append((place, len(sliced)))
            if item.dtype == bool and item.shape != shape[axis : span.stop]:
                raise IndexError(
                    f"boolean index of shape {item.shape} did not match indexed array of shape "
                    f"{shape} from axis {axis}{user_line()}"
                )
            arrays.append((item, axis))
            indexed.extend((shape[other], unit_move(rank, other)) for other in span)
        axis = span.stop
    adjacent = advanced and advanced[-1][0] - advanced[0][0] == len(advanced) - 1
    axes = indexed + sliced
    return Key(
        tuple(extent for extent, _ in axes),
        origin,
        [move for _, move in axes],
        arrays,
        advanced[0][1] if adjacent else 0,
        bool(ellipses),
    )


def _picked(item: slice, extent: int) -> tuple[int, int, int]:
    """The first index that a slice picks, how many it picks, and its step."""
    step = slice(None, None, item.step).indices(0)[2]
    first, last = (0, extent) if step > 0 else (-1, extent - 1)

    def clamped(bound: Any, default: int) -> int:
        if bound is None:
            return default
        if not hasattr(type(bound), "__index__"):
            slice(bound).indices(0)  # Python has the error.
        if (bound := as_int(bound)) < 0:
            return bound + extent if bound + extent >= first else first
        return bound if bound <= last else last

    start = clamped(item.start, first if step > 0 else last)
    reach = clamped(item.stop, last if step > 0 else first) - start
    count = -(-reach // step)
    return (start, count, step) if (reach > 0) == (step > 0) and reach else (0, 0, step)


def _read_item(item: Any) -> Any:
    if item is None or item is ... or type_of(item) in (int, slice):
        return item
    if type(item) is Selection:
        if item.dtype.kind not in "iu":
            raise unsupported(
                "Indexing with a selection from a mask", "Combine the masks with `&`."
            )
        return item
    if not holds_arrays(item) and not isinstance(item, list | tuple | range | bool | np.bool_):
        try:
            return as_int(item)
        except TypeError:
            raise IndexError(_VALID + user_line()) from None
    array = lift(item)
    if array.size == 0 and isinstance(item, list | tuple | range):
        return lift(array, np.int64)
    if dtypes.is_inexact(array.dtype):
        raise IndexError(_VALID + user_line())
    if array.scalar and array.dtype != bool and is_constant(array.node):
        return as_int(array)
    return array


def _axes_used(item: Any) -> int:
    if item is None or item is ...:
        return 0
    return item.ndim if type(item) is Tracer and item.dtype == bool else 1


def _out_of_bounds(subject: str, axis: int, extent: object) -> str:
    return f"{subject} is out of bounds for axis {axis} with size {extent}"


def checked_index(index: Node, extent: int, axis: int, active: Node | None = None) -> Node:
    """As int64, counted from the start. Only the `active` elements need to be in range."""
    limits = np.iinfo(index.dtype)
    low, high = limits.min, limits.max
    index = graph.cast(index, np.int64)
    if index.size == 0:
        return index
    reach = None
    if active is None and is_constant(index):
        reach = range_of(index)
        if reach is None and not depends_on_sizes(index):
            values = concrete(index, "An index")
            reach = int(values.min()), int(values.max())
    if reach is not None:
        low, high = reach
        if low < -extent or high >= extent:
            worst = low if low < -extent else high
            raise IndexError(_out_of_bounds(f"index {worst}", axis, extent) + user_line())
    if low < 0:
        from_end = graph.elementwise("add", index, graph.constant(extent, np.int64))
        index = select(compare("less", index, 0), from_end, index)
    if low < -extent or high >= extent:
        failed = compare("greater_equal", graph.cast(index, np.uint64), extent)
        if active is not None:
            failed = graph.elementwise("logical_and", failed, active)
        check(failed, IndexError, _out_of_bounds("an index", axis, "{}"), extent)
    return index


@implements(np.nonzero)
def nonzero(a: Any) -> tuple[Any, ...]:
    mask = lift(a)
    if mask.ndim == 0:
        raise unsupported("A 0-d mask in np.nonzero or beside other index arrays")
    if is_constant(mask.node):
        return tuple(Tracer(graph.literal(x)) for x in np.nonzero(concrete(mask.node, "A mask")))
    node = graph.cast(mask.node, bool)
    grids = (graph.broadcast_to(positions(mask.shape, k), mask.shape) for k in range(mask.ndim))
    return tuple(Selection(Tracer(grid), node, 0, axis) for axis, grid in enumerate(grids))
