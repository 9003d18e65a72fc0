"""New arrays, conversions and copies."""

from __future__ import annotations

import itertools
import math
from typing import Any

import numpy as np

from weavepy.compiler import dtypes, graph
from weavepy.compiler.graph import Shape
from weavepy.compiler.graph.build import positions
from weavepy.compiler.symbolic import Symbol, exact, hint, substituted, type_of
from weavepy.compiler.symbolic.operations import LARGEST_EXACT_INT
from weavepy.compiler.trace.arguments import (
    as_array,
    as_int,
    as_shape,
    laid_out,
    order_letter,
    require_cast,
    result_type,
    static,
)
from weavepy.compiler.trace.borrowing import borrow
from weavepy.compiler.trace.constants import check
from weavepy.compiler.trace.errors import unsupported
from weavepy.compiler.trace.registry import implements
from weavepy.compiler.trace.shapes import axis_order
from weavepy.compiler.trace.tracer import Tracer, as_dtype, constant_array, holds_arrays, lift

borrow("ones full ones_like full_like copy indices fromfunction", creates=True)
borrow("logspace ix_")


def counting(count: int) -> Any:
    """0, 1, ..., count - 1."""
    return Tracer(graph.iota(count))


@implements(np.zeros, np.empty, creates=True)
def zeros(shape: Any, dtype: Any = None, order: Any = "C", *, device: Any = None) -> Tracer:
    filled = Tracer(graph.full(as_shape(shape), 0, as_dtype(dtype)))
    return laid_out(filled.node, axis_order(filled, order, "C"))


@implements(np.zeros_like, np.empty_like, creates=True)
def zeros_like(
    a: Any = None,
    dtype: Any = None,
    order: Any = "K",
    subok: bool = True,
    shape: Any = None,
    *,
    device: Any = None,
    prototype: Any = None,
) -> Tracer:
    a = as_array(prototype if a is None else a)
    result = zeros(a.shape if shape is None else shape, a.dtype if dtype is None else dtype)
    order = order_letter(order, "K")
    if order == "A":
        order = "F" if a.flags.f_contiguous and not a.flags.c_contiguous else "C"
    return laid_out(result.node, axis_order(a if a.ndim == result.ndim else result, order))


@implements(np.array, creates=True)
def array(
    object: Any,
    dtype: Any = None,
    *,
    copy: bool | None = True,
    order: Any = "K",
    subok: bool = False,
    ndmin: int = 0,
) -> Any:
    if type(object) is Symbol and not ndmin and copy is not False:
        return Tracer(lift(object, dtype).node)
    if not holds_arrays(object):
        # Such an array of strings or objects can only serve Python, so NumPy may keep it.
        plain = np.array(substituted(object, exact), dtype, copy=copy, ndmin=ndmin)
        if not dtypes.is_supported(plain.dtype):
            return plain
        object, copy = constant_array(plain), None
    source = lift(object, None if dtype is None else as_dtype(dtype))
    order = order_letter(order, "K")
    wanted = {"C": "c_contiguous", "F": "f_contiguous"}.get(order)
    converted = isinstance(object, Tracer | np.ndarray) and source.dtype != lift(object).dtype
    if copy or converted or source.scalar or (wanted and not source.flags[wanted]):
        if copy is False:
            raise ValueError("Unable to avoid copy while creating an array as requested.")
        source = laid_out(source.node, axis_order(lift(object) if converted else source, order))
    return source[(None,) * (ndmin - source.ndim)] if ndmin > source.ndim else source


@implements(np.asarray, np.asanyarray, creates=True)
def asarray(
    a: Any, dtype: Any = None, order: Any = None, *, device: Any = None, copy: Any = None
) -> Any:
    return array(a, dtype, copy=copy, order=order)


@implements(np.ascontiguousarray, creates=True)
def ascontiguousarray(a: Any, dtype: Any = None) -> Any:
    return array(a, dtype, copy=None, order="C", ndmin=1)


@implements(np.asfortranarray, creates=True)
def asfortranarray(a: Any, dtype: Any = None) -> Any:
    return array(a, dtype, copy=None, order="F", ndmin=1)


@implements(np.asarray_chkfinite, creates=True)
def asarray_chkfinite(a: Any, dtype: Any = None, order: Any = None) -> Any:
    result = asarray(a, dtype, order)
    check((~np.isfinite(result)).node, ValueError, "array must not contain infs or NaNs")
    return result


@implements(np.require, creates=True)
def require(a: Any, dtype: Any = None, requirements: Any = None) -> Any:
    np.require(np.zeros(()), None, requirements)  # Refuses what is not a requirement.
    wanted = {name[0].upper() for name in requirements or ()}
    order = "F" if "F" in wanted else "C" if "C" in wanted else "A"
    result = array(a, dtype, copy=None, order=order if order != "A" else "K")
    if "O" in wanted and result is a:
        raise unsupported(
            "np.require with OWNDATA", "Whether it copies is not known while tracing: use np.array."
        )
    return result.copy(order) if "W" in wanted and not result.flags.writeable else result


@implements(np.fromiter, creates=True)
def fromiter(iter: Any, dtype: Any, count: Any = -1) -> Any:
    items = list(iter if count < 0 else itertools.islice(iter, count))
    if len(items) < count:
        raise ValueError(f"iterator too short: Expected {count} but had only {len(items)} items.")
    return array(items, dtype)


@implements(np.ndarray.copy)
def copy_method(a: Any, order: Any = "C") -> Any:
    a = lift(a)
    return a if a.scalar else array(a, order=order_letter(order, "C"))


@implements(np.ndarray.astype, np.astype)
def astype(
    a: Any,
    dtype: Any,
    order: Any = "K",
    casting: Any = "unsafe",
    subok: bool = True,
    copy: bool = True,
    *,
    device: Any = None,
) -> Any:
    a, dtype = as_array(a), as_dtype(dtype)
    require_cast(a.dtype, dtype, casting)
    return lift(a, dtype) if a.scalar else array(a, dtype, copy=copy or None, order=order)


@implements(np.ndarray.view)
def view(a: Any, dtype: Any = None) -> Any:
    a = as_array(a)
    own = a.dtype.newbyteorder("S" if a.swapped else "=")
    if dtype is None or dtype is np.ndarray or np.dtype(dtype) == own:
        return a if a.scalar else a[...]
    target = as_dtype(dtype)
    if target.itemsize != a.itemsize or target.kind == "b" or np.dtype(dtype).isnative == a.swapped:
        raise unsupported(
            f"Viewing {own} as {np.dtype(dtype)}",
            "Only views of equal width and byte order can be.",
        )
    return a.reinterpret(target)


@implements(np.arange, creates=True)
def arange(
    start: Any = None, stop: Any = None, step: Any = None, dtype: Any = None, *, device: Any = None
) -> Any:
    if stop is None:
        start, stop = None, start
    bounds = (0 if start is None else start, stop, 1 if step is None else step)
    start, stop, step = static(bounds, "A bound of np.arange")
    if dtype is None:
        dtype = np.result_type(np.intp, *(np.asarray(hint(x)).dtype for x in (start, stop, step)))
    dtype = as_dtype(dtype)
    if any(np.iscomplexobj(hint(x)) for x in (start, stop, step)):
        raise unsupported("np.arange with complex bounds", "Multiply a range of reals.")
    if step == 0:
        raise ZeroDivisionError("the step of np.arange cannot be zero")
    if all(isinstance(x, int | np.integer) for x in (start, stop, step)):
        count = max(-((as_int(start) - as_int(stop)) // as_int(step)), 0)
    else:
        count = max(math.ceil((stop - start) / step), 0)
    is_exact = type_of(start) is type_of(step) is int and dtype in (np.int64, np.float64)
    if is_exact and count not in (0, 2) and abs(start) + abs(step) <= LARGEST_EXACT_INT:
        if count == 1:
            return Tracer(graph.full((1,), start, dtype))
        result = counting(as_shape(count)[0]).astype(dtype)
        result = result if step == 1 else result * step
        return result if start == 0 else result + start
    start, step = exact(start), exact(step)
    if count <= 2 or dtype.kind in "bc" or dtypes.is_narrow(dtype):
        return Tracer(graph.literal(np.arange(start, exact(stop), step, dtype=dtype)))
    # NumPy steps by the difference of the first two elements, in the result's dtype.
    first, second = np.array([start, start + step]).astype(dtype)
    with np.errstate(over="ignore"):
        delta = second - first
    result = counting(as_shape(count)[0]).astype(dtype)
    result = result if delta == 1 else result * delta
    result = result if first == 0 else result + first
    if dtypes.is_float(dtype) and first + delta != second:
        result[1] = second
    return result


@implements(np.linspace, creates=True)
def linspace(
    start: Any,
    stop: Any,
    num: Any = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: Any = None,
    axis: Any = 0,
    *,
    device: Any = None,
) -> Any:
    num = as_int(num)
    if num < 0:
        raise ValueError(f"Number of samples, {num}, must be non-negative.")
    working = result_type(start, stop, 0.0)
    first: Any = lift(start, working)
    last: Any = lift(stop, working)
    span = np.subtract(last, first)
    intervals = num - 1 if endpoint else num
    index = counting(num).reshape(num, *[1] * span.ndim)
    ramp = index.astype(working)
    if intervals > 0:
        step = span / intervals
        # A step that underflows to zero is avoided by dividing last.
        tiny = (step == 0).any()
        result = np.where(tiny, ramp / intervals * span, ramp * step) + first
    else:
        step, result = np.nan, ramp * span + first
    if endpoint and num > 1:
        result = np.where(index == num - 1, last, result)
    result = np.moveaxis(result, 0, axis)
    if dtype is not None:
        result = (np.floor(result) if np.dtype(dtype).kind in "iu" else result).astype(dtype)
    return (result, step) if retstep else result


def diagonal_offsets(shape: Shape) -> Any:
    """Column minus row."""
    return Tracer(positions(shape, 1)) - Tracer(positions(shape, 0))


@implements(np.eye, creates=True)
def eye(
    N: Any, M: Any = None, k: Any = 0, dtype: Any = float, order: Any = "C", *, device: Any = None
) -> Any:
    return (diagonal_offsets(as_shape((N, N if M is None else M))) == k).astype(dtype, order)


@implements(np.identity, creates=True)
def identity(n: Any, dtype: Any = None) -> Any:
    return eye(n, dtype=dtype)


@implements(np.tri, creates=True)
def tri(N: Any, M: Any = None, k: Any = 0, dtype: Any = float) -> Any:
    if isinstance(k, float):
        check(lift(k % 1 != 0).node, TypeError, "the offset of a triangle must be a whole number")
    return (diagonal_offsets(as_shape((N, N if M is None else M))) <= k).astype(dtype)


@implements(np.meshgrid)
def meshgrid(*xi: Any, copy: bool = True, sparse: bool = False, indexing: str = "xy") -> Any:
    if indexing not in ("xy", "ij"):
        raise ValueError("Valid values for `indexing` are 'xy' and 'ij'.")
    axes = list(range(len(xi)))
    if indexing == "xy" and len(xi) > 1:
        axes[:2] = 1, 0
    grids: Any = [
        as_array(x).reshape([-1 if other == axis else 1 for other in range(len(xi))])
        for x, axis in zip(xi, axes, strict=True)
    ]
    if not sparse:
        grids = np.broadcast_arrays(*grids)
    return tuple(grid.copy() if copy else grid for grid in grids)
