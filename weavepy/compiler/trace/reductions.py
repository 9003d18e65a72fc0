"""Sums, extremes and their positions, and cumulative forms."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from weavepy.compiler import dtypes
from weavepy.compiler.trace.arguments import MISSING, as_array, as_axis, as_operand
from weavepy.compiler.trace.borrowing import borrow
from weavepy.compiler.trace.constants import check
from weavepy.compiler.trace.errors import user_line
from weavepy.compiler.trace.positions import first_extreme
from weavepy.compiler.trace.registry import implements
from weavepy.compiler.trace.tracer import Tracer
from weavepy.compiler.trace.ufunc_methods import accumulate, finish, reduce, reduced_axes

borrow("nansum nanprod nancumsum nancumprod cumulative_sum cumulative_prod ptp")

_COUNTS_ARE_INTS = np.lib.NumpyVersion(np.__version__) < "2.3.0"


def _total(ufunc: np.ufunc) -> Callable[..., Tracer]:
    def total(
        a: Any,
        axis: Any = None,
        dtype: Any = None,
        out: Any = None,
        keepdims: Any = False,
        initial: Any = MISSING,
        where: Any = True,
    ) -> Tracer:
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


def _running(ufunc: np.ufunc) -> Callable[..., Tracer]:
    def running(a: Any, axis: Any = None, dtype: Any = None, out: Any = None) -> Tracer:
        a = as_array(a)
        if axis is None or a.ndim == 0:
            a, axis = a.ravel(), axis or 0
        return accumulate(ufunc, a, axis, dtype, out)

    return running


def _position(largest: bool, skip_nans: bool) -> Callable[..., Tracer]:
    def position(a: Any, axis: Any = None, out: Any = None, *, keepdims: Any = False) -> Tracer:
        a = as_array(a)
        axes = reduced_axes(a, axis if axis is None else as_axis(axis, a.ndim or 1))
        if any(a.shape[axis] == 0 for axis in axes):
            name = "argmax" if largest else "argmin"
            raise ValueError(f"attempt to get {name} of an empty sequence{user_line()}")
        if skip_nans and dtypes.is_float(a.dtype):
            check(np.isnan(a).all(axes).node, ValueError, "All-NaN slice encountered")
            a = np.where(np.isnan(a), -np.inf if largest else np.inf, a)
        found = first_extreme(a, axes, largest)  # In C order, whatever that of `a`.
        return finish(found.node, found, axes, keepdims, out)

    return position


implements(np.sum)(_total(np.add))
implements(np.prod)(_total(np.multiply))
implements(np.min, np.amin)(_extreme(np.minimum))
implements(np.max, np.amax)(_extreme(np.maximum))
implements(np.nanmin)(_extreme(np.fmin))
implements(np.nanmax)(_extreme(np.fmax))
implements(np.any)(_truth(np.logical_or))
implements(np.all)(_truth(np.logical_and))
implements(np.cumsum)(_running(np.add))
implements(np.cumprod)(_running(np.multiply))
implements(np.argmin)(_position(largest=False, skip_nans=False))
implements(np.argmax)(_position(largest=True, skip_nans=False))
implements(np.nanargmin)(_position(largest=False, skip_nans=True))
implements(np.nanargmax)(_position(largest=True, skip_nans=True))


@implements(np.count_nonzero)
def count_nonzero(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    count = as_operand(a).astype(bool, copy=False).sum(axis, np.intp, keepdims=keepdims)
    is_python_int = _COUNTS_ARE_INTS and axis is None and not keepdims
    return Tracer(count.node, weak=True) if is_python_int else count
