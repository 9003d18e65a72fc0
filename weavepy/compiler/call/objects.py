"""Stand-ins for users' objects and modules, which bind each attribute when it is first read."""

from __future__ import annotations

import functools
import sys
import types
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from weavepy.compiler import trace
from weavepy.compiler.call import kinds, library
from weavepy.compiler.call._entry import ABSENT
from weavepy.compiler.call.kinds import Place, Role
from weavepy.compiler.call.script import Op
from weavepy.compiler.trace.tracer import PLACEHOLDER

if TYPE_CHECKING:
    from weavepy.compiler.call.binder import Binder

_OPERATORS = "add sub mul matmul truediv floordiv mod divmod pow and or xor lshift rshift"
_PROTOCOLS = (
    "call len iter next reversed contains getitem setitem delitem enter exit bool int float index "
    "neg pos abs invert eq ne lt le gt ge hash str format"
)
_SPECIAL_METHODS = [
    *(f"__{prefix}{name}__" for name in _OPERATORS.split() for prefix in ("", "r", "i")),
    *(f"__{name}__" for name in _PROTOCOLS.split()),
]


class Subject:
    """What a proxy stands for, and what the trace has done to it."""

    def __init__(self, binder: Binder, real: Any, place: Place) -> None:
        self.binder, self.real, self.place = binder, real, place
        self.read: dict[str, Any] = {}
        self.assigned: dict[str, Any] = {}  # ABSENT for a deletion

    def attribute(self, name: str) -> Any:
        if name in self.assigned:
            return self.assigned[name]
        if (
            isinstance(namespace := self.read.get("__dict__"), dict)
            and name in namespace
            and self._is_plain(name)
        ):
            return namespace[name]
        if name not in self.read:
            source = self.binder.script.attribute(self.place.source, name)
            value = getattr(self.real, name, ABSENT)
            self.read[name] = self.binder.bind(value, self.place.part(source, f".{name}"))
            if name == "__dict__" and value is not ABSENT:
                pending, self.assigned = self.assigned, {}
                for pair in pending.items():
                    self.assign(*pair)
        return self.read[name]

    def assign(self, name: str, value: Any) -> None:
        """Once `__dict__` has been read, its copy holds the attributes, so that both agree."""
        namespace = self.read.get("__dict__", ABSENT)
        if namespace is ABSENT or not self._is_plain(name):
            self.assigned[name] = value
        elif value is ABSENT:
            namespace.pop(name, None)
            self.assigned[name] = ABSENT
        else:
            self.assigned.pop(name, None)
            namespace[name] = value

    def _is_plain(self, name: str) -> bool:
        return not hasattr(type(self.class_attribute(name)), "__set__")

    def method(self, function: Any, name: str) -> Any:
        """The traced version of something that was found in the class."""
        if isinstance(function, types.WrapperDescriptorType | types.MethodDescriptorType):
            advice = (
                "Call it outside, or call a plain Python function instead."
                if name == "__call__"
                else "Pass in an array, a tuple, a list or a dict."
            )
            raise trace.unsupported(
                f"`{self.place.label}`, a {type(self.real).__name__},",
                f"Its {name} hides what it reads. {advice}",
            )
        return self.binder.bind_constant(function, f"{type(self.real).__name__}.{name}")

    def class_attribute(self, name: str, guarded: bool = False) -> Any:
        kind = type(self.real)
        if guarded:
            script = self.binder.script
            script.pin(script.attribute(script.constant(kind), name), getattr(kind, name))
        return _find(kind.__mro__, name)


def _find(classes: tuple[type, ...], name: str) -> Any:
    return next((vars(base)[name] for base in classes if name in vars(base)), ABSENT)


def subject_of(proxy: ObjectProxy) -> Subject:
    subject: Subject = object.__getattribute__(proxy, "subject")
    return subject


class ObjectProxy:
    __slots__ = ("__weakref__", "subject")

    def __getattribute__(self, name: str) -> Any:
        subject = subject_of(self)
        kind = type(subject.real)
        if name == "__class__":
            if name in subject.binder.frozen.names:
                subject.binder.bind_constant(kind, kind.__name__)
            return kind
        found = subject.class_attribute(name)
        if name.startswith("__dataclass_") and found is not ABSENT:
            return found
        if isinstance(found, property) and not kinds.is_library(found.fget):
            return subject.method(subject.class_attribute(name, guarded=True).fget, name)(self)
        value = subject.attribute(name)
        if value is ABSENT:
            raise AttributeError(f"{kind.__name__!r} object has no attribute {name!r}")
        return value

    def __setattr__(self, name: str, value: Any) -> None:
        subject = subject_of(self)
        found = subject.class_attribute(name)
        if isinstance(found, property) and found.fset is not None:
            subject.method(subject.class_attribute(name, guarded=True).fset, name)(self, value)
            return
        options = getattr(type(subject.real), "__dataclass_params__", None)
        has_room = hasattr(subject.real, "__dict__") or hasattr(found, "__set__")
        if isinstance(found, property) or not has_room or (options and options.frozen):
            raise AttributeError(f"cannot assign to {subject.place.label}.{name}")
        subject.assign(name, value)

    def __delattr__(self, name: str) -> None:
        getattr(self, name)
        subject_of(self).assign(name, ABSENT)

    def __eq__(self, other: object) -> bool:
        return _identity(self) is (_identity(other) if isinstance(other, ObjectProxy) else other)

    def __hash__(self) -> int:
        return object.__hash__(_identity(self))

    def __repr__(self) -> str:
        return f"{PLACEHOLDER}{type(subject_of(self).real).__name__}>"


def _identity(proxy: ObjectProxy) -> object:
    subject = subject_of(proxy)
    subject.binder.script.pin(subject.place.source, subject.real)
    return subject.real


def real_key(key: Any) -> Any:
    """What a hashable value is outside the trace. Each call gets the same."""
    if isinstance(key, ObjectProxy):
        return _identity(key)
    if isinstance(key, trace.Tracer):
        hash(key)  # Refuses arrays.
        return key.item() if key.weak else key.dtype.type(key.item())
    return tuple(map(real_key, key)) if type(key) is tuple else library.unwrap(key)


def _special_method(name: str) -> Callable[..., Any]:
    def forward(self: ObjectProxy, /, *args: Any, **kwargs: Any) -> Any:
        subject = subject_of(self)
        function = subject.class_attribute(name, guarded=True)
        return subject.method(function, name)(self, *args, **kwargs)

    return forward


@functools.lru_cache(maxsize=256)
def _proxy_class(kind: type) -> type:
    """Python looks special methods up in the class, so each real class needs its own."""
    members: dict[str, Any] = {"__slots__": (), "__hash__": ObjectProxy.__hash__}
    for name in _SPECIAL_METHODS:
        found = _find(kind.__mro__[:-1], name)
        if found is not ABSENT:
            members[name] = found and _special_method(name)
    if hasattr(kind, "__dataclass_fields__"):
        members["__dataclass_fields__"] = kind.__dataclass_fields__
    return type(kind.__name__, (ObjectProxy,), members)


def make_proxy(binder: Binder, real: Any, place: Place) -> ObjectProxy:
    binder.script.test(Op.TYPE, place.source, type(real))
    if isinstance(real, types.ModuleType):
        place = place._replace(role=Role.CAPTURED)
    kind: type = type(real)
    proxy: ObjectProxy = object.__new__(_proxy_class(kind))
    object.__setattr__(proxy, "subject", Subject(binder, real, place))
    return proxy


class _Super:
    """`super()` for a proxy, whose base classes' methods must be copied like its own."""

    def __init__(self, kind: type, proxy: ObjectProxy) -> None:
        self.pair = kind, proxy

    def __getattribute__(self, name: str) -> Any:
        kind, proxy = object.__getattribute__(self, "pair")
        subject = subject_of(proxy)
        classes = type(subject.real).__mro__
        bases = classes[classes.index(kind) + 1 :]
        found = _find(bases, name)
        script = subject.binder.script
        for base in bases:
            source = script.attribute(script.constant(base), name)
            script.test(Op.EQUAL, source, getattr(base, name, ABSENT))
            if name in vars(base):
                break
        if isinstance(found, property):
            return subject.method(found.fget, name)(proxy)
        if isinstance(found, types.FunctionType | type(None)) or hasattr(found, "_inlined"):
            return found and types.MethodType(subject.method(found, name), proxy)
        return subject.binder.bind_constant(getattr(super(kind, subject.real), name), name)


def traced_super(*args: Any) -> Any:
    if not args:
        frame = sys._getframe(1)
        args = frame.f_locals["__class__"], frame.f_locals[frame.f_code.co_varnames[0]]
    return _Super(*args) if isinstance(args[-1], ObjectProxy) else super(*args)
