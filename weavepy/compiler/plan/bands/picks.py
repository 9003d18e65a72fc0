"""Keeps a few picked elements, such as a diagonal, from making a wide node be stored."""

from __future__ import annotations

from collections.abc import Collection, Hashable, MutableMapping, Sequence

from weavepy.compiler import graph as g
from weavepy.compiler.graph import IndexMap, Kind, Node
from weavepy.compiler.graph.build import INDEX_DTYPE, positions
from weavepy.compiler.graph.views import is_uniform
from weavepy.compiler.plan.bands.frames import DEEPEST, Frame, Unfit
from weavepy.compiler.symbolic import may_be, table
from weavepy.compiler.tuning import Tuning


def without_picks(
    order: Sequence[Node], frames: dict[Node, Frame], tuning: Tuning
) -> dict[Node, Node]:
    """A copy of each node, or nothing if none changes."""
    inputs = (source for node in frames for source in node.inputs)
    read_by_wide = set(g.topological_order(inputs, lambda x: x.kind not in (Kind.MAP, Kind.VIEW)))
    picks = {node for node in order if _is_pick(node, frames, tuning)}
    if not picks and not any(map(_is_one_in_each_row, read_by_wide)):
        return {}
    new: dict[Node, Node] = {}
    for node in order:
        new[node] = copy = node.with_inputs(*(new[source] for source in node.inputs))
        if node in read_by_wide and _is_one_in_each_row(node):
            new[node] = g.locate(_as_comparison(copy), node.line)
        elif node in picks:
            source, *indices = copy.inputs
            if node.kind is Kind.VIEW:
                own = [positions(node.shape, axis) for axis in range(node.ndim)]
                indices = _through(own, node.attr)
            else:
                pairs = zip(indices, source.shape, strict=True)
                indices = [g.elementwise("clip", x, _number(0), _number(n - 1)) for x, n in pairs]
            value = _Picker(indices, node.size * tuning.gather_cost).of(source)
            new[node] = g.locate(g.broadcast_to(value, node.shape), node.line)
    return new


def _is_pick(node: Node, frames: Collection[Node], tuning: Tuning) -> bool:
    if node.kind not in (Kind.VIEW, Kind.GATHER) or (source := node.inputs[0]) not in frames:
        return False
    is_by_element = node.kind is Kind.VIEW or len(node.inputs) == source.ndim + 1
    return is_by_element and node.size * tuning.band_depth <= source.size


class _Picker:
    """Computes some elements of a node from those of its inputs, down to nodes that are small."""

    def __init__(self, indices: list[Node], small: int) -> None:
        self._indices, self._small = indices, small
        self._values: MutableMapping[Hashable, Node] = table()

    def of(self, node: Node, views: tuple[IndexMap, ...] = (), depth: int = 0) -> Node:
        if node.kind is Kind.VIEW:
            node, views = node.inputs[0], (*views, node.attr)
        if depth > DEEPEST:
            raise Unfit
        if (node, views) not in self._values:
            self._values[node, views] = self._find(node, views, depth + 1)
        return self._values[node, views]

    def _find(self, node: Node, views: tuple[IndexMap, ...], depth: int) -> Node:
        indices = self._indices
        for view in views:
            indices = _through(indices, view)
        if node.size == 1:
            return g.reshape(node, ())
        if node.kind is Kind.MAP and node.size > self._small:
            operands = (self.of(source, views, depth) for source in node.inputs)
            return g.elementwise(node.attr, *operands, dtype=node.dtype)
        if node.kind is not Kind.CONTRACT or node.attr.summed != 1 or node.size <= self._small:
            return g.gather(node, indices)
        (left, right), batch = node.inputs, node.attr.batch
        sides = indices[: left.ndim - 1], indices[:batch] + indices[left.ndim - 1 :]
        rows = (g.gather(x, at) if at else x for x, at in zip((left, right), sides, strict=True))
        terms = g.elementwise("multiply", *(g.cast(x, node.dtype) for x in rows))
        return g.squeeze(g.reduce("add", terms, [terms.ndim - 1]), [terms.ndim - 1])


def _through(indices: Sequence[Node], view: IndexMap) -> list[Node]:
    """The indices into the source of a view."""
    found = []
    for axis, origin in enumerate(view.origin):
        total = _number(origin)
        for index, move in zip(indices, view.moves, strict=True):
            if may_be(move[axis]):
                step = g.elementwise("multiply", index, _number(move[axis]))
                total = g.elementwise("add", total, step)
        found.append(total)
    return found


def _number(value: int) -> Node:
    return g.constant(value, INDEX_DTYPE)


def _is_one_in_each_row(node: Node) -> bool:
    """Whether it changes one element of each row of a blank matrix, as a pick's gradient does."""
    if node.kind is not Kind.SCATTER or len(node.inputs) != 4:
        return False
    base, _, rows, _ = node.inputs
    is_counted = rows.kind is Kind.IOTA and node.ndim == 2 and rows.size == node.shape[0]
    return is_counted and is_uniform(base)


def _as_comparison(scatter: Node) -> Node:
    base, values, _, columns = scatter.inputs
    columns = g.elementwise("clip", columns, _number(0), _number(base.shape[1] - 1))
    pair = positions(base.shape, 1), g.expand_dims(columns, [1])
    values = g.expand_dims(values, [1])
    changed = values if scatter.attr == "set" else g.elementwise(scatter.attr, base, values)
    return g.elementwise("where", g.elementwise("equal", *pair, dtype=bool), changed, base)
