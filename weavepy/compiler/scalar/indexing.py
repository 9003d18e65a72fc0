"""Indexing arrays inside a kernel, and their other views."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from weavepy.compiler.dtypes import BOOL, part_dtype
from weavepy.compiler.scalar import arrays, numbers
from weavepy.compiler.scalar.values import (
    NOTHING,
    Built,
    Known,
    Lazy,
    Number,
    Position,
    Unsupported,
    View,
    is_array,
)
from weavepy.compiler.scalar.words import LONGEST, LOWEST, Inside, Word
from weavepy.compiler.scalar.writer import Writer


def position(w: Writer, index: Word, extent: Word) -> Word:
    """Counted from the end if it is negative. It exits if that is out of range."""

    def from_the_end() -> Word:
        w.require((wrapped := index + extent).is_below(extent) & (index < 0))
        return wrapped

    if isinstance(index, Inside):
        return index
    if index.low >= 0:
        w.require(index < extent)
    else:
        index = w.fork(~index.is_below(extent), from_the_end, lambda: index, rarely=True)
    return index.within(0, max(extent.high - 1, 0))


def range_length(w: Writer, start: Word, stop: Word, step: Word) -> Word:
    """Of bounds that are not far apart, and a step that is not zero."""
    is_forward = step > 0
    distance = is_forward.pick(stop - start, start - stop)
    stride = is_forward.pick(step, -step)
    return (distance + (stride - 1)).at_least(0).quotient(stride)


def _sliced(w: Writer, bounds: Sequence[Any], extent: Word) -> tuple[Word, Word, Word]:
    """The start, the length and the step."""
    start, stop, step = (None if x is NOTHING else numbers.integer(w, x) for x in bounds)
    step = w.of(1) if step is None else step
    w.require(~step.equals(0) & (step > -LONGEST) & (step < LONGEST))
    step = step.within(-LONGEST, LONGEST)
    lowest = (step > 0).pick(0, -1)
    highest = extent + lowest

    def clamped(index: Word | None, default: Word) -> Word:
        if index is None:
            return default
        wrapped = (index < 0).pick(index.within(LOWEST, -1) + extent, index)
        return wrapped.at_least(lowest).at_most(highest)

    first = clamped(start, (step > 0).pick(lowest, highest))
    length = range_length(w, first, clamped(stop, (step > 0).pick(highest, lowest)), step)
    # One whose ends both move is taken for a short window, however long the array.
    moves = start is not None and stop is not None and start.known is None
    return first, length.within(0, extent.high).sized(frozenset() if moves else extent.sizes), step


def _is_ellipsis(item: Any) -> bool:
    return isinstance(item, Known) and item.real is ...


def _is_slice(item: Any) -> bool:
    return isinstance(item, Built) and item.maker is slice


def _keys(key: Any) -> list[Any]:
    return list(key.items) if isinstance(key, Built) and key.maker is tuple else [key]


def is_fancy(key: Any) -> bool:
    return any(is_array(x) or (isinstance(x, Built) and x.is_sequence) for x in _keys(key))


def view_at(w: Writer, view: View, key: Any) -> View:
    """For integers, slices, None and `...`. One element is a view with no axes."""
    keys = _keys(key)
    spare = len(view.shape) - sum(x is not NOTHING and not _is_ellipsis(x) for x in keys)
    if spare < 0 or sum(map(_is_ellipsis, keys)) > 1 or is_fancy(key):
        raise Unsupported("it has an index that does not fit the array")
    at = next((at for at, x in enumerate(keys) if _is_ellipsis(x)), len(keys))
    has_ellipsis = at < len(keys)
    keys[at : at + 1] = [None] * spare
    axes, offset, shape, strides = zip(view.shape, view.strides, strict=True), w.of(0), [], []
    for item in keys:
        extent, stride = (w.of(1), w.of(0)) if item is NOTHING else next(axes)
        if _is_slice(item):
            start, extent, step = _sliced(w, item.items, extent)
            offset, stride = offset + start * stride, stride * step
        elif item is not None and item is not NOTHING:
            offset += position(w, numbers.integer(w, item), extent) * stride
            continue
        shape.append(extent)
        strides.append(stride)
    if has_ellipsis and not shape:
        raise Unsupported("it has an array of no axes")
    return view.viewed(view.data.moved(offset), shape, strides)


def value_of(w: Writer, view: View) -> View | Number:
    if view.shape:
        return view
    w.reads += 1
    return w.read_number(view.data.value, view.dtype, False)


def item(w: Writer, array: Any, key: Any) -> Any:
    view = arrays.stored(w, array) if isinstance(array, Lazy) else array
    return _gathered(w, view, key) if is_fancy(key) else value_of(w, view_at(w, view, key))


def _gathered(w: Writer, view: View, key: Any) -> View:
    """For one array of integers, on the first axis that no integer takes."""
    *leading, picks = _keys(key)
    picks = arrays.stored(w, picks)
    if (
        picks.dtype.kind not in "iu"
        or not all(isinstance(x, Number) for x in leading)
        or len(leading) >= len(view.shape)
    ):
        raise Unsupported("it indexes by a mask, or by arrays and slices together")
    view, rank = view_at(w, view, Built(tuple, leading)), len(picks.shape)
    result = arrays.allocate(w, view.dtype, (*picks.shape, *view.shape[1:]))
    arrays.note_work(w, result.shape, 2)
    with arrays.positions(w, picks.shape, in_lanes=False) as outer:
        index = numbers.wrapped(w, picks.dtype, arrays.element(w, picks, outer))
        row = position(w, numbers.integer(w, index), view.shape[0])
        with arrays.positions(w, view.shape[1:], in_lanes=False) as inner:
            value = arrays.element(w, view, Position((row, *inner.indices)))
            arrays.set_element(w, result, Position((*outer.indices[:rank], *inner.indices)), value)
    return result


def set_item(w: Writer, view: View, key: Any, value: Any) -> None:
    if (
        is_array(key)
        and key.dtype == BOOL
        and len(key.shape) == len(view.shape)
        and isinstance(value, Number)
    ):
        for own, wanted in zip(key.shape, view.shape, strict=True):
            w.require(own.equals(wanted))
        operands = key, numbers.fitted(w, value, view.dtype), view
        loop = BOOL, view.dtype, view.dtype, view.dtype
        arrays.assign(w, view, arrays.mapped(w, w.select, operands, loop, 1))
    else:
        arrays.assign(w, view_at(w, view, key), value)


def transposed(view: View) -> View:
    return view.viewed(view.data, view.shape[::-1], view.strides[::-1])


def with_axis(w: Writer, view: View, axis: int) -> View:
    shape, strides = list(view.shape), list(view.strides)
    shape.insert(axis, w.of(1))
    strides.insert(axis, w.of(0))
    return view.viewed(view.data, shape, strides)


def complex_part(w: Writer, value: Any, imaginary: bool) -> Any:
    dtype = part_dtype(value.dtype)
    if value.dtype.kind != "c":
        if imaginary or dtype == BOOL:
            raise Unsupported("it takes a part of a number that is not complex")
        return value
    if isinstance(value, Number):
        return Number(dtype, Word(w, w.parts(value.word.value)[imaginary]), value.is_python)
    view = arrays.stored(w, value)
    data = view.data.moved(w.of(imaginary * dtype.itemsize))
    return View(dtype, data, view.owner, view.writable, view.born, view.shape, view.strides)
