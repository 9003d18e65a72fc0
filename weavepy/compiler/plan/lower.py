"""Lowers clusters, in order, to nests over memory."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from weavepy.compiler import graph as g
from weavepy.compiler.graph import Node, Op
from weavepy.compiler.graph.views import unit_move
from weavepy.compiler.kernels.body import LOAD, Epilogue
from weavepy.compiler.kernels.spec import Kind, Result
from weavepy.compiler.plan import indexing
from weavepy.compiler.plan.epilogue import match_epilogue
from weavepy.compiler.plan.expression import find_in_memory
from weavepy.compiler.plan.flatten import Piece, Request, flatten
from weavepy.compiler.plan.fusion import INLINE_PLACE_ELEMENTS, Cluster
from weavepy.compiler.plan.homes import Destinations, is_dense, overwrites_own_input
from weavepy.compiler.plan.indexing import NotAffine, operand_at
from weavepy.compiler.plan.memory import LiteralPool
from weavepy.compiler.plan.nest import Nest, as_operand, temporary, transfer
from weavepy.compiler.plan.vectorise import fastest_order, memory_order
from weavepy.compiler.program import Buffer, Guard, Step, Storage, Strided, Word

# How many boxes a pass may be cut into before a copy of what it reads is cheaper.
MAX_PIECES = 32
MAX_PIECES_WHEN_SMALL = 4
MAX_GAPS = 8


class Lowering:
    """`homes` says where each node that has been computed lies."""

    def __init__(
        self,
        destinations: Destinations,
        clusters: list[Cluster],
        strides: Sequence[tuple[int, ...]],
    ) -> None:
        self.passes: list[Nest | Step | Guard] = []
        self.literals = LiteralPool()
        self.homes: dict[Node, Strided] = {}
        self._destinations, self._strides = destinations, strides
        self._parameters: dict[int, Strided] = {}
        self._slots = {node: slot for slot, node in destinations.updates.items()}
        self._checks = list(destinations.checks)
        self._last_read = {node: at for at, each in enumerate(clusters) for node in each.reads}
        self._last_slot_read: dict[int, int] = {}
        for node, at in self._last_read.items():
            if node.op is Op.PARAMETER:
                self.homes[node] = self._parameter(node.attr, node)
                self._last_slot_read[node.attr] = at
            elif node.op is Op.LITERAL:
                self.homes[node] = self.literals.add(node.attr)
        for self._now, cluster in enumerate(clusters):
            self._lower(cluster)
            self._raise_failed_checks()
        for slot, node in destinations.updates.items():
            self.passes += self._write(self._flatten_node(node), self._parameter(slot, node))

    def _parameter(self, slot: int, node: Node) -> Strided:
        if slot not in self._parameters:
            buffer = Buffer(Storage.PARAMETER, node.size * node.dtype.itemsize, slot)
            self._parameters[slot] = Strided(buffer, 0, node.shape, self._strides[slot], node.dtype)
        return self._parameters[slot]

    def _raise_failed_checks(self) -> None:
        """In the order in which the function made them."""
        while self._checks and self._checks[0].failed in self.homes:
            failed, error, message = self._checks.pop(0)
            flag = self.homes[failed]
            self.passes.append(Guard(Word(flag.offset, flag.buffer), error, message))

    def _lower(self, cluster: Cluster) -> None:
        wanted = self._destinations.wanted
        stored = [node for node in cluster.members if node in wanted or node in self._last_read]
        first = stored[0]
        if first.op is Op.CONTRACT:
            self._contract_alone(first, cluster)
        elif first.op is Op.PLACE:
            self._place(first, is_cluster=True)
        elif first.op is Op.SCATTER:
            self._scatter(first)
        elif not (cluster.product and len(stored) == 1 and self._fuse_into(cluster.product, first)):
            self._compute(stored)

    # Choosing memory

    def _updated_argument(self, node: Node) -> Strided | None:
        """The argument that `node` updates, if nothing later needs the old value or can fail."""
        slot = self._slots.get(node)
        if slot is None or self._checks or self._last_slot_read.get(slot, -1) > self._now:
            return None
        return self._parameter(slot, node)

    def _reusable(self, node: Node, base: Node) -> Strided | None:
        """Memory in which `node` can be made by changing `base`, with no copy of the rest."""
        if argument := self._updated_argument(node):
            return argument
        is_free = self._last_read.get(base) == self._now and base not in self._destinations.wanted
        if is_free and base.inputs and not self._destinations.is_output(node):
            return self.homes.get(base)
        return None

    def _allocate(self, node: Node, pieces: list[Piece], for_speed: bool = False) -> Strided:
        """A user gets the layout of the inputs, as from NumPy. A temporary can suit the lanes."""
        largest = max(pieces, key=lambda piece: piece.nest.size)
        for_speed = for_speed and node not in self._destinations.wanted
        order = largest.axis_order(fastest_order if for_speed else memory_order)
        return self._destinations.allocate(node, order)

    # Reading

    def _flatten(self, request: Request) -> list[Piece]:
        most = (
            MAX_PIECES
            if math.prod(request.shape) >= INLINE_PLACE_ELEMENTS
            else MAX_PIECES_WHEN_SMALL
        )
        if request.kind in (Kind.SCAN, Kind.SCATTER):
            most = 1
        while True:
            try:
                return flatten(request, self.homes, self.literals, most)
            except NotAffine as failure:
                self._store(failure.node)

    def _flatten_node(self, node: Node) -> list[Piece]:
        return self._flatten(Request([(node, node.dtype)]))

    def _in_memory(self, node: Node) -> Strided:
        while (array := find_in_memory(node, self.homes)) is None:
            self._store(node)
        return array

    def _store(self, node: Node) -> None:
        """Puts in memory a node that was going to be recomputed, or what it is a view of."""
        if node.op is Op.VIEW and node.size >= node.inputs[0].size:
            self._in_memory(node.inputs[0])
        elif node.op is Op.CONSTANT:
            self.homes[node] = self.literals.add(np.asarray(node.attr))
        elif node.op is Op.CONTRACT:
            self.homes[node] = self._contract(node, self._in_c_order(node), None)
        elif node.op is Op.PLACE:
            self._place(node, is_cluster=False)
        elif node.op is Op.RESHAPE:
            home, source = self._in_c_order(node), node.inputs[0]
            before = indexing.reshaped(home, source.shape)
            assert before is not None
            nests = self._write(self._flatten_node(source), before)
            self.passes += nests
            self.homes[node] = home
        else:
            self.homes[node] = self.homes[self._snapshot(node)]

    def _snapshot(self, node: Node) -> Node:
        """A node that holds the present value of `node` in a temporary of its own."""
        pieces = self._flatten_node(node)
        copy = Node(Op.MAP, (node,), node.shape, node.dtype, "cast")
        self.homes[copy] = self._allocate(copy, pieces)
        self.passes += self._write(pieces, self.homes[copy])
        return copy

    def _in_c_order(self, node: Node) -> Strided:
        return self._destinations.allocate(node, range(node.ndim))

    # Writing

    def _write(self, pieces: list[Piece], target: Strided) -> list[Nest]:
        """Leaves out what would copy an element onto itself."""
        nests = []
        for piece in pieces:
            nest, operand = piece.nest, operand_at(target, piece.domain.index)
            if [step.op for step in nest.body] != [LOAD] or nest.operands != (operand,):
                nests.append(nest.writing(Result(Kind.STORE, piece.values[0], 0), operand))
        return nests

    def _compute(self, nodes: list[Node]) -> None:
        """Maps and reductions over one space, or a scan."""
        pieces = self._flatten(_request(nodes))
        homes = {node: home for node in nodes if (home := self._updated_argument(node))}
        homes |= {n: self._allocate(n, pieces, for_speed=True) for n in nodes if n not in homes}
        nests = [nest for piece in pieces for nest in _with_results(piece, nodes, homes)]
        if overwrites_own_input(nests):
            homes = {node: self._allocate(node, pieces) for node in nodes}
            nests = [nest for piece in pieces for nest in _with_results(piece, nodes, homes)]
        self.passes += nests
        self.homes |= homes

    def _place(self, node: Node, is_cluster: bool) -> None:
        """A whole run of writes to one array: what they leave of the base, then each in turn."""
        writes: list[tuple[Node, g.Box]] = []
        base = node
        while base.op is Op.PLACE and base not in self.homes:
            writes.append((base.inputs[1], base.attr))
            base = base.inputs[0]
        writes.reverse()
        home = self._reusable(node, base) if is_cluster else None
        if home is None or self.homes.get(base) != home:
            writes[:0] = _gaps(base, [write for write in writes if set(write[1].steps) == {1}])

        def nests(protect: Callable[[Node], Node]) -> list[Nest]:
            nonlocal home
            flattened = [self._flatten_node(protect(value)) for value, _ in writes]
            home = home or self._allocate(node, [piece for each in flattened for piece in each])
            return [
                nest
                for pieces, (value, box) in zip(flattened, writes, strict=True)
                for nest in self._write(pieces, _inside(home, value.shape, box))
            ]

        self._change_in_place(nests)
        assert home is not None
        self.homes[node] = home

    def _scatter(self, node: Node) -> None:
        base, values, *indices = node.inputs
        home = self._reusable(node, base) or self._in_c_order(node)

        def nests(protect: Callable[[Node], Node]) -> list[Nest]:
            start = base if self.homes.get(base) == home else protect(base)
            copying = self._write(self._flatten_node(start), home)
            target = home, tuple(protect(index) for index in indices)
            (piece,) = self._flatten(
                Request([(protect(values), node.dtype)], Kind.SCATTER, (), target)
            )
            assert piece.scatter is not None
            result = Result(Kind.SCATTER, piece.values[0], 0, node.attr, piece.scatter[1])
            return [*copying, piece.nest.writing(result, piece.scatter[0])]

        self._change_in_place(nests)
        self.homes[node] = home

    def _change_in_place(self, make: Callable[[Callable[[Node], Node]], list[Nest]]) -> None:
        """Tries the values as they are, and else with those that read the target set aside."""
        nests = make(lambda node: node)
        if overwrites_own_input(nests):
            targets = {operand.buffer for nest in nests for operand in nest.written()}

            def protect(node: Node) -> Node:
                pieces = self._flatten_node(node)
                reads = {operand.buffer for piece in pieces for operand in piece.nest.read()}
                return self._snapshot(node) if reads & targets else node

            nests = make(protect)
        self.passes += nests

    # Contractions

    def _contract_alone(self, node: Node, cluster: Cluster) -> None:
        home = self._updated_argument(node)
        read = {self.homes[source].buffer for source in cluster.reads}
        if home is None or home.buffer in read or not is_dense(home):
            home = self._in_c_order(node)
        self.homes[node] = self._contract(node, home, None)

    def _fuse_into(self, product: Node, result: Node) -> bool:
        match = match_epilogue(product, result, self.homes, self.literals)
        if match is not None:
            home = self._in_c_order(result)
            self._contract(product, match.target(home), match.epilogue())
            self.homes[result] = home
        return match is not None

    def _contract(self, node: Node, out: Strided, epilogue: Epilogue | None) -> Strided:
        # Here, so that a first call without products does not wait for their code to load.
        from weavepy.compiler.contract.plan import plan_contraction

        left, right = (self._in_memory(source) for source in node.inputs)
        self.passes += plan_contraction(node.attr, left, right, out, epilogue, self.literals.add)
        return out


def _request(nodes: list[Node]) -> Request:
    values: list[tuple[Node, np.dtype[Any]]] = []
    kind, axes = Kind.STORE, ()
    for node in nodes:
        if node.op is Op.REDUCE:
            kind, axes = Kind.REDUCE, node.attr[1]
        elif node.op is Op.SCAN:
            kind, axes = Kind.SCAN, node.attr[1:]
        combines = node.op in (Op.REDUCE, Op.SCAN)
        values.append((node.inputs[0], _term_dtype(node)) if combines else (node, node.dtype))
    return Request(values, kind, axes)


def _term_dtype(node: Node) -> np.dtype[Any]:
    """What a reduction or scan combines. Only a reduction's sum has blocks to keep it accurate."""
    combiner = node.attr[0]
    if node.dtype.kind == "b":
        return np.dtype(np.uint8)
    if node.dtype.kind != "f":
        return node.dtype
    if combiner == "multiply" or (combiner == "add" and node.op is Op.SCAN):
        return np.dtype(np.float64)
    return np.promote_types(node.dtype, np.float32)


def _with_results(piece: Piece, nodes: list[Node], homes: dict[Node, Strided]) -> list[Nest]:
    """The piece's nest, and for a later piece of a reduction the nests that merge its part in."""
    nest, merges = piece.nest, []
    kept = [loop for loop, serial in enumerate(nest.serial) if not serial]
    for node, value in zip(nodes, piece.values, strict=True):
        home, result = homes[node], Result(Kind.STORE, value, 0)
        if node.op in (Op.REDUCE, Op.SCAN):
            result = Result(nest.kind, value, 0, _combiner(node))
            strides = tuple(s * (n > 1) for s, n in zip(home.strides, home.shape, strict=True))
            home = home._replace(strides=strides)
        target = operand_at(home, piece.domain.index)
        if node.op is Op.REDUCE and not piece.is_first:
            part = as_operand(temporary(nest.extents, kept, node.dtype))
            merge = transfer(nest.extents, [False] * len(nest.extents), [("", part, target)])
            merges.append(merge.accumulating(result.combiner).with_loops([[n] for n in kept]))
            target = part
        nest = nest.writing(result, target)
    return [nest, *merges]


def _combiner(node: Node) -> str:
    name: str = node.attr[0]
    if node.dtype.kind == "b":
        return {"add": "maximum", "multiply": "minimum"}.get(name, name)
    return name


def _gaps(base: Node, writes: list[tuple[Node, g.Box]]) -> list[tuple[Node, g.Box]]:
    """The parts of `base` that unit-step writes leave, as writes of their own."""
    boxes = [
        (box.starts, tuple(start + n for start, n in zip(box.starts, value.shape, strict=True)))
        for value, box in writes
    ]
    most = MAX_GAPS if base.size >= INLINE_PLACE_ELEMENTS else 1
    gaps = []
    for starts, stops in indexing.uncovered(base.shape, boxes, most):
        shape = tuple(stop - start for start, stop in zip(starts, stops, strict=True))
        gaps.append((g.strided_slice(base, starts, shape), g.Box(starts, (1,) * base.ndim)))
    return gaps


def _inside(home: Strided, shape: g.Shape, box: g.Box) -> Strided:
    moves = tuple(unit_move(len(shape), axis, step) for axis, step in enumerate(box.steps))
    return indexing.viewed(home, shape, g.IndexMap(box.starts, moves))
