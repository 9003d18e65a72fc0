"""Axes, the parts of them that one tile covers, and the words that describe those to a kernel."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from weavepy.compiler.program import ALIGNMENT, Buffer, Storage, Word


class Axis(NamedTuple):
    """`name` is unique within one contraction."""

    name: int
    extent: int


Group = tuple[Axis, ...]  # outermost first


class Array(NamedTuple):
    """Strides are in bytes, indexed by axis name, and zero for the axes that the array lacks."""

    buffer: Buffer
    offset: int
    dtype: np.dtype[Any]
    strides: tuple[int, ...]

    def stride(self, axis: Axis) -> int:
        return self.strides[axis.name] if axis.name < len(self.strides) else 0


class Span(NamedTuple):
    """Up to `size` indices of an axis, from `start + step * (the tile's place on a grid axis)`."""

    axis: Axis
    start: int
    size: int
    grid_axis: int | None = None
    step: int = 0


class Box(NamedTuple):
    """A way to cut a group into runs of consecutive indices.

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

    def is_multiple_of(self, number: int) -> bool:
        """Whether the trips are, in every tile."""
        return math.gcd(self.size, self.trips.value, *self.trips.steps) % number == 0


def by_name(strides: Mapping[int, int]) -> tuple[int, ...]:
    return tuple(strides.get(name, 0) for name in range(max(strides, default=-1) + 1))


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def round_up(a: int, multiple: int) -> int:
    return ceil_div(a, multiple) * multiple


def extent_of(group: Group) -> int:
    return math.prod(axis.extent for axis in group)


def footprint(array: Array, *groups: Group) -> int:
    """About how many distinct bytes an array has. Windows and broadcasts repeat theirs."""
    size = count = array.dtype.itemsize
    axes = [axis for group in groups for axis in group]
    for axis in sorted(axes, key=lambda axis: abs(array.stride(axis))):
        size += (axis.extent - 1) * abs(array.stride(axis))
        count = min(count * axis.extent, size)
    return count


def box_of(group: Group, size: int, multiple: int = 1) -> Box:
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
            return Box(group, cut, block)
        inner *= extent
    return Box(group, 0, group[0].extent if group else 1)


def address(array: Array, spans: Sequence[Span], grid: Sequence[int]) -> Word:
    """Where the spans begin. Scratch holds only the part that the tile is working on."""
    if array.buffer.storage is Storage.SCRATCH:
        return Word(array.offset, array.buffer)
    steps = [0] * len(grid)
    for span in spans:
        if span.grid_axis is not None:
            steps[span.grid_axis] += span.step * array.stride(span.axis)
    offset = array.offset + sum(span.start * array.stride(span.axis) for span in spans)
    return Word(offset, array.buffer, tuple(steps) if any(steps) else ())


def loops_over(spans: Sequence[Span], arrays: Sequence[Array], grid: Sequence[int]) -> list[Loop]:
    """The fewest loops that visit the spans in order in all of the arrays."""
    loops: list[Loop] = []
    for span in spans:
        count = count_of(span, grid)
        if span.size == 1 and not count.steps:
            continue
        strides = tuple(array.stride(span.axis) for array in arrays)
        outer = loops[-1] if loops and not count.steps else None
        if outer and (outer.size == 1 or outer.strides == tuple(s * span.size for s in strides)):
            loops[-1] = Loop(scaled(outer.trips, span.size), outer.size * span.size, strides)
        else:
            loops.append(Loop(count, span.size, strides))
    return loops


def run_stride(spans: Sequence[Span], array: Array) -> int | None:
    """The stride of the spans as one run, or None if they are not one. One element is dense."""
    moving = [span for span in spans if span.size > 1]
    for outer, inner in itertools.pairwise(moving):
        if array.stride(outer.axis) != array.stride(inner.axis) * inner.size:
            return None
    return array.stride(moving[-1].axis) if moving else array.dtype.itemsize


def dense_array(
    storage: Storage, dtype: np.dtype[Any], outer: Sequence[Span], inner: Sequence[Span]
) -> Array:
    """A new matrix with a row for each index of `outer`.

    Long rows start on cache lines, an odd number of them apart, so that a column spreads over
    all the sets of a cache.
    """
    strides: dict[int, int] = {}
    stride = dtype.itemsize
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
    return Array(Buffer(storage, stride), 0, dtype, by_name(strides))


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
