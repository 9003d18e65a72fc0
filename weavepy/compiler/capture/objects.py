"""Stand-ins for users' objects and modules, which bind each attribute when it is first read."""

from __future__ import annotations

import contextlib
import contextvars
import functools
import operator
import sys
import types
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from weavepy.compiler import trace
from weavepy.compiler.capture import ABSENT, classes, kinds, trust
from weavepy.compiler.capture.binding import Binding, active_binder
from weavepy.compiler.capture.identity import unwrap
from weavepy.compiler.capture.kinds import Place, Role
from weavepy.compiler.capture.script import Opcode
from weavepy.compiler.symbolic import exact
from weavepy.compiler.syntax.newer import signature_of
from weavepy.compiler.trace.errors import is_users
from weavepy.compiler.trace.tracer import PLACEHOLDER

_OPERATORS = "add sub mul matmul truediv floordiv mod divmod pow and or xor lshift rshift"
_PROTOCOLS = (
    "call len iter next reversed contains getitem setitem delitem enter exit bool int float index "
    "neg pos abs invert eq ne lt le gt ge hash str format complex round trunc floor ceil fspath"
)
_SPECIAL_METHODS = {
    *(f"__{prefix}{name}__" for name in _OPERATORS.split() for prefix in ("", "r", "i")),
    *(f"__{name}__" for name in _PROTOCOLS.split()),
}
# What a function's copy has for itself, with stand-ins in place.
_INNER_PARTS = ("__globals__", "__closure__", "__defaults__", "__kwdefaults__", "__builtins__")


class Subject:
    """What a proxy stands for, and what the trace has done to it."""

    def __init__(self, binder: Binding, real: Any, place: Place) -> None:
        self.binder, self.real, self.place = binder, real, place
        self.hash = 0
        self.read: dict[str, Any] = {}
        self.assigned: dict[str, Any] = {}  # ABSENT for a deletion
        self.read_back: set[str] = set()  # those assigned through the class's code, and then read
        self.direct: set[str] = set()  # those assigned past that code
        self.ran_setter = False

    def attribute(self, name: str) -> Any:
        if name in self.assigned:
            if self._has_setter(name) and name not in self.direct:
                self.read_back.add(name)
            return self.assigned[name]
        if (
            isinstance(namespace := self.read.get("__dict__"), dict)
            and name in namespace
            and (self._is_plain(name) or not classes.is_descriptor(self.class_attribute(name)))
        ):
            return namespace[name]
        if name not in self.read:
            self.read[name] = self.binder.bind_attribute(self.real, self.place, name)
            if name == "__dict__" and self.read[name] is not ABSENT:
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

    def _has_setter(self, name: str) -> bool:
        descriptor = classes.find(type(self.class_attribute(name)).__mro__, "__set__")
        return any(map(_is_users_function, (descriptor, self.class_attribute("__setattr__"))))

    def traces_setter(self, name: str) -> bool:
        """Whether the class's code for an assignment is traced, rather than run by each call."""
        if not (self.binder.traces_setters and self._has_setter(name)):
            return False
        self.ran_setter = True
        setters = (vars(base).get("__setattr__") for base in type(self.real).__mro__[:-1])
        hooks = self.class_attribute("__getattribute__"), self.class_attribute("__getattr__")
        if _is_users_function(hooks[0]) or not all(
            x in (None, ABSENT) or _is_users_function(x) for x in (*setters, hooks[1])
        ):
            raise trace.unsupported(f"The assignment to {self.place.label}.{name}")
        return True

    def computed(self, proxy: ObjectProxy, name: str) -> Any:
        """Traces the `__getattr__` or the descriptor that gives an attribute. ABSENT if none does.

        Those are otherwise run on the real object, which shows nothing that the trace has updated.
        """
        found = self.class_attribute(name)
        getter = classes.find(type(found).__mro__, "__get__")
        if found is ABSENT:
            getter = self.class_attribute("__getattr__")
        elif type(found) is functools.cached_property:
            getter = found.func
        if not _is_users_function(getter) or name in self.assigned:
            return ABSENT
        if not self.binder.has_updates(self.place.label):
            return ABSENT
        if self._is_plain(name) and hasattr(self.real, "__dict__"):
            script, held = self.binder.script, name in vars(self.real)
            namespace = script.attribute(self.place.source, "__dict__")
            script.pin(script.convert(operator.contains, namespace, script.constant(name)), held)
            if held:
                return ABSENT
        traced = self.method(getter, name)
        if found is ABSENT:
            return traced(proxy, name)
        if type(found) is not functools.cached_property:
            return traced(self.binder.bind_constant(found, name), proxy, type(self.real))
        self.assign(name, value := traced(proxy))
        return value

    def method(self, function: Any, name: str) -> Any:
        """The traced version of something that was found in the class."""
        if trust.is_compiled(function):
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

    def class_attribute(self, name: str) -> Any:
        return classes.find(type(self.real).__mro__, name)


def _is_users_function(value: object) -> bool:
    return type(value) is types.FunctionType and not kinds.is_library(value)


def require_kept(owner: object, name: str, value: Any) -> None:
    """After an assignment that the trace took to be a plain one."""
    kept: Any = getattr(owner, name, ABSENT)
    is_array = isinstance(value, np.ndarray | np.generic | float)
    if not (kept is value or (np.array_equal(kept, value, True) if is_array else kept == value)):
        raise TypeError(
            f"Reading {type(owner).__name__}.{name} after assigning it cannot be fused. Its class "
            "changes the value on the way: use a property, or keep the value in a variable."
        )


def subject_of(proxy: ObjectProxy) -> Subject:
    subject: Subject = object.__getattribute__(proxy, "subject")
    return subject


class ObjectProxy:
    __slots__ = ("__weakref__", "subject")

    def __getattribute__(self, name: str) -> Any:
        subject = subject_of(self)
        kind = type(subject.real)
        if name == "__class__":
            # `dataclasses.replace` calls it.
            if not subject.binder.frozen.names.isdisjoint((name, "replace")):
                subject.binder.bind_constant(kind, kind.__name__)
            return kind
        found = subject.class_attribute(name)
        if name.startswith("__dataclass_") and found is not ABSENT:
            return found
        if isinstance(found, property) and not kinds.is_library(found.fget):
            return subject.method(found.fget, name)(self)
        if (value := subject.computed(self, name)) is ABSENT:
            value = subject.attribute(name)
        if value is ABSENT and name == "__signature__" and callable(subject.real):  # for `inspect`
            call = subject.method(subject.class_attribute("__call__"), "__call__")
            return signature_of(types.MethodType(call, self))
        if value is ABSENT:
            raise AttributeError(f"{kind.__name__!r} object has no attribute {name!r}")
        return value

    def __setattr__(self, name: str, value: Any) -> None:
        subject = subject_of(self)
        options = getattr(type(subject.real), "__dataclass_params__", None)
        if options and options.frozen:
            raise AttributeError(f"cannot assign to {subject.place.label}.{name}")
        setter = subject.class_attribute("__setattr__")
        if _is_users_function(setter) and subject.traces_setter(name):
            subject.method(setter, "__setattr__")(self, name, value)
        else:
            _set_plainly(self, name, value)
            subject.direct.discard(name)

    def __delattr__(self, name: str) -> None:
        getattr(self, name)
        if subject_of(self).traces_setter(name):
            raise trace.unsupported(f"Deleting the attribute `{name}`")
        subject_of(self).assign(name, ABSENT)

    def __eq__(self, other: object) -> bool:
        subject = subject_of(self)
        is_live = subject.real is not None  # A library's cache may hold it for longer.
        return (is_live and subject.binder.identities.same(self, other)) or NotImplemented

    def __hash__(self) -> int:
        subject = subject_of(self)
        if subject.real is not None:
            subject.hash = object.__hash__(_identity(self))
        return subject.hash

    def __repr__(self) -> str:
        subject = subject_of(self)
        own = subject.class_attribute("__repr__")
        is_asked = active_binder() is subject.binder and is_users(sys._getframe(1))
        if is_asked and _is_users_function(getattr(own, "__wrapped__", own)):
            with contextlib.suppress(Exception):  # `print` must work whatever it holds.
                return str(subject.method(own, "__repr__")(self))
        return f"{PLACEHOLDER}{type(subject.real).__name__}>"


def _set_plainly(proxy: Any, name: str, value: Any) -> None:
    """`object.__setattr__`."""
    if not issubclass(type(proxy), ObjectProxy):
        return object.__setattr__(proxy, name, value)
    subject = subject_of(proxy)
    found = subject.class_attribute(name)
    setter = classes.find(type(found).__mro__, "__set__")
    if isinstance(found, property) and found.fset is not None:
        subject.method(found.fset, name)(proxy, value)
    elif isinstance(found, property) or (
        setter is ABSENT and not hasattr(subject.real, "__dict__")
    ):
        raise AttributeError(f"cannot assign to {subject.place.label}.{name}")
    elif _is_users_function(setter) and subject.traces_setter(name):
        subject.method(setter, name)(subject.binder.bind_constant(found, name), proxy, value)
    else:
        subject.assign(name, value)
        subject.direct.add(name)
    return None


def _get_plainly(proxy: Any, name: str) -> Any:
    """`object.__getattribute__`."""
    if not issubclass(type(proxy), ObjectProxy):
        return object.__getattribute__(proxy, name)
    if subject_of(proxy).class_attribute(name) is ABSENT and name not in proxy.__dict__:
        raise AttributeError(name)
    return getattr(proxy, name)


# What traced code finds in place of `object` when it reads one of these from it.
PLAIN_ACCESS = types.SimpleNamespace(__setattr__=_set_plainly, __getattribute__=_get_plainly)


class CallableProxy(ObjectProxy):
    """A function or a partial. A call goes straight to its copy."""

    __slots__ = ("copy",)
    __call__ = property(lambda self: object.__getattribute__(self, "copy"))

    def __getattribute__(self, name: str) -> Any:
        subject, copy = subject_of(self), object.__getattribute__(self, "copy")
        if name in ("__call__", "__get__", "__deepcopy__"):
            return object.__getattribute__(self, name)
        if name == "__class__" and subject.real is not None:
            return type(subject.real)
        if name in _INNER_PARTS or active_binder() is not subject.binder:
            return getattr(copy, name)
        # What only a library asks for, as `inspect` and `functools` do, costs later calls nothing.
        names = subject.binder.frozen.names
        is_named = name in names or (name == "__dict__" and not names.isdisjoint(("vars", "dir")))
        if not is_named and (hasattr(copy, name) or not hasattr(subject.real, name)):
            return getattr(copy, name)
        return super().__getattribute__(name)

    def __copy__(self, memo: object = None) -> CallableProxy:
        return self

    __deepcopy__ = __copy__


class FunctionProxy(CallableProxy):
    __slots__ = ()

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)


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
    return tuple(map(real_key, key)) if type(key) is tuple else unwrap(exact(key))


def ask(
    binder: Binding, function: Callable[..., Any], label: str, /, *args: Any, **kwargs: Any
) -> Any:
    """Binds an answer that comes from outside the trace. Each call asks again."""
    script = binder.script
    call = functools.partial(function, **{name: real_key(x) for name, x in kwargs.items()})
    reals, sources = [], [script.constant(call)]
    for arg in args:
        subject = subject_of(arg) if isinstance(arg, ObjectProxy) else None
        reals.append(subject.real if subject else real_key(arg))
        sources.append(subject.place.source if subject else script.constant(reals[-1]))
    # Outside the trace, so that a cache never holds a stand-in.
    value = contextvars.Context().run(call, *reals)
    source = script.convert(operator.call, *sources)
    return binder.bind(value, Place(source, f"{label}(...)", Role.CAPTURED))


def _special_method(name: str) -> Callable[..., Any]:
    def forward(self: ObjectProxy, /, *args: Any, **kwargs: Any) -> Any:
        subject = subject_of(self)
        function = subject.class_attribute(name)
        return subject.method(function, name)(self, *args, **kwargs)

    return forward


@functools.lru_cache(maxsize=256)
def _proxy_class(kind: type, special: frozenset[tuple[str, bool]]) -> type:
    """Python looks special methods up in the class, so each real class needs its own."""
    members: dict[str, Any] = {"__slots__": (), "__hash__": ObjectProxy.__hash__}
    members |= {name: None if is_off else _special_method(name) for name, is_off in special}
    if hasattr(kind, "__dataclass_fields__"):
        members["__dataclass_fields__"] = kind.__dataclass_fields__
    proxy_class = type(kind.__name__, (ObjectProxy,), members)
    for pattern in (Mapping, Sequence):  # for `match`
        if issubclass(kind, pattern):
            pattern.register(proxy_class)
    return proxy_class


def make_proxy(binder: Binding, real: Any, place: Place) -> ObjectProxy:
    kind: type = type(real)
    binder.script.test(Opcode.TYPE, place.source, kind)
    binder.frozen.guard_class(kind)
    if isinstance(real, types.ModuleType):
        place = place._replace(role=Role.CAPTURED)
    names = {name for base in kind.__mro__[:-1] for name in _SPECIAL_METHODS & vars(base).keys()}
    special = frozenset((name, classes.find(kind.__mro__, name) is None) for name in names)
    return _new_proxy(_proxy_class(kind, special), Subject(binder, real, place))


def make_callable(binder: Binding, real: Any, place: Place, copy: Callable[..., Any]) -> Any:
    """The caller guards what `copy` was made from."""
    binds = classes.is_descriptor(real) and not isinstance(real, functools.partial)
    proxy = _new_proxy(FunctionProxy if binds else CallableProxy, Subject(binder, real, place))
    object.__setattr__(proxy, "copy", copy)
    return proxy


def stand_for(binder: Binding, real: Any, place: Place, copy: Callable[..., Any]) -> Any:
    """The same for a function, which has one stand-in wherever it is found."""
    binder.remember(real, proxy := make_callable(binder, real, place, copy), place)
    return proxy


def _new_proxy(proxy_class: type, subject: Subject) -> ObjectProxy:
    proxy: ObjectProxy = object.__new__(proxy_class)
    object.__setattr__(proxy, "subject", subject)
    subject.binder.subjects.append(subject)
    return proxy


class _Super:
    """`super()` for a proxy, whose base classes' methods must be copied like its own."""

    def __init__(self, kind: type, proxy: ObjectProxy) -> None:
        self.pair = kind, proxy

    def __getattribute__(self, name: str) -> Any:
        kind, proxy = object.__getattribute__(self, "pair")
        subject = subject_of(proxy)
        order = type(subject.real).__mro__
        bases = order[order.index(kind) + 1 :]
        found = classes.find(bases, name)
        if found is not ABSENT and not classes.is_descriptor(found):
            script = subject.binder.script
            holder = next(base for base in bases if name in vars(base))
            place = Place(script.attribute(script.constant(holder), name), name, Role.CAPTURED)
            return subject.binder.bind(found, place)
        if name == "__setattr__" and found is object.__setattr__:
            return functools.partial(_set_plainly, proxy)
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
