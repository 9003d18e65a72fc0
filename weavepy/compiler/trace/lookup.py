"""Functions that read or write by index: take, put, bincount, searching and interpolation."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np

from weavepy.compiler import dtypes, graph
from weavepy.compiler.trace.arguments import (
    as_array,
    as_axis,
    as_shape,
    as_target,
    deliver,
    fit,
    order_letter,
    require_cast,
    result_type,
    static,
)
from weavepy.compiler.trace.constants import check, concrete, is_constant
from weavepy.compiler.trace.creation import counting, full
from weavepy.compiler.trace.errors import unsupported, user_line
from weavepy.compiler.trace.keys import nonzero, positions
from weavepy.compiler.trace.registry import implements
from weavepy.compiler.trace.shapes import along
from weavepy.compiler.trace.slopes import differentiated_as
from weavepy.compiler.trace.tracer import Tracer, lift, wrap
from weavepy.compiler.trace.ufuncs import as_mask, select

# Up to this many entries, comparing with each is quicker than a binary search's gathers.
_LINEAR_SEARCH = 16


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
    a = as_array(a)
    a, axis = (a.ravel(), 0) if axis is None or not a.ndim else (a, as_axis(axis, a.ndim))
    if type(indices) is not int or mode != "raise":
        indices = _as_index(indices, a.shape[axis], mode)
    return deliver(wrap(lift(a[along(axis, indices)]).node), out)


def _key_along_axis(a: Tracer, indices: Any, axis: int) -> tuple[Any, ...]:
    index = as_array(indices)
    if index.dtype.kind not in "iu":
        raise IndexError("`indices` must be an integer array")
    if index.ndim != a.ndim:
        raise ValueError("`indices` and `arr` must have the same number of dimensions")
    return tuple(index if k == axis else Tracer(positions(a.shape, k)) for k in range(a.ndim))


@implements(np.take_along_axis)
def take_along_axis(arr: Any, indices: Any, axis: Any = -1) -> Any:
    arr = as_array(arr)
    arr, axis = (arr.ravel(), 0) if axis is None else (arr, as_axis(axis, arr.ndim))
    return arr[_key_along_axis(arr, indices, axis)]


@implements(np.put_along_axis)
def put_along_axis(arr: Any, indices: Any, values: Any, axis: Any) -> None:
    target = as_target(arr, "np.put_along_axis")
    if axis is None:
        put(target, indices, np.broadcast_to(as_array(values), as_array(indices).shape))
    else:
        target[_key_along_axis(target, indices, as_axis(axis, target.ndim))] = values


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
    is_weak = type(src) is int or lift(src).weak
    require_cast(result_type(target, src) if is_weak else lift(src).dtype, target.dtype, casting)
    value = fit(lift(src, target.dtype).node, target.shape)
    if where is not True:
        value = select(fit(as_mask(where).node, target.shape), value, target.node)
    target.write(value)


@implements(np.nonzero)
def nonzero_of(a: Any) -> Any:
    return nonzero(as_array(a))


@implements(np.flatnonzero)
def flatnonzero(a: Any) -> Any:
    return nonzero(as_array(a).ravel())[0]


@implements(np.argwhere)
def argwhere(a: Any) -> Any:
    return np.stack(nonzero(as_array(a)), axis=1)


@implements(np.compress)
def compress(condition: Any, a: Any, axis: Any = None, out: Any = None) -> Any:
    a, mask = as_array(a), lift(condition, bool)
    a, axis = (a.ravel(), 0) if axis is None else (a, as_axis(axis, a.ndim))
    extent = a.shape[axis]
    check(mask[extent:].node, IndexError, f"the condition selects beyond the {extent} elements")
    kept = a[along(axis, slice(len(mask)))][along(axis, mask[:extent])]
    return (
        deliver(Tracer(lift(kept).node), out) if type(kept) is Tracer or out is not None else kept
    )


@implements(np.extract)
def extract(condition: Any, arr: Any) -> Any:
    return compress(as_array(condition).ravel(), arr)


@implements(np.bincount)
def bincount(x: Any, /, weights: Any = None, minlength: Any = 0) -> Any:
    index: Any = as_array(x)
    if index.ndim != 1:
        raise ValueError("np.bincount takes a 1-D array" + user_line())
    if weights is not None and as_array(weights).shape != index.shape:
        raise ValueError("The weights and list don't have the same length." + user_line())
    return count_bins(index, weights, minlength)


def count_bins(
    index: Any, weights: Any, minlength: Any, where: Any = None, dtype: Any = np.float64
) -> Any:
    """np.bincount at any rank, of the elements that are `where`. Weights are added in `dtype`."""
    if dtypes.is_float(index.dtype) and index.size:
        raise TypeError(f"np.bincount takes integers, not {index.dtype}{user_line()}")
    (length,) = as_shape(minlength)
    never_beyond = index.dtype.kind == "u" and np.iinfo(index.dtype).max < length
    index = index.astype(np.int64)
    values: Any = lift(1) if weights is None else lift(weights, dtype)
    if where is not None:
        index, values = np.where(where, index, 0), np.where(where, values, 0)
    if is_constant(index.node):
        length = max(length, int(concrete(index.node, "np.bincount").max(initial=-1)) + 1)
    elif length == 0 and index.size:
        raise unsupported(
            "np.bincount without `minlength`",
            "The length of its result would depend on the data: pass minlength=number_of_bins.",
        )
    if not never_beyond:
        check((index < 0).node, ValueError, "the input of np.bincount must not be negative")
        message = f"a fused np.bincount cannot grow: its input must be below minlength={length}"
        check((index >= length).node, ValueError, message)
    bins = graph.full((length,), 0, values.dtype)
    return Tracer(graph.scatter("add", bins, [index.node], values.node))


def entry(table: Any, index: Any) -> Any:
    """table[index], with the index clamped and unchecked."""
    return wrap(graph.gather(table.node, [index.node]))


@implements(np.searchsorted)
def searchsorted(a: Any, v: Any, side: str = "left", sorter: Any = None) -> Any:
    table: Any = as_array(a)
    values: Any = as_array(v)
    if table.ndim != 1 or side not in ("left", "right"):
        raise ValueError("np.searchsorted takes a 1-D array, and side 'left' or 'right'")
    table = table if sorter is None else table[sorter]
    # Unlike a comparison, this rounds int64 and uint64 to their common type.
    table, values = (lift(x, result_type(table, values)) for x in (table, values))

    def precedes(bound: Any) -> Any:  # NaNs sort last.
        if side == "left":
            return (bound < values) | ((values != values) & (bound == bound))
        return (bound <= values) | (values != values)

    found: Any = full(values.shape, 0)
    if len(table) <= _LINEAR_SEARCH:
        for bound in table:
            found = found + precedes(bound)
        return wrap(found.node)
    remaining = len(table)
    while remaining > 1:
        half = remaining // 2
        found = np.where(precedes(entry(table, found + (half - 1))), found + half, found)
        remaining -= half
    return found + precedes(entry(table, found))


@implements(np.digitize)
def digitize(x: Any, bins: Any, right: Any = False) -> Any:
    edges: Any = as_array(bins)
    side = "left" if right else "right"
    if edges.ndim != 1:
        raise ValueError("the bins of np.digitize must be 1-D" + user_line())
    if len(edges) < 2:
        return searchsorted(edges, x, side)
    change = entry(edges, (edges != edges[0]).argmax())  # The first sets the direction.
    rising = edges[0] <= change
    table = np.where(rising, edges, edges[::-1])
    earlier, later = table[:-1], table[1:]
    unsorted = (later < earlier) | ((earlier != earlier) & (later == later))  # NaNs sort last.
    check(unsorted.node, ValueError, "bins must be monotonically increasing or decreasing")
    found = searchsorted(table, x, side)
    return wrap(select(rising.node, found.node, (len(edges) - found).node))


@implements(np.interp)
def interp(
    x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None, period: Any = None
) -> Any:
    if period is not None:
        raise unsupported("np.interp with a period", "Reduce x and xp modulo the period first.")
    x, xp, fp = (lift(as_array(array), np.float64) for array in (x, xp, fp))
    if xp.ndim != 1 or xp.shape != fp.shape or xp.size == 0:
        raise ValueError("xp and fp must be 1-D, non-empty and of the same length" + user_line())
    index = searchsorted(xp, x, "right") - 1
    x0, x1, y0, y1 = (entry(table, i) for table in (xp, fp) for i in (index, index + 1))
    slope = (y1 - y0) / np.where(x1 == x0, 1, x1 - x0)  # Beyond the ends, the two are one point.
    result = slope * (x - x0) + y0
    # With an infinite end, the other end may still give a number.
    result = np.where(np.isnan(result), slope * (x - x1) + y1, result)
    result = np.where((np.isnan(result) & (y0 == y1)) | (x == x0), y0, result)
    result = differentiated_as(result, _on_segment(x, xp, fp, index))
    result = np.where(x < xp[0], fp[0] if left is None else left, result)
    result = np.where(x > xp[-1], fp[-1] if right is None else right, result)
    return wrap(lift(np.where(np.isnan(x) & (xp.size > 1), x, result)).node)


def _on_segment(x: Any, xp: Any, fp: Any, index: Any) -> Any:
    """The line from knot `index` to the next. The last knot ends the last segment."""
    start = np.minimum(index, len(xp) - 2)
    x0, x1, y0, y1 = (entry(table, i) for table in (xp, fp) for i in (start, start + 1))
    return np.where(x1 == x0, y1, y0 + (y1 - y0) * ((x - x0) / (x1 - x0)))


@implements(np.histogram)
def histogram(
    a: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> Any:
    return histogram_where(as_array(a), True, bins, range, density, weights)


def histogram_where(
    data: Any, where: Any, bins: Any, bounds: Any, density: Any, weights: Any
) -> Any:
    if isinstance(bins, str):
        raise unsupported(f"np.histogram with bins={bins!r}", "Give a number of bins, or edges.")
    if weights is not None and as_array(weights).shape != data.shape:
        raise ValueError("weights should have the same shape as a." + user_line())
    dtype = np.dtype(np.intp) if weights is None else as_array(weights).dtype
    working: Any = np.float64
    if lift(bins).ndim:
        edges: Any = as_array(bins)
        check((edges[:-1] > edges[1:]).node, ValueError, "`bins` must increase monotonically")
        working = dtype if dtype.kind in "iu" else working  # Only here are NumPy's sums exact.
    else:
        edges = _even_edges(data, where, operator.index(bins), bounds)
    count = len(edges) - 1
    if count < 1:
        return full(0, 0, np.float64 if density else dtype), edges
    data, last = (lift(x, result_type(data, edges)) for x in (data, edges[-1]))
    index = np.minimum(searchsorted(edges, data, "right") - 1, count - 1)
    inside = where & (index >= 0) & ((data <= last) | (last != last))  # NaNs sort last.
    totals = count_bins(index, weights, count, inside, working).astype(dtype, copy=False)
    if density:
        totals = totals / np.diff(edges).astype(np.float64) / totals.sum()
    return totals, edges


def _even_edges(data: Any, where: Any, count: int, bounds: Any) -> Any:
    if count < 1:
        raise ValueError("`bins` must be positive, when an integer")
    if bounds is None and where is not True:
        some, filler = where.any(), data.ravel()[where.argmax()]
        chosen = np.where(where, data, filler)
        bounds = np.where(some, chosen.min(), 0)[()], np.where(some, chosen.max(), 1)[()]
    elif bounds is None:
        bounds = (data.min(), data.max()) if data.size else (0, 1)
    low, high = (lift(float(x) if type(x) is int else x) for x in bounds)
    failed = ~(np.isfinite(low) & np.isfinite(high)) | (low > high)
    check(lift(failed).node, ValueError, "the range of np.histogram must be finite and increasing")
    working = result_type(low, high, 0.0)
    margin = lift(np.where(np.equal(low, high), 0.5, 0.0), working)
    dtype = result_type(low, high, data)
    edges = np.linspace(lift(low, working) - margin, lift(high, working) + margin, count + 1)
    return edges.astype(dtype if dtypes.is_float(dtype) else np.float64)


@implements(np.unravel_index)
def unravel_index(indices: Any, shape: Any, order: str = "C") -> Any:
    shape = as_shape(shape)
    if order_letter(order, "C") == "F":
        return unravel_index(indices, shape[::-1])[::-1]
    index: Any = as_array(indices).astype(np.int64, casting="same_kind")
    size = math.prod(shape)
    message = f"an index is out of bounds for array with size {size}"
    check(((index < 0) | (index >= size)).node, ValueError, message)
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
    if target.ndim < 2 or (target.ndim > 2 and len(set(target.shape)) > 1):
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
