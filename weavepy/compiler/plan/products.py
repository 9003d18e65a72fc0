"""Keeps a float product from overflowing or underflowing on the way to a result that is in range.

Lanes and tiles multiply the terms out of order, and a part of them can have any product at all. So
mantissas are multiplied and exponents added, apart, and only the result is put together.
"""

from __future__ import annotations

import math

import numpy as np

from weavepy.compiler import graph as g
from weavepy.compiler.graph import Node

# A mantissa is at least 1/2, so the product of this many is a normal float64.
MAX_MANTISSAS = 1000
# The run that a longer axis is cut into: whole vectors on every target.
RUN = 512


def scaled_product(node: Node) -> Node:
    """Rewrites a reduction that multiplies floats."""
    (_, axes), (terms,) = node.attr, node.inputs
    # Kernels multiply in float64, which holds any product of a few narrower terms.
    reach = -math.log2(np.finfo(node.dtype).smallest_subnormal)
    if terms.size // node.size <= max(MAX_MANTISSAS // reach, 2):
        return node
    mantissas, exponents = _stage(terms, None, axes)
    while mantissas.shape != node.shape:
        mantissas, exponents = _stage(mantissas, exponents, axes)
    return g.cast(g.elementwise("ldexp", mantissas, exponents, dtype=np.float64), node.dtype)


def _stage(terms: Node, scales: Node | None, axes: tuple[int, ...]) -> tuple[Node, Node]:
    """Shortens `axes` of terms * 2**scales by as much as is safe, from the last axis on."""
    left, whole, count = [axis for axis in axes if terms.shape[axis] > 1], [], 1
    while left and count * terms.shape[left[-1]] <= MAX_MANTISSAS:
        count *= terms.shape[left[-1]]
        whole.append(left.pop())
    if not left or 2 * count > RUN:
        return _combine(terms, scales, whole)
    cut, length = left[-1], RUN // count
    inner = [axis + 1 for axis in (cut, *whole)]
    runs = g.in_runs(terms, cut, length)
    run_scales = [None] * len(runs) if scales is None else g.in_runs(scales, cut, length)
    parts = [
        [g.squeeze(part, [cut + 1]) for part in _combine(*pair, inner)]
        for pair in zip(runs, run_scales, strict=True)
    ]
    mantissas, exponents = (g.concatenate(nodes, cut) for nodes in zip(*parts, strict=True))
    return mantissas, exponents


def _combine(terms: Node, scales: Node | None, axes: list[int]) -> tuple[Node, Node]:
    mantissas = g.cast(g.elementwise("frexp_mantissa", terms), np.float64)
    exponents = g.elementwise("frexp_exponent", terms, dtype=np.int32)
    if scales is not None:
        exponents = g.elementwise("add", g.cast(exponents, np.int64), scales)
    return g.reduce("multiply", mantissas, axes), g.cast(g.reduce("add", exponents, axes), np.int64)
