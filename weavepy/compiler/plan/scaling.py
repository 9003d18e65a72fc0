"""Keeps a float product from overflowing or underflowing on the way to a result that is in range.

Lanes and tiles multiply the terms out of order, and a part of them can have any product at all. So
mantissas are multiplied and exponents added, apart, and only the result is put together.
"""

import functools
import math
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from weavepy.compiler import dtypes
from weavepy.compiler import graph as g
from weavepy.compiler.graph import Node
from weavepy.compiler.graph.views import cut

# A mantissa is at least 1/2, so the product of this many is a normal float64.
MAX_MANTISSAS = 1000
# A longer axis is cut into runs of at least this many terms, and if possible with none left over.
MIN_RUN = 128
RUN = 512
# Narrow terms are taken apart only after up to this many have been multiplied.
MAX_FOLDS = 6


class _Scaled(NamedTuple):
    """values * 2**exponents."""

    values: Node
    exponents: Node


def scaled_product(node: Node) -> Node:
    """Rewrites a reduction that multiplies floats."""
    (_, axes), (terms,) = node.attr, node.inputs
    # float64 holds any product of a few narrower terms, and two terms have only one order.
    reach = -math.log2(dtypes.finfo(node.dtype).smallest_subnormal)
    few = int(MAX_MANTISSAS // reach)
    if terms.size // node.size <= max(few, 2):
        return g.cast(g.reduce("multiply", g.cast(terms, np.float64), axes), node.dtype)
    longest = max(axes, key=terms.shape.__getitem__)
    parts = [
        _product(_Scaled(part, g.full(part.shape, 0, np.int32)), axes)
        for part in _folded(terms, longest, min(few, MAX_FOLDS))
    ]
    values, exponents = functools.reduce(_times, parts)
    return g.cast(g.elementwise("ldexp", values, exponents, dtype=np.float64), node.dtype)


def _folded(terms: Node, axis: int, most: int) -> list[Node]:
    """Multiplies up to `most` stretches of an axis as they are. Then come the terms left over."""
    extent = terms.shape[axis]
    if most < 2 or extent < MIN_RUN:
        return [terms]
    folds = next((n for n in range(most, most // 2, -1) if extent % n == 0), most)
    length, rest = divmod(extent, folds)
    ends = pairwise([*range(0, extent - rest + 1, length), extent])
    *stretches, left_over = (g.cast(cut(terms, axis, *each), np.float64) for each in ends)
    folded = functools.reduce(functools.partial(g.elementwise, "multiply"), stretches)
    return [folded, left_over] if rest else [folded]


def _product(terms: _Scaled, axes: Sequence[int]) -> _Scaled:
    """Takes as many terms at once as is safe, from the last axis on, and then their products."""
    shape = terms.values.shape
    left, whole, count = [axis for axis in axes if shape[axis] > 1], [], 1
    while left and count * shape[left[-1]] <= MAX_MANTISSAS:
        count *= shape[left[-1]]
        whole.append(left.pop())
    if not left or count >= MIN_RUN:
        products = _combine(terms, whole)
        return _product(products, left) if left else products

    split = left[-1]
    lengths = range(MAX_MANTISSAS // count, MIN_RUN // count, -1)
    length = next((n for n in lengths if shape[split] % n == 0), RUN // count)
    parts = []
    for runs in map(_Scaled, *(g.in_runs(node, split, length) for node in terms)):
        products = _combine(runs, [axis + 1 for axis in (split, *whole)])
        parts.append(_product(_Scaled(*(g.squeeze(node, [split + 1]) for node in products)), left))
    return functools.reduce(_times, parts)


def _normalised(number: _Scaled) -> _Scaled:
    """With mantissas for values, in float64."""
    values, scales = number
    mantissas = g.cast(g.elementwise("frexp_mantissa", values), np.float64)
    exponents = g.cast(g.elementwise("frexp_exponent", values, dtype=np.int32), scales.dtype)
    return _Scaled(mantissas, g.elementwise("add", exponents, scales))


def _combine(terms: _Scaled, axes: Sequence[int]) -> _Scaled:
    mantissas, exponents = _normalised(terms)
    total = g.cast(g.reduce("add", exponents, axes), np.int64)
    return _Scaled(g.reduce("multiply", mantissas, axes), total)


def _times(first: _Scaled, second: _Scaled) -> _Scaled:
    mantissas, exponents = zip(_normalised(first), _normalised(second), strict=True)
    return _Scaled(g.elementwise("multiply", *mantissas), g.elementwise("add", *exponents))
