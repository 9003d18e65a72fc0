"""What a fused function remembers of its earlier traces."""

from __future__ import annotations

from collections.abc import Callable, Collection
from typing import Any

from weavepy.compiler.capture.sizes import Variation

# How many different values of one argument may be traced before that is pointed out.
_VALUES_BEFORE_WARNING = 10
_SHAPES_BEFORE_WARNING = 40
_MAX_SERIES = 256

Facts = dict[str, tuple[str, Any]]
_Seen = dict[tuple[str, str], list[object]]

_ADVICE = {
    "value": "Strings, captured numbers, and numbers whose very value Python needs, as for "
    "`range`, are fixed in each trace.",
    "shape, strides or dtype": "Python needs the very extent, as it does for `range`, for a loop "
    "over an array and for a NumPy function that is not traced.",
}


class History:
    def __init__(self, varying: Collection[str]) -> None:
        self.variation = Variation(varying)
        self.splits: dict[object, Callable[..., Any]] = {}  # by the outline of the arguments
        self.keeps_changing = False  # whether it has warned of calls with no foreign arrays
        self.abandoned = 0  # the traces that preferred a split
        # By the functions among the arguments: the number of traces, and the different values of
        # each fact, which are None once the warning has been given.
        self._series: dict[tuple[int, ...], tuple[int, _Seen | None]] = {}

    def record(self, name: str, facts: Facts, callees: list[int]) -> str | None:
        """Notes a trace. Returns a warning, once, when there have been many for one cause.

        With other functions as its arguments, a function counts as another one.
        """
        key = tuple(callees)
        traces, values = self._series.pop(key, (0, {}))
        self._series[key] = traces + 1, values
        if len(self._series) > _MAX_SERIES:
            del self._series[next(iter(self._series))]
        if values is None:
            return None
        for label, (aspect, value) in facts.items():
            seen = values.setdefault((label, aspect), [])
            if not any(_same(old, value) for old in seen):
                seen.append(value)
            limit = _SHAPES_BEFORE_WARNING if "shape" in aspect else _VALUES_BEFORE_WARNING
            if len(seen) > limit:
                self._series[key] = traces + 1, None
                return (
                    f"{name} has been traced {traces + 1} times, because the {aspect} of "
                    f"`{label}` keeps changing. {_ADVICE.get(aspect, '')}"
                ).rstrip()
        return None


def _same(old: object, new: object) -> bool:
    return old is new or (type(old) is type(new) and bool(old == new))
