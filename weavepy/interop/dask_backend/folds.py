"""Which boxes of a reshape's source make up a box of its result."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from weavepy.compiler.graph import Shape
from weavepy.interop.dask_backend.affine import Box, Range
from weavepy.interop.dask_backend.axes import regrouped

# A box is taken from the whole rows that it meets, unless it is under a quarter of rows this long.
_LONG_ROW = 1024
_MOST_ROWS = 16  # that are then taken one by one


class Fold(NamedTuple):
    """`have` and `need` have a range of consecutive elements for each run of axes."""

    source: Box
    have: Box  # the elements of `source`
    need: Box  # those of `made`
    made: Box  # of the result
    box: Box  # the part of that which is wanted


def folds_of(old: Shape, new: Shape, box: Box) -> list[Fold]:
    source, made = [(0, 1)] * len(old), list(box)
    have, need = [], []
    for before, after in regrouped(old, new):
        olds, news = [old[a] for a in before], [new[a] for a in after]
        at, ranges, run = _as_run([box[a] for a in after], news)
        old_at, old_ranges, covered = _as_run(_around(run, olds), olds)
        axis, step, row = after[at], math.prod(news[at + 1 :]), math.prod(olds[old_at + 1 :])
        (start, stop), middle = box[axis], None
        if step >= _LONG_ROW and stop - start <= _MOST_ROWS:
            used = math.prod(box[a][1] - box[a][0] for a in after[at + 1 :])
            middle = start + 1 if 4 * used < step else None
        if middle is None and row >= _LONG_ROW and 4 * (run[1] - run[0]) < row:
            middle = start + (covered[0] + row - run[0]) // step
        if middle is not None and start < middle < stop:
            halves = ((*box[:axis], x, *box[axis + 1 :]) for x in ((start, middle), (middle, stop)))
            return [fold for half in halves for fold in folds_of(old, new, half)]
        for axis, each in zip(after, ranges, strict=True):
            made[axis] = each
        for axis, each in zip(before, old_ranges, strict=True):
            source[axis] = each
        have.append(covered)
        need.append(run)
    return [Fold(tuple(source), tuple(have), tuple(need), tuple(made), box)]


def _as_run(box: Sequence[Range], extents: Sequence[int]) -> tuple[int, list[Range], Range]:
    """The least box around this one whose elements are consecutive.

    Gives the first axis along which it may be longer than 1, the box, and its elements' range.
    """
    first: Any = 0
    for axis, (start, stop) in enumerate(box):
        step = math.prod(extents[axis + 1 :])
        if step == 1 or stop - start > 1:
            single = [(at, at + 1) for at, _ in box[:axis]]
            whole = [(0, extent) for extent in extents[axis + 1 :]]
            return axis, [*single, box[axis], *whole], (first + start * step, first + stop * step)
        first += start * step
    raise AssertionError(box)


def _around(run: Range, extents: Sequence[int]) -> list[Range]:
    """A box that holds a range of consecutive elements."""
    (start, stop), box = run, list[Range]()
    for axis in range(len(extents)):
        step = math.prod(extents[axis + 1 :])
        first, last = start // step, (stop - 1) // step
        box.append((first, last + 1))
        if step == 1 or first < last:
            break
        start, stop = start - first * step, stop - first * step
    return box + [(0, extent) for extent in extents[len(box) :]]
