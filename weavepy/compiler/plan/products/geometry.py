"""Axes, the parts of them that one tile covers, and the words that describe those to a kernel."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from weavepy.compiler.kernels.products import Walk
from weavepy.compiler.plan.memory import LiteralPool
from weavepy.compiler.plan.nest import Operand
from weavepy.compiler.plan.tiling import Block, ceil_div, round_up
from weavepy.compiler.program import ALIGNMENT, Buffer, Storage, Word

# The most entries in a table of offsets.
_LONGEST_TABLE = 4096


class Axis(NamedTuple):
    """`name` is its position in the strides of every operand of one product."""

    name: int
    extent: int


Group = tuple[Axis, ...]  # outermost first


class Span(NamedTuple):
    """Up to `size` indices of an axis, from `start + step * (the tile's place on a grid axis)`."""

    axis: Axis
    start: int
    size: int
    grid_axis: int | None = None
    step: int = 0


class Partition(NamedTuple):
    """A way to cut a group into boxes, which are runs of consecutive indices.

    Axes before `cut` are taken one index at a time, `cut` in blocks, and the later ones whole.
    """

    group: Group
    cut: int
    block: int

    @property
    def sizes(self) -> list[int]:
        whole = [axis.extent for axis in self.group[self.cut + 1 :]]
        return [1] * self.cut + [self.block, *whole] if self.group else []

    @property
    def size(self) -> int:
        return math.prod(self.sizes)

    @property
    def number(self) -> int:
        pairs = zip(self.group, self.sizes, strict=True)
        return math.prod(ceil_div(axis.extent, size) for axis, size in pairs)

    def first(self) -> list[Span]:
        return [Span(axis, 0, size) for axis, size in zip(self.group, self.sizes, strict=True)]

    def spread(self, grid: list[int]) -> list[Span]:
        """One box for each tile. The axes that this needs are appended to `grid`."""
        spans = []
        for span in self.first():
            if span.size < span.axis.extent:
                span = span._replace(grid_axis=len(grid), step=span.size)
                grid.append(ceil_div(span.axis.extent, span.size))
            spans.append(span)
        return spans

    def within(self, outer: Sequence[Span]) -> Iterator[list[Span]]:
        """The boxes that cover `outer`, in order."""
        pieces = [
            [
                span._replace(start=span.start + at, size=min(size, span.size - at))
                for at in range(0, span.size, size)
            ]
            for span, size in zip(outer, self.sizes, strict=True)
        ]
        return map(list, itertools.product(*pieces))


class Loop(NamedTuple):
    """One or more spans as a single run. `trips` can be zero or less in the last tile."""

    trips: Word
    size: int  # the most trips
    strides: tuple[int, ...]


def extent_of(group: Group) -> int:
    return math.prod(axis.extent for axis in group)


def footprint(array: Operand, *groups: Group) -> int:
    """About how many distinct bytes an array has. Windows and broadcasts repeat theirs."""
    size = count = array.dtype.itemsize
    axes = [axis for group in groups for axis in group]
    for axis in sorted(axes, key=lambda axis: abs(array.strides[axis.name])):
        size += (axis.extent - 1) * abs(array.strides[axis.name])
        count = min(count * axis.extent, size)
    return count


def partition_of(group: Group, size: int, multiple: int = 1) -> Partition:
    """Even boxes of about `size` indices, a multiple of `multiple` where that is within reach."""
    inner = 1
    for cut in reversed(range(len(group))):
        extent = group[cut].extent
        if inner * extent > size:
            most = max(size // inner, 1)
            block = ceil_div(extent, ceil_div(extent, most))
            unit = multiple // math.gcd(multiple, inner)
            # In a large box, a ragged end costs less than making the boxes uneven would.
            if unit <= (2 * most if inner * block < 8 * multiple else block // 8):
                block = min(round_up(block, unit), extent)
            return Partition(group, cut, block)
        inner *= extent
    return Partition(group, 0, group[0].extent if group else 1)


def address(array: Operand, spans: Sequence[Span], grid: Sequence[int]) -> Word:
    """Where the spans begin. Scratch holds only the part that the tile is working on."""
    steps, in_scratch = [0] * len(grid), array.buffer and array.buffer.storage is Storage.SCRATCH
    for span in spans:
        if span.grid_axis is not None and not in_scratch:
            steps[span.grid_axis] += span.step * array.strides[span.axis.name]
    offset = array.offset + sum(span.start * array.strides[span.axis.name] for span in spans)
    return Word(offset, array.buffer, tuple(steps) if any(steps) else ())


def loops_over(spans: Sequence[Span], arrays: Sequence[Operand], grid: Sequence[int]) -> list[Loop]:
    """The fewest loops that visit the spans in order in all of the arrays."""
    loops: list[Loop] = []
    for span in spans:
        count = count_of(span, grid)
        if span.size == 1 and not count.steps:
            continue
        strides = tuple(array.strides[span.axis.name] for array in arrays)
        outer = loops[-1] if loops and not count.steps else None
        if outer and (outer.size == 1 or outer.strides == tuple(s * span.size for s in strides)):
            loops[-1] = Loop(scaled(outer.trips, span.size), outer.size * span.size, strides)
        else:
            loops.append(Loop(count, span.size, strides))
    return loops


def run_stride(spans: Sequence[Span], array: Operand) -> int | None:
    """The stride of the spans as one run, or None if they are not one. One element is dense."""
    moving = [span for span in spans if span.size > 1]
    for outer, inner in itertools.pairwise(moving):
        if array.strides[outer.axis.name] != array.strides[inner.axis.name] * inner.size:
            return None
    return array.strides[moving[-1].axis.name] if moving else array.dtype.itemsize


def dense_array(
    storage: Storage, like: Operand, outer: Sequence[Span], inner: Sequence[Span], copies: int = 1
) -> Operand:
    """A new matrix with a row for each index of `outer`.

    Long rows start on cache lines, an odd number of them apart, so that a column spreads over
    all the sets of a cache.
    """
    strides, stride = [0] * len(like.strides), like.dtype.itemsize
    for span in reversed(inner):
        strides[span.axis.name] = stride
        stride *= span.size
    if stride > ALIGNMENT:
        stride = round_up(stride, ALIGNMENT)
        if stride > 4 * ALIGNMENT:
            stride |= ALIGNMENT
    for span in reversed(outer):
        strides[span.axis.name] = stride
        stride *= span.size
    offset = -sum(span.start * strides[span.axis.name] for span in (*outer, *inner))
    return Operand(Buffer(storage, copies * stride), offset, tuple(strides), like.dtype)


def whole(group: Group) -> list[Span]:
    return [Span(axis, 0, axis.extent) for axis in group]


def count_of(span: Span, grid: Sequence[int]) -> Word:
    """The indices that the span has in each tile."""
    left = span.axis.extent - span.start
    if span.grid_axis is None or left - (grid[span.grid_axis] - 1) * span.step >= span.size:
        return Word(span.size)
    steps = tuple(-span.step if axis == span.grid_axis else 0 for axis in range(len(grid)))
    return Word(left, None, steps, span.size)


def scaled(count: Word, factor: int) -> Word:
    limit = None if count.limit is None else count.limit * factor
    return Word(count.value * factor, None, tuple(step * factor for step in count.steps), limit)


def walk_over(
    spans: Sequence[Span], arrays: Sequence[Operand], grid: Sequence[int], literals: LiteralPool
) -> Walk:
    """Runs several axes as one loop, through a table of offsets where no single stride will do.

    This is what lets a kernel read a sliding-window view in place. The spans are those of a box, so
    a short one is a prefix of a whole one.
    """
    size = math.prod(span.size for span in spans)
    trips = Word(size)
    for span in spans:
        if (count := count_of(span, grid)).steps:
            trips = scaled(count, size // span.size)
    moves = []
    for array in arrays:
        if (stride := run_stride(spans, array)) is not None:
            moves.append(Word(stride))
        else:
            table = literals.add(_offsets(spans, array))
            moves.append(Word(table.offset, table.buffer))
    return Walk(trips, size, Block(tuple(grid), [trips], []).last(0), tuple(moves))


def into_lines(spans: Sequence[Span], *arrays: Operand) -> tuple[Sequence[Span], Sequence[Span]]:
    """The spans that count the lines, and those of one line: the most that are a single run."""
    cut = next(
        cut
        for cut in range(len(spans) + 1)
        if all(run_stride(spans[cut:], array) is not None for array in arrays)
    )
    return spans[:cut], spans[cut:]


def can_walk(spans: Sequence[Span], array: Operand) -> bool:
    is_short = math.prod(span.size for span in spans) <= _LONGEST_TABLE
    return is_short or run_stride(spans, array) is not None


def _offsets(spans: Sequence[Span], array: Operand) -> NDArray[np.int64]:
    offsets = np.zeros(1, np.int64)
    for span in spans:
        offsets = np.add.outer(
            offsets, np.arange(span.size) * array.strides[span.axis.name]
        ).ravel()
    return offsets
