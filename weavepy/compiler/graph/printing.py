"""Graphs as text, with a line such as `v4: float32[4, 1] = reduce(v3) add along (1,)` a node."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping

from weavepy.compiler.graph.node import Graph, Kind, Node, printable, topological_order


def format_graph(graph: Graph, notes: Mapping[Node, str] | None = None) -> str:
    """`notes` go at the ends of the lines of their nodes."""
    return "\n".join(map(printable, _lines(graph, notes or {}, {})))


def _lines(graph: Graph, notes: Mapping[Node, str], names: dict[Node, str]) -> Iterator[str]:
    def listed(nodes: Iterable[Node]) -> str:
        return ", ".join(names[node] for node in nodes)

    line = None
    for node in sorted(topological_order(graph.roots()), key=lambda node: node.serial):
        if node.inputs and node.line and node.line != line:
            line = node.line
            yield f"# {line.path}:{line.number}: {line.text}".removesuffix(": ")
        names[node] = f"v{len(names)}"
        held = "results" if node.kind is Kind.CALL else f"{node.dtype}{list(node.shape)}"
        name = node.attr if node.kind is Kind.MAP else node.kind.name.lower()
        inputs = f"({listed(node.inputs)})" if node.inputs else ""
        text = f"{names[node]}: {held} = {name}{inputs} {_detail(node)}"
        yield text.rstrip() + notes.get(node, "")
        if node.kind is Kind.CALL:
            yield from ("    " + text for text in _lines(Graph(node.attr.results), notes, names))
    for check in graph.checks:
        yield f"if {names[check.failed]}: raise {check.error.__name__}({check.reason!r})"
    for slot, node in graph.updates.items():
        yield f"parameter {slot} = {names[node]}"
    yield f"return {listed(graph.outputs)}".rstrip()


def _detail(node: Node) -> str:
    match node.kind, node.attr:
        case Kind.VIEW, (origin, moves):
            axes = (_index(at, [move[k] for move in moves]) for k, at in enumerate(origin))
            return f"at [{', '.join(axes)}]"
        case Kind.PLACE, (starts, steps):
            return f"from {list(starts)} in steps of {list(steps)}"
        case Kind.REDUCE | Kind.SCAN, (combiner, axes):
            return f"{combiner} along {axes}"
        case Kind.CONTRACT, (batch, summed):
            return f"batch axes {batch}, summed axes {summed}"
        case Kind.CALL, body:
            return f"{body.name}{', with its own derivative' if body.pull_back else ''}:"
        case Kind.MARK, attr:
            return "copy" if attr is None else type(attr).__name__.lower()
        case (Kind.MAP | Kind.LITERAL, _) | (_, None):
            return ""
    return str(node.attr)


def _index(origin: int, steps: list[int]) -> str:
    """In terms of the view's own indices, i0, i1 and so on."""
    terms = [f"{step}*i{k}" for k, step in enumerate(steps) if step]
    text = " + ".join(terms if terms and not origin else [str(origin), *terms])
    return re.sub(r"\b1\*", "", text).replace("+ -", "- ")
