"""The fixed tree of a reduction: neighbours combine in pairs, then pairs of pairs, and so on.

A node without a right neighbour moves up unchanged.
"""

from collections.abc import Callable
from typing import Any

Combine = Callable[[Any, Any], Any]


def fold(partials: list[Any], combine: Combine) -> Any:
    """The root over all of `partials`, of which there is at least one."""
    while len(partials) > 1:
        pairs = [combine(partials[i - 1], partials[i]) for i in range(1, len(partials), 2)]
        partials = pairs + partials[2 * len(pairs) :]
    return partials[0]


class Tree:
    """Takes leaves in any order and from any thread. It combines each pair as soon as both halves
    exist, so that few partials are alive at once."""

    __slots__ = ("_combine", "_last", "_waiting", "root")
    root: Any

    def __init__(self, leaves: int, combine: Combine) -> None:
        self._last = leaves - 1
        self._combine = combine
        self._waiting: dict[int, tuple[Any]] = {}

    def add(self, index: int, partial: Any) -> None:
        level, last = 0, self._last
        while last:
            if index ^ 1 <= last:
                # A pair is known by the first leaf of its right half. setdefault is atomic.
                pair, mine = (index | 1) << level, (partial,)
                other = self._waiting.setdefault(pair, mine)
                if other is mine:
                    return
                del self._waiting[pair]
                if index & 1:
                    partial = self._combine(other[0], partial)
                else:
                    partial = self._combine(partial, other[0])
            index, level, last = index >> 1, level + 1, last >> 1
        self.root = partial
