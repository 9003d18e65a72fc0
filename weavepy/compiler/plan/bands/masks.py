"""Shows when the columns beyond a triangular mask change no result, so that bands can stop short.

That depends on the data. A masked score of -1e9 counts if its whole row is masked, and a weight of
zero times an infinite value is NaN. So each wide node gets bounds that hold for all of a row beyond
the mask, and the band computes from them whether the row is in doubt. If any is, it runs in full.

Rounding is monotonic, so an op on the ends of ranges bounds its results. A range of floats with a
NaN at an end, or from -inf to inf, may hold anything.
"""

from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from weavepy.compiler import dtypes
from weavepy.compiler import graph as g
from weavepy.compiler.graph import Kind, Node, topological_order
from weavepy.compiler.graph.build import identity_of
from weavepy.compiler.graph.views import compact
from weavepy.compiler.plan.bands.band import crosses_rows
from weavepy.compiler.plan.bands.body import Body, apply
from weavepy.compiler.symbolic import hint

_RISING = ("exp", "exp2", "expm1", "tanh", "expit", "sqrt", "maximum", "minimum", "positive")
_ALL = ("logical_and", "bitwise_and", "minimum", "multiply")  # of bools
_ANY = ("logical_or", "bitwise_or", "maximum", "add")
_STRICTER = {"less": "greater_equal", "less_equal": "greater"}
_SWAPPED = {"greater": "less", "greater_equal": "less_equal"}


class _Range(NamedTuple):
    low: Node
    high: Node

    @property
    def ends(self) -> tuple[Node, ...]:
        return (self.low,) if self.low is self.high else tuple(self)


def find_doubts(body: Body) -> Node | None:
    """A byte for each row. None if ordinary data would be in doubt, as where nothing is masked."""
    if not body.triangles:
        return None
    beyond = _Beyond(body)
    is_safe = _all(*map(beyond.leaves_alone, body.results.values()))
    if not _typical(is_safe, beyond.typical):
        return None
    doubt = g.broadcast_to(_not(is_safe), (body.shape[0], 1))
    return g.elementwise("cast", doubt, dtype=np.uint8)


class _Beyond:
    def __init__(self, body: Body) -> None:
        self._body = body
        self._ranges: dict[Node, _Range] = {}
        self._truths = [_point(g.constant(value, bool)) for value in (False, True)]
        self.typical: dict[Node, int] = {}  # for the parameters that are not like 1

    def leaves_alone(self, result: Node) -> Node:
        terms = self._range(result.inputs[0])
        if result.kind is Kind.CONTRACT:
            longest = self._longest(result.inputs[1], -2)
            return _all(_is(terms, 0), _test("less", longest, g.constant(np.inf, result.dtype)))
        combiner = result.attr[0]
        if combiner == "add" or crosses_rows(result):
            return _is(terms, identity_of(combiner, result.dtype))
        low, high = _sure(terms)
        return _test("less_equal", *((high, result) if combiner == "maximum" else (result, low)))

    def _range(self, node: Node) -> _Range:
        node = node.inputs[0] if node.kind is Kind.VIEW else node
        if node not in self._ranges:
            self._ranges[node] = self._find(node) or _anything(node.dtype)
        return self._ranges[node]

    def _find(self, node: Node) -> _Range | None:
        if node.kind is Kind.CONSTANT and node.dtype == bool:
            return self._truths[bool(node.attr)]
        if node.ndim < 2 or node.shape[1] == 1:
            return _point(node)
        if node in self._body.triangles:
            return self._truths[self._body.triangles[node][0]]
        if node.kind is Kind.CONTRACT:
            bound = apply("multiply", *(self._longest(factor, -1) for factor in node.inputs))
            return _Range(apply("negative", bound), bound)
        if node.kind is Kind.PARAMETER:
            if not dtypes.is_float(node.dtype):
                return None
            argument = compact(self._body.arguments[node])
            low, high = (self._overall(combiner, argument) for combiner in ("minimum", "maximum"))
            self.typical[low] = 0
            return _Range(low, high)
        ranges = [self._range(source) for source in node.inputs]
        if node.attr == "where" and ranges[0] in self._truths:
            return ranges[2 - self._truths.index(ranges[0])]
        if node.dtype == node.inputs[0].dtype == bool and (known := self._of_bools(node, ranges)):
            return known
        if all(low is high for low, high in ranges):
            return _point(apply(node.attr, *(low for low, _ in ranges), dtype=node.dtype))
        return None if dtypes.is_complex(node.inputs[0].dtype) else _of_op(node, ranges)

    def _of_bools(self, node: Node, ranges: list[_Range]) -> _Range | None:
        if node.attr in ("logical_not", "invert"):
            if ranges[0] in self._truths:
                return self._truths[not self._truths.index(ranges[0])]
            return _Range(_not(ranges[0].high), _not(ranges[0].low))
        if node.attr not in (*_ALL, *_ANY):
            return None
        settled = self._truths[node.attr in _ANY]
        return settled if settled in ranges else _rising(node, ranges)

    def _longest(self, factor: Node, axis: int) -> Node:
        """More than the length of any of its vectors, so that two such bound their product."""
        argument = self._body.arguments[factor]
        squares = g.elementwise("multiply", argument, argument)
        squares = g.broadcast_to(once := compact(squares), (*once.shape[:-2], *factor.shape))
        most = self._overall("maximum", g.reduce("add", squares, [squares.ndim + axis]))
        lost = g.constant(np.sqrt(np.finfo(factor.dtype).tiny), factor.dtype)  # by underflow
        length = apply("sqrt", apply("add", most, lost))
        return apply("multiply", length, g.constant(1.125, factor.dtype))

    def _overall(self, combiner: str, array: Node) -> Node:
        return self._body.parameter(g.reduce(combiner, array, range(array.ndim)))


def _of_op(node: Node, ranges: list[_Range]) -> _Range | None:
    name, first, last = node.attr, ranges[0], ranges[-1]
    if name == "where":
        ends = []
        for pick, yes, no in zip(("minimum", "maximum"), ranges[1], last, strict=True):
            either = apply("where", first.high, apply(pick, yes, no), no)
            ends.append(apply("where", first.low, yes, either))
        return _Range(*ends)
    if name == "cast" and (dtypes.is_float(node.dtype) or node.inputs[0].dtype == bool):
        return _rising(node, ranges)
    if name in ("equal", "not_equal"):
        (low, high), (other_low, other_high) = _sure(first), _sure(last)
        apart = apply("logical_or", _test("less", high, other_low), _test("less", other_high, low))
        no, yes = _anything(node.dtype)
        return _Range(no, _not(apart)) if name == "equal" else _Range(apart, yes)
    if name == "isnan":
        return _Range(_anything(node.dtype).low, _test(name, _sure(first).low))
    if name in _SWAPPED:
        name, first, last = _SWAPPED[name], last, first
    if name in _STRICTER:
        first, last = _sure(first), _sure(last)
        never = _test(_STRICTER[name], first.low, last.high)
        return _Range(_test(name, first.high, last.low), _not(never))
    if not dtypes.is_float(node.dtype):
        return None
    if name in _RISING:
        return _rising(node, list(map(_sure, ranges)))
    if name == "add":
        return _rising(node, ranges)
    if name == "negative":
        return _Range(apply(name, first.high), apply(name, first.low))
    if name == "subtract":
        return _Range(apply(name, first.low, last.high), apply(name, first.high, last.low))
    if name == "absolute":
        low, high = (apply(name, end) for end in _sure(first))
        return _Range(g.constant(0, node.dtype), apply("maximum", low, high))
    if name == "divide" and last.low is not last.high:
        is_positive = _test("greater", last.low, g.constant(0, node.dtype))
        last = _Range(*(apply("where", is_positive, x, _anything(x.dtype).low) for x in last))
    if name in ("multiply", "square", "divide"):
        name = "multiply" if name == "square" else name
        corners = [apply(name, a, b) for a in first.ends for b in last.ends]
        return _Range(*(_fold(pick, corners) for pick in ("minimum", "maximum")))
    return None


def _rising(node: Node, ranges: list[_Range]) -> _Range:
    return _Range(
        *(apply(node.attr, *ends, dtype=node.dtype) for ends in zip(*ranges, strict=True))
    )


def _point(node: Node) -> _Range:
    return _Range(node, node)


def _anything(dtype: np.dtype[Any]) -> _Range:
    if dtypes.is_inexact(dtype):
        return _Range(g.constant(np.nan, dtype), g.constant(np.nan, dtype))
    return _Range(*(g.constant(identity_of(name, dtype), dtype) for name in ("maximum", "minimum")))


def _sure(bounds: _Range) -> _Range:
    """With NaN at both ends if it may hold anything."""
    low, high = bounds
    if low is high or not dtypes.is_float(low.dtype):
        return bounds
    is_open = _test("isnan", apply("add", low, high))
    return _Range(*(apply("where", is_open, g.constant(np.nan, low.dtype), x) for x in bounds))


def _is(bounds: _Range, value: Any) -> Node:
    return _all(*(_test("equal", end, g.constant(value, end.dtype)) for end in bounds.ends))


def _test(name: str, *operands: Node) -> Node:
    return apply(name, *operands, dtype=dtypes.BOOL)


def _not(truth: Node) -> Node:
    return apply("logical_not", truth)


def _all(*truths: Node) -> Node:
    return _fold("logical_and", list(truths))


def _fold(name: str, nodes: list[Node]) -> Node:
    return reduce(lambda a, b: apply(name, a, b), nodes)


def _typical(root: Node, typical: dict[Node, int]) -> bool:
    """Its value if the data are like 1. This is a guess, and bears only on speed."""
    values: dict[Node, Any] = {}
    with np.errstate(all="ignore"):
        for node in topological_order([root], lambda node: node.kind is Kind.REDUCE):
            operands = [values.get(source) for source in node.inputs]
            value: Any = typical.get(node, 1)
            if node.kind is Kind.CONSTANT:
                value = hint(node.attr.item())
            elif node.kind is Kind.VIEW or (node.kind is Kind.MAP and node.attr == "cast"):
                value = operands[0]
            elif node.kind is Kind.MAP and hasattr(np, node.attr):
                value = getattr(np, node.attr)(*operands)
            value = value if dtypes.is_complex(node.dtype) else np.real(value)
            values[node] = np.asarray(value).astype(node.dtype)
    return bool(values[root])
