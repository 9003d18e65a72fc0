"""Computes only the few elements that a gather picks, where nothing else needs the others."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

from weavepy.compiler import graph as g
from weavepy.compiler.graph import Graph, Kind, Node
from weavepy.compiler.graph.strides import dense_strides
from weavepy.compiler.graph.views import is_uniform
from weavepy.compiler.ops import Term
from weavepy.compiler.tuning import Tuning


class _Route(NamedTuple):
    """The one way in which a node is read: by a gather, through reshapes and then views."""

    gather: Node
    reshapes: tuple[Node, ...] = ()
    views: tuple[Node, ...] = ()


def gather_first(graph: Graph, tuning: Tuning) -> dict[Node, Node]:
    """A copy of each node, in which `f(x)[few]` is `f(x[few])`. It is empty if none changes."""
    order = g.topological_order(graph.roots())
    routes = _routes(order, graph.roots(), tuning)
    if not any(node.kind in (Kind.MAP, Kind.IOTA) for node in routes):
        return {}
    new: dict[Node, Node] = {}

    def picked(node: Node, route: _Route) -> Node:
        """The function may have made the indices after the nodes that they pick from."""
        values: dict[Node, Node] = {}

        def value(source: Node, way: _Route) -> Node:
            indices = [new[index] for index in way.gather.inputs[1:]]
            return values.get(source) or _gathered(new[source], indices, way)

        for each in g.topological_order([node], lambda x: x not in routes):
            if each in routes and each.inputs:
                inputs = [value(source, _onward(each, routes[each])) for source in each.inputs]
                is_map = each.kind is Kind.MAP
                made = g.elementwise(each.attr, *inputs, dtype=each.dtype) if is_map else inputs[0]
                values[each] = g.locate(made, each.line)
        return value(node, route)

    for node in sorted(order, key=lambda node: node.serial):
        if node.kind is Kind.GATHER and node.inputs[0] in routes:
            new[node] = g.locate(picked(node.inputs[0], _Route(node)), node.line)
        else:
            new[node] = node.with_inputs(*(new[source] for source in node.inputs))
    return new


def _routes(order: list[Node], roots: list[Node], tuning: Tuning) -> dict[Node, _Route]:
    """The nodes that need not be computed whole."""
    reads: dict[Node, _Route | None] = dict.fromkeys(roots)
    routes = {}
    for node in reversed(order):
        if (route := reads[node]) and _can_pick(node, route, tuning):
            routes[node] = route
        for position, source in enumerate(node.inputs):
            way = _onward(node, routes[node]) if node in routes else None
            if node.kind is Kind.GATHER and position == 0:
                way = _Route(node)
            reads[source] = way if reads.get(source, way) == way else None
    return routes


def _can_pick(node: Node, route: _Route, tuning: Tuning) -> bool:
    if node.kind is Kind.RESHAPE:
        is_stored = node.inputs[0].kind not in (Kind.MAP, Kind.VIEW)
        if is_stored or route.views or route.gather.ndim > route.gather.inputs[1].ndim:
            return False
    elif node.kind is not Kind.MAP:
        return node.kind in (Kind.VIEW, Kind.IOTA)
    return 0 < route.gather.size * tuning.gather_cost <= node.size


def _onward(node: Node, route: _Route) -> _Route:
    if node.kind is Kind.RESHAPE:
        return route._replace(reshapes=(*route.reshapes, node))
    return route._replace(views=(node, *route.views)) if node.kind is Kind.VIEW else route


def _gathered(node: Node, indices: list[Node], route: _Route) -> Node:
    for reshape in route.reshapes:
        flat = _weighted(indices, reshape, dense_strides(reshape.shape, 1))
        shape = reshape.inputs[0].shape
        indices = [
            flat.apply("floor_divide", math.prod(shape[axis + 1 :])).apply("remainder", extent).node
            for axis, extent in enumerate(shape)
        ]
    source = functools.reduce(lambda x, view: g.view(x, view.shape, *view.attr), route.views, node)
    if is_uniform(source):
        one = g.view(source, (), [0] * source.ndim, [])
        return g.broadcast_to(one, route.gather.shape)
    if source.kind is Kind.IOTA:
        return _weighted(indices, source, [1]).node
    is_counted = source.kind is Kind.VIEW and source.inputs[0].kind is Kind.IOTA
    if is_counted and len(indices) == source.ndim:
        (origin,), moves = source.attr
        count: Term = _weighted(indices, source, [step for (step,) in moves]) + origin
        return count.node
    return g.gather(source, indices)


def _weighted(indices: list[Node], array: Node, weights: Sequence[int]) -> Term:
    """The sum of the indices, each clamped as a gather from `array` would, times its weight."""
    axes = zip(indices, array.shape, weights, strict=True)
    terms = (Term(index).apply("clip", 0, extent - 1) * weight for index, extent, weight in axes)
    return functools.reduce(Term.__add__, terms)
