"""The part of some loops that a call runs in each tile, and the words that tell a kernel so."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from weavepy.compiler.graph import Shape
from weavepy.compiler.plan.nest import Operand
from weavepy.compiler.program import Storage, Trips, Word
from weavepy.compiler.symbolic import all_equal, least, less, may_be, most


class Cut(NamedTuple):
    """One axis of a step's grid: tiles of `size` steps of `loop`, or of an earlier cut of it."""

    loop: int
    size: int


class Block(NamedTuple):
    """Up to `sizes` steps of each loop, from `starts` steps into the tile that `cuts` give."""

    extents: Shape
    sizes: Shape
    starts: Shape
    cuts: tuple[Cut, ...] = ()

    @property
    def grid(self) -> Shape:
        spans, grid = list(self.extents), []
        for loop, size in self.cuts:
            grid.append(ceil_div(spans[loop], size))
            spans[loop] = size
        return tuple(grid)

    def size(self, loops: Iterable[int]) -> int:
        return math.prod(self.sizes[loop] for loop in loops)

    def number(self, loops: Iterable[int]) -> int:
        """How many such blocks it takes to cover these loops."""
        return math.prod(ceil_div(self.extents[loop], self.sizes[loop]) for loop in loops)

    def resized(self, sizes: Mapping[int, int]) -> Block:
        return self._replace(sizes=replaced(self.sizes, sizes))

    def spread(self, loops: Iterable[int]) -> Block:
        """One for each tile, with an axis of the grid for each of the loops that needs one."""
        cuts = (Cut(loop, self.sizes[loop]) for loop in loops)
        return self._replace(
            cuts=tuple(cut for cut in cuts if may_be(self.extents[cut.loop] - cut.size))
        )

    def within(self, sizes: Shape) -> Iterator[Block]:
        """The smaller blocks that cover it, in order."""
        ends = [start + size for start, size in zip(self.starts, self.sizes, strict=True)]
        ranges = [
            [start + at * size for at in range(ceil_div(span, size))]
            for start, span, size in zip(self.starts, self.sizes, sizes, strict=True)
        ]
        for starts in itertools.product(*ranges):
            left = (end - start for start, end in zip(starts, ends, strict=True))
            yield Block(self.extents, tuple(map(least, sizes, left)), starts, self.cuts)

    def runs(self, loops: Iterable[int], *operands: Operand) -> list[list[int]]:
        """The fewest loops that visit these in order in all of the operands, outermost first."""
        runs: list[list[int]] = []
        for loop in loops:
            size, is_ragged = self.sizes[loop], self.cuts and self.trips([loop]).word.steps
            if not is_ragged and size == 1:
                continue
            goes_on = bool(runs and not is_ragged) and (
                not may_be(self.sizes[outer := runs[-1][-1]] - 1)
                or all_equal((x.strides[outer], x.strides[loop] * size) for x in operands)
            )
            runs.append([*runs.pop(), loop] if goes_on else [loop])
        return runs

    def trips(self, loops: Sequence[int]) -> Trips:
        """Of the loops as one. Only the outermost that moves may fall short in the last tile."""
        size = self.size(loops)
        for loop, step in dict(self.cuts).items():  # the finest cut of each
            if loop not in loops:
                continue
            left = self.extents[loop] - self.starts[loop]
            last = left - (self.extents[loop] - 1) // step * step
            if may_be(less(last, self.sizes[loop])):
                each = self.size(other for other in loops if other != loop)
                steps = tuple(-cut.size * each * (cut.loop == loop) for cut in self.cuts)
                return Trips(Word(left * each, None, steps, size), size, most(last, 0) * each)
        return Trips(Word(size), size, size)

    def address(self, operand: Operand) -> Word:
        """Where it begins. Scratch holds only the part that the tile is working on."""
        strides, shifts, finest = operand.strides, dict(operand.shifts), dict(self.cuts)
        offset = operand.offset + sum(n * s for n, s in zip(self.starts, strides, strict=True))
        steps = tuple(
            strides[loop] * size + (shifts[loop] * (size // finest[loop]) if loop in shifts else 0)
            for loop, size in self.cuts
        )
        return Word(
            offset,
            operand.buffer,
            steps if any(map(may_be, steps)) and not in_scratch(operand) else (),
        )


def whole(extents: Shape) -> Block:
    return Block(extents, extents, (0,) * len(extents))


def in_scratch(operand: Operand) -> bool:
    return operand.buffer is not None and operand.buffer.storage is Storage.SCRATCH


def replaced(values: Shape, new: Mapping[int, int]) -> Shape:
    return tuple(new.get(loop, old) for loop, old in enumerate(values))


def ceil_div(count: int, size: int) -> int:
    return (count - 1) // size + 1


def round_up(count: int, multiple: int) -> int:
    return ceil_div(count, multiple) * multiple
