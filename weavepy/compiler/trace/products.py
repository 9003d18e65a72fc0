"""NumPy's products of matrices and vectors. Importing this module registers them, and einsum."""

from __future__ import annotations

import functools
import operator
from typing import Any

import numpy as np

from weavepy.compiler import graph
from weavepy.compiler.trace.arguments import (
    as_array,
    as_axes,
    as_ints,
    as_target,
    broadcast_shapes,
    deliver,
    in_order,
    result_like,
)
from weavepy.compiler.trace.borrowing import borrow
from weavepy.compiler.trace.einsum import laid_out_by_labels, rehearse
from weavepy.compiler.trace.errors import user_line
from weavepy.compiler.trace.labels import Factor, Labels, sum_of_products
from weavepy.compiler.trace.registry import implements
from weavepy.compiler.trace.tracer import Tracer, as_dtype, wrap

borrow("matmul vecdot matrix_power", np.linalg)

# The core axes of each generalised ufunc's operands. "k" is summed.
_CORE_AXES = {
    "matmul": ("mk", "kn"),
    "vecdot": ("k", "k"),
    "matvec": ("mk", "k"),
    "vecmat": ("k", "kn"),
}


def _core_product(ufunc: np.ufunc, x1: Any, x2: Any, /, out: Any = None, **options: Any) -> Tracer:
    """matmul and its kin: a product over core axes, broadcast over the others."""
    name, operands = ufunc.__name__, (as_array(x1), as_array(x2))
    if options.get("dtype") is not None:
        options["dtype"] = as_dtype(options["dtype"])
    dtype = as_dtype(rehearse(ufunc, operands, **options).dtype)
    if name in ("vecdot", "vecmat"):
        operands = _conjugated(operands[0]), operands[1]
    cores = [
        "k" if operand.ndim == 1 else core
        for operand, core in zip(operands, _CORE_AXES[name], strict=True)
    ]
    cores.append("k" if options.get("keepdims") else "".join(cores).replace("k", ""))
    places: list[Any] = [range(-len(core), 0) for core in cores]
    if "axis" in options:
        places = [[options["axis"]] * len(core) for core in cores]
    places[: len(options.get("axes", ()))] = options.get("axes", ())
    terms = [
        Factor(operand.node, _place_core(core, place, operand.ndim))
        for operand, core, place in zip(operands, cores, places, strict=False)
    ]
    _require_aligned(name, terms[0], terms[1], "k")
    loop_shape = broadcast_shapes(*map(_loop_shape, terms))
    output = _place_core(cores[2], places[2], len(loop_shape) + len(cores[2]))
    node = sum_of_products(terms, [label for label in output if label != "k"], dtype)
    if "k" in output:
        node = graph.expand_dims(node, [output.index("k")])
    result = laid_out_by_labels(node, output, terms, operands, last=cores[2])
    (out,) = out if isinstance(out, tuple) else (out,)
    result = in_order(result, options.get("order"), operands)
    return deliver(result, None if out is ... else out, options.get("casting", "same_kind"))


for _name in _CORE_AXES:
    if hasattr(np, _name):
        implements(getattr(np, _name))(functools.partial(_core_product, getattr(np, _name)))


def _conjugated(a: Tracer) -> Tracer:
    return as_array(a.conjugate())


def _place_core(core: str, places: Any, ndim: int) -> Labels:
    """The core's letters at their places. Other axes are numbered backwards from the last."""
    letters = dict(zip(as_axes(places, ndim), core, strict=True))
    numbers = iter(range(len(core) - ndim, 0))
    return [letters.get(axis) or next(numbers) for axis in range(ndim)]


def _loop_shape(term: Factor) -> graph.Shape:
    pairs = zip(term.labels, term.node.shape, strict=True)
    return tuple(extent for label, extent in pairs if isinstance(label, int))


def _require_aligned(name: str, left: Factor, right: Factor, label: Any) -> None:
    i, j = left.labels.index(label), right.labels.index(label)
    a, b = left.node.shape, right.node.shape
    if a[i] != b[j]:
        raise ValueError(
            f"{name}: shapes {a} and {b} not aligned: {a[i]} (dim {i}) != {b[j]} (dim {j})"
            + user_line()
        )


def _sum_over(name: str, a: Tracer, b: Tracer, a_axes: Any, b_axes: Any) -> graph.Node:
    """Sums over pairs of axes. The result has the other axes of `a`, then those of `b`."""
    pairs = dict(zip(as_axes(b_axes, b.ndim), as_axes(a_axes, a.ndim), strict=True))
    left = Factor(a.node, range(a.ndim))
    right = Factor(b.node, [pairs.get(axis, a.ndim + axis) for axis in range(b.ndim)])
    for label in pairs.values():
        _require_aligned(name, left, right, label)
    output = [label for label in (*left.labels, *right.labels) if label not in pairs.values()]
    return sum_of_products([left, right], output, np.result_type(a.dtype, b.dtype))


def _deliver_exactly(node: graph.Node, out: Any) -> Tracer:
    if out is not None and (dtype := as_target(out).dtype) != node.dtype:
        raise ValueError(f"out= has dtype {dtype}, not {node.dtype}{user_line()}")
    return deliver(wrap(node), out)


@implements(np.dot)
def dot(a: Any, b: Any, out: Any = None) -> Tracer:
    a, b = as_array(a), as_array(b)
    axes = (-1, max(b.ndim - 2, 0)) if a.ndim and b.ndim else ((), ())
    node = _sum_over("dot", a, b, *axes)
    if out is None and not (a.ndim and b.ndim):
        return result_like(node, [a, b])
    return _deliver_exactly(node, out)


@implements(np.inner)
def inner(a: Any, b: Any, /) -> Tracer:
    a, b = as_array(a), as_array(b)
    axes = -1 if a.ndim and b.ndim else ()
    return wrap(_sum_over("inner", a, b, axes, axes))


@implements(np.vdot)
def vdot(a: Any, b: Any, /) -> Tracer:
    a, b = _conjugated(as_array(a)), as_array(b)
    if a.shape != b.shape:
        a, b = (Tracer(graph.reshape(x.node, (x.size,))) for x in (a, b))
    return wrap(_sum_over("vdot", a, b, None, None))


@implements(np.tensordot, np.linalg.tensordot)
def tensordot(a: Any, b: Any, axes: Any = 2) -> Tracer:
    a, b = as_array(a), as_array(b)
    if not np.iterable(axes):
        axes = range(-operator.index(axes), 0), range(operator.index(axes))
    a_axes, b_axes = (as_ints(side, "An axis") for side in axes)
    if len(a_axes) != len(b_axes):
        raise ValueError(f"tensordot: cannot pair axes {a_axes} with {b_axes}{user_line()}")
    return Tracer(_sum_over("tensordot", a, b, a_axes, b_axes))


@implements(np.linalg.multi_dot)
def multi_dot(arrays: Any, *, out: Any = None) -> Tracer:
    operands = [as_array(array) for array in arrays]
    count = len(operands)
    dtype = rehearse(lambda *small: np.linalg.multi_dot(small), operands).dtype
    if count == 2:
        return dot(operands[0], operands[1], out)
    terms = []
    for at, operand in enumerate(operands):
        labels = [max(at, 1)] if operand.ndim == 1 else [at, at + 1]
        terms.append(Factor(operand.node, labels))
        if at:
            _require_aligned("multi_dot", terms[at - 1], terms[at], at)
    output = [label for term in terms for label in term.labels if label in (0, count)]
    return _deliver_exactly(sum_of_products(terms, output, dtype), out)
