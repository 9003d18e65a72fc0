"""Follows a nest's loop indices down through views, keeping them affine.

A reshape or a PLACE is not affine in general. It becomes so once a loop is split in two or its
range is cut, and these functions ask for that by raising.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

from weavepy.compiler.graph import IndexMap, Node, Shape
from weavepy.compiler.graph.strides import reshaped_strides
from weavepy.compiler.graph.views import before_reshape, identity_map, index_range, one_side
from weavepy.compiler.plan.nest import Operand
from weavepy.compiler.program import Strided


@dataclass(frozen=True, slots=True)
class Domain:
    """Loops that cover a box of some array: `index` maps their indices to the array's."""

    extents: Shape
    index: IndexMap

    @staticmethod
    def whole(shape: Shape) -> Domain:
        return Domain(shape, identity_map(shape))

    def axis_of(self, loop: int) -> int | None:
        return next((axis for axis, step in enumerate(self.index.moves[loop]) if step), None)

    def split(self, loop: int, inner: int) -> Domain:
        extents, moves = list(self.extents), list(self.index.moves)
        outer = extents[loop] // inner
        extents[loop : loop + 1] = outer, inner
        moves.insert(loop, tuple(step * inner * (outer > 1) for step in moves[loop]))
        return Domain(tuple(extents), IndexMap(self.index.origin, tuple(moves)))

    def part(self, loop: int, start: int, stop: int) -> Domain:
        extents, moves = list(self.extents), list(self.index.moves)
        origin = [
            at + start * step for at, step in zip(self.index.origin, moves[loop], strict=True)
        ]
        extents[loop] = stop - start
        moves[loop] = tuple(step * (extents[loop] > 1) for step in moves[loop])
        return Domain(tuple(extents), IndexMap(tuple(origin), tuple(moves)))


class NotAffine(Exception):
    """`node` cannot be read in these loops. Putting it in memory always helps."""

    def __init__(self, node: Node) -> None:
        self.node = node


class NeedsSplit(NotAffine):
    """It also helps to make `loop` two loops, the inner one of extent `inner`."""

    def __init__(self, node: Node, loop: int, inner: int) -> None:
        super().__init__(node)
        self.loop, self.inner = loop, inner


class NeedsCut(NotAffine):
    """It also helps to run `loop` up to `at`, and from there on, as two nests."""

    def __init__(self, node: Node, loop: int, at: int) -> None:
        super().__init__(node)
        self.loop, self.at = loop, at


def dot(left: tuple[int, ...], right: tuple[int, ...]) -> int:
    return sum(a * b for a, b in zip(left, right, strict=True))


def operand_at(array: Strided, index: IndexMap) -> Operand:
    strides = tuple(dot(move, array.strides) for move in index.moves)
    offset = array.offset + dot(index.origin, array.strides)
    return Operand(array.buffer, offset, strides, array.dtype, (), array.version)


def viewed(array: Strided, shape: Shape, index: IndexMap) -> Strided:
    return operand_at(array, index).region(shape)


def reshaped(array: Strided, shape: Shape) -> Strided | None:
    """The same memory in another shape, if strides can express it."""
    strides = reshaped_strides(array.shape, array.strides, shape)
    if math.prod(shape) == 1:
        strides = (array.dtype.itemsize,) * len(shape)
    return None if strides is None else array._replace(shape=shape, strides=strides)


def through_reshape(node: Node, extents: Shape, index: IndexMap) -> IndexMap:
    """The index into the source. It is exact if no axis can carry into the next."""
    shape, result = node.inputs[0].shape, before_reshape(node, index)
    for axis in reversed(range(len(shape))):
        low, high = index_range(extents, result, axis)
        if low < 0 or high >= shape[axis]:
            raise _stop_carry(node, extents, result, axis)
    return result


def _stop_carry(node: Node, extents: Shape, index: IndexMap, axis: int) -> NotAffine:
    length = node.inputs[0].shape[axis]
    loop = max(range(len(extents)), key=lambda n: abs(index.moves[n][axis]) * (extents[n] - 1))
    step, start = index.moves[loop][axis], index.origin[axis]
    room = length - 1 - start if step > 0 else start
    before_carry, period = room // abs(step) + 1, length // abs(step)
    if length % step or before_carry >= extents[loop]:
        return NotAffine(node)
    if before_carry < period:
        return NeedsCut(node, loop, before_carry)
    if extents[loop] % period:
        return NeedsCut(node, loop, extents[loop] - extents[loop] % period)
    return NeedsSplit(node, loop, period)


def through_place(node: Node, extents: Shape, index: IndexMap) -> tuple[Node, IndexMap]:
    """The base or the value, whichever all of these loops read, and the index into it."""
    side = one_side(node, extents, index)
    if side is not None:
        return side
    for axis, (start, step) in enumerate(zip(*node.attr, strict=True)):
        loops = [loop for loop, move in enumerate(index.moves) if move[axis]]
        if step != 1 or len(loops) != 1:
            continue
        low, high = index_range(extents, index, axis)
        origin, move = index.origin[axis], index.moves[loops[0]][axis]
        for edge in (start, start + node.inputs[1].shape[axis]):
            if low < edge <= high:
                distance = edge - origin if move > 0 else origin - edge + 1
                raise NeedsCut(node, loops[0], -(-distance // abs(move)))
    raise NotAffine(node)


def uncovered(
    shape: Shape, boxes: list[tuple[Shape, Shape]], most: int
) -> list[tuple[Shape, Shape]]:
    """What `boxes` leave of an array, or all of it if that takes more than `most` boxes.

    A box is its starts and its stops.
    """
    whole = [((0,) * len(shape), shape)]
    left = whole
    for starts, stops in boxes:
        left = [piece for box in left for piece in _subtract(box, starts, stops)]
        if len(left) > 4 * most:
            return whole
    return left if len(left) <= most else whole


def _subtract(box: tuple[Shape, Shape], starts: Shape, stops: Shape) -> list[tuple[Shape, Shape]]:
    low, high = list(box[0]), list(box[1])
    overlap = [min(h, b) - max(lo, a) for lo, h, a, b in zip(low, high, starts, stops, strict=True)]
    if math.prod(max(extent, 0) for extent in overlap) == 0:
        return [box]
    pieces = []
    for axis, (start, stop) in enumerate(zip(starts, stops, strict=True)):
        if low[axis] < start:
            pieces.append((tuple(low), (*high[:axis], start, *high[axis + 1 :])))
            low[axis] = start
        if stop < high[axis]:
            pieces.append(((*low[:axis], stop, *low[axis + 1 :]), tuple(high)))
            high[axis] = stop
    return pieces
