"""Sums of products over labelled axes: the form that all of NumPy's contractions reduce to."""

import sys
from collections.abc import Collection, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from weavepy.compiler import dtypes, graph
from weavepy.compiler.graph import Node

Labels = Sequence[Hashable]

# np.einsum_path knows this many labels, and its exhaustive search is quick up to this many terms.
_MOST_LABELS = 52
_MOST_FOR_SEARCH = 5


class Factor(NamedTuple):
    """An array with a label for each axis."""

    node: Node
    labels: Labels


def sum_of_products(terms: Sequence[Factor], output: Labels, dtype: np.dtype[Any]) -> Node:
    """What einsum computes. Axes that share a label have equal extents, or extent 1."""
    extents: dict[Hashable, int] = {}
    for term in terms:
        for label, extent in zip(term.labels, term.node.shape, strict=True):
            if extent != 1 or label not in extents:
                extents[label] = extent
    shape = tuple(extents[label] for label in output)
    if 0 in extents.values():
        return graph.full(shape, 0, dtype)
    # A sum of products of zeros and ones is zero only if each product is, however it is rounded.
    working = dtypes.FLOAT32 if dtype.kind == "b" else dtypes.row(dtype).computed_in
    pending = [
        _distinct(Factor(graph.cast(graph.cast(node, dtype), working), labels))
        for node, labels in terms
    ]
    kept = [label for label in output if extents[label] != 1]
    for positions in _path(pending, kept):
        # The earlier term is on the left, so that a matrix product needs no transposition.
        product, *others = reversed([pending.pop(at) for at in sorted(positions, reverse=True)])
        while others:
            other = others.pop(0)
            needed = {*kept, *(label for term in pending + others for label in term.labels)}
            product = _product(product, other, needed)
        pending.append(product)
    (result,) = pending
    return graph.cast(graph.reshape(rearrange(_sum_unless(result, kept), kept), shape), dtype)


def rearrange(term: Factor, output: Labels) -> Node:
    """A view with the axes of `output`: a diagonal for a repeated label, index 0 for a lost one."""
    node, labels = term
    shape = tuple(node.shape[labels.index(label)] for label in output)
    moves = [[int(label == wanted) for label in labels] for wanted in output]
    return graph.view(node, shape, [0] * node.ndim, moves)


def _distinct(term: Factor) -> Factor:
    """Without repeated labels, and without axes of extent 1, which would only be broadcast."""
    pairs = zip(term.labels, term.node.shape, strict=True)
    labels = list(dict.fromkeys(label for label, extent in pairs if extent != 1))
    return Factor(rearrange(term, labels), labels)


def _sum_unless(term: Factor, needed: Collection[Hashable]) -> Factor:
    axes = [axis for axis, label in enumerate(term.labels) if label not in needed]
    node = graph.squeeze(graph.reduce("add", term.node, axes), axes)
    return Factor(node, [label for label in term.labels if label in needed])


def _product(left: Factor, right: Factor, needed: set[Hashable]) -> Factor:
    left = _sum_unless(left, {*needed, *right.labels})
    right = _sum_unless(right, {*needed, *left.labels})
    shared = [label for label in left.labels if label in right.labels]
    batch = [label for label in shared if label in needed]
    summed = [label for label in shared if label not in needed]
    rows = [label for label in left.labels if label not in shared]
    columns = [label for label in right.labels if label not in shared]
    a, b = rearrange(left, batch + rows + summed), rearrange(right, batch + columns + summed)
    if summed:
        node = graph.contract(a, b, len(batch), len(summed))
    else:
        a = graph.expand_dims(a, range(a.ndim, a.ndim + len(columns)))
        b = graph.expand_dims(b, range(len(batch), len(batch) + len(rows)))
        node = graph.elementwise("multiply", a, b)
    return Factor(node, batch + rows + columns)


def _rounded(extent: int) -> int:
    """Up to a power of two, so that one order serves many sizes."""
    rounded = 1
    while rounded < extent:
        rounded *= 2
    return rounded


def _path(terms: Sequence[Factor], output: Labels) -> list[Sequence[int]]:
    """Which terms to multiply in each round. Their product goes to the end of the list."""
    labels = list(dict.fromkeys(label for term in terms for label in term.labels))
    if len(terms) < 3 or len(labels) > _MOST_LABELS:
        return [range(len(terms))]
    arguments: list[Any] = []
    for term in terms:
        arguments += [
            np.broadcast_to(0, tuple(map(_rounded, term.node.shape))),
            list(map(labels.index, term.labels)),
        ]
    search = "optimal" if len(terms) <= _MOST_FOR_SEARCH else "greedy"
    kept = list(map(labels.index, output))
    path, _ = np.einsum_path(*arguments, kept, optimize=(search, sys.maxsize))
    return list(path[1:])
