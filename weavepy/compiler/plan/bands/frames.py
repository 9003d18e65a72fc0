"""Finds the wide nodes of a graph, their rows and columns, and the sums that are taken of them."""

import math
from collections.abc import Collection, Sequence
from typing import NamedTuple

from weavepy.compiler import dtypes
from weavepy.compiler.graph import IndexMap, Kind, Node, Shape
from weavepy.compiler.graph.views import takes_all, unit_move
from weavepy.compiler.plan.products.order import LONGEST_CHUNK
from weavepy.compiler.symbolic import least
from weavepy.compiler.tuning import Tuning

DEEPEST = 150  # nodes, one inside another, that are copied


class Unfit(Exception):
    """Bands cannot do some of the work on a wide product."""


class Frame(NamedTuple):
    """How a wide node lies to the earliest wide product that it is made of."""

    seed: Node
    sides: tuple[int, int]  # its axes for the longest of the left factor, and of the right
    batch: tuple[int, ...]  # its other long axes, in the order of the seed's
    seeds: frozenset[Node]  # all such products

    def index_map(self, node: Node, batch: Shape, is_turned: bool) -> IndexMap:
        """From (*batch, rows, columns) into the node, in which some of `batch` may be one axis."""
        moves, axes, step = [], list(self.batch), 1
        for extent in reversed(batch):
            if not axes:
                raise Unfit
            moves.append(unit_move(node.ndim, axes[-1], step))
            step *= extent
            if step == node.shape[axes[-1]]:
                axes, step = axes[:-1], 1
        if axes:
            raise Unfit
        sides = self.sides[::-1] if is_turned else self.sides
        own = (unit_move(node.ndim, axis) for axis in sides)
        return IndexMap((0,) * node.ndim, (*reversed(moves), *own))


class Sink(NamedTuple):
    """A reduction of a wide node, or its product with a narrow one."""

    node: Node
    position: int  # of the wide node among its inputs
    axes: tuple[int, ...]  # those of the wide node that it sums

    @property
    def wide(self) -> Node:
        return self.node.inputs[self.position]


def find_frames(
    order: Sequence[Node], kept: Collection[Node], seeds: Collection[Node], tuning: Tuning
) -> tuple[dict[Node, Frame], list[Sink], set[Node]]:
    """The wide nodes, their sinks, and the seeds that have to be stored after all."""
    frames: dict[Node, Frame] = {}
    sinks, stored = list[Sink](), set[Node]()
    for node in order:
        sources = [frames[source] for source in node.inputs if source in frames]
        if not sources:
            if node in seeds:
                frames[node] = _of_seed(node)
        elif frame := _passed_on(node, sources):
            frames[node] = frame
        elif len(sources) == 1 and (sink := _as_sink(node, frames, tuning)):
            sinks.append(sink)
        else:
            stored.update(*(source.seeds for source in sources))
    stored.update(*(frames[node].seeds for node in kept if node in frames))
    return frames, sinks, stored


def _of_seed(node: Node) -> Frame:
    batch, end = node.attr.batch, node.inputs[0].ndim - 1
    left, right = (
        max(reversed(axes), key=node.shape.__getitem__)
        for axes in (range(batch, end), range(end, node.ndim))
    )
    others = (axis for axis, n in enumerate(node.shape) if axis not in (left, right) and n != 1)
    return Frame(node, (left, right), tuple(others), frozenset([node]))


def is_seed(node: Node, tuning: Tuning) -> bool:
    """Whether it is a product whose result is large, and far larger than its factors."""
    if node.kind is not Kind.CONTRACT or node.attr.summed != 1 or not _has_kernels(node):
        return False
    if any(factor.ndim - 1 == node.attr.batch for factor in node.inputs):
        return False
    if node.size * node.dtype.itemsize < tuning.banded_bytes:
        return False
    (left, right), depth = node.inputs, node.inputs[0].shape[-1]
    if left is right and depth > tuning.symmetric_terms and not is_vast(node, tuning):
        return False  # Stored, only half of it is computed.
    return _is_narrow(depth, node, _of_seed(node), tuning)


def _has_kernels(product: Node) -> bool:
    return product.dtype.char in "fd"


def _is_narrow(width: int, wide: Node, frame: Frame, tuning: Tuning) -> bool:
    side = least(*(wide.shape[axis] for axis in frame.sides))
    if side <= tuning.band_rows or width * tuning.band_ratio > side:
        return False
    if width <= tuning.band_depth:
        return True
    # Each chain of bands may have partial sums of this width.
    return (
        width <= LONGEST_CHUNK and 2 * tuning.band_chains * width <= side and is_vast(wide, tuning)
    )


def is_vast(node: Node, tuning: Tuning) -> bool:
    return bool(node.size * node.dtype.itemsize >= tuning.vast_bytes)


def _passed_on(node: Node, sources: list[Frame]) -> Frame | None:
    frame = min(sources, key=lambda source: source.seed.serial)
    if node.kind is Kind.MAP and not dtypes.is_complex(node.dtype):
        return frame._replace(seeds=frame.seeds.union(*(source.seeds for source in sources)))
    source = node.inputs[0]
    if node.kind is Kind.VIEW and node.size == source.size and takes_all(node):
        moved = {move.index(1): axis for axis, move in enumerate(node.attr.moves) if 1 in move}
        if len(moved) == len(frame.batch) + 2:
            sides = moved[frame.sides[0]], moved[frame.sides[1]]
            return frame._replace(sides=sides, batch=tuple(moved[axis] for axis in frame.batch))
    if node.kind is Kind.RESHAPE and node.ndim > 2 and node.shape[-2:] == source.shape[-2:]:
        is_last = min(frame.sides) == source.ndim - 2
        if is_last and list(frame.batch) == sorted(frame.batch):
            first, second = (axis + node.ndim - source.ndim for axis in frame.sides)
            batch = tuple(axis for axis, n in enumerate(node.shape[:-2]) if n != 1)
            return frame._replace(sides=(first, second), batch=batch)
    return None


def _as_sink(node: Node, frames: dict[Node, Frame], tuning: Tuning) -> Sink | None:
    position = int(node.inputs[0] not in frames)
    wide = node.inputs[position]
    frame = frames[wide]
    if node.kind is Kind.REDUCE and node.attr[0] in ("add", "minimum", "maximum"):
        axes = node.attr[1]
        return Sink(node, 0, axes) if set(axes) & set(frame.sides) else None
    if node.kind is not Kind.CONTRACT or not _has_kernels(node):
        return None
    (batch, summed), other = node.attr, node.inputs[1 - position]
    axes = tuple(range(wide.ndim - summed, wide.ndim))
    if sum(side in axes for side in frame.sides) != 1 or min(frame.sides) < batch:
        return None
    width = math.prod(other.shape[batch : other.ndim - summed])
    return Sink(node, position, axes) if _is_narrow(width, wide, frame, tuning) else None
