"""Decides which nodes share a pass over memory, and the order of the passes.

First some nodes become roots: they are computed once, in a pass. All others are recomputed inside
whatever reads them. Then roots over the same elements merge into clusters, one pass each. A root
that only its own cluster reads stays in registers.
"""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from weavepy.compiler import ops
from weavepy.compiler.graph import Kind, Node, Shape, topological_order
from weavepy.compiler.graph.views import is_sparse, only_moves
from weavepy.compiler.plan.tuning import Tuning

# Costs are in vector instructions per element.
LOAD_COST = 2
RESHAPE_COST = 4  # free at run time; the charge bounds how deep views can nest
MAX_ROOT_COST = 250  # LLVM's time grows faster than a kernel's length
MAX_CLUSTER_COST = 500
MAX_CLUSTER_ARRAYS = 32
MAX_CLUSTER_REDUCTIONS = 8
# However little a use reads, it repeats the code.
LEAST_USE = 0.25
SINGLE_USE = 1.3
# What is this many times larger than its inputs is recomputed rather than stored.
EXPANSION_RATIO = 8
TINY_ELEMENTS = 256

_OWN_PASS = (Kind.REDUCE, Kind.SCAN, Kind.SCATTER, Kind.CONTRACT)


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


class _Cone(NamedTuple):
    """What computing a node from memory takes."""

    cost: int
    aligned: frozenset[Node]  # read at the node's own index
    moved: frozenset[Node]  # read through a view
    largest: int  # the elements in the largest array read


class _Use(NamedTuple):
    """How a node is read."""

    users: set[Node]
    computations: float  # that read it, looking through views
    largest: int  # the elements in the largest such read
    across_rows: bool  # it would have to be stored in main memory


_NOTHING: frozenset[Node] = frozenset()


def find_clusters(
    wanted: Collection[Node], updates: dict[int, Node], tuning: Tuning
) -> list[Cluster]:
    """The passes in running order. `wanted` are the nodes that must end up in memory."""
    order = topological_order(wanted)
    users: dict[Node, set[Node]] = defaultdict(set)
    for node in order:
        for source in node.inputs:
            users[source].add(node)
    lineage = _lineage(order, users, updates)
    cones = _find_roots(order, users, wanted, lineage, tuning)
    merger = _Merger(lineage)
    for root, cone in cones.items():
        merger.add(root, cone)
    return list(_Order(merger, updates).of(wanted))


def _lineage(
    order: list[Node], users: dict[Node, set[Node]], updates: Collection[int]
) -> dict[Node, Node]:
    """The arrays that a few small writes have made from one in memory, each with that first one.

    They can all have its memory in turn.
    """
    first: dict[Node, Node] = {}
    touched: Counter[Node] = Counter()
    for node in order:
        base = node.inputs[0] if node.inputs else node
        if node.kind is Kind.SCATTER or (node.kind is Kind.PARAMETER and node.attr in updates):
            first[node] = first.get(base, node)
        elif base in first and only_moves(node) and node.size == base.size:
            first[node] = first[base]
        elif base in first and node.kind is Kind.PLACE:
            touched[node] = touched[base] * _is_mid_run(base, users[base]) + node.inputs[1].size
            if is_sparse(touched[node], node):
                first[node] = first[base]
    return first


def _find_roots(
    order: list[Node],
    users: dict[Node, set[Node]],
    wanted: Collection[Node],
    lineage: Collection[Node],
    tuning: Tuning,
) -> dict[Node, _Cone]:
    uses, repeats = _count_uses(order, users)
    forced = {*wanted, *_computed_factors(order), *_written_tables(order)}
    forced |= {n for n in lineage if n.kind is Kind.PLACE and not _is_mid_run(n, users[n])}
    across_rows = _reduced_across_rows(order, tuning)
    roots: dict[Node, _Cone] = {}
    seen: dict[Node, _Cone] = {}
    for node in order:
        cone = _cone(node, [seen[source] for source in dict.fromkeys(node.inputs)], tuning)
        use = _Use(users[node], uses[node], repeats[node], node in across_rows)
        if node in forced or _is_worth_storing(node, cone, use, tuning):
            roots[node] = cone
            cone = _in_memory(node)
        seen[node] = cone
    return roots


def _computed_factors(order: list[Node]) -> Iterator[Node]:
    """A contraction reads memory. As roots, its factors can be the epilogues of earlier ones."""
    for node in order:
        for factor in node.inputs if node.kind is Kind.CONTRACT else ():
            while factor.kind in (Kind.VIEW, Kind.RESHAPE) and factor.inputs[0].size <= factor.size:
                factor = factor.inputs[0]
            if factor.kind is Kind.MAP:
                yield factor


def _written_tables(order: list[Node]) -> Iterator[Node]:
    """A gather reads memory. As a root, a table that is written to can have that done in place."""
    bases = {node.inputs[0] for node in order if node.kind in (Kind.PLACE, Kind.SCATTER)}
    for node in order:
        if node.kind is Kind.GATHER:
            table = node.inputs[0]
            while only_moves(table) and table.inputs[0].size <= table.size:
                table = table.inputs[0]
            if table.kind is Kind.PLACE or (table.kind is Kind.MAP and table in bases):
                yield table


def _is_mid_run(node: Node, users: set[Node]) -> bool:
    """Whether all that follows this write to a box is another. One pass does the whole run."""
    return len(users) == 1 and all(
        user.kind is Kind.PLACE and user.inputs[0] is node is not user.inputs[1] for user in users
    )


def _reduced_across_rows(order: list[Node], tuning: Tuning) -> set[Node]:
    """Huge nodes that feed a reduction over the first axis. Tiles rarely keep those in cache."""
    found: set[Node] = set()
    for node in reversed(order):
        if node.kind is Kind.REDUCE:
            feeds = math.prod(node.shape[: node.attr[1][0]]) == 1
        else:
            feeds = node in found and node.kind in (Kind.MAP, Kind.VIEW, Kind.RESHAPE)
        found.update(
            source for source in node.inputs if feeds and source.size >= tuning.huge_elements
        )
    return found


def _count_uses(
    order: list[Node], users: dict[Node, set[Node]]
) -> tuple[dict[Node, float], Counter[Node]]:
    """How many computations read each node, looking through views, and the largest such read.

    One that reads a part of the node counts as that share of a use.
    """
    uses: dict[Node, float] = defaultdict(float)
    repeats: Counter[Node] = Counter()
    for node in reversed(order):
        for user in users[node]:
            if user.kind in (Kind.VIEW, Kind.RESHAPE):
                uses[node] += uses[user] * min(max(user.size / max(node.size, 1), LEAST_USE), 1)
                repeats[node] = max(repeats[node], repeats[user], user.size)
            else:
                uses[node] += 1
    return uses, repeats


def _in_memory(node: Node) -> _Cone:
    return _Cone(LOAD_COST if node.size > 1 else 0, frozenset([node]), _NOTHING, node.size)


def _cone(node: Node, sources: list[_Cone], tuning: Tuning) -> _Cone:
    if node.kind in (Kind.PARAMETER, Kind.LITERAL):
        return _in_memory(node)
    if not sources:
        return _Cone(int(node.kind is Kind.IOTA), _NOTHING, _NOTHING, node.size)
    cost = sum(source.cost for source in sources)
    aligned = _NOTHING.union(*(source.aligned for source in sources))
    moved = _NOTHING.union(*(source.moved for source in sources))
    largest = max(source.largest for source in sources)
    if node.kind is Kind.MAP:
        # Scalars are computed outside the loops, but they still lengthen the kernel.
        own = 1 if node.size == 1 else max(ops.OPS[node.attr].cost, 1)
        return _Cone(cost + own, aligned, moved, largest)
    if node.kind is Kind.REDUCE:
        return _Cone(cost + 1, aligned, moved, largest)
    own = {Kind.GATHER: tuning.gather_cost, Kind.RESHAPE: RESHAPE_COST, Kind.PLACE: 1}.get(
        node.kind, 0
    )
    return _Cone(cost + own, _NOTHING, moved | aligned, largest)


def _is_worth_storing(node: Node, cone: _Cone, use: _Use, tuning: Tuning) -> bool:
    users, uses, repeat, across_rows = use
    if node.kind in _OWN_PASS:
        return True
    if node.kind is Kind.VIEW or not node.inputs:
        return False
    if node.kind is Kind.PLACE:
        if _is_mid_run(node, users):
            return False
        if node.size < tuning.inline_place_elements:
            return True
    if cone.cost > MAX_ROOT_COST:
        return True
    if node.kind is Kind.RESHAPE:
        return False
    if cone.cost > tuning.recompute_cost and any(
        user.kind in (Kind.SCAN, Kind.SCATTER) for user in users
    ):
        return True  # those may run one element at a time
    is_reused = uses > SINGLE_USE and not (across_rows and cone.cost <= tuning.memory_cost)
    if node.size > max(tuning.large_elements, EXPANSION_RATIO * cone.largest):
        return is_reused and cone.cost > MAX_ROOT_COST // 2
    if node.size > 1 and repeat >= max(2 * node.size, TINY_ELEMENTS):
        return cone.cost > tuning.broadcast_cost
    return (is_reused or repeat > node.size > 1) and cone.cost > tuning.recompute_cost


class _Merger:
    """Grows clusters greedily, and keeps the graph of clusters free of cycles."""

    def __init__(self, lineage: dict[Node, Node]) -> None:
        self.lineage = lineage
        self.writes = 0  # the bits of the clusters that make the arrays of `lineage`
        self.clusters: list[Cluster] = []
        self.home: dict[Node, Cluster] = {}
        self.readers: dict[Node, dict[Cluster, None]] = defaultdict(dict)
        self.position: dict[Node, int] = {}
        self.has_readers: set[Cluster] = set()

    def add(self, root: Node, cone: _Cone) -> None:
        self.position[root] = len(self.position)
        reads = cone.aligned | cone.moved
        space = None
        if root.kind is Kind.REDUCE:
            space = root.inputs[0].shape
        elif root.kind not in (*_OWN_PASS, Kind.PLACE):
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
        self, space: Shape | None, axes: tuple[int, ...] | None, cone: _Cone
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
                host.space == space
                and not host.bit & barred
                and not (host.ancestors ^ awaited)
                & self.writes  # They may have to lie either side.
                and (axes is None or host.axes in (None, axes))
                and (axes is None or reductions < MAX_CLUSTER_REDUCTIONS)
                and host.cost + cone.cost <= MAX_CLUSTER_COST
                and len(host.reads | reads) <= MAX_CLUSTER_ARRAYS
            ):
                return host
        return None


class _Order:
    """Depth first, so that a pass tends to follow the one whose result it reads.

    A write waits for the readers of what it overwrites, where it can. Nothing then has to be saved.
    """

    def __init__(self, merger: _Merger, updates: dict[int, Node]) -> None:
        self._merger = merger
        self._done = self._waiting = 0
        # By the first array of a lineage, the readers of it and of the versions made so far.
        self._readers: dict[Node, list[Cluster]] = defaultdict(list)
        self._update_yields_to: dict[Cluster, list[Cluster]] = defaultdict(list)
        for node, readers in merger.readers.items():
            first = merger.lineage.get(node)
            if first is not None and first.kind is Kind.PARAMETER:
                self._readers[node] += readers if node is first else ()
                if merger.lineage.get(update := updates[first.attr]) is not first:
                    self._update_yields_to[merger.home[update]] += readers
        self._later_writes: dict[Cluster, int] = {}
        writes, later = (each for each in merger.clusters if each.bit & merger.writes), 0
        for write in sorted(writes, key=lambda cluster: -cluster.members[0].serial):
            self._later_writes[write] = later
            later |= write.bit

    def of(self, wanted: Collection[Node]) -> Iterator[Cluster]:
        stack = [self._run(self._merger.home[node]) for node in reversed(list(wanted))]
        while stack:
            cluster, is_ready = next(stack[-1], (None, False))
            if cluster is None:
                stack.pop()
            elif is_ready:
                yield cluster
            else:
                stack.append(self._run(cluster))

    def _run(self, cluster: Cluster) -> Iterator[tuple[Cluster, bool]]:
        """The clusters to try first, and then this one, unless it is done or has to wait."""
        if cluster.bit & self._done or (cluster.bit | cluster.ancestors) & self._waiting:
            return
        self._waiting |= cluster.bit
        # A product that only this pass reads comes last, so that the two can share their tiles.
        products = [other for other in cluster.after if self._is_only_read_by_one(other)][:1]
        cluster.follows_product = bool(products)
        sources = sorted(cluster.after, key=lambda other: other in products)
        for other in (*self._update_yields_to[cluster], *sources):
            yield other, False
        first = self._merger.lineage.get(root := cluster.members[0])
        if first is not None:
            for other in self._old_readers(cluster, first):
                yield other, False
            self._readers[first] += self._merger.readers[root]
        self._done, self._waiting = self._done | cluster.bit, self._waiting & ~cluster.bit
        yield cluster, True

    def _is_only_read_by_one(self, cluster: Cluster) -> bool:
        root = cluster.members[0]
        return root.kind is Kind.CONTRACT and len(self._merger.readers[root]) == 1

    def _old_readers(self, write: Cluster, first: Node) -> Iterator[Cluster]:
        """Of a reader that must come later, what can come first: its indices let it be saved now.

        Small writes keep the function's order, in which every index precedes its write.
        """
        readers = self._readers[first] = [r for r in self._readers[first] if not r.bit & self._done]
        for reader in readers[:]:
            barred = (self._later_writes.get(write, 0) | write.bit) & ~self._done
            if self._merger.lineage.get(reader.members[0]) is first:
                barred &= ~reader.bit  # It writes to a copy.
            for other in reader.after if (reader.bit | reader.ancestors) & barred else (reader,):
                if not (other.bit | other.ancestors) & barred:
                    yield other
