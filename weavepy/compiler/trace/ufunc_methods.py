"""A ufunc's reduce, accumulate, outer and at."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from weavepy.compiler import dtypes, graph
from weavepy.compiler.graph import Node
from weavepy.compiler.graph.build import identity_of
from weavepy.compiler.graph.node import BITWISE
from weavepy.compiler.graph.views import cut
from weavepy.compiler.symbolic import most, type_of
from weavepy.compiler.trace import layout, yielding
from weavepy.compiler.trace.arguments import (
    MISSING,
    as_array,
    as_axes,
    as_axis,
    as_target,
    deliver,
    fit,
    laid_out,
)
from weavepy.compiler.trace.constants import concrete, is_constant
from weavepy.compiler.trace.errors import unsupported, user_line
from weavepy.compiler.trace.indexing import scatter
from weavepy.compiler.trace.keys import Key, parse_key
from weavepy.compiler.trace.selection import Selection
from weavepy.compiler.trace.slopes import differentiated_as
from weavepy.compiler.trace.tracer import Tracer, as_dtype, lift, wrap
from weavepy.compiler.trace.ufuncs import as_mask, call_ufunc, compare, select

_SAME_NAME = {name: name for name in ("add", "multiply", "minimum", "maximum")}
_ON_INTEGERS = {
    **_SAME_NAME,
    **{name: name for name in BITWISE},
    "fmin": "minimum",
    "fmax": "maximum",
}
_ON_BOOLS = {
    **dict.fromkeys(("add", "maximum", "fmax", "logical_or", "bitwise_or"), "maximum"),
    **dict.fromkeys(("multiply", "minimum", "fmin", "logical_and", "bitwise_and"), "minimum"),
    **dict.fromkeys(("logical_xor", "bitwise_xor"), "bitwise_xor"),
}
# Associative and commutative, but no combiner of the graph: these take log n elementwise steps.
_REORDERABLE = {"logaddexp", "logaddexp2", "hypot", "gcd"}
_OUTER_KEEPS_WEAK = np.add.outer(0, np.int8(0)).dtype == np.int8  # as from NumPy 2.6


def _combiner(ufunc: np.ufunc, dtype: np.dtype[Any]) -> str | None:
    table = {"b": _ON_BOOLS, "f": _SAME_NAME, "c": _SAME_NAME}.get(
        dtypes.row(dtype).kind, _ON_INTEGERS
    )
    return table.get(ufunc.__name__)


def _operand(ufunc: np.ufunc, array: Tracer, dtype: Any, out: Any) -> Node:
    """The array in the dtype that NumPy reduces it in."""
    if ufunc.nin != 2 or ufunc.nout != 1:
        raise ValueError("reduce and accumulate need a function of two operands and one result")
    out = out[0] if isinstance(out, tuple) else out
    loop = ufunc.resolve_dtypes(
        (None if out is None else as_target(out).dtype, array.dtype, None),
        signature=(None if dtype is None else as_dtype(dtype), None, None),
        casting="unsafe",
        reduction=True,
    )
    return graph.cast(array.node, as_dtype(loop[0]))


def reduced_axes(array: Any, axis: Any) -> tuple[int, ...]:
    if array.ndim == 0 and type_of(axis) is int and axis in (0, -1):
        return ()
    return as_axes(axis, array.ndim)


def finish(node: Node, source: Tracer, axes: tuple[int, ...], keepdims: Any, out: Any) -> Tracer:
    """Turns a node that still has the reduced axes into NumPy's result."""
    dropped = () if keepdims and keepdims is not MISSING else axes
    node = graph.squeeze(node, dropped)
    if node.ndim < 2 or source.plainly_c_ordered:
        return deliver(wrap(node), out, "unsafe")
    kept = [axis for axis in range(source.ndim) if axis not in dropped]
    order = layout.common_order(source.ndim, ((source.shape, source.strides),))
    return deliver(laid_out(node, tuple(kept.index(a) for a in order if a in kept)), out, "unsafe")


def reduce(
    ufunc: np.ufunc,
    array: Any,
    axis: Any = 0,
    dtype: Any = None,
    out: Any = None,
    keepdims: Any = False,
    initial: Any = MISSING,
    where: Any = True,
) -> Tracer:
    source = as_array(array)
    axes = reduced_axes(source, axis)
    node = _operand(ufunc, source, dtype, out)
    name = ufunc.__name__
    has_initial = initial is not MISSING and initial is not None
    mask = None if where is True or where is MISSING else fit(as_mask(where).node, node.shape)
    if not has_initial and (ufunc.identity is None or initial is None):
        if mask is not None:
            raise ValueError(f"reduction operation '{name}' needs 'initial' to use a where mask")
        if any(node.shape[axis] == 0 for axis in axes):
            message = f"zero-size array to reduction operation {name} which has no identity"
            raise ValueError(message + user_line())
    start = fit(lift(initial, node.dtype).node, ()) if has_initial else None

    if start is not None and name == "multiply" and dtypes.is_inexact(node.dtype) and node.size:
        node, start = _product_from(start, node, axes, mask), None
    elif name == "add" and dtypes.is_inexact(node.dtype):
        node = _sum(node, axes, mask)
    elif combiner := _combiner(ufunc, node.dtype):
        node = _reduce_where(combiner, node, axes, mask)
    elif name in ("fmin", "fmax"):
        node = _skipping_nans(graph.reduce, name, node, axes, mask)
    elif name in _REORDERABLE:
        node = _reduce_by_halves(ufunc, node, axes, mask)
    else:
        node, start = _reduce_in_order(ufunc, node, axes, mask, start), None
    if start is not None:
        node = _apply(ufunc, start, node)
    return finish(node, source, axes, keepdims, out)


def _apply(ufunc: np.ufunc, left: Node, right: Node) -> Node:
    return graph.cast(call_ufunc(ufunc, Tracer(left), Tracer(right)).node, right.dtype)


def _reduce_where(combiner: str, node: Node, axes: tuple[int, ...], mask: Node | None) -> Node:
    if mask is not None:
        node = select(mask, node, identity_of(combiner, node.dtype))
    return graph.reduce(combiner, node, axes)


def _sum(node: Node, axes: tuple[int, ...], mask: Node | None) -> Node:
    """Of floats. A part of a float16 sum may overflow, so it is rounded only at the end."""
    terms = graph.cast(node, dtypes.row(node.dtype).computed_in)
    total = _reduce_where("add", terms, axes, mask)
    if total.shape == node.shape:  # A sum starts from 0.0, which a lone -0.0 shows.
        total = graph.elementwise("add", total, graph.constant(0, total.dtype))
    return graph.cast(total, node.dtype)


def _product_from(start: Node, node: Node, axes: tuple[int, ...], mask: Node | None) -> Node:
    """`start` joins the first term, since the product of the terms alone may be out of range."""
    terms = node if mask is None else select(mask, node, 1)
    corner = [0] * node.ndim
    shape = tuple(1 if axis in axes else extent for axis, extent in enumerate(node.shape))
    first = graph.elementwise("multiply", start, graph.strided_slice(terms, corner, shape))
    return graph.reduce("multiply", graph.place(terms, first, corner), axes)


def _skipping_nans(fold: Any, name: str, node: Node, axes: Any, mask: Node | None = None) -> Node:
    """fmin or fmax under `graph.reduce` or `graph.scan`: NaN only if there is nothing else."""
    combiner, counted = _ON_INTEGERS[name], compare("equal", node, node)
    if mask is not None:
        counted = graph.elementwise("logical_and", counted, mask)
    extremes = fold(combiner, select(counted, node, identity_of(combiner, node.dtype)), axes)
    return select(fold("maximum", counted, axes), extremes, np.nan)


def _reduce_by_halves(ufunc: Any, node: Node, axes: tuple[int, ...], mask: Node | None) -> Node:
    identity = graph.literal(ufunc.reduce(np.empty(0, node.dtype)).astype(node.dtype))
    if mask is not None:
        node = select(mask, node, identity)
    terms = node
    if not axes:
        return _apply(ufunc, identity, node)
    for axis in axes:
        unit = graph.broadcast_to(identity, (*node.shape[:axis], 1, *node.shape[axis + 1 :]))
        odd_ones = unit
        while (extent := node.shape[axis]) > 0:
            if extent % 2:
                odd_ones = _apply(ufunc, odd_ones, cut(node, axis, extent - 1, extent))
            half = extent // 2
            node = _apply(ufunc, cut(node, axis, 0, half), cut(node, axis, half, 2 * half))
        node = odd_ones
    if ufunc is np.hypot:
        return _as_root(node, graph.reduce("add", graph.elementwise("square", terms), axes))
    return node


def _as_root(length: Node, squares: Node) -> Node:
    """The hypot of two zeros has a kink that the whole length does not have."""
    value: Any = Tracer(length)
    limit = float(dtypes.finfo(length.dtype).max) ** 0.25
    twin = np.where((value > 1 / limit) & (value < limit), np.sqrt(Tracer(squares)), value)
    return lift(differentiated_as(value, lift(twin))).node


def _reduce_in_order(
    ufunc: np.ufunc, node: Node, axes: tuple[int, ...], mask: Node | None, total: Node | None
) -> Node:
    if len(axes) > 1:
        raise ValueError(f"reduction operation '{ufunc.__name__}' is not reorderable")
    if not axes:
        return node if total is None else _apply(ufunc, total, node)
    (axis,) = axes
    yielding.steps_in_order(node.shape[axis])
    for index in range(node.shape[axis]):
        part = cut(node, axis, index, index + 1)
        new = part if total is None else _apply(ufunc, total, part)
        total = new if mask is None else select(cut(mask, axis, index, index + 1), new, total)
    assert total is not None
    return graph.broadcast_to(total, (*node.shape[:axis], 1, *node.shape[axis + 1 :]))


def accumulate(
    ufunc: np.ufunc, array: Any, axis: Any = 0, dtype: Any = None, out: Any = None
) -> Tracer:
    source = as_array(array)
    if source.ndim == 0:
        raise TypeError("cannot accumulate on a scalar")
    axis = as_axis(0 if axis is None and source.ndim == 1 else axis, source.ndim)
    node = _operand(ufunc, source, dtype, out)
    extent = node.shape[axis]
    if combiner := _combiner(ufunc, node.dtype):
        node = graph.scan(combiner, node, axis)
    elif ufunc.__name__ in ("fmin", "fmax"):
        node = _skipping_nans(graph.scan, ufunc.__name__, node, axis)
    elif ufunc.__name__ in _REORDERABLE:
        yielding.running_by_doubling(extent, node.size)
        terms, reach = node, 1
        while reach < extent:
            later = _apply(
                ufunc, cut(node, axis, 0, extent - reach), cut(node, axis, reach, extent)
            )
            parts = [cut(node, axis, 0, reach), later]
            node, reach = graph.concatenate(parts, axis), 2 * reach
        if ufunc is np.hypot:
            node = _as_root(node, graph.scan("add", graph.elementwise("square", terms), axis))
    elif extent:
        yielding.steps_in_order(extent)
        parts = [cut(node, axis, 0, 1)]
        for index in range(1, extent):
            parts.append(_apply(ufunc, parts[-1], cut(node, axis, index, index + 1)))
        node = graph.concatenate(parts, axis)
    return finish(node, source, (), True, out)


def outer(ufunc: np.ufunc, a: Any, b: Any, /, **kwargs: Any) -> Any:
    if ufunc.nin != 2:
        raise ValueError("outer product only supported for binary functions")
    a, b = (x if _OUTER_KEEPS_WEAK and isinstance(x, int | float) else as_array(x) for x in (a, b))
    return call_ufunc(ufunc, a[(..., *[None] * np.ndim(b))] if np.ndim(a) else a, b, **kwargs)


def at(ufunc: np.ufunc, a: Any, indices: Any, b: Any = None, /) -> None:
    array = as_target(a, f"np.{ufunc.__name__}.at")
    key = parse_key(array.shape, indices)
    target = array.alias(key.view)
    if not key.arrays or key.mask is not None:  # No element is named twice.
        array[indices] = ufunc(array[indices], *(() if b is None else (b,)))
        return
    if b is None:
        raise unsupported(f"np.{ufunc.__name__}.at without a second operand")
    values: Any = b if type(b) is Selection else as_array(b)
    dtype = ufunc.resolve_dtypes((array.dtype, values.dtype, None))[2]
    if ufunc is np.subtract:
        ufunc, values = np.add, -values.astype(dtype)
    combiner = _combiner(ufunc, dtype)
    if combiner is None or dtypes.is_inexact(array.dtype) != dtypes.is_inexact(dtype):
        raise unsupported(
            f"np.{ufunc.__name__}.at of {values.dtype} into {array.dtype}",
            "add, subtract, multiply, minimum, maximum and the bitwise ufuncs can be, with values "
            "of the array's kind.",
        )
    if dtype.kind == "b" and array.dtype != dtype:  # A logical ufunc sees only 0 and 1.
        array[indices] = array[indices] != 0
        scatter(combiner, target, key, values != 0)
    elif dtype == array.dtype or _may_narrow(combiner, values, array.dtype):
        scatter(combiner, target, key, values)
    else:
        yielding.widening_scatter(target.size, _terms(key))
        wide = Tracer(graph.cast(target.node, dtype))
        scatter(combiner, wide, key, values)
        target.write(graph.cast(wide.node, array.dtype))


def _terms(key: Key) -> int:
    """About how many elements it picks, at most."""
    arrays = (x.values if type(x) is Selection else x for x, _ in key.arrays)
    return most(*(x.size for x in arrays)) * math.prod(key.shape[len(key.arrays) :])


def _may_narrow(combiner: str, values: Any, dtype: np.dtype[Any]) -> bool:
    """Whether combining in `dtype` differs from NumPy's result by rounding at most."""
    if dtypes.is_inexact(dtype) or (combiner not in ("minimum", "maximum") and dtype.kind != "b"):
        return True
    if dtype.kind == "b" or type(values) is Selection or not is_constant(values.node):
        return False
    known = concrete(values.node, "A value")
    return bool((known.astype(dtype) == known).all())


METHODS: dict[str, Callable[..., Any]] = {
    "reduce": reduce,
    "accumulate": accumulate,
    "outer": outer,
    "at": at,
}
