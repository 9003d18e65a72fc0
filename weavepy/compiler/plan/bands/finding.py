"""Decides which sums of wide nodes share a band, and puts calls of the bands in their place."""

from __future__ import annotations

import contextlib
import math
from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from weavepy.compiler import graph as g
from weavepy.compiler.graph import Graph, Kind, Node, Shape, topological_order
from weavepy.compiler.plan.bands.band import Band, crosses_rows
from weavepy.compiler.plan.bands.body import Body
from weavepy.compiler.plan.bands.frames import Frame, Sink, Unfit, find_frames, is_seed, is_vast
from weavepy.compiler.plan.bands.masks import find_doubts
from weavepy.compiler.plan.bands.picks import without_picks
from weavepy.compiler.plan.blocks import ceil_div
from weavepy.compiler.plan.simplify import Table, simplify, with_copies
from weavepy.compiler.symbolic import least, less, most
from weavepy.compiler.tuning import Tuning

_MOST_SINKS = 16  # in a band
_TERMS_BESIDES = 32  # that take as long as the usual elementwise work on a wide product


@dataclass(eq=False)
class _Group:
    sinks: list[Sink]
    body: Body
    needs: set[_Group] = field(default_factory=set)  # those whose results it reads


def in_bands(graph: Graph, tuning: Tuning) -> Graph | None:
    """None if it has no use for bands."""
    order, seeds = _survey(graph, tuning)
    with contextlib.suppress(Unfit):
        if copies := without_picks(order, find_frames(order, (), seeds, tuning)[0], tuning):
            graph = simplify(with_copies(graph, copies), tuning)
            order, seeds = _survey(graph, tuning)
    while seeds:
        frames, sinks, stored = find_frames(order, graph.roots(), seeds, tuning)
        if not stored:
            grouping = _Grouping(order, frames)
            stored = grouping.run(sinks) or grouping.better_stored(tuning)
            if not stored:
                return with_copies(graph, _with_calls(order, frames, grouping.groups, tuning))
        seeds -= stored
    return None


def _survey(graph: Graph, tuning: Tuning) -> tuple[list[Node], set[Node]]:
    order = sorted(topological_order(graph.roots()), key=lambda node: node.serial)
    return order, {node for node in order if is_seed(node, tuning)}


class _Grouping:
    """A sink joins the latest band of its seed, unless it needs more of that than its own row."""

    def __init__(self, order: list[Node], frames: dict[Node, Frame]) -> None:
        self._order, self._frames = order, frames
        self.groups: dict[Node, _Group] = {}  # by sink
        self._reads: dict[Node, frozenset[_Group]] = {}  # the nearest bands before each node
        self._latest: dict[Node, _Group] = {}  # by seed, as are these two
        self._is_turned: dict[Node, bool] = {}
        self._batches: dict[Node, Shape] = {}
        for node, frame in frames.items():
            batch = tuple(node.shape[axis] for axis in frame.batch)
            self._batches[frame.seed] = max(self._batches.get(frame.seed, ()), batch, key=len)

    def run(self, sinks: list[Sink]) -> set[Node]:
        """Returns the seeds of the first sink that no band can take."""
        by_node = {sink.node: sink for sink in sinks}
        for node in self._order:
            if node not in by_node:
                self._read_by(node)
                continue
            try:
                self.groups[node] = self._place(by_node[node])
            except Unfit:
                return set(self._frames[by_node[node].wide].seeds)
            self._reads[node] = frozenset([self.groups[node]])
        return set()

    def better_stored(self, tuning: Tuning) -> set[Node]:
        """The seeds for which bands are slower. A mask that halves the work makes up for much."""
        groups = {group: self._seeds(group) for group in self.groups.values()}
        counts = Counter(seed for seeds in groups.values() for seed in seeds)
        found, thin = set[Node](), set[Node]()
        for group, seeds in groups.items():
            body = group.body
            side, depth = least(*body.shape), most(*(x.inputs[0].shape[-1] for x in seeds))
            repeats = max(counts[seed] for seed in seeds) - 1
            widths = (x.shape[1] for x in body.results.values() if x.kind is Kind.CONTRACT)
            ample = 2 * most(tuning.band_rows, tuning.band_ratio * most(depth, *widths))
            bands = math.prod(body.batch) * ceil_div(body.shape[0], tuning.band_rows)
            is_deep = repeats * (depth + _TERMS_BESIDES) > tuning.repeated_depth
            found |= seeds if is_deep or bands < tuning.enough_tiles else set()
            if not find_doubts(body):
                found |= seeds if repeats and side * side < tuning.repeated_elements else set()
                thin |= seeds if side < ample else set()  # Its factors take as much memory.
        return {seed for seed in found if not is_vast(seed, tuning)} | thin

    def _seeds(self, group: _Group) -> set[Node]:
        return {seed for sink in group.sinks for seed in self._frames[sink.wide].seeds}

    def _place(self, sink: Sink) -> _Group:
        frame = self._frames[sink.wide]
        self._is_turned.setdefault(frame.seed, frame.sides[1] not in sink.axes)
        group = self._latest.get(frame.seed)
        if group and len(group.sinks) < _MOST_SINKS:
            body, needs = self._body([*group.sinks, sink], group)
            if group not in _with_their_needs(needs):
                group.sinks, group.body, group.needs = [*group.sinks, sink], body, needs
                return group
        group = self._latest[frame.seed] = _Group([sink], *self._body([sink], None))
        return group

    def _body(self, sinks: list[Sink], group: _Group | None) -> tuple[Body, set[_Group]]:
        wide = sinks[0].wide
        seed, sides = self._frames[wide][:2]
        is_turned = self._is_turned[seed]
        space = (
            *self._batches[seed],
            wide.shape[sides[is_turned]],
            wide.shape[sides[not is_turned]],
        )
        body = Body(space, self._frames, is_turned, lambda node: group in self._read_by(node))
        for sink in sinks:
            body.add(sink)
        return body, set().union(*map(self._read_by, body.arguments.values()))

    def _read_by(self, node: Node) -> frozenset[_Group]:
        if node not in self._reads:
            self._reads[node] = frozenset().union(*map(self._read_by, node.inputs))
        return self._reads[node]


def _with_their_needs(groups: set[_Group]) -> set[_Group]:
    found, pending = set(groups), list(groups)
    while pending:
        pending += (more := pending.pop().needs - found)
        found |= more
    return found


def _with_calls(
    order: list[Node], frames: dict[Node, Frame], groups: dict[Node, _Group], tuning: Tuning
) -> dict[Node, Node]:
    """Nodes keep their order, but for those that a call needs sooner."""
    values: dict[Node, Node] = {}  # for each sink, its value from a call on the old nodes
    for group in dict.fromkeys(groups.values()):
        values |= _call(group, tuning)
    new: dict[Node, Node] = {}
    table = Table()
    pending = [node for node in reversed(order) if node not in frames]
    while pending:
        node = pending[-1]
        sources = [values[node]] if node in values else node.inputs
        if missing := [source for source in sources if source not in new]:
            pending += missing
        elif pending.pop() not in new:
            copies = [new[source] for source in sources]
            if node in values:
                new[node] = copies[0]
            elif node.kind is Kind.VIEW:
                new[node] = table.merge(
                    g.locate(g.view(copies[0], node.shape, *node.attr), node.line)
                )
            else:
                new[node] = table.merge(node.with_inputs(*copies))
    return new


def _call(group: _Group, tuning: Tuning) -> dict[Node, Node]:
    body, line = group.body, group.sinks[0].node.line
    results, doubts = tuple(body.results.values()), find_doubts(body)
    read = set(topological_order([*results, doubts] if doubts else results))
    parameters = tuple(parameter for parameter in body.arguments if parameter in read)
    rows, columns = body.shape
    parts = least(tuning.band_chains // math.prod(body.batch), ceil_div(rows, 4 * tuning.band_rows))
    parts += parts % 2 * less(1, parts)  # Few chains share out evenly only if their number is even.
    parts = most(parts, 1) if any(map(crosses_rows, results)) else 1
    reach = most(0, *(limit for _, limit in body.triangles.values()))
    band = Band("band", parameters, results, None, body.batch, rows, columns, parts, reach, doubts)
    call = Node(
        Kind.CALL, tuple(body.arguments[x] for x in parameters), (), np.dtype(np.void), band
    )
    values = {}
    for position, (sink, result) in enumerate(zip(group.sinks, results, strict=True)):
        shape = (*body.batch, *[parts] * crosses_rows(result), *result.shape)
        value = Node(Kind.RESULT, (call,), shape, result.dtype, position)
        if crosses_rows(result):
            combiner = result.attr[0] if result.kind is Kind.REDUCE else "add"
            value = g.reduce(combiner, value, [len(body.batch)])
        values[sink.node] = g.locate(body.restore(sink, value), sink.node.line or line)
    return values
