"""Gives each value that a fused function reaches a stand-in, and tests that keep it valid."""

import collections
import copy
import enum
import functools
import types
from typing import Any, NamedTuple

import numpy as np

from weavepy.compiler import dtypes, graph, trace
from weavepy.compiler.capture import (
    ABSENT,
    arrays,
    classes,
    containers,
    effects,
    kinds,
    library,
    objects,
    probes,
    trust,
)
from weavepy.compiler.capture.adapters import Adapter, Delegate, Slot
from weavepy.compiler.capture.binding import Binding, Retry
from weavepy.compiler.capture.frozen import MAX_FROZEN_BYTES, Frozen, guard_contents
from weavepy.compiler.capture.functions import Copier
from weavepy.compiler.capture.identity import StandIn
from weavepy.compiler.capture.kinds import Place, Role
from weavepy.compiler.capture.script import Opcode, Script, Source
from weavepy.compiler.capture.sizes import Sizes, Variation, guard
from weavepy.compiler.graph.computed import Computed
from weavepy.compiler.graph.strides import dense_strides, is_dense
from weavepy.compiler.symbolic import Scope, Symbol, tuple_of, varies
from weavepy.compiler.trace import Tracer
from weavepy.compiler.trace.origins import origins
from weavepy.compiler.trace.tracer import constant_array

MAX_VALUES = 50_000
_CAPTURED = "it is `{}`, a global or closure variable. Pass it as an argument to update it"


class Choices:
    """What earlier attempts at this trace found out, by label."""

    def __init__(
        self, variation: Variation | None, may_split: bool = False, may_roll: bool = False
    ) -> None:
        self.may_split, self.may_roll = may_split, may_roll  # as in `Trace`
        self.static: set[str] = set()  # Python needs the value
        self.as_array: set[str] = set()  # a list that is used as an array
        # Each is given up if an attempt fails, since a symbol is not quite a number.
        self.variation = variation
        self.reads_scalars = True  # into symbols, where Python asks for their values
        self.merged: set[str] = set()  # an array with a twin, or an object and its `__dict__`
        self.traces_setters = True  # until an attempt fails in which one ran
        self.cuts_windows = True  # until an attempt fails in which one was cut
        self.delegate: Delegate | None = None


class Container(NamedTuple):
    """A list or a dict, its copy, and what that held before the function ran."""

    place: Place
    copy: Any
    before: Any


class Binder(Binding):
    subjects: list[objects.Subject]

    def __init__(self, script: Script, choices: Choices, scope: Scope) -> None:
        self._probed = probes.Installation()
        super().__init__(script, Frozen(script, self._probed.add, self._probed.watch))
        self.choices, self.traces_setters = choices, choices.traces_setters
        self.sizes = Sizes(script, scope, choices.variation)
        self.copier = Copier(self, self._probed)
        self.containers: list[Container] = []
        # What this trace depends on, by label, to explain why the next one is needed.
        self.facts: dict[str, tuple[str, object]] = {}
        self.unneeded: set[str] = set()  # the numbers whose very value Python never asked for
        self.callees: list[int] = []  # the functions among the arguments
        self._count = 0
        self._cache_keys: dict[object, set[object]] = {}

    def close(self) -> None:
        """Lets go of the call's objects now. Stand-ins form cycles, which may live much longer."""
        for subject in self.subjects:
            subject.real = None
        self._probed.remove()
        vars(self.copier).clear()
        vars(self.frozen).clear()
        vars(self.identities).clear()
        vars(self).clear()

    def finish(self) -> None:
        """Adds the guards that depend on all that the function did."""
        self.frozen.finish()
        self.identities.finish()
        for label, (_, value) in list(self.facts.items()):
            if type(value) is Symbol:  # Only a pinned one can be why the next trace is needed.
                self.facts[label] = ("value", None if varies(value) else value.value)
                if value.serial not in value.scope.needed:
                    self.unneeded.add(label)
        names = self.frozen.names
        if "flags" in names and not names.isdisjoint(("writeable", "WRITEABLE", "W")):
            for slot in self.slots:
                if slot.array is not None:
                    flags = self.script.attribute(slot.array_source, "flags")
                    source = self.script.attribute(flags, "writeable")
                    self.script.pin(source, slot.array.flags.writeable)

    def give_up_symbols(self) -> None:
        if self.sizes.are_used:
            self.choices.variation = None
            raise Retry

    def note_lifted(self, array: np.ndarray) -> None:
        """For arrays that uncopied code made or read. `Frozen` guards those that it read."""
        arrays.require_plain_arithmetic(array, "An array")
        self.frozen.lifted.append(array)

    def bind(self, value: Any, place: Place) -> Any:
        self._count += 1
        if self._count > MAX_VALUES:
            raise trace.unsupported(
                f"A function that reaches more than {MAX_VALUES:,} separate values",
                f"Gather those of `{place.label.partition('[')[0]}` into arrays.",
            )
        if issubclass(
            type(value), trace.Traced | StandIn | objects.ObjectProxy | Symbol | Computed
        ):
            return value
        stand_in = self._bind_real(value, place)
        self.identities.note(stand_in, value, place.source)
        return stand_in

    def _bind_real(self, value: Any, place: Place) -> Any:
        if id(value) in self._stand_ins:
            _, stand_in, source = self._stand_ins[id(value)]
            self.script.same(place.source, source)
            return stand_in
        may_vary = place.role is not Role.CAPTURED and place.label not in self.choices.static
        if may_vary and (scalar := self._bind_scalar(value, place)) is not None:
            return scalar
        if may_vary and type(value) is tuple and self.sizes.hold_ints(place.label, value):
            return self._bind_container(value, place)
        if kinds.is_static(value, floats=not may_vary) or isinstance(value, np.generic):
            self.frozen.freeze_static(value, place.source, place.label)
            self.facts[place.label] = ("value", value)
            return value
        if isinstance(value, tuple | list | dict):
            return self._bind_container(value, place)
        if arrays.is_array(value):
            return self._bind_array(value, place)
        return self._bind_other(value, place)

    # ---- Parameters ----

    def _scalar_node(self, op: Opcode, value: Any, place: Place, dtype: Any) -> graph.Node:
        self.script.test(op, place.source, type(value), len(self.slots))
        trace.current_trace().scalar_slots.add(len(self.slots))
        self.facts[place.label] = ("type", type(value))
        self.slots.append(Slot(place, value, graph.parameter(len(self.slots), (), dtype)))
        return self.slots[-1].node

    def _bind_scalar(self, value: Any, place: Place) -> Any:
        stand_in: Any
        if type(value) is float:
            stand_in = Tracer(self._scalar_node(Opcode.FLOAT, value, place, float), weak=True)
        elif type(value) is complex:
            stand_in = Tracer(self._scalar_node(Opcode.SCALAR, value, place, complex), weak=True)
        elif dtypes.is_scalar_type(type(value)):
            arrays.require_supported(value.dtype, place.label)
            stand_in = Tracer(
                self._scalar_node(Opcode.SCALAR, value, place, value.dtype), scalar=True
            )
        elif (stand_in := self.sizes.of_int(place.label, value, place.source)) is None:
            return None
        else:
            self.facts[place.label] = ("value", stand_in)
        self._origins[id(stand_in)] = (stand_in, place.source)
        return stand_in

    def symbol_for(self, slot: int) -> Symbol | None:
        """The value of a parameter that is a number, for Python to compute with."""
        found = self.slots[slot]
        if found.array is not None or not self.choices.reads_scalars:
            return None
        symbol = self.sizes.of_scalar(found.original, found.place.source)
        self.facts[found.place.label] = ("value", found.original if symbol is None else symbol)
        return symbol

    def _bind_array(self, value: Any, place: Place) -> Any:
        adapter = arrays.adapter_for(value, place.label)
        stand_in = self._bind_adapted(value, place, adapter)
        if adapter is not None and adapter.origin is not None:
            origins().give(stand_in, adapter.origin(value, place))
        return stand_in

    def _bind_adapted(self, value: Any, place: Place, adapter: Adapter | None) -> Any:
        script, label = self.script, place.label
        array, source = value, place.source
        if adapter is not None:
            script.test(Opcode.TYPE, source, type(value))
            array, source = adapter.to_array(value), script.convert(adapter.to_array, source)
        read_only = _why_read_only(array, adapter, place)
        if (
            label in self.choices.merged
            and (twin := self._bind_twin(array, source, label)) is not None
        ):
            twin.read_only = read_only
            self.remember(value, twin, place)
            return twin
        swapped = isinstance(value, np.ndarray) and not value.dtype.isnative
        is_data = place.role is Role.ARGUMENT and not isinstance(value, list)
        could_be_static = not is_data and array.nbytes <= MAX_FROZEN_BYTES
        if adapter and adapter.delegate:
            self._choose(adapter.delegate)
        elif could_be_static:
            if label in self.choices.static or not dtypes.is_supported(array.dtype):
                return self._bind_contents(array, source, place, read_only, swapped)
            trace.current_trace().scalar_slots.add(len(self.slots))
        arrays.require_supported(array.dtype, label)

        may_vary = not (adapter and (adapter.labelled or adapter.delegate))
        shape, strides, layout = self.sizes.measure(label, array, may_vary)
        script.array(source, type(array), layout, len(self.slots))
        self.facts[label] = ("shape, strides or dtype", (array.shape, array.strides, array.dtype))
        node = graph.parameter(len(self.slots), shape, array.dtype)
        if adapter and adapter.lazy:
            trace.current_trace().is_lazy = True
            strides = dense_strides(shape, array.itemsize)
        is_plain = is_dense(shape, strides, array.itemsize, range(array.ndim))
        tracer = Tracer(node, read_only=read_only, strides=None if is_plain else strides)
        tracer.swapped = swapped
        self.slots.append(Slot(place, value, node, tracer, array, source, adapter, strides))
        if label in self.choices.merged:
            self.remember(value, tracer, place)
        self._origins[id(tracer)] = (tracer, source if isinstance(value, list) else place.source)
        return tracer

    def _bind_twin(self, array: np.ndarray, source: Source, label: str) -> Tracer | None:
        """A view of an earlier parameter, if this array is its twin."""
        for number, slot in enumerate(self.slots):
            tracer, earlier = slot.tracer, slot.array
            if tracer is not None and earlier is not None and arrays.are_twins(earlier, array):
                shape, strides, layout = self.sizes.measure(label, array, may_vary=True)
                guard((shape, strides) == (slot.node.shape, slot.strides))
                self.script.array(source, type(array), layout, number, Opcode.TWIN)
                return tracer.alias(lambda node: node)
        return None

    def _choose(self, delegate: Delegate) -> None:
        chosen = self.choices.delegate
        if chosen is not None and chosen is not delegate:
            raise trace.unsupported(f"A call with both {chosen.what} and {delegate.what}")
        self.choices.delegate = delegate

    def _bind_contents(
        self, array: np.ndarray, source: Source, place: Place, read_only: str | None, swapped: bool
    ) -> Any:
        """A list or a captured array whose elements Python needs. Any change retraces."""
        if array.dtype.hasobject:
            arrays.require_supported(array.dtype, place.label)
        guard_contents(self.script, array, source)
        self.facts[place.label] = ("contents", hash(array.tobytes()))
        if dtypes.is_supported(array.dtype):
            tracer = constant_array(array, read_only)
            tracer.swapped = swapped
            return tracer
        frozen = array.copy()
        frozen.flags.writeable = False
        return frozen

    # ---- Containers ----

    def _bind_container(self, value: Any, place: Place) -> Any:
        kind = type(value)
        is_argument = place.role is Role.ARGUMENT
        of_numbers = kind is list and kinds.is_number_list(value)
        longest = containers.LONGEST_ARGUMENT if is_argument else containers.LONGEST_CAPTURED
        if of_numbers and (
            place.label in self.choices.as_array or containers.count_numbers(value) > longest
        ):
            return self._bind_array(value, place)
        self.facts[place.label] = ("length", len(value))
        if isinstance(value, tuple):
            stand_in = tuple_of(kind, self._bind_items(value, place))
            self._bind_extras(value, stand_in, place)
            return stand_in

        stand_in = containers.NumberList() if of_numbers and is_argument else copy.copy(value)
        stand_in.clear()
        if type(stand_in) is containers.NumberList:
            stand_in.retry = functools.partial(_retry_as_array, self.choices, place.label)
        self.remember(value, stand_in, place)
        if isinstance(value, list):
            before: Any = self._bind_items(value, place)
            stand_in.extend(before)
        else:
            sources = self.script.mapping(place.source, value)
            self._freeze_keys(value, place)
            before = {
                key: self.bind(item, place.part(source, f"[{key!r}]"))
                for (key, item), source in zip(list(value.items()), sources, strict=True)
            }
            for key, item in before.items():
                stand_in[key] = item
        self.containers.append(Container(place, stand_in, before))
        self._bind_extras(value, stand_in, place)
        return stand_in

    def _bind_items(self, sequence: Any, place: Place) -> list[Any]:
        sources = self.script.sequence(place.source, sequence)
        return [
            self.bind(item, place.part(source, f"[{index}]"))
            for index, (item, source) in enumerate(zip(tuple(sequence), sources, strict=True))
        ]

    def _freeze_keys(self, keys: Any, place: Place) -> None:
        """Keys reach traced code as they are, since no stand-in would hash like them."""
        for key in keys:
            self.identities.note_number(key)
            if not kinds.is_plain(key):
                self.frozen.freeze_constant(key, f"a key of {place.label}")

    def _bind_extras(self, value: Any, stand_in: Any, place: Place) -> None:
        """What a subclass of a container has besides its items."""
        kind = type(value)
        names = ["default_factory"] if isinstance(value, collections.defaultdict) else []
        if not kinds.is_library(kind):
            self.bind_constant(kind, kind.__name__)
            names += [
                name for name in classes.slots(classes.users_bases(kind)) if hasattr(value, name)
            ]
            names += ["__dict__"] * bool(kind.__dictoffset__)
        for name in names:
            found = place.part(self.script.attribute(place.source, name), f".{name}")
            part = self.bind(object.__getattribute__(value, name), found)
            object.__setattr__(stand_in, name, part)

    # ---- Code and objects ----

    def _bind_other(self, value: Any, place: Place) -> Any:
        script, kind = self.script, type(value)
        self.facts[place.label] = ("identity", id(value))
        if place.role is Role.ARGUMENT and callable(value):
            self.callees.append(id(getattr(value, "__code__", value)))
        if kind is types.FunctionType:
            self.facts[place.label] = ("code", id(value.__code__))
        if kind is types.FunctionType and not kinds.is_library(value):
            return self.copier.copy(value, place)
        if kind is types.FunctionType and not kinds.is_library(vars(value).get("__wrapped__")):
            return self.copier.copy_wrapper(value, place)
        if hasattr(kind, "_inlined") and kinds.is_library(kind):  # a fused function
            script.pin(place.source, value)
            return objects.stand_for(self, value, place, value._inlined())
        # Our own subclass is a fused method.
        if kind is functools.partial or (
            issubclass(kind, functools.partial) and kinds.is_service(value)
        ):
            function, args, keywords = self._bind_parts(value, place, "func", "args", "keywords")
            rebuilt = functools.partial(function, *args, **keywords)
            return objects.make_callable(self, value, place, rebuilt)
        if kind in (types.MethodType, types.BuiltinMethodType) and _has_state(value):
            return self._bind_method(value, place)
        if kind is functools._lru_cache_wrapper:
            script.pin(place.source, value)
            ask = functools.update_wrapper(
                functools.partial(self._ask_cache, value, place.label), value, updated=()
            )
            return objects.stand_for(self, value, place, ask)
        if kind in (set, frozenset):
            script.test(Opcode.TYPE, place.source, kind)
            script.keys(place.source, value)
            self._freeze_keys(value, place)
            return value if kind is frozenset else containers.ReadOnlySet(value, place.label)
        is_extension = isinstance(value, type) and kinds.is_extension(value)
        if isinstance(value, type | enum.Enum) and not (kinds.is_library(value) or is_extension):
            self.frozen.freeze(value, place.source, place.label)
            return value
        if value is ABSENT or kinds.is_service(value):
            script.pin(place.source, value)
            return value
        if _is_library_code(value):
            script.test(Opcode.EQUAL, place.source, value)
            self.frozen.note_library_callable(value, place.label)
            return library.stand_in(value)
        self.facts[place.label] = ("type", kind)
        proxy = objects.make_proxy(self, value, place)
        self.remember(value, proxy, place)
        if place.label in self.choices.merged:
            objects.subject_of(proxy).attribute("__dict__")
        return proxy

    def _ask_cache(self, function: Any, label: str, /, *args: Any, **kwargs: Any) -> Any:
        """Its code may have effects. They happen once and in order if the cache keeps the value."""
        if not effects.may_run() and not kinds.is_library(function.__wrapped__):
            keys = self._cache_keys.setdefault(function, set())
            keys.add(tuple(map(_cache_key, (*args, *kwargs, *kwargs.values()))))
            size = function.cache_parameters()["maxsize"]
            if (
                self.held
                or any(self.copier.assignments())
                or (size is not None and len(keys) > size)
            ):
                effects.refuse(f"Filling the cache of `{label}`")
        self.frozen.real_objects.undo_changes(self.frozen.names)
        try:
            return objects.ask(self, function, label, *args, **kwargs)
        finally:
            self.frozen.real_objects.keep_changes()

    def _bind_parts(self, value: Any, place: Place, *names: str) -> list[Any]:
        self.script.test(Opcode.TYPE, place.source, type(value))
        return [self.bind_attribute(value, place, name) for name in names]

    def _bind_method(self, method: Any, place: Place) -> Any:
        self.facts[place.label] = ("type", type(method))
        if isinstance(method, types.MethodType):
            self.script.test(Opcode.TYPE, place.source, types.MethodType)
            source = self.script.attribute(place.source, "__func__")
            function = self.bind(method.__func__, Place(source, method.__name__, Role.CAPTURED))
            source = self.script.attribute(place.source, "__self__")
            owner = self.bind(method.__self__, Place(source, "self", place.role))
            if not (trust.is_compiled(method.__func__) and isinstance(owner, objects.ObjectProxy)):
                return types.MethodType(function, owner)
        else:
            owner, name = self._bind_parts(method, place, "__self__", "__name__")
        if isinstance(owner, objects.ObjectProxy):
            raise trace.unsupported(
                f"`{place.label}`, a method of a {type(method.__self__).__name__},",
                "It hides what it reads. Call it outside, and pass the result in.",
            )
        return getattr(owner, name)


def _cache_key(value: Any) -> object:
    return id(value) if isinstance(value, objects.ObjectProxy) else objects.real_key(value)


def _retry_as_array(choices: Choices, label: str) -> None:
    choices.as_array.add(label)
    raise Retry


def _why_read_only(array: np.ndarray, adapter: Adapter | None, place: Place) -> str | None:
    if place.role is not Role.ARGUMENT:
        return _CAPTURED.format(place.label)
    if adapter is not None and adapter.read_only:
        return f"`{place.label}` cannot be updated, because {adapter.read_only}"
    return None if array.flags.writeable else f"`{place.label}` is not writeable"


def _has_state(method: Any) -> bool:
    owner = method.__self__
    if isinstance(owner, types.ModuleType | np.ufunc | None):
        return False
    if trust.is_routine(method) and trust.judge(method) is trust.Verdict.UNKNOWN:
        return False  # It is never called.
    if trace.is_from_scipy(owner):
        return False
    if isinstance(method, types.MethodType) and not kinds.is_library(method.__func__):
        return True
    if isinstance(owner, type):
        return not kinds.is_library(owner)
    return not (kinds.is_static(owner) or kinds.is_service(owner))


def _is_library_code(value: Any) -> bool:
    if isinstance(value, types.ModuleType):
        return kinds.is_library(value)
    return (
        isinstance(value, type | types.FunctionType | types.MethodType)
        or trust.is_routine(value)
        or kinds.module_of(value) in ("operator", "numpy.lib._index_tricks_impl")
        or library.is_numpy_callable(value)
    )
