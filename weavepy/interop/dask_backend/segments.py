"""Cuts a deep graph, such as that of a time loop, into segments that have kernels of their own.

Within a segment each block recomputes what it needs, so halos grow with each step and several steps
share one exchange. A value that a later segment reads is stored. Segments end where those are
smallest, so the segments of a loop come out alike and share their kernels.
"""

from __future__ import annotations

import itertools
from collections import defaultdict

from weavepy.compiler import dtypes, graph
from weavepy.compiler.graph import Kind, Node
from weavepy.compiler.graph.views import under_views
from weavepy.interop.dask_backend.axes import movers
from weavepy.interop.dask_backend.cuts import Cuts

# The depth of a segment, and what adds to it besides 1 for each operation.
_DEEPEST = 128
_SHIFT = 20  # The halo grows, and so does each of the kernels for the array's edges.
_FAR_SHIFT = 50  # The blocks that are read may double.
_BARRIER = 32  # All before it may be computed once more.


class Segments:
    def __init__(self, cuts: Cuts, roots: list[Node]) -> None:
        self._cuts = cuts
        self.nodes = sorted(graph.topological_order(roots), key=lambda node: node.serial)
        self._varying: set[Node] = set()
        for node in self.nodes:
            if node.kind is Kind.PARAMETER or not self._varying.isdisjoint(node.inputs):
                self._varying.add(node)
        self._stored_at = self._stored_sizes()
        self.of: dict[Node, int] = {}
        start = 0
        while start < len(self.nodes):
            stop = self._end(start)
            self.of.update(dict.fromkeys(self.nodes[start:stop], start))
            start = stop
        self.passing_constants = self._passing_constants()

    def _passing_constants(self) -> set[Node]:
        """Floats that change from step to step, as a source term does. Kernels are passed those."""
        floats = [x for x in self.nodes if x.kind is Kind.CONSTANT and dtypes.is_inexact(x.dtype)]
        users: defaultdict[bytes, set[int]] = defaultdict(set)
        for node in floats:
            users[node.attr.tobytes()].add(self.of[node])
        count = len(set(self.of.values()))
        return {node for node in floats if 2 * len(users[node.attr.tobytes()]) < count}

    def is_stored_for(self, node: Node, segment: int) -> bool:
        return self.of[node] < segment and self._can_store(node)

    def _can_store(self, node: Node) -> bool:
        """A view may be far larger than its source, and constants are made where they are used."""
        return node in self._varying and node.kind not in (Kind.VIEW, Kind.RESHAPE)

    def _stored_sizes(self) -> list[int]:
        """For each position, the bytes to store if a segment starts there."""
        last_use: dict[Node, int] = {}
        for at, node in enumerate(self.nodes):
            for source in map(under_views, node.inputs):
                last_use[source] = at
        changes = [0] * (len(self.nodes) + 1)
        for at, node in enumerate(self.nodes):
            is_free = node.kind is Kind.PARAMETER or node in self._cuts.barriers
            if node in last_use and self._can_store(node) and not is_free:
                changes[at + 1] += node.size * node.dtype.itemsize
                changes[last_use[node] + 1] -= node.size * node.dtype.itemsize
        return list(itertools.accumulate(changes))

    def _end(self, start: int) -> int:
        depths: dict[Node, int] = {}
        halfway = 0
        for at in range(start, len(self.nodes)):
            node = self.nodes[at]
            depths[node] = max([depths.get(x, 0) for x in node.inputs], default=0)
            depths[node] += self._weight(node)
            if halfway and depths[node] > _DEEPEST:
                return min(range(at, halfway - 1, -1), key=self._stored_at.__getitem__)
            if not halfway and 2 * depths[node] > _DEEPEST:
                halfway = at + 1
        return len(self.nodes)

    def _weight(self, node: Node) -> int:
        if node in self._cuts.barriers:
            return _BARRIER
        if node.kind is not Kind.VIEW:
            return node in self._varying
        (source,), weight = node.inputs, 0
        for axis, cut in self._cuts.cuts[source].items():
            for own, step in movers(node, axis) if axis < source.ndim else ():
                extent = node.shape[own]
                moved = extent if step < 0 else min(extent, source.shape[axis] - extent)
                weight = max(
                    weight, _FAR_SHIFT if 4 * moved > cut.usual + 32 else _SHIFT * (moved > 0)
                )
        return weight
