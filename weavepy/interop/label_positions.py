"""Follows the positions along one axis of a parameter through a graph.

This tells whether each element of a result lies where the values that it was made from lay, so that
it may keep their label. An element is *in place* if it comes from its own position, from positions
on both sides of it, as in a stencil, or from none in particular, like a mean.
"""

from __future__ import annotations

import collections
import functools
import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from weavepy.compiler import graph, trace
from weavepy.compiler.graph import Kind, Node
from weavepy.compiler.trace.evaluate import apply_rule

# Broadcasts to a node's shape. Each element is the least of the numbers of its sources.
Least = NDArray[np.int64]
_NONE = np.iinfo(np.int64).max
# A kernel can work through a table, such as all pairs of elements, that no memory would hold. One
# of more elements than this, and than a few results, is not followed in full.
_LARGEST = 1 << 22
_ANYWHERE = _NONE // 2  # The data decide. As a position it is beyond every axis.


class Span(NamedTuple):
    """For each element of a result, the first and the last position that it comes from."""

    first: Least
    last: Least

    def follows(self, axis: int) -> bool:
        """Whether the position changes along this axis."""
        return bool((self.last == _ANYWHERE).any()) or any(_varies(x, axis) for x in self)

    def is_in_place(self, axis: int, extent: int) -> bool:
        if self.first is self.last:  # Nothing has touched the positions.
            return bool(self.first.shape[axis] == extent)
        own = _along(np.arange(extent), axis, self.first.ndim)
        return bool(((self.first == _NONE) | ((self.first <= own) & (own <= self.last))).all())


class Positions:
    def __init__(self, result: Node, labelled: set[Node]) -> None:
        kept = {node: node for node in labelled}
        self._nodes = graph.topological_order(graph.rewrite([result], lambda node: node, kept))
        self._largest = max(_LARGEST, 4 * result.size)
        self._from_labelled = set(labelled)
        for node in self._nodes:
            if not self._from_labelled.isdisjoint(node.inputs):
                self._from_labelled.add(node)

    def span(self, parameter: Node, axis: int) -> Span | None:
        """None if no element comes from any position in particular."""
        positions = _along(np.arange(parameter.shape[axis]), axis, parameter.ndim)
        first = self._least(parameter, positions, _ANYWHERE)
        if first is positions:
            return Span(first, first)
        if first is None or (first == _NONE).all():
            return None
        negated = self._least(parameter, -positions, -_ANYWHERE)
        assert negated is not None
        return Span(first, -negated)

    def _least(self, parameter: Node, numbers: Least, anywhere: int) -> Least | None:
        found: dict[Node, Least | None] = {parameter: numbers}
        uses = collections.Counter(source for node in self._nodes for source in node.inputs)
        for node in self._nodes:
            inputs = [found.get(source) for source in node.inputs]
            if node.size and any(x is not None for x in inputs):
                found[node] = self._step(node, inputs, anywhere)
            for source in node.inputs:
                uses[source] -= 1
                if not uses[source]:
                    found.pop(source, None)
        return found.get(self._nodes[-1])

    def _step(self, node: Node, inputs: list[Any], anywhere: int) -> Least | None:
        source = inputs[0]
        match node.kind:
            case Kind.MAP:
                return self._merge(*inputs)
            case Kind.VIEW:
                viewed = _compact(apply_rule(node, _full(source, node.inputs[0])))
                return viewed if viewed.size <= self._largest else None
            case Kind.RESHAPE | Kind.PLACE | Kind.GATHER | Kind.SCATTER if (
                node.size > self._largest
            ):
                return None
            case Kind.RESHAPE:
                return _compact(apply_rule(node, _full(source, node.inputs[0])))
            case Kind.PLACE:
                return _place(node, *inputs)
            case Kind.REDUCE:
                return _reduce(source, node.attr[1])
            case Kind.CONTRACT:
                return self._merge(*_contract(node, *inputs))
            case Kind.GATHER:
                return self._gather(node, inputs, anywhere)
            case Kind.SCATTER:
                return _scatter(node, source, inputs[1], anywhere)
        return source  # type: ignore[no-any-return]

    def _merge(self, *parts: Least | None) -> Least | None:
        present = [part for part in parts if part is not None]
        if math.prod(np.broadcast_shapes(*(part.shape for part in present))) > self._largest:
            return max(present, key=np.shape)
        return _merge(*present)

    def _gather(self, node: Node, inputs: list[Any], anywhere: int) -> Least | None:
        (table, *indices), source = node.inputs, inputs[0]
        count, rank = len(indices), indices[0].ndim
        # A lookup belongs to its index, unless it may be a shuffle of labelled values.
        is_shuffle = table in self._from_labelled and table.shape[:count] == indices[0].shape
        by_index = None if is_shuffle else _merge(*inputs[1:])
        if by_index is not None:
            by_index = by_index.reshape(by_index.shape + (1,) * (node.ndim - rank))
        if source is None:
            return by_index
        if not any(_varies(source, axis) for axis in range(count)):
            picked = source[(0,) * count + (None,) * rank + (...,)]
        elif all(map(trace.is_constant, indices)):
            values = (trace.concrete(index, "An index") for index in indices)
            picked = _compact(apply_rule(node, _full(source, table), *values))
        else:
            picked = np.full((1,) * node.ndim, anywhere) if indices[0].size > 1 else None
        return _merge(picked, by_index)


def _along(values: Least, axis: int, rank: int) -> Least:
    return values.reshape([-1 if at == axis else 1 for at in range(rank)])


def _varies(values: Least, axis: int) -> bool:
    return values.shape[axis] > 1 and bool((values != values.take([0], axis)).any())


def _full(values: Least | None, node: Node) -> Least:
    return np.broadcast_to(_NONE if values is None else values, node.shape)


def _compact(values: Least) -> Least:
    """Without the repeats of a broadcast."""
    key: Any = (*(slice(None if stride else 1) for stride in values.strides), ...)
    compact: Least = values[key]
    return compact


def _merge(*parts: Least | None) -> Least | None:
    distinct = list({id(part): part for part in parts if part is not None}.values())
    return np.asarray(functools.reduce(np.minimum, distinct)) if distinct else None


def _reduce(values: Least | None, axes: tuple[int, ...]) -> Least | None:
    if values is None or all(values.shape[axis] == 1 for axis in axes):
        return values
    least: Least = values.min(axes, keepdims=True)
    return least if any(_varies(least, axis) for axis in range(least.ndim)) else None


def _place(node: Node, base: Least | None, value: Least | None) -> Least:
    base, value = _compact(_full(base, node)), _compact(_full(value, node.inputs[1]))
    shape, box = list(np.maximum(base.shape, value.shape)), list[Any]()
    for axis, (start, step, count) in enumerate(zip(*node.attr, node.inputs[1].shape, strict=True)):
        is_part = count < node.shape[axis]
        shape[axis] = node.shape[axis] if is_part else shape[axis]
        box.append(slice(start, start + count * step, step) if is_part else slice(None))
    result = np.broadcast_to(base, shape).copy()
    result[(*box, ...)] = value
    return result


def _contract(node: Node, left: Least | None, right: Least | None) -> list[Least]:
    batch, summed = node.attr
    rows = node.inputs[0].ndim - batch - summed
    parts = []
    for values, skipped in ((left, 0), (right, rows)):
        if values is not None:
            kept = values.ndim - summed
            if (least := _reduce(values, tuple(range(kept, values.ndim)))) is not None:
                shape = (*least.shape[:batch], *(1,) * skipped, *least.shape[batch:kept])
                parts.append(least.reshape(shape + (1,) * (node.ndim - len(shape))))
    return parts


def _scatter(node: Node, base: Least | None, values: Least | None, anywhere: int) -> Least | None:
    indices = node.inputs[2:]
    count, rank = len(indices), indices[0].ndim
    if values is not None and values.size > 1 and values.shape[:rank] == (1,) * rank:
        # The positions run along the axes that are not indexed.
        return _merge(base, values[(0,) * rank + (None,) * count + (...,)])
    if node.attr != "set":
        return base
    if all(map(trace.is_constant, indices)):
        known = (trace.concrete(index, "An index") for index in indices)
        result: Least = apply_rule(node, _full(base, node), _full(values, node.inputs[1]), *known)
        return result
    # As in `x[i] = x[i] * 2`, values that follow the index are taken to go back where they were.
    return base if base is not None or values is None else np.full((1,) * node.ndim, anywhere)
