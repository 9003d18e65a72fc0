"""Arrays made of copies of others: concatenation, repetition and padding."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np

from weavepy.compiler import graph
from weavepy.compiler.symbolic import hint, substituted, type_of
from weavepy.compiler.trace import layout
from weavepy.compiler.trace.arguments import (
    as_array,
    as_axis,
    as_int,
    as_ints,
    as_shape,
    deliver,
    flat_or_along,
    laid_out,
    require_cast,
    result_type,
    static,
)
from weavepy.compiler.trace.borrowing import borrow, borrowed
from weavepy.compiler.trace.constants import depends_on_arrays
from weavepy.compiler.trace.errors import unsupported, user_line
from weavepy.compiler.trace.registry import implements
from weavepy.compiler.trace.shapes import along, axis_order
from weavepy.compiler.trace.tessellation import tessellate
from weavepy.compiler.trace.tracer import Tracer, as_dtype, holds_arrays, lift

borrow("hstack vstack dstack column_stack block")

_MOST_SLICES = 4


@implements(np.concatenate)
def concatenate(
    arrays: Any, /, axis: Any = 0, out: Any = None, *, dtype: Any = None, casting: Any = "same_kind"
) -> Any:
    items = list(arrays)
    if not items:
        raise ValueError("need at least one array to concatenate")
    if dtype is None:
        dtype = result_type(*items) if out is None else lift(out).dtype
    parts = [lift(item) for item in items]
    for item, part in zip(items, parts, strict=True):
        if not part.weak and type_of(item) is not int:
            require_cast(part.dtype, as_dtype(dtype), casting)
    nodes = [graph.cast(part.node, as_dtype(dtype)) for part in parts]
    if axis is None:
        nodes, axis = [graph.reshape(node, (node.size,)) for node in nodes], 0
    if any(node.ndim == 0 for node in nodes):
        raise ValueError("zero-dimensional arrays cannot be concatenated" + user_line())
    axis = as_axis(axis, nodes[0].ndim)
    others = [(x.ndim, x.shape[:axis], x.shape[axis + 1 :]) for x in nodes]
    if any(each != others[0] for each in others):
        shapes = ", ".join(str(node.shape) for node in nodes)
        raise ValueError(f"shapes {shapes} differ on other axes than {axis}{user_line()}")
    joined = graph.concatenate(nodes, axis)
    if joined.ndim < 2 or all(part.plainly_c_ordered for part in parts):
        return deliver(Tracer(joined), out)
    order = layout.joined_order(joined.ndim, [(part.shape, part.strides) for part in parts])
    return deliver(laid_out(joined, order), out)


@implements(np.stack)
def stack(arrays: Any, axis: Any = 0, out: Any = None, **options: Any) -> Any:
    """NumPy's own code puts the shapes in a set, which would pin them."""
    if not hasattr(arrays, "__getitem__"):
        np.stack(arrays)  # NumPy has the error.
    if not (parts := [as_array(item) for item in arrays]):
        raise ValueError("need at least one array to stack")
    if any(part.shape != parts[0].shape for part in parts):
        raise ValueError("all input arrays must have the same shape" + user_line())
    axis = as_axis(axis, parts[0].ndim + 1)
    return concatenate([part[along(axis, None)] for part in parts], axis, out, **options)


@implements(np.append)
def append(arr: Any, values: Any, axis: Any = None) -> Any:
    return concatenate([as_array(arr), as_array(values)], axis)


def take_known(a: Any, order: Any, axis: int) -> Any:
    """Picks by concrete indices: with slices if they form a few runs, so that it still fuses."""
    order = np.asarray(order, np.int64)
    cuts = np.flatnonzero(np.diff(order) != 1) + 1
    if order.size == 0 or len(cuts) >= _MOST_SLICES:
        return a[along(axis, Tracer(graph.literal(order)))]
    runs = np.split(order, cuts)
    return concatenate([a[along(axis, slice(run[0], run[-1] + 1))] for run in runs], axis)


@implements(np.delete)
def delete(arr: Any, obj: Any, axis: Any = None) -> Any:
    arr, axis = flat_or_along(arr, axis)
    if type_of(obj) is int and -arr.shape[axis] <= obj < arr.shape[axis]:
        before, rest = _cut(arr, obj, axis)
        result = concatenate([before, rest[along(axis, slice(1, None))]], axis)
    else:
        kept = np.delete(np.arange(arr.shape[axis]), static(obj, "A position"))
        result = take_known(arr, kept, axis)
    return laid_out(result.node, axis_order(arr, "A"))


def _cut(a: Any, place: int, axis: int) -> tuple[Any, Any]:
    return a[along(axis, slice(None, place))], a[along(axis, slice(place, None))]


@implements(np.insert)
def insert(arr: Any, obj: Any, values: Any, axis: Any = None) -> Any:
    arr, axis = flat_or_along(arr, axis)
    is_one_cut = type_of(obj) is int and -arr.shape[axis] <= obj <= arr.shape[axis]
    extent, where = arr.shape[axis], 0 if is_one_cut else static(obj, "A position")
    where = np.arange(*where.indices(extent)) if isinstance(where, slice) else np.asarray(where)
    where = where if where.size else where.astype(np.intp)
    new: Any = lift(values, arr.dtype)
    new = new[(*[None] * (arr.ndim - new.ndim), ...)]
    if where.ndim == 0:
        new = np.moveaxis(new, 0, axis)
    count = new.shape[axis] if where.size == 1 else where.size
    new = np.broadcast_to(new, (*arr.shape[:axis], count, *arr.shape[axis + 1 :]))
    if is_one_cut:
        before, rest = _cut(arr, obj, axis)
        return laid_out(concatenate([before, new, rest], axis).node, axis_order(arr, "A"))
    order = np.insert(np.arange(extent), where, np.arange(extent, extent + count))
    return laid_out(
        take_known(concatenate([arr, new], axis), order, axis).node, axis_order(arr, "A")
    )


@implements(np.tile)
def tile(A: Any, reps: Any) -> Any:
    array, reps = as_array(A), as_shape(reps)
    shape = (1,) * (len(reps) - array.ndim) + array.shape
    reps = (1,) * (array.ndim - len(reps)) + reps
    if all(count == 1 for count in reps):
        return laid_out(array.node, axis_order(array, "K")).reshape(shape)
    return tessellate(array, tuple(map(operator.mul, shape, reps)))


@implements(np.resize)
def resize(a: Any, new_shape: Any) -> Any:
    flat, shape = as_array(a).ravel(), as_shape(new_shape)
    if flat.size == 0:
        return Tracer(graph.full(shape, 0, flat.dtype))
    return tessellate(flat, (math.prod(shape),)).reshape(shape)


@implements(np.repeat)
def repeat(a: Any, repeats: Any, axis: Any = None) -> Any:
    a, axis = flat_or_along(a, axis)
    counts = as_ints(repeats, "A count of np.repeat")
    if len(counts) != 1:
        return Tracer(take_known(a, np.repeat(np.arange(a.shape[axis]), counts), axis).node)
    before, extent, after = a.shape[:axis], a.shape[axis], a.shape[axis + 1 :]
    spaced = graph.expand_dims(a.node, [axis + 1])
    copies = graph.broadcast_to(spaced, as_shape((*before, extent, *counts, *after)))
    return Tracer(graph.reshape(copies, (*before, extent * counts[0], *after)))


@implements(np.roll)
def roll(a: Any, shift: Any, axis: Any = None) -> Any:
    a = as_array(a)
    if axis is None:
        return roll(a.ravel(), shift, 0).reshape(a.shape)
    order = axis_order(a, "K")
    if type(shift) is Tracer and not shift.shape and depends_on_arrays(shift.node):
        extent = a.shape[axis := as_axis(axis, a.ndim)]
        index = np.subtract(Tracer(graph.iota(extent)), lift(shift, np.int64) % max(extent, 1))
        return laid_out(a[along(axis, index)].node, order)
    shifts = [0] * a.ndim
    amounts = as_ints(shift, "A shift")
    for at, along_axis in np.broadcast(range(len(amounts)), as_ints(axis, "An axis")):
        shifts[as_axis(along_axis, a.ndim)] += amounts[at]
    for axis, amount in enumerate(shifts):
        if a.size and (cut := -amount % a.shape[axis]):
            a = concatenate([a[along(axis, slice(cut, None))], a[along(axis, slice(cut))]], axis)
    return laid_out(a.node, order)


_PAD_STATISTICS: dict[str, Any] = {"maximum": np.max, "minimum": np.min, "mean": np.mean}
_PAD_OPTIONS = {"constant": "constant_values", "reflect": "reflect_type"}
_PAD_OPTIONS |= {"symmetric": "reflect_type", **dict.fromkeys(_PAD_STATISTICS, "stat_length")}


@implements(np.pad)
def pad(array: Any, pad_width: Any, mode: Any = "constant", **kwargs: Any) -> Any:
    result: Any = as_array(array)
    order = axis_order(result, "A")
    if extra := set(kwargs) - {_PAD_OPTIONS.get(mode)}:
        raise ValueError(f"unsupported keyword arguments for mode '{mode}': {extra}")
    known = mode in (*_PAD_OPTIONS, "edge", "wrap", "empty")
    is_odd = kwargs.get("reflect_type") == "odd"
    if not known or kwargs.get("stat_length") is not None:
        raise unsupported(
            f"np.pad with mode={mode!r} and {list(kwargs) or 'no options'}",
            "constant, edge, reflect, symmetric, wrap, maximum, minimum and mean can be.",
        )
    widths = _pad_widths(pad_width, result.ndim)
    fills = _pad_values(kwargs.get("constant_values", 0), result.dtype, result.ndim)
    for axis, (before, after) in enumerate(widths):
        if not before and not after:
            continue
        if mode in ("constant", "empty"):
            sides = list(fills[axis])
        elif result.shape[axis] == 0:
            raise ValueError(f"can't extend empty axis {axis} using mode '{mode}'")
        elif mode in _PAD_STATISTICS:
            value = _PAD_STATISTICS[mode](result, axis, keepdims=True)
            sides = [value.round() if mode == "mean" and result.dtype.kind in "iu" else value] * 2
        elif is_odd and result.shape[axis] > 1:
            sides = _odd_borders(result, axis, before, after, mode)
        else:
            sides = _borders(result, axis, before, after, mode)
        left, right = (
            np.broadcast_to(lift(side), (*result.shape[:axis], n, *result.shape[axis + 1 :]))
            for side, n in zip(sides, (before, after), strict=True)
        )
        result = concatenate([left, result, right], axis, dtype=result.dtype, casting="unsafe")
    return laid_out(result.node, order)


def _pad_widths(pad_width: Any, ndim: int) -> Any:
    if isinstance(pad_width, dict):
        by_axis = {as_axis(axis, ndim): width for axis, width in pad_width.items()}
        pad_width = [np.broadcast_to(by_axis.get(axis, 0), 2).tolist() for axis in range(ndim)]
    given = static(pad_width, "A width of np.pad")
    if np.asarray(substituted(given, hint)).dtype.kind not in "iu":
        raise TypeError("`pad_width` must be of integral type.")
    widths: list[int] = []

    def place(width: Any) -> Any:
        if np.iterable(width):
            return [place(each) for each in width]
        widths.append(as_int(width))
        return len(widths) - 1

    places = np.broadcast_to(place(given), (ndim, 2))
    if any(width < 0 for width in widths):
        raise ValueError("index can't contain negative values")
    return [(widths[before], widths[after]) for before, after in places]


def _pad_values(values: Any, dtype: np.dtype[Any], ndim: int) -> Any:
    """A pair for each axis. NumPy converts them from an array, so -1 fits an unsigned dtype."""
    if holds_arrays(values):
        return np.broadcast_to(lift(as_array(values), dtype), (ndim, 2))
    pairs = np.broadcast_to(values, (ndim, 2))
    return [np.pad(np.empty(0, dtype), 1, constant_values=pair) for pair in pairs]


def _borders(a: Any, axis: int, before: int, after: int, mode: str) -> list[Any]:
    extent = a.shape[axis]
    if mode == "edge" or extent == 1:
        return [a[along(axis, slice(1))], a[along(axis, slice(-1, None))]]
    if max(before, after) >= extent:
        order = np.pad(np.arange(extent), (before, after), mode)  # type: ignore[call-overload]
        return [take_known(a, part, axis) for part in (order[:before], order[before + extent :])]
    if mode == "wrap":
        return [a[along(axis, slice(extent - before, None))], a[along(axis, slice(after))]]
    skip = int(mode == "reflect")
    parts = slice(skip, skip + before), slice(extent - skip - after, extent - skip)
    return [np.flip(a[along(axis, part)], axis) for part in parts]


def _odd_borders(a: Any, axis: int, before: int, after: int, mode: str) -> list[Any]:
    if max(before, after) >= a.shape[axis]:
        raise unsupported("np.pad with an odd reflection that is as wide as its axis")
    edges, mirrored = (_borders(a, axis, before, after, each) for each in ("edge", mode))
    return [2 * edge - side for edge, side in zip(edges, mirrored, strict=True)]


class _IndexTrick:
    """Stands for one of NumPy's objects that are indexed rather than called."""

    def __init__(self, original: Any) -> None:
        self.original = original

    def __getitem__(self, key: Any) -> Any:
        def known(item: Any) -> Any:
            if not isinstance(item, slice):
                return item
            return slice(*static((item.start, item.stop, item.step), "A bound of a grid"))

        if self.original in (np.mgrid, np.ogrid) and not isinstance(key, slice):
            # The points of a grid with several axes are rounded otherwise than those of np.arange.
            lines = [Tracer(graph.literal(line)) for line in np.ogrid[tuple(map(known, key))]]
            grids = np.meshgrid(*lines, sparse=self.original.sparse, indexing="ij")
            return grids if self.original.sparse else np.stack(grids)
        key = tuple(map(known, key)) if isinstance(key, tuple) else known(key)
        if not holds_arrays(key):
            return Tracer(graph.literal(self.original[key]))
        if isinstance(key, tuple) and isinstance(key[0], str) and key[0] in ("r", "c"):
            raise unsupported(f"The directive {key[0]!r}, which makes a matrix,", "Use reshape.")
        return borrowed(type(self.original).__getitem__)(self.original, key)


INDEX_TRICKS = {name: _IndexTrick(vars(np)[name]) for name in ("r_", "c_", "mgrid", "ogrid")}
