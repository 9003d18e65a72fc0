"""Follows a nest's loop indices down through views, keeping them affine.

A reshape or a PLACE is not affine in general. It becomes so once a loop is split in two or its
range is cut, and these functions ask for that by raising.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from weavepy.compiler.graph import IndexMap, Node, Shape
from weavepy.compiler.graph.strides import offsets, reshaped_strides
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

    def split(self, loop: int, inner: int) -> list[Domain]:
        """With `loop` as two loops, the inner one of this extent."""
        return [self._replacing(loop, 0, (self.extents[loop] // inner, inner), (inner, 1))]

    def cut(self, loop: int, at: int) -> list[Domain]:
        """With `loop` up to `at`, and from there on."""
        rest = self.extents[loop] - at
        return [self._replacing(loop, 0, (at, 1)), self._replacing(loop, at, (rest, 1))]

    def _replacing(self, loop: int, start: int, *loops: tuple[int, int]) -> Domain:
        """Each of `loops` is an extent and a step, which like `start` counts steps of `loop`."""
        extents, moves, move = list(self.extents), list(self.index.moves), self.index.moves[loop]
        origin = tuple(at + start * m for at, m in zip(self.index.origin, move, strict=True))
        extents[loop : loop + 1] = (n for n, _ in loops)
        moves[loop : loop + 1] = (tuple(m * step * (n > 1) for m in move) for n, step in loops)
        return Domain(tuple(extents), IndexMap(origin, tuple(moves)))


class NotAffine(Exception):
    """`node` cannot be read in these loops. It helps to store it, or to loop over any `parts`."""

    def __init__(self, node: Node, parts: Sequence[Domain] = ()) -> None:
        self.node, self.parts = node, parts


def operand_at(array: Strided, index: IndexMap) -> Operand:
    (start,), strides = offsets([index.origin], array.strides), offsets(index.moves, array.strides)
    return Operand(array.buffer, array.offset + start, strides, array.dtype, (), array.version)


def viewed(array: Strided, shape: Shape, index: IndexMap) -> Strided:
    return operand_at(array, index).region(shape)


def reshaped(array: Strided, shape: Shape) -> Strided | None:
    """The same memory in another shape, if strides can express it."""
    strides = reshaped_strides(array.shape, array.strides, shape)
    return None if strides is None else array._replace(shape=shape, strides=strides)


def through_reshape(node: Node, domain: Domain, index: IndexMap) -> IndexMap:
    """The index into the source. It is exact if no axis can carry into the next."""
    shape, result = node.inputs[0].shape, before_reshape(node, index)
    for axis in reversed(range(len(shape))):
        low, high = index_range(domain.extents, result, axis)
        if low < 0 or high >= shape[axis]:
            raise NotAffine(node, _without_carry(domain, result, axis, shape[axis]))
    return result


def _without_carry(domain: Domain, index: IndexMap, axis: int, length: int) -> list[Domain]:
    extents = domain.extents
    loop = max(range(len(extents)), key=lambda n: abs(index.moves[n][axis]) * (extents[n] - 1))
    step, start = index.moves[loop][axis], index.origin[axis]
    room = length - 1 - start if step > 0 else start
    before_carry, period = room // abs(step) + 1, length // abs(step)
    if length % step or before_carry >= extents[loop]:
        return []
    if before_carry < period:
        return domain.cut(loop, before_carry)
    if extents[loop] % period:
        return domain.cut(loop, extents[loop] - extents[loop] % period)
    return domain.split(loop, period)


def through_place(node: Node, domain: Domain, index: IndexMap) -> tuple[Node, IndexMap]:
    """The base or the value, whichever all of these loops read, and the index into it."""
    side = one_side(node, domain.extents, index)
    if side is not None:
        return side
    for axis, (start, step) in enumerate(zip(*node.attr, strict=True)):
        loops = [loop for loop, move in enumerate(index.moves) if move[axis]]
        if step != 1 or len(loops) != 1:
            continue
        low, high = index_range(domain.extents, index, axis)
        origin, move = index.origin[axis], index.moves[loops[0]][axis]
        for edge in (start, start + node.inputs[1].shape[axis]):
            if low < edge <= high:
                distance = edge - origin if move > 0 else origin - edge + 1
                raise NotAffine(node, domain.cut(loops[0], -(-distance // abs(move))))
    raise NotAffine(node)
