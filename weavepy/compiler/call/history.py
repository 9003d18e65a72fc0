"""What a fused function remembers of its earlier traces."""

from __future__ import annotations

from typing import Any

from weavepy.compiler.capture import counters

# How many different values of one argument may be traced before that is pointed out.
_VALUES_BEFORE_WARNING = 10
_SHAPES_BEFORE_WARNING = 40
_MAX_SERIES = 256

Facts = dict[str, tuple[str, Any]]

_ADVICE = {
    "value": "Ints, strings, captured scalars, and floats that Python branches on are fixed in "
    "each trace. Pass it as a NumPy scalar or an array, and choose with np.where.",
    "shape, strides or dtype": "Each new one costs a trace. Pad or batch to a few sizes.",
}


class History:
    def __init__(self) -> None:
        self.counters = counters.Memory()
        self._series: dict[tuple[int, ...], _Series] = {}

    def record(self, name: str, facts: Facts, callees: list[int]) -> str | None:
        """Notes a trace. Returns a warning, once, when there have been many for one cause.

        With other functions as its arguments, a function counts as another one.
        """
        series = self._series[tuple(callees)] = self._series.pop(tuple(callees), _Series())
        if len(self._series) > _MAX_SERIES:
            del self._series[next(iter(self._series))]
        return series.record(name, facts)


class _Series:
    def __init__(self) -> None:
        self._traces = 0
        # The different values of each fact. None once the warning has been given.
        self._seen: dict[tuple[str, str], list[object]] | None = {}

    def record(self, name: str, facts: Facts) -> str | None:
        self._traces += 1
        if self._seen is None:
            return None
        for label, (aspect, value) in facts.items():
            seen = self._seen.setdefault((label, aspect), [])
            if not any(_same(old, value) for old in seen):
                seen.append(value)
            if len(seen) > (
                _SHAPES_BEFORE_WARNING if "shape" in aspect else _VALUES_BEFORE_WARNING
            ):
                self._seen = None
                return (
                    f"{name} has been traced {self._traces} times, because the {aspect} of "
                    f"`{label}` keeps changing. {_ADVICE.get(aspect, '')}"
                ).rstrip()
        return None


def _same(old: object, new: object) -> bool:
    return old is new or (type(old) is type(new) and bool(old == new))
