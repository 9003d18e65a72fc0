"""Finds the array under a sliding window, which can be copied for far less than the window."""

from __future__ import annotations

from typing import NamedTuple

from weavepy.compiler.graph import Shape
from weavepy.compiler.plan.blocks import replaced
from weavepy.compiler.plan.nest import as_operand
from weavepy.compiler.program import Strided


def is_window(factor: Strided) -> bool:
    operand = as_operand(factor)
    return operand.footprint(factor.shape) < operand.elements(factor.shape) * factor.dtype.itemsize


class Box(NamedTuple):
    """The elements of a factor in the order of memory. Axes that overlap are one."""

    shape: Shape
    strides: Shape
    moves: dict[int, tuple[int, int]]  # for an axis of the factor: one of the box, and its steps

    @staticmethod
    def under(factor: Strided, apart: int | None = None) -> Box:
        """The axis `apart` is kept as it is, whatever it overlaps."""
        shape, strides, moves, last = list[int](), list[int](), {}, None
        moving = [
            n for n, x in enumerate(factor.strides) if n == apart or (x and factor.shape[n] > 1)
        ]
        for n in sorted(moving, key=lambda n: abs(factor.strides[n])):
            stride, at, steps = abs(factor.strides[n]), len(shape), 1
            if n != apart and last is not None and stride < strides[last] * shape[last]:
                at, steps = (at, 1) if stride % strides[last] else (last, stride // strides[last])
            if at == len(shape):
                shape.append(1)
                strides.append(factor.strides[n] if n == apart else stride)
            shape[at] += (factor.shape[n] - 1) * steps
            moves[n] = at, -steps if n != apart and factor.strides[n] < 0 else steps
            last = last if n == apart else at
        outward = {n: (len(shape) - 1 - at, steps) for n, (at, steps) in moves.items()}
        return Box(tuple(shape[::-1]), tuple(strides[::-1]), outward)

    def view(self, shape: Shape, strides: Shape) -> tuple[int, Shape]:
        """The offset and the strides of a factor of this shape, in a box that has those strides."""
        moves = {n: steps * strides[at] for n, (at, steps) in self.moves.items()}
        backward = (n for n, (_, steps) in self.moves.items() if steps < 0)
        return sum(moves[n] * (1 - shape[n]) for n in backward), replaced((0,) * len(shape), moves)
