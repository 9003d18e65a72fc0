"""Rewrites a graph into the form that planning expects, and merges equal nodes."""

from __future__ import annotations

import math
from collections.abc import Hashable, MutableMapping
from typing import Any

import numpy as np

from weavepy.compiler import dtypes
from weavepy.compiler import graph as g
from weavepy.compiler.graph import Graph, Kind, Node
from weavepy.compiler.graph.build import identity_of
from weavepy.compiler.graph.views import compact, cut, is_sparse, is_uniform
from weavepy.compiler.plan.complex_products import as_real_product, product_in_order
from weavepy.compiler.plan.gathers import gather_first
from weavepy.compiler.plan.moments import squares_in_one_pass
from weavepy.compiler.plan.products.routing import prefers_reduction, with_stored_factors
from weavepy.compiler.plan.scaling import scaled_product
from weavepy.compiler.symbolic import least, most, table, type_of, varies
from weavepy.compiler.symbolic.tables import has_symbols
from weavepy.compiler.tuning import Tuning

MAX_PRIVATE_COPIES = 64


def simplify(graph: Graph, tuning: Tuning) -> Graph:
    if copies := gather_first(graph, tuning):
        graph = with_copies(graph, copies)
    table = Table()
    new: dict[Node, Node] = {}
    g.rewrite(graph.roots(), lambda node: table.merge(_simpler(node, graph, tuning)), new)
    return with_copies(graph, new)


def with_copies(graph: Graph, new: dict[Node, Node]) -> Graph:
    return Graph(
        [new[node] for node in graph.outputs],
        {slot: new[node] for slot, node in graph.updates.items()},
        [check._replace(failed=new[check.failed]) for check in graph.checks],
        graph.orders,
    )


class Table:
    """Keeps one node for each distinct computation."""

    def __init__(self) -> None:
        self._by_key: MutableMapping[Hashable, Node] = table()
        self._has_symbols = has_symbols()
        self._kept: set[Node] = set()
        self._last_writes: MutableMapping[Hashable, Node] = table()

    def merge(self, node: Node) -> Node:
        if node in self._kept:
            return node
        inputs = tuple(self.merge(source) for source in node.inputs)
        attr, sources = node.attr, inputs
        if node.kind is Kind.CONSTANT:
            # Bytes tell -0.0 from 0.0, and let NaN equal itself.
            attr = attr.item().name if _is_computed(node) else attr.tobytes()
        elif node.kind is Kind.LITERAL:
            attr = id(attr)
        numbers: tuple[Any, ...] = ()
        if self._has_symbols and node.kind is not Kind.VIEW:
            sources, numbers = _with_constants_apart(inputs)
        key = ((node.kind, sources, node.dtype), attr, numbers, node.shape)
        if (kept := self._by_key.get(key)) is None:
            self._by_key[key] = kept = self._in_turn(node.with_inputs(*inputs))
            self._kept.add(kept)
        return kept

    def _in_turn(self, node: Node) -> Node:
        """Makes two small writes to one box follow each other, so that neither copies the array.

        `g.place` leaves out a write that the next one replaces, though it may have readers.
        """
        if node.kind is not Kind.PLACE or not is_sparse(node.inputs[1].size, node):
            return node
        base, value = node.inputs
        box = (base, node.attr, value.shape)
        if box in self._last_writes and not is_uniform(base):
            node = node.with_inputs(self._last_writes[box], value)
        self._last_writes[box] = node
        return node


def _is_computed(constant: Node) -> bool:
    """A float that is zero or not finite is pinned, as its value does not tell its bits."""
    number = constant.attr.item()
    return varies(number) and (type_of(number) is int or 0 < abs(number) < math.inf)


def _with_constants_apart(inputs: tuple[Node, ...]) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
    """A symbol may equal another constant. That leaves a guard only if their readers may merge."""
    sources: list[Any] = list(inputs)
    numbers = []
    for at, node in enumerate(inputs):
        source = node.inputs[0] if node.kind is Kind.VIEW else node
        if source.kind is Kind.CONSTANT and not dtypes.is_complex(source.dtype):
            number = source.attr.item()
            if varies(number) or type_of(number) is int or 0 < abs(number) < math.inf:
                sources[at] = node.dtype
                numbers.append((number, node.shape))
    return tuple(sources), tuple(numbers)


def _simpler(node: Node, graph: Graph, tuning: Tuning) -> Node:
    inputs = node.inputs
    if node.size == 0:
        return g.full(node.shape, 0, node.dtype)
    if node.kind is Kind.VIEW:
        return g.view(inputs[0], node.shape, *node.attr)
    if node.kind is Kind.RESHAPE:
        return g.reshape(inputs[0], node.shape)
    if node.kind is Kind.MAP:
        return g.broadcast_to(compact(node), node.shape)  # once for what is the same along an axis
    if node.kind is Kind.REDUCE and node.attr[0] == "multiply" and dtypes.is_complex(node.dtype):
        return product_in_order(node)
    if node.kind is Kind.CONTRACT and dtypes.is_complex(node.dtype):
        return as_real_product(node, graph.updates) or _contraction_as_reduction(node)
    if node.kind is Kind.REDUCE and inputs[0].kind is Kind.VIEW and node.dtype.kind in "biu":
        return _without_repeats(node)
    if node.kind is Kind.REDUCE:
        return (
            scaled_product(node) if _is_float_product(node) else squares_in_one_pass(node, tuning)
        )
    if node.kind is Kind.CONTRACT:
        stored = with_stored_factors(node, tuning)
        return _contraction_as_reduction(node) if prefers_reduction(stored, tuning) else stored
    if node.kind is Kind.SCATTER and _repeats_its_base(node):
        return inputs[0]
    if node.kind is Kind.SCATTER and node.attr != "set" and not _is_float_product(node):
        return _scatter_privately(node, tuning)
    return node


def _without_repeats(node: Node) -> Node:
    """A reduction of integers that repeat along some axes, as the count of a mask of rows does."""
    (combiner, axes), (terms,) = node.attr, node.inputs
    if (once := compact(terms)) is terms or combiner in ("multiply", "bitwise_xor"):
        return node
    total = g.reduce(combiner, once, axes)
    if combiner == "add" and node.dtype.kind != "b":
        times = math.prod(terms.shape[axis] // once.shape[axis] for axis in axes)
        total = g.elementwise("multiply", total, g.cast(g.constant(times, np.int64), node.dtype))
    return g.broadcast_to(total, node.shape)


def _repeats_its_base(node: Node) -> bool:
    """Python runs `a[i] += x` as a write through the view `a[i]`, and then the same write again."""
    base = node.inputs[0]
    return (
        base.kind is Kind.SCATTER
        and base.attr == node.attr == "set"
        and base.inputs[1:] == node.inputs[1:]
    )


def _is_float_product(node: Node) -> bool:
    """Taken out of order, a part of such a product could overflow."""
    combiner = node.attr if node.kind is Kind.SCATTER else node.attr[0]
    return bool(combiner == "multiply" and dtypes.is_inexact(node.dtype))


def _contraction_as_reduction(node: Node) -> Node:
    left, right = node.inputs
    batch, summed = node.attr
    rows_end = left.ndim - summed
    left = g.expand_dims(left, range(rows_end, node.ndim))
    right = g.expand_dims(right, range(batch, rows_end))
    axes = range(node.ndim, node.ndim + summed)
    return g.squeeze(g.reduce("add", g.elementwise("multiply", left, right), axes), axes)


def _scatter_privately(node: Node, tuning: Tuning) -> Node:
    """Gives each run of terms its own copy of the target, so that runs go in parallel."""
    base, values, *indices = node.inputs
    if indices[0].ndim == 0 or values.size < tuning.private_scatter_terms:
        return node
    count = values.shape[0]
    each = most(tuning.private_scatter_ratio * base.size, tuning.private_scatter_terms // 4)
    copies = least(values.size // each, count, MAX_PRIVATE_COPIES)
    if copies < 2:
        return node
    end = count - count % copies
    runs = [g.in_runs(cut(x, 0, 0, end), 0, count // copies)[0] for x in (values, *indices)]
    copy = g.reshape(g.iota(copies), (copies,) + (1,) * indices[0].ndim)
    blank = g.full((copies, *base.shape), identity_of(node.attr, node.dtype), node.dtype)
    private = g.scatter(node.attr, blank, [copy, *runs[1:]], runs[0])
    merged = g.elementwise(node.attr, base, g.squeeze(g.reduce(node.attr, private, [0]), [0]))
    rest = [cut(source, 0, end, count) for source in (values, *indices)]
    return g.scatter(node.attr, merged, rest[1:], rest[0])
