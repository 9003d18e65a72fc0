"""Answers `is` and `id` for the real objects, and guards each answer."""

from typing import Any, NamedTuple

import numpy as np

from weavepy.compiler import trace
from weavepy.compiler.capture.script import Script, Source

_LOWEST_ADDRESS = 1 << 20


class StandIn:
    """For something of a library's. It compares and hashes as the object that it stands for."""

    __slots__ = ("_real",)

    def __init__(self, real: Any) -> None:
        self._real = real

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._real)

    def __getattribute__(self, name: str) -> Any:
        if name in ("__module__", "__doc__"):  # Our own class has these too.
            return getattr(self._real, name)
        return object.__getattribute__(self, name)

    def __dir__(self) -> list[str]:
        return dir(self._real)

    def __copy__(self, memo: object = None) -> "StandIn":
        return self

    __deepcopy__ = __copy__

    def __eq__(self, other: object) -> bool:
        return bool(self._real == unwrap(other))

    def __hash__(self) -> int:
        return hash(self._real)

    def __repr__(self) -> str:
        return repr(self._real)


def unwrap(value: Any) -> Any:
    return value._real if issubclass(type(value), StandIn) else value


class _Known(NamedTuple):
    stand_in: object  # kept, so that its id is not reused
    real: Any
    sources: list[Source]


class Identities:
    def __init__(self, script: Script) -> None:
        self._script = script
        self._known: dict[int, _Known] = {}  # by the id of the stand-in
        self._compared: set[tuple[int, int]] = set()
        self._numbered: dict[int, _Known] = {}  # those whose id was taken
        self._has_addresses = False

    def note(self, stand_in: object, real: object, source: Source) -> None:
        """A value that is used as it is, such as a string, may come from several sources."""
        if real is None or type(real) is bool:
            return
        known = self._known.setdefault(id(stand_in), _Known(stand_in, real, []))
        if stand_in is real or not known.sources:
            known.sources.append(source)
        self.note_number(real)

    def note_number(self, value: object) -> None:
        self._has_addresses |= type(value) is int and value >= _LOWEST_ADDRESS

    def real(self, value: Any) -> Any:
        return self._find(value).real

    def same(self, first: Any, second: Any) -> bool:
        if _is_truth(first) and first.__class__ is second.__class__:
            return bool(first == second)  # There is only one of each.
        return self._compare(self._find(first), self._find(second))

    def number(self, value: Any) -> int:
        """`id(value)`. Later calls have other ids, but the same ones among them are equal."""
        known = self._find(value)
        if known.sources and id(value) not in self._numbered:
            for other in self._numbered.values():
                self._compare(known, other)
            self._numbered[id(value)] = known
        return id(known.real)

    def finish(self) -> None:
        """An id that may have met one from outside, as the key of a dict, must stay as it is."""
        for known in self._numbered.values() if self._has_addresses else ():
            self._script.pin(known.sources[0], known.real)

    def _find(self, value: Any) -> _Known:
        return self._known.get(id(value)) or _Known(value, unwrap(value), [])

    def _compare(self, first: _Known, second: _Known) -> bool:
        same, pair = first.real is second.real, (id(first.stand_in), id(second.stand_in))
        # Types are guarded already.
        can_change = type(first.real) is type(second.real) and (first.sources or second.sources)
        if can_change and pair not in self._compared:
            self._compared.add(pair)
            ours, theirs = (x.sources or [self._script.constant(x.real)] for x in (first, second))
            if same:
                for source in dict.fromkeys((*ours, *theirs)):
                    self._script.same(source, ours[0])
            else:
                for source in ours:
                    self._script.distinct(source, theirs)
        return same


def _is_truth(value: Any) -> bool:
    return type(value) in (bool, np.bool_, trace.Tracer) and value.__class__ in (bool, np.bool_)
