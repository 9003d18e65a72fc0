"""Turns what a traced function returned and stored into outputs, and builders for the rest."""

from __future__ import annotations

import collections
import functools
import operator
import types
from typing import Any

import numpy as np

from weavepy.compiler import dtypes, graph, trace
from weavepy.compiler.capture import ABSENT, classes, kinds, objects
from weavepy.compiler.capture.adapters import Wrapping
from weavepy.compiler.capture.binder import Binder, Container
from weavepy.compiler.capture.binding import Retry
from weavepy.compiler.capture.identity import unwrap
from weavepy.compiler.capture.kinds import Role
from weavepy.compiler.capture.script import Opcode, Source
from weavepy.compiler.graph.computed import Computed
from weavepy.compiler.symbolic import Symbol, tuple_constructor
from weavepy.compiler.trace import layout
from weavepy.compiler.trace.tracer import PLACEHOLDER


class Aliased(trace.TraceError):
    """A region cannot give the variable of this `name`, since all that a program makes is new."""

    name = ""


class Results:
    def __init__(self, binder: Binder, is_part: bool = False) -> None:
        self._binder, self._is_part = binder, is_part
        self._memories: list[object] = []  # those of a part's results
        self._script = binder.script
        self.outputs: list[graph.Node] = []
        self.orders: dict[int, tuple[int, ...]] = {}  # see `Graph.orders`
        self._built: dict[int, tuple[object, Source | None]] = {}
        self._changed: set[int] = set()  # the sources of containers and objects that are updated

    def source_of(self, value: Any) -> Source:
        """Makes each call build the real counterpart of `value`."""
        if (known := trace.current_trace().origins) is not None:
            value = known.leaving(value)
        if (origin := self._binder.origin(value)) is not None:
            return origin
        if id(value) not in self._built:
            self._built[id(value)] = (value, None)
            self._built[id(value)] = (value, self._build(unwrap(value)))
        source = self._built[id(value)][1]
        if source is None:
            raise trace.unsupported("A result that contains itself")
        return source

    def check_part(self, outputs: dict[str, Any]) -> None:
        """A region must mean just what its statements do, to the Python that goes on after it."""
        binder = self._binder
        if any(slot.adapter and not slot.adapter.lazy for slot in binder.slots):
            raise trace.unsupported("A list or another library's array, between lines of Python,")
        if any(binder.copier.assignments()) or not binder.traces_setters:
            raise trace.unsupported("Assigning to a variable or through a setter, in a helper,")
        for name, value in outputs.items():
            try:
                self.source_of(value)
            except trace.TraceError as refusal:
                error = Aliased(*refusal.args)
                error.name = name
                raise error from None

    def _stored(self, value: Any, label: str, role: Role) -> Source:
        """The same for a value that the function left in the place called `label`."""
        if role is not Role.ARGUMENT and not kinds.is_static(value):
            raise trace.unsupported(
                f"Storing to `{label}`, which is reached through a global or closure variable,",
                "Return the value, or pass what holds it as an argument.",
            )
        return self.source_of(value)

    def output(self, node: graph.Node) -> Source:
        self.outputs.append(node)
        return self._script.output()

    def _build(self, value: Any) -> Source:
        script, kind = self._script, type(value)
        if kind is Symbol:
            return script.number(value)
        if issubclass(kind, Computed):
            return script.call(value.dtype.type, script.number(value.number))
        if issubclass(kind, trace.Traced | np.ndarray):
            return self._build_array(trace.lift(value))
        if value.__class__ is list:
            return script.build(Opcode.NEW_LIST, [self.source_of(item) for item in value])
        if kind is str and PLACEHOLDER in value:
            raise trace.unsupported(
                "Text that is made from an array or an object",
                "Return the values, and format them outside.",
            )
        if (
            kinds.is_static(value)
            or isinstance(value, type | np.generic)
            or kinds.is_service(value)
        ):
            return script.constant(value)
        if isinstance(value, tuple):
            items = script.build(Opcode.NEW_TUPLE, [self.source_of(item) for item in value])
            if kind is tuple:
                return items
            return script.call(tuple_constructor(kind), script.constant(kind), items)
        if kind is dict:
            return self._build_dict(value)
        if kind is collections.defaultdict and kinds.is_library(value.default_factory):
            factory = unwrap(value.default_factory)
            return script.call(functools.partial(kind, factory), self._build_dict(value))
        if isinstance(value, dict) and kind is not collections.defaultdict:
            return script.call(kind, self._build_dict(value))
        if kind is types.SimpleNamespace or not kinds.is_library(kind):
            return script.call(
                _instantiate, script.constant(kind), self._build_dict(_fields(value))
            )
        raise trace.unsupported(
            f"Returning a {kind.__name__}",
            "Return arrays and numbers, or tuples, lists, dicts and dataclasses of them.",
        )

    def _build_dict(self, items: dict[Any, Any]) -> Source:
        values = [self.source_of(item) for item in items.values()]
        return self._script.build(Opcode.NEW_DICT, values, tuple(map(objects.real_key, items)))

    def _build_array(self, tracer: trace.Tracer) -> Source:
        if self._is_part and not tracer.scalar:
            inputs = (slot.tracer.memory for slot in self._binder.slots if slot.tracer is not None)
            if any(tracer.memory is x for x in (*inputs, *self._memories)):
                raise trace.unsupported("A view that is used later")
            self._memories.append(tracer.memory)
        if tracer.ndim > 1:
            self.orders[len(self.outputs)] = layout.common_order(
                tracer.ndim, ((tracer.shape, tracer.strides),)
            )
        source = self.output(tracer.node)
        if tracer.weak:
            return self._script.call(dtypes.python_type(tracer.dtype), source)
        if self._binder.choices.delegate is not None:
            return source
        if wrapping := self._wrapping(tracer):
            return self._script.call(wrapping[0], source, *wrapping[1])
        if tracer.swapped:
            return self._script.call(
                np.asarray, source, self._script.constant(tracer.dtype.newbyteorder())
            )
        return source if tracer.shape or tracer.scalar else self._script.call(np.asarray, source)

    def _wrapping(self, tracer: trace.Tracer) -> Wrapping | None:
        """How a result gets the type of the first argument that can lend it one."""
        slots = self._binder.slots
        lenders = [
            (adapter.wrap, slot)
            for slot in slots
            if (adapter := slot.adapter) and adapter.wrap and slot.place.role is Role.ARGUMENT
            if not adapter.labelled or slot.node.shape == tracer.shape
        ]
        if not lenders:
            return None
        wrap = lenders[0][0]
        return wrap(tracer.node, [slot for own, slot in lenders if own is wrap], slots)

    # ---- Updates ----

    def replay_updates(self) -> None:
        """Makes each call repeat what the function did to containers, objects and variables."""
        binder = self._binder
        for container in binder.containers:
            if isinstance(container.before, list):
                self._update_list(container)
            else:
                self._update_dict(container)
        for subject in binder.subjects:
            self._update_object(subject)
        for setter, holder, key, value, name in binder.copier.assignments():
            stored = self._stored(value, name, Role.CAPTURED)
            self._script.call(setter, holder, self._script.constant(key), stored)

        # The trace saw separate objects. Were one of them another, it would have seen its updates.
        holders = [(type(c.before), c.place.source) for c in binder.containers]
        holders += [(type(subject.real), subject.place.source) for subject in binder.subjects]
        for kind, source in holders:
            if source in self._changed:
                others = [s for other, s in holders if other is kind and s != source]
                self._script.distinct(source, others)
        for subject in binder.subjects:
            self._separate_namespace(subject)

    def _separate_namespace(self, subject: objects.Subject) -> None:
        """The same holds for an object and a dict, which may be its `__dict__`."""
        binder, source = self._binder, subject.place.source
        dicts = [c.place.source for c in binder.containers if isinstance(c.before, dict)]
        others = [x for x in dicts if source in self._changed or x in self._changed]
        is_used = (subject.read or subject.assigned) and "__dict__" not in subject.read
        if others and is_used and hasattr(subject.real, "__dict__"):
            if binder.has_bound(vars(subject.real)):
                if subject.place.label in binder.choices.merged:
                    raise trace.unsupported(f"Updating both `{subject.place.label}` and its dict")
                binder.choices.merged.add(subject.place.label)
                raise Retry
            self._script.distinct(self._script.attribute(source, "__dict__"), others)

    def _update(self, function: Any, place: kinds.Place, key: object, value: Any = ABSENT) -> None:
        self._changed.add(place.source)
        operands = [place.source, self._script.constant(key)]
        if value is not ABSENT:
            operands.append(self._stored(value, place.label, place.role))
        self._script.call(function, *operands)

    def _update_list(self, container: Container) -> None:
        now, before, place = list(container.copy), container.before, container.place
        if len(now) != len(before):
            trace.prefer_split("a list changes its length")
            self._update(operator.setitem, place, slice(None), tuple(now))
            return
        for index, (new, old) in enumerate(zip(now, before, strict=True)):
            if new is not old:
                self._update(operator.setitem, place, index, new)

    def _update_dict(self, container: Container) -> None:
        now, before, place = container.copy, container.before, container.place
        kept = [key for key in before if key in now]
        if kept != list(now)[: len(kept)]:
            kept = []  # The order has changed, so all are inserted anew.
        for key in before.keys() - kept:
            self._update(operator.delitem, place, key)
        unmoved = set(kept)
        for key, value in now.items():
            if key not in unmoved or value is not before[key]:
                self._update(operator.setitem, place, objects.real_key(key), value)

    def _update_object(self, subject: objects.Subject) -> None:
        for name, value in subject.assigned.items():
            if value is ABSENT:
                if hasattr(subject.real, name):
                    self._update(delattr, subject.place, name)
            elif value is not subject.read.get(name, ABSENT):
                setter = object.__setattr__ if name in subject.direct else setattr
                self._update(setter, subject.place, name, value)
                if name in subject.read_back:
                    self._update(objects.require_kept, subject.place, name, value)


def _fields(instance: object) -> dict[str, Any]:
    slots = (name for name in classes.slots(type(instance).__mro__) if hasattr(instance, name))
    return {**getattr(instance, "__dict__", {}), **{x: getattr(instance, x) for x in slots}}


def _instantiate(kind: Any, fields: dict[str, Any]) -> object:
    """The constructor ran while tracing, so it must not run again."""
    instance = kind() if kind is types.SimpleNamespace else object.__new__(kind)
    for name, value in fields.items():
        object.__setattr__(instance, name, value)
    return instance
