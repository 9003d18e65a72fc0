"""Reverse-mode differentiation of a graph: nodes in, nodes out."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import partial, reduce

from weavepy.compiler import dtypes, graph
from weavepy.compiler.autodiff.masks import Mask
from weavepy.compiler.autodiff.reach import Reach
from weavepy.compiler.autodiff.views import Inset, assemble, zeros
from weavepy.compiler.graph import Graph, Kind, Node, locate
from weavepy.compiler.ops import Formula
from weavepy.compiler.ops.formula import distinct
from weavepy.compiler.passes import after_pass


def gradients(result: Node, sources: Sequence[Node]) -> list[Node]:
    """The derivative of the sum of `result` by each of `sources`, none of which feeds another."""
    after_pass("tracing", Graph([result]))
    found = _pull_back([(result, graph.full(result.shape, 1, result.dtype))], sources)
    after_pass("autodiff", Graph(found))
    return found


def pull_back_with_masks(result: Node, g: Node, sources: Sequence[Node]) -> list[tuple[Node, Mask]]:
    """The cotangent of each source, and which of its elements the result depends on."""
    masks: dict[Node, Mask] = dict.fromkeys(sources)
    return list(zip(_pull_back([(result, g)], sources, masks), masks.values(), strict=True))


def _pull_back(
    seeds: list[tuple[Node, Node]], sources: Sequence[Node], masks: dict[Node, Mask] | None = None
) -> list[Node]:
    """`seeds` are nodes with their cotangents. A derivative has the line of what it is that of.

    It fills in the `masks` of the sources that are their keys.
    """
    wanted = set(sources)
    active = _dependents((node for node, _ in seeds), wanted)
    received: defaultdict[Node, list[Node | Inset]] = defaultdict(list)
    for node, g in seeds:
        received[node].append(g)
    by_result: defaultdict[Node, dict[int, Node]] = defaultdict(dict)
    reach = Reach(active, masks or ())

    for node in reversed(active):
        parts: Sequence[Node | Inset | None] = ()
        if node in by_result:
            parts = _through_call(node, by_result.pop(node), active)
            for source in node.inputs:
                reach.include(source)
        elif node in wanted or node not in received:
            continue
        elif node.kind is Kind.RESULT:
            by_result[node.inputs[0]][node.attr] = _total(node, received.pop(node))
        else:
            parts = reach.pull_back(node, _total(node, received.pop(node)))
        for source, part in zip(node.inputs, parts, strict=False):
            if part is not None:
                locate(part.value if isinstance(part, Inset) else part, node.line)
                received[source].append(part)
    for source in masks or ():
        assert masks is not None
        nothing = graph.full(source.shape, False, bool)
        masks[source] = reach.counted(source) if received[source] else nothing
    return [_total(source, received[source]) for source in sources]


def _dependents(results: Iterable[Node], sources: set[Node]) -> dict[Node, None]:
    """The nodes through which a change of a source can reach `results`, inputs first."""
    active: dict[Node, None] = {}
    for node in graph.topological_order(results):
        carries = dtypes.is_inexact(node.dtype) and node.size > 0
        operands = node.inputs[1:] if isinstance(node.attr, Formula) else node.inputs
        if (carries or node.kind is Kind.CALL) and (
            node in sources or any(source in active for source in operands)
        ):
            active[node] = None
    return active


def _total(node: Node, parts: list[Node | Inset]) -> Node:
    whole = [part for part in parts if isinstance(part, Node)]
    whole += assemble([part for part in parts if isinstance(part, Inset)], node.shape)
    total = reduce(partial(graph.elementwise, "add"), whole or [zeros(node.shape, node)])
    return locate(total, node.line)


def _through_call(
    call: Node, cotangents: dict[int, Node], active: dict[Node, None]
) -> Sequence[Node | None]:
    """The cotangents of all its arguments at once, from those of its results."""
    body = call.attr
    if body.pull_back is None:
        copies = [distinct(argument) for argument in call.inputs]
        results = graph.substitute(body.results, dict(zip(body.parameters, copies, strict=True)))
        return _pull_back([(results[at], g) for at, g in cotangents.items()], copies)
    parts = body.pull_back(cotangents)
    # A rule answers for the function's own arguments alone, so any other path would be lost.
    hidden = {
        body.parameters[at] for at, x in enumerate(call.inputs) if at not in parts and x in active
    }
    results = [body.results[at] for at in cotangents]
    if hidden and not _dependents(results, hidden).keys().isdisjoint(results):
        raise TypeError(
            f"the custom_vjp function {body.name} uses a differentiated value that is not "
            "one of its differentiable arguments: pass it in, or wrap it in stop_gradient"
        )
    return [parts.get(at) for at in range(len(call.inputs))]
