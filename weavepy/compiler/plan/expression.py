"""Flattens the nodes that a pass recomputes into a kernel body and its operands."""

from __future__ import annotations

from collections.abc import Mapping, MutableMapping
from typing import Any

import numpy as np

from weavepy.compiler.graph import IndexMap, Kind, Node
from weavepy.compiler.graph.views import compose, index_range, only_moves
from weavepy.compiler.kernels.body import GATHER, IMMEDIATE, INDEX, LOAD, Instruction
from weavepy.compiler.plan import indexing
from weavepy.compiler.plan.indexing import Domain, NotAffine
from weavepy.compiler.plan.memory import LiteralPool
from weavepy.compiler.plan.nest import Operand
from weavepy.compiler.program import Strided
from weavepy.compiler.symbolic import table, type_of, varies

# Other constants are loaded, so that one that follows the shape (a mean's count) makes no new code.
COMMON_CONSTANTS = (0, 1, -1, 2, 0.5, 2**63 - 1, np.inf, -np.inf)
# These get much cheaper when LLVM can see the second operand.
SPECIALISED_OPS = ("floor_divide", "remainder", "fmod", "left_shift", "right_shift", "power")
_LARGEST_SHORT_POWER = 4

Read = tuple[Node, IndexMap]


def find_in_memory(node: Node, homes: Mapping[Node, Strided]) -> Strided | None:
    """Where `node` already is, if it is stored or is only a view of what is."""
    if node in homes:
        return homes[node]
    if not only_moves(node):
        return None
    source = find_in_memory(node.inputs[0], homes)
    if source is None:
        return None
    if node.kind is Kind.MAP:
        return source._replace(dtype=node.dtype)
    if node.kind is Kind.VIEW:
        return indexing.viewed(source, node.shape, node.attr)
    return indexing.reshaped(source, node.shape)


def is_counter(node: Node) -> bool:
    """Whether it is an index that the loops alone decide."""
    return (node.inputs[0] if node.kind is Kind.VIEW else node).kind is Kind.IOTA


class Expression:
    """The body of one nest. Raises NotAffine where its loops do not fit a node."""

    def __init__(
        self, domain: Domain, homes: Mapping[Node, Strided], literals: LiteralPool
    ) -> None:
        self.domain = domain
        self._homes, self._literals = homes, literals
        self._body: dict[Instruction, int] = {}
        self._operands: MutableMapping[Operand, int] = table()
        self._values: MutableMapping[Read, int] = table()
        self.computed: list[Node] = []

    @property
    def body(self) -> tuple[Instruction, ...]:
        return tuple(self._body)

    @property
    def operands(self) -> tuple[Operand, ...]:
        return tuple(self._operands)

    def value(self, node: Node, index: IndexMap, dtype: np.dtype[Any] | None = None) -> int:
        """The instruction that holds `node` at `index`, cast to `dtype` if that is given."""
        wanted = self._resolve(node, index)
        stack = [wanted]
        sources_of: MutableMapping[Read, list[Read]] = table()
        while stack:
            read = stack[-1]
            if read in self._values:
                stack.pop()
            elif read in sources_of:
                self._values[read] = self._compute(*read, sources_of[read])
            else:
                sources_of[read] = self._sources(*read)
                stack.extend(
                    reversed([s for s in sources_of[read] if s[0].kind is not Kind.CONSTANT])
                )
        value = self._values[wanted]
        if dtype is None or dtype == node.dtype:
            return value
        return self._emit(Instruction("cast", (value,), dtype))

    def address(
        self, array: Strided, indices: tuple[Node, ...], index: IndexMap
    ) -> tuple[Operand, tuple[int, ...]]:
        """The operand and index instructions for a gather from `array`, or a scatter to it."""
        rank, count = indices[0].ndim, len(indices)
        trailing = array._replace(strides=array.strides[count:])
        operand = indexing.operand_at(trailing, _axes(index, slice(rank, None)))
        values: list[int] = []
        for axis, node in enumerate(indices):
            source, at = self._resolve(node, _axes(index, slice(rank)))
            stride, extent = array.strides[axis], array.shape[axis]
            if source.kind is Kind.IOTA and index_range(self.domain.extents, at, 0)[1] < extent:
                steps = zip(operand.strides, at.moves, strict=True)
                strides = tuple(own + move[0] * stride for own, move in steps)
                operand = operand._replace(
                    offset=operand.offset + at.origin[0] * stride, strides=strides
                )
            else:
                values.append(self.value(source, at))
                operand = operand._replace(indexed=(*operand.indexed, (stride, extent)))
        return operand, tuple(values)

    def _resolve(self, node: Node, index: IndexMap) -> Read:
        """Looks through everything that only moves data."""
        while node not in self._homes:
            if node.kind is Kind.VIEW:
                node, index = node.inputs[0], compose(index, node.attr)
            elif node.kind is Kind.PLACE:
                node, index = indexing.through_place(node, self.domain, index)
            elif node.kind is Kind.RESHAPE and find_in_memory(node, self._homes) is None:
                node, index = node.inputs[0], indexing.through_reshape(node, self.domain, index)
            elif (
                node.kind is Kind.MAP and node.attr == "cast" and node.dtype == node.inputs[0].dtype
            ):
                node = node.inputs[0]
            else:
                break
        return node, index

    def _sources(self, node: Node, index: IndexMap) -> list[Read]:
        if node.kind is not Kind.MAP or find_in_memory(node, self._homes) is not None:
            return []
        return [self._resolve(source, index) for source in node.inputs]

    def _compute(self, node: Node, index: IndexMap, sources: list[Read]) -> int:
        if node.kind is Kind.CONSTANT:
            return self._constant(node, visible=False)
        if (array := find_in_memory(node, self._homes)) is not None:
            return self._access(LOAD, indexing.operand_at(array, index))
        self.computed.append(node)
        if node.kind is Kind.IOTA:
            steps = tuple(move[0] for move in index.moves)
            return self._access(INDEX, Operand(None, index.origin[0], steps, node.dtype))
        if node.kind is Kind.GATHER:
            source = find_in_memory(node.inputs[0], self._homes)
            if source is None:
                raise NotAffine(node.inputs[0])
            operand, indices = self.address(source, node.inputs[1:], index)
            return self._access(GATHER if indices else LOAD, operand, indices)
        if node.kind is not Kind.MAP:
            raise NotAffine(node)
        args = tuple(
            self._constant(read[0], visible=position == 1 and node.attr in SPECIALISED_OPS)
            if read[0].kind is Kind.CONSTANT
            else self._values[read]
            for position, read in enumerate(sources)
        )
        return self._emit(Instruction(node.attr, args, node.dtype))

    def _constant(self, node: Node, visible: bool) -> int:
        number = node.attr.item()
        if varies(number):  # Only the code for a small power of a float rounds otherwise.
            visible = visible and type_of(number) is float and abs(number) <= _LARGEST_SHORT_POWER
        if visible or (not varies(number) and number in COMMON_CONSTANTS):
            return self._emit(Instruction(IMMEDIATE, (), node.dtype, node.attr.tobytes()))
        stored = self._literals.add_scalar(node.attr)
        still = (0,) * len(self.domain.extents)
        return self._access(LOAD, Operand(stored.buffer, stored.offset, still, node.dtype))

    def _access(self, op: str, operand: Operand, args: tuple[int, ...] = ()) -> int:
        number = self._operands.setdefault(operand, len(self._operands))
        return self._emit(Instruction(op, args, operand.dtype, number))

    def _emit(self, step: Instruction) -> int:
        return self._body.setdefault(step, len(self._body))


def _axes(index: IndexMap, axes: slice) -> IndexMap:
    return IndexMap(index.origin[axes], tuple(move[axes] for move in index.moves))
