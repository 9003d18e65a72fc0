"""Works out where each value of a graph is cut into chunks, given the cuts of its parameters."""

from __future__ import annotations

import contextlib
import itertools
import operator
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import dask.array as da

from weavepy.compiler import graph
from weavepy.compiler.graph import Kind, Node
from weavepy.compiler.graph.build import identity_of
from weavepy.compiler.graph.views import unit_move

# Where an axis of an input goes: to that axis of the result; from the result's rank on, into that
# sum (or other reduction); or, if None, nowhere that lets it be cut.
Links = tuple[int | None, ...]

_ACTIONS = {
    Kind.VIEW: "takes windows, repeats or a diagonal of",
    Kind.RESHAPE: "reshapes",
    Kind.PLACE: "joins, pads or assigns to a part of",
    Kind.SCAN: "accumulates along",
    Kind.GATHER: "picks elements by index from",
    Kind.SCATTER: "assigns by index along",
}


class Cut(NamedTuple):
    """The chunks along one axis, and the axis of the argument that they come from."""

    sizes: tuple[int, ...]
    label: str
    axis: int


class Move(NamedTuple):
    """The `attr` of a mark for a slice or a reshape across chunks, which Dask itself makes."""

    apply: Callable[[Any], Any]


def links_of(node: Node) -> list[Links]:
    """For each input."""
    rank, inputs = node.ndim, node.inputs
    same = tuple(range(rank))
    match node.kind:
        case Kind.MAP:
            return [same] * len(inputs)
        case Kind.VIEW:
            return [tuple(_view_link(node, axis) for axis in range(inputs[0].ndim))]
        case Kind.RESHAPE:
            result_axes = {key: axis for axis, key in enumerate(_blocks(node))}
            return [tuple(result_axes.get(key) for key in _blocks(inputs[0]))]
        case Kind.PLACE:
            return [tuple(a if inputs[1].shape[a] == node.shape[a] else None for a in same)] * 2
        case Kind.REDUCE:
            axes = node.attr[1]
            return [tuple(rank + axes.index(a) if a in axes else a for a in same)]
        case Kind.SCAN:
            return [tuple(None if axis == node.attr[1] else axis for axis in same)]
        case Kind.GATHER:
            count, index_rank = len(inputs) - 1, inputs[1].ndim
            return [(None,) * count + same[index_rank:], *[same[:index_rank]] * count]
        case Kind.SCATTER:
            count = len(inputs) - 2
            terms = tuple(None if node.attr == "set" else rank + a for a in range(inputs[2].ndim))
            return [(None,) * count + same[count:], terms + same[count:], *[terms] * count]
        case Kind.CONTRACT:
            batch, summed = node.attr
            rows_end, terms = inputs[0].ndim - summed, tuple(range(rank, rank + summed))
            return [same[:rows_end] + terms, same[:batch] + same[rows_end:] + terms]
    return [(None,) * source.ndim for source in inputs]


def can_cut(node: Node, axis: int) -> bool:
    """Whether a range of this axis of the result can be computed alone."""
    if node.kind is Kind.IOTA or (node.kind is Kind.VIEW and not any(node.attr.moves[axis])):
        return True
    return any(axis in links for links in links_of(node))


def _view_link(view: Node, axis: int) -> int | None:
    source, movers = view.inputs[0], _movers(view, axis)
    if len(movers) != 1 or view.attr.moves[movers[0]] != unit_move(source.ndim, axis):
        return None
    return movers[0] if view.shape[movers[0]] == source.shape[axis] else None


def _movers(view: Node, axis: int) -> list[int]:
    """The axes of a view that walk along this axis of its source."""
    return [own for own, move in enumerate(view.attr.moves) if move[axis]]


def _blocks(node: Node) -> list[tuple[int, int]]:
    """For each axis, its extent and how often it repeats. A reshape keeps those that match."""
    repeats = itertools.accumulate(node.shape, operator.mul, initial=1)
    return list(zip(node.shape, repeats, strict=False))


class Cuts:
    """A copy of a graph, with the cuts and the level of each node.

    A *barrier* is a node that needs several chunks for one of its own, so it ends a stage. A
    node's level is the number of barriers on the longest path to it.
    """

    def __init__(self, name: str, roots: list[Node], arrays: Mapping[int, tuple[str, Any]]) -> None:
        self._name = name
        # By link, so a reduction has entries beyond its rank.
        self.cuts: dict[Node, dict[int, Cut]] = {}
        self.levels: dict[Node, int] = {}
        self.barriers: set[Node] = set()
        self.copies: dict[Node, Node] = {}
        self._arrays = arrays
        graph.rewrite(roots, self._cut, self.copies)

    def _cut(self, node: Node) -> Node:
        if node.kind is Kind.PARAMETER and node.attr in self._arrays:
            label, array = self._arrays[node.attr]
            return self._enter(node, {a: Cut(c, label, a) for a, c in enumerate(array.chunks)})
        if node.kind is Kind.VIEW:
            return self._infer(self._slice_first(node))
        if node.kind is Kind.RESHAPE:
            return self._reshape(node)
        if node.kind is Kind.SCATTER and node.attr != "set":
            return self._scatter(node)
        return self._infer(node)

    def chunks(self, node: Node) -> tuple[tuple[int, ...], ...]:
        cuts = self.cuts[node]
        return tuple(cuts[a].sizes if a in cuts else (n,) for a, n in enumerate(node.shape))

    def ready_at(self, node: Node) -> int:
        """The lowest level of a stage that can use the node."""
        return self.levels[node] + (node in self.barriers)

    def _enter(self, node: Node, cuts: dict[int, Cut]) -> Node:
        self.cuts[node] = {link: cut for link, cut in sorted(cuts.items()) if len(cut.sizes) > 1}
        self.levels[node] = max(map(self.ready_at, node.inputs), default=0)
        if any(link >= node.ndim for link in self.cuts[node]):
            self.barriers.add(node)
        return node

    def _infer(self, node: Node) -> Node:
        """Where inputs are cut differently, the finest wins and the rest are rechunked."""
        cuts: dict[int, Cut] = {}
        for source, links in zip(node.inputs, links_of(node), strict=True):
            for axis, link in enumerate(links):
                if (cut := self.cuts[source].get(axis)) is None:
                    continue
                if link is None:
                    raise ValueError(
                        f"{self._name} cannot be split by chunks: it "
                        f"{_ACTIONS.get(node.kind, 'needs the whole of')} axis {cut.axis} of "
                        f"`{cut.label}`, which has {len(cut.sizes)} chunks. Make that axis one "
                        f"chunk, with .rechunk({{{cut.axis}: -1}}), or leave that step to Dask."
                    )
                if link not in cuts or len(cut.sizes) > len(cuts[link].sizes):
                    cuts[link] = cut
        return self._enter(node, cuts)

    def _move(self, source: Node, apply: Callable[[Any], Any]) -> Node:
        model = apply(da.empty(source.shape, chunks=self.chunks(source)))
        node = Node(Kind.MARK, (source,), model.shape, source.dtype, Move(apply))
        known = self.cuts[source]
        first = next(iter(known.values()))
        cuts = {a: known.get(a, first)._replace(sizes=c) for a, c in enumerate(model.chunks)}
        self.barriers.add(self._enter(node, cuts))
        return node

    def _reshape(self, node: Node) -> Node:
        (source,), (links,) = node.inputs, links_of(node)
        if any(link is None and axis in self.cuts[source] for axis, link in enumerate(links)):
            # Dask only merges and splits axes.
            with contextlib.suppress(NotImplementedError):
                return self._move(source, operator.methodcaller("reshape", node.shape))
        return self._infer(node)

    def _slice_first(self, view: Node) -> Node:
        """The same view, of a source that is already sliced along its cut axes."""
        (source,) = view.inputs
        origin, moves = list(view.attr.origin), [list(move) for move in view.attr.moves]
        key = [slice(None)] * source.ndim
        for axis in range(source.ndim):
            movers = _movers(view, axis)
            if axis in self.cuts[source] and _view_link(view, axis) is None and len(movers) < 2:
                count, step = 1, 1
                for mover in movers:
                    count, step, moves[mover][axis] = view.shape[mover], moves[mover][axis], 1
                stop = origin[axis] + count * step
                key[axis], origin[axis] = slice(origin[axis], stop if stop >= 0 else None, step), 0
        if key == [slice(None)] * source.ndim:
            return view
        sliced = self._move(source, operator.itemgetter(tuple(key)))
        index = view.attr._replace(origin=tuple(origin), moves=tuple(map(tuple, moves)))
        return Node(Kind.VIEW, (sliced,), view.shape, view.dtype, index)

    def _scatter(self, node: Node) -> Node:
        """Each chunk of terms starts from nothing, so that the base is counted once."""
        base, *rest = node.inputs
        blank = graph.full(node.shape, identity_of(node.attr, node.dtype), node.dtype)
        for part in graph.topological_order([blank]):
            self._infer(part)
        terms = self._infer(node.with_inputs(blank, *rest))
        if terms not in self.barriers:
            return self._infer(node)
        return self._infer(graph.elementwise(node.attr, base, terms))
