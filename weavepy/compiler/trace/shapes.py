"""Functions that give views, and those that only ask about shapes and dtypes."""

from __future__ import annotations

import inspect
import itertools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from weavepy.compiler import graph
from weavepy.compiler.graph import Shape
from weavepy.compiler.graph.strides import dense_strides, memory_order, reshaped_strides
from weavepy.compiler.graph.views import unit_move
from weavepy.compiler.symbolic import exact, hint, least, most, substituted
from weavepy.compiler.trace import layout
from weavepy.compiler.trace.arguments import (
    as_array,
    as_axes,
    as_int,
    as_ints,
    as_shape,
    broadcast_shapes,
    model_of,
    order_letter,
    shadow,
    static,
)
from weavepy.compiler.trace.borrowing import borrow
from weavepy.compiler.trace.errors import unsupported
from weavepy.compiler.trace.registry import implements
from weavepy.compiler.trace.tracer import Tracer

borrow("atleast_1d atleast_2d atleast_3d", creates=True)
borrow("expand_dims unstack hsplit vsplit dsplit")
borrow("matrix_transpose diagonal", np.linalg)

_MAX_RANK = 64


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
    return axes if order == "A" else memory_order(a.strides)


def _reshaped(a: Tracer, shape: Shape, copy: bool | None = None) -> Tracer:
    in_place = a.plainly_c_ordered or reshaped_strides(a.shape, a.strides, shape) is not None
    if copy is False and not in_place:
        raise ValueError("Unable to avoid creating a copy while reshaping.")
    if a.scalar and not shape:
        return a
    if in_place and not copy:
        return a.alias(lambda node: graph.reshape(node, shape))
    return Tracer(graph.reshape(a.node, shape))


def _whole_shape(old: Shape, new: Shape) -> Shape:
    """With the extent that a negative one stands for."""
    size, unknown = math.prod(old), [axis for axis, extent in enumerate(new) if extent < 0]
    known = math.prod(extent for axis, extent in enumerate(new) if axis not in unknown)
    if size and known and len(new) <= _MAX_RANK:
        if not unknown and known == size:
            return new
        if len(unknown) == 1 and new[unknown[0]] == -1 and size % known == 0:
            return (*new[: unknown[0]], size // known, *new[unknown[0] + 1 :])
    return tuple(shadow(old).reshape(substituted(new, exact)).shape)  # NumPy has the other cases.


@implements(np.reshape)
def reshape(
    a: Any, /, shape: Any = None, order: Any = "C", *, newshape: Any = None, copy: Any = None
) -> Tracer:
    a = as_array(a)
    shape = _whole_shape(a.shape, as_ints(newshape if shape is None else shape))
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


def _rehearsed(a: Tracer, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Has NumPy check the arguments, on this call's shape. It leaves no guard."""
    args, kwargs = substituted((args, kwargs), hint)
    return function(model_of(a, hint), *args, **kwargs)


def _rearranging(function: Callable[..., Any]) -> Callable[..., Any]:
    """For any function that only permutes and flips the axes of its first argument.

    NumPy applies it to a probe whose strides are the numbers of its axes, counted from 1.
    """

    def view(*args: Any, **kwargs: Any) -> Any:
        if not args:
            bound = inspect.signature(function).bind(**kwargs)
            args, kwargs = bound.args, bound.kwargs
        a = as_array(args[0])
        small = [min(extent, 2) for extent in a.shape]
        probe = np.lib.stride_tricks.as_strided(_NO_BYTES, small, range(1, a.ndim + 1))
        options = {name: static(value, "An axis") for name, value in kwargs.items()}
        rest, options = substituted((static(args[1:], "An axis"), options), exact)
        # Some functions keep a scalar a scalar.
        found = function(model_of(args[0]) if a.scalar else probe, *rest, **options)
        if isinstance(found, np.generic):
            return a[()]
        shape = tuple(a.shape[abs(number) - 1] for number in found.strides)
        origin = [n - 1 if -1 - axis in found.strides else 0 for axis, n in enumerate(a.shape)]
        moves = [
            unit_move(a.ndim, abs(number) - 1, number // abs(number)) for number in found.strides
        ]
        return a.alias(lambda node: graph.view(node, shape, origin, moves))

    return view


# Its elements take no memory, so no stride can lead out of it.
_NO_BYTES = np.empty(1, [])
_PERMUTATIONS: tuple[Any, ...] = (np.swapaxes, np.moveaxis, np.rollaxis, np.matrix_transpose)
for _function in (np.flip, np.flipud, np.fliplr, np.rot90, *_PERMUTATIONS):
    implements(_function)(_rearranging(_function))


@implements(np.array_split)
def array_split(ary: Any, indices_or_sections: Any, axis: Any = 0) -> list[Any]:
    a, cuts = as_array(ary), static(indices_or_sections, "A position")
    _rehearsed(a, np.array_split, cuts, axis := exact(static(axis, "An axis")))
    if not np.iterable(cuts):
        count = int(cuts)
        each, extra = divmod(a.shape[axis], count)
        cuts = [k * each + least(k, extra) for k in range(1, count)]
    ends = itertools.pairwise([0, *cuts, a.shape[axis]])
    return [a[along(axis % a.ndim, slice(*pair))] for pair in ends]


@implements(np.split)
def split(ary: Any, indices_or_sections: Any, axis: Any = 0) -> list[Any]:
    cuts = static(indices_or_sections, "A position")
    if not np.iterable(cuts) and as_array(ary).shape[axis] % cuts:
        raise ValueError("array split does not result in an equal division")
    return array_split(ary, cuts, axis)


@implements(np.diagonal)
def diagonal(a: Any, offset: Any = 0, axis1: Any = 0, axis2: Any = 1) -> Any:
    a, offset = as_array(a), as_int(offset)
    _rehearsed(a, np.diagonal, offset, *(axes := tuple(map(operator.index, (axis1, axis2)))))
    down, across = (axis % a.ndim for axis in axes)
    origin = [0] * a.ndim
    origin[across if offset >= 0 else down] = abs(offset)
    count = most(least(*(a.shape[axis] - origin[axis] for axis in (down, across))), 0)
    others = [axis for axis in range(a.ndim) if axis not in (down, across)]
    shape = (*(a.shape[axis] for axis in others), count)
    moves = [unit_move(a.ndim, axis) for axis in others]
    moves.append(tuple(int(axis in (down, across)) for axis in range(a.ndim)))
    return a.alias(lambda node: graph.view(node, shape, origin, moves), "it is a diagonal")


@implements(np.lib.stride_tricks.sliding_window_view)
def sliding_window_view(x: Any, window_shape: Any, axis: Any = None, **options: Any) -> Tracer:
    a, windows = as_array(x), as_ints(window_shape)
    axes = range(a.ndim) if axis is None else substituted(as_ints(axis, "An axis"), exact)
    _rehearsed(
        a,
        np.lib.stride_tricks.sliding_window_view,
        windows,
        None if axis is None else axes,
        **options,
    )
    shape = [*a.shape, *windows]
    for axis, length in zip(axes, windows, strict=True):
        if not 0 <= length <= shape[axis % a.ndim]:
            raise ValueError("window shape cannot be larger than input array shape")
        shape[axis % a.ndim] -= length - 1
    moves = [unit_move(a.ndim, axis % a.ndim) for axis in (*range(a.ndim), *axes)]
    return a.alias(
        lambda node: graph.view(node, (*shape,), [0] * a.ndim, moves), "its windows overlap"
    )


@implements(np.squeeze)
def squeeze(a: Any, axis: Any = None) -> Tracer:
    a, axis = as_array(a), substituted(static(axis, "An axis"), exact)
    rank = _rehearsed(a, np.squeeze, axis).ndim
    dropped = as_axes(axis, a.ndim) if rank < a.ndim or axis is None else ()
    return _reshaped(a, tuple(n for k, n in enumerate(a.shape) if k not in dropped or n != 1))


@implements(np.broadcast_to)
def broadcast_to(array: Any, shape: Any, subok: bool = False) -> Tracer:
    source, shape = as_array(array), as_shape(shape)
    pairs = zip(source.shape[::-1], shape[::-1], strict=False)
    if source.ndim > len(shape) or any(n not in (m, 1) for n, m in pairs):
        np.broadcast_to(shadow(source.shape), substituted(shape, exact))  # NumPy has the error.
    return source.alias(lambda node: graph.broadcast_to(node, shape), "it is a broadcast view")


@implements(np.broadcast_arrays)
def broadcast_arrays(*args: Any, subok: bool = False) -> tuple[Tracer, ...]:
    arrays = [as_array(x) for x in args]
    shape = broadcast_shapes(*(x.shape for x in arrays))
    return tuple(x if x.shape == shape and not x.scalar else broadcast_to(x, shape) for x in arrays)


def along(axis: int, item: Any) -> tuple[Any, ...]:
    """The key that applies `item` to one axis."""
    return (*[slice(None)] * axis, item)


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


@implements(np.shape)
def shape_of(a: Any) -> Shape:
    return as_array(a).shape


@implements(np.size)
def size_of(a: Any, axis: Any = None) -> int:
    a = as_array(a)
    _rehearsed(a, np.size, axis)
    return math.prod(a.shape[each] for each in as_axes(axis, a.ndim))


def _asking(function: Callable[..., Any], plain: Callable[[Any], Any]) -> Callable[..., Any]:
    """For functions whose answer does not depend on the values."""
    return lambda *args, **kwargs: function(*(model_of(x, plain) for x in args), **kwargs)


_OF_TYPES: tuple[Any, ...] = (
    *(np.ndim, np.isscalar, np.iterable, np.iscomplexobj, np.isrealobj),
    *(np.can_cast, np.result_type, np.common_type, np.finfo, np.iinfo),
)
_OF_SHAPES: tuple[Any, ...] = (
    *(np.broadcast, np.diag_indices_from, np.tril_indices_from, np.triu_indices_from),
)
for _function in (*_OF_TYPES, *_OF_SHAPES):
    implements(_function)(_asking(_function, hint if _function in _OF_TYPES else exact))
