"""Functions that give views, and those that only ask about shapes and dtypes."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from weavepy.compiler import graph
from weavepy.compiler.graph import Shape
from weavepy.compiler.graph.strides import dense_strides, memory_order, reshaped_strides
from weavepy.compiler.graph.views import unit_move
from weavepy.compiler.trace import layout
from weavepy.compiler.trace.arguments import (
    as_array,
    as_axes,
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
borrow("expand_dims unstack")
borrow("matrix_transpose", np.linalg)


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


def _call_on(model: Any, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Has NumPy itself check the arguments, and apply them to an array that holds no data."""
    options = {name: static(value, "An axis or a position") for name, value in kwargs.items()}
    return function(model, *static(args, "An axis or a position"), **options)


def _viewing(function: Callable[..., Any], read_only: str | None = None) -> Callable[..., Any]:
    """For any function that returns a view of its first argument, or a list of them.

    NumPy applies it to one probe for each axis, which has a stride along that axis alone. The
    address and the strides of the result then tell where the view starts on it, and how it moves.
    """

    def view(*args: Any, **kwargs: Any) -> Any:
        if not args:
            bound = inspect.signature(function).bind(**kwargs)
            args, kwargs = bound.args, bound.kwargs
        a = as_array(args[0])
        steps = (unit_move(a.ndim, axis) for axis in range(a.ndim or 1))
        probes = (np.lib.stride_tricks.as_strided(_NO_BYTES, a.shape, step) for step in steps)
        models = [model_of(args[0])] if a.scalar else probes  # Some functions keep it a scalar.
        results = [_call_on(model, function, *args[1:], **kwargs) for model in models]

        def like(*found: Any) -> Any:
            if isinstance(found[0], np.generic):
                return a[()]
            origin = [x.ctypes.data - _NO_BYTES.ctypes.data for x in found[: a.ndim]]
            moves = list(zip(*(x.strides for x in found), strict=True))
            return a.alias(lambda node: graph.view(node, found[0].shape, origin, moves), read_only)

        return list(map(like, *results)) if type(results[0]) is list else like(*results)

    return view


# Its elements take no memory, so no stride can lead out of it.
_NO_BYTES = np.empty(1, [])
_SPLITS: tuple[Any, ...] = (np.split, np.array_split, np.hsplit, np.vsplit, np.dsplit)
_PERMUTATIONS: tuple[Any, ...] = (np.swapaxes, np.moveaxis, np.rollaxis, np.matrix_transpose)
for _function in (np.flip, np.flipud, np.fliplr, np.rot90, *_SPLITS, *_PERMUTATIONS):
    implements(_function)(_viewing(_function))
for _function in (np.diagonal, np.linalg.diagonal):
    implements(_function)(_viewing(_function, "it is a diagonal"))
sliding_window_view = _viewing(np.lib.stride_tricks.sliding_window_view, "its windows overlap")
implements(np.lib.stride_tricks.sliding_window_view)(sliding_window_view)


@implements(np.squeeze)
def squeeze(a: Any, axis: Any = None) -> Tracer:
    a = as_array(a)
    return _reshaped(a, _call_on(shadow(a.shape), np.squeeze, axis).shape)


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


def _asking(function: Callable[..., Any]) -> Callable[..., Any]:
    """For functions whose answer does not depend on the values."""
    return lambda *args, **kwargs: function(*map(model_of, args), **kwargs)


_QUESTIONS: tuple[Any, ...] = (
    *(np.shape, np.ndim, np.size, np.isscalar, np.iterable, np.iscomplexobj, np.isrealobj),
    *(np.can_cast, np.result_type, np.common_type, np.finfo, np.iinfo, np.broadcast),
    *(np.diag_indices_from, np.tril_indices_from, np.triu_indices_from),
)
for _function in _QUESTIONS:
    implements(_function)(_asking(_function))
