"""Means, variances and norms."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from weavepy.compiler import dtypes, graph
from weavepy.compiler.trace.arguments import (
    MISSING,
    as_array,
    as_axes,
    as_floats,
    as_operand,
    fit,
    result_type,
    static,
)
from weavepy.compiler.trace.borrowing import borrow, borrowed
from weavepy.compiler.trace.constants import check
from weavepy.compiler.trace.errors import unsupported
from weavepy.compiler.trace.registry import implements
from weavepy.compiler.trace.slopes import Slope, differentiated_as, held, with_slopes
from weavepy.compiler.trace.tracer import Tracer, as_dtype, lift
from weavepy.compiler.trace.ufunc_methods import finish, reduce, reduced_axes
from weavepy.compiler.trace.ufuncs import as_mask

borrow("matrix_norm", np.linalg)
_other_norm = borrowed(np.linalg.norm)

# float32 holds every count up to here, so dividing in it gives the bits of dividing in float64.
_EXACT_IN_FLOAT32 = 1 << 24


class _Sample:
    """The elements that a statistic is taken over, and the dtypes to work and to answer in."""

    def __init__(self, a: Any, axis: Any, dtype: Any, where: Any, skip_nans: bool) -> None:
        self.array: Any = as_array(a)
        self.axes = as_axes(axis, self.array.ndim)
        is_inexact = dtypes.is_inexact(self.array.dtype)
        default = self.array.dtype if is_inexact else np.float64
        self.dtype = as_dtype(default if dtype is None else dtype)
        self.working = dtypes.row(self.dtype).computed_in
        self.where: Any = True
        if where is not True and where is not MISSING:
            self.where = Tracer(fit(as_mask(where).node, self.array.shape))
        if skip_nans and is_inexact:
            is_number = self.array == self.array
            self.where = is_number if self.where is True else self.where & is_number
        self.count: Any = math.prod(self.array.shape[axis] for axis in self.axes)
        if self.where is not True:
            self.count = reduce(np.add, self.where, self.axes, keepdims=True)

    def average(self, values: Any, count: Any) -> Any:
        total: Any = reduce(np.add, values, self.axes, self.working, None, True, where=self.where)
        if not (isinstance(count, int) and count <= _EXACT_IN_FLOAT32):
            count = lift(count, np.float64)
            return (total.astype(np.result_type(total.dtype, float)) / count).astype(self.working)
        return (total / count).astype(self.working, copy=False)

    def result(self, value: Any, keepdims: Any, out: Any) -> Tracer:
        return finish(graph.cast(value.node, self.dtype), self.array, self.axes, keepdims, out)


def _mean(skip_nans: bool) -> Callable[..., Tracer]:
    def mean(
        a: Any,
        axis: Any = None,
        dtype: Any = None,
        out: Any = None,
        keepdims: Any = False,
        *,
        where: Any = True,
    ) -> Tracer:
        if dtype is None and out is not None and dtypes.is_inexact(as_array(a).dtype):
            dtype = result_type(a, out)
        sample = _Sample(a, axis, dtype, where, skip_nans)
        return sample.result(sample.average(sample.array, sample.count), keepdims, out)

    return mean


def _norm_slope(x: Any, axes: tuple[int, ...], order: float) -> Any:
    """From x over its dominant element, whose powers stay in range. It is 0 at a zero."""
    x, dtype = lift(x, dtypes.row(x.dtype).computed_in), x.dtype
    scale = held((np.max if order > 0 else np.min)(abs(x), axes, keepdims=True))
    scale = np.where(scale == np.inf, 1, scale)
    if order == 2:
        slope = _direction(x / np.where(scale == 0, 1, scale), axes).astype(dtype)
        if x.dtype == np.float64:
            return slope
        # float64 holds the square of any narrower float, which saves finding the scale.
        return differentiated_as(_direction(x.astype(np.float64), axes).astype(dtype), slope)
    # With a low order it is the quotient that may leave the range, rather than the powers.
    size = abs(x if 0 < order < 1 else x / scale)
    powers = size ** (order - 1)
    if 1 < order < 2:
        powers = abs(x) ** (order - 1) / scale ** (order - 1)
    total = np.where(size == 0, 0, size**order).sum(axes, keepdims=True)
    slope = np.where(x == 0, 0, np.sign(x) * powers) * total ** (1 / order - 1)
    return np.where(scale == 0, 0, slope).astype(dtype)


def _direction(x: Any, axes: tuple[int, ...]) -> Any:
    """x over its length, if its squares are in range."""
    squares = np.square(x).sum(axes, keepdims=True)
    return x * np.where(squares == 0, 0, 1 / np.sqrt(squares))


def _as_norm(value: Any, x: Any, axes: tuple[int, ...], order: float) -> Any:
    return with_slopes(value, (x,), Slope(_norm_slope, (axes, order)), has_pole=order < 1)


def _squared_size(x: Any) -> Any:
    return np.square(x.real) + np.square(x.imag) if dtypes.is_complex(x.dtype) else np.square(x)


def _not_negative(count: Any) -> Any:
    return np.maximum(count, 0) if isinstance(count, Tracer) else max(count, 0)


def _spread(root: bool, skip_nans: bool) -> Callable[..., Tracer]:
    def spread(
        a: Any,
        axis: Any = None,
        dtype: Any = None,
        out: Any = None,
        ddof: Any = 0,
        keepdims: Any = False,
        *,
        where: Any = True,
        mean: Any = MISSING,
        correction: Any = MISSING,
    ) -> Tracer:
        if correction is not MISSING:
            if ddof != 0:
                raise ValueError("ddof and correction can't be provided simultaneously.")
            ddof = correction
        sample = _Sample(a, axis, dtype, where, skip_nans)
        if mean is MISSING:
            mean = sample.average(sample.array, sample.count)
        freedom = sample.count - ddof
        divisor = _not_negative(freedom)
        deviations = sample.array - mean
        squares = np.square(deviations)
        if dtypes.is_complex(sample.array.dtype):
            squares, deviations = _squared_size(deviations), abs(deviations)
            if dtype is None:
                sample.dtype = sample.working = dtypes.part_dtype(sample.dtype)
        variance = sample.average(squares, divisor)
        if skip_nans and dtypes.is_inexact(sample.array.dtype):
            variance = np.where(freedom > 0, variance, np.nan)
        if not root:
            return sample.result(variance, keepdims, out)
        value, scale = np.sqrt(variance), np.sqrt(lift(divisor, np.float64)).astype(variance.dtype)
        counted = deviations if sample.where is True else np.where(sample.where, deviations, 0)
        length = _as_norm(value * scale, lift(counted, value.dtype), sample.axes, 2)
        return sample.result(differentiated_as(value, length / scale), keepdims, out)

    return spread


implements(np.mean)(_mean(skip_nans=False))
implements(np.nanmean)(_mean(skip_nans=True))
implements(np.var)(_spread(root=False, skip_nans=False))
implements(np.std)(_spread(root=True, skip_nans=False))
implements(np.nanvar)(_spread(root=False, skip_nans=True))
implements(np.nanstd)(_spread(root=True, skip_nans=True))


@implements(np.average)
def average(
    a: Any, axis: Any = None, weights: Any = None, returned: Any = False, *, keepdims: Any = False
) -> Any:
    a = as_array(a)
    axes = as_axes(axis, a.ndim)
    if weights is None:
        result = a.mean(axes, keepdims=keepdims)
        scale = lift(math.prod(a.shape[axis] for axis in axes), result.dtype)
    else:
        weights = _align_weights(as_array(weights), a, axis, axes)
        result, scale = weighted_mean(a, weights, axes, keepdims)
    if returned and scale.shape != result.shape:
        scale = Tracer(graph.broadcast_to(scale.node, result.shape))
    return (result, scale) if returned else result


def weighted_mean(a: Any, weights: Any, axis: Any, keepdims: Any) -> tuple[Any, Any]:
    """With the sum of the weights, which must broadcast against `a`."""
    dtype = np.result_type(a.dtype if dtypes.is_inexact(a.dtype) else float, weights.dtype)
    scale = weights.sum(axis, dtype, keepdims=keepdims)
    check((scale == 0).any().node, ZeroDivisionError, "Weights sum to zero, can't be normalized")
    return np.multiply(a, weights, dtype=dtype).sum(axis, keepdims=keepdims) / scale, scale


def _align_weights(weights: Any, a: Tracer, axis: Any, axes: tuple[int, ...]) -> Any:
    if weights.shape == a.shape:
        return weights
    if axis is None:
        raise TypeError("Axis must be specified when shapes of a and weights differ.")
    if weights.shape != tuple(a.shape[axis] for axis in axes):
        raise ValueError(
            "Shape of weights must be consistent with shape of a along specified axis."
        )
    in_order = weights.transpose(sorted(range(len(axes)), key=axes.__getitem__))
    return in_order.reshape([n if axis in axes else 1 for axis, n in enumerate(a.shape)])


@implements(np.linalg.norm)
def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: Any = False) -> Any:
    x, ord = as_array(x), static(ord, "The order of a norm")
    axes = as_axes(axis, x.ndim)
    if len(axes) == 1 or (ord is None and axis is None):
        return vector_norm(x, axis=axes, keepdims=keepdims, ord=2 if ord is None else ord)
    if len(axes) == 2 and ord in (None, "fro", "f"):
        return vector_norm(x, axis=axes, keepdims=keepdims)
    if len(axes) == 2 and ord in (2, -2, "nuc"):
        raise unsupported(f"The matrix norm of order {ord}, which needs singular values,")
    return _other_norm(x, ord, axes, keepdims)


@implements(np.linalg.vector_norm)
def vector_norm(x: Any, /, *, axis: Any = None, keepdims: Any = False, ord: Any = 2) -> Any:
    x = as_floats(x)
    ord = static(ord, "The order of a norm")
    if isinstance(ord, str):
        raise ValueError(f"Invalid norm order '{ord}' for vectors")
    if ord == np.inf:
        return abs(x).max(axis, keepdims=keepdims, initial=0)
    if ord == -np.inf:
        return abs(x).min(axis, keepdims=keepdims)
    if ord == 0:
        return (x != 0).sum(axis, dtypes.part_dtype(x.dtype), keepdims=keepdims)
    if ord == 1:
        return abs(x).sum(axis, keepdims=keepdims)
    axes, order = reduced_axes(x, axis), float(ord)
    total = (_squared_size(x) if order == 2 else abs(x) ** order).sum(axes, keepdims=True)
    value = _as_norm(total ** (1 / order), abs(x) if dtypes.is_complex(x.dtype) else x, axes, order)
    return finish(value.node, x, axes, keepdims, None)


@implements(np.cov)
def cov(
    m: Any,
    y: Any = None,
    rowvar: Any = True,
    bias: Any = False,
    ddof: Any = None,
    fweights: Any = None,
    aweights: Any = None,
    *,
    dtype: Any = None,
) -> Any:
    if fweights is not None or aweights is not None:
        raise unsupported("np.cov with weights", "Write it with np.average and `@`.")
    parts = [as_operand(part) for part in (m, y) if part is not None]
    if any(part.ndim > 2 for part in parts):
        raise ValueError("m and y can have at most 2 dimensions")
    data: Any = np.vstack([x if rowvar or x.ndim < 2 else x.T for x in parts])
    data = data.astype(dtype or np.result_type(data.dtype, float), casting="same_kind")
    data = data - data.mean(axis=1, keepdims=True)
    freedom = _not_negative(data.shape[1] - (int(not bias) if ddof is None else ddof))
    return (data @ data.T.conj() / freedom).squeeze()


@implements(np.corrcoef)
def corrcoef(x: Any, y: Any = None, rowvar: Any = True, *, dtype: Any = None) -> Any:
    covariance = cov(x, y, rowvar, dtype=dtype)
    if covariance.ndim == 0:
        return covariance / covariance
    deviation = np.sqrt(covariance.diagonal().real)
    ratios = covariance / deviation[:, None] / deviation
    clipped = ratios.copy()
    for part in (clipped.real, clipped.imag) if dtypes.is_complex(ratios.dtype) else (clipped,):
        part.clip(-1, 1, out=part)
    return differentiated_as(clipped, ratios)  # Only rounding goes beyond.
