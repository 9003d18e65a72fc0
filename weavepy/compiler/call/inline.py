"""Runs a fused function as part of the current trace, be it the outermost or one that it calls."""

from __future__ import annotations

import types
from collections.abc import Callable
from typing import Any

import numpy as np

from weavepy.compiler import graph, trace
from weavepy.compiler.call.definition import Definition, paired_with_out
from weavepy.compiler.capture.binding import active_binder
from weavepy.compiler.capture.kinds import Role
from weavepy.compiler.symbolic import type_of
from weavepy.compiler.trace.origins import Form, observe


def inline(fused: Definition, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Makes the call of a fused function part of the current trace."""
    signature = fused._signature
    out = None if signature.declares_out else kwargs.pop("out", None)
    if fused._runtime_ints:
        names = signature.labels(len(args))
        args = tuple(_int_argument(fused, *pair) for pair in zip(names, args, strict=True))
        kwargs = {name: _int_argument(fused, name, value) for name, value in kwargs.items()}
    # A function that was fused during this trace already has stand-ins for all that it holds.
    is_local = fused._made_in is not None and fused._made_in() is trace.active_trace()
    function = fused.__wrapped__ if is_local else traced_copy(fused.__wrapped__)
    if fused._transform is not None:
        function = fused._transform(function)
    result = observe(Form.FUSED, fused, args, kwargs, function(*args, **kwargs), depth=3)
    return deliver(result, out)


def traced_copy(function: Callable[..., Any]) -> Any:
    binder = active_binder()
    if binder is None:
        return function
    # A bound method's `self` and a partial's arguments are arguments like any other.
    role = Role.CAPTURED if isinstance(function, types.FunctionType) else Role.ARGUMENT
    label = getattr(function, "__name__", "self") if role is Role.CAPTURED else "self"
    return binder.bind_constant(function, label, role)


def _int_argument(fused: Definition, name: str, value: Any) -> Any:
    """A mark keeps tracing from folding it, so that no branch of ours looks at its value."""
    if (
        name not in fused._runtime_ints
        or type_of(value) is not int
        or not -(2**63) <= value < 2**63
    ):
        return value
    if type(value) is int and (binder := trace.current_trace().binder):
        binder.sizes.expect_to_vary(value)
    node = graph.constant(value, np.int64)
    return trace.wrap(graph.Node(graph.Kind.MARK, (node,), (), node.dtype))


def deliver(result: Any, out: Any) -> Any:
    if out is None:
        return result
    results, targets = paired_with_out(result, out)
    # All are read before any is written, since a result may be a view of a target.
    values = [trace.lift(x) for x in results]
    values = [trace.Tracer(x.node, scalar=x.scalar, weak=x.weak) for x in values]
    delivered = [trace.deliver(*pair) for pair in zip(values, targets, strict=True)]
    return tuple(delivered) if isinstance(result, tuple | list) else delivered[0]
