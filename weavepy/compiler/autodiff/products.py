"""The derivatives of products, running products and scattered products.

Two things spoil `product / factor`: zeros, and a product that leaves the range of floats where
its slopes do not. So zeros are never divided by, and the factors are widened or scaled by powers of
two, which is exact. The scales are integers, so no derivative of any order flows through them.

A quotient is quick, but its own derivatives cancel. Those come from a slower twin that only
multiplies, and that is computed only if they are asked for.
"""

from __future__ import annotations

import math

import numpy as np

from weavepy.compiler import dtypes, graph
from weavepy.compiler.autodiff.nesting import depth
from weavepy.compiler.autodiff.views import flip, move_last
from weavepy.compiler.graph import Node
from weavepy.compiler.graph.build import positions
from weavepy.compiler.graph.views import cut, unit_move
from weavepy.compiler.ops import Term
from weavepy.compiler.ops.formula import unchanged, with_rules

# A float64 holds 2 to this power, and its reciprocal, with room to spare.
_SAFE_EXPONENT = 900
_SAFE_SIZE = 2.0**700  # The same, when multiplied and divided by two float32s.
_RAISED = 1100  # 2 to this power makes the product of two normal float64s normal.


def of_reduction(x: Node, axes: tuple[int, ...], g: Node) -> Node:
    moved, restore = move_last(x, axes)
    last = x.ndim - len(axes)
    line = graph.reshape(moved, (*moved.shape[:last], math.prod(moved.shape[last:])))
    g = graph.reshape(move_last(g, axes)[0], (*line.shape[:last], 1))
    if dtypes.is_complex(x.dtype):
        after = flip(_product_before(flip(line, last), last).node, last)
        slope = (Term(g) * _product_before(line, last) * Term(after)).node
    else:
        slope = _with_twin(
            _others_by_dividing(line, last, g), _others_by_multiplying(line, last, g)
        )
    return graph.transpose(graph.reshape(slope, moved.shape), restore)


def of_scan(x: Node, axis: int, g: Node) -> Node:
    if dtypes.is_complex(x.dtype):
        return _of_complex_scan(x, axis, g)
    return _with_twin(_scan_by_dividing(x, axis, g), _scan_by_multiplying(x, axis, g))


def _of_complex_scan(x: Node, axis: int, g: Node) -> Node:
    """As `_scan_by_multiplying`, with no scales."""
    total, factor = Term(g), _shifted(Term(x), axis, -1, 0)
    for doubling in range((x.shape[axis] - 1).bit_length()):
        total += factor * _shifted(total, axis, -(1 << doubling), 0)
        factor *= _shifted(factor, axis, -(1 << doubling), 0)
    return (_product_before(x, axis) * total).node


def _with_twin(value: Term, twin: Node) -> Node:
    return with_rules(Term(graph.cast(value.node, twin.dtype)), (Term(twin),), unchanged).node


def _others_by_dividing(x: Node, axis: int, g: Node) -> Term:
    def over(combiner: str, term: Term) -> Term:
        return Term(graph.reduce(combiner, term.node, [axis]))

    def in_another(found: Term) -> Term:
        own = Term(graph.cast(found.node, np.int32 if x.shape[axis] < 1 << 31 else np.int64))
        return over("add", own) > own

    # Zeros and infinities are counted instead. A NaN is both, as their product is one.
    size = Term(x).apply("absolute")
    is_zero, is_infinite = (size > 0).test("logical_not"), (size < math.inf).test("logical_not")
    factors = Term(x).unless(is_zero | is_infinite, size.like(1).apply("copysign", Term(x)))
    rest = size.like(math.inf).where(in_another(is_infinite), 1)
    rest = _wide((rest * size.like(0).where(in_another(is_zero), 1)).node)
    if x.dtype != np.float64:  # Where the product leaves float64, every slope leaves its dtype.
        factors = _wide(factors.node)
        product = over("multiply", factors).apply("clip", -_SAFE_SIZE, _SAFE_SIZE)
        product = product.unless(product.equals(0), product.like(1 / _SAFE_SIZE))
        return _wide(g) * product / factors * rest
    # Mantissas are between 1/2 and 1, so doubling enough of them brings their product to 1.
    mantissas, own = _split(factors.node)
    doubled = _whole(-over("add", _logarithms(mantissas.node)))
    units = (mantissas + mantissas).where(Term(positions(x.shape, axis)) < doubled, mantissas)
    others = over("multiply", units) / mantissas * rest
    return Term(_times(g, others, over("add", own) - doubled - own))


def _others_by_multiplying(x: Node, axis: int, g: Node) -> Node:
    units, own, _ = _balanced(x, axis, unless_tiny=True)
    after = flip(_product_before(flip(units.node, axis), axis).node, axis)
    others = _product_before(units.node, axis) * Term(after)
    return _times(g, others, Term(graph.reduce("add", own.node, [axis])) - own)


def _scan_by_dividing(x: Node, axis: int, g: Node) -> Term:
    """The sum of g * product from each factor on, over that factor.

    The first factor that cannot be divided by is left out of the products, and then put back.
    """
    at, factors = Term(positions(x.shape, axis)), Term(x)
    divides = factors.test("isfinite") & factors.test("not_equal", 0)
    first = Term(graph.reduce("minimum", at.unless(divides, x.shape[axis]).node, [axis]))
    is_first = at.equals(first)
    left_out = _wide(graph.reduce("add", factors.where(is_first).node, [axis]))
    others, divisors = factors.unless(is_first, 1).node, _wide(factors.where(divides, 1).node)

    def sums(weights: Term, products: Term) -> Term:
        terms = (weights * products).unless(weights.equals(0))
        vanishes = weights.equals(0) | left_out.equals(0)
        whole = terms.where(at < first, (terms * left_out).unless(vanishes))
        later = Term(flip(graph.scan("add", flip(whole.node, axis), axis), axis))
        return later.unless(
            is_first, Term(graph.reduce("add", terms.unless(at < first).node, [axis]))
        )

    if x.dtype != np.float64:
        return sums(_wide(g), Term(graph.scan("multiply", _wide(others).node, axis))) / divisors
    units, _, running = _balanced(others, axis)
    products = Term(graph.scan("multiply", units.node, axis))
    (weights, exponents), (divisors, own) = _split(g), _split(divisors.node)
    # The sums span twice the range of floats, so each is taken at two scales.
    small, large = (
        sums(weights, products.apply("ldexp", running + exponents + shift)) / divisors
        for shift in (_RAISED, -_SAFE_EXPONENT)
    )
    is_small = small.test("isfinite")
    shift = own.like(_RAISED).where(is_small, -_SAFE_EXPONENT)
    return small.where(is_small, large).apply("ldexp", -own - shift)


def _scan_by_multiplying(x: Node, axis: int, g: Node) -> Node:
    """Solves total[i] = g[i] + x[i + 1] * total[i + 1] by doubling. Each has its own exponent."""
    units, own, running = _balanced(x, axis, unless_tiny=True)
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
    factors = _wide(_joined(base, values))
    order = Term(graph.iota(factors.node.size))

    def across(combiner: str, term: Term, start: float) -> Term:
        """For each factor, `term` combined over all that share its target."""
        blank = graph.full((base.size,), start, term.node.dtype)
        return Term(graph.gather(graph.scatter(combiner, blank, target, term.node), target))

    # The smallest factors are multiplied in rather than divided out, one for each order of
    # derivative. If a zero is left after that, all derivatives up to that order are zero.
    smallest, left = [], order >= 0
    for _ in range(max(depth(), 1) + 1):
        size = factors.apply("absolute").where(left, math.inf)
        is_least = left & size.equals(across("minimum", size, math.inf))
        smallest.append(order.equals(across("maximum", order.where(is_least, -1), -1)))
        left = left.unless(smallest[-1])

    def of_input(term: Term) -> Term:
        shape = node.inputs[position].shape
        part = graph.strided_slice(term.node, [position * base.size], (math.prod(shape),))
        return Term(graph.reshape(part, shape))

    def slope(own: Term) -> Node:
        units, others = factors.apply("ldexp", -own), factors.like(1)
        for chosen in smallest:
            found = across("add", units.where(chosen), 0)
            others *= found.where(across("maximum", chosen, False), 1).unless(chosen, 1)
        rest = units.where(left, 1)
        others *= across("multiply", rest, 1) / rest.unless(rest.equals(0), 1)
        cotangent = graph.gather(g, indices) if position else g
        return _times(cotangent, of_input(others), of_input(across("add", own, 0) - own))

    # Each factor is scaled to about 1, unless so many lean one way that their product would not be.
    sizes = _logarithms(factors.node)
    drift = across("add", sizes - sizes.apply("rint"), 0).apply("absolute")
    own = _whole(sizes.where(drift < _SAFE_EXPONENT))
    is_tiny = across("add", own, 0) < dtypes.finfo(factors.node.dtype).minexp  # See `_balanced`.
    return _with_twin(Term(slope(own)), slope(own.unless(is_tiny)))


def _joined(first: Node, second: Node) -> Node:
    return graph.concatenate([graph.reshape(x, (x.size,)) for x in (first, second)], 0)


def _logarithms(x: Node) -> Term:
    """log2 |x| in float64, and 0 where that is not finite."""
    sizes = Term(x).apply("absolute").apply("log2")
    return _wide(sizes.where(sizes.test("isfinite")).node)


def _wide(x: Node) -> Term:
    return Term(graph.cast(x, np.float64))


def _whole(x: Term) -> Term:
    return Term(graph.cast(x.apply("rint").node, np.int64))


def _balanced(x: Node, axis: int, unless_tiny: bool = False) -> tuple[Term, Term, Term]:
    """Units, exponents and the exponents' running sums, with x = unit * 2**exponent.

    Every product of neighbouring units is about 1 in size, but for zeros and infinities. The
    cotangents of such units are as small as the product. So `unless_tiny` leaves a line whose
    product underflows as it is, which keeps the second derivatives that are in range.
    """
    x = graph.cast(x, dtypes.row(x.dtype).computed_in)
    sizes = _logarithms(x)
    if unless_tiny:
        total = Term(graph.reduce("add", sizes.node, [axis]))
        sizes = sizes.unless(total < dtypes.finfo(x.dtype).minexp)
    running = _whole(Term(graph.scan("add", sizes.node, axis)))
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
    kept = cut(node, axis, max(-by, 0), node.shape[axis] - max(by, 0))
    blank = graph.full(node.shape, fill, node.dtype)
    return Term(graph.place(blank, kept, unit_move(node.ndim, axis, max(by, 0))))


def _product_before(x: Node, axis: int) -> Term:
    return _shifted(Term(graph.scan("multiply", x, axis)), axis, 1, 1)
