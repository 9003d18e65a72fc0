"""NumPy's functions that make, view and join arrays, inside a kernel."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from weavepy.compiler.dtypes import FLOAT64, INT64, DType
from weavepy.compiler.llvm.builder import Value
from weavepy.compiler.scalar import arrays, indexing, numbers, sequences
from weavepy.compiler.scalar.functions import (
    FUNCTIONS,
    METHODS,
    as_array,
    as_number,
    dtype_option,
    implements,
    option,
    reduced,
    shape_of,
)
from weavepy.compiler.scalar.numbers import python_int
from weavepy.compiler.scalar.values import (
    NOTHING,
    Built,
    Known,
    Lazy,
    Position,
    Unsupported,
    View,
    is_array,
)
from weavepy.compiler.scalar.words import Word
from weavepy.compiler.scalar.writer import Writer

_LONGEST_RESHAPED = 1 << 20  # so that the product of three extents cannot overflow


# ---- New arrays ----


def _filled(w: Writer, shape: Any, value: Any, dtype: DType) -> View:
    items = shape.items if isinstance(shape, Built) and shape.is_sequence else [shape]
    extents = [numbers.integer(w, extent) for extent in items]
    if not extents:
        raise Unsupported("it has an array of no axes")
    for extent in extents:
        w.require(extent >= 0)
    result = arrays.allocate(w, dtype, extents)
    if value is not None:
        arrays.fill(w, result, numbers.fitted(w, as_number(value), dtype))
    return result


def _uniform(value: int | None, w: Writer, shape: Any, dtype: Any = NOTHING) -> View:
    return _filled(
        w, shape, None if value is None else w.literal(value), dtype_option(w, dtype, FLOAT64)
    )


def _uniform_like(value: int | None, w: Writer, a: Any, /, dtype: Any = NOTHING) -> View:
    a = as_array(w, a)
    return _filled(
        w, shape_of(a), None if value is None else w.literal(value), dtype_option(w, dtype, a.dtype)
    )


for _value, _name in ((0, "zeros"), (None, "empty"), (1, "ones")):
    FUNCTIONS[getattr(np, _name)] = functools.partial(_uniform, _value)
    FUNCTIONS[getattr(np, f"{_name}_like")] = functools.partial(_uniform_like, _value)


@implements(np.full)
def _full(w: Writer, shape: Any, fill_value: Any, dtype: Any = NOTHING) -> View:
    return _filled(w, shape, fill_value, dtype_option(w, dtype, as_number(fill_value).dtype))


@implements(np.full_like)
def _full_like(w: Writer, a: Any, fill_value: Any, /, dtype: Any = NOTHING) -> View:
    a = as_array(w, a)
    return _filled(w, shape_of(a), fill_value, dtype_option(w, dtype, a.dtype))


@implements(np.eye, np.identity)
def _eye(w: Writer, n: Any, /) -> Lazy:
    w.require((size := numbers.integer(w, n)) >= 0)
    counts = arrays.copied(w, _arange(w, python_int(size.at_least(0))))
    same = arrays.operate(w, np.equal, False, indexing.with_axis(w, counts, 1), counts)
    return arrays.mapped(w, lambda x: x, [same], (FLOAT64, FLOAT64), 1)


@implements(np.arange)
def _arange(w: Writer, first: Any, second: Any = None, third: Any = None, /) -> Lazy:
    bounds = [as_number(x) for x in (first, second, third) if x is not None]
    if any(x.dtype != INT64 for x in bounds):
        raise Unsupported("it calls `arange` with other numbers than ints")
    counts = sequences.make_range(w, *bounds)
    start, _, step = (item.word for item in counts.items)

    def one(at: Position) -> Value:
        lanes = w.binary("mul", w.splat(step.value, at.lanes), w.vector(range(at.lanes), "i64"))
        return w.binary("add", w.splat((start + at.indices[0] * step).value, at.lanes), lanes)

    return Lazy(INT64, (sequences.length(w, counts),), one)


@implements(np.array)
def _array(w: Writer, a: Any, /, dtype: Any = NOTHING) -> View:
    if isinstance(a, Built) and a.is_sequence and a.items:
        return arrays.stacked(w, a, None if dtype is NOTHING else dtype_option(w, dtype, FLOAT64))
    return arrays.copied(w, a := as_array(w, a), dtype_option(w, dtype, a.dtype))


@implements(np.copy, method="copy")
def _copy(w: Writer, a: Any, /) -> Any:
    return _array(w, a)


@implements(method="astype")
def _astype(w: Writer, a: Any, /, dtype: Any) -> Any:
    return _array(w, a, dtype)


@implements(np.asarray)
def _asarray(w: Writer, a: Any, /, dtype: Any = NOTHING) -> Any:
    return a if is_array(a) and dtype_option(w, dtype, a.dtype) == a.dtype else _array(w, a, dtype)


@implements(method="fill")
def _fill(w: Writer, a: Any, value: Any, /) -> Known:
    arrays.assign(w, arrays.stored(w, a), as_number(value))
    return NOTHING


# ---- Views ----

FUNCTIONS[np.transpose] = METHODS["transpose"] = lambda w, a, /: indexing.transposed(
    arrays.stored(w, a)
)


def _axis(w: Writer, axis: Any, rank: int) -> int:
    at = option(w, axis)
    if type(at) is not int or at not in range(-rank, rank):
        raise Unsupported("it names an axis that an array lacks, or several")
    return at % rank


def _part(view: View, axis: int, start: Word, length: Word) -> View:
    shape = (*view.shape[:axis], length, *view.shape[axis + 1 :])
    return view.viewed(view.data.moved(start * view.strides[axis]), shape, view.strides)


@implements(np.flip)
def _flip(w: Writer, a: Any, /, axis: Any = NOTHING) -> View:
    view = arrays.stored(w, a)
    rank, data, strides = len(view.shape), view.data, list(view.strides)
    for at in range(rank) if axis is NOTHING else [_axis(w, axis, rank)]:
        data = data.moved((view.shape[at] - 1).at_least(0) * strides[at])
        strides[at] = -strides[at]
    return view.viewed(data, view.shape, strides)


def _diagonal(w: Writer, a: Any) -> View:
    view = arrays.stored(w, a)
    if len(view.shape) != 2:
        raise Unsupported("it takes the diagonal of what is no matrix")
    shape, strides = [view.shape[0].at_most(view.shape[1])], [view.strides[0] + view.strides[1]]
    return View(view.dtype, view.data, view.owner, w.of(False), view.born, shape, strides)


FUNCTIONS[np.diagonal] = METHODS["diagonal"] = lambda w, a, /: _diagonal(w, a)
FUNCTIONS[np.trace] = METHODS["trace"] = lambda w, a, /: reduced("add", w, _diagonal(w, a))


@implements(np.diag)
def _diag(w: Writer, a: Any, /) -> View:
    if len((a := as_array(w, a)).shape) != 1:
        return _diagonal(w, a)
    result = _filled(w, Built(tuple, shape_of(a).items * 2), w.literal(0), a.dtype)
    arrays.fill(w, _diagonal(w, result), a)
    return result


@implements(method="flatten")
def _flatten(w: Writer, a: Any, /) -> View:
    view = arrays.copied(w, as_array(w, a))
    return view.viewed(view.data, [arrays.size_of(w, view.shape)], [w.of(view.dtype.itemsize)])


def _as_vector(w: Writer, a: Any) -> View:
    """Whether NumPy would copy a matrix depends on an order in memory that a kernel ignores."""
    if isinstance(a, View) and len(a.shape) > 1:
        raise Unsupported("it reshapes a matrix that is kept in a variable")
    return a if isinstance(a, View) else _flatten(w, a)


@implements(method="reshape")
def _reshape(w: Writer, a: Any, first: Any, /, *others: Any) -> View:
    view = _as_vector(w, a)
    given = first.items if isinstance(first, Built) and not others else (first, *others)
    shape = [numbers.integer(w, x) for x in given]
    spare = next((at for at, x in enumerate(shape) if x.known == -1), None)
    if not shape or len(shape) > 3:
        raise Unsupported("it reshapes to no axes, or to over three")
    for extent in (x for at, x in enumerate(shape) if at != spare):
        w.require((extent > 0) & (extent < _LONGEST_RESHAPED))
    if spare is not None:
        shape[spare] = view.shape[0].quotient(arrays.size_of(w, shape[:spare] + shape[spare + 1 :]))
    w.require(arrays.size_of(w, shape).equals(view.shape[0]))
    strides = [view.strides[0] * arrays.size_of(w, shape[at + 1 :]) for at in range(len(shape))]
    return view.viewed(view.data, [x.sized(view.shape[0].sizes) for x in shape], strides)


FUNCTIONS[np.reshape] = lambda w, a, shape, /: _reshape(w, a, shape)


@implements(np.ravel, method="ravel")
def _ravel(w: Writer, a: Any, /) -> Any:
    view = _as_vector(w, a)
    is_dense = view.strides[0].equals(view.dtype.itemsize) | (view.shape[0] <= 1)
    return w.fork(is_dense, lambda: view, lambda: arrays.copied(w, view))


# ---- Joins ----


def _parts(w: Writer, parts: Any) -> list[Any]:
    if not (isinstance(parts, Built) and parts.is_sequence and parts.items):
        raise Unsupported("it joins arrays whose number varies")
    return [as_array(w, x) for x in parts.items]


def _joined(w: Writer, items: Sequence[Any], axis: int) -> View:
    first = items[0].shape
    if any(len(x.shape) != len(first) for x in items):
        raise Unsupported("it joins arrays of different ranks")
    for x in items[1:]:
        for at in set(range(len(first))) - {axis}:
            w.require(x.shape[at].equals(first[at]))
    total = functools.reduce(Word.__add__, (x.shape[axis] for x in items))
    dtype = np.result_type(*(x.dtype for x in items))
    result, start = arrays.allocate(w, dtype, (*first[:axis], total, *first[axis + 1 :])), w.of(0)
    for x in items:
        arrays.fill(w, _part(result, axis, start, x.shape[axis]), x)
        start += x.shape[axis]
    return result


@implements(np.concatenate)
def _concatenate(w: Writer, parts: Any, /, axis: Any = None) -> View:
    items = _parts(w, parts)
    return _joined(w, items, 0 if axis is None else _axis(w, axis, len(items[0].shape)))


@implements(np.stack)
def _stack(w: Writer, parts: Any, /, axis: Any = None) -> View:
    views = [arrays.stored(w, x) for x in _parts(w, parts)]
    at = 0 if axis is None else _axis(w, axis, len(views[0].shape) + 1)
    return _joined(w, [indexing.with_axis(w, x, at) for x in views], at)


@implements(np.hstack)
def _hstack(w: Writer, parts: Any, /) -> View:
    items = _parts(w, parts)
    return _joined(w, items, int(len(items[0].shape) > 1))


def _as_matrices(new_axis: int, w: Writer, parts: Any, /) -> View:
    views = [arrays.stored(w, x) for x in _parts(w, parts)]
    views = [x if len(x.shape) > 1 else indexing.with_axis(w, x, new_axis) for x in views]
    return _joined(w, views, new_axis)


FUNCTIONS[np.vstack] = functools.partial(_as_matrices, 0)
FUNCTIONS[np.column_stack] = functools.partial(_as_matrices, 1)


@implements(np.roll)
def _roll(w: Writer, a: Any, /, shift: Any, axis: Any = NOTHING) -> View:
    view = arrays.stored(w, a)
    if axis is NOTHING and len(view.shape) > 1:
        raise Unsupported("it rolls a matrix with no axis")
    at = 0 if axis is NOTHING else _axis(w, axis, len(view.shape))
    extent, steps = view.shape[at], python_int(numbers.integer(w, shift))
    moved = numbers.operate(w, np.remainder, True, steps, python_int(extent.at_least(1)))
    tail = moved.word.within(0, extent.high).sized(extent.sizes)
    head, result = extent - tail, arrays.allocate(w, view.dtype, view.shape)
    arrays.fill(w, _part(result, at, tail, head), _part(view, at, w.of(0), head))
    arrays.fill(w, _part(result, at, w.of(0), tail), _part(view, at, head, tail))
    return result
