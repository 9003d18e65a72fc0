"""Sums, extremes and their positions, and cumulative forms."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from weavepy.compiler import dtypes, graph
from weavepy.compiler.trace.arguments import MISSING, as_array, as_axis, deliver, laid_out
from weavepy.compiler.trace.constants import check
from weavepy.compiler.trace.errors import user_line
from weavepy.compiler.trace.positions import first_extreme
from weavepy.compiler.trace.registry import implements, implements_if_present
from weavepy.compiler.trace.shapes import axis_order
from weavepy.compiler.trace.tracer import Tracer, lift
from weavepy.compiler.trace.ufunc_methods import accumulate, finish, reduce, reduced_axes
from weavepy.compiler.trace.ufuncs import call_ufunc

_COUNTS_ARE_INTS = np.lib.NumpyVersion(np.__version__) < "2.3.0"


def without_nans(array: Any, fill: float) -> Any:
    array = as_array(array)
    return np.where(np.isnan(array), fill, array) if dtypes.is_float(array.dtype) else array


def _total(ufunc: np.ufunc, skip_nans: bool) -> Callable[..., Tracer]:
    def total(
        a: Any,
        axis: Any = None,
        dtype: Any = None,
        out: Any = None,
        keepdims: Any = False,
        initial: Any = MISSING,
        where: Any = True,
    ) -> Tracer:
        a = without_nans(a, ufunc.identity) if skip_nans else a
        return reduce(ufunc, a, axis, dtype, out, keepdims, initial, where)

    return total


def _extreme(ufunc: np.ufunc) -> Callable[..., Tracer]:
    def extreme(
        a: Any,
        axis: Any = None,
        out: Any = None,
        keepdims: Any = False,
        initial: Any = MISSING,
        where: Any = True,
    ) -> Tracer:
        return reduce(ufunc, a, axis, None, out, keepdims, initial, where)

    return extreme


def _truth(ufunc: np.ufunc) -> Callable[..., Tracer]:
    def truth(
        a: Any, axis: Any = None, out: Any = None, keepdims: Any = False, *, where: Any = True
    ) -> Tracer:
        return reduce(ufunc, a, axis, bool, out, keepdims, where=where)

    return truth


def _running(ufunc: np.ufunc, skip_nans: bool) -> Callable[..., Tracer]:
    def running(a: Any, axis: Any = None, dtype: Any = None, out: Any = None) -> Tracer:
        a = without_nans(a, ufunc.identity) if skip_nans else as_array(a)
        if axis is None or a.ndim == 0:
            a, axis = a.ravel(), axis or 0
        return accumulate(ufunc, a, axis, dtype, out)

    return running


def _cumulative(ufunc: np.ufunc) -> Callable[..., Tracer]:
    def cumulative(
        x: Any, /, *, axis: Any = None, dtype: Any = None, out: Any = None, include_initial: Any = 0
    ) -> Tracer:
        x = np.atleast_1d(as_array(x))
        if axis is None and x.ndim > 1:
            raise ValueError("For arrays of more than one dimension, `axis` is required.")
        axis = as_axis(axis or 0, x.ndim)
        totals = accumulate(ufunc, x, axis, dtype)
        node = totals.node
        if include_initial:
            shape = (*x.shape[:axis], 1, *x.shape[axis + 1 :])
            node = graph.concatenate([graph.full(shape, ufunc.identity, node.dtype), node], axis)
        return deliver(laid_out(node, axis_order(totals, "K")), out, "unsafe")

    return cumulative


def _position(largest: bool, skip_nans: bool) -> Callable[..., Tracer]:
    def position(a: Any, axis: Any = None, out: Any = None, *, keepdims: Any = False) -> Tracer:
        a = as_array(a)
        axes = reduced_axes(a, axis if axis is None else as_axis(axis, a.ndim or 1))
        if any(a.shape[axis] == 0 for axis in axes):
            name = "argmax" if largest else "argmin"
            raise ValueError(f"attempt to get {name} of an empty sequence{user_line()}")
        if skip_nans and dtypes.is_float(a.dtype):
            check(np.isnan(a).all(axes).node, ValueError, "All-NaN slice encountered")
            a = without_nans(a, -np.inf if largest else np.inf)
        found = first_extreme(a, axes, largest)  # In C order, whatever that of `a`.
        return finish(found.node, found, axes, keepdims, out)

    return position


implements(np.sum)(_total(np.add, skip_nans=False))
implements(np.prod)(_total(np.multiply, skip_nans=False))
implements(np.nansum)(_total(np.add, skip_nans=True))
implements(np.nanprod)(_total(np.multiply, skip_nans=True))
implements(np.min, np.amin)(_extreme(np.minimum))
implements(np.max, np.amax)(_extreme(np.maximum))
implements(np.nanmin)(_extreme(np.fmin))
implements(np.nanmax)(_extreme(np.fmax))
implements(np.any)(_truth(np.logical_or))
implements(np.all)(_truth(np.logical_and))
implements(np.cumsum)(_running(np.add, skip_nans=False))
implements(np.cumprod)(_running(np.multiply, skip_nans=False))
implements(np.nancumsum)(_running(np.add, skip_nans=True))
implements(np.nancumprod)(_running(np.multiply, skip_nans=True))
implements_if_present(np, "cumulative_sum")(_cumulative(np.add))
implements_if_present(np, "cumulative_prod")(_cumulative(np.multiply))
implements(np.argmin)(_position(largest=False, skip_nans=False))
implements(np.argmax)(_position(largest=True, skip_nans=False))
implements(np.nanargmin)(_position(largest=False, skip_nans=True))
implements(np.nanargmax)(_position(largest=True, skip_nans=True))


@implements(np.ptp)
def ptp(a: Any, axis: Any = None, out: Any = None, keepdims: Any = False) -> Any:
    high, low = (reduce(f, a, axis, keepdims=keepdims) for f in (np.maximum, np.minimum))
    if out is None:
        return high - low
    return call_ufunc(np.subtract, deliver(high, out, "unsafe"), low, out=out)


@implements(np.count_nonzero)
def count_nonzero(a: Any, axis: Any = None, *, keepdims: Any = False) -> Tracer:
    return as_count(reduce(np.add, lift(a, bool), axis, np.intp, keepdims=keepdims), axis, keepdims)


def as_count(count: Tracer, axis: Any, keepdims: Any) -> Tracer:
    """What np.count_nonzero returns."""
    is_python_int = _COUNTS_ARE_INTS and axis is None and not keepdims
    return Tracer(count.node, weak=True) if is_python_int else count
