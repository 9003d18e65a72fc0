"""Copies of users' functions whose globals, closures and defaults all pass through the binder."""

from __future__ import annotations

import builtins
import importlib
import inspect
import operator
import sys
import types
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from weavepy.compiler import trace
from weavepy.compiler.capture import (
    ABSENT,
    bytecode,
    containers,
    effects,
    kinds,
    library,
    objects,
    probes,
    reflection,
    sites,
    trust,
)
from weavepy.compiler.capture.binding import Binding, CopiedGlobals, active_binder
from weavepy.compiler.capture.kinds import Place, Role, cell_content
from weavepy.compiler.capture.script import Source
from weavepy.compiler.syntax.newer import global_in
from weavepy.compiler.trace.borrowing import copy_function

# What the interpreter, `import` and `warnings` look up in the dict itself.
_MODULE_DETAILS = ("__name__", "__package__", "__spec__", "__loader__", "__file__")
_STANDARD_BUILTINS = frozenset(
    name for name, value in vars(builtins).items() if callable(value) and kinds.is_library(value)
)


class Globals(CopiedGlobals):
    """Binds each global when it is first read. The dict itself holds only what was assigned."""

    def __init__(self, copier: Copier, real: dict[str, Any]) -> None:
        super().__init__({name: real[name] for name in _MODULE_DETAILS if name in real})
        self["__builtins__"] = _Builtins(copier.builtins, self)
        self.real = real
        self._binder = copier.binder
        self._bound: dict[str, Any] = {}

    def __missing__(self, name: str) -> Any:
        frame, value = sys._getframe(1), global_in(self.real, name, None)
        if type(value) is list and sites.only_appends(frame.f_code, name):
            return containers.Log(value, name)
        if (bound := self._read(name)) is ABSENT:
            # `float` and its kin get a stand-in only to be called: they are also types and dtypes.
            builtin = vars(builtins).get(name)
            if trace.is_python_function(builtin) and sites.calls_builtin(frame, name):
                return library.python_function(builtin)
            if builtin is object and sites.next_attribute(frame) in vars(objects.PLAIN_ACCESS):
                return objects.PLAIN_ACCESS
            raise KeyError(name)
        if issubclass(type(bound), type) and not kinds.is_library(bound):
            return self._class_for(bound, sites.next_attribute(frame))
        return library.at_point_of_use(bound, frame)

    def _class_for(self, kind: type, name: str) -> Any:
        """A class stays itself, but in `Class.helper(x)` the helper is copied like any other."""
        found = inspect.getattr_static(kind, name, None)
        function = found.__func__ if isinstance(found, staticmethod | classmethod) else found
        if not isinstance(function, types.FunctionType) or kinds.is_library(function):
            return kind
        if getattr(kind, name) not in (function, types.MethodType(function, kind)):
            return kind
        copy = self._binder.bind_constant(function, f"{kind.__name__}.{name}")
        method = copy if getattr(kind, name) is function else types.MethodType(copy, kind)
        return types.SimpleNamespace(**{name: method})

    # For code that looks in `globals()`.
    def __contains__(self, name: object) -> bool:
        return self.get(str(name), ABSENT) is not ABSENT

    def get(self, name: str, default: Any = None, /) -> Any:
        value = self[name] if super().__contains__(name) else self._read(name)
        return default if value is ABSENT else value

    def __iter__(self) -> Iterator[str]:
        if active_binder() is not self._binder:  # A debugger is looking.
            return super().__iter__()
        self._binder.script.keys(self._binder.script.constant(self.real), self.real)
        return iter(dict.fromkeys((*self.real, *super().__iter__())))

    keys, values, items = Mapping.keys, Mapping.values, Mapping.items  # type: ignore[assignment]

    def _read(self, name: str) -> Any:
        if name not in self._bound:
            self._bound[name] = self._binder.bind_variable(self.real, name)
            is_custom = name not in _STANDARD_BUILTINS and not name.startswith("__")
            if self._bound[name] is ABSENT and is_custom:
                self._bound[name] = self._binder.bind_variable(vars(builtins), name)
        return self._bound[name]


class _Builtins(dict[str, Any]):
    """Class bodies and `eval` pass over `Globals.__missing__`, and then look here."""

    def __init__(self, standard: dict[str, Any], namespace: Globals) -> None:
        super().__init__(standard)
        self._namespace = namespace

    def __getitem__(self, name: str) -> Any:
        found = ABSENT if name == "__build_class__" else self._namespace.get(name, ABSENT)
        return super().__getitem__(name) if found is ABSENT else found


class _Cell:
    """The copy of a closure's cell, which all functions that share the real one share."""

    def __init__(self, real: types.CellType, place: Place, function: Source, index: int) -> None:
        self.real, self.place, self.function, self.index = real, place, function, index
        self.copy = types.CellType()
        self.content: Any = ABSENT  # what was put there


class Copier:
    """The functions of one trace."""

    def __init__(self, binder: Binding, probed: probes.Installation) -> None:
        self.binder, self._probed = binder, probed
        self.builtins = {
            **builtins.__dict__,
            "__import__": self._import,
            "super": objects.traced_super,
            **reflection.SUBSTITUTES,
        }
        binder.identities.note(reflection.SUBSTITUTES["type"], type, binder.script.constant(type))
        self._namespaces: dict[int, Globals] = {}
        self._cells: dict[int, _Cell] = {}  # by the id of the real one

    def copy(self, function: types.FunctionType, place: Place) -> Any:
        binder, code = self.binder, bytecode.original(function.__code__)
        defaults, keyword_defaults = binder.script.function(place.source, function)
        binder.frozen.note_names(code)
        real = function.__globals__
        if id(real) not in self._namespaces:
            self._namespaces[id(real)] = Globals(self, real)

        role = Role.CAPTURED if place.role is Role.CAPTURED else Role.ENCLOSED
        cells, unfilled = [], []
        for index, cell in enumerate(function.__closure__ or ()):
            name, content = code.co_freevars[index], cell_content(cell)
            if type(content) is list and sites.only_appends(code, name):
                cells.append(types.CellType(containers.Log(content, name)))
            elif name == "__class__":
                cells.append(cell)
                if "super" not in code.co_names:
                    binder.bind_constant(content, name)
            else:
                found = Place(binder.script.cell(place.source, index), name, role)
                if id(cell) in self._cells:
                    binder.script.same(found.source, self._cells[id(cell)].place.source)
                else:
                    self._cells[id(cell)] = _Cell(cell, found, place.source, index)
                    unfilled.append(self._cells[id(cell)])
                cells.append(self._cells[id(cell)].copy)

        # The copy exists before its cells are filled, because they may lead back to it.
        copy = copy_function(function, self._namespaces[id(real)], tuple(cells))
        copy.__code__ = self._probed.for_copy(code, real)
        proxy = objects.stand_for(binder, function, place._replace(role=role), copy)
        for new in unfilled:
            new.content = binder.bind(cell_content(new.real), new.place)
            if new.content is not ABSENT:
                new.copy.cell_contents = new.content
        label = f"the defaults of {function.__name__}"
        copy.__defaults__ = binder.bind(function.__defaults__, Place(defaults, label, role))
        copy.__kwdefaults__ = binder.bind(
            function.__kwdefaults__, Place(keyword_defaults, f"the keyword{label[3:]}", role)
        )
        return proxy

    def copy_wrapper(self, wrapper: types.FunctionType, place: Place) -> Any:
        """For a library's decorator, such as `np.errstate`, around a user's function."""
        script, wrapped = self.binder.script, vars(wrapper)["__wrapped__"]
        script.pin(place.source, wrapper)
        if not (effects.may_run() or trust.is_harmless_wrapper(wrapper)):
            what = f"The decorator of `{place.label}`"
            return library.Substitute(wrapper, lambda *_, **__: effects.refuse(what))
        cells = wrapper.__closure__ or ()
        if not any(cell_content(cell) is wrapped for cell in cells):
            self.binder.frozen.freeze_constant(wrapper, place.label)
            return wrapper
        inner = types.CellType(self.binder.bind_constant(wrapped, place.label))
        cells = tuple(inner if cell_content(cell) is wrapped else cell for cell in cells)
        copy = copy_function(wrapper, wrapper.__globals__, cells)
        return objects.stand_for(self.binder, wrapper, place, copy)

    def assignments(self) -> Iterator[tuple[Callable[..., None], Source, object, Any, str]]:
        """What was assigned to variables: a setter, its holder, key and value, and the name."""
        for namespace in self._namespaces.values():
            for name, value in dict.items(namespace):
                if not name.startswith("__"):
                    home = self.binder.script.constant(namespace.real)
                    yield operator.setitem, home, name, value, name
        for cell in self._cells.values():
            if (value := cell_content(cell.copy)) is not cell.content:
                yield _set_cell, cell.function, cell.index, value, cell.place.label

    def _import(self, name: str, *args: Any, **kwargs: Any) -> Any:
        module = importlib.__import__(name, *args, **kwargs)
        # C code imports through the running frame's builtins too, and passes a list of names.
        if len(args) > 2 and type(args[2]) is list:
            return module
        return self.binder.bind_constant(module, module.__name__)


def _set_cell(function: Any, index: int, value: object) -> None:
    function.__closure__[index].cell_contents = value
