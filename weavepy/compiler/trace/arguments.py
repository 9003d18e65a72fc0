"""Reading the arguments that many NumPy functions share."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple
from numpy.typing import NDArray

from weavepy.compiler import graph
from weavepy.compiler.graph import Node, Shape
from weavepy.compiler.graph.build import SURELY_ALLOWED
from weavepy.compiler.graph.computed import Computed
from weavepy.compiler.graph.strides import dense_strides
from weavepy.compiler.symbolic import exact, hint, substituted, type_of
from weavepy.compiler.trace import layout
from weavepy.compiler.trace.errors import unsupported, user_line
from weavepy.compiler.trace.protocols import Traced
from weavepy.compiler.trace.tracer import Tracer, holds_arrays, lift

# The default of arguments for which None has a meaning. NumPy passes its own marker on to us.
MISSING: Any = vars(np)["_NoValue"]


def map_arrays(function: Callable[[Any], Any], value: Any) -> Any:
    """Replaces an array of either sort, or each of those in nested sequences."""
    if not holds_arrays(value):
        return value
    if not isinstance(value, list | tuple):
        return function(value)
    make = getattr(type(value), "_make", list if isinstance(value, list) else tuple)
    return make(map_arrays(function, item) for item in value)


def static(value: Any, what: str) -> Any:
    """An argument that decides a shape, with arrays in it replaced by their values."""

    def known(array: Any) -> Any:
        advice = "It must be known while tracing: pass Python numbers, or tuples of them."
        if (number := lift(array).as_symbol()) is not None and type_of(number) is int:
            return number
        found = lift(array).known_value(f"{what} that depends on an array's values", advice)
        return found[()] if isinstance(found, np.ndarray) else found

    return map_arrays(known, value)


def as_ints(value: Any, what: str = "A shape") -> tuple[int, ...]:
    value = static(value, what)
    return tuple(map(as_int, value if np.iterable(value) else (value,)))


def as_int(value: Any) -> int:
    """`operator.index`, which keeps a symbol."""
    if type(value) is Tracer and value.dtype.kind in "iu":
        value = found if (found := value.as_symbol()) is not None else value
    elif issubclass(type(value), Computed) and value.dtype.kind in "iu":
        value = value.number
    return value if type_of(value) is int else operator.index(value)


def as_shape(value: Any) -> Shape:
    shape = as_ints(value)
    if any(extent < 0 for extent in shape) or math.prod(n or 1 for n in shape) > SURELY_ALLOWED:
        shadow(shape)  # NumPy has the error.
    return shape


def as_axis(axis: Any, ndim: int) -> int:
    return normalize_axis_index(operator.index(axis), ndim)


def as_axes(axis: Any, ndim: int) -> tuple[int, ...]:
    """None stands for all."""
    if axis is None:
        return tuple(range(ndim))
    return normalize_axis_tuple(as_ints(axis, "An axis"), ndim)


def shadow(shape: Shape, dtype: Any = bool) -> NDArray[Any]:
    """An array that takes no memory, for NumPy to check arguments and work out shapes on."""
    return np.broadcast_to(np.zeros((), dtype), substituted(shape, exact))


def model_of(value: Any, plain: Callable[[Any], Any] = exact) -> Any:
    """The same for a value: a real array or scalar that has all of it but its elements.

    `plain` is applied to symbols. It can be `hint` where no size bears on the answer.
    """
    if not holds_arrays(value):
        return substituted(value, plain)
    array = lift(value)
    dtype = array.dtype.newbyteorder("S" if array.swapped else "=")
    return array.__class__(1) if array.scalar else shadow(substituted(array.shape, plain), dtype)


def broadcast_shapes(*shapes: Shape) -> Shape:
    try:
        return graph.build.common_shape(shapes)
    except ValueError:
        listed = " ".join(map(str, shapes))
        message = f"operands could not be broadcast together with shapes {listed}"
        raise ValueError(message + user_line()) from None


def fit(node: Node, shape: Shape) -> Node:
    """Broadcasts a value for assignment, which may also drop leading axes of extent 1."""
    extra = max(node.ndim - len(shape), 0)
    padded = (1,) * extra + shape
    if any(n not in (m, 1) for n, m in zip(node.shape[::-1], padded[::-1], strict=False)):
        message = f"could not broadcast input array from shape {node.shape} into shape {shape}"
        raise ValueError(message + user_line())
    return graph.broadcast_to(graph.squeeze(node, range(extra)) if extra else node, shape)


def promotion_key(value: Any) -> Any:
    """What stands for a value in np.result_type: Python numbers stay weak."""
    if type_of(value) in (bool, int, float):
        return hint(value)
    tracer = lift(value)
    return tracer.__class__(0) if tracer.weak else tracer.dtype


def result_type(*values: Any) -> np.dtype[Any]:
    return np.result_type(*map(promotion_key, values))


def as_array(value: Any) -> Tracer:
    """Like `lift`, but Python numbers become float64 or int64 for good."""
    tracer = lift(value)
    return Tracer(tracer.node, scalar=True) if tracer.weak else tracer


def as_operand(value: Any) -> Any:
    """Like `as_array`, for code that serves a selection too."""
    return value if isinstance(value, Traced) and type(value) is not Tracer else as_array(value)


def as_floats(value: Any) -> Any:
    """Like `as_operand`, but what NumPy takes for no float becomes float64. bfloat16 is such."""
    array = as_operand(value)
    return array if issubclass(array.dtype.type, np.inexact) else array.astype(np.float64)


def flat_or_along(a: Any, axis: Any) -> tuple[Any, int]:
    a = as_array(a)
    return (a.ravel(), 0) if axis is None or a.ndim == 0 else (a, as_axis(axis, a.ndim))


def as_target(value: Any, what: str = "out=") -> Tracer:
    if not isinstance(value, Tracer | np.ndarray):
        raise unsupported(f"Writing to a {type(value).__name__} with {what}", "Give an array.")
    target = lift(value)
    target.require_writable()
    return target


def result_like(node: Node, operands: Sequence[Tracer]) -> Tracer:
    """The result of an elementwise operation, laid out as NumPy would."""
    if all(operand.plainly_c_ordered for operand in operands):
        return Tracer(node, scalar=not node.shape)
    order = layout.common_order(node.ndim, tuple((x.shape, x.strides) for x in operands))
    return laid_out(node, order)


def order_letter(order: Any, default: str) -> str:
    letter = order.decode() if isinstance(order, bytes) else default if order is None else order
    if not isinstance(letter, str) or letter.upper() not in ("C", "F", "A", "K"):
        raise ValueError(f"order must be one of 'C', 'F', 'A', or 'K' (got {order!r})")
    return letter.upper()


def in_order(result: Tracer, order: Any, operands: Sequence[Tracer]) -> Tracer:
    """A new result under the `order=` of a ufunc or a product. It is laid out for "K" already."""
    letter = order_letter(order, "K")
    if letter == "K" or result.ndim < 2:
        return result
    if letter == "A":
        letter = "F" if all(operand.flags.f_contiguous for operand in operands) else "C"
    return laid_out(result.node, tuple(range(result.ndim))[:: 1 if letter == "C" else -1])


def laid_out(node: Node, order: layout.AxisOrder) -> Tracer:
    if order == tuple(range(node.ndim)):
        return Tracer(node)
    return Tracer(node, strides=dense_strides(node.shape, node.dtype.itemsize, order))


def deliver(result: Tracer, out: Any, casting: Any = "same_kind") -> Tracer:
    """Returns `result`, or writes it to `out` and returns that."""
    if isinstance(out, tuple):
        (out,) = out
    if out is None:
        return result
    target = as_target(out)
    if target.shape != result.shape:
        raise ValueError(f"out= has shape {target.shape}, not {result.shape}{user_line()}")
    require_cast(result.dtype, target.dtype, casting)
    target.write(graph.cast(result.node, target.dtype))
    return target


def require_cast(source: np.dtype[Any], target: np.dtype[Any], casting: Any) -> None:
    if not np.can_cast(source, target, casting):
        message = f"Cannot cast array data from {source!r} to {target!r} according to the rule"
        raise TypeError(f"{message} {casting!r}{user_line()}")
