"""Writes the kernel of one block, by asking which box of each value that block needs.

The question goes back through the graph as far as stored values. A view asks for a shifted or wider
box, a join for the parts that the box meets, and so on. Boxes of one value that overlap are merged,
so that each step of a stencil is computed once. Those that lie apart, as after `roll`, stay apart.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Generator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from weavepy.compiler import graph
from weavepy.compiler.graph import IndexMap, Kind, Node
from weavepy.compiler.graph.build import INDEX_DTYPE, scan_identity_of
from weavepy.compiler.graph.views import unit_move
from weavepy.interop.dask_backend.affine import Box, Formula, Range, frozen
from weavepy.interop.dask_backend.axes import links_of, movers
from weavepy.interop.dask_backend.folds import folds_of
from weavepy.interop.dask_backend.tasks import BlockRecipe
from weavepy.interop.recipes import Part

# It yields the boxes that it needs, is sent their places in the recipe, and gives its own.
Rule = Generator[list[tuple[Node, Box]], list[int], int]

_BOOL = np.dtype(bool)
# Boxes that do not overlap are still merged if they are this near and one is this thin.
_NEAR, _THIN = 8, 32


class Read(NamedTuple):
    """An argument of the kernel: a box of a stored value."""

    leaf: int
    box: tuple[tuple[Formula | int, Formula | int], ...]


class _Need:
    """A box of one node. It may have become a part of a larger one."""

    def __init__(self, box: Box, ranges: Mapping[int, Range] | None = None) -> None:
        self.box, self.ranges = box, ranges
        self.larger: _Need | None = None
        self.place = -1


class Writer:
    """The kernel's arguments are `reads` and then `numbers`."""

    def __init__(self, name: str, leaves: Mapping[Node, int]) -> None:
        self.recipe, self._leaves = BlockRecipe(name), leaves
        self.reads: list[Read] = []
        self.numbers: list[Formula | int] = []
        self._needs: defaultdict[Node, list[_Need]] = defaultdict(list)
        self._known: dict[Part, int] = {}

    def write(
        self, nodes: Sequence[Node], roots: Sequence[tuple[Node, Mapping[int, Range], bool]]
    ) -> list[int]:
        """Each root has its ranges by link, and whether it is a barrier. Gives their places."""
        wanted = []
        for node, ranges, is_barrier in roots:
            box = tuple(ranges.get(axis, (0, n)) for axis, n in enumerate(node.shape))
            wanted.append(_Need(box, ranges if is_barrier else None))
            self._needs[node].append(wanted[-1])
        steps = []
        for node in reversed(nodes):
            for need in _merged(self._needs.pop(node, [])):
                rule = self._rule(node, need)
                asked = [(source, _Need(box)) for source, box in next(rule)]
                for source, each in asked:
                    self._needs[source].append(each)
                steps.append((need, rule, [each for _, each in asked]))
        for need, rule, inputs in reversed(steps):
            try:
                rule.send([self._place_of(each) for each in inputs])
            except StopIteration as end:
                need.place = end.value
        return [self._place_of(need) for need in wanted]

    def _place_of(self, need: _Need) -> int:
        whole = need
        while whole.larger:
            whole = whole.larger
        return need.place if whole is need else self._within(whole.place, whole.box, need.box)

    # ---- Parts ----

    def _part(
        self, kind: Kind, inputs: Sequence[int], shape: Any, dtype: Any, attr: Any = None
    ) -> int:
        part = Part(kind, tuple(inputs), tuple(map(frozen, shape)), dtype, attr)
        if kind is Kind.CONSTANT:  # 0.0 equals -0.0.
            return self.recipe.add(part)
        if part not in self._known:
            self._known[part] = self.recipe.add(part)
        return self._known[part]

    def _view(self, place: int, shape: Any, origin: Any, moves: Any) -> int:
        index = IndexMap(tuple(map(frozen, origin)), tuple(moves))
        return self._part(Kind.VIEW, [place], shape, self.recipe.parts[place].dtype, index)

    def _within(self, place: int, outer: Box, box: Box) -> int:
        if self.recipe.parts[place].shape == tuple(map(frozen, _shape(box))):
            return place
        origin = [start - first for (start, _), (first, _) in zip(box, outer, strict=True)]
        return self._view(place, _shape(box), origin, _unit_moves(len(box), len(box)))

    def _full(self, shape: Any, value: Any) -> int:
        constant = self._part(Kind.CONSTANT, [], (), value.dtype, value)
        return self._view(constant, shape, (), [()] * len(shape))

    def _blank(self, box: Box, dtype: np.dtype[Any]) -> int:
        return self._full(_shape(box), np.zeros((), dtype)[()])

    def _put(self, base: int, outer: Box, value: int, box: Box) -> int:
        starts = tuple(frozen(a - b) for (a, _), (b, _) in zip(box, outer, strict=True))
        where, dtype = graph.Box(starts, (1,) * len(box)), self.recipe.parts[base].dtype
        return self._part(Kind.PLACE, [base, value], _shape(outer), dtype, where)

    def _number(self, number: Any) -> int:
        """It is given with each call, so that the kernel is the same wherever its block lies."""
        self.numbers.append(frozen(number))
        return self._part(Kind.PARAMETER, [], (), INDEX_DTYPE, -len(self.numbers))

    def _map(self, name: str, *inputs: int, dtype: Any = INDEX_DTYPE) -> int:
        return self._part(Kind.MAP, inputs, self.recipe.parts[inputs[0]].shape, dtype, name)

    # ---- Rules ----

    def _rule(self, node: Node, need: _Need) -> Rule:
        box = need.box
        if node.size == 0 or node in self._leaves or not node.inputs:
            yield []
            return self._source(node, box)
        match node.kind:
            case Kind.VIEW:
                return (yield from self._viewed(node, box))
            case Kind.PLACE:
                return (yield from self._placed(node, box))
            case Kind.RESHAPE:
                return (yield from self._reshaped(node, box))
        own = box
        if node.kind is Kind.SCAN and need.ranges is None:
            own = tuple((0, r[1]) if axis == node.attr[1] else r for axis, r in enumerate(box))
        ranges = {**(need.ranges or {}), **dict(enumerate(own))}
        asked = [
            (x, tuple(ranges.get(link, (0, n)) for link, n in zip(links, x.shape, strict=True)))
            for x, links in zip(node.inputs, links_of(node), strict=True)
        ]
        inputs = yield asked
        if node.kind is Kind.GATHER:
            return self._gathered(node, box, asked[0][1], inputs)
        if node.kind is Kind.SCATTER:
            return self._scattered(node, box, inputs)
        place = self._part(node.kind, inputs, _shape(own), node.dtype, node.attr)
        return place if own is box else self._within(place, own, box)

    def _source(self, node: Node, box: Box) -> int:
        if node.size == 0:
            return self._blank(box, node.dtype)
        if node in self._leaves:
            self.reads.append(
                Read(self._leaves[node], tuple((frozen(a), frozen(b)) for a, b in box))
            )
            return self._part(Kind.PARAMETER, [], _shape(box), node.dtype, len(self.reads) - 1)
        place = self._part(node.kind, [], _shape(box), node.dtype, node.attr)
        if node.kind is Kind.IOTA and frozen(box[0][0]) != 0:
            return self._map("add", place, self._number(box[0][0]))
        return place

    def _viewed(self, node: Node, box: Box) -> Rule:
        wanted, origin = [], []
        for axis, first in enumerate(node.attr.origin):
            behind = ahead = 0
            for own, step in movers(node, axis):
                start, stop = box[own]
                first, reach = first + start * step, (stop - start - 1) * abs(step)
                behind, ahead = (behind, ahead + reach) if step > 0 else (behind + reach, ahead)
            wanted.append((first - behind, first + ahead + 1))
            origin.append(behind)
        (source,) = yield [(node.inputs[0], tuple(wanted))]
        return self._view(source, _shape(box), origin, node.attr.moves)

    def _placed(self, node: Node, box: Box) -> Rule:
        base, value = node.inputs
        met, starts, covers = [], [], True
        for (start, stop), at, step, count in zip(box, *node.attr, value.shape, strict=True):
            first, end = max(0, -((at - start) // step)), min(-((at - stop) // step), count)
            if end <= first:
                return (yield [(base, box)])[0]
            met.append((first, end))
            starts.append(frozen(at + first * step - start))
            covers = covers and end - first >= stop - start
        if covers:
            return (yield [(value, tuple(met))])[0]
        inputs = yield [(base, box), (value, tuple(met))]
        where = graph.Box(tuple(starts), node.attr.steps)
        return self._part(Kind.PLACE, inputs, _shape(box), node.dtype, where)

    def _reshaped(self, node: Node, box: Box) -> Rule:
        """Each run of axes is flattened, cut to the elements that are wanted, and folded again."""
        folds = folds_of(node.inputs[0].shape, node.shape, box)
        sources = yield [(node.inputs[0], fold.source) for fold in folds]
        whole = self._blank(box, node.dtype) if len(folds) > 1 else None
        for fold, place in zip(folds, sources, strict=True):
            place = self._part(Kind.RESHAPE, [place], _shape(fold.have), node.dtype)
            place = self._within(place, fold.have, fold.need)
            place = self._part(Kind.RESHAPE, [place], _shape(fold.made), node.dtype)
            place = self._within(place, fold.made, fold.box)
            whole = place if whole is None else self._put(whole, box, place, fold.box)
        assert whole is not None
        return whole

    def _local(self, indices: list[int], box: Box, shape: Any) -> tuple[list[int], int | None]:
        """Indices into a box, and which of them lie in it, unless all do."""
        local, inside = [], None
        for index, (start, stop), extent in zip(indices, box, shape, strict=False):
            if (frozen(start), frozen(stop)) != (0, extent):
                index = self._map("subtract", self._clamped(index, extent), self._number(start))
                fits = self._map("equal", index, self._clamped(index, stop - start), dtype=_BOOL)
                inside = fits if inside is None else self._map("minimum", inside, fits, dtype=_BOOL)
            local.append(index)
        return local, inside

    def _clamped(self, index: int, extent: Any) -> int:
        index = self._map("maximum", index, self._full((), np.int64(0)))
        return self._map("minimum", index, self._number(extent - 1))

    def _gathered(self, node: Node, box: Box, source_box: Box, inputs: list[int]) -> int:
        """What lies in other blocks is left to them, and the sum of all is exact."""
        indices, inside = self._local(inputs[1:], source_box, node.inputs[0].shape)
        found = self._part(Kind.GATHER, [inputs[0], *indices], _shape(box), node.dtype)
        if inside is None:
            return found
        rank = node.inputs[1].ndim
        inside = self._view(inside, _shape(box), [0] * rank, _unit_moves(rank, len(box)))
        nothing = self._full((), scan_identity_of("add", node.dtype))
        return self._map("where", inside, found, nothing, dtype=node.dtype)

    def _scattered(self, node: Node, box: Box, inputs: list[int]) -> int:
        """Terms for other blocks go to a spare row."""
        base, values, *indices = inputs
        indices, inside = self._local(indices, box, node.shape)
        outer = box
        if inside is not None:
            start, stop = box[0]
            outer = ((start, stop + 1), *box[1:])
            indices[0] = self._map("where", inside, indices[0], self._number(stop - start))
            base = self._put(self._blank(outer, node.dtype), outer, base, box)
        place = self._part(
            Kind.SCATTER, [base, values, *indices], _shape(outer), node.dtype, node.attr
        )
        return self._within(place, outer, box)


def _shape(box: Sequence[Range]) -> tuple[Any, ...]:
    return tuple(stop - start for start, stop in box)


def _unit_moves(rank: int, count: int) -> list[tuple[int, ...]]:
    return [unit_move(rank, axis) for axis in range(count)]


def _merged(needs: list[_Need]) -> list[_Need]:
    if len(needs) < 2:
        return needs
    apart: list[_Need] = []
    for need in needs:
        while other := next((x for x in apart if _belong_together(x, need)), None):
            apart.remove(other)
            pairs = zip(other.box, need.box, strict=True)
            larger = _Need(tuple((min(a, c), max(b, d)) for (a, b), (c, d) in pairs))
            other.larger = need.larger = larger
            need = larger
        apart.append(need)
    return apart


def _belong_together(one: _Need, other: _Need) -> bool:
    for (a, b), (c, d) in zip(one.box, other.box, strict=True):
        if c - b > _NEAR or a - d > _NEAR:
            return False
        if not (c < b and a < d) and b - a > _THIN and d - c > _THIN:
            return False
    return True
