"""Powers. Known exponents become cheaper ops wherever the result stays within 4 ULP."""

from __future__ import annotations

import numpy as np

from weavepy.compiler import dtypes, graph
from weavepy.compiler.graph import Node, elementwise
from weavepy.compiler.ops import Term
from weavepy.compiler.trace.constants import check, concrete, uniform_value
from weavepy.compiler.trace.slopes import differentiated_as
from weavepy.compiler.trace.tracer import Tracer

# Products of n factors are off by at most n - 1 roundings, and reciprocals add n more.
_EXACT_ENOUGH = (-2, -1, 1, 2, 3, 4)
# Narrower floats can be multiplied out in float64 up to here, before `power` is as fast.
_LARGEST_WIDENED = 64


def power(base: Node, exponent: Node, weak_exponent: bool = False) -> Node:
    """Both have the result's dtype. A weak exponent is made static, for its special cases."""
    value = uniform_value(exponent)
    if dtypes.is_complex(base.dtype):  # Its op looks for whole exponents.
        known = exponent if value is None else graph.constant(value, base.dtype)
        return elementwise("power", base, known)
    if value is None and weak_exponent:
        value = concrete(exponent, "A Python float exponent")[()]
    if base.dtype.kind == "i" and base.size:
        message = "Integers to negative integer powers are not allowed."
        check((Term(exponent) < 0).node, ValueError, message)
    if value is not None and (result := _known_power(base, value.item())) is not None:
        return result
    return elementwise("power", base, exponent)


def _known_power(base: Node, exponent: float) -> Node | None:
    if exponent == 0:
        return graph.full(base.shape, 1, base.dtype)
    if not dtypes.is_float(base.dtype):
        return _multiply_out(base, int(exponent)) if exponent > 0 else None
    if abs(exponent) > _LARGEST_WIDENED:
        return None
    if exponent == 0.5:
        return elementwise("sqrt", base)
    if exponent in (-0.5, -1.5):
        return _inverse_root(base, cubed=exponent == -1.5)
    if exponent in _EXACT_ENOUGH:
        return _multiply_out(base, int(exponent))
    if base.dtype != np.float64 and exponent % 1 == 0:
        return graph.cast(_multiply_out(graph.cast(base, np.float64), int(exponent)), base.dtype)
    return None


def _multiply_out(base: Node, count: int) -> Node:
    if count < 0:
        return _multiply_out(elementwise("reciprocal", base), -count)
    if count == 1:
        return base
    squared = elementwise("square", _multiply_out(base, count // 2))
    return elementwise("multiply", squared, base) if count % 2 else squared


def _inverse_root(base: Node, cubed: bool) -> Node:
    # Unlike sqrt, power treats -0.0 and -inf as their absolute values.
    x = Term(base)
    size = x.where((x < 0) & (x > -np.inf), x.apply("absolute")).node
    base = differentiated_as(Tracer(size), Tracer(base)).node
    root = elementwise("reciprocal", elementwise("sqrt", base))
    return elementwise("divide", root, base) if cubed else root
