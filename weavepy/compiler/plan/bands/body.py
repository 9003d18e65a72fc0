"""Copies the work on wide nodes out of a graph, as a function of one matrix of the batch."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, MutableMapping

import numpy as np

from weavepy.compiler import graph as g
from weavepy.compiler.graph import IndexMap, Kind, Node, Shape, topological_order
from weavepy.compiler.graph.build import positions
from weavepy.compiler.graph.views import before_reshape, compact, compose, index_range, unit_move
from weavepy.compiler.plan.bands.frames import DEEPEST, Frame, Sink, Unfit
from weavepy.compiler.symbolic import may_be, table

_LARGEST_POSITION = 2**29
_MIRRORED = {
    "less": "greater",
    "less_equal": "greater_equal",
    "greater": "less",
    "greater_equal": "less_equal",
    "equal": "equal",
    "not_equal": "not_equal",
}


def apply(name: str, *operands: Node, dtype: np.dtype[np.generic] | None = None) -> Node:
    """An op that is computed once along each axis where it repeats."""
    return compact(g.elementwise(name, *operands, dtype=dtype))


class Body:
    """Indices are from the space (*batch, rows, columns) into nodes of the graph."""

    def __init__(
        self,
        space: Shape,
        frames: dict[Node, Frame],
        is_turned: bool,
        follows_a_sink: Callable[[Node], bool],
    ) -> None:
        self.batch, self.shape = space[:-2], space[-2:]
        self._frames, self._is_turned, self._follows_a_sink = frames, is_turned, follows_a_sink
        self.arguments: dict[Node, Node] = {}  # by parameter
        self.results: dict[Node, Node] = {}  # by sink
        # Comparisons of positions: each has this value wherever column - row exceeds this number.
        self.triangles: dict[Node, tuple[bool, int]] = {}
        self._copies: MutableMapping[Hashable, Node] = table()

    def add(self, sink: Sink) -> None:
        frame, node = self._frames[sink.wide], sink.node
        index = frame.index_map(sink.wide, self.batch, self._is_turned)
        wide, axis = self._copy(sink.wide, index), self._summed_side(sink)
        if node.kind is Kind.REDUCE:
            result = g.reduce(node.attr[0], wide, [axis])
            if len(sink.axes) == 1 and axis == 1:  # Later work in the band can read it.
                moves = (*index.moves[:-1], unit_move(node.ndim, None))
                self._copies[node, index._replace(moves=moves)] = g.broadcast_to(result, self.shape)
        else:
            wide = g.cast(wide, node.dtype)
            wide = wide if axis else g.transpose(wide, (1, 0))
            result = g.contract(wide, self._narrow_factor(sink, index, axis), 0, 1)
        self.results[node] = g.locate(result, node.line)

    def restore(self, sink: Sink, result: Node) -> Node:
        """The sink's value, from its result with the batch in front."""
        frame, node, wide = self._frames[sink.wide], sink.node, sink.wide
        kept = frame.sides[self._summed_side(sink) == self._is_turned]
        axes, is_product = [*frame.batch, kept], node.kind is Kind.CONTRACT
        widths = _free_extents(node, 1 - sink.position) if is_product else ()
        result = g.reshape(result, (*(wide.shape[axis] for axis in axes), *widths))
        summed = [at for at, axis in enumerate(axes) if axis in sink.axes]
        result = g.reduce("add" if is_product else node.attr[0], result, summed)
        places: list[int | None] = [axes.index(x) if x in axes else None for x in range(wide.ndim)]
        if is_product:
            batch, end = node.attr.batch, wide.ndim - node.attr.summed
            own, others = places[batch:end], list(range(len(axes), result.ndim))
            places[batch:] = [*others, *own] if sink.position else [*own, *others]
        moves = [unit_move(result.ndim, place) for place in places]
        return g.view(result, node.shape, (0,) * result.ndim, moves)

    def parameter(self, argument: Node) -> Node:
        """`argument` has two axes, after any that broadcast to the batch."""
        shape = argument.shape[-2:]
        parameter = g.parameter(len(self.arguments), shape, argument.dtype)
        self.arguments[parameter] = g.broadcast_to(argument, (*self.batch, *shape))
        return parameter

    def _summed_side(self, sink: Sink) -> int:
        """1 for the columns, which is also the answer for both."""
        return int(self._frames[sink.wide].sides[not self._is_turned] in sink.axes)

    def _narrow_factor(self, sink: Sink, index: IndexMap, axis: int) -> Node:
        """With its free axes as one, and then the summed side."""
        (batch, summed), factor = sink.node.attr, sink.node.inputs[1 - sink.position]
        widths, end = _free_extents(sink.node, 1 - sink.position), sink.wide.ndim - summed
        moves = [(*move[:batch], *(0,) * len(widths), *move[end:]) for move in index.moves]
        free = [unit_move(factor.ndim, batch + at) for at in range(len(widths))]
        shape, length = (*self.batch, *widths, self.shape[axis]), self.shape[axis]
        factor = _widened(factor, sink.node)
        seen = g.view(factor, shape, (0,) * factor.ndim, [*moves[:-2], *free, moves[axis - 2]])
        return self.parameter(g.reshape(seen, (*self.batch, math.prod(widths), length)))

    def _copy(self, node: Node, index: IndexMap, depth: int = 0) -> Node:
        """Of the shape of the matrix."""
        if node.kind is Kind.VIEW:
            node, index = node.inputs[0], compose(index, node.attr)
        if depth > DEEPEST:
            raise Unfit
        if (copy := self._copies.get((node, index))) is None:
            copy = self._computed(node, index, depth + 1) or self._read(node, index)
            copy = self._copies[node, index] = g.broadcast_to(g.locate(copy, node.line), self.shape)
        return copy

    def _computed(self, node: Node, index: IndexMap, depth: int) -> Node | None:
        """None for what is better made outside the bands, as all is that has only one side."""
        if node.size == 1 and all(map(_is_fixed, topological_order([node], _is_not_fixed))):
            return g.reshape(node, (1, 1))
        if not (all(map(any, index.moves[-2:])) or self._follows_a_sink(node)):
            return None
        if node.kind is Kind.MAP:
            if triangle := self._triangle(node, index):
                return triangle
            operands = [self._copy(source, index, depth) for source in node.inputs]
            return apply(node.attr, *operands, dtype=node.dtype)
        if node.kind is Kind.RESHAPE:
            source, inner = node.inputs[0], before_reshape(node, index)
            for axis, extent in enumerate(source.shape):
                low, high = index_range((*self.batch, *self.shape), inner, axis)
                if low < 0 or high >= extent:
                    return None
            return self._copy(source, inner, depth)
        if node.kind is Kind.IOTA:
            across = g.elementwise(
                "multiply", g.iota(self.shape[1]), g.constant(index.moves[-1][0], node.dtype)
            )
            down = self._read(node, index._replace(moves=(*index.moves[:-1], (0,))))
            return apply("add", down, self.parameter(g.expand_dims(across, [0])))
        return self._wide_product(node, index) if node in self._frames else None

    def _read(self, node: Node, index: IndexMap) -> Node:
        if node in self._frames:
            raise Unfit
        sides = (
            n if any(move) else 1 for n, move in zip(self.shape, index.moves[-2:], strict=True)
        )
        return self.parameter(g.view(node, (*self.batch, *sides), *index))

    def _wide_product(self, node: Node, index: IndexMap) -> Node:
        batch, end = node.attr.batch, node.inputs[0].ndim - 1
        factors: dict[int, Node] = {}
        for factor, own in zip(node.inputs, (slice(batch, end), slice(end, None)), strict=True):
            origin, *moves = ((*x[:batch], *x[own], 0) for x in (index.origin, *index.moves))
            if any(moves[-2]) == any(moves[-1]):
                raise Unfit
            side = int(any(moves[-1]))
            shape = (*self.batch, self.shape[side], factor.shape[-1])
            moves[-2:] = moves[side - 2], unit_move(factor.ndim, factor.ndim - 1)
            factors[side] = self.parameter(g.view(_widened(factor, node), shape, origin, moves))
        if len(factors) < 2:
            raise Unfit
        return g.contract(factors[0], factors[1], 0, 1)

    def _triangle(self, node: Node, index: IndexMap) -> Node | None:
        """A comparison of column - row with a number. In 32 bits, it takes half the vectors."""
        if node.attr not in _MIRRORED or not (gap := _affine(node, index)):
            return None
        start, *batch, down, across = gap
        if any(batch) or across not in (1, -1) or down != -across:
            return None
        name, limit = (node.attr, -start) if across == 1 else (_MIRRORED[node.attr], start)
        if not all(-_LARGEST_POSITION < n < _LARGEST_POSITION for n in (limit, *self.shape)):
            return None
        rows, columns = (positions(self.shape, axis) for axis in (0, 1))
        if may_be(limit):
            rows = g.elementwise("add", rows, g.constant(limit, rows.dtype))
        sides = (self.parameter(g.cast(x, np.int32)) for x in (columns, rows))
        mask = apply(name, *sides, dtype=node.dtype)
        beyond = name in ("greater", "greater_equal", "not_equal")
        self.triangles[mask] = beyond, limit - (name in ("less", "greater_equal"))
        return mask


def _widened(factor: Node, product: Node) -> Node:
    """Bands multiply in the dtype of their sums, whatever a factor is stored in."""
    if factor.dtype == product.dtype:
        return factor
    return g.broadcast_to(g.cast(compact(factor), product.dtype), factor.shape)


def _free_extents(product: Node, position: int) -> Shape:
    factor = product.inputs[position]
    return factor.shape[product.attr.batch : factor.ndim - product.attr.summed]


def _is_fixed(node: Node) -> bool:
    return node.kind in (Kind.CONSTANT, Kind.MAP, Kind.VIEW) and node.size == 1


def _is_not_fixed(node: Node) -> bool:
    return not _is_fixed(node)


def _affine(node: Node, index: IndexMap, depth: int = 0) -> list[int] | None:
    """A start, and a step for each axis of the space. A comparison counts as its difference."""
    if node.kind is Kind.VIEW:
        node, index = node.inputs[0], compose(index, node.attr)
    if node.kind is Kind.IOTA:
        return [index.origin[0], *(move[0] for move in index.moves)]
    is_difference = node.kind is Kind.MAP and node.attr in (*_MIRRORED, "subtract")
    is_wide_int = node.dtype.kind == "i" and node.dtype.itemsize >= 4
    if depth > 6 or not (is_wide_int or not depth):
        return None
    if node.kind is Kind.CONSTANT:
        number = node.attr.item()
        is_small = -_LARGEST_POSITION // 8 < number < _LARGEST_POSITION // 8
        return [number, *(0 for _ in index.moves)] if is_small else None
    if node.kind is not Kind.MAP or not (is_difference or node.attr in ("add", "cast")):
        return None
    first, *rest = (_affine(source, index, depth + 1) for source in node.inputs)
    for other in rest:
        if not (first and other):
            return None
        first = [a - b if is_difference else a + b for a, b in zip(first, other, strict=True)]
    return first
