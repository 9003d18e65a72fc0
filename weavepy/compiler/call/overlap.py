"""Arrays that share memory with one that the function writes to.

A graph treats its parameters as separate. So an array that is passed twice, or with a twin view of
itself, is traced as one. An input that overlaps `out=` is copied first, and any other overlap is
refused.
"""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from weavepy.compiler.capture.arrays import are_twins, copy_with_strides

# Beyond this, NumPy gives up on an exact answer and we assume the worst.
_MAX_WORK = 100_000


class Writes(NamedTuple):
    written: frozenset[int]
    destinations: frozenset[int]  # those that only `out=` writes to, once all else has been read

    def pairs(self, arrays: Mapping[int, np.ndarray]) -> Iterator[tuple[int, int]]:
        """Each written slot with each other slot that shares memory with it."""
        for slot in self.written & arrays.keys():
            for other, array in arrays.items():
                if other != slot and _share_memory(arrays[slot], array):
                    yield slot, other

    def copy_helps(self, slot: int, other: int) -> bool:
        return slot in self.destinations and other not in self.written

    def require_harmless(self, slots: list[int], *arrays: np.ndarray) -> None:
        if not all(
            self.copy_helps(*pair) for pair in self.pairs(dict(zip(slots, arrays, strict=True)))
        ):
            raise ValueError("a written array shares memory with another")

    def resolve(self, arrays: dict[int, np.ndarray]) -> bool:
        """Called from C when bounds overlap. Returns False if the call needs another trace."""
        pairs = list(self.pairs(arrays))
        if any(are_twins(arrays[a], arrays[b]) or not self.copy_helps(a, b) for a, b in pairs):
            return False
        for other in {other for _, other in pairs}:
            arrays[other] = copy_with_strides(arrays[other], arrays[other].strides)
        return True


def _share_memory(first: np.ndarray, second: np.ndarray) -> bool:
    try:
        return np.shares_memory(first, second, max_work=_MAX_WORK)  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return True
