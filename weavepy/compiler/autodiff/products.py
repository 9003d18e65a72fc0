"""The derivatives of products, running products and scattered products.

Two things rule out `product / factor`: zeros, and a product that leaves the range of floats where
its slopes do not. So zeros are never divided by, and the factors are scaled by powers of two, which
is exact. The scales are integers, so no derivative of any order flows through them.
"""

from __future__ import annotations

import math

import numpy as np

from weavepy.compiler import dtypes, graph
from weavepy.compiler.autodiff.nesting import depth
from weavepy.compiler.autodiff.views import flip, move_last
from weavepy.compiler.graph import Node
from weavepy.compiler.graph.views import unit_move
from weavepy.compiler.ops import Term

# A float64 holds 2 to this power, and its reciprocal, with room to spare.
_SAFE_EXPONENT = 900


def of_reduction(x: Node, axes: tuple[int, ...], g: Node) -> Node:
    moved, restore = move_last(x, axes)
    last = x.ndim - len(axes)
    line = graph.reshape(moved, (*moved.shape[:last], math.prod(moved.shape[last:])))
    units, own, _ = _balanced(line, last)
    after = flip(_product_before(flip(units.node, last), last).node, last)
    others = _product_before(units.node, last) * Term(after)
    exponent = Term(graph.reduce("add", own.node, [last])) - own

    def restored(term: Term) -> Term:
        return Term(graph.transpose(graph.reshape(term.node, moved.shape), restore))

    return _times(g, restored(others), restored(exponent))


def of_scan(x: Node, axis: int, g: Node) -> Node:
    """Solves total[i] = g[i] + x[i + 1] * total[i + 1] by doubling. Each has its own exponent."""
    units, own, running = _balanced(x, axis)
    total, exponent = _split(graph.cast(g, units.node.dtype))
    exponent += running
    factor = _shifted(units, axis, -1, 0)
    for doubling in range((x.shape[axis] - 1).bit_length()):
        later = factor * _shifted(total, axis, -(1 << doubling), 0)
        theirs = _shifted(exponent, axis, -(1 << doubling), 0)
        common = exponent.apply("maximum", theirs).unless(total.equals(0), theirs)
        common = common.unless(later.equals(0), exponent)
        total = total.apply("ldexp", exponent - common) + later.apply("ldexp", theirs - common)
        exponent = common
        factor *= _shifted(factor, axis, -(1 << doubling), 0)
    slope = (_product_before(units.node, axis) * total).apply("ldexp", exponent - own)
    return graph.cast(slope.node, x.dtype)


def of_scatter(node: Node, position: int, g: Node) -> Node:
    """Works on one list of all factors, the base's first, and the target of each."""
    base, values, *indices = node.inputs
    targets = graph.reshape(graph.iota(base.size), base.shape)
    target = [_joined(targets, graph.gather(targets, indices))]
    factors = Term(graph.cast(_joined(base, values), np.float64))
    order = Term(graph.iota(factors.node.size))

    def across(combiner: str, term: Term, start: float) -> Term:
        """For each factor, `term` combined over all that share its target."""
        blank = graph.full((base.size,), start, term.node.dtype)
        return Term(graph.gather(graph.scatter(combiner, blank, target, term.node), target))

    # Each factor is scaled to about 1, unless so many lean one way that their product would not be.
    sizes = _logarithms(factors.node)
    drift = across("add", sizes - sizes.apply("rint"), 0).apply("absolute")
    own = _whole(sizes.where(drift < _SAFE_EXPONENT))
    units = factors.apply("ldexp", -own)

    # The smallest factors are multiplied in rather than divided out, one for each order of
    # derivative. If a zero is left after that, all derivatives up to that order are zero.
    others, left = factors.like(1), order >= 0
    for _ in range(max(depth(), 1) + 1):
        size = factors.apply("absolute").where(left, math.inf)
        is_least = left & size.equals(across("minimum", size, math.inf))
        chosen = order.equals(across("maximum", order.where(is_least, -1), -1))
        found = across("add", units.where(chosen), 0)
        is_found = across("maximum", chosen, False)
        others *= found.where(is_found, 1).unless(chosen, 1)
        left = left.unless(chosen)
    rest = units.where(left, 1)
    others *= across("multiply", rest, 1) / rest.unless(rest.equals(0), 1)

    def of_input(term: Term) -> Term:
        shape = node.inputs[position].shape
        part = graph.strided_slice(term.node, [position * base.size], (math.prod(shape),))
        return Term(graph.reshape(part, shape))

    g = graph.gather(g, indices) if position else g
    return _times(g, of_input(others), of_input(across("add", own, 0) - own))


def _joined(first: Node, second: Node) -> Node:
    return graph.concatenate([graph.reshape(x, (x.size,)) for x in (first, second)], 0)


def _logarithms(x: Node) -> Term:
    """log2 |x| in float64, and 0 where that is not finite."""
    sizes = Term(x).apply("absolute").apply("log2")
    return Term(graph.cast(sizes.where(sizes.test("isfinite")).node, np.float64))


def _whole(x: Term) -> Term:
    return Term(graph.cast(x.apply("rint").node, np.int64))


def _balanced(x: Node, axis: int) -> tuple[Term, Term, Term]:
    """Units, exponents and the exponents' running sums, with x = unit * 2**exponent.

    Every product of neighbouring units is about 1 in size, but for zeros and infinities.
    """
    x = graph.cast(x, dtypes.row(x.dtype).computed_in)
    running = _whole(Term(graph.scan("add", _logarithms(x).node, axis)))
    own = running - _shifted(running, axis, 1, 0)
    return Term(x).apply("ldexp", -own), own, running


def _split(x: Node) -> tuple[Term, Term]:
    exponent = graph.elementwise("frexp_exponent", x, dtype=np.int32)
    return Term(x).apply("frexp_mantissa"), Term(graph.cast(exponent, np.int64))


def _times(g: Node, units: Term, exponent: Term) -> Node:
    """g * units * 2**exponent, rounded into range once."""
    mantissa, own = _split(graph.cast(g, units.node.dtype))
    return graph.cast((mantissa * units).apply("ldexp", exponent + own).node, g.dtype)


def _shifted(x: Term, axis: int, by: int, fill: float) -> Term:
    """result[i] = x[i - by] along `axis`, and `fill` where there is no such element."""
    node = x.node
    shape = tuple(n - abs(by) if other == axis else n for other, n in enumerate(node.shape))
    kept = graph.strided_slice(node, unit_move(node.ndim, axis, max(-by, 0)), shape)
    blank = graph.full(node.shape, fill, node.dtype)
    return Term(graph.place(blank, kept, unit_move(node.ndim, axis, max(by, 0))))


def _product_before(x: Node, axis: int) -> Term:
    return _shifted(Term(graph.scan("multiply", x, axis)), axis, 1, 1)
