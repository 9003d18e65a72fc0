"""Differences, integrals, convolutions and small pieces of linear algebra."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from weavepy.compiler import dtypes, graph
from weavepy.compiler.trace.arguments import (
    MISSING,
    as_array,
    as_axes,
    as_axis,
    as_floats,
    laid_out,
    result_type,
)
from weavepy.compiler.trace.creation import diagonal_offsets, full
from weavepy.compiler.trace.errors import unsupported, user_line
from weavepy.compiler.trace.joining import concatenate, stack
from weavepy.compiler.trace.registry import implements, implements_if_present
from weavepy.compiler.trace.shapes import along, axis_order, sliding_window_view
from weavepy.compiler.trace.slopes import differentiated_as
from weavepy.compiler.trace.tracer import Tracer, lift
from weavepy.compiler.trace.ufuncs import call_ufunc

# A convolution with up to this many taps is written out as a stencil.
_UNROLLED_TAPS = 16


def _neighbours(a: Any, axis: int) -> tuple[Any, Any]:
    return a[along(axis, slice(1, None))], a[along(axis, slice(-1))]


@implements(np.diff)
def diff(a: Any, n: Any = 1, axis: Any = -1, prepend: Any = MISSING, append: Any = MISSING) -> Any:
    a, n = as_array(a), operator.index(n)
    if n == 0:
        return a
    if n < 0 or a.ndim == 0:
        raise ValueError("np.diff needs a non-negative order, and at least one axis")
    axis = as_axis(axis, a.ndim)
    edge = (*a.shape[:axis], 1, *a.shape[axis + 1 :])
    parts = [as_array(part) for part in (prepend, a, append) if part is not MISSING]
    a = concatenate([x if x.ndim else np.broadcast_to(x, edge) for x in parts], axis)
    for _ in range(n):
        a = call_ufunc(np.not_equal if a.dtype == bool else np.subtract, *_neighbours(a, axis))
    return a


@implements(np.ediff1d)
def ediff1d(ary: Any, to_end: Any = None, to_begin: Any = None) -> Any:
    steps = call_ufunc(np.subtract, *_neighbours(as_array(ary).ravel(), 0))
    parts = [as_array(part) for part in (to_begin, steps, to_end) if part is not None]
    return concatenate(parts, None, dtype=steps.dtype)


@implements(np.gradient)
def gradient(f: Any, *varargs: Any, axis: Any = None, edge_order: int = 1) -> Any:
    f = as_floats(f)
    axes = as_axes(axis, f.ndim)
    spacings = [lift(x) if type(x) is not int else lift(float(x)) for x in varargs or (1.0,)]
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
        joined = concatenate([np.moveaxis(x, -1, axis) for x in parts], axis, dtype=f.dtype)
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
    steps = diff(as_floats(x))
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
        first, last = diff(f[..., :2]) / steps[0], diff(f[..., -2:]) / steps[-1]
    else:
        first = slope(slice(1), -(2 * left + right), span, -left)
        last = slope(slice(-1, None), right, -span, 2 * right + left)
    return [first, slope(slice(None), -right, right - left, left), last]


@implements_if_present(np, "trapezoid", "trapz")
def trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: Any = -1) -> Any:
    y = as_array(y)
    if x is not None:
        x = as_array(x)
        trailing = y.ndim - 1 - as_axis(axis, y.ndim)
        dx = diff(x)[(..., *[None] * trailing)] if x.ndim == 1 else diff(x, axis=axis)
    later, earlier = _neighbours(y, as_axis(axis, y.ndim))
    return (dx * (later + earlier) / 2.0).sum(axis)


@implements(np.correlate)
def correlate(a: Any, v: Any, mode: str = "valid") -> Any:
    signal, taps = np.atleast_1d(as_array(a), as_array(v))
    if signal.ndim != 1 or taps.ndim != 1 or not signal.size or not taps.size:
        raise ValueError("both arrays must be 1-D and not empty" + user_line())
    if taps.size > signal.size:
        return correlate(taps, signal, mode)[::-1]
    count = taps.size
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
    signal, taps = sorted(np.atleast_1d(as_array(a), as_array(v)), key=len, reverse=True)
    return correlate(signal, taps[::-1], mode)


@implements(np.outer, np.linalg.outer)
def outer(a: Any, b: Any, out: Any = None) -> Any:
    return call_ufunc(np.multiply, as_array(a).ravel()[:, None], as_array(b).ravel(), out=out)


@implements(np.kron)
def kron(a: Any, b: Any) -> Any:
    a, b = as_array(a), as_array(b)
    rank = max(a.ndim, b.ndim)
    outer_shape, inner_shape = ((1,) * (rank - x.ndim) + x.shape for x in (a, b))
    blocks = a.reshape([k for n in outer_shape for k in (n, 1)])
    cells = b.reshape([k for n in inner_shape for k in (1, n)])
    return (blocks * cells).reshape(tuple(map(operator.mul, outer_shape, inner_shape)))


@implements(np.cross)
def cross(
    a: Any, b: Any, axisa: Any = -1, axisb: Any = -1, axisc: Any = -1, axis: Any = None
) -> Any:
    if axis is not None:
        axisa = axisb = axisc = axis
    a, b = as_array(a), as_array(b)
    u, v = list(np.moveaxis(a, axisa, 0)), list(np.moveaxis(b, axisb, 0))
    if len(u) not in (2, 3) or len(v) not in (2, 3):
        raise ValueError("incompatible dimensions for cross product (dimension must be 2 or 3)")
    u, v = [lift(x) for x in u], [lift(x) for x in v]
    if len(u) == len(v) == 2:
        return Tracer((u[0] * v[1] - u[1] * v[0]).node)

    def component(i: int, j: int) -> Any:
        """A missing third element is left out, since as a zero it would spread NaNs."""
        if i >= len(u) or j >= len(v):
            return -(u[j] * v[i])
        if j >= len(u) or i >= len(v):
            return u[i] * v[j]
        return u[i] * v[j] - u[j] * v[i]

    components = stack([component(1, 2), component(2, 0), component(0, 1)], -1)
    return np.moveaxis(components.copy(), -1, axisc)


@implements(np.linalg.cross)
def cross_along(x1: Any, x2: Any, /, *, axis: Any = -1) -> Any:
    return cross(x1, x2, axis=axis)


@implements(np.trace)
def trace(
    a: Any, offset: Any = 0, axis1: Any = 0, axis2: Any = 1, dtype: Any = None, out: Any = None
) -> Any:
    return as_array(a).diagonal(offset, axis1, axis2).sum(-1, dtype, out)


@implements(np.linalg.trace)
def last_trace(x: Any, /, *, offset: Any = 0, dtype: Any = None) -> Any:
    return trace(x, offset, -2, -1, dtype)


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


def _offsets_in(m: Any) -> Any:
    if m.ndim == 0:
        raise TypeError("a triangle needs at least one axis")
    return diagonal_offsets((m.shape * 2)[-2:])


@implements(np.tril)
def tril(m: Any, k: Any = 0) -> Any:
    m = as_array(m)
    return np.where(_offsets_in(m) <= k, m, m.dtype.type(0))


@implements(np.triu)
def triu(m: Any, k: Any = 0) -> Any:
    m = as_array(m)
    return np.where(_offsets_in(m) >= k, m, m.dtype.type(0))


@implements(np.vander)
def vander(x: Any, N: Any = None, increasing: Any = False) -> Any:
    x = as_array(x)
    if x.ndim != 1:
        raise ValueError("x must be a one-dimensional array or sequence.")
    dtype = np.promote_types(x.dtype, int)
    factors = full((len(x), len(x) if N is None else N), x[:, None], dtype)
    factors[:, :1] = 1
    return factors.cumprod(axis=1)[:, :: 1 if increasing else -1]


@implements(np.unwrap)
def unwrap(p: Any, discont: Any = None, axis: Any = -1, *, period: Any = 2 * np.pi) -> Any:
    p = as_array(p)
    if not dtypes.is_float(result_type(p, period)):
        raise unsupported("np.unwrap of integers with an integer period", "Convert to float.")
    steps, half = diff(p, axis=axis), period / 2
    wrapped = (steps + half) % period - half
    wrapped = np.where((wrapped == -half) & (steps > 0), half, wrapped)
    jumps = np.where(abs(steps) < (half if discont is None else discont), 0, wrapped - steps)
    result = p.astype(jumps.dtype)
    result[along(as_axis(axis, p.ndim), slice(1, None))] += jumps.cumsum(axis)
    return result


@implements(np.apply_along_axis)
def apply_along_axis(func1d: Any, axis: Any, arr: Any, *args: Any, **kwargs: Any) -> Any:
    arr = as_array(arr)
    axis = as_axis(axis, arr.ndim)
    rows = np.moveaxis(arr, axis, -1)
    results = stack([func1d(rows[at], *args, **kwargs) for at in np.ndindex(rows.shape[:-1])])
    added = results.ndim - 1
    results = results.reshape(rows.shape[:-1] + results.shape[1:])
    return np.moveaxis(results, range(-added, 0), range(axis, axis + added))
