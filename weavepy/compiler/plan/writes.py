"""The one rule for work in place.

A write may reuse memory when every read of what it overwrites comes earlier, or has been saved
first. It does so when saving is cheaper than the copy that it avoids. Slices, scatters and whole
updates of arguments all ask here.

`Versions.homes` holds only what is true at the present point of the program: a value that is
overwritten loses its home, so no later pass can be given its old address.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple

from weavepy.compiler.graph import Kind, Node, topological_order
from weavepy.compiler.graph.strides import overlaps_itself
from weavepy.compiler.graph.views import only_moves
from weavepy.compiler.kernels.spec import Effect
from weavepy.compiler.plan.expression import find_in_memory
from weavepy.compiler.plan.fusion import Cluster
from weavepy.compiler.plan.nest import Nest, as_operand
from weavepy.compiler.program import Buffer, Storage, Strided, Version
from weavepy.compiler.symbolic import least, most


class Eviction(NamedTuple):
    """What has to be done before some memory is overwritten."""

    cost: float  # the elements to save; infinite if a value cannot be spared
    saved: list[Node]  # for later passes to read in place of the memory
    untouched: dict[Node, Strided]  # views of the memory that the write misses
    lost: list[Node]

    def __or__(self, other: Eviction) -> Eviction:
        return Eviction(
            self.cost + other.cost,
            self.saved + other.saved,
            self.untouched | other.untouched,
            self.lost + other.lost,
        )


_FREE = Eviction(0, [], {}, [])
_IMPOSSIBLE = Eviction(math.inf, [], {}, [])


def holding(node: Node, array: Strided, previous: Node | None = None) -> Strided:
    """`array`, labelled as the place where the elements of `node` lie."""
    return array._replace(version=Version(node, array.offset, array.strides, previous))


class Versions:
    """Where each computed value lies, and which passes have still to read it."""

    def __init__(self, wanted: Collection[Node], clusters: Sequence[Cluster]) -> None:
        self.homes: dict[Node, Strided] = {}
        self.now = 0  # the position of the pass that is being lowered
        self._wanted = wanted
        self._residents: dict[Buffer, dict[Node, None]] = defaultdict(dict)
        self._users: dict[Node, list[Node]] = defaultdict(list)
        self._pass_of = {root: at for at, each in enumerate(clusters) for root in each.members}
        # For each node, the last pass that computes it.
        self._last_pass = dict(self._pass_of)
        for node in reversed(topological_order(wanted)):
            for source in dict.fromkeys(node.inputs):
                self._users[source].append(node)
                if source not in self._pass_of:
                    last = max(self._last_pass.get(source, 0), self._last_pass[node])
                    self._last_pass[source] = last

    def settle(self, node: Node, home: Strided) -> None:
        self._forget(node)
        self.homes[node] = home
        self._residents[home.buffer][node] = None

    def eviction(self, regions: Sequence[Strided]) -> Eviction:
        """The cheapest way to keep what later passes read of `regions`, which are in one buffer."""
        total = _FREE
        for node in self._residents[regions[0].buffer] if regions else ():
            if any(may_overlap(self.homes[node], region) for region in regions):
                if node in self._wanted:
                    return _IMPOSSIBLE
                total |= self._keep(node, regions)._replace(lost=[node])
        return total

    def evict(self, eviction: Eviction) -> None:
        """Call this once `eviction.saved` are stored."""
        for node in eviction.lost:
            if node not in eviction.saved:
                self._forget(node)
        for node, home in eviction.untouched.items():
            self.settle(node, home)

    def _forget(self, node: Node) -> None:
        if (home := self.homes.pop(node, None)) is not None:
            del self._residents[home.buffer][node]

    def _keep(self, node: Node, regions: Sequence[Strided]) -> Eviction:
        """Saves `node`, or the views and gathers through which it is read if they are less."""
        whole = Eviction(node.size, [node], {}, [])
        parts = _FREE
        for user in self._users[node]:
            if user in self.homes or self._last_pass[user] <= self.now:
                continue
            parts |= self._keep_read(user, regions)
            if parts.cost >= whole.cost:
                return whole
        return parts

    def _keep_read(self, read: Node, regions: Sequence[Strided]) -> Eviction:
        if read.kind is Kind.GATHER:
            if not self._is_computable(read):
                return _IMPOSSIBLE
        elif not only_moves(read):
            return _IMPOSSIBLE
        if read in self._pass_of:
            return Eviction(read.size, [read], {}, [])
        view = find_in_memory(read, self.homes)
        if view is not None and not any(may_overlap(view, region) for region in regions):
            return Eviction(0, [], {read: view}, [])
        return self._keep(read, regions)

    def _is_computable(self, node: Node) -> bool:
        """Whether it waits for no pass that is still to run."""
        pending, seen = [node], {node}
        while pending:
            node = pending.pop()
            if node in self.homes:
                continue
            if node.kind is Kind.PARAMETER or (
                node in self._pass_of
                and (self._pass_of[node] <= self.now or node.kind not in (Kind.MAP, Kind.GATHER))
            ):
                return False
            pending += (source for source in node.inputs if source not in seen)
            seen.update(node.inputs)
        return True


class Overwrites:
    """The nests of one pass, as they are added in order, and the bytes that they have changed."""

    def __init__(self) -> None:
        self._changed: dict[Buffer | None, tuple[int, int]] = {}

    def add(self, nests: Sequence[Nest]) -> bool:
        """Whether these nests all read what was there before the pass."""
        before = dict(self._changed)
        is_safe = True
        for nest in nests:
            is_safe = is_safe and self._reads_old_values(nest)
            if not changes_nothing(nest):
                self._record(nest)
        if not is_safe:  # Once their values are saved, none of them copies an element onto itself.
            self._changed = before
            for nest in nests:
                self._record(nest)
        return is_safe

    def _reads_old_values(self, nest: Nest) -> bool:
        for read in nest.read():
            low, high = read.span(nest.extents)
            changed = self._changed.get(read.buffer)
            if changed and low < changed[1] and changed[0] < high:
                return False
            for result, write in zip(nest.results, nest.written(), strict=True):
                in_step = read.is_at(write) and result.kind in (Effect.STORE, Effect.SCAN)
                if (
                    read.buffer is write.buffer
                    and not in_step
                    and may_overlap(read.region(nest.extents), write.region(nest.extents))
                ):
                    return False
        return True

    def _record(self, nest: Nest) -> None:
        for write in nest.written():
            low, high = write.span(nest.extents)
            old_low, old_high = self._changed.get(write.buffer, (low, high))
            self._changed[write.buffer] = least(low, old_low), most(high, old_high)


def changes_nothing(nest: Nest) -> bool:
    """Whether it copies each element onto itself."""
    return nest.is_copy and nest.operands[0].is_at(nest.operands[1])


def can_take_writes(array: Strided, updated_slots: Collection[int]) -> bool:
    """Whether it is the program's to change, and gives each element a place of its own."""
    storage = array.buffer.storage
    is_updated = storage is Storage.PARAMETER and array.buffer.place in updated_slots
    is_ours = is_updated or storage is Storage.TEMPORARY
    return is_ours and not overlaps_itself(array.shape, array.strides, array.dtype.itemsize)


def same_place(first: Strided | None, second: Strided) -> bool:
    return first is not None and (first.buffer, first.offset, *_long_strides(first)) == (
        second.buffer,
        second.offset,
        *_long_strides(second),
    )


def _long_strides(array: Strided) -> list[int]:
    return [stride for stride, n in zip(array.strides, array.shape, strict=True) if n > 1]


def may_overlap(first: Strided, second: Strided) -> bool:
    """Of two arrays in one buffer. They may also interleave, as two columns of a matrix do."""
    (low, high), (other_low, other_high) = (as_operand(x).span(x.shape) for x in (first, second))
    if high <= other_low or other_high <= low:
        return False
    periods = [abs(stride) for x in (first, second) for stride in _long_strides(x) if stride]
    for period in periods:
        (low, high), (other_low, other_high) = (_span_within(x, period) for x in (first, second))
        room = period - (other_high - other_low)
        if high - low <= room and high - low <= (other_low - low) % period <= room:
            return False
    return True


def _span_within(array: Strided, period: int) -> tuple[int, int]:
    """Without the axes that move by whole periods."""
    axes = zip(array.shape, array.strides, strict=True)
    return as_operand(array).span([n if n > 1 and stride % period else 1 for n, stride in axes])
