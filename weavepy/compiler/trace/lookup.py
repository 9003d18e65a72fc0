"""Functions that read or write by index: take, put and their kin."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from weavepy.compiler import dtypes, graph
from weavepy.compiler.graph.build import positions
from weavepy.compiler.symbolic import type_of
from weavepy.compiler.trace.arguments import (
    as_array,
    as_shape,
    as_target,
    deliver,
    fit,
    flat_or_along,
    order_letter,
    require_cast,
    result_type,
    static,
)
from weavepy.compiler.trace.borrowing import borrow, borrowed
from weavepy.compiler.trace.constants import check
from weavepy.compiler.trace.creation import counting
from weavepy.compiler.trace.errors import user_line
from weavepy.compiler.trace.keys import nonzero
from weavepy.compiler.trace.registry import implements
from weavepy.compiler.trace.selection import Selection
from weavepy.compiler.trace.shapes import along
from weavepy.compiler.trace.tracer import Tracer, lift, wrap
from weavepy.compiler.trace.ufuncs import as_mask, select

borrow("take_along_axis flatnonzero")


def _as_index(indices: Any, extent: int, mode: str) -> Any:
    if mode not in ("raise", "wrap", "clip"):
        raise ValueError(f"mode must be one of 'clip', 'raise', or 'wrap' (got {mode!r})")
    index: Any = Tracer(as_array(indices).node)
    if dtypes.is_float(index.dtype) and index.size:
        raise TypeError(f"indices must be integers, not {index.dtype}{user_line()}")
    if mode != "raise" or index.dtype.kind not in "iu":
        index = index.astype(np.int64)
    if mode == "raise" or extent == 0:
        return index
    return index % extent if mode == "wrap" else index.clip(0, extent - 1)


@implements(np.take)
def take(a: Any, indices: Any, axis: Any = None, out: Any = None, mode: str = "raise") -> Any:
    a, axis = flat_or_along(a, axis)
    if type(indices) is Selection and mode == "raise" and out is None:
        return a[along(axis, indices)]
    if type_of(indices) is not int or mode != "raise":
        indices = _as_index(indices, a.shape[axis], mode)
    if mode != "raise" and type(a) is Tracer and a.size and indices.size:
        # They are in range. To check constant ones would pin the sizes that they come from.
        order = [axis, *range(axis), *range(axis + 1, a.ndim)]
        taken = graph.gather(graph.transpose(a.node, order), [indices.node])
        own, rest = range(indices.ndim), range(indices.ndim, taken.ndim)
        return deliver(wrap(graph.transpose(taken, [*rest[:axis], *own, *rest[axis:]])), out)
    return deliver(wrap(lift(a[along(axis, indices)]).node), out)


@implements(np.put_along_axis)
def put_along_axis(arr: Any, indices: Any, values: Any, axis: Any) -> None:
    target = as_target(arr, "np.put_along_axis")
    if axis is None:  # NumPy writes through what looks like a copy of `arr.flat`.
        put(target, indices, np.broadcast_to(as_array(values), as_array(indices).shape))
    else:
        borrowed(np.put_along_axis)(target, as_array(indices), values, axis)


@implements(np.put)
def put(a: Any, ind: Any, v: Any, mode: str = "raise") -> None:
    target = as_target(a, "np.put")
    if lift(v).size:
        target.flat[_as_index(ind, target.size, mode).ravel()] = v


@implements(np.putmask)
def putmask(a: Any, /, mask: Any, values: Any) -> None:
    target = as_target(a, "np.putmask")
    repeated: Any = lift(values, target.dtype)
    condition = lift(mask, bool).reshape(target.shape)
    if repeated.size == 0:
        return
    if repeated.shape != target.shape:
        repeated = np.resize(repeated, target.shape)
    target.write(select(condition.node, repeated.node, target.node))


@implements(np.place)
def place(arr: Any, mask: Any, vals: Any) -> None:
    target = as_target(arr, "np.place")
    chosen: Any = lift(mask, bool).reshape(target.shape)
    values: Any = lift(vals, target.dtype).ravel()
    if values.size == 0:
        check(chosen.node, ValueError, "Cannot insert from an empty array!")
        return
    if values.size > 1:
        values = entry(values, (chosen.cumsum() - 1) % values.size).reshape(target.shape)
    target.write(select(chosen.node, fit(values.node, target.shape), target.node))


@implements(np.copyto)
def copyto(dst: Any, src: Any, casting: Any = "same_kind", where: Any = True) -> None:
    target = as_target(dst, "np.copyto")
    is_weak = type_of(src) is int or lift(src).weak
    require_cast(result_type(target, src) if is_weak else lift(src).dtype, target.dtype, casting)
    # Unlike assignment, this casts Python floats unsafely: NaN may go into integers.
    value = fit(lift(src if type_of(src) is int else lift(src), target.dtype).node, target.shape)
    if where is not True:
        value = select(fit(as_mask(where).node, target.shape), value, target.node)
    target.write(value)


@implements(np.argwhere)
def argwhere(a: Any) -> Any:
    return np.stack(nonzero(a), axis=1)


@implements(np.compress)
def compress(condition: Any, a: Any, axis: Any = None, out: Any = None) -> Any:
    (a, axis), mask = flat_or_along(a, axis), lift(condition, bool)
    extent = a.shape[axis]
    check(mask[extent:].node, IndexError, "the condition selects beyond the {} elements", extent)
    kept = a[along(axis, slice(mask.shape[0]))][along(axis, mask[:extent])]
    return (
        deliver(Tracer(lift(kept).node), out) if type(kept) is Tracer or out is not None else kept
    )


@implements(np.extract)
def extract(condition: Any, arr: Any) -> Any:
    return compress(as_array(condition).ravel(), arr)


def entry(table: Any, index: Any) -> Any:
    """table[index], with the index clamped and unchecked."""
    return wrap(graph.gather(table.node, [index.node]))


@implements(np.unravel_index)
def unravel_index(indices: Any, shape: Any, order: str = "C") -> Any:
    shape = as_shape(shape)
    if order_letter(order, "C") == "F":
        return unravel_index(indices, shape[::-1])[::-1]
    index: Any = as_array(indices).astype(np.int64, casting="same_kind")
    size = math.prod(shape)
    message = "an index is out of bounds for array with size {}"
    check(((index < 0) | (index >= size)).node, ValueError, message, size)
    return tuple(index // math.prod(shape[k + 1 :]) % n for k, n in enumerate(shape))


@implements(np.ravel_multi_index)
def ravel_multi_index(multi_index: Any, dims: Any, mode: Any = "raise", order: str = "C") -> Any:
    shape = as_shape(dims)
    modes = [mode] * len(shape) if isinstance(mode, str) else mode
    axes = list(zip(multi_index, shape, modes, strict=True))
    total: Any = 0
    for indices, extent, axis_mode in axes[::-1] if order_letter(order, "C") == "F" else axes:
        index = _as_index(indices, extent, axis_mode).astype(np.int64)
        message = "invalid entry in coordinates array"
        check(((index < 0) | (index >= extent)).node, ValueError, message)
        total = total * extent + index
    return total


@implements(np.fill_diagonal)
def fill_diagonal(a: Any, val: Any, wrap: Any = False) -> None:
    target = as_target(a, "np.fill_diagonal")
    if target.ndim < 2 or (target.ndim > 2 and any(n != target.shape[0] for n in target.shape)):
        raise ValueError("the array must be 2-D, or have equal extents on more axes")
    values = lift(val, target.dtype)
    if values.size == 0:
        return
    if static(wrap, "`wrap`") and target.ndim == 2:
        target.flat[:: target.shape[1] + 1] = values
    elif values.size == 1 and target.ndim == 2 and not target.is_input:
        # Unlike a scatter, this fuses with what computes the array.
        rows, columns = (Tracer(positions(target.shape, axis)) for axis in (0, 1))
        target[rows == columns] = values.reshape(())
    else:
        index = counting(min(target.shape))
        target[(index,) * target.ndim] = np.resize(values, index.shape)
