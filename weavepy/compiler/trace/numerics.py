"""Differences, integrals, convolutions and small pieces of linear algebra."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from weavepy.compiler import dtypes, graph
from weavepy.compiler.symbolic import type_of
from weavepy.compiler.trace.arguments import (
    as_array,
    as_axes,
    as_axis,
    as_floats,
    laid_out,
    result_type,
)
from weavepy.compiler.trace.borrowing import borrow
from weavepy.compiler.trace.creation import diagonal_offsets, zeros
from weavepy.compiler.trace.errors import user_line
from weavepy.compiler.trace.joining import concatenate
from weavepy.compiler.trace.registry import implements
from weavepy.compiler.trace.shapes import axis_order, sliding_window_view
from weavepy.compiler.trace.slopes import differentiated_as
from weavepy.compiler.trace.tracer import Tracer, lift

borrow("diff trapezoid trapz unwrap outer kron cross tril triu")
borrow("outer cross trace", np.linalg)

# A convolution with up to this many taps is written out as a stencil.
_UNROLLED_TAPS = 16


@implements(np.ediff1d)
def ediff1d(ary: Any, to_end: Any = None, to_begin: Any = None) -> Any:
    flat = as_array(ary).ravel()
    steps = flat[1:] - flat[:-1]
    parts = [as_array(part) for part in (to_begin, steps, to_end) if part is not None]
    return concatenate(parts, None, dtype=steps.dtype)


@implements(np.gradient)
def gradient(f: Any, *varargs: Any, axis: Any = None, edge_order: int = 1) -> Any:
    f = as_floats(f)
    axes = as_axes(axis, f.ndim)
    spacings = [lift(x) if type_of(x) is not int else lift(float(x)) for x in varargs or (1.0,)]
    if len(spacings) == 1 and spacings[0].ndim == 0:
        spacings *= len(axes)
    if len(spacings) != len(axes):
        raise TypeError("invalid number of arguments")
    if edge_order not in (1, 2):
        raise ValueError("'edge_order' must be 1 or 2")
    results = []
    for axis, spacing in zip(axes, spacings, strict=True):
        if f.shape[axis] <= edge_order:
            raise ValueError("np.gradient needs at least edge_order + 1 elements along each axis")
        if spacing.shape not in ((), (f.shape[axis],)):
            raise ValueError("distances must be scalars, or match the length of their axis")
        derive = _derivative_at if spacing.ndim else _even_derivative
        parts = derive(np.moveaxis(f, axis, -1), spacing, edge_order)
        joined = concatenate([lift(np.moveaxis(x, -1, axis), f.dtype) for x in parts], axis)
        results.append(laid_out(joined.node, axis_order(f, "K")))
    return results[0] if len(results) == 1 else tuple(results)


def _even_derivative(f: Any, step: Any, edge_order: int) -> list[Any]:
    """The first element, the interior and the last element, along the last axis."""
    interior = (f[..., 2:] - f[..., :-2]) / (2.0 * step)
    if edge_order == 1:
        return [(f[..., 1:2] - f[..., :1]) / step, interior, (f[..., -1:] - f[..., -2:-1]) / step]
    first = -1.5 / step * f[..., :1] + 2.0 / step * f[..., 1:2] - 0.5 / step * f[..., 2:3]
    last = 0.5 / step * f[..., -3:-2] - 2.0 / step * f[..., -2:-1] + 1.5 / step * f[..., -1:]
    return [first, interior, last]


def _derivative_at(f: Any, x: Any, edge_order: int) -> list[Any]:
    """Where the points `x` are evenly spaced, an element plays no part in its own slope."""
    steps = np.diff(as_floats(x))
    is_even = (steps == steps[0]).all()
    forms = _even_derivative(f, steps[0], edge_order), _uneven_derivative(f, steps, edge_order)
    return [
        differentiated_as(np.where(is_even, even, uneven), uneven)
        for even, uneven in zip(*forms, strict=True)
    ]


def _uneven_derivative(f: Any, steps: Any, edge_order: int) -> list[Any]:
    """Differentiates the parabola through each three neighbours, in Lagrange's form."""
    left, right = steps[:-1], steps[1:]
    span = left + right

    def slope(part: slice, *numerators: Any) -> Any:
        points = f[..., :-2], f[..., 1:-1], f[..., 2:]
        denominators = left * span, left * right, right * span
        a, b, c = (
            (numerator / denominator)[part] * point[..., part]
            for numerator, denominator, point in zip(numerators, denominators, points, strict=True)
        )
        return a + b + c

    if edge_order == 1:
        first, last = np.diff(f[..., :2]) / steps[0], np.diff(f[..., -2:]) / steps[-1]
    else:
        first = slope(slice(1), -(2 * left + right), span, -left)
        last = slope(slice(-1, None), right, -span, 2 * right + left)
    return [first, slope(slice(None), -right, right - left, left), last]


@implements(np.correlate)
def correlate(a: Any, v: Any, mode: str = "valid") -> Any:
    signal, taps = np.atleast_1d(as_array(a), as_array(v))
    if signal.ndim != 1 or taps.ndim != 1 or not signal.size or not taps.size:
        raise ValueError("both arrays must be 1-D and not empty" + user_line())
    if taps.size > signal.size:
        return correlate(taps, signal, mode)[::-1].conj()
    count, taps = taps.size, taps.conj()
    margins = {"valid": (0, 0), "same": (count // 2, (count - 1) // 2), "full": (count - 1,) * 2}
    if mode not in margins:
        raise ValueError(f"mode must be one of 'valid', 'same', or 'full' (got {mode!r})")
    before, after = margins[mode]
    windows, dtype = sliding_window_view(signal, count), result_type(signal, taps)
    if count > _UNROLLED_TAPS or dtypes.is_narrow(dtype):
        parts = [(windows * taps).sum(axis=1, dtype=dtype)]
    else:
        parts = [sum((windows[:, k] * taps[k] for k in range(count)), dtype.type(0))]
    if before:
        parts.insert(0, _overhanging(signal[: count - 1], taps, (before, 0)))
    if after:
        parts.append(_overhanging(signal[1 - count :], taps, (0, after)))
    return concatenate(parts)


def _overhanging(end: Any, taps: Any, margins: tuple[int, int]) -> Any:
    """Where taps reach past an end they are left out: zeros there would spread a tap's NaN."""
    present = Tracer(graph.literal(np.pad(np.ones(end.size, bool), margins)))
    windows, counted = (sliding_window_view(x, taps.size) for x in (np.pad(end, margins), present))
    products = windows * taps
    return products.sum(axis=1, dtype=products.dtype, where=counted)


@implements(np.convolve)
def convolve(a: Any, v: Any, mode: str = "full") -> Any:
    signal, taps = sorted(
        np.atleast_1d(as_array(a), as_array(v)), key=lambda x: x.shape[0], reverse=True
    )
    return correlate(signal, taps[::-1].conj(), mode)


@implements(np.trace)
def trace(
    a: Any, offset: Any = 0, axis1: Any = 0, axis2: Any = 1, dtype: Any = None, out: Any = None
) -> Any:
    return as_array(a).diagonal(offset, axis1, axis2).sum(-1, dtype, out)


@implements(np.diag)
def diag(v: Any, k: Any = 0) -> Any:
    v, k = as_array(v), operator.index(k)
    if v.ndim == 2:
        return v.diagonal(k)
    if v.ndim != 1:
        raise ValueError("Input must be 1- or 2-d.")
    size = v.size + abs(k)
    by_column = np.pad(v, (max(k, 0), max(-k, 0)))
    return np.where(diagonal_offsets((size, size)) == k, by_column, v.dtype.type(0))


@implements(np.diagflat)
def diagflat(v: Any, k: Any = 0) -> Any:
    return diag(as_array(v).ravel(), k)


@implements(np.vander)
def vander(x: Any, N: Any = None, increasing: Any = False) -> Any:
    """NumPy's own steps would take a temporary and a second pass."""
    x = as_array(x)
    if x.ndim != 1:
        raise ValueError("x must be a one-dimensional array or sequence.")
    factors = zeros((len(x), len(x) if N is None else N), np.promote_types(x.dtype, int))
    factors[:] = x[:, None]
    factors[:, :1] = 1
    return factors.cumprod(axis=1)[:, :: 1 if increasing else -1]


@implements(np.apply_along_axis)
def apply_along_axis(func1d: Any, axis: Any, arr: Any, *args: Any, **kwargs: Any) -> Any:
    arr = as_array(arr)
    axis = as_axis(axis, arr.ndim)
    rows = np.moveaxis(arr, axis, -1)
    found = (func1d(rows[at], *args, **kwargs) for at in np.ndindex(rows.shape[:-1]))
    results = np.stack([as_array(x) for x in found])
    added = results.ndim - 1
    results = results.reshape(rows.shape[:-1] + results.shape[1:])
    return np.moveaxis(results, range(-added, 0), range(axis, axis + added))
