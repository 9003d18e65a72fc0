"""Copies of users' functions whose globals, closures and defaults all pass through the binder."""

from __future__ import annotations

import builtins
import dis
import functools
import importlib
import inspect
import itertools
import operator
import sys
import types
from collections.abc import Callable, ItemsView, Iterator, KeysView, ValuesView
from typing import TYPE_CHECKING, Any

from weavepy.compiler import trace
from weavepy.compiler.capture import ABSENT, bytecode, kinds, library, objects, probes, reflection
from weavepy.compiler.capture.active import active_binder
from weavepy.compiler.capture.kinds import Place, Role, cell_content
from weavepy.compiler.capture.script import Op, Source

if TYPE_CHECKING:
    from weavepy.compiler.call.results import Results
    from weavepy.compiler.capture.binder import Binder

# What the interpreter, `import` and `warnings` look up in the dict itself.
_MODULE_DETAILS = ("__name__", "__package__", "__spec__", "__loader__", "__file__")
_STANDARD_BUILTINS = frozenset(
    name for name, value in vars(builtins).items() if callable(value) and kinds.is_library(value)
)
_LOADS = ("LOAD_GLOBAL", "LOAD_DEREF")


class Globals(dict[str, Any]):
    """Binds each global when it is first read. The dict itself holds only what was assigned."""

    def __init__(self, copier: Copier, real: dict[str, Any]) -> None:
        super().__init__({name: real[name] for name in _MODULE_DETAILS if name in real})
        self["__builtins__"] = _Builtins(copier.builtins, self)
        self.real = real
        self._binder = copier.binder
        self._bound: dict[str, Any] = {}

    def __missing__(self, name: str) -> Any:
        frame, value = sys._getframe(1), self.real.get(name)
        if type(value) is list and name in _only_appended_to(frame.f_code):
            return Log(value, name)
        if (bound := self._read(name)) is ABSENT:
            return library.builtin_at_point_of_use(name, frame)
        if issubclass(type(bound), type) and not kinds.is_library(bound):
            return self._class_at_point_of_use(bound, frame)
        return library.at_point_of_use(bound, frame)

    def _class_at_point_of_use(self, kind: type, frame: types.FrameType) -> Any:
        """A class stays itself, but in `Class.helper(x)` the helper is copied like any other."""
        name = _attributes_of_globals(frame.f_code).get(frame.f_lasti, "")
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
        script = self._binder.script
        script.test(Op.EQUAL, script.convert(tuple, script.constant(self.real)), tuple(self.real))
        return iter(dict.fromkeys((*self.real, *super().__iter__())))

    def keys(self) -> Any:
        return KeysView(self)

    def values(self) -> Any:
        return ValuesView(self)

    def items(self) -> Any:
        return ItemsView(self)

    def _read(self, name: str) -> Any:
        if name not in self._bound:
            self._bound[name] = self._bind(self.real, name)
            is_custom = name not in _STANDARD_BUILTINS and not name.startswith("__")
            if self._bound[name] is ABSENT and is_custom:
                self._bound[name] = self._bind(vars(builtins), name)
        return self._bound[name]

    def _bind(self, namespace: dict[str, Any], name: str) -> Any:
        script = self._binder.script
        place = Place(script.item(script.constant(namespace), name), name, Role.CAPTURED)
        return self._binder.bind(namespace.get(name, ABSENT), place)

    def assignments(self) -> Iterator[tuple[str, Any]]:
        return ((name, value) for name, value in super().items() if not name.startswith("__"))


class _Builtins(dict[str, Any]):
    """Class bodies and `eval` pass over `Globals.__missing__`, and then look here."""

    def __init__(self, standard: dict[str, Any], namespace: Globals) -> None:
        super().__init__(standard)
        self._namespace = namespace

    def __getitem__(self, name: str) -> Any:
        found = ABSENT if name == "__build_class__" else self._namespace.get(name, ABSENT)
        return super().__getitem__(name) if found is ABSENT else found


class Log:
    """A captured list that is only appended to. Like `print`, that happens while tracing."""

    def __init__(self, real: list[Any], name: str) -> None:
        self._real, self._name = real, name

    def append(self, value: Any) -> None:
        if not kinds.is_static(value):
            raise trace.unsupported(
                f"Appending to the captured list `{self._name}`", "Return the value instead."
            )
        self._real.append(value)


@functools.lru_cache(maxsize=256)
def _only_appended_to(code: types.CodeType) -> frozenset[str]:
    appended, other = set(), set()
    for part in kinds.code_objects(code):
        instructions = list(dis.get_instructions(part))
        for this, following in itertools.pairwise(instructions):
            if this.opname in _LOADS and following.argval == "append":
                appended.add(this.argval)
            elif this.opname in (*_LOADS, "STORE_DEREF", "STORE_GLOBAL"):
                other.add(this.argval)
    return frozenset(appended - other)


@functools.lru_cache(maxsize=256)
def _attributes_of_globals(code: types.CodeType) -> dict[int, str]:
    """By the offset of a global's load, the attribute that is read from it at once."""
    instructions = (x for x in dis.get_instructions(code) if x.opname != "EXTENDED_ARG")
    return {
        this.offset: following.argval
        for this, following in itertools.pairwise(instructions)
        if this.opname == "LOAD_GLOBAL" and following.opname in ("LOAD_ATTR", "LOAD_METHOD")
    }


class Copier:
    """The functions of one trace."""

    def __init__(self, binder: Binder) -> None:
        self.binder = binder
        self.builtins = {
            **builtins.__dict__,
            "__import__": self._import,
            "input": library.Refused(input),
            "super": objects.traced_super,
            **reflection.SUBSTITUTES,
        }
        binder.identities.note(reflection.SUBSTITUTES["type"], type, binder.script.constant(type))
        self._namespaces: dict[int, Globals] = {}
        # By the id of the real cell: that cell, its copy, what was put there, and where from.
        self._cells: dict[int, tuple[types.CellType, types.CellType, Any, Place]] = {}
        self._cell_owners: dict[int, tuple[Source, int]] = {}

    def copy(self, function: types.FunctionType, place: Place) -> Callable[..., Any]:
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
            if type(content) is list and name in _only_appended_to(code):
                cells.append(types.CellType(Log(content, name)))
            elif name == "__class__":
                cells.append(cell)
                if "super" not in code.co_names:
                    binder.bind_constant(content, name)
            else:
                found = Place(binder.script.cell(place.source, index), name, role)
                if id(cell) in self._cells:
                    binder.script.same(found.source, self._cells[id(cell)][3].source)
                else:
                    self._cells[id(cell)] = (cell, types.CellType(), ABSENT, found)
                    self._cell_owners[id(cell)] = (place.source, index)
                    unfilled.append(cell)
                cells.append(self._cells[id(cell)][1])

        # The copy exists before its cells are filled, because they may lead back to it.
        copy = library.copy_function(function, self._namespaces[id(real)], tuple(cells))
        copy.__code__ = probes.with_probes(code)
        proxy = binder.stand_for(function, copy, place._replace(role=role))
        for cell in unfilled:
            self._fill(cell)
        label = f"the defaults of {function.__name__}"
        copy.__defaults__ = binder.bind(function.__defaults__, Place(defaults, label, role))
        copy.__kwdefaults__ = binder.bind(
            function.__kwdefaults__, Place(keyword_defaults, f"the keyword{label[3:]}", role)
        )
        return proxy

    def _fill(self, cell: types.CellType) -> None:
        _, copy, _, place = self._cells[id(cell)]
        content = self.binder.bind(cell_content(cell), place)
        self._cells[id(cell)] = (cell, copy, content, place)
        if content is not ABSENT:
            copy.cell_contents = content

    def copy_wrapper(self, wrapper: types.FunctionType, place: Place) -> Callable[..., Any]:
        """For a library's decorator, such as `np.errstate`, around a user's function."""
        script, wrapped = self.binder.script, vars(wrapper)["__wrapped__"]
        script.pin(place.source, wrapper)
        cells = wrapper.__closure__ or ()
        if not any(cell_content(cell) is wrapped for cell in cells):
            self.binder.frozen.freeze_constant(wrapper, place.label)
            return wrapper
        inner = types.CellType(self.binder.bind_constant(wrapped, place.label))
        cells = tuple(inner if cell_content(cell) is wrapped else cell for cell in cells)
        copy = library.copy_function(wrapper, wrapper.__globals__, cells)
        return self.binder.stand_for(wrapper, copy, place)

    def replay_assignments(self, results: Results) -> None:
        """Makes each call repeat what the trace assigned to variables."""
        script = self.binder.script
        for namespace in self._namespaces.values():
            for name, value in namespace.assignments():
                stored = results.stored(value, name, Role.CAPTURED)
                script.call(operator.setitem, *map(script.constant, (namespace.real, name)), stored)
        for key, (_, copy, content, place) in self._cells.items():
            if cell_content(copy) is not content:
                stored = results.stored(cell_content(copy), place.label, Role.CAPTURED)
                function, index = self._cell_owners[key]
                script.call(_set_cell, function, script.constant(index), stored)

    def _import(self, name: str, *args: Any, **kwargs: Any) -> Any:
        module = importlib.__import__(name, *args, **kwargs)
        # C code imports through the running frame's builtins too, and passes a list of names.
        if len(args) > 2 and type(args[2]) is list:
            return module
        return self.binder.bind_constant(module, module.__name__)


def _set_cell(function: Any, index: int, value: object) -> None:
    function.__closure__[index].cell_contents = value
