"""Reading and writing `a[key]`."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np

from weavepy.compiler import dtypes, graph
from weavepy.compiler.graph import Kind, Node
from weavepy.compiler.graph.build import identity_of
from weavepy.compiler.graph.strides import memory_order
from weavepy.compiler.graph.views import is_sparse
from weavepy.compiler.symbolic import type_of
from weavepy.compiler.trace import layout, positions, yielding
from weavepy.compiler.trace.arguments import fit, laid_out
from weavepy.compiler.trace.constants import check, concrete, is_constant
from weavepy.compiler.trace.context import current_trace
from weavepy.compiler.trace.errors import unsupported
from weavepy.compiler.trace.keys import Key, moving_slices, parse_key
from weavepy.compiler.trace.registry import implements
from weavepy.compiler.trace.selection import Selection
from weavepy.compiler.trace.tracer import Tracer, lift, wrap
from weavepy.compiler.trace.ufuncs import compare, select
from weavepy.compiler.trace.windows import Window

# An element of a constant array up to this size is read while tracing.
_LARGEST_EVALUATED = 1 << 20


@implements(operator.getitem)
def getitem(array: Any, item: Any) -> Any:
    if type(array) is Selection:
        return _index_selection(array, item)
    array = lift(array)
    moving, item = moving_slices(array.ndim, item)
    for axis, each in moving.items():
        window = Window(array, axis, each)
        if len(moving) == 1 and (current_trace().cuts_windows or window.length is None):
            return _index_selection(window.selected(), item)
        array = window.whole()
    result = _read(array, item)
    if type(result) is Tracer and not result.scalar:
        result.swapped = array.swapped
    return result


def _read(array: Tracer, item: Any) -> Any:
    if array.weak:
        raise TypeError(f"'{array.__class__.__name__}' object is not subscriptable")
    key = parse_key(array.shape, item)
    if not key.arrays:
        if key.shape or key.has_ellipsis:
            return array.alias(key.view)
        return _element(key.view(array.node))
    mask = key.mask
    if mask is not None and (mask.ndim == 0 or not is_constant(mask)):
        values = _to_position(key.view(array.node), mask.ndim, key.position)
        return _selected(values, mask, key.position)
    indices, selection = key.indices()
    if all(type(index) is Tracer and index.scalar for index, _ in key.arrays):
        row = array.alias(lambda node: graph.gather(key.view(node), indices))
        return row if row.shape or key.has_ellipsis else wrap(row.node)
    rank = indices[0].ndim
    values = _to_position(array.gathered(key.view, indices), rank, key.position)
    if selection is None:
        if values.ndim < 2:
            return wrap(values)
        return laid_out(values, _gathered_order(array.alias(key.view), key, len(indices), rank))
    yielding.dense_work(values.size)
    leading = rank - selection.trailing - selection.mask.ndim
    return _selected(values, selection.mask, key.position + leading)


@implements(operator.setitem)
def setitem(array: Any, item: Any, value: Any) -> None:
    if type(array) is Selection:
        array.coordinate = None
        if type(item) is Selection and item.dtype == bool and array.ndim == item.ndim == 1:
            array.values[array.align(item)] = value
        else:
            part = _index_selection(array, item)
            array.values[_physical_key(array, item)[0]] = part.align(value)
        return
    array = lift(array)
    array.require_writable()
    moving, item = moving_slices(array.ndim, item)
    for axis, each in moving.items():
        array = Window(array, axis, each).whole()
    key = parse_key(array.shape, item)
    target = array.alias(key.view)
    if not key.arrays:
        target.write(fit(lift(value, array.dtype).node, key.shape))
    elif (mask := key.mask) is not None and not _picks_few_of_an_input(mask, target):
        _assign_under_mask(target, key, mask, value)
    else:
        scatter("set", target, key, value)


def scatter(combiner: str, target: Tracer, key: Key, value: Any) -> None:
    """Combines `value` into the elements of `target`, the key's view, that its arrays pick."""
    indices, selection = key.indices()
    index_shape, rest = indices[0].shape, target.shape[len(indices) :]
    shape = rest[: key.position] + index_shape + rest[key.position :]
    if selection is not None:
        yielding.dense_work(math.prod(shape))
        leading = len(index_shape) - selection.trailing - selection.mask.ndim
        frame = Tracer(graph.full(shape, 0, bool))
        value = Selection(frame, selection.mask, key.position + leading).align(value)
    values = fit(lift(value, target.dtype).node, shape)
    values = _from_position(values, len(index_shape), key.position)
    if selection is not None and values.size:
        active = graph.broadcast_to(selection.where.node, index_shape)
        indices, values = _harmless_unless(active, combiner, target, indices, values)
    target.scatter(combiner, indices, values)


def _harmless_unless(
    active: Node, combiner: str, target: Tracer, indices: list[Node], values: Node
) -> tuple[list[Node], Node]:
    """The same scatter, in which the entries that are not `active` change nothing.

    They combine an identity, or repeat the last assignment. If there is none, they assign an
    element to itself.
    """
    rows = graph.expand_dims(active, range(active.ndim, values.ndim))
    if combiner != "set":
        is_sum = combiner == "add" and dtypes.is_inexact(values.dtype)
        return indices, select(
            rows, values, -0.0 if is_sum else identity_of(combiner, values.dtype)
        )
    numbers = select(active, graph.reshape(graph.iota(active.size), active.shape), -1)
    last = graph.reshape(graph.reduce("maximum", numbers, range(active.ndim)), ())

    def at_last(node: Node) -> Node:
        return graph.gather(graph.reshape(node, (active.size, *node.shape[active.ndim :])), [last])

    spare = [at_last(index) for index in indices]
    old = target.gathered(lambda node: node, spare)
    values = select(rows, values, select(compare("less", last, 0), old, at_last(values)))
    return [select(active, *pair) for pair in zip(indices, spare, strict=True)], values


def _picks_few_of_an_input(mask: Node, target: Tracer) -> bool:
    """Elsewhere a mask is better than a scatter, since it fuses with what computes the array."""
    if not (target.is_input and mask.ndim and is_constant(mask)):
        return False
    return is_sparse(int(np.count_nonzero(concrete(mask, "A mask"))), mask)


def _assign_under_mask(target: Tracer, key: Key, mask: Node, value: Any) -> None:
    old = Selection(Tracer(_to_position(target.node, mask.ndim, key.position)), mask, key.position)
    if type(value) is not Selection:
        value = lift(value, target.dtype)
        axis = value.ndim - old.trailing - 1
        if axis >= 0 and value.shape[axis] != 1:
            if is_constant(mask):
                return scatter("set", target, key, value)
            value = _spread(value, axis, old)
    new = fit(lift(old.align(value), target.dtype).node, old.values.shape)
    merged = select(old.where.node, new, old.values.node)
    target.write(_from_position(merged, mask.ndim, key.position))


def _spread(values: Tracer, axis: int, selection: Selection) -> Selection:
    """Deals the entries along an axis of `values` to the selected places, in order."""
    mask, count = selection.mask, values.shape[axis]
    message = "cannot assign {} input values to a different number of masked places"
    check(compare("not_equal", selection.count.node, count), ValueError, message, count)
    taken = graph.scan("add", graph.cast(graph.reshape(mask, (mask.size,)), np.int64), 0)
    index = graph.elementwise("subtract", taken, graph.constant(1, np.int64))
    rows = graph.gather(_from_position(values.node, 1, axis), [graph.reshape(index, mask.shape)])
    return Selection(Tracer(_to_position(rows, mask.ndim, axis)), mask, axis)


def _gathered_order(view: Tracer, key: Key, count: int, rank: int) -> layout.AxisOrder:
    """In memory NumPy puts the `rank` axes of the indices first, and then the sliced ones."""
    sliced = memory_order(view.strides[count:])
    moved = (axis if axis < key.position else axis + rank for axis in sliced)
    return (*range(key.position, key.position + rank), *moved)


def _selected(values: Node, mask: Node, axis: int) -> Selection:
    selection = Selection(Tracer(values), mask, axis)
    # Replacing what is not selected keeps its infinities and NaNs out of gradients.
    return selection.like(selection.filled(1)) if dtypes.is_inexact(values.dtype) else selection


def _element(node: Node) -> Any:
    """A real NumPy scalar if it is known, since those also serve as keys, counts and so on."""
    source = node.inputs[0] if node.kind is Kind.VIEW else node
    if not is_constant(source) or math.prod(source.shape) > _LARGEST_EVALUATED:
        return wrap(node)
    return concrete(source, "An element")[() if source is node else node.attr.origin]


def _to_position(node: Node, count: int, position: int) -> Node:
    """Moves the first `count` axes behind the `position` axes that follow them."""
    end = count + position
    return graph.transpose(node, [*range(count, end), *range(count), *range(end, node.ndim)])


def _from_position(node: Node, count: int, position: int) -> Node:
    return _to_position(node, position, count)


def _index_selection(selection: Selection, item: Any) -> Any:
    if type(item) is Selection and item.dtype == bool and item.ndim == 1 and selection.axis == 0:
        same_rows = Selection(Tracer(selection.mask), selection.mask, 0)
        mask = graph.elementwise("logical_and", selection.mask, same_rows.align(item).node)
        return _selected(selection.values.node, mask, 0)
    if type_of(item) is int and selection.axis == 0:
        return _entry(selection, item)
    key, axis = _physical_key(selection, item)
    return selection.view_of(selection.values[key], axis)


def _entry(selection: Selection, number: int) -> Tracer:
    """One of the selected entries, counted from either end."""
    mask: Any = Tracer(selection.mask).ravel()
    mask, skipped = (mask, number) if number >= 0 else (mask[::-1], ~number)
    message = f"index {number} is out of bounds for what the mask selects"
    found = positions.nth_true(mask, skipped)
    check((found >= mask.size).node, IndexError, message)
    rows = selection.values.reshape(mask.size, *selection.values.shape[selection.mask.ndim :])
    entry = graph.gather(rows.node, [(found if number >= 0 else mask.size - 1 - found).node])
    return Tracer(entry, scalar=not entry.shape, read_only="it is one row of `a[mask]`")


def _physical_key(selection: Selection, item: Any) -> tuple[tuple[Any, ...], int]:
    """A key of integers and slices that leaves the selected axis whole, and where that ends up."""
    items = list(item) if isinstance(item, tuple) else [item]
    if not any(x is ... for x in items):
        items.append(...)
    missing = selection.ndim - sum(x is not None and x is not ... for x in items)
    if missing < 0:
        raise IndexError(f"too many indices for array: array is {selection.ndim}-dimensional")
    at = next(place for place, x in enumerate(items) if x is ...)
    items[at : at + 1] = [slice(None)] * missing
    place = [place for place, x in enumerate(items) if x is not None][selection.axis]
    basic = all(x is None or type(x) is slice or isinstance(x, int) for x in items)
    if not basic or type(items[place]) is not slice or items[place] != slice(None):
        raise unsupported(
            "Indexing along the selected axis of `a[mask]`",
            "Index before selecting, or write np.where(mask, a, fill).",
        )
    axis = sum(not isinstance(x, int) for x in items[:place])
    items[place : place + 1] = [slice(None)] * selection.mask.ndim
    return (*items, ...), axis
