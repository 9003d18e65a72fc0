"""Slice assignments and scatters in one form: the changes that make an array from its base."""

from __future__ import annotations

from collections.abc import Collection
from typing import NamedTuple

from weavepy.compiler.graph import Box, IndexMap, Kind, Node, Shape
from weavepy.compiler.graph.views import unit_move
from weavepy.compiler.plan import indexing
from weavepy.compiler.plan.tuning import Tuning

MAX_GAPS = 8


class Change(NamedTuple):
    """Puts `value` in a box, or combines it into the elements at `indices`."""

    result: Node  # the array once this is done
    value: Node
    box: Box | None = None
    indices: tuple[Node, ...] = ()
    combiner: str = "set"
    previous: Node | None = None  # what a scatter changes

    @property
    def inputs(self) -> tuple[Node, ...]:
        return self.value, *self.indices

    def box_index(self) -> IndexMap:
        assert self.box is not None
        return _box_index(self.value.shape, self.box)

    def inverse(self, base: Node) -> Change:
        """The change that puts back what `base` had in these places."""
        shape, dtype = self.value.shape, base.dtype
        if self.box is not None:
            return Change(base, Node(Kind.VIEW, (base,), shape, dtype, self.box_index()), self.box)
        old = Node(Kind.GATHER, (base, *self.indices), shape, dtype)
        return Change(base, old, None, self.indices, "set", self.result)


def changes_of(node: Node, stored: Collection[Node]) -> tuple[Node, list[Change]]:
    """A scatter or a whole run of writes to boxes, and the array that it starts from."""
    if node.kind is Kind.SCATTER:
        base, values, *indices = node.inputs
        return base, [Change(node, values, None, tuple(indices), node.attr, base)]
    last_by_box: dict[tuple[Box, Shape], Change] = {}
    while node.kind is Kind.PLACE and not (last_by_box and node in stored):
        value = node.inputs[1]
        last_by_box.setdefault((node.attr, value.shape), Change(node, value, node.attr))
        node = node.inputs[0]
    return node, list(reversed(last_by_box.values()))


def gaps(base: Node, changes: list[Change], tuning: Tuning) -> list[Change]:
    """The parts of `base` that the changes may leave, as changes of their own.

    Their views do not look through `base`, whose own inputs may be overwritten by now.
    """
    boxes = [
        (box.starts, tuple(start + n for start, n in zip(box.starts, value.shape, strict=True)))
        for _, value, box, *_ in changes
        if box is not None and set(box.steps) == {1}
    ]
    most = MAX_GAPS if base.size >= tuning.inline_place_elements else 1
    parts = []
    for starts, stops in indexing.uncovered(base.shape, boxes, most):
        shape = tuple(stop - start for start, stop in zip(starts, stops, strict=True))
        box = Box(starts, (1,) * base.ndim)
        part = Node(Kind.VIEW, (base,), shape, base.dtype, _box_index(shape, box))
        parts.append(Change(base, part, box))
    return parts


def _box_index(shape: Shape, box: Box) -> IndexMap:
    steps = (step * (extent > 1) for step, extent in zip(box.steps, shape, strict=True))
    return IndexMap(box.starts, tuple(unit_move(len(shape), *move) for move in enumerate(steps)))
