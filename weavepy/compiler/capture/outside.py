"""Functions whose answers come from outside the trace. Each call asks them again."""

from __future__ import annotations

import contextvars
import functools
import operator
import pathlib
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

from weavepy.compiler import trace
from weavepy.compiler.capture import ABSENT, kinds, library, objects
from weavepy.compiler.capture.kinds import Place, Role
from weavepy.compiler.capture.script import Source

if TYPE_CHECKING:
    from weavepy.compiler.capture.binder import Binder


class Outside:
    def __init__(self, binder: Binder) -> None:
        self._binder = binder

    def ask(self, function: Callable[..., Any], label: str, /, *args: Any, **kwargs: Any) -> Any:
        """The answer is a captured value."""
        script = self._binder.script
        call = functools.partial(function, **{k: objects.real_key(x) for k, x in kwargs.items()})
        pairs = [self._resolve(arg) for arg in args]
        # Outside the trace, so that a cache never holds a stand-in.
        value = contextvars.Context().run(call, *(real for real, _ in pairs))
        source = script.convert(operator.call, script.constant(call), *(at for _, at in pairs))
        return self._binder.bind(value, Place(source, f"{label}(...)", Role.CAPTURED))

    def _resolve(self, value: Any) -> tuple[Any, Source]:
        if isinstance(value, objects.ObjectProxy):
            subject = objects.subject_of(value)
            return subject.real, subject.place.source
        real = objects.real_key(value)
        return real, self._binder.script.constant(real)

    def before_reading(self, owner: Any, name: str) -> None:
        """For libraries' objects that reach traced code as they are, such as paths."""
        kind = type(owner)
        if name not in kinds.WATCHED_METHODS or issubclass(kind, library.StandIn):
            return
        if issubclass(kind, pathlib.Path) and name in kinds.PATH_QUERIES:
            self.ask(getattr(owner, name), f"{owner}.{name}")
        elif advice := kinds.method_impurity(kind, name):
            raise trace.unsupported(f"{kind.__name__}.{name}", advice)

    def of_sys(self, name: str) -> Any:
        if name == "modules":
            return _Modules(self._binder)
        script = self._binder.script
        source = script.attribute(script.constant(sys), name)
        return self._binder.bind(getattr(sys, name), Place(source, f"sys.{name}", Role.CAPTURED))


class _Modules(Mapping[str, Any]):
    """`sys.modules`, whose items are bound as they are read."""

    def __init__(self, binder: Binder) -> None:
        self._binder = binder

    def __getitem__(self, name: str) -> Any:
        script = self._binder.script
        place = Place(script.item(script.constant(sys.modules), name), name, Role.CAPTURED)
        if (module := self._binder.bind(sys.modules.get(name, ABSENT), place)) is ABSENT:
            raise KeyError(name)
        return module

    def __iter__(self) -> Iterator[str]:
        yield from self._binder.outside.ask(functools.partial(tuple, sys.modules), "sys.modules")

    def __len__(self) -> int:
        return sum(1 for _ in self)
