"""Lowers clusters, in order, to nests over memory."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence

from weavepy.compiler.graph import Kind, Node
from weavepy.compiler.graph.strides import is_dense
from weavepy.compiler.kernels.spec import Effect, Result
from weavepy.compiler.plan import indexing
from weavepy.compiler.plan.changes import box_index, changes_of, gaps, inverse
from weavepy.compiler.plan.expression import find_in_memory, is_counter
from weavepy.compiler.plan.flatten import Piece, Request, flatten
from weavepy.compiler.plan.fusion import Cluster
from weavepy.compiler.plan.homes import Destinations, copy_of
from weavepy.compiler.plan.indexing import NotAffine, operand_at
from weavepy.compiler.plan.lowerings import LOWERINGS, Route
from weavepy.compiler.plan.memory import LiteralPool
from weavepy.compiler.plan.nest import Nest, Product, lines_of
from weavepy.compiler.plan.repeats import Pattern
from weavepy.compiler.plan.results import request_for, with_results
from weavepy.compiler.plan.schedule import Checkpoint
from weavepy.compiler.plan.vectorise import fastest_order, memory_order
from weavepy.compiler.plan.writes import (
    Eviction,
    Overwrites,
    Versions,
    can_take_writes,
    changes_nothing,
    holding,
    same_place,
)
from weavepy.compiler.program import Buffer, Guard, Step, Storage, Strided, Word
from weavepy.compiler.tuning import Tuning


class Lowering:
    """`homes` says where each node that has been computed lies, for as long as it is there."""

    def __init__(
        self,
        destinations: Destinations,
        clusters: list[Cluster],
        strides: Sequence[tuple[int, ...]],
        tuning: Tuning,
    ) -> None:
        self._tuning = tuning
        self.passes: list[Nest | Product | Checkpoint | Step] = []
        self.literals = LiteralPool()
        self._versions = Versions(destinations.wanted, clusters)
        self.homes = self._versions.homes
        self._destinations, self._strides = destinations, strides
        self._parameters: dict[int, Buffer] = {}
        self._reserved: dict[Node, Strided] = {}  # for what is written before its own pass
        self._orders: dict[object, list[int]] = {}
        self._checks = list(destinations.checks)
        self._undo: list[Nest] = []  # for the writes to arguments since the last guard
        self._read = {node: None for cluster in clusters for node in cluster.reads}
        self._results: dict[Node, list[Node]] = defaultdict(list)  # of each call of a band
        for node in (each.members[0] for each in clusters):
            if node.kind is Kind.RESULT:
                self._results[node.inputs[0]].append(node)
        for node in self._read:
            if node.kind is Kind.PARAMETER:
                self._versions.settle(node, self._parameter(node.attr, node))
            elif node.kind is Kind.LITERAL:
                self.homes[node] = self.literals.add(node.attr)
        for self._versions.now, cluster in enumerate(clusters):
            self._lower(cluster)
            self._raise_failed_checks()
        for slot, node in destinations.updates.items():
            if not same_place(self.homes[node], argument := self._parameter(slot, node)):
                self.passes += _stores(self._flatten_node(node), argument)

    def _parameter(self, slot: int, node: Node) -> Strided:
        """An argument's memory, as the home of `node`."""
        if slot not in self._parameters:
            nbytes = node.size * node.dtype.itemsize
            self._parameters[slot] = Buffer(Storage.PARAMETER, nbytes, slot)
        strides = (*self._strides[slot], node.dtype.itemsize)[: node.ndim]  # See `Kind.PARAMETER`.
        return holding(node, Strided(self._parameters[slot], 0, node.shape, strides, node.dtype))

    def _raise_failed_checks(self) -> None:
        """In the order in which the function made them."""
        while self._checks and self._checks[0].failed in self.homes:
            check = self._checks.pop(0)
            flag = self.homes[check.failed]
            word = Word(flag.offset, flag.buffer)
            guard = Guard(word, check.error, check.message, line=check.line, size=check.size)
            self.passes.append(Checkpoint(guard, self._undo))
            self._undo = []

    def _lower(self, cluster: Cluster) -> None:
        wanted = self._destinations.wanted
        stored = [node for node in cluster.members if node in wanted or node in self._read]
        first, route = stored[0], LOWERINGS[stored[0].kind]
        if route is Route.PRODUCT:
            self._contract(first)
        elif first.kind is Kind.CALL:
            self._call(first)
        elif first.kind is Kind.RESULT:
            self._versions.settle(first, self._reserved[first])
        elif route in (Route.BOX, Route.SCATTER):
            self._change(first)
        else:
            self._compute(
                stored, cluster.follows_product and len(stored) == 1 and first.kind is Kind.MAP
            )

    # Choosing memory

    def _allocate(self, node: Node, pieces: list[Piece], for_speed: bool = False) -> Strided:
        """A user gets the layout of the inputs, as from NumPy. A temporary can suit the lanes."""
        largest = max(pieces, key=lambda piece: piece.nest.size)
        for_speed = for_speed and node not in self._destinations.wanted
        order = largest.axis_order(self._fastest_order if for_speed else memory_order)
        return holding(node, self._destinations.allocate(node, order))

    def _fastest_order(self, nest: Nest) -> list[int]:
        if (key := Pattern([nest]).key) not in self._orders:
            self._orders[key] = fastest_order(nest)
        return self._orders[key]

    def _in_c_order(self, node: Node) -> Strided:
        return holding(node, self._destinations.allocate(node, range(node.ndim)))

    def _whole_argument(self, node: Node) -> Strided | None:
        """The argument that `node` is bound for, if overwriting it now beats a copy later."""
        slot = self._destinations.slots.get(node)
        if slot is None or self._checks:
            return None
        argument = self._parameter(slot, node)
        return argument if self._versions.eviction([argument]).cost < node.size else None

    def _make_room(self, eviction: Eviction) -> None:
        """Saves what later passes need, ahead of a write."""
        self._save(eviction.saved)
        self._versions.evict(eviction)

    def _save(self, nodes: Sequence[Node]) -> None:
        for node in dict.fromkeys(nodes):
            self._versions.settle(node, self._copy(node)[1])

    # Reading

    def _flatten(self, request: Request) -> list[Piece]:
        while True:
            try:
                return flatten(request, self.homes, self.literals, self._tuning)
            except NotAffine as failure:
                self._store(failure.node)

    def _flatten_node(self, node: Node) -> list[Piece]:
        return self._flatten(Request([(node, node.dtype)]))

    def _in_memory(self, node: Node) -> Strided:
        while (array := find_in_memory(node, self.homes)) is None:
            self._store(node)
        return array

    def _store(self, node: Node) -> None:
        """Puts in new memory a node that was going to be recomputed, or what it is a view of.

        It overwrites nothing, since the pass that asks may already hold addresses.
        """
        if node.kind is Kind.VIEW and node.size >= node.inputs[0].size:
            self._in_memory(node.inputs[0])
        elif node.kind is Kind.CONSTANT:
            self.homes[node] = self.literals.add_scalar(node.attr)
        elif node.kind is Kind.PLACE:
            self._change_a_copy(node, *changes_of(node, self.homes))
        elif node.kind is Kind.RESHAPE:
            home, source = self._in_c_order(node), node.inputs[0]
            before = indexing.reshaped(home, source.shape)
            assert before is not None
            nests = _stores(self._flatten_node(source), before)
            self.passes += nests
            self._versions.settle(node, home)
        else:
            self._save([node])

    def _copy(self, node: Node) -> tuple[Node, Strided]:
        """Stores `node` in a temporary, as a new node that nothing else reads."""
        pieces = self._flatten_node(node)
        copy = copy_of(node)
        home = self._allocate(copy, pieces)
        self.passes += _stores(pieces, home)
        return copy, home

    # Writing

    def _compute(self, nodes: list[Node], is_epilogue: bool) -> None:
        """Maps and reductions over one space, or a scan. A product can store in any order."""
        pieces = self._flatten(request_for(nodes))
        claimed = {home.buffer: (n, home) for n in nodes if (home := self._whole_argument(n))}
        arguments = dict(claimed.values())
        homes = {
            node: arguments.get(node)
            or (
                self._in_c_order(node)
                if is_epilogue
                else self._allocate(node, pieces, for_speed=True)
            )
            for node in nodes
        }
        nests = [nest for piece in pieces for nest in with_results(piece, nodes, homes)]
        if arguments and not Overwrites().add(nests):
            arguments, homes = {}, {node: self._allocate(node, pieces) for node in nodes}
            nests = [nest for piece in pieces for nest in with_results(piece, nodes, homes)]
        for argument in arguments.values():
            self._make_room(self._versions.eviction([argument]))
        self.passes += (nest for nest in nests if not changes_nothing(nest))
        for node, home in homes.items():
            self._versions.settle(node, home)

    def _change(self, node: Node) -> None:
        """A scatter or a run of writes to boxes: in place if that pays, and else in a copy."""
        base, changes = changes_of(node, self.homes)
        destinations = self._destinations
        here, slot = find_in_memory(base, self.homes), destinations.slots.get(node)
        if output := destinations.heirs.get(node):
            if output not in self._reserved:
                self._reserved[output] = self._in_c_order(output)
            if not same_place(here, home := self._reserved[output]):
                changes = gaps(base, changes, self._tuning) + changes
            is_done = self._overwrite(home, base, changes, math.inf)
            assert is_done
            return
        argument = None if slot is None else self._parameter(slot, node)
        # What each home saves copying: the rest of the base now, and the whole array later.
        rest = max(node.size - sum(x.inputs[1].size for x in changes if x.kind is Kind.PLACE), 0)
        if argument and same_place(here, argument):
            is_done = self._overwrite(argument, base, changes, rest + node.size)
        elif argument and not self._checks:
            is_done = self._overwrite(
                argument, base, gaps(base, changes, self._tuning) + changes, node.size
            )
        else:
            is_done = False
        if (
            not is_done
            and here
            and node not in destinations.wanted
            and not same_place(argument, here)
        ):
            is_free = can_take_writes(here, destinations.updates)
            is_done = is_free and self._overwrite(here, base, changes, rest)
        if not is_done:
            self._change_a_copy(node, base, changes)

    def _overwrite(self, home: Strided, base: Node, changes: list[Node], gain: float) -> bool:
        """Makes the changes in `home`, unless that takes saving `gain` elements or more."""
        overwrites, regions, is_safe = Overwrites(), [], True
        nests = [self._nests(change, _target(change, home)) for change in changes]
        endangered: list[Node] = []  # what reads an element after it has changed
        for change, own in zip(changes, nests, strict=True):
            if not overwrites.add(own):
                is_safe = False
                endangered += (x for x in change.inputs[1:] if self._reads(x, home.buffer))
            elif all(map(changes_nothing, own)):
                continue
            regions.append(_target(change, home))
        eviction = self._versions.eviction(regions)
        can_fail = bool(self._checks) and home.buffer.storage is Storage.PARAMETER
        inverses = [inverse(change, base) for change in changes if can_fail]
        cost = eviction.cost + sum(node.size for node in endangered)
        cost += sum(each.inputs[1].size for each in inverses)
        if cost and cost >= gain:
            return False
        self._undo[:0] = [
            nest for x in inverses for nest in self._nests(self._saved(x), _target(x, home, base))
        ]
        if not is_safe:  # Even if nothing is endangered now: a later change may have stored it.
            self._save(endangered)
            nests = [self._nests(change, _target(change, home)) for change in changes]
            eviction = self._versions.eviction(regions)
        self._make_room(eviction)
        self.passes += (nest for own in nests for nest in own if not changes_nothing(nest))
        self._versions.settle(changes[-1], holding(changes[-1], home))
        return True

    def _change_a_copy(self, node: Node, base: Node, changes: list[Node]) -> None:
        changes = gaps(base, changes, self._tuning) + changes
        if node.kind is Kind.SCATTER:
            home = self._in_c_order(node)
            nests = [nest for x in changes for nest in self._nests(x, _target(x, home))]
        else:
            flattened = [self._flatten_node(change.inputs[1]) for change in changes]
            home = self._allocate(node, [piece for pieces in flattened for piece in pieces])
            pairs = zip(flattened, changes, strict=True)
            nests = [n for pieces, change in pairs for n in _stores(pieces, _target(change, home))]
        self.passes += nests
        self._versions.settle(node, home)

    def _nests(self, change: Node, target: Strided) -> list[Nest]:
        _, value, *indices = change.inputs
        if change.kind is Kind.PLACE:
            return _stores(self._flatten_node(value), target)
        request = Request([(value, target.dtype)], Effect.SCATTER, (), (target, tuple(indices)))
        (piece,) = self._flatten(request)
        assert piece.scatter is not None
        result = Result(Effect.SCATTER, piece.values[0], 0, change.attr, piece.scatter[1])
        return [piece.nest.writing(result, piece.scatter[0])]

    def _reads(self, node: Node, buffer: Buffer) -> bool:
        pieces = self._flatten_node(node)
        return any(read.buffer is buffer for piece in pieces for read in piece.nest.read())

    def _saved(self, change: Node) -> Node:
        """The same change, from copies that stay as they are whatever is written later."""

        def kept(node: Node) -> Node:
            if is_counter(node):
                return node
            if node.kind is Kind.VIEW and node.size > node.inputs[0].size:
                return node.with_inputs(kept(node.inputs[0]))
            copy, self.homes[copy] = self._copy(node)
            return copy

        return change.with_inputs(change.inputs[0], *map(kept, change.inputs[1:]))

    def _call(self, node: Node) -> None:
        # Here, so that a first call without bands does not wait for their code to load.
        from weavepy.compiler.plan.bands.steps import BandPlan

        arguments = [self._in_memory(source) for source in node.inputs]
        self._reserved |= {result: self._in_c_order(result) for result in self._results[node]}
        results = {result.attr: self._reserved[result] for result in self._results[node]}
        self.passes += BandPlan(node.attr, arguments, results, self.literals, self._tuning).steps()

    def _contract(self, node: Node) -> None:
        left, right = (self._in_memory(source) for source in node.inputs)
        home = self._whole_argument(node)
        is_fit = home and is_dense(home.shape, home.strides, home.dtype.itemsize)
        if home is None or home.buffer in (left.buffer, right.buffer) or not is_fit:
            home = self._in_c_order(node)
        else:
            self._make_room(self._versions.eviction([home]))
        self.passes.append(Product(node.attr, left, right, home, lines=lines_of([node])))
        self._versions.settle(node, home)


def _target(change: Node, home: Strided, result: Node | None = None) -> Strided:
    """The part of `home` that a change may write to. An undoing names the `result` it restores."""
    previous, value = change.inputs[:2]
    if change.kind is Kind.SCATTER:
        return holding(result or change, home, previous)
    index = box_index(value.shape, change.attr)
    return indexing.viewed(holding(result or change, home), value.shape, index)


def _stores(pieces: list[Piece], target: Strided) -> list[Nest]:
    return [
        piece.nest.writing(
            Result(Effect.STORE, piece.values[0], 0), operand_at(target, piece.domain.index)
        )
        for piece in pieces
    ]
