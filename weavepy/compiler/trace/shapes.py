"""Functions that give views, and those that only ask about shapes and dtypes."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from weavepy.compiler import graph
from weavepy.compiler.graph import Shape
from weavepy.compiler.graph.strides import dense_strides, reshaped_strides
from weavepy.compiler.graph.views import unit_move
from weavepy.compiler.trace import layout
from weavepy.compiler.trace.arguments import (
    as_array,
    as_axes,
    as_axis,
    as_ints,
    as_shape,
    broadcast_shapes,
    order_letter,
    promotion_key,
    shadow,
    static,
)
from weavepy.compiler.trace.errors import unsupported
from weavepy.compiler.trace.registry import implements, implements_if_present
from weavepy.compiler.trace.tracer import Tracer, holds_arrays, lift


def axis_order(a: Tracer, order: Any, default: str = "K") -> layout.AxisOrder:
    """The axes from the slowest to the fastest, for one of NumPy's `order` letters."""
    order = order_letter(order, default)
    axes = tuple(range(a.ndim))
    if order == "F":
        return axes[::-1]
    if order == "C" or a.plainly_c_ordered or a.flags.c_contiguous:
        return axes
    if a.flags.f_contiguous:
        return axes[::-1]
    return axes if order == "A" else layout.memory_order(a.strides)


def _reshaped(a: Tracer, shape: Shape, copy: bool | None = None) -> Tracer:
    in_place = a.plainly_c_ordered or reshaped_strides(a.shape, a.strides, shape) is not None
    if copy is False and not in_place:
        raise ValueError("Unable to avoid creating a copy while reshaping.")
    if a.scalar and not shape:
        return a
    if in_place and not copy:
        return a.alias(lambda node: graph.reshape(node, shape))
    return Tracer(graph.reshape(a.node, shape))


@implements(np.reshape)
def reshape(
    a: Any, /, shape: Any = None, order: Any = "C", *, newshape: Any = None, copy: Any = None
) -> Tracer:
    a = as_array(a)
    shape = shadow(a.shape).reshape(as_ints(newshape if shape is None else shape)).shape
    order = order_letter(order, "C")
    if order == "K":
        raise ValueError("order 'K' is not permitted for reshaping")
    if order == "F" or axis_order(a, order) != tuple(range(a.ndim)):
        return transpose(_reshaped(transpose(a), shape[::-1], copy))
    return _reshaped(a, shape, copy)


@implements(np.ravel)
def ravel(a: Any, order: Any = "C") -> Tracer:
    a = as_array(a)
    order = order_letter(order, "C")
    if order == "K":  # Unlike a copy, this leaves a broadcast axis where it is.
        a = transpose(a, layout.common_order(a.ndim, ((a.shape, a.strides),)))
    elif order != "C":
        a = transpose(a, axis_order(a, order))
    return _reshaped(a, (a.size,), copy=None if a.flags.c_contiguous else True)


@implements(np.ndarray.flatten)
def flatten(a: Any, order: Any = "C") -> Tracer:
    return Tracer(ravel(a, order).node)


@implements(np.transpose)
def transpose(a: Any, axes: Any = None) -> Tracer:
    array = as_array(a)
    axes = tuple(reversed(range(array.ndim))) if axes is None else as_axes(axes, array.ndim)
    if len(axes) != array.ndim:
        raise ValueError("axes don't match array")
    return array if array.scalar else array.alias(lambda node: graph.transpose(node, axes))


def _permuting(function: Callable[..., Any]) -> Callable[..., Tracer]:
    """NumPy permutes an empty array whose extents are the axes' numbers; we do as it did."""

    def permute(a: Any, *args: Any, **kwargs: Any) -> Tracer:
        a = as_array(a)
        return transpose(a, _on_shadow(function, tuple(range(a.ndim)), args, kwargs).shape)

    return permute


def _on_shadow(function: Callable[..., Any], shape: Shape, args: Any, kwargs: Any) -> Any:
    options = {name: static(value, "An axis") for name, value in kwargs.items()}
    return function(shadow(shape), *static(args, "An axis"), **options)


for _function in (np.swapaxes, np.moveaxis, np.rollaxis, np.matrix_transpose):
    implements(_function)(_permuting(_function))
implements(np.linalg.matrix_transpose)(_permuting(np.matrix_transpose))


@implements(np.squeeze)
def squeeze(a: Any, axis: Any = None) -> Tracer:
    a = as_array(a)
    return _reshaped(a, _on_shadow(np.squeeze, a.shape, (axis,), {}).shape)


@implements(np.expand_dims)
def expand_dims(a: Any, axis: Any) -> Tracer:
    a = as_array(a)
    return _reshaped(a, _on_shadow(np.expand_dims, a.shape, (axis,), {}).shape)


def _at_least(function: Callable[..., Any]) -> Callable[..., Any]:
    def at_least(*arys: Any) -> Any:
        shapes = [(x, function(shadow(x.shape)).shape) for x in map(as_array, arys)]
        results = tuple(x if x.shape == shape else _reshaped(x, shape) for x, shape in shapes)
        return results[0] if len(results) == 1 else results

    return at_least


for _function in (np.atleast_1d, np.atleast_2d, np.atleast_3d):
    implements(_function, creates=True)(_at_least(_function))


@implements(np.broadcast_to)
def broadcast_to(array: Any, shape: Any, subok: bool = False) -> Tracer:
    source = as_array(array)
    shape = np.broadcast_to(shadow(source.shape), as_shape(shape)).shape
    return source.alias(lambda node: graph.broadcast_to(node, shape), "it is a broadcast view")


@implements(np.broadcast_arrays)
def broadcast_arrays(*args: Any, subok: bool = False) -> tuple[Tracer, ...]:
    arrays = [as_array(x) for x in args]
    shape = broadcast_shapes(*(x.shape for x in arrays))
    return tuple(x if x.shape == shape and not x.scalar else broadcast_to(x, shape) for x in arrays)


def along(axis: int, item: Any) -> tuple[Any, ...]:
    """The key that applies `item` to one axis."""
    return (*[slice(None)] * axis, item)


@implements(np.flip)
def flip(m: Any, axis: Any = None) -> Any:
    m = as_array(m)
    axes = as_axes(axis, m.ndim)
    return m[tuple(slice(None, None, -1 if k in axes else 1) for k in range(m.ndim))]


@implements(np.flipud)
def flipud(m: Any) -> Any:
    return flip(m, 0)


@implements(np.fliplr)
def fliplr(m: Any) -> Any:
    return flip(m, 1)


@implements(np.rot90)
def rot90(m: Any, k: Any = 1, axes: Any = (0, 1)) -> Any:
    m = as_array(m)
    first, second = as_axes(axes, m.ndim)
    for _ in range(operator.index(k) % 4):
        m = flip(m, second).swapaxes(first, second)
    return m[...]


@implements(np.lib.stride_tricks.sliding_window_view)
def sliding_window_view(
    x: Any, window_shape: Any, axis: Any = None, *, subok: bool = False, writeable: bool = False
) -> Tracer:
    array = as_array(x)
    function = np.lib.stride_tricks.sliding_window_view
    shape = _on_shadow(function, array.shape, (window_shape, axis), {}).shape
    rank = array.ndim
    slid = range(rank) if axis is None else [as_axis(k, rank) for k in as_ints(axis)]
    moves = [unit_move(rank, k) for k in (*range(rank), *slid)]
    reason = "its windows overlap"
    return array.alias(lambda node: graph.view(node, shape, [0] * rank, moves), reason)


@implements(np.lib.stride_tricks.as_strided)
def as_strided(
    x: Any, shape: Any = None, strides: Any = None, subok: bool = False, writeable: bool = True
) -> Tracer:
    array = as_array(x)
    shape = array.shape if shape is None else as_shape(shape)
    if strides is None:
        is_plain = array.flags.c_contiguous
        strides = dense_strides(shape, array.itemsize) if is_plain else array.strides
    steps = [divmod(stride, array.itemsize) for stride in as_ints(strides, "A stride")]
    if len(steps) != len(shape):
        raise ValueError("mismatch in length of strides and shape")
    memory = transpose(array, axis_order(array, "K"))
    reaches = [(extent - 1) * step for extent, (step, _) in zip(shape, steps, strict=True)]
    inside = 0 in shape or (min(reaches, default=0) >= 0 and sum(reaches) < array.size)
    if not (memory.flags.c_contiguous and inside) or any(rest for _, rest in steps):
        raise unsupported(
            "This np.lib.stride_tricks.as_strided",
            "It must step by whole elements of a contiguous array, and stay within that array.",
        )
    moves = [(step,) for step, _ in steps]
    reason = "it was made by as_strided"
    return ravel(memory).alias(lambda node: graph.view(node, shape, [0], moves), reason)


@implements(np.diagonal)
def diagonal(a: Any, offset: Any = 0, axis1: Any = 0, axis2: Any = 1) -> Tracer:
    array = as_array(a)
    offset = operator.index(offset)
    shape = _on_shadow(np.diagonal, array.shape, (offset, axis1, axis2), {}).shape
    rank = array.ndim
    pair = as_axes((axis1, axis2), rank)
    origin = unit_move(rank, pair[offset > 0], abs(offset))
    moves = [unit_move(rank, axis) for axis in range(rank) if axis not in pair]
    moves.append(tuple(int(axis in pair) for axis in range(rank)))
    return array.alias(lambda node: graph.view(node, shape, origin, moves), "it is a diagonal")


@implements(np.linalg.diagonal)
def last_diagonal(x: Any, /, *, offset: Any = 0) -> Tracer:
    return diagonal(x, offset, -2, -1)


@implements(np.array_split)
def array_split(ary: Any, indices_or_sections: Any, axis: Any = 0) -> list[Any]:
    ary = as_array(ary)
    axis = as_axis(axis, ary.ndim)
    cuts = static(indices_or_sections, "A split")
    if not np.iterable(cuts):
        pieces = np.array_split(shadow((ary.shape[axis],)), cuts)
        cuts = np.cumsum([len(piece) for piece in pieces])[:-1]
    bounds = zip((0, *cuts), (*cuts, None), strict=True)
    return [ary[along(axis, slice(start, stop))] for start, stop in bounds]


@implements(np.split)
def split(ary: Any, indices_or_sections: Any, axis: Any = 0) -> list[Any]:
    _on_shadow(np.split, as_array(ary).shape, (indices_or_sections, axis), {})
    return array_split(ary, indices_or_sections, axis)


@implements(np.hsplit)
def hsplit(ary: Any, indices_or_sections: Any) -> list[Any]:
    return split(ary, indices_or_sections, int(as_array(ary).ndim > 1))


@implements(np.vsplit)
def vsplit(ary: Any, indices_or_sections: Any) -> list[Any]:
    return split(ary, indices_or_sections, 0)


@implements(np.dsplit)
def dsplit(ary: Any, indices_or_sections: Any) -> list[Any]:
    return split(ary, indices_or_sections, 2)


@implements_if_present(np, "unstack")
def unstack(x: Any, /, *, axis: Any = 0) -> tuple[Any, ...]:
    x = as_array(x)
    return tuple(np.moveaxis(x, axis, 0))


def _stand_in(value: Any) -> Any:
    if not holds_arrays(value):
        return value
    array = lift(value)
    if array.weak:
        return array.__class__(0)
    return array.dtype.type(0) if array.scalar else shadow(array.shape, array.dtype)


def _asking(function: Callable[..., Any]) -> Callable[..., Any]:
    """For functions whose answer does not depend on the values."""
    return lambda *args, **kwargs: function(*map(_stand_in, args), **kwargs)


_QUESTIONS: tuple[Any, ...] = (
    *(np.shape, np.ndim, np.size, np.isscalar, np.iterable, np.iscomplexobj, np.isrealobj),
    *(np.can_cast, np.common_type, np.finfo, np.iinfo, np.broadcast),
    *(np.diag_indices_from, np.tril_indices_from, np.triu_indices_from),
)
for _function in _QUESTIONS:
    implements(_function)(_asking(_function))


@implements(np.result_type)
def result_type(*arrays_and_dtypes: Any) -> np.dtype[Any]:
    return np.result_type(*(promotion_key(x) if holds_arrays(x) else x for x in arrays_and_dtypes))
