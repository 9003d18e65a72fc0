"""Guards on what traced code reads without the binder's knowledge.

Classes reach traced code as they are, so that `isinstance`, `except` and construction work. Their
methods then run uncopied, and read real globals. Whatever those could read, judging by the names in
the code, is guarded by value here, arrays included.
"""

from __future__ import annotations

import dataclasses
import pathlib
import types
from typing import Any

import numpy as np

from weavepy.compiler import trace
from weavepy.compiler.call import functions, kinds, library
from weavepy.compiler.call._entry import ABSENT, Dispatcher
from weavepy.compiler.call.script import Op, Script, Source

# Each call compares this many bytes at most, for one array.
MAX_FROZEN_BYTES = 1 << 20
_DISPLAY_METHODS = frozenset({"__repr__", "__str__", "__format__", "__init_subclass__"})


def _contents(array: np.ndarray) -> tuple[object, ...]:
    return type(array), array.shape, array.dtype, array.tobytes()


def guard_contents(script: Script, array: np.ndarray, source: Source) -> None:
    script.test(Op.EQUAL, script.convert(_contents, source), _contents(array))


class Frozen:
    def __init__(self, script: Script) -> None:
        self._script = script
        # Every identifier and string in the code met so far.
        self.names: set[str] = set()
        self.compares_identities = False  # whether that code uses `is` on two variables
        # Each class with its label and what it held when it was met.
        self._classes: list[tuple[type, str, dict[str, Any]]] = []
        # Classes, modules and objects, each with its label and the names already looked up in it.
        self._owners: dict[int, tuple[Any, str, set[str]]] = {}
        self._visited: dict[int, tuple[object, Source]] = {}

    def note_names(self, code: types.CodeType) -> None:
        for part in kinds.code_objects(code):
            self.names.update(part.co_names, (x for x in part.co_consts if type(x) is str))
            self.compares_identities |= bool(library.lines_with_is(part))
        self._look_up_names()

    def refuse_assignments(self) -> None:
        """Takes back the traced arrays that were stored in classes. They hold no data."""
        changed = []
        for kind, label, before in self._classes:
            for name, value in list(vars(kind).items()):
                if issubclass(type(value), trace.Traced):
                    changed.append(f"{label}.{name}")
                    delattr(kind, name)
                    if name in before:
                        setattr(kind, name, before[name])
        if changed:
            raise trace.unsupported(
                f"Storing an array in the class attribute `{changed[0]}`",
                "Return the value, or store it in an object that is an argument.",
            )

    def freeze(self, value: Any, source: Source, label: str) -> None:
        script = self._script
        self.watch_readers(value)
        if kinds.is_static(value):
            script.test(Op.EQUAL, source, value)
        elif id(value) in self._visited:
            script.same(source, self._visited[id(value)][1])
        else:
            self._visited[id(value)] = (value, source)
            self._freeze_new(value, source, label)

    def watch_readers(self, value: Any) -> None:
        """Paths and dates reach code as they are, with methods that read files and the clock."""
        kind = value if issubclass(type(value), type) else type(value)
        can_read = issubclass(kind, pathlib.Path) or kinds.is_date_type(value)
        if can_read and kinds.is_library(kind) and id(kind) not in self._owners:
            self._owners[id(kind)] = (kind, kind.__name__, set())
            self._look_up_names()

    def _freeze_new(self, value: Any, source: Source, label: str) -> None:
        script = self._script
        if isinstance(value, np.ndarray):
            if value.nbytes > MAX_FROZEN_BYTES:
                raise trace.unsupported(
                    f"The large array `{label}`, which is reached through a class,",
                    "Pass it in, or pass in an instance that holds it.",
                )
            guard_contents(script, value, source)
        elif isinstance(value, list | tuple):
            for index, item in enumerate(script.sequence(source, value)):
                self.freeze(value[index], item, f"{label}[{index}]")
        elif isinstance(value, dict):
            for key, item in zip(value, script.mapping(source, value), strict=True):
                self.freeze(value[key], item, f"{label}[{key!r}]")
        elif isinstance(value, set):
            script.test(Op.EQUAL, source, set(value))
        elif not isinstance(value, types.ModuleType) and (advice := kinds.impurity(value)):
            raise trace.unsupported(f"`{label}`", advice)
        elif isinstance(value, types.FunctionType) and not kinds.is_library(value):
            self._freeze_function(value, source)
        else:
            self._freeze_parts(value, source, label)

    def _freeze_parts(self, value: Any, source: Source, label: str) -> None:
        script = self._script
        parts: tuple[Any, ...] = ()
        if isinstance(value, types.MethodType):
            script.test(Op.EQUAL, source, value)
            parts = (value.__func__, value.__self__)
        else:
            script.pin(source, value)
            if isinstance(value, property):
                parts = (value.fget, value.fset)
            elif isinstance(value, Dispatcher | types.FunctionType):
                parts = (getattr(value, "__wrapped__", None),)
            elif isinstance(value, types.ModuleType | types.SimpleNamespace) or not (
                kinds.is_library(value) or kinds.is_service(value)
            ):
                self._owners[id(value)] = (value, label, set())
                if isinstance(value, type):
                    self._classes.append((value, label, dict(vars(value))))
                self._look_up_names()
        for part in parts:
            if part is not None:
                self.freeze(part, script.constant(part), label)

    def _freeze_function(self, function: types.FunctionType, source: Source) -> None:
        script, code = self._script, function.__code__
        defaults, keyword_defaults = script.function(source, function)
        self.freeze(function.__defaults__, defaults, function.__name__)
        self.freeze(function.__kwdefaults__, keyword_defaults, function.__name__)
        for index, cell in enumerate(function.__closure__ or ()):
            content = functions.cell_content(cell)
            self.freeze(content, script.cell(source, index), code.co_freevars[index])
        namespace = function.__globals__
        for name in sorted({name for part in kinds.code_objects(code) for name in part.co_names}):
            if name in namespace:
                self.freeze(namespace[name], script.item(script.constant(namespace), name), name)
        self.note_names(code)

    def _look_up_names(self) -> None:
        for owner, label, done in list(self._owners.values()):
            if isinstance(owner, types.ModuleType | type) and kinds.is_library(owner):
                self._refuse_impure(owner, done)
                continue
            for name in sorted(self._names_in(owner) - done):
                value = getattr(owner, name, ABSENT)
                if name not in done and not _is_field(value):
                    done.add(name)
                    source = self._script.attribute(self._script.constant(owner), name)
                    self.freeze(value, source, f"{label}.{name}")

    def _names_in(self, owner: Any) -> set[str]:
        """The attributes that code may use, by name or through an operator."""
        kind = owner if isinstance(owner, type) else type(owner)
        namespaces: list[Any] = [vars(base) for base in kind.__mro__ if not kinds.is_library(base)]
        if not isinstance(owner, type):
            namespaces.append(getattr(owner, "__dict__", {}))
        found = set()
        for namespace in namespaces:
            for name, value in namespace.items():
                if not name.startswith("__"):
                    if name in self.names:
                        found.add(name)
                elif name not in _DISPLAY_METHODS and _is_written_by_hand(value, kind):
                    found.add(name)
        return found

    def _refuse_impure(self, owner: types.ModuleType | type, done: set[str]) -> None:
        for name in self.names - done:
            done.add(name)
            is_random = owner is np and name == "random"
            # A module's `getattr` may import things.
            found = getattr(owner, name, None) if isinstance(owner, type) else vars(owner).get(name)
            value = np.random.default_rng if is_random else found
            self.watch_readers(value)
            if callable(value) and (advice := kinds.impurity(value)):
                raise trace.unsupported(f"{owner.__name__}.{name}", advice)


def _is_field(value: object) -> bool:
    """Whether it is the descriptor of a slot or of a named tuple's item."""
    return hasattr(type(value), "__set__") and not isinstance(value, property)


def _is_written_by_hand(value: object, owner: type) -> bool:
    if not isinstance(value, types.FunctionType) or kinds.is_library(value):
        return False
    return not (dataclasses.is_dataclass(owner) and value.__code__.co_filename == "<string>")
