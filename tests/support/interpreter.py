"""Traces a function and evaluates its graph with NumPy, so that no compiled code is involved."""

import types

import numpy as np

from weavepy.compiler import graph
from weavepy.compiler.passes import after_pass
from weavepy.compiler.trace import INDEX_TRICKS, NeedsValue, Traced, Tracer, dispatch, lift, tracing
from weavepy.compiler.trace.evaluate import evaluate

__all__ = ["evaluate", "run"]


class _Proxy:
    """Sends NumPy's callables to the tracer, as a fused function's `np` does."""

    def __init__(self, target):
        self._target = target

    def __getattr__(self, name):
        value = getattr(self._target, name)
        if self._target is np and name in INDEX_TRICKS:
            return INDEX_TRICKS[name]
        is_function = callable(value) and not isinstance(value, type)
        return _Proxy(value) if is_function or isinstance(value, types.ModuleType) else value

    def __call__(self, *args, **kwargs):
        return dispatch(self._target, *args, **kwargs)


def run(function, *args):
    """Like `wp.fuse(function)(*args)`, for arguments that are not nested."""
    if isinstance(function, types.FunctionType) and function.__globals__.get("np") is np:
        names = {**function.__globals__, "np": _Proxy(np)}
        function = types.FunctionType(
            function.__code__, names, None, function.__defaults__, function.__closure__
        )
    slots = {k for k, arg in enumerate(args) if isinstance(arg, float | np.ndarray | np.generic)}
    while True:
        try:
            return _run(function, args, slots)
        except NeedsValue as need:
            slots -= need.slots


def _tracer(slot, value):
    node = graph.parameter(slot, np.shape(value), np.asarray(value).dtype.newbyteorder("="))
    if isinstance(value, np.ndarray):
        return Tracer(node, strides=value.strides)
    return Tracer(node, scalar=True, weak=type(value) is float)


def _run(function, args, slots):
    with tracing() as trace:
        tracers = {slot: _tracer(slot, args[slot]) for slot in slots}
        trace.scalar_slots.update(slot for slot in slots if tracers[slot].scalar)
        on_entry = {slot: tracer.node for slot, tracer in tracers.items()}
        result = function(*(tracers.get(slot, arg) for slot, arg in enumerate(args)))
        result = _map(lift, result)
    nodes = [tracer.node for tracer in tracers.values()]
    _map(lambda tracer: nodes.append(tracer.node), result)
    after_pass("tracing", graph.Graph(nodes, checks=trace.checks))
    parameters = {slot: np.array(args[slot]) for slot in slots}
    for check in trace.checks:
        if evaluate([check.failed], parameters)[0]:
            raise check.error(check.message)
    for slot, tracer in tracers.items():
        if tracer.node is not on_entry[slot]:
            args[slot][...] = evaluate([tracer.node], parameters)[0]

    def value_of(tracer):
        value = evaluate([tracer.node], parameters)[0].copy()
        return value.item() if tracer.weak else value[()] if tracer.scalar else value

    return _map(value_of, result)


def _map(function, tree):
    if isinstance(tree, list | tuple):
        return type(tree)(_map(function, item) for item in tree)
    if isinstance(tree, dict):
        return {key: _map(function, item) for key, item in tree.items()}
    return function(tree) if isinstance(tree, Traced) else tree
