"""NumPy's functions on selections, in terms of whole arrays and `where`."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from weavepy.compiler import dtypes, graph
from weavepy.compiler.graph.build import identity_of
from weavepy.compiler.symbolic import least, most
from weavepy.compiler.trace import yielding
from weavepy.compiler.trace.arguments import MISSING, as_axes, as_floats, as_operand, deliver
from weavepy.compiler.trace.constants import check
from weavepy.compiler.trace.errors import unsupported
from weavepy.compiler.trace.masked_shapes import SHAPE_FUNCTIONS, flatten
from weavepy.compiler.trace.positions import first_extreme
from weavepy.compiler.trace.searching import count_bins, histogram_where
from weavepy.compiler.trace.selection import Selection, first_selection
from weavepy.compiler.trace.statistics import vector_norm, weighted_mean
from weavepy.compiler.trace.tracer import Tracer, holds_arrays, lift

_ELEMENTWISE: set[Any] = {
    *(np.where, np.select, np.clip, np.round, np.around, np.fix, np.nan_to_num, np.isclose),
    *(np.isposinf, np.isneginf, np.real, np.imag, np.angle, np.sinc, np.i0, np.copy, np.astype),
    *(np.zeros_like, np.ones_like, np.empty_like, np.full_like, np.ndarray.astype, np.ndarray.copy),
}
# Elementwise in one argument, with its position and name. The others are tables.
_ELEMENTWISE_IN: dict[Any, tuple[int, str]] = {
    np.polyval: (1, "x"),
    np.interp: (0, "x"),
    np.digitize: (0, "x"),
    np.searchsorted: (1, "v"),
    np.isin: (0, "element"),
    np.array: (0, "object"),
    np.asarray: (0, "a"),
    np.asanyarray: (0, "a"),
}
_SEARCHES: set[Any] = {np.interp, np.digitize, np.searchsorted, np.isin}
# Written with functions that take selections, so that they take them too.
_COMPOSED: set[Any] = {
    *(np.allclose, np.ptp, np.count_nonzero, np.take, np.outer, np.cov, np.corrcoef),
    *(np.atleast_1d, np.atleast_2d, np.hstack, np.vstack, np.column_stack),
}
_WITH_IDENTITY: set[Any] = {
    *(np.sum, np.prod, np.mean, np.var, np.std, np.any, np.all),
    *(np.nansum, np.nanprod, np.nanmean, np.nanvar, np.nanstd),
}
_EXTREMES: dict[Any, str] = {
    **dict.fromkeys((np.min, np.amin, np.minimum.reduce), "minimum"),
    **dict.fromkeys((np.max, np.amax, np.maximum.reduce), "maximum"),
    **dict.fromkeys((np.nanmin, np.fmin.reduce), "fmin"),
    **dict.fromkeys((np.nanmax, np.fmax.reduce), "fmax"),
}


def call_on_selections(
    function: Any, traced: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    selection: Any = first_selection((args, kwargs))
    if function in _SPECIAL:
        try:
            inspect.signature(_SPECIAL[function]).bind(*args, **kwargs)
        except TypeError:
            what = f"np.{function.__name__} of a selection `a[mask]`, with these options,"
            raise unsupported(what) from None
        return _SPECIAL[function](*args, **kwargs)
    is_ufunc = isinstance(function, np.ufunc) and function.signature is None
    is_dtype = isinstance(function, type) and issubclass(function, np.generic)
    is_nonzero = function is np.where and len(args) == 1
    if function in _COMPOSED or is_nonzero or function.__name__ == "at":
        return traced(*args, **kwargs)
    if is_ufunc or is_dtype or function in _ELEMENTWISE:
        return _elementwise(function, traced, selection, args, kwargs)
    if function in _ELEMENTWISE_IN:
        position, name = _ELEMENTWISE_IN[function]
        if function in _SEARCHES:
            yielding.dense_work(selection.values.size)
        if "ndmin" in kwargs:  # The axes of the mask count as one.
            kwargs = {**kwargs, "ndmin": kwargs["ndmin"] + selection.mask.ndim - 1}
        if name in kwargs and kwargs[name] is selection:
            return selection.like(traced(*args, **{**kwargs, name: selection.values}))
        if len(args) > position and args[position] is selection:
            values = traced(*args[:position], selection.values, *args[position + 1 :], **kwargs)
            return selection if values is selection.values else selection.like(values)
    if function in _WITH_IDENTITY or function in _EXTREMES or function.__name__ == "reduce":
        return _reduce(function, traced, args, kwargs)
    raise unsupported(
        f"{function.__name__} of a selection `a[mask]`, whose length depends on the data,",
        "Apply it before selecting, or write np.where(mask, a, fill) to keep the full shape.",
    )


def _elementwise(
    function: Any, traced: Any, selection: Selection, args: Any, kwargs: dict[str, Any]
) -> Any:
    owners: dict[int, Selection] = {}

    def unwrap(value: Any) -> Any:
        if type(value) is Selection:
            owners[id(value.values)] = value
        elif first_selection(value) is not None or (function is np.select and type(value) is list):
            return type(value)(map(unwrap, value))
        return selection.align(value) if holds_arrays(value) or type(value) is list else value

    def rewrap(values: Tracer) -> Selection:
        if id(values) not in owners:
            return selection.like(values)
        owners[id(values)].coordinate = None  # It may have been written to.
        return owners[id(values)]

    options = {name: unwrap(value) for name, value in kwargs.items()}
    if function is np.power:  # Exponents that are not selected may be negative.
        options["where"] = selection.where & options.get("where", True)
    result = traced(*map(unwrap, args), **options)
    return tuple(map(rewrap, result)) if isinstance(result, tuple) else rewrap(result)


def _reduce(function: Any, traced: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    bound = inspect.signature(traced).bind(*args, **kwargs)
    bound.apply_defaults()
    options = dict(bound.arguments)
    selection = options.pop(next(iter(options)))
    if type(selection) is not Selection:
        return lift(first_selection((args, kwargs)))  # It is refused there.
    axes = as_axes(options["axis"], selection.ndim)
    out, options["out"] = options["out"], None
    keepdims = options["keepdims"] is not MISSING and options["keepdims"]
    options.update(axis=selection.physical_axes(axes), keepdims=keepdims)
    if options["where"] is not True and options["where"] is not MISSING:
        options["where"] = selection.align(options["where"])
    if selection.axis not in axes:
        before = 0 if keepdims else sum(axis < selection.axis for axis in axes)
        values = traced(selection.values, **options)
        return Selection(values, selection.mask, selection.axis - before)

    options["where"] = selection.where & (options["where"] is MISSING or options["where"])
    if function in _EXTREMES and options["initial"] is MISSING:
        name = _EXTREMES[function]
        _require_any(selection, f"zero-size array to reduction operation {name} with no identity")
        combiner = {"fmin": "minimum", "fmax": "maximum"}.get(name, name)
        skips_nans = name != combiner and dtypes.is_float(selection.dtype)
        options["initial"] = np.nan if skips_nans else identity_of(combiner, selection.dtype)
    result = traced(selection.values, **options)
    if keepdims:
        end = selection.axis + selection.mask.ndim
        result = result.reshape((*result.shape[: selection.axis], 1, *result.shape[end:]))
    return deliver(result, out, "unsafe")


def _require_any(selection: Selection, message: str) -> None:
    check((~Tracer(selection.mask).any()).node, ValueError, f"{message}: the mask selects nothing")


def _vector(a: Any, what: str) -> Selection:
    if np.ndim(a) != 1:
        raise unsupported(f"{what} of a selection with {np.ndim(a)} axes", "Ravel it first.")
    return flatten(a)


def _position(largest: bool) -> Callable[..., Any]:
    def position(a: Selection, axis: Any = None) -> Any:
        if axis is not None and (axes := as_axes(axis, a.ndim)) != (a.axis,):
            found = (a.values.argmax if largest else a.values.argmin)(*a.physical_axes(axes))
            return Selection(lift(found), a.mask, a.axis - (axes[0] < a.axis))
        a = flatten(a) if axis is None else _vector(a, "An argmin or argmax along the mask")
        _require_any(a, "attempt to get argmin or argmax of an empty sequence")
        found = first_extreme(a.values, tuple(range(a.values.ndim)), largest, a.where)
        index = Tracer(graph.reshape(graph.iota(a.mask.size), a.mask.shape))
        return (a.where & (index < found)).sum()

    return position


def _running(function: Any, identity: int) -> Callable[..., Any]:
    def running(a: Selection, axis: Any = None, dtype: Any = None) -> Any:
        a = flatten(a) if axis is None else _vector(a, f"np.{function.__name__} along an axis")
        yielding.dense_work(a.values.size)
        return a.like(function(a.filled(identity), dtype=dtype).reshape(a.mask.shape))

    return running


def _average(a: Any, axis: Any = None, weights: Any = None) -> Any:
    if weights is None:
        return a.mean(axis)
    if weights.ndim == 1 and a.ndim > 1:
        weights = weights[(..., *[None] * (a.ndim - 1 - as_axes(axis, a.ndim)[0]))]
    return weighted_mean(a, weights, axis, False)[0]


def _norm(x: Any, ord: Any = None, axis: Any = None, keepdims: Any = False) -> Any:
    if ord is not None and len(as_axes(axis, x.ndim)) != 1:
        raise unsupported("A matrix norm of a selection")
    if ord in (0, np.inf, -np.inf):
        return vector_norm(x, axis=axis, keepdims=keepdims, ord=ord)
    order = 2 if ord is None else ord

    def norm(a: Any, axis: Any, keepdims: Any, out: Any = None, where: Any = True) -> Any:
        counted = a if where is True else np.where(where, a, 0 if order > 0 else np.inf)
        return vector_norm(counted, axis=axis, keepdims=keepdims, ord=order)

    return _reduce(np.linalg.norm, norm, (as_floats(x), axis, keepdims), {})


def _dot(a: Any, b: Any) -> Any:
    if np.ndim(a) == np.ndim(b) == 1:
        products = a * b
        return products.sum(dtype=products.dtype)
    if type(a) is Selection and type(b) is not Selection and a.trailing and np.ndim(b) in (1, 2):
        yielding.product_of_selection(a.values.size, math.prod(np.shape(b)[1:]))
        return Selection(a.values @ b, a.mask, a.axis)
    if type(a) is type(b) is Selection and max(a.ndim, b.ndim) == 2 and not (a.trailing or b.axis):
        a.require_same_mask(b)
        rows, columns = (x.values.size // most(a.mask.size, 1) for x in (a, b))
        yielding.product_of_selection(a.mask.size * most(rows, columns), least(rows, columns))
        left = a.filled(0).reshape(*a.values.shape[: a.axis], a.mask.size)
        return left @ b.filled(0).reshape(b.mask.size, *b.values.shape[b.mask.ndim :])
    raise unsupported("This product of a selection `a[mask]`", "Zero the other rows with np.where.")


def _matmul(a: Any, b: Any) -> Any:
    """Unlike `dot`, it gives float32 for bfloat16."""
    factors = map(as_operand, (a, b))
    return _dot(*(x.astype(np.float32) if dtypes.is_bfloat16(x.dtype) else x for x in factors))


def _bincount(x: Any, weights: Any = None, minlength: Any = 0) -> Any:
    index = _vector(x, "np.bincount")
    yielding.dense_work(index.values.size)
    weights = None if weights is None else index.align(weights)
    return count_bins(index.values, weights, minlength, index.where)


def _histogram(
    a: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> Any:
    a = flatten(a)
    yielding.dense_work(a.values.size)
    weights = None if weights is None else a.align(flatten(weights))
    return histogram_where(a.values, a.where, bins, range, density, weights)


_SPECIAL: dict[Any, Callable[..., Any]] = {
    **SHAPE_FUNCTIONS,
    np.histogram: _histogram,
    np.argmin: _position(largest=False),
    np.argmax: _position(largest=True),
    np.cumsum: _running(np.cumsum, 0),
    np.cumprod: _running(np.cumprod, 1),
    np.average: _average,
    np.linalg.norm: _norm,
    np.dot: _dot,
    np.matmul: _matmul,
    np.bincount: _bincount,
}
