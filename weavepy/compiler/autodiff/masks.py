"""Masks of the elements that count. They go back through the rules of cotangents, as bools."""

from __future__ import annotations

import dataclasses
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import partial, reduce

from weavepy.compiler import graph
from weavepy.compiler.autodiff.rules import derivative
from weavepy.compiler.autodiff.views import Inset
from weavepy.compiler.graph import Kind, Node, Shape
from weavepy.compiler.graph.views import compact, takes_all
from weavepy.compiler.ops import op_of
from weavepy.compiler.symbolic import substituted, varies
from weavepy.compiler.symbolic.tables import has_symbols
from weavepy.compiler.trace.constants import depends_on
from weavepy.compiler.trace.evaluate import evaluate

# A bool node of its node's shape, or None for all elements.
Mask = Node | None

# A constant mask up to this size is worked out at once: slices often cover everything together.
_LARGEST_EVALUATED = 1 << 24


class Masks:
    """Collects masks for the nodes that `need` one, and for those on the way to them.

    No mask goes back through a node that `stops` it.
    """

    def __init__(
        self,
        nodes: Iterable[Node],
        need: Callable[[Node], bool],
        stops: Callable[[Node], bool] = lambda node: False,
    ) -> None:
        self._wanted: set[Node] = set()
        for node in nodes:
            if need(node) or not (self._wanted.isdisjoint(node.inputs) or stops(node)):
                self._wanted.add(node)
        self._received: defaultdict[Node, dict[Mask, None]] = defaultdict(dict)
        self._varies: dict[Node, bool] = {}

    def wants(self, node: Node) -> bool:
        return node in self._wanted

    def add(self, node: Node, mask: Mask) -> None:
        if node in self._wanted:
            self._received[node][mask] = None

    def total(self, node: Node) -> Mask:
        """The elements that count for any of its uses."""
        parts = self._received.pop(node, None)
        if parts is None or None in parts:
            return None
        mask = reduce(partial(combined, "logical_or"), parts)
        assert mask is not None
        small = compact(mask)
        if (
            depends_on(small, _differs_between_calls, self._varies)
            or small.size > _LARGEST_EVALUATED
        ):
            return mask
        (value,) = evaluate([small], {})
        if value.all():
            return None
        is_stored = small.kind is Kind.LITERAL
        return mask if is_stored else graph.broadcast_to(graph.literal(value), mask.shape)


def _is_parameter(node: Node) -> bool:
    return node.kind is Kind.PARAMETER


def _differs_between_calls(node: Node) -> bool:
    numbers: list[int] = []
    substituted((node.shape, node.attr if isinstance(node.attr, tuple) else ()), numbers.append)
    return _is_parameter(node) or any(map(varies, numbers))


def combined(name: str, a: Mask, b: Mask) -> Mask:
    """The logical op `name` of those that are not None."""
    if a is None or b is None:
        return a or b
    return graph.broadcast_to(graph.elementwise(name, compact(a), compact(b)), a.shape)


def pull_mask(node: Node, position: int, mask: Mask, thorough: bool = False) -> Mask:
    """The elements of one input that the elements `mask` of `node` depend on."""
    shape = node.inputs[position].shape
    if node.kind is Kind.CONTRACT:
        return mask and _whole_rows(node, position, mask, thorough)
    if node.kind is Kind.MARK or (node.kind is Kind.MAP and not op_of(node).selects):
        return mask and graph.broadcast_to(mask, shape)
    if node.kind in (Kind.REDUCE, Kind.SCAN, Kind.SCATTER):
        is_scatter = node.kind is Kind.SCATTER
        if (node.attr if is_scatter else node.attr[0]) in ("add", "multiply"):
            if mask is None:
                return None
            node = dataclasses.replace(node, attr="add" if is_scatter else ("add", node.attr[1]))
    if mask is None and _reads_all(node, position):
        return None
    part = derivative(node, mask or graph.full(node.shape, True, bool), position)
    assert part is not None
    return graph.broadcast_to(
        _laid_out(part, shape) if isinstance(part, Inset) else compact(part), shape
    )


def _reads_all(node: Node, position: int) -> bool:
    """A short cut for broadcasts, transposes, reshapes and the values of writes."""
    if node.kind is Kind.VIEW:
        return takes_all(node)
    return node.kind is Kind.RESHAPE or (node.kind is Kind.PLACE and position == 1)


def _whole_rows(product: Node, position: int, mask: Node, thorough: bool) -> Mask:
    """The rows of one factor of a contraction that count. Only if `thorough` may it cost a pass."""
    (batch, summed), factor = product.attr, product.inputs[position]
    middle = product.inputs[0].ndim - summed
    others = tuple(range(middle, product.ndim) if position == 0 else range(batch, middle))
    small = compact(mask)
    if has_symbols() and depends_on(small, _differs_between_calls, {}):
        # If only by sizes, it would have been a literal in a trace of these sizes alone.
        thorough = thorough or not depends_on(small, _is_parameter, {})
    elif (small.inputs[0] if small.kind is Kind.VIEW else small).kind is Kind.LITERAL:
        value = evaluate([small], {})[0].any(others, keepdims=True)
        if value.all():
            return None
        small = graph.literal(value)
    if not thorough and any(small.shape[axis] > 1 for axis in others):
        return None
    rows = graph.squeeze(graph.reduce("maximum", small, others), others)
    return graph.broadcast_to(graph.reshape(rows, rows.shape + (1,) * summed), factor.shape)


def _laid_out(inset: Inset, shape: Shape) -> Node:
    """With an extent of 1 along each axis that the inset fills evenly."""
    value, box = compact(inset.value), inset.value.shape
    even = {axis for axis, n in enumerate(shape) if box[axis] == n and value.shape[axis] == 1}
    shape, box = (tuple(1 if a in even else n for a, n in enumerate(s)) for s in (shape, box))
    blank = graph.full(shape, False, bool)
    return graph.place(blank, graph.broadcast_to(value, box), inset.starts, inset.steps)
