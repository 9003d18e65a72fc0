"""Runs several axes as one loop, through a table of offsets where no single stride will do.

This is what lets a kernel read a sliding-window view in place.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from weavepy.compiler.contract.geometry import Array, Span, count_of, run_stride, scaled
from weavepy.compiler.program import Strided, Word

# The most entries in a table.
_LONGEST_TABLE = 4096

AddLiteral = Callable[[NDArray[Any]], Strided]


class Walk(NamedTuple):
    """`trips` can be zero or less in the last tile."""

    trips: Word
    size: int  # the most trips
    last: int  # the trips in the last tile, the only one that can have fewer
    moves: tuple[Word, ...]  # for each array a stride, or the address of a table of offsets

    def remainders(self, unit: int) -> set[int]:
        """What is left over in any tile when the trips are taken `unit` at a time."""
        return {self.size % unit, max(self.last, 0) % unit} - {0}


def walk_over(
    spans: Sequence[Span], arrays: Sequence[Array], grid: Sequence[int], add_literal: AddLiteral
) -> Walk:
    """The spans are those of a box, so a short one is a prefix of a whole one."""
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
            table = add_literal(_offsets(spans, array))
            moves.append(Word(table.offset, table.buffer))
    last = trips.value + sum(step * (n - 1) for step, n in zip(trips.steps, grid, strict=False))
    return Walk(trips, size, last, tuple(moves))


def into_lines(spans: Sequence[Span], *arrays: Array) -> tuple[Sequence[Span], Sequence[Span]]:
    """The spans that count the lines, and those of one line: the most that are a single run."""
    cut = next(
        cut
        for cut in range(len(spans) + 1)
        if all(run_stride(spans[cut:], array) is not None for array in arrays)
    )
    return spans[:cut], spans[cut:]


def can_walk(spans: Sequence[Span], array: Array) -> bool:
    is_short = math.prod(span.size for span in spans) <= _LONGEST_TABLE
    return is_short or run_stride(spans, array) is not None


def _offsets(spans: Sequence[Span], array: Array) -> NDArray[np.int64]:
    offsets = np.zeros(1, np.int64)
    for span in spans:
        offsets = np.add.outer(offsets, np.arange(span.size) * array.stride(span.axis)).ravel()
    return offsets
