"""Carries indices back through views, so that a few elements need no copy of the rest."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from weavepy.compiler import graph
from weavepy.compiler.graph import IndexMap, Kind, Node, Shape
from weavepy.compiler.graph.views import (
    before_reshape,
    compose,
    identity_map,
    index_range,
    unit_move,
)
from weavepy.compiler.ops import Term


class Coordinates(NamedTuple):
    """A gather or a scatter on the array under the views.

    That array is taken with its axes in the order `array_axes`, and the elements that are picked
    with theirs in the order `value_axes`. The axes that stay whole come last in both.
    """

    array_axes: list[int]
    value_axes: list[int]
    indices: list[Node]


@dataclass(frozen=True)
class _Affine:
    """An index into an array, as a function of `data` and then of the `walked` axes of `shape`."""

    shape: Shape
    data: list[Node]  # each of that shape
    walked: list[int]
    extents: Shape
    index: IndexMap

    def along(self, axis: int, extent: int) -> Node:
        origin, moves = self.index.origin[axis], [move[axis] for move in self.index.moves]
        steps = dict(zip(self.walked, moves[len(self.data) :], strict=True))
        counted = [(steps.get(k, 0),) for k in range(len(self.shape))]
        moved = [(Term(node), move) for node, move in zip(self.data, moves, strict=False) if move]
        terms = [term if move == 1 else term * move for term, move in moved]
        if not terms or any(steps.values()):
            terms.append(Term(graph.view(graph.iota(extent), self.shape, [origin], counted)))
        elif origin:
            terms.append(terms[0].like(origin))
        return sum(terms[1:], terms[0]).node

    def whole_axis(self, axis: int, extent: int) -> int | None:
        """The axis of `shape` that alone runs over all of this one, in order, if there is one."""
        movers = [number for number, move in enumerate(self.index.moves) if move[axis]]
        if len(movers) != 1 or movers[0] < len(self.data) or self.extents[movers[0]] != extent:
            return None
        is_plain = self.index.moves[movers[0]] == unit_move(len(self.index.origin), axis)
        return self.walked[movers[0] - len(self.data)] if is_plain else None


def carry_back(steps: Sequence[Node], indices: Sequence[Node]) -> Coordinates:
    """`steps` are views and reshapes, each of the one before. `indices` index the last one."""
    extents = steps[-1].shape
    front = indices[0].shape if indices else ()
    shape = front + extents[len(indices) :]
    trailing = range(len(front), len(shape))
    data = [graph.broadcast_to(graph.expand_dims(node, trailing), shape) for node in indices]
    at = _Affine(shape, data, list(trailing), extents, identity_map(extents))
    for step in reversed(steps):
        if step.kind is Kind.VIEW:
            at = replace(at, index=compose(at.index, step.attr))
        else:
            at = _before_reshape(step, at)
    source = steps[0].inputs[0].shape
    found = ((axis, at.whole_axis(axis, extent)) for axis, extent in enumerate(source))
    whole = {axis: own for axis, own in found if own is not None}
    indexed = [axis for axis in range(len(source)) if axis not in whole]
    kept = [axis for axis in range(len(shape)) if axis not in whole.values()]
    nodes = [
        graph.view(
            at.along(axis, source[axis]),
            tuple(shape[own] for own in kept),
            [0] * len(shape),
            [unit_move(len(shape), own) for own in kept],
        )
        for axis in indexed
    ]
    return Coordinates([*indexed, *whole], [*kept, *whole.values()], nodes)


def _before_reshape(step: Node, at: _Affine) -> _Affine:
    """Where one axis can carry into the next, the index is divided out at run time."""
    source, index = step.inputs[0].shape, before_reshape(step, at.index)
    reaches = (index_range(at.extents, index, axis) for axis in range(len(source)))
    if all(low >= 0 and high < n for (low, high), n in zip(reaches, source, strict=True)):
        return replace(at, index=index)
    in_line = Node(Kind.RESHAPE, (graph.iota(step.size),), step.shape, step.dtype)
    rest = Term(replace(at, index=before_reshape(in_line, at.index)).along(0, step.size))
    data = []
    for axis in range(len(source)):
        weight = math.prod(source[axis + 1 :])
        data.append((rest.apply("floor_divide", weight) if weight > 1 else rest).node)
        rest = rest.apply("remainder", weight)
    return _Affine(at.shape, data, [], source, identity_map(source))
