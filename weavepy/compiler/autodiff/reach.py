"""Which elements of each node the result depends on.

The others have a zero cotangent, and zero times an infinite or NaN slope is NaN, so their part must
be dropped rather than computed. The cotangent's value cannot say which they are: that of `sqrt(x)`
in `sqrt(x) ** 2` is also zero at 0, where dropping it would give a slope of 0 rather than 1.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Container

from weavepy.compiler.autodiff.masks import Mask, Masks, combined, pull_mask
from weavepy.compiler.autodiff.rules import derivative
from weavepy.compiler.autodiff.views import Inset
from weavepy.compiler.graph import Kind, Node
from weavepy.compiler.ops import Formula, Term, op_of


class Reach:
    """Applies the rules of the `active` nodes, each after those of all that use it."""

    def __init__(self, active: dict[Node, None], watched: Container[Node] = ()) -> None:
        self._active = active
        # A selection can hide any value. A zero weight hides only finite ones, so it matters only
        # at poles, and it is not worth a reduction at each broadcast.
        self._selected = Masks(active, lambda x: _multiplies(x) or x in watched)
        self._weighted = Masks(active, lambda x: _has_pole(x) or x in watched, _broadcasts)
        # The nodes whose cotangent has come through a pole, and so may be infinite.
        self._steep: set[Node] = set()

    def include(self, node: Node) -> None:
        """All elements count, as they must for an argument of a custom rule."""
        self._selected.add(node, None)
        self._weighted.add(node, None)

    def counted(self, node: Node) -> Mask:
        """For a source that is `watched`, once all its uses have been passed."""
        return combined("logical_and", self._selected.total(node), self._weighted.total(node))

    def pull_back(self, node: Node, g: Node) -> list[Node | Inset | None]:
        """The cotangent of each input."""
        selected, weighted = self._selected.total(node), self._weighted.total(node)
        if node in self._steep or _has_pole(node):
            self._steep.update(node.inputs)
        return [
            self._part(node, g, position, selected, weighted) if source in self._active else None
            for position, source in enumerate(node.inputs)
        ]

    def _part(
        self, node: Node, g: Node, position: int, selected: Mask, weighted: Mask
    ) -> Node | Inset | None:
        source = node.inputs[position]
        part = derivative(self._cleaned(node, position, selected), g, position)
        if part is None:
            return None
        weight = self._weight(node, position)
        near_pole = self._weighted.wants(source)
        if self._selected.wants(source) or _multiplies(node):
            selected = pull_mask(node, position, selected, near_pole)
            self._selected.add(source, selected)
        if near_pole:
            mask = weighted and pull_mask(node, position, weighted, near_pole)
            self._weighted.add(source, combined("logical_and", mask, weight))
        if isinstance(part, Inset):
            return part
        if weighted is not None and _has_pole(node):
            part = _without_nans(part, weighted)
        if weight is not None and node in self._steep:
            part = _without_nans(part, weight)
        if selected is not None and _multiplies(node) and not _is_scaled(node, position):
            part = Term(part).where(Term(selected)).node
        return part

    def _cleaned(self, node: Node, position: int, mask: Mask) -> Node:
        """For a rule that mixes elements: the node with those that do not count made harmless."""
        if mask is None or not (
            node.kind is Kind.CONTRACT or (node.kind is Kind.SCAN and _multiplies(node))
        ):
            return node
        other, harmless = (1 - position, 0) if node.kind is Kind.CONTRACT else (0, 1)
        inputs = list(node.inputs)
        if counts := pull_mask(node, other, mask, self._weighted.wants(inputs[other])):
            inputs[other] = Term(inputs[other]).where(Term(counts), harmless).node
        return dataclasses.replace(node, inputs=tuple(inputs))

    def _weight(self, node: Node, position: int) -> Mask:
        """Where the factor of this operand is not zero, if no source can change it."""
        if node.kind is not Kind.MAP or (node.attr, position) not in _WEIGHTED:
            return None
        factor = Term(node.inputs[1 - position])
        if factor.node in self._active or factor.number:
            return None
        return factor.test("not_equal", 0).node


_WEIGHTED = (("multiply", 0), ("multiply", 1), ("divide", 1))
_SCALED = (("multiply", 0), ("multiply", 1), ("divide", 0))


def _multiplies(node: Node) -> bool:
    """Whether its rule multiplies the cotangent by something that may not be finite."""
    if node.kind is Kind.MAP:
        entry = op_of(node)
        return not (entry.selects or entry.linear)
    if node.kind in (Kind.REDUCE, Kind.SCAN, Kind.SCATTER):
        return "multiply" in (node.attr, node.attr[0])
    return node.kind is Kind.CONTRACT or isinstance(node.attr, Formula)


def _is_scaled(node: Node, position: int) -> bool:
    """Whether that something is an ordinary constant after all."""
    if node.kind is not Kind.MAP or (node.attr, position) not in _SCALED:
        return False
    return 0 < abs(Term(node.inputs[1 - position]).number or 0) < math.inf


def _broadcasts(node: Node) -> bool:
    return node.kind is Kind.VIEW and node.size > node.inputs[0].size


def _has_pole(node: Node) -> bool:
    if node.kind is Kind.MAP:
        return op_of(node).has_pole
    return isinstance(node.attr, Formula) and node.attr.has_pole


def _without_nans(part: Node, counts: Node) -> Node:
    """Where it does not count. A zero stays, since a higher derivative may be by the weight."""
    return Term(part).where(Term(counts) | Term(part).equals(Term(part))).node
