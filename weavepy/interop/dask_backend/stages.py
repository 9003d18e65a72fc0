"""Groups the values that are stored into stages, each of which runs one kernel for each block.

A node's *level* counts the barriers on the longest path to it. Values share a stage if they have
the same segment and level, and if their blocks start at the same places.
"""

from __future__ import annotations

import hashlib
from collections import defaultdict
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from weavepy.compiler import graph
from weavepy.compiler.graph import Check, Graph, Kind, Node
from weavepy.compiler.graph.views import under_views
from weavepy.interop.dask_backend.blocks import Blocks, Root, Work
from weavepy.interop.dask_backend.cuts import Chunks, Cuts, Edges, edges_of
from weavepy.interop.dask_backend.segments import Segments

_Key = tuple[int, int, tuple[Edges, ...]]


class Stage(NamedTuple):
    work: Work
    token: str  # the same for stages that differ only in which arrays they read
    blocks: Blocks


class Stages:
    """The plan of all calls of one trace whose arguments have the same chunks."""

    def __init__(self, name: str, traced: Graph, chunks: Mapping[int, Chunks]) -> None:
        self.name, self._chunks = name, chunks
        self._cuts = cuts = Cuts(name, traced.roots(), chunks)
        self.outputs = [cuts.copies[node] for node in traced.outputs]
        self._checks = [x._replace(failed=cuts.copies[x.failed]) for x in traced.checks]
        self._segments = segments = Segments(
            cuts, [*self.outputs, *(x.failed for x in self._checks)]
        )
        self._levels: dict[Node, int] = {}
        wanted = {*self.outputs, *cuts.barriers}
        for node in segments.nodes:
            self._levels[node] = max(map(self._ready_at, node.inputs), default=0)
        self._siblings: defaultdict[_Key, list[Node]] = defaultdict(list)
        for node in (needed := graph.topological_order(self.outputs)):
            wanted.update(self._stored_inputs(node))
        for node in needed:
            if node in wanted and self._is_computed(node):
                self._siblings[self._key(node)].append(node)
        self._flags: defaultdict[int, dict[Check, Node]] = defaultdict(dict)
        for check in self._checks:
            flags = self._flags_of(check)
            self._flags[segments.of[flags]][check] = flags

        self.steps: list[Stage | Node] = []  # in order. A node is one that is not computed.
        self._checked: dict[Node, frozenset[Check]] = {}  # on the way to each stored node
        self._blocks: dict[str, Blocks] = {}
        self._store(self.outputs)
        # For each output, the checks that it has to wait for.
        self.gates = [[x for x in self._checks if x not in self._checked[y]] for y in self.outputs]
        self._store([check.failed for gate in self.gates for check in gate])

    def edges(self, node: Node) -> tuple[Edges, ...]:
        """Of a node that is stored."""
        if node.kind is Kind.PARAMETER and node.attr in self._chunks:
            return tuple(map(edges_of, self._chunks[node.attr]))
        grid = {} if node.kind in (Kind.PARAMETER, Kind.LITERAL) else self._cuts.grid(node)
        return tuple(grid.get(axis, (0, n)) for axis, n in enumerate(node.shape))

    def _is_computed(self, node: Node) -> bool:
        is_given = node.kind in (Kind.PARAMETER, Kind.LITERAL, Kind.MARK)
        return not is_given and node not in self._segments.passing_constants

    def _ready_at(self, node: Node) -> int:
        return self._levels[node] + (node in self._cuts.barriers)

    def _key(self, node: Node) -> _Key:
        starts = tuple(edges[:-1] for edges in self._cuts.grid(node).values())
        return self._segments.of[node], self._levels[node], starts

    def _is_leaf(self, node: Node, segment: int) -> bool:
        is_stored = node in self._cuts.barriers or self._segments.is_stored_for(node, segment)
        return is_stored or not self._is_computed(node)

    def _stored_inputs(self, node: Node) -> list[Node]:
        segment, sources = self._segments.of[node], map(under_views, node.inputs)
        return [source for source in sources if self._segments.is_stored_for(source, segment)]

    def _flags_of(self, check: Check) -> Node:
        """The array in which any true element fails the check."""
        node = check.failed
        inner = node.inputs[0] if node.kind is Kind.VIEW else node
        is_any = inner.kind is Kind.REDUCE and inner.attr[0] == "maximum" and inner.size == 1
        return inner.inputs[0] if is_any else node

    def _store(self, nodes: list[Node]) -> None:
        """Adds the steps that lead to these. It does not recurse, since a loop may be long."""
        pending, works = nodes[::-1], dict[Node, tuple[Work, list[Check]]]()
        while pending:
            if (node := pending[-1]) in self._checked:
                pending.pop()
                continue
            if self._is_computed(node) and node not in works:
                works[node] = self._work(node)
            inputs = list(works[node][0].leaves) if node in works else node.inputs
            if missing := [source for source in inputs if source not in self._checked]:
                pending += missing
                continue
            checked = frozenset[Check]().union(*(self._checked[source] for source in inputs))
            if node in works:
                work, checks = works.pop(node)
                self._checked.update(
                    dict.fromkeys((x.node for x in work.results), checked.union(checks))
                )
                self.steps.append(self._stage(work))
            else:
                self._checked[node] = checked
                self.steps.append(node)

    def _work(self, wanted: Node) -> tuple[Work, list[Check]]:
        segment, level, starts = key = self._key(wanted)
        results = self._siblings[key] if wanted in self._siblings[key] else [wanted]
        checks = {
            check: flags
            for check, flags in self._flags[segment].items()
            if self._levels[flags] <= level and flags not in self._cuts.barriers
            if self._key(flags)[2] in ((), starts)
        }

        def is_leaf(node: Node) -> bool:
            return node not in own and self._is_leaf(node, segment)

        def root(node: Node) -> Root:
            axes = {link: axis for axis, link in enumerate(grids[node])}
            ends = {k: x[-1] for k, x in grids[node].items() if x != grid[axes[k]]}
            return Root(node, axes, ends, node in self._cuts.barriers)

        own = set(results)
        grids = {node: self._cuts.grid(node) for node in (*results, *checks.values())}
        grid = tuple(map(max, zip(*(x.values() for x in grids.values() if x), strict=True)))
        nodes = graph.topological_order([*results, *checks.values()], is_leaf)
        leaves = {node: self.edges(node) for node in nodes if is_leaf(node)}
        tests = [(root(flags), check.error, check.message) for check, flags in checks.items()]
        return Work(self.name, nodes, leaves, grid, list(map(root, results)), tests), list(checks)

    def _stage(self, work: Work) -> Stage:
        token = _token(work)
        if token not in self._blocks:
            self._blocks[token] = Blocks(work)
        return Stage(work, token, self._blocks[token])


def _token(work: Work) -> str:
    places = {node: at for at, node in enumerate(work.nodes)}
    parts: list[Any] = [work.grid, [(places[x.node], *x[1:]) for x in work.results]]
    parts += [(places[root.node], root[1:], *rest) for root, *rest in work.checks]
    for node in work.nodes:
        attr = node.attr.tobytes() if isinstance(node.attr, np.generic) else node.attr
        if node in work.leaves:
            parts.append((node.kind is Kind.MARK, node.dtype.name, work.leaves[node]))
        else:
            inputs = [places[source] for source in node.inputs]
            parts.append((node.kind.value, inputs, node.shape, node.dtype.name, attr))
    return digest(parts)


def digest(*parts: Any) -> str:
    return hashlib.blake2b(repr(parts).encode(), digest_size=16).hexdigest()
