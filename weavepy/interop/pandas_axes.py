"""The labels along an axis of a traced Series or DataFrame, and questions about them.

A trace does not depend on labels, so it knows only where each call will find them.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from weavepy.compiler.trace.origins import Question

Positions = range | tuple[int, ...]


class Axis(NamedTuple):
    """The labels at `positions` of an attribute of one of the call's objects."""

    owner: str  # what messages call that object
    attribute: tuple[int, str]
    length: int
    # Shared by axes that every call is known to give the same labels, or else None.
    peers: Hashable
    positions: Positions
    # What has since picked among them by the data. Equal keys pick alike.
    keys: tuple[Hashable, ...] = ()

    @property
    def is_whole(self) -> bool:
        return self.positions == range(self.length) and not self.keys

    def sliced(self, key: slice) -> Axis:
        if self.keys:
            return self.picked_by((key.start, key.stop, key.step))
        return self._replace(positions=self.positions[key])

    def taken(self, positions: Sequence[int]) -> Axis:
        if self.keys:
            return self.picked_by(tuple(positions))
        return self._replace(positions=tuple(self.positions[at] for at in positions))

    def picked_by(self, key: Hashable) -> Axis:
        return self._replace(keys=(*self.keys, key))

    def is_same(self, other: Axis) -> bool:
        """Whether the labels are equal in every call."""
        are_peers = self.peers is not None and self.peers == other.peers
        same_source = are_peers or self.attribute == other.attribute
        return same_source and (self.positions, self.keys) == (other.positions, other.keys)


def ask(test: Callable[..., Any], *axes: Axis) -> Question:
    """`test` gets the labels of each axis, as they were before any of its `keys`."""
    return Question(
        functools.partial(_answer, test, [axis.positions for axis in axes]),
        tuple(axis.attribute for axis in axes),
    )


def _answer(test: Callable[..., Any], positions: list[Positions], *indexes: Any) -> bool:
    return bool(test(*map(_select, indexes, positions)))


def _select(index: Any, positions: Positions) -> Any:
    if isinstance(positions, tuple) or not positions:
        return index.take(positions)
    if positions == range(len(index)):
        return index
    return index[positions.start : positions.stop if positions.stop >= 0 else None : positions.step]


def are_unequal(first: Any, second: Any) -> bool:
    return not first.equals(second)


def are_reordered(first: Any, second: Any) -> bool:
    return not first.equals(second) and bool(first.isin(second).all())


def holds_ints(index: Any) -> bool:
    """Whether an int could be among the labels, or among the first level of them."""
    if index.dtype.kind in "iufmM":
        return index.dtype.kind in "iuf"
    kinds = ("integer", "floating", "mixed-integer", "mixed-integer-float", "interval")
    first = index.get_level_values(0)
    return getattr(first, "categories", first).inferred_type in kinds


def are_not_positions(index: Any) -> bool:
    """Whether looking up an int can give anything but the element at that position."""
    if type(index) is pd.RangeIndex:
        return len(index) > 0 and (index.start, index.step) != (0, 1)
    return holds_ints(index) and not index.equals(pd.RangeIndex(len(index)))


def finds_all(keys: Sequence[int], index: Any) -> bool:
    return holds_ints(index) and all(key in index for key in keys)


def finds_elsewhere(keys: Sequence[int], index: Any) -> bool:
    """Whether the labels `keys` exist, but not just at the positions `keys`."""
    if not (are_not_positions(index) and finds_all(keys, index)):
        return False
    return any(
        not isinstance(found := index.get_loc(key), int | np.integer) or found != key % len(index)
        for key in keys
    )
