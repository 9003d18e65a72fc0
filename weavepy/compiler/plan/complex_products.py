"""Rewrites products of complex numbers: of matrices, and of the terms along axes."""

from __future__ import annotations

import math
from collections.abc import Collection

from weavepy.compiler import dtypes
from weavepy.compiler import graph as g
from weavepy.compiler.graph import Kind, Node
from weavepy.compiler.graph.views import cut, unit_move
from weavepy.compiler.ops import Term

# Up to this many results, copying the factors takes longer than their product.
_FEW_RESULTS = 16


def as_real_product(node: Node, updated: Collection[int]) -> Node | None:
    """A contraction as one real one, of twice the depth. The smaller factor is there twice.

    None if it is better run as a multiplication and a sum. `updated` are the slots written to.
    """
    (left, right), (batch, summed) = node.inputs, node.attr
    rows, columns = (math.prod(x.shape[batch : x.ndim - summed]) for x in node.inputs)
    if 1 in (rows, columns) or rows * columns <= _FEW_RESULTS:
        return None
    large, small = (left, right) if columns <= rows else (right, left)
    plain = _in_place(large, updated)
    if is_copied := plain is None:
        plain = _stacked(Term(large).real, Term(large).imag, large.ndim - summed).node
    doubled = _doubled(small, batch, summed, is_copied)
    pair, axis = (
        ((plain, doubled), left.ndim - summed) if columns <= rows else ((doubled, plain), batch)
    )
    sums = g.contract(*pair, batch, summed + 1)
    x, y = (Term(g.squeeze(cut(sums, axis, at, at + 1), [axis])) for at in (0, 1))
    return x.plus_i(y).node


def _doubled(factor: Node, batch: int, summed: int, parts_first: bool) -> Node:
    """[[x, -y], [y, x]], with its rows ahead of the free axes, and its columns by the summed ones.

    It is made with the summed axes first, which is how a kernel likes to find them.
    """
    free = factor.ndim - batch - summed
    z = Term(g.transpose(factor, _with_runs_swapped(batch, free, summed)))
    axis = batch if parts_first else batch + summed
    rows = _stacked(z.real, -z.imag, axis), _stacked(z.imag, z.real, axis)
    both = _stacked(*rows, batch + summed + 1).node
    return g.transpose(both, _with_runs_swapped(batch, summed + 1, free + 1))


def _with_runs_swapped(kept: int, first: int, second: int) -> list[int]:
    middle = kept + first
    return [*range(kept), *range(middle, middle + second), *range(kept, middle)]


def _in_place(node: Node, updated: Collection[int]) -> Node | None:
    """A view of an argument that is only read, as floats with a last axis for the two parts."""
    shape = (*node.shape, 2)
    if node.kind is Kind.PARAMETER and node.attr not in updated:
        return g.parameter(node.attr, shape, dtypes.part_dtype(node.dtype))
    if node.kind is not Kind.VIEW or not (source := _in_place(node.inputs[0], updated)):
        return None
    moves = [*((*move, 0) for move in node.attr.moves), unit_move(source.ndim, source.ndim - 1)]
    return g.view(source, shape, (*node.attr.origin, 0), moves)


def _stacked(first: Term, second: Term, axis: int) -> Term:
    return Term(g.concatenate([g.expand_dims(x.node, [axis]) for x in (first, second)], axis))


def product_in_order(node: Node) -> Node:
    """A reduction as the end of a scan. Taken out of order, a part of it could overflow."""
    (_, axes), (terms,) = node.attr, node.inputs
    kept = [axis for axis in range(terms.ndim) if axis not in axes]
    count = math.prod(terms.shape[axis] for axis in axes)
    shape = (*(terms.shape[axis] for axis in kept), count)
    running = g.scan("multiply", g.reshape(g.transpose(terms, [*kept, *axes]), shape), len(kept))
    return g.reshape(cut(running, len(kept), count - 1, count), node.shape)
