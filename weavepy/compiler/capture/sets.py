"""The stand-in for a set."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NoReturn

from weavepy.compiler import trace


class ReadOnlySet(set[Any]):
    """It keeps the order of the real one, which a plain copy need not."""

    def __init__(self, real: set[Any], label: str) -> None:
        super().__init__(real)
        self._order, self._label = tuple(real), label

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return set

    def __iter__(self) -> Iterator[Any]:
        return iter(self._order)

    def __reduce__(self) -> tuple[Any, ...]:
        return set, (self._order,)

    def _refuse(self, *_: object) -> NoReturn:
        raise trace.unsupported(f"Changing the set `{self._label}`", "Change a copy of it.")

    add = discard = remove = pop = clear = update = _refuse
    difference_update = intersection_update = symmetric_difference_update = _refuse
    __ior__ = __iand__ = __isub__ = __ixor__ = _refuse
