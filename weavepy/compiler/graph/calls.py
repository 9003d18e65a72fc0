"""Subgraphs: how one is cut out of a graph, called, and put back in line."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from weavepy.compiler.graph.build import parameter
from weavepy.compiler.graph.node import Kind, Node, Subgraph, locate, topological_order


def outline(
    name: str, results: Sequence[Node], arguments: Sequence[Node], since: Node
) -> tuple[Subgraph, list[Node]]:
    """What has been made for `results` since a node, and the arguments to call that with.

    Those are `arguments`, and whatever else it reads from outside.
    """

    def is_outside(node: Node) -> bool:
        return node.serial <= since.serial or node.kind is Kind.PARAMETER

    read = list(filter(is_outside, topological_order([*results, *arguments], is_outside)))
    parameters = tuple(parameter(slot, node.shape, node.dtype) for slot, node in enumerate(read))
    copies = substitute(results, dict(zip(read, parameters, strict=True)))
    return Subgraph(name, parameters, tuple(copies)), read


def call(body: Subgraph, arguments: Sequence[Node]) -> list[Node]:
    node = Node(Kind.CALL, tuple(arguments), (), np.dtype(np.void), body)
    return [Node(Kind.RESULT, (node,), x.shape, x.dtype, at) for at, x in enumerate(body.results)]


def substitute(roots: Sequence[Node], new: dict[Node, Node]) -> list[Node]:
    """Copies a graph, but for the nodes that `new` replaces."""
    for node in _still_to_copy(roots, new):
        new[node] = node.with_inputs(*[new[source] for source in node.inputs])
    return [new[root] for root in roots]


def rewrite(
    roots: Sequence[Node], rule: Callable[[Node], Node], new: dict[Node, Node]
) -> list[Node]:
    """Copies a graph with its calls in line and its marks left out. `new` collects the copies.

    `rule` gets each other node, in the function's order and with its new inputs, and gives what
    stands for it.
    """
    inlined: dict[Node, dict[Node, Node]] = {}
    for node in _still_to_copy(roots, new):
        if node.kind is Kind.CALL:
            arguments = (new[source] for source in node.inputs)
            inlined[node] = dict(zip(node.attr.parameters, arguments, strict=True))
        elif node.kind is Kind.RESULT:
            (source,) = node.inputs
            (new[node],) = rewrite([source.attr.results[node.attr]], rule, inlined[source])
        elif node.kind is Kind.MARK:
            new[node] = new[node.inputs[0]]
        else:
            copy = node.with_inputs(*[new[source] for source in node.inputs])
            new[node] = locate(rule(copy), node.line)
    return [new[root] for root in roots]


def _still_to_copy(roots: Sequence[Node], new: dict[Node, Node]) -> list[Node]:
    nodes = topological_order(roots, new.__contains__ if new else None)
    return sorted((node for node in nodes if node not in new), key=lambda node: node.serial)
