"""What a fused function remembers of its earlier traces."""

from __future__ import annotations

import collections
from typing import Any

# How often one cause may lead to a new trace before that is pointed out.
_RETRACES_BEFORE_WARNING = 10
_SHAPES_BEFORE_WARNING = 40

Facts = dict[str, tuple[str, Any]]

_ADVICE = {
    "value": "Ints, strings, captured scalars, and floats that Python branches on are fixed in "
    "each trace. Pass it as a NumPy scalar or an array, and choose with np.where.",
    "shape, strides or dtype": "Each new one costs a trace. Pad or batch to a few sizes.",
}


class History:
    def __init__(self) -> None:
        self.traces = 0
        # The labels of int arguments that are run-time values, and of those that cannot be.
        self.counters: set[str] = set()
        self._static_ints: set[str] = set()
        self._ints: dict[str, int] = {}
        self._facts: Facts = {}
        self._causes: collections.Counter[tuple[str, str]] = collections.Counter()
        self._warned = False

    def promote(self, ints: dict[str, int]) -> set[str]:
        """The ints that have changed since the last trace, and are worth trying as counters."""
        changed = {label for label, value in ints.items() if self._ints.get(label, value) != value}
        self._ints = ints
        promoted = changed - self._static_ints - self.counters
        self.counters |= promoted
        return promoted

    def demote(self, labels: set[str]) -> None:
        self.counters -= labels
        self._static_ints |= labels

    def record(self, name: str, facts: Facts) -> str | None:
        """Notes a trace. Returns a warning, once, when there have been many for one cause."""
        self.traces += 1
        previous, self._facts = self._facts, facts
        for label, (aspect, value) in facts.items():
            if self._warned or label not in previous or _same(previous[label][1], value):
                continue
            self._causes[label, aspect] += 1
            limit = _SHAPES_BEFORE_WARNING if "shape" in aspect else _RETRACES_BEFORE_WARNING
            if self._causes[label, aspect] == limit:
                self._warned = True
                return (
                    f"{name} has been traced {self.traces} times, because the {aspect} of "
                    f"`{label}` keeps changing. {_ADVICE.get(aspect, '')}"
                ).rstrip()
        return None


def _same(old: object, new: object) -> bool:
    return old is new or (type(old) is type(new) and bool(old == new))
