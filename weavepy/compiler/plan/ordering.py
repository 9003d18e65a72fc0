"""Puts the passes in running order."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator

from weavepy.compiler.graph import Kind, Node
from weavepy.compiler.plan.fusion import Cluster, Merger


class Order:
    """Depth first, so that a pass tends to follow the one whose result it reads.

    A write waits for the readers of what it overwrites, where it can. Nothing then has to be saved.
    """

    def __init__(self, merger: Merger, updates: dict[int, Node]) -> None:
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
