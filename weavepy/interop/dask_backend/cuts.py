"""Works out where each value of a graph is cut into blocks, given the chunks of its parameters.

Any block of any value can be computed, so the choice of cuts affects only speed and memory.
"""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from weavepy.compiler import graph
from weavepy.compiler.graph import Kind, Node, at_line
from weavepy.compiler.graph.build import identity_of
from weavepy.compiler.ops import Term
from weavepy.interop.dask_backend.axes import links_of, movers, regrouped

Edges = tuple[int, ...]  # where the blocks along an axis start, and then its extent
Chunks = tuple[tuple[int, ...], ...]  # their lengths along each axis, as Dask has them

_SLIVER = 4  # A block this many times shorter than the usual one joins its neighbour.
_MOST_JOINED = 4  # of the arguments' largest chunks, in one block
_MOST_PAIRS = 250_000  # of a block of indices and a block that they may point into


class Cut(NamedTuple):
    edges: Edges
    usual: int  # the length of a block, going by the argument that the cut comes from


def edges_of(lengths: Iterable[int]) -> Edges:
    return tuple(itertools.accumulate(lengths, initial=0))


def lengths_of(edges: Edges) -> tuple[int, ...]:
    return tuple(stop - start for start, stop in itertools.pairwise(edges))


class Cuts:
    """A copy of a graph, with the cuts of each node.

    A *barrier* is a node that is worked out block by block and then put together by Dask: one with
    a cut inner axis, a scan within each block, or the mark that stands for that scan's carries.
    """

    def __init__(self, name: str, roots: list[Node], chunks: Mapping[int, Chunks]) -> None:
        self._name, self._chunks = name, chunks
        self.cuts: dict[Node, dict[int, Cut]] = {}  # by link
        self.barriers: set[Node] = set()
        self.copies: dict[Node, Node] = {}
        self._largest = max(math.prod(map(max, each)) for each in chunks.values()) or 1
        self._given: dict[int, Cut] = {}  # by extent, the finest among the arguments
        self._seen: defaultdict[int, list[Edges]] = defaultdict(list)  # by the count of blocks
        for cut in (cut for each in chunks.values() for cut in _cuts_of(each).values()):
            _offer(self._given, cut.edges[-1], cut)
            self._seen[len(cut.edges) - 1].append(cut.edges)
        graph.rewrite(roots, self._cut, self.copies)

    def grid(self, node: Node) -> dict[int, Edges]:
        """By link, the blocks in which a node is stored."""
        cuts = self.cuts[node] or self._cut_afresh(node.shape)
        return {link: _without_giants(cut) for link, cut in cuts.items()}

    def _cut_afresh(self, shape: graph.Shape) -> dict[int, Cut]:
        """For a large value that has no cuts from its inputs, such as `np.zeros_like(x)`."""
        if math.prod(shape) <= self._largest:
            return {}
        return {axis: self._given[n] for axis, n in enumerate(shape) if n in self._given}

    def _cut(self, node: Node) -> Node:
        if node.size == 0:
            return self._enter(node, {})
        match node.kind:
            case Kind.PARAMETER:
                return self._enter(node, _cuts_of(self._chunks.get(node.attr, ())))
            case Kind.VIEW:
                return self._enter(node, self._of_view(node))
            case Kind.PLACE:
                return self._enter(node, self._of_place(node))
            case Kind.RESHAPE:
                return self._enter(node, self._of_reshape(node))
            case Kind.SCAN:
                return self._scan(node)
            case Kind.GATHER:
                return self._gather(node)
            case Kind.SCATTER:
                return self._scatter(node)
        return self._enter(node, self._inherited(node))

    def _enter(self, node: Node, cuts: dict[int, Cut]) -> Node:
        self.cuts[node] = {link: cuts[link] for link in sorted(cuts) if len(cuts[link].edges) > 2}
        if any(link >= node.ndim for link in self.cuts[node]):
            self.barriers.add(node)
        return node

    def _add(self, root: Node) -> Node:
        """Enters nodes that are made here."""
        new = {node: node for node in graph.topological_order([root], self.cuts.__contains__)}
        return graph.rewrite([root], self._cut, {x: x for x in new if x in self.cuts})[0]

    def _inherited(self, node: Node) -> dict[int, Cut]:
        cuts: dict[int, Cut] = {}
        for source, links in zip(node.inputs, links_of(node), strict=True):
            for axis, cut in self.cuts[source].items():
                if axis < source.ndim:
                    _offer(cuts, links[axis], cut)
        return cuts

    # ---- Nodes that move elements ----

    def _settled(self, inner: Iterable[int], extent: int, usual: int) -> Cut:
        """Blocks like these, or like some in use: those share stages, and a loop's do not drift."""
        if extent in self._given and usual <= 2 * self._given[extent].usual:
            return self._given[extent]
        edges = [0]
        for edge in sorted(inner):
            if _SLIVER * min(edge - edges[-1], extent - edge) >= usual:
                edges.append(edge)
        for known in (seen := self._seen[len(edges)]):
            slack = usual // (_SLIVER if known[-1] == extent else _SLIVER**2)
            pairs = zip(known, edges, strict=False)
            if known[-2] < extent and all(abs(a - b) <= slack for a, b in pairs):
                return Cut((*known[:-1], extent), usual)
        seen.append((*edges, extent))
        return Cut(seen[-1], usual)

    def _of_view(self, view: Node) -> dict[int, Cut]:
        (source,), cuts = view.inputs, dict[int, Cut]()
        for axis, cut in self.cuts[source].items():
            if axis >= source.ndim or not (walks := movers(view, axis)):
                continue
            own, step = max(walks, key=lambda walk: abs(walk[1]) * view.shape[walk[0]])
            origin, extent = view.attr.origin[axis], view.shape[own]
            if step != 1 or extent != source.shape[axis]:
                distances = (edge - origin if step > 0 else origin + 1 - edge for edge in cut.edges)
                inner = [-(-distance // abs(step)) for distance in distances]
                cut = self._settled(inner, extent, -(-cut.usual // abs(step)))
            _offer(cuts, own, cut)
        return cuts

    def _of_place(self, node: Node) -> dict[int, Cut]:
        (base, value), cuts = node.inputs, dict[int, Cut]()
        for axis, (start, step) in enumerate(zip(*node.attr, strict=True)):
            outer, inner = self.cuts[base].get(axis), self.cuts[value].get(axis)
            extent, stop = node.shape[axis], start + value.shape[axis] * step
            if outer:
                cuts[axis] = outer
            if inner and value.shape[axis] == extent:
                _offer(cuts, axis, inner)
            elif inner:
                edges = outer.edges if outer else ()
                around = [edge for edge in edges if not start < edge < stop]
                if not outer or len(edges) - len(around) < len(inner.edges) - 2:
                    around += [start + edge * step for edge in inner.edges]
                    cuts[axis] = self._settled(around, extent, inner.usual * step)
        # Arrays that are each one block along an axis may be joined into one far larger.
        for axis, (n, part) in enumerate(zip(node.shape, value.shape, strict=True)):
            size = math.prod(_usual(node, cuts))
            if axis not in cuts and part < n and size > _MOST_JOINED * self._largest:
                usual = part * max(self._largest * n // (size * part), 1)
                cuts[axis] = self._settled(range(0, n, usual), n, usual)
        return cuts

    def _of_reshape(self, node: Node) -> dict[int, Cut]:
        (source,), cuts = node.inputs, dict[int, Cut]()
        for before, after in regrouped(source.shape, node.shape):
            known = [self.cuts[source].get(axis) for axis in before]
            if any(known):
                old, new = [source.shape[a] for a in before], [node.shape[a] for a in after]
                cuts.update(zip(after, _reshaped(old, known, new, self._largest), strict=False))
        return cuts

    # ---- Barriers ----

    def _scan(self, node: Node) -> Node:
        combiner, axis = node.attr
        if axis not in self.cuts[self._enter(node, self._inherited(node))]:
            return node
        carries = Node(Kind.MARK, (node,), node.shape, node.dtype)
        self.barriers |= {node, self._enter(carries, self.cuts[node])}
        return self._add(graph.elementwise(combiner, carries, node))

    def _gather(self, node: Node) -> Node:
        """Each block of the source gives the elements that it has."""
        cuts, (source, index, *_) = self._inherited(node), node.inputs
        inner = [cut for link, cut in cuts.items() if link >= node.ndim]
        if inner and index.ndim and cuts.keys().isdisjoint(range(index.ndim)):
            axis = index.shape.index(max(index.shape))
            usual = math.prod(_usual(source, self.cuts[source])[: len(node.inputs) - 1])
            usual = max(usual * index.shape[axis] // index.size, 1)
            cuts[axis] = self._settled(range(0, index.shape[axis], usual), index.shape[axis], usual)
        return self._paired(self._enter(node, cuts), range(index.ndim))

    def _scatter(self, node: Node) -> Node:
        """Each block of terms starts from nothing, so that the base is counted once."""
        (base, values, *indices), cuts = node.inputs, self._inherited(node)
        if all(link < node.ndim for link in cuts):
            return self._enter(node, cuts)
        if node.attr == "set":
            return self._add(_set_in_order(base, values, indices))
        blank = self._add(graph.full(node.shape, identity_of(node.attr, node.dtype), node.dtype))
        terms = node.with_inputs(blank, values, *indices)
        self._enter(terms, self._cut_afresh(node.shape) | cuts)
        return self._add(
            graph.elementwise(node.attr, base, self._paired(terms, range(len(indices))))
        )

    def _paired(self, node: Node, axes: range) -> Node:
        """Refuses too many tasks, where each block of these axes meets each inner one."""
        counts = {link: len(cut.edges) - 1 for link, cut in self.cuts[node].items()}
        own = math.prod(counts.get(axis, 1) for axis in axes)
        inner = math.prod(count for link, count in counts.items() if link >= node.ndim)
        if min(own, inner) > 1 and own * inner > _MOST_PAIRS:
            raise ValueError(
                f"{self._name} indexes a chunked axis by a chunked array, which takes a task for "
                f"each of {own * inner:,} pairs of chunks. Use larger chunks, or slices."
                + at_line(node.line)
            )
        return node


def _cuts_of(chunks: Chunks) -> dict[int, Cut]:
    cuts = (Cut(edges_of(filter(None, lengths)), max(lengths)) for lengths in chunks)
    return {axis: cut for axis, cut in enumerate(cuts) if len(cut.edges) > 2}


def _usual(node: Node, cuts: Mapping[int, Cut]) -> list[int]:
    return [cuts[axis].usual if axis in cuts else n for axis, n in enumerate(node.shape)]


def _offer(cuts: dict[int, Cut], link: int, cut: Cut) -> None:
    """The finest wins."""
    if link not in cuts or len(cut.edges) > len(cuts[link].edges):
        cuts[link] = cut


def _without_giants(cut: Cut) -> Edges:
    edges = []
    for start, stop in itertools.pairwise(cut.edges):
        count = -((start - stop) // cut.usual) if stop - start >= 2 * cut.usual else 1
        edges += [start + (stop - start) * at // count for at in range(count)]
    return (*edges, cut.edges[-1])


def _reshaped(
    old: Sequence[int], cuts: Sequence[Cut | None], new: Sequence[int], most: int
) -> list[Cut]:
    """The cuts of a run of axes. Each block is a run of elements, of about the old size."""
    if len(old) == len(new) == 1 and cuts[0]:
        return [cuts[0]]
    lengths = [cut.usual if cut else n for cut, n in zip(cuts, old, strict=True)]
    first = next(axis for axis, cut in enumerate(cuts) if cut)
    size = min(math.prod(lengths), max(math.prod(lengths[first:]), most))  # as after `tile`

    def leading(shape: Sequence[int]) -> tuple[int, int]:
        """The axis along which such a run ends, and the elements in one step of it."""
        steps = ((axis, math.prod(shape[axis + 1 :])) for axis in range(len(shape)))
        return next((axis, step) for axis, step in steps if step <= size)

    (old_axis, old_step), (axis, step) = leading(old), leading(new)
    usual, edges = size // step, set(range(0, new[axis], size // step))
    if axis == 0:
        own, count, row = cuts[old_axis], size // old_step, old[old_axis] * old_step
        starts = own.edges if own and own.usual == count else range(0, old[old_axis], count)
        rows = range(0, math.prod(old), row)
        edges = {(first + start * old_step) // step for first in rows for start in starts}
    singles = [Cut(tuple(range(n + 1)), 1) for n in new[:axis]]
    return [*singles, Cut(tuple(sorted({*edges, new[axis]})), usual)]


def _set_in_order(base: Node, values: Node, indices: list[Node]) -> Node:
    """A scatter that sets, as a search for the last term that goes to each place."""
    shape, count = indices[0].shape, indices[0].size
    order = graph.reshape(graph.iota(count), shape)
    nobody = graph.full(base.shape[: len(indices)], -1, order.dtype)
    last = graph.scatter("maximum", nobody, indices, order)
    found = graph.gather(graph.reshape(values, (count, *base.shape[last.ndim :])), [last])
    is_set = graph.expand_dims((Term(last) > -1).node, range(last.ndim, base.ndim))
    return graph.elementwise("where", is_set, found, base)
