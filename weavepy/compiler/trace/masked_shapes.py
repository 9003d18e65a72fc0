"""Functions that move the axes of selections, or join selections made with one mask."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from weavepy.compiler import graph
from weavepy.compiler.symbolic import type_of
from weavepy.compiler.trace.arguments import as_axes, as_axis
from weavepy.compiler.trace.errors import unsupported
from weavepy.compiler.trace.selection import Selection
from weavepy.compiler.trace.shapes import along


def flatten(a: Any) -> Selection:
    """The selection's elements in C order, along one axis."""
    if type(a) is not Selection:
        raise unsupported("Combining a selection `a[mask]` with a whole array", "Select from both.")
    if a.ndim == 1:
        return a
    flat = Selection(a.values, graph.broadcast_to(a.where.node, a.values.shape), 0)
    flat.values = a.values
    return flat


def _transpose(a: Selection, axes: Any = None) -> Selection:
    axes = tuple(reversed(range(a.ndim))) if axes is None else as_axes(axes, a.ndim)
    return a.view_of(a.values.transpose(a.physical_axes(axes)), axes.index(a.axis))


def _expand_dims(a: Selection, axis: Any) -> Any:
    return a[along(as_axis(axis, a.ndim + 1), None)]


def _reshape(a: Selection, shape: Any) -> Any:
    extents = list(shape) if isinstance(shape, list | tuple) else [shape]
    if not all(type_of(n) is int for n in extents) or [n for n in extents if n != 1] != [-1]:
        raise unsupported("This reshape of a selection `a[mask]`", "Only -1 and 1s can be used.")
    return flatten(a)[tuple(slice(None) if n == -1 else None for n in extents)]


def _concatenate(
    arrays: Any, axis: Any = 0, *, dtype: Any = None, casting: Any = "same_kind"
) -> Any:
    first, *_ = parts = list(arrays)
    alike = all(type(x) is Selection and x.ndim == first.ndim for x in parts)
    if not alike or axis is None or (axis := as_axis(axis, first.ndim)) == first.axis:
        raise unsupported(
            "np.concatenate of a selection `a[mask]`, whose length depends on the data,",
            "Selections with one mask can be joined along their other axes.",
        )
    (axis,) = first.physical_axes([axis])
    values: Any = np.concatenate(list(map(first.align, parts)), axis, dtype=dtype, casting=casting)
    return Selection(values, first.mask, first.axis)


def _stack(arrays: Any, axis: Any = 0) -> Any:
    return _concatenate([np.expand_dims(x, axis) for x in arrays], axis)


SHAPE_FUNCTIONS: dict[Any, Callable[..., Any]] = {
    np.ndim: lambda a: a.ndim,
    np.shape: lambda a: a.shape,
    np.size: lambda a, axis=None: a.size if axis is None else a.shape[axis],
    np.ravel: flatten,
    np.ndarray.flatten: lambda a: flatten(a).copy(),
    np.transpose: _transpose,
    np.expand_dims: _expand_dims,
    np.reshape: _reshape,
    np.concatenate: _concatenate,
    np.stack: _stack,
}
