"""Keeps a trace that may be abandoned or repeated from changing anything that was there before it.

Most values reach traced code as stand-ins, which record their changes. Those that are reached
through a class are real. Probes refuse a change to one before it is made. What a library's function
does to one, as `heapq.heappush` may, is found afterwards and undone.
"""

from __future__ import annotations

import collections
import contextlib
import operator
import threading
import types
from collections.abc import Callable, Collection
from typing import Any, NoReturn

import numpy as np

from weavepy.compiler import trace
from weavepy.compiler.trace.context import Effects

WRITES = "[]="  # a name that all code has: watching it reports `a[i] = b` and `a += b`
MUTATORS = frozenset(
    """
    __delattr__ __delitem__ __iadd__ __setattr__ __setitem__ add append appendleft clear
    difference_update discard extend extendleft fill insert intersection_update move_to_end
    partition pop popitem popleft put remove resize reverse rotate setdefault setflags sort subtract
    symmetric_difference_update update
    """.split()  # noqa: SIM905
)
# Code that has one of these names may have had a library change its argument.
_IN_PLACE = MUTATORS | {"at", "copyto", "heapq", "heappop", "heappush", "insort", "out", "setitem"}


def may_run() -> bool:
    """Whether effects may happen now, although no call will repeat them."""
    current = trace.active_trace()
    return current is None or current.effects is Effects.RUN


def refuse(what: str) -> NoReturn:
    raise trace.unsupported(what, "It has an effect that later calls would not repeat.")


class RealObjects:
    """Those that traced code can reach and change, with what they held when they were met."""

    def __init__(self, watch: Callable[[str], None]) -> None:
        self._watch = watch
        self._labels: dict[int, tuple[object, str]] = {}
        self._arrays: list[tuple[np.ndarray, np.ndarray, str]] = []
        self._containers: list[tuple[Any, list[Any], str]] = []

    def add(self, value: Any, label: str, is_restored: bool = True) -> None:
        if may_run() or id(value) in self._labels:
            return
        self._labels[id(value)] = value, label
        if not is_restored:
            return
        if isinstance(value, np.ndarray):
            self._arrays.append((value, value.copy(), label))
        elif isinstance(value, list | dict | set | collections.deque | bytearray):
            self._containers.append((value, _items(value), label))
        else:
            is_record = not (callable(value) or isinstance(value, types.ModuleType))
            if type(namespace := getattr(value, "__dict__", None)) is dict:
                self.add(namespace, label, is_record)
            return
        self._watch(WRITES)

    def before_changing(self, value: Any, part: str = "") -> None:
        if id(value) in self._labels:
            refuse(f"Changing `{self._labels[id(value)][1]}{part}`")
        if issubclass(type(value), np.ndarray):
            for array, _, label in self._arrays:
                if np.may_share_memory(array, value):
                    refuse(f"Changing `{label}`")

    def undo_changes(self, names: Collection[str]) -> None:
        """Raises if there were any. `names` are those in the code that has run."""
        if threading.active_count() > 1 and _IN_PLACE.isdisjoint(names):
            return  # Any change is another thread's.
        changed = []
        for array, before, label in self._arrays:
            if array.shape == before.shape and array.tobytes() != before.tobytes():
                changed.append(label)
                with contextlib.suppress(ValueError):  # It may be a read-only view of another.
                    array[...] = before
        for container, items, label in self._containers:
            now = _items(container)
            if len(now) != len(items) or not all(map(operator.is_, now, items)):
                changed.append(label)
                _restore(container, items)
        if changed:
            refuse(f"Changing `{changed[0]}`")

    def keep_changes(self) -> None:
        """After code that runs only once, whatever becomes of the trace."""
        self._arrays = [(array, array.copy(), label) for array, _, label in self._arrays]
        self._containers = [(real, _items(real), label) for real, _, label in self._containers]


def _items(container: Any) -> list[Any]:
    return [*container, *container.values()] if isinstance(container, dict) else list(container)


def _restore(container: Any, items: list[Any]) -> None:
    container.clear()
    if isinstance(container, dict):
        for key, value in zip(items, items[len(items) // 2 :], strict=False):
            container[key] = value
    else:
        (container.update if isinstance(container, set) else container.extend)(items)
