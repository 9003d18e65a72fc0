"""The derivative of each kind of node. Those of elementwise ops are in the table of ops.

A rule takes a node, its cotangent and the position of one input, and gives that input's cotangent,
or None for zero. Rules build ordinary nodes, so their results can be differentiated again.
A rule that only moves and adds cotangents also takes a mask, which is a cotangent of bools.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from weavepy.compiler import dtypes, graph
from weavepy.compiler.autodiff import products
from weavepy.compiler.autodiff.views import (
    Inset,
    flip,
    move_last,
    summing,
    transpose_view,
    zeros,
)
from weavepy.compiler.graph import Kind, Node
from weavepy.compiler.graph.build import positions
from weavepy.compiler.ops import Term, op_of


def _elementwise(node: Node, g: Node, position: int) -> Node | None:
    """For an op, or for a mark, whose formula has rules as an op has."""
    if node.attr is None:
        return g
    is_op = node.kind is Kind.MAP
    rules = (op_of(node) if is_op else node.attr).derivatives
    if position >= len(rules) or (rule := rules[position]) is None:
        return None
    part = rule(Term(g), Term(node), *map(Term, node.inputs if is_op else node.inputs[1:]))
    return graph.broadcast_to(part.node, node.inputs[position].shape)


def _reshape(node: Node, g: Node, position: int) -> Node:
    return graph.reshape(g, node.inputs[0].shape)


def _place(node: Node, g: Node, position: int) -> Node:
    (starts, steps), shape = node.attr, node.inputs[1].shape
    if position == 0:
        return graph.place(g, zeros(shape, g), starts, steps)
    return graph.strided_slice(g, starts, shape, steps)


def _attains(x: Node, extreme: Node) -> Term:
    """Where x is the extreme. A NaN is, wherever it stands."""
    return Term(x).equals(Term(extreme)) | Term(x).test("isnan")


def _as_count(condition: Term) -> Node:
    return graph.cast(condition.node, np.int64)


def _shared(g: Node, count: Node) -> Node:
    """g / count. The count may not fit in float16."""
    if g.dtype == bool:
        return g
    wide = dtypes.row(g.dtype).computed_in
    return graph.cast((Term(graph.cast(g, wide)) / Term(graph.cast(count, wide))).node, g.dtype)


def _reduce(node: Node, g: Node, position: int) -> Node:
    (combiner, axes), (x,) = node.attr, node.inputs
    if combiner == "add":
        return graph.broadcast_to(g, x.shape)
    if combiner == "multiply":
        return products.of_reduction(x, axes, g)
    winners = _attains(x, node)
    return Term(_shared(g, graph.reduce("add", _as_count(winners), axes))).where(winners).node


def _scan(node: Node, g: Node, position: int) -> Node:
    (combiner, axis), (x,) = node.attr, node.inputs
    if combiner == "add":
        return flip(graph.scan(summing(g), flip(g, axis), axis), axis)
    if combiner == "multiply":
        return products.of_scan(x, axis, g)
    # Each result came from the latest element that was the extreme so far.
    indices = [positions(x.shape, other) for other in range(x.ndim)]
    indices[axis] = graph.scan("maximum", Term(indices[axis]).where(_attains(x, node)).node, axis)
    return graph.scatter(summing(g), zeros(x.shape, g), indices, g)


def _gather(node: Node, g: Node, position: int) -> Node:
    source, *indices = node.inputs
    return graph.scatter(summing(g), zeros(source.shape, g), indices, g)


def _scatter(node: Node, g: Node, position: int) -> Node:
    base, values, *indices = node.inputs

    def at_input(whole: Node) -> Node:
        """Of an array like the result, the element that each one of this input went into."""
        return whole if position == 0 else graph.gather(whole, indices)

    if node.attr == "add":
        return at_input(g)
    if node.attr == "set":
        if position == 0:
            return graph.scatter("set", g, indices, zeros((), g))
        return Term(at_input(g)).where(_last_writes(base, indices)).node
    if node.attr == "multiply":
        return products.of_scatter(node, position, g)
    winners = _attains(base, node), _attains(values, graph.gather(node, indices))
    ties = graph.scatter("add", _as_count(winners[0]), indices, _as_count(winners[1]))
    return Term(_shared(at_input(g), at_input(ties))).where(winners[position]).node


def _last_writes(base: Node, indices: list[Node]) -> Term:
    """Which of the values that a scatter sets are not overwritten by a later one."""
    shape = indices[0].shape
    order = graph.reshape(graph.iota(math.prod(shape)), shape)
    latest = graph.scatter("set", zeros(base.shape[: len(indices)], order), indices, order)
    is_last = Term(graph.gather(latest, indices)).equals(Term(order)).node
    return Term(graph.reshape(is_last, shape + (1,) * (base.ndim - len(indices))))


def _contract(node: Node, g: Node, position: int) -> Node:
    batch, summed = node.attr
    left, right = node.inputs
    left_free = tuple(range(batch, left.ndim - summed))
    right_free = tuple(range(batch, right.ndim - summed))
    if position == 0:
        return graph.contract(g, move_last(right, right_free)[0], batch, len(right_free))
    swapped = move_last(g, left_free)[0]
    return graph.contract(swapped, move_last(left, left_free)[0], batch, len(left_free))


def derivative(node: Node, g: Node, position: int) -> Node | Inset | None:
    rule = DERIVATIVES[node.kind]
    assert rule is not None, node
    if dtypes.is_complex(g.dtype) and _is_holomorphic_product(node):
        part = rule(node, graph.conjugate(g), position)
        return graph.conjugate(part) if isinstance(part, Node) else part
    return rule(node, g, position)


def _is_holomorphic_product(node: Node) -> bool:
    """Whether its rule multiplies by a slope, which a complex cotangent needs conjugated."""
    if node.kind in (Kind.REDUCE, Kind.SCAN, Kind.SCATTER):
        return "multiply" in (node.attr, node.attr[0])
    return node.kind in (Kind.CONTRACT, Kind.MARK)


DERIVATIVES: dict[Kind, Callable[[Node, Node, int], Node | Inset | None] | None] = {
    **dict.fromkeys([Kind.PARAMETER, Kind.CONSTANT, Kind.LITERAL, Kind.IOTA]),  # no inputs
    **dict.fromkeys([Kind.CALL, Kind.RESULT]),  # all inputs at once, in `backward._through_call`
    Kind.MAP: _elementwise,
    Kind.VIEW: transpose_view,
    Kind.RESHAPE: _reshape,
    Kind.PLACE: _place,
    Kind.REDUCE: _reduce,
    Kind.SCAN: _scan,
    Kind.GATHER: _gather,
    Kind.SCATTER: _scatter,
    Kind.CONTRACT: _contract,
    Kind.MARK: _elementwise,
}
