"""Merges roots over the same elements into clusters, each of which is one pass over memory.

A root that only its own cluster reads stays in registers.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field

from weavepy.compiler.graph import Kind, Node, Shape
from weavepy.compiler.plan.lowerings import ALWAYS_STORED
from weavepy.compiler.plan.roots import Cone
from weavepy.compiler.symbolic import all_equal

MAX_CLUSTER_COST = 500
MAX_CLUSTER_ARRAYS = 32
MAX_CLUSTER_REDUCTIONS = 8


@dataclass(eq=False)
class Cluster:
    """One pass. `reads` are the parameters and the roots of other clusters that it needs."""

    members: list[Node]
    space: Shape | None  # the shape looped over, or None if nothing can join
    reads: set[Node]
    cost: int
    axes: tuple[int, ...] | None = None  # those that its reductions share
    follows_product: bool = False  # it alone reads the pass before it, a contraction
    bit: int = 0
    ancestors: int = 0  # the bits of all the clusters that must run first
    after: dict[Cluster, None] = field(default_factory=dict)


def _searches_a_mask(root: Node, cone: Cone) -> bool:
    """Alone it can stop early, and at worst it reads a byte for each element once more."""
    reads = cone.aligned | cone.moved
    is_extreme = root.attr[0] in ("minimum", "maximum") and root.dtype.kind != "f"
    return is_extreme and all(x.dtype == bool and x.kind is Kind.PARAMETER for x in reads)


class Merger:
    """Grows clusters greedily, and keeps the graph of clusters free of cycles."""

    def __init__(self, roots: dict[Node, Cone], lineage: dict[Node, Node]) -> None:
        self.lineage = lineage
        self.writes = 0  # the bits of the clusters that make the arrays of `lineage`
        self.clusters: list[Cluster] = []
        self.home: dict[Node, Cluster] = {}
        self.readers: dict[Node, dict[Cluster, None]] = defaultdict(dict)
        self.position: dict[Node, int] = {}
        self.has_readers: set[Cluster] = set()
        for root, cone in roots.items():
            self._add(root, cone)

    def _add(self, root: Node, cone: Cone) -> None:
        self.position[root] = len(self.position)
        reads = cone.aligned | cone.moved
        space = None
        if root.kind is Kind.REDUCE:
            space = None if _searches_a_mask(root, cone) else root.inputs[0].shape
        elif root.kind not in (*ALWAYS_STORED, Kind.PLACE):
            space = root.shape
        axes = root.attr[1] if root.kind is Kind.REDUCE else None
        cluster = self._find_host(space, axes, cone)
        if cluster is None:
            cluster = Cluster([], space, set(), 0, bit=1 << len(self.clusters))
            self.clusters.append(cluster)
        cluster.members.append(root)
        cluster.cost += cone.cost
        cluster.axes = cluster.axes or axes
        self.home[root] = cluster
        if root.kind in (Kind.PLACE, Kind.SCATTER) and self.lineage.get(root, root) is not root:
            self.writes |= cluster.bit
        self._add_reads(cluster, reads)

    def _add_reads(self, cluster: Cluster, reads: Collection[Node]) -> None:
        before = cluster.ancestors
        for node in sorted(reads, key=lambda read: self.position.get(read, -1)):
            source = self.home.get(node)
            if source is cluster:
                continue
            cluster.reads.add(node)
            self.readers[node][cluster] = None
            if source is not None:
                cluster.after[source] = None
                self.has_readers.add(source)
                cluster.ancestors |= source.ancestors | source.bit
        if cluster.ancestors != before and cluster in self.has_readers:
            for other in self.clusters:
                if other.ancestors & cluster.bit:
                    other.ancestors |= cluster.ancestors

    def _find_host(
        self, space: Shape | None, axes: tuple[int, ...] | None, cone: Cone
    ) -> Cluster | None:
        """The latest cluster that shares data with a root and can take it."""
        if space is None:
            return None
        reads = cone.aligned | cone.moved
        barred = awaited = 0
        candidates: set[Cluster] = set()
        for node in reads:
            if node.size > 1:
                candidates.update(list(self.readers[node])[-8:])
            if source := self.home.get(node):
                barred |= source.ancestors
                awaited |= source.ancestors | source.bit
                if node in cone.moved or node.kind is Kind.REDUCE:
                    barred |= source.bit
                candidates.add(source)
        for host in sorted(candidates, key=lambda cluster: -cluster.bit):
            reductions = sum(member.kind is Kind.REDUCE for member in host.members)
            if (
                not host.bit & barred
                and not (host.ancestors ^ awaited)
                & self.writes  # They may have to lie either side.
                and (axes is None or host.axes in (None, axes))
                and (axes is None or reductions < MAX_CLUSTER_REDUCTIONS)
                and host.cost + cone.cost <= MAX_CLUSTER_COST
                and len(host.reads | reads) <= MAX_CLUSTER_ARRAYS
                and host.space is not None
                and len(host.space) == len(space)
                and all_equal(zip(host.space, space, strict=True))
            ):
                return host
        return None
