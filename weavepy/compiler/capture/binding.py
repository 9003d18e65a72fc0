"""The binder as its stand-ins know it. They call back into it whenever traced code reads on."""

from __future__ import annotations

import abc
from collections.abc import Callable, Mapping
from typing import Any

from weavepy.compiler import trace
from weavepy.compiler.capture import ABSENT
from weavepy.compiler.capture.frozen import Frozen
from weavepy.compiler.capture.identity import Identities
from weavepy.compiler.capture.kinds import Place, Role
from weavepy.compiler.capture.script import Script


class Binding:
    def __init__(self, script: Script, frozen: Frozen) -> None:
        self.script = script
        self.frozen = frozen
        self.identities = Identities(script)
        self.subjects: list[Any] = []  # one for each proxy

    @abc.abstractmethod
    def bind(self, value: Any, place: Place) -> Any:
        """The stand-in for a value, with guards that the place holds its like on each call."""

    @abc.abstractmethod
    def bind_constant(self, value: Any, label: str, role: Role = Role.CAPTURED) -> Any:
        """The same for a value that is in no place. A stand-in stays itself."""

    @abc.abstractmethod
    def remember(self, real: object, stand_in: object, place: Place) -> None:
        """Wherever else `real` is found, it gets this stand-in too."""

    @abc.abstractmethod
    def ask(self, function: Callable[..., Any], label: str, /, *args: Any, **kwargs: Any) -> Any:
        """Binds an answer that comes from outside the trace. Each call asks again."""

    @abc.abstractmethod
    def has_updates(self, label: str) -> bool:
        """Whether the function has yet written to an array or an attribute within this object."""

    def bind_attribute(self, owner: object, place: Place, name: str) -> Any:
        """ABSENT if there is none. `place` is the owner's."""
        source = self.script.attribute(place.source, name)
        return self.bind(getattr(owner, name, ABSENT), place.part(source, f".{name}"))

    def bind_variable(self, namespace: Mapping[str, Any], name: str) -> Any:
        """ABSENT if there is none."""
        source = self.script.item(self.script.constant(namespace), name)
        return self.bind(namespace.get(name, ABSENT), Place(source, name, Role.CAPTURED))


def active_binder() -> Binding | None:
    """For the stand-ins and probes that outlive any one trace."""
    current = trace.active_trace()
    return current.binder if current else None
