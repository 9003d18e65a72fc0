"""Makes the call of a fused function one node of PyTorch's autograd graph.

The forward pass saves only its inputs. The backward pass is one more fused function, which works
out again whatever it needs. It is called with tensors, so it can be differentiated in its turn.
The new value of an argument that is written to is one more output, which PyTorch copies into it.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np
import torch

from weavepy.compiler import dtypes, graph, trace
from weavepy.compiler.autodiff.backward import gradients
from weavepy.compiler.autodiff.nesting import deeper
from weavepy.compiler.capture.adapters import Slot
from weavepy.compiler.graph import Check, Graph, Kind, Node
from weavepy.interop.recipes import Part, Recipe
from weavepy.interop.torch_tensors import in_memory, memory_of, tensor_of

# In this context, functions with a rule of their own record it.
differentiating = functools.partial(deeper, 1)
# The gradient of output i is the parameter in slot `_FIRST_SEED + i`.
_FIRST_SEED = 1 << 32


class _Pass:
    """A fused graph, which picks its own parameters by slot."""

    def __init__(self, name: str, outputs: Sequence[Node], checks: Sequence[Check]) -> None:
        recipe, places = Recipe(name), dict[Node, int]()
        self.slots: list[int] = []
        for node in graph.topological_order([*outputs, *(check.failed for check in checks)]):
            attr = node.attr
            if node.kind is Kind.PARAMETER:
                self.slots.append(attr)
                attr = len(self.slots) - 1
            elif node.kind is Kind.CALL:
                refusal = functools.partial(_refuse_second_order, attr.name)
                attr = dataclasses.replace(attr, pull_back=refusal)
            inputs = tuple(places[source] for source in node.inputs)
            places[node] = recipe.add(Part(node.kind, inputs, node.shape, node.dtype, attr))
        recipe.outputs = [places[node] for node in outputs]
        recipe.checks = [(places[x.failed], x.error, x.message) for x in checks]
        self._function = recipe.fused()

    def __call__(self, values: Mapping[int, Any] | Sequence[Any]) -> list[Any]:
        results = self._function((), *[values[slot] for slot in self.slots])
        return [result if torch.is_tensor(result) else tensor_of(result) for result in results]


def _refuse_second_order(name: str, *_: object) -> NoReturn:
    raise TypeError(
        f"create_graph=True cannot go through {name}, which has its own derivative. Take the first "
        "derivative with wp.grad, and let PyTorch take the second."
    )


class _Backward(NamedTuple):
    run: _Pass
    targets: list[int]  # the slots whose gradients it returns


class Differentiable:
    """Made while the trace is live, since custom derivatives run the user's code."""

    def __init__(self, name: str, traced: Graph, slots: Sequence[Slot]) -> None:
        self._name = f"grad({name})"
        outputs, self._written = [*traced.outputs, *traced.updates.values()], [*traced.updates]
        self.forward = _Pass(name, outputs, traced.checks)
        delegated = (slot.node for slot in slots if slot.adapter and slot.adapter.delegate)
        sources = [node for node in delegated if dtypes.is_inexact(node.dtype)]
        floats = {i: x for i, x in enumerate(outputs) if dtypes.is_inexact(x.dtype)}
        # An output that the caller ignores must not enter as zeros, since 0 * inf is NaN.
        singles = {i: self._backward({i: node}, sources) for i, node in floats.items()}
        self.singles = {i: backward for i, backward in singles.items() if backward.targets}
        live = {i: floats[i] for i in self.singles}
        self.together = self._backward(live, sources) if len(live) > 1 else None
        used = {slot for backward in self.singles.values() for slot in backward.run.slots}
        self.saved_slots = sorted(slot for slot in used if slot < _FIRST_SEED)
        for index, slot in enumerate(self._written, len(traced.outputs)):
            _require_writeable(slots[slot], index in self.singles)

    def __repr__(self) -> str:
        """`jit.trace` prints it in its graph, and checks that a second trace reads the same."""
        return f"<{self._name}>"

    def _backward(self, outputs: dict[int, Node], sources: list[Node]) -> _Backward:
        checks = trace.current_trace().checks
        known = len(checks)
        terms = [_weighted_sum(node, _FIRST_SEED + index) for index, node in outputs.items()]
        total = functools.reduce(functools.partial(graph.elementwise, "add"), terms)
        found = gradients(total, sources)
        seeded = _seeded(found)
        reached = {s.attr: node for s, node in zip(sources, found, strict=True) if node in seeded}
        return _Backward(_Pass(self._name, [*reached.values()], checks[known:]), [*reached])

    def __call__(self, *parameters: Any) -> Sequence[Any]:
        inputs = [*parameters]
        for slot in self._written:
            if slot in self.saved_slots and torch.is_tensor(inputs[slot]):
                inputs[slot] = inputs[slot].clone()
        outputs: Sequence[Any] = FusedFunction.apply(self, *inputs)
        for slot, value in zip(reversed(self._written), reversed(outputs), strict=False):
            if torch.is_tensor(parameters[slot]):
                parameters[slot].copy_(value)
            else:
                parameters[slot][...] = memory_of(value)
        return outputs


def _require_writeable(slot: Slot, has_gradient: bool) -> None:
    """Autograd can follow a write only into a tensor."""
    is_copy = slot.adapter is not None and slot.adapter.copies
    if not torch.is_tensor(slot.original) and (has_gradient or is_copy or torch._C._is_tracing()):
        raise trace.unsupported(
            f"Writing to `{slot.place.label}`, which is no tensor, in a call with tensors that "
            "require gradients or are being traced",
            "Pass a tensor, or write only what has passed through wp.stop_gradient.",
        )


def _weighted_sum(output: Node, slot: int) -> Node:
    seed = graph.parameter(slot, output.shape, output.dtype)
    product = graph.elementwise("multiply", output, graph.conjugate(seed))
    product = graph.part("real", product) if dtypes.is_complex(product.dtype) else product
    total = graph.reshape(graph.reduce("add", product, range(product.ndim)), ())
    return graph.cast(total, np.float64)


def _seeded(roots: Iterable[Node]) -> set[Node]:
    """The nodes that depend on the gradient of an output."""
    found: set[Node] = set()
    for node in graph.topological_order(roots):
        is_seed = node.kind is Kind.PARAMETER and node.attr >= _FIRST_SEED
        if is_seed or not found.isdisjoint(node.inputs):
            found.add(node)
    return found


def _unrecorded(run: _Pass, parameters: Sequence[Any]) -> list[Any]:
    """`jit.trace` has recorded the call as a whole, and must not see its inside."""
    if torch.onnx.is_in_onnx_export():  # It would put that inside, a constant, in the call's place.
        raise TypeError(
            "a fused call cannot be exported to ONNX. Call the undecorated function, its "
            "`__wrapped__`."
        )
    state = torch._C._get_tracing_state()
    torch._C._set_tracing_state(None)
    try:
        outputs = run(parameters)
    finally:
        torch._C._set_tracing_state(state)
    # The tracer wants to have seen each output made, though it runs the call itself again.
    return [output.detach() for output in outputs]


class FusedFunction(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(context: Any, function: Differentiable, *parameters: Any) -> tuple[Any, ...]:
        run = function.forward
        outputs = _unrecorded(run, parameters) if torch._C._is_tracing() else run(parameters)
        saved = {slot: parameters[slot] for slot in function.saved_slots}
        tensors = {slot: value for slot, value in saved.items() if torch.is_tensor(value)}
        context.save_for_backward(*tensors.values())
        # PyTorch notices a write to a saved tensor. Nothing would notice one to an array.
        context.others = {slot: x.copy() for slot, x in saved.items() if slot not in tensors}
        context.function, context.tensor_slots = function, list(tensors)
        context.set_materialize_grads(False)
        context.mark_non_differentiable(
            *(output for index, output in enumerate(outputs) if index not in function.singles)
        )
        return tuple(outputs)

    @staticmethod
    def backward(context: Any, *seeds: Any) -> tuple[Any, ...]:
        function: Differentiable = context.function
        given = [index for index in function.singles if seeds[index] is not None]
        values = dict(zip(context.tensor_slots, context.saved_tensors, strict=True))
        values |= context.others | {_FIRST_SEED + index: in_memory(seeds[index]) for index in given}
        passes = [function.singles[index] for index in given]
        if function.together is not None and len(given) == len(function.singles):
            passes = [function.together]
        totals: dict[int, Any] = {}
        for run, targets in passes:
            for slot, gradient in zip(targets, run(values), strict=True):
                totals[slot] = totals[slot] + gradient if slot in totals else gradient
        return None, *map(totals.get, range(len(context.needs_input_grad) - 1))
