"""Calls of ufuncs. NumPy picks the loop; operands are cast to its dtypes."""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from weavepy.compiler import dtypes, graph
from weavepy.compiler.graph import Node
from weavepy.compiler.symbolic import type_of
from weavepy.compiler.trace.arguments import as_target, broadcast_shapes, in_order, result_like
from weavepy.compiler.trace.constants import depends_on_arrays
from weavepy.compiler.trace.errors import unsupported, user_line
from weavepy.compiler.trace.power import power
from weavepy.compiler.trace.tracer import Tracer, as_dtype, converted, lift

COMPARISONS: dict[str, Callable[[Any, Any], Any]] = {
    "less": operator.lt,
    "less_equal": operator.le,
    "greater": operator.gt,
    "greater_equal": operator.ge,
    "equal": operator.eq,
    "not_equal": operator.ne,
}
# The ufuncs of scipy.special by name, as functions of tracers that have the dtypes of the loop.
SCIPY_FORMULAS: dict[str, Callable[..., Any]] = {}

_TWO_RESULTS = {
    "divmod": ("floor_divide", "remainder"),
    "modf": ("modf_fraction", "modf_integer"),
    "frexp": ("frexp_mantissa", "frexp_exponent"),
}
_BOOL = np.dtype(bool)


def is_elementwise(ufunc: np.ufunc) -> bool:
    """Whether this is one of the ufuncs that we compile, rather than a namesake."""
    name = ufunc.__name__
    if vars(np).get(name) is ufunc:
        return ufunc.signature is None and name != "isnat"
    return _is_from_scipy(ufunc)


def _is_from_scipy(ufunc: np.ufunc) -> bool:
    name = ufunc.__name__
    return name in SCIPY_FORMULAS and getattr(sys.modules.get("scipy.special"), name, None) is ufunc


def call_ufunc(
    ufunc: np.ufunc,
    *args: Any,
    out: Any = None,
    where: Any = True,
    dtype: Any = None,
    casting: Any = "same_kind",
    signature: Any = None,
    order: Any = "K",
    subok: bool = True,
) -> Any:
    if not ufunc.nin <= len(args) <= ufunc.nargs:
        raise TypeError(f"{ufunc.__name__}() takes {ufunc.nin} to {ufunc.nargs} arguments")
    operands = [x if type_of(x) in (int, float) else lift(x) for x in args[: ufunc.nin]]
    outs = args[ufunc.nin :] or (out if isinstance(out, tuple) else (out,))
    targets = [None if x is None or x is ... else as_target(x) for x in outs]
    targets += [None] * (ufunc.nout - len(targets))
    arrays = [x for x in operands if isinstance(x, Tracer)]
    mask = None if where is True else as_mask(where)
    shape = broadcast_shapes(*(x.shape for x in (*arrays, *targets, mask) if x is not None))
    for target in targets:
        if target is not None and target.shape != shape:
            raise ValueError(
                f"non-broadcastable output operand with shape {target.shape} doesn't match the "
                f"broadcast shape {shape}{user_line()}"
            )
    if dtype is not None:
        signature = (None,) * ufunc.nin + (as_dtype(dtype),) * ufunc.nout
    nodes = _compute(ufunc, operands, targets, mask, signature, casting)

    results = []
    for node, target in zip(nodes, targets, strict=True):
        node = graph.broadcast_to(node, shape)
        if target is None:
            given = [x for x in (*arrays, *targets, mask) if x is not None]
            result = Tracer(node) if out is ... and not shape else result_like(node, given)
            results.append(in_order(result, order, given))
            continue
        node = graph.cast(node, target.dtype)
        target.write(node if mask is None else select(mask.node, node, target.node))
        results.append(target)
    return results[0] if ufunc.nout == 1 else tuple(results)


def as_mask(where: Any) -> Tracer:
    mask = lift(where)
    if mask.dtype != bool and isinstance(where, np.ndarray):
        raise TypeError(f"where= must be an array of bool, not of {mask.dtype}{user_line()}")
    return lift(mask, bool)


def select(condition: Node, chosen: Any, other: Any) -> Node:
    """The `where` op. One of the two values may be a number."""
    dtype = (chosen if isinstance(chosen, Node) else other).dtype
    values = (x if isinstance(x, Node) else graph.constant(x, dtype) for x in (chosen, other))
    return graph.elementwise("where", condition, *values)


def compare(name: str, left: Node, right: Any) -> Node:
    """A comparison of nodes of one dtype, or of a node with a number."""
    right = right if isinstance(right, Node) else graph.constant(right, left.dtype)
    return graph.elementwise(name, left, right, dtype=_BOOL)


def _compute(
    ufunc: np.ufunc,
    operands: list[Any],
    targets: Sequence[Tracer | None],
    mask: Tracer | None,
    signature: Any,
    casting: Any,
) -> list[Node]:
    name = ufunc.__name__
    if name.startswith("logical_"):
        operands = [lift(x, bool) for x in operands]
    elif name in COMPARISONS and (known := _compare_out_of_range(name, *operands)) is not None:
        return [graph.constant(known, _BOOL)]
    loop = _resolve(ufunc, operands, targets, signature, casting)
    inputs = [
        converted(x, dtype) if isinstance(x, Tracer) else graph.constant(x, dtype)
        for x, dtype in zip(operands, loop, strict=False)
    ]
    if _is_from_scipy(ufunc):
        return [graph.cast(SCIPY_FORMULAS[name](*map(Tracer, inputs)).node, loop[-1])]
    if name in ("power", "float_power"):
        exponent = operands[1]
        is_argument = isinstance(exponent, Tracer) and exponent.weak
        if mask is not None and loop[1].kind == "i":
            inputs[1] = select(mask.node, inputs[1], 0)
        return [power(inputs[0], inputs[1], is_argument and not depends_on_arrays(inputs[1]))]
    names = _TWO_RESULTS.get(name, (name,))
    return [
        graph.elementwise(op, *inputs, dtype=dtype)
        for op, dtype in zip(names, loop[ufunc.nin :], strict=True)
    ]


def _resolve(
    ufunc: np.ufunc,
    operands: Sequence[Any],
    targets: Sequence[Tracer | None],
    signature: Any,
    casting: Any,
) -> list[np.dtype[Any]]:
    kinds: list[Any] = [
        x.dtype if isinstance(x, Tracer) and (not x.weak or x.dtype == bool) else x.__class__
        for x in operands
    ]
    if ufunc.__name__ in COMPARISONS and all(np.dtype(kind).kind in "biu" for kind in kinds):
        # Comparing in int64 spares a run-time Python int from fitting the other's dtype.
        kinds = [x.dtype if isinstance(x, Tracer) else int for x in operands]
    if ufunc.__name__ in COMPARISONS and int in map(type_of, operands):
        # NumPy has loops of its own for Python ints, which no dtype describes.
        integers = [x.dtype for x in operands if isinstance(x, Tracer) and x.dtype.kind in "iu"]
        kinds = integers * 2 or kinds
    kinds += [None if target is None else target.dtype for target in targets]
    options = {} if signature is None else {"signature": signature}
    loop = ufunc.resolve_dtypes(tuple(kinds), casting=casting, **options)
    is_allowed = dtypes.is_float if _is_from_scipy(ufunc) else dtypes.is_inexact
    if not all(dtype.kind in "biu" or is_allowed(dtype) for dtype in loop):
        module = "scipy.special" if _is_from_scipy(ufunc) else "np"
        raise unsupported(f"{module}.{ufunc.__name__} with dtypes {', '.join(map(str, loop))}")
    return [as_dtype(dtype) for dtype in loop]


def _compare_out_of_range(name: str, left: Any, right: Any) -> bool | None:
    """The result, if integers are compared with a Python int that none of them can reach."""
    for array, number, swapped in ((left, right, False), (right, left, True)):
        if type_of(number) is int and isinstance(array, Tracer) and array.dtype.kind in "iu":
            limits = np.iinfo(array.dtype)
            if not limits.min <= number <= limits.max:
                return bool(COMPARISONS[name](*((number, 0) if swapped else (0, number))))
    return None
