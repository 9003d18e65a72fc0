"""The derivative of each kind of node. Those of elementwise ops are in the table of ops.

A rule takes a node, its cotangent and the position of one input, and gives that input's cotangent,
or None for zero. Rules build ordinary nodes, so their results can be differentiated again.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from weavepy.compiler import graph
from weavepy.compiler.autodiff.views import (
    Patch,
    flip,
    move_last,
    positions,
    transpose_view,
    zeros,
)
from weavepy.compiler.graph import Node, Op
from weavepy.compiler.graph.views import unit_move
from weavepy.compiler.ops import OPS, Term


def _map(node: Node, g: Node, position: int) -> Node | None:
    rules = OPS[node.attr].derivatives
    rule = rules[position] if position < len(rules) else None
    if rule is None:
        return None
    return graph.broadcast_to(rule(Term(g), Term(node), *map(Term, node.inputs)).node, node.shape)


def _view(node: Node, g: Node, position: int) -> Patch:
    return transpose_view(node, g)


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
    wide = np.promote_types(g.dtype, np.float32)
    return graph.cast((Term(graph.cast(g, wide)) / Term(graph.cast(count, wide))).node, g.dtype)


def _shifted(x: Node, axis: int, by: int, fill: float) -> Node:
    """result[i] = x[i - by] along `axis`, and `fill` where there is no such element."""
    shape = tuple(n - abs(by) if other == axis else n for other, n in enumerate(x.shape))
    kept = graph.strided_slice(x, unit_move(x.ndim, axis, max(-by, 0)), shape)
    return graph.place(
        graph.full(x.shape, fill, x.dtype), kept, unit_move(x.ndim, axis, max(by, 0))
    )


def _product_before(x: Node, axis: int) -> Node:
    return _shifted(graph.scan("multiply", x, axis), axis, 1, 1)


def _product_of_others(x: Node, axes: tuple[int, ...]) -> Node:
    """Without dividing, so that zeros need no special care."""
    moved, restore = move_last(x, axes)
    last = x.ndim - len(axes)
    line = graph.reshape(moved, (*moved.shape[:last], math.prod(moved.shape[last:])))
    after = flip(_product_before(flip(line, last), last), last)
    others = Term(_product_before(line, last)) * Term(after)
    return graph.transpose(graph.reshape(others.node, moved.shape), restore)


def _reduce(node: Node, g: Node, position: int) -> Node:
    (combiner, axes), (x,) = node.attr, node.inputs
    if combiner == "add":
        return graph.broadcast_to(g, x.shape)
    if combiner == "multiply":
        return (Term(g) * Term(_product_of_others(x, axes))).node
    winners = _attains(x, node)
    return Term(_shared(g, graph.reduce("add", _as_count(winners), axes))).where(winners).node


def _scan(node: Node, g: Node, position: int) -> Node:
    (combiner, axis), (x,) = node.attr, node.inputs
    if combiner == "add":
        return flip(graph.scan("add", flip(g, axis), axis), axis)
    if combiner == "multiply":
        # total[i] = g[i] + x[i + 1] * total[i + 1], solved by doubling: dividing fails at zeros.
        total, factor = Term(g), Term(_shifted(x, axis, -1, 0))
        for doubling in range((x.shape[axis] - 1).bit_length()):
            total += factor * Term(_shifted(total.node, axis, -(1 << doubling), 0))
            factor *= Term(_shifted(factor.node, axis, -(1 << doubling), 0))
        return (Term(_shifted(node, axis, 1, 1)) * total).node
    # Each result came from the latest element that was the extreme so far.
    indices = [positions(x.shape, other) for other in range(x.ndim)]
    indices[axis] = graph.scan("maximum", Term(indices[axis]).where(_attains(x, node)).node, axis)
    return graph.scatter("add", zeros(x.shape, g), indices, g)


def _gather(node: Node, g: Node, position: int) -> Node:
    source, *indices = node.inputs
    return graph.scatter("add", zeros(source.shape, g), indices, g)


def _scatter(node: Node, g: Node, position: int) -> Node:
    base, values, *indices = node.inputs

    def at_input(whole: Node) -> Node:
        """Of an array like the result, the element that each one of this input went into."""
        return whole if position == 0 else graph.gather(whole, indices)

    def combined(combiner: str, term: Callable[[Node, Node], Node]) -> Node:
        """`term(input, its result)` combined over everything that went into each result."""
        parts = term(base, node), term(values, graph.gather(node, indices))
        return at_input(graph.scatter(combiner, parts[0], indices, parts[1]))

    if node.attr == "add":
        return at_input(g)
    if node.attr == "set":
        if position == 0:
            return graph.scatter("set", g, indices, zeros((), g))
        return Term(at_input(g)).where(_last_writes(base, indices)).node
    x = Term(node.inputs[position])
    if node.attr != "multiply":
        ties = combined("add", lambda part, result: _as_count(_attains(part, result)))
        return Term(_shared(at_input(g), ties)).where(_attains(x.node, at_input(node))).node

    def without_zeros(part: Node, result: Node | None = None) -> Node:
        return Term(part).unless(Term(part).equals(0), 1).node

    zero_count = combined("add", lambda part, result: _as_count(Term(part).equals(0)))
    others = Term(combined("multiply", without_zeros)) / Term(without_zeros(x.node))
    no_other_zero = Term(zero_count).equals(Term(_as_count(x.equals(0))))
    return (Term(at_input(g)) * others.where(no_other_zero)).node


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


RULES: dict[Op, Callable[[Node, Node, int], Node | Patch | None]] = {
    Op.MAP: _map,
    Op.VIEW: _view,
    Op.RESHAPE: _reshape,
    Op.PLACE: _place,
    Op.REDUCE: _reduce,
    Op.SCAN: _scan,
    Op.GATHER: _gather,
    Op.SCATTER: _scatter,
    Op.CONTRACT: _contract,
    Op.MARK: lambda node, g, position: g,
}
