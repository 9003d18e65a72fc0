"""The changes that make an array from its base: PLACE and SCATTER nodes, applied in order."""

from __future__ import annotations

from collections.abc import Collection, MutableMapping

from weavepy.compiler.graph import Box, IndexMap, Kind, Node, Shape
from weavepy.compiler.graph.views import one_side, unit_move
from weavepy.compiler.plan.indexing import Domain, NotAffine, through_place
from weavepy.compiler.symbolic import table
from weavepy.compiler.tuning import Tuning

MAX_GAPS = 8  # each is a kernel to compile


def changes_of(node: Node, stored: Collection[Node]) -> tuple[Node, list[Node]]:
    """A scatter or a whole run of writes to boxes, and the array that it starts from."""
    if node.kind is Kind.SCATTER:
        return node.inputs[0], [node]
    last_by_box: MutableMapping[tuple[Box, Shape], Node] = table()
    while node.kind is Kind.PLACE and not (last_by_box and node in stored):
        last_by_box.setdefault((node.attr, node.inputs[1].shape), node)
        node = node.inputs[0]
    return node, list(last_by_box.values())[::-1]


def inverse(change: Node, base: Node) -> Node:
    """The change that puts back what `base` had in those places."""
    _, value, *indices = change.inputs
    if change.kind is Kind.PLACE:
        return _copying(base, value.shape, change.attr)
    old = Node(Kind.GATHER, (base, *indices), value.shape, base.dtype)
    return Node(Kind.SCATTER, (change, old, *indices), base.shape, base.dtype, "set")


def gaps(base: Node, changes: list[Node], tuning: Tuning) -> list[Node]:
    """What the changes may leave of `base`, as changes. If that takes too many, all of it."""
    left = whole = [Domain.whole(base.shape)]
    for change in changes:
        if (
            change.kind is Kind.PLACE
            and set(change.attr.steps) == {1}
            and len(left) <= 4 * MAX_GAPS
        ):
            left = [part for gap in left for part in _outside(change, gap)]
    if len(left) > MAX_GAPS or (len(left) > 1 and base.size < tuning.inline_place_elements):
        left = whole
    return [_copying(base, gap.extents, Box(gap.index.origin, (1,) * base.ndim)) for gap in left]


def _outside(change: Node, domain: Domain) -> list[Domain]:
    try:
        side, _ = through_place(change, domain, domain.index)
    except NotAffine as failure:
        # The gaps beside the box come last, so that they can share its tiles.
        parts = sorted(
            failure.parts, key=lambda part: one_side(change, part.extents, part.index) is None
        )
        return [gap for part in parts for gap in _outside(change, part)]
    return [domain] if side is change.inputs[0] else []


def _copying(base: Node, shape: Shape, box: Box) -> Node:
    """Its view does not look through `base`, whose own inputs may be overwritten by now."""
    part = Node(Kind.VIEW, (base,), shape, base.dtype, box_index(shape, box))
    return Node(Kind.PLACE, (base, part), base.shape, base.dtype, box, base.line)


def box_index(shape: Shape, box: Box) -> IndexMap:
    steps = (step * (extent > 1) for step, extent in zip(box.steps, shape, strict=True))
    return IndexMap(box.starts, tuple(unit_move(len(shape), *move) for move in enumerate(steps)))
