"""What one trace has bound so far. Its stand-ins bind more through it, as the function reads on."""

from __future__ import annotations

import abc
import types
from collections.abc import Callable
from typing import Any

from weavepy.compiler import trace
from weavepy.compiler.capture import ABSENT
from weavepy.compiler.capture.adapters import Slot
from weavepy.compiler.capture.frozen import Frozen
from weavepy.compiler.capture.identity import Identities
from weavepy.compiler.capture.kinds import Place, Role
from weavepy.compiler.capture.script import Script, Source
from weavepy.compiler.capture.surroundings import Surroundings
from weavepy.compiler.syntax.newer import global_in


class Retry(BaseException):
    """This attempt at a trace has found out something that the next must know from the start."""


class CopiedGlobals(dict[str, Any]):
    """Those of a function's copy, and so of any function that the copy defines."""


class Binding(abc.ABC):
    def __init__(self, script: Script, frozen: Frozen) -> None:
        self.script = script
        self.frozen = frozen
        self.identities = Identities(script)
        self.slots: list[Slot] = []
        self.subjects: list[Any] = []  # one for each proxy
        self.traces_setters = True
        self.surroundings = Surroundings()
        self.held: list[Callable[[], object]] = []  # what `reports` leaves for a trace that is kept
        # By id: each real object with its stand-in and source, and each stand-in with its source.
        self._stand_ins: dict[int, tuple[object, Any, Source]] = {}
        self._origins: dict[int, tuple[object, Source]] = {}

    @abc.abstractmethod
    def bind(self, value: Any, place: Place) -> Any:
        """The stand-in for a value, with guards that the place holds its like on each call."""

    @abc.abstractmethod
    def give_up_symbols(self) -> None:
        """Starts the trace again with plain numbers, unless it has only those."""

    def bind_constant(self, value: Any, label: str, role: Role = Role.CAPTURED) -> Any:
        """For a value that is in no place. A stand-in stays itself."""
        if id(value) in self._origins:
            return value
        if isinstance(value, types.FunctionType) and isinstance(value.__globals__, CopiedGlobals):
            return value
        return self.bind(value, Place(self.script.constant(value), label, role))

    def bind_attribute(self, owner: object, place: Place, name: str) -> Any:
        """ABSENT if there is none. `place` is the owner's."""
        source = self.script.attribute(place.source, name)
        return self.bind(getattr(owner, name, ABSENT), place.part(source, f".{name}"))

    def bind_variable(self, namespace: dict[str, Any], name: str) -> Any:
        """ABSENT if there is none."""
        source = self.script.item(self.script.constant(namespace), name)
        return self.bind(global_in(namespace, name, ABSENT), Place(source, name, Role.CAPTURED))

    def remember(self, real: object, stand_in: object, place: Place) -> None:
        """Wherever else `real` is found, it gets this stand-in too."""
        self._stand_ins[id(real)] = (real, stand_in, place.source)
        self._origins[id(stand_in)] = (stand_in, place.source)

    def has_bound(self, real: object) -> bool:
        return id(real) in self._stand_ins

    def origin(self, stand_in: object) -> Source | None:
        """Where the real object is, if this stands for one."""
        return self._origins[id(stand_in)][1] if id(stand_in) in self._origins else None

    def has_updates(self, label: str) -> bool:
        """Whether the function has yet written to an array or an attribute within this object."""
        written = (
            x.place for x in self.slots if x.tracer is not None and x.tracer.node is not x.node
        )
        owners = (x.place for x in self.subjects if x.assigned or x.ran_setter)
        return any(f"{x.label}.".startswith(f"{label}.") for x in (*written, *owners))


def active_binder() -> Binding | None:
    """For the stand-ins and probes that outlive any one trace."""
    current = trace.active_trace()
    return current.binder if current else None
