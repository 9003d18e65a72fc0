"""Guards on what traced code reads without the binder's knowledge.

Classes and the members of enums reach traced code as they are, so that `isinstance`, `except` and
construction work. Their methods then run uncopied, and read real globals. Whatever those could
read, judging by the names in the code, is guarded by value here, arrays included. If some code
computes names, the rest of what those classes and objects hold is guarded too.

What cannot be guarded becomes a *suspect*: probes refuse it if the code does come to read it.
"""

import collections
import contextlib
import dataclasses
import enum
import functools
import gc
import operator
import re
import types
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from weavepy.compiler import trace
from weavepy.compiler.capture import ABSENT, arrays, bytecode, classes, effects, kinds, sites, trust
from weavepy.compiler.capture.script import Opcode, Script, Source
from weavepy.compiler.capture.trust import Verdict
from weavepy.compiler.syntax.newer import global_in
from weavepy.compiler.trace.errors import user_frame
from weavepy.compiler.trace.scalars import holds_sizes, pinned

# Each call compares this many bytes at most, for one array.
MAX_FROZEN_BYTES = 1 << 20
# Code that has one of these names may read an attribute that it does not name. The last two only
# count in code without probes: elsewhere their substitutes report each name.
_REFLECTIVE = ("vars", "dir", "__dict__", "__getattribute__", "attrgetter", "methodcaller")
_REFLECTIVE_PROBED = frozenset({*_REFLECTIVE, "getmembers", "getattr_static", "eval"})
_REFLECTIVE_UNPROBED = _REFLECTIVE_PROBED | {"getattr", "hasattr"}
_FORMAT_FIELD = re.compile(r"\.(\w+)")  # as in "{0.rate}"
_TRYING = frozenset({"getattr", "hasattr", "AttributeError"})
# Where libraries' decorators and descriptors keep what they call.
_WRAPPED = (
    "__func__",
    "fget",
    "fset",
    "func",
    "pyfunc",
    "args",
    "keywords",
    "dispatcher",
    "registry",
)


def _contents(array: np.ndarray) -> tuple[object, ...]:
    return type(array), array.shape, array.dtype, array.tobytes()


def guard_contents(script: Script, array: np.ndarray, source: Source) -> None:
    script.test(Opcode.EQUAL, script.convert(_contents, source), _contents(array))


class _Owner(NamedTuple):
    """A class, a module or an object, and the names that have been looked up in it."""

    value: Any
    source: Source
    label: str
    done: set[str]


class Frozen:
    def __init__(
        self,
        script: Script,
        probe: Callable[[types.FunctionType], None],
        watch: Callable[[str], None],
    ) -> None:
        """`probe` puts probes in a function, and `watch` has them report the reads of a name."""
        self._script, self._probe, self._watch = script, probe, watch
        # Every identifier and string in the code met so far.
        self.names: set[str] = set()
        self._texts: set[str] = set()  # the strings alone, with those among the values
        # By name, each with the object or the globals that hold it.
        self._suspects: dict[str, list[tuple[Any, trace.TraceError]]] = {}
        self._constructors: set[trace.TraceError] = set()  # suspects that only a call sets off
        self.real_objects = effects.RealObjects(watch)
        self._large_arrays: list[tuple[np.ndarray, trace.TraceError]] = []
        self.lifted: list[np.ndarray] = []  # the real arrays that met traced ones
        self._reflects = False
        self._has_run = False
        self._guesses: list[tuple[Any, Source, str]] = []
        # Each class with its label and what it held when it was met.
        self._classes: list[tuple[type, str, dict[str, Any]]] = []
        self._guarded_classes: dict[int, type] = {}
        self._owners: dict[int, _Owner] = {}
        self._globals: dict[Source, set[str]] = {}  # the names that are guarded in each
        self._rounds = 0  # of looking up names: the one under way, and one more if it is due
        self._visited: dict[int, tuple[object, Source]] = {}

    def note_names(self, code: types.CodeType) -> None:
        reflective = _REFLECTIVE_UNPROBED if self._has_run else _REFLECTIVE_PROBED
        for part in kinds.code_objects(code):
            texts = [x for x in part.co_consts if type(x) is str]
            self.names.update(part.co_names, texts)
            self._texts.update(texts)
            if "format" in part.co_names:
                self.names.update(*(_FORMAT_FIELD.findall(text) for text in texts))
            self._reflects |= not reflective.isdisjoint(part.co_names)
        self._look_up_names()

    def note_name(self, name: str) -> None:
        if name not in self.names:
            self.names.add(name)
            self._look_up_names()

    def note_library_callable(self, value: Any, label: str) -> None:
        """Some hold a name or a function of the user's, and do not say which."""
        if isinstance(value, operator.attrgetter | operator.methodcaller):
            self._reflects = True
            self._texts.update(re.findall(r"'(\w+)", repr(value).replace(".", "'")))
            self._look_up_names()
        if type(value) is np.ufunc and value.__name__.endswith("(vectorized)"):
            for part in filter(callable, gc.get_referents(value)):
                self.freeze_constant(part, label)

    def guard_class(self, kind: type) -> None:
        if id(kind) not in self._guarded_classes:
            self._guarded_classes[id(kind)] = kind
            classes.guard_members(self._script, kind)

    def refuse_assignments(self) -> None:
        """Takes back the traced arrays that were stored in classes. They hold no data."""
        self.real_objects.undo_changes(self.names)
        changed = []
        for kind, label, before in self._classes:
            for name, value in list(vars(kind).items()):
                if issubclass(type(value), trace.Traced):
                    changed.append(f"{label}.{name}")
                    delattr(kind, name)
                    if name in before:
                        setattr(kind, name, before[name])
                elif value is not before.get(name) and holds_sizes(value):
                    setattr(kind, name, pinned(value))
        if changed:
            raise trace.unsupported(
                f"Storing an array in the class attribute `{changed[0]}`",
                "Return the value, or store it in an object that is an argument.",
            )

    def finish(self) -> None:
        """Guards what the function may have read, although no code names it."""
        self._has_run = True
        owners = list(self._owners.values())
        for owner in owners:
            tries_names = self._reflects or not _TRYING.isdisjoint(self.names)
            if (
                tries_names
                and not isinstance(owner.value, type)
                and hasattr(owner.value, "__dict__")
            ):
                self._script.keys(
                    self._script.attribute(owner.source, "__dict__"), vars(owner.value)
                )
        for owner in owners:
            if "__subclasses__" in self.names and isinstance(owner.value, type):
                source = self._script.convert(type.__subclasses__, owner.source)
                self._guesses.append((type.__subclasses__(owner.value), source, owner.label))
        for name in sorted(self.names & {"__name__", "__qualname__"}):
            for kind in filter(classes.users_bases, self._guarded_classes.values()):
                source = self._script.attribute(self._script.constant(kind), name)
                self._script.test(Opcode.EQUAL, source, getattr(kind, name))
        while self._guesses:
            with contextlib.suppress(trace.TraceError):
                self.freeze(*self._guesses.pop())
        # No probe sees what `attrgetter` and its kin read.
        for name in sorted(self._suspects.keys() & self._texts) if self._reflects else ():
            for holder, refusal in self._suspects[name]:
                if name != "__dict__" and type(holder) is not dict:
                    raise refusal
        for array, refusal in self._large_arrays:
            if any(np.may_share_memory(array, x) for x in self.lifted):
                raise refusal

    def _guess(self, value: Any, label: str) -> None:
        self._guesses.append((value, self._script.constant(value), label))

    # ---- Values ----

    def freeze(self, value: Any, source: Source, label: str) -> None:
        if kinds.is_static(value):
            self.freeze_static(value, source, label)
        elif id(value) in self._visited:
            self._script.same(source, self._visited[id(value)][1])
        else:
            self._visited[id(value)] = (value, source)
            try:
                self._freeze_new(value, source, label)
                if not self._has_run:
                    self.real_objects.add(value, label)
            except trace.TraceError as refusal:
                if not isinstance(value, type):
                    self._constructors.discard(refusal)
                del self._visited[id(value)]  # It is a suspect wherever else it is found, too.
                raise

    def freeze_constant(self, value: Any, label: str) -> None:
        self.freeze(value, self._script.constant(value), label)

    def freeze_static(self, value: Any, source: Source, label: str) -> None:
        """A user's subclass of str, int or float has methods and attributes besides its value."""
        self._script.test(Opcode.EQUAL, source, value)
        if type(value) is str:
            self._texts.add(value)
        elif isinstance(value, np.void):  # It may be a view of an array.
            guard_contents(
                self._script, np.asarray(value), self._script.convert(np.asarray, source)
            )
        elif type(value) in (tuple, frozenset, slice) and not kinds.is_plain(value):
            for item in kinds.parts_of(value):
                self.freeze_constant(item, label)
        elif not kinds.is_library(type(value)):
            self._add_owner(value, source, label)

    def _freeze_new(self, value: Any, source: Source, label: str) -> None:
        script = self._script
        if isinstance(value, np.ndarray):
            self._freeze_array(value, source, label)
        elif type(value) is tuple and all(isinstance(x, type) and _is_unfollowed(x) for x in value):
            script.test(Opcode.EQUAL, source, value)  # for `isinstance`
        elif isinstance(value, list | tuple):
            for index, item in enumerate(script.sequence(source, value)):
                self.freeze(value[index], item, f"{label}[{index}]")
        elif isinstance(value, dict):
            for key, item in zip(value, script.mapping(source, value), strict=True):
                self.freeze_constant(key, f"a key of {label}")
                self.freeze(value[key], item, f"{label}[{key!r}]")
        elif isinstance(value, set | frozenset | collections.deque):
            self.freeze(tuple(value), script.convert(tuple, source), label)
        elif _is_unfollowed(value) and not _may_run(value):
            refusal = trust.refusal(trust.name_of(value), f"`{label}`")
            if isinstance(value, type):
                script.pin(source, value)
                self._constructors.add(refusal)
            raise refusal
        elif isinstance(value, types.FunctionType) and not kinds.is_library(value):
            self._freeze_function(value, source)
        elif isinstance(value, types.MethodType | types.BuiltinMethodType):
            script.test(Opcode.EQUAL, source, value)
            if isinstance(value, types.MethodType):
                self.freeze_constant(value.__func__, label)
            if isinstance(value.__self__, types.ModuleType):
                return
            is_mutator = value.__name__ in effects.MUTATORS and trust.is_routine(value)
            if is_mutator and not effects.may_run():
                effects.refuse(f"`{label}`")
            if value.__name__ != "append":
                self.freeze_constant(value.__self__, label)
        else:
            script.pin(source, value)
            self._freeze_object(value, script.constant(value), label)
        if isinstance(value, list | tuple | dict | set) and not kinds.is_library(value):
            self._add_owner(value, source, label)

    def _freeze_array(self, array: np.ndarray, source: Source, label: str) -> None:
        if array.nbytes > MAX_FROZEN_BYTES:
            refusal = trace.unsupported(
                f"The large array `{label}`, which is reached through a class,",
                "Pass it in, or pass in an instance that holds it.",
            )
            self._large_arrays.append((array, refusal))
            raise refusal
        guard_contents(self._script, array, source)

    def _freeze_object(self, value: Any, source: Source, label: str) -> None:
        self.note_library_callable(value, label)
        if kinds.is_extension(type(value)) and not _may_run(value):
            raise trust.refusal(trust.name_of(value), f"`{label}`")
        if not kinds.is_library(value):
            self._add_owner(value, source, label)
        elif isinstance(value, functools._lru_cache_wrapper):
            if not (effects.may_run() or kinds.is_library(value.__wrapped__)):
                effects.refuse(f"Filling the cache of `{label}`")  # perhaps with stand-ins
            self._guess(value.__wrapped__, label)
        elif callable(value) and not isinstance(value, type) and hasattr(value, "__wrapped__"):
            is_harmless = type(value) is not types.FunctionType or trust.is_harmless_wrapper(value)
            if not (is_harmless or effects.may_run() or kinds.is_library(value.__wrapped__)):
                effects.refuse(f"The decorator of `{label}`")
            self.freeze_constant(value.__wrapped__, label)
            self._freeze_wrapped(value, label)
        elif not isinstance(value, type | types.ModuleType) and not kinds.is_service(value):
            self._freeze_state(value, source, label)

    def _freeze_state(self, value: Any, source: Source, label: str) -> None:
        """For an object of a library's class."""
        if arrays.is_array(value):
            try:
                adapter = arrays.adapter_for(value, label)
                if adapter is None or adapter.lazy:
                    return
                array = adapter.to_array(value)
            except (TypeError, ValueError):  # It is no array that tracing can meet.
                return
            self._freeze_array(array, self._script.convert(adapter.to_array, source), label)
        elif isinstance(value, Mapping):
            self.freeze(dict(value), self._script.convert(dict, source), label)
        elif isinstance(value, Iterator):
            raise trace.unsupported(f"`{label}`, an iterator,", trust.READS_OUTSIDE)
        elif classes.is_descriptor(value) or isinstance(value, functools.partial | np.vectorize):
            self._freeze_wrapped(value, label)
        elif not _may_run(value):
            raise trust.refusal(trust.name_of(value), f"`{label}`")
        elif getattr(value, "__dict__", None) is not None and not callable(value):
            self._add_owner(value, source, label)

    def _freeze_wrapped(self, wrapper: Any, label: str) -> None:
        for name in _WRAPPED:
            if (part := getattr(wrapper, name, None)) is not None:
                self.freeze_constant(part, label)

    def _freeze_function(self, function: types.FunctionType, source: Source) -> None:
        script, code = self._script, bytecode.original(function.__code__)
        defaults, keyword_defaults = script.function(source, function)
        namespace = function.__globals__
        with self._suspecting(namespace, entry(code)):
            self.freeze(function.__defaults__, defaults, function.__name__)
            self.freeze(function.__kwdefaults__, keyword_defaults, function.__name__)
        for index, cell in enumerate(function.__closure__ or ()):
            with self._suspecting(namespace, name := code.co_freevars[index]):
                self.freeze(kinds.cell_content(cell), script.cell(source, index), name)
        home = script.constant(namespace)
        self.real_objects.add(namespace, "globals()", is_restored=False)
        names = _globals_of(code)
        done = self._globals.setdefault(home, set())
        for name in (x for x in names if x not in done):
            done.add(name)
            with self._suspecting(namespace, name):
                self.freeze(global_in(namespace, name, ABSENT), script.item(home, name), name)
        if "globals" in names or "eval" in names:
            data = [name for name, value in namespace.items() if classes.is_data(name, value)]
            self._guesses += [(namespace[name], script.item(home, name), name) for name in data]
        if not self._has_run:
            self._probe(function)
        if vars(function):
            self._add_owner(function, source, function.__name__)
        self.note_names(code)

    # ---- Attributes ----

    def _add_owner(self, value: Any, source: Source, label: str) -> None:
        if id(value) in self._owners:
            return
        self._owners[id(value)] = _Owner(value, source, label, set())
        self.real_objects.add(value, label)
        if not kinds.is_library(type(value)):
            self.freeze_constant(type(value), type(value).__name__)
        if isinstance(value, type):
            self.guard_class(value)
            self._classes.append((value, label, dict(vars(value))))
            for base in classes.users_bases(value):
                self.real_objects.add(base, base.__name__)
            fields = dataclasses.fields(value) if dataclasses.is_dataclass(value) else ()
            if any(x.default_factory is not dataclasses.MISSING for x in fields):
                for base in classes.users_bases(value):  # The factories are in its closure.
                    self.freeze_constant(vars(base).get("__init__"), label)
        if isinstance(value, enum.EnumType):
            for name, member in value.__members__.items():  # type: ignore[var-annotated]
                self.freeze_constant(member, f"{label}.{name}")
        self._look_up_names()

    def _look_up_names(self) -> None:
        """That leads to more code, and so to more names. It loops rather than recurses."""
        is_under_way, self._rounds = self._rounds > 0, min(self._rounds + 1, 2)
        if is_under_way:
            return
        try:
            while self._rounds:
                for owner in list(self._owners.values()):
                    self._look_up(owner, classes.named(owner.value, self.names))
                    if self._reflects:
                        self._look_up(owner, classes.reachable(owner.value))
                self._rounds -= 1
        finally:
            self._rounds = 0

    def _look_up(self, owner: _Owner, names: Iterable[str]) -> None:
        for name in sorted(set(names) - owner.done):
            if name not in owner.done:  # Freezing an earlier one may have led to it.
                owner.done.add(name)
                with self._suspecting(owner.value, name):
                    self._freeze_attribute(owner, name)

    def _freeze_attribute(self, owner: _Owner, name: str) -> None:
        script, holder, label = self._script, owner.value, f"{owner.label}.{name}"
        if isinstance(holder, type):
            for base in classes.users_bases(holder):  # `super()` reaches them all.
                if classes.is_descriptor(found := vars(base).get(name, ABSENT)):
                    self.freeze_constant(found, label)  # The class's guard keeps it in place.
                elif found is not ABSENT:
                    self.freeze(found, script.attribute(script.constant(base), name), label)
        elif isinstance(classes.find(type(holder).__mro__, name), types.MemberDescriptorType):
            source = script.attribute(owner.source, name)
            self.freeze(getattr(holder, name, ABSENT), source, label)
        elif type(getattr(holder, "__dict__", None)) is dict:
            source = script.item(script.attribute(owner.source, "__dict__"), name)
            self.freeze(global_in(vars(holder), name, ABSENT), source, label)

    # ---- Suspects ----

    @contextlib.contextmanager
    def _suspecting(self, holder: Any, name: str) -> Iterator[None]:
        try:
            yield
        except trace.TraceError as refusal:
            if name.startswith("__") and type(holder) is not dict and not self._has_run:
                raise  # Python reads it unseen.
            for way in () if self._has_run else (name, "__dict__"):
                self._suspects.setdefault(way, []).append((holder, refusal.with_traceback(None)))
                self._watch(way)

    def before_reading(self, reader: Any, name: str) -> None:
        if name not in self._suspects:
            return
        bases = (*type(reader).__mro__, *(reader.__mro__ if issubclass(type(reader), type) else ()))
        for holder, refusal in self._suspects[name]:
            if refusal in self._constructors and not _is_calling():
                continue
            if holder is reader or (name != "__dict__" and any(holder is x for x in bases)):
                raise refusal


def entry(code: types.CodeType) -> str:
    """The name under which a function is itself suspect, because of its defaults."""
    return f"{code.co_qualname}()"


def _is_unfollowed(value: Any) -> bool:
    """Whether it is a function or a class whose code is a library's."""
    if isinstance(value, type):
        return kinds.is_library(value) or kinds.is_extension(value)
    return trust.is_routine(value) or type(value) is type(np.save)


def _may_run(value: Any) -> bool:
    verdict = trust.judge(value)
    is_effect = verdict in (Verdict.REPORT, Verdict.EFFECT)
    return effects.may_run() if is_effect else verdict in (Verdict.PURE, Verdict.DATED)


def _is_calling() -> bool:
    """Whether the user's code is about to call what it is reading."""
    frame = user_frame()
    return frame is None or sites.is_callee(frame.f_code, frame.f_lasti)


@functools.lru_cache(maxsize=256)
def _globals_of(code: types.CodeType) -> list[str]:
    instructions = (x for part in kinds.code_objects(code) for x in bytecode.instructions(part))
    return sorted({x.argval for x in instructions if x.opname in ("LOAD_GLOBAL", "LOAD_NAME")})
