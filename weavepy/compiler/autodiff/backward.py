"""Reverse-mode differentiation of a graph: nodes in, nodes out."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from functools import reduce

from weavepy.compiler import dtypes, graph
from weavepy.compiler.autodiff.marks import CustomCall, CustomResult, Mark
from weavepy.compiler.autodiff.reach import Reach
from weavepy.compiler.autodiff.views import Patch, assemble, zeros
from weavepy.compiler.graph import Node
from weavepy.compiler.ops import Formula


def gradients(result: Node, sources: Sequence[Node]) -> list[Node]:
    """The derivative of the sum of `result` by each of `sources`, none of which feeds another."""
    wanted = set(sources)
    active = _dependents(result, wanted)
    received: defaultdict[Node, list[Node | Patch]] = defaultdict(list)
    received[result].append(graph.full(result.shape, 1, result.dtype))
    custom: defaultdict[Node, dict[int, Node]] = defaultdict(dict)
    reach = Reach(active)

    for node in reversed(active):
        parts: Sequence[Node | Patch | None] = ()
        if node in custom:
            parts = [None, *node.attr.pull_back(custom.pop(node))]
            for source in node.inputs:
                reach.include(source)
        elif node in wanted or node not in received:
            continue
        elif isinstance(node.attr, CustomResult):
            _refuse_hidden_inputs(node, active, wanted)
            custom[node.inputs[1]][node.attr.position] = _total(node, received.pop(node))
        else:
            parts = reach.pull_back(node, _total(node, received.pop(node)))
        for source, part in zip(node.inputs, parts, strict=False):
            if part is not None:
                received[source].append(part)
    return [_total(source, received[source]) for source in sources]


def _dependents(result: Node, sources: set[Node]) -> dict[Node, None]:
    """The nodes through which a change of a source can reach `result`, inputs first."""
    active: dict[Node, None] = {}
    for node in graph.topological_order([result]):
        carries = dtypes.is_float(node.dtype) and node.size > 0 and node.attr is not Mark.STOP
        operands = node.inputs[1:] if isinstance(node.attr, Formula) else node.inputs
        if carries and (node in sources or any(source in active for source in operands)):
            active[node] = None
    return active


def _total(node: Node, parts: list[Node | Patch]) -> Node:
    whole = [part for part in parts if isinstance(part, Node)]
    whole += assemble([part for part in parts if isinstance(part, Patch)], node.shape)
    if not whole:
        return zeros(node.shape, node)
    return reduce(lambda total, part: graph.elementwise("add", total, part), whole)


def _refuse_hidden_inputs(result: Node, active: dict[Node, None], sources: set[Node]) -> None:
    """A custom rule answers for its arguments alone, so any other path would be lost."""
    value, call = result.inputs
    assert isinstance(call.attr, CustomCall)
    seen, stack = set(call.inputs), [value]
    while stack:
        node = stack.pop()
        if node in seen or node not in active:
            continue
        if node in sources:
            raise TypeError(
                f"the custom_vjp function {call.attr.name} uses a differentiated value that is not "
                "one of its differentiable arguments: pass it in, or wrap it in stop_gradient"
            )
        seen.add(node)
        stack.extend(node.inputs)
