"""Copies of users' functions whose globals, closures and defaults all pass through the binder."""

from __future__ import annotations

import builtins
import contextvars
import dis
import functools
import importlib
import inspect
import itertools
import operator
import sys
import types
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, cast

from weavepy.compiler import trace
from weavepy.compiler.call import kinds, library, objects
from weavepy.compiler.call._entry import ABSENT
from weavepy.compiler.call.kinds import Place, Role
from weavepy.compiler.call.script import Source

if TYPE_CHECKING:
    from weavepy.compiler.call.binder import Binder
    from weavepy.compiler.call.results import Results

# What the interpreter, `import` and `warnings` look up in the dict itself.
_MODULE_DETAILS = ("__name__", "__package__", "__spec__", "__loader__", "__file__")
_LOADS = ("LOAD_GLOBAL", "LOAD_DEREF")


def cell_content(cell: types.CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return ABSENT


class Globals(dict[str, Any]):
    """Binds each global when it is first read. The dict itself holds only what was assigned."""

    def __init__(self, copier: Copier, real: dict[str, Any]) -> None:
        super().__init__({name: real[name] for name in _MODULE_DETAILS if name in real})
        self["__builtins__"] = copier.builtins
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

    def _read(self, name: str) -> Any:
        if name not in self._bound:
            script = self._binder.script
            place = Place(script.item(script.constant(self.real), name), name, Role.CAPTURED)
            self._bound[name] = self._binder.bind(self.real.get(name, ABSENT), place)
        return self._bound[name]

    def assignments(self) -> Iterator[tuple[str, Any]]:
        return ((name, value) for name, value in self.items() if not name.startswith("__"))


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


class _TypeOf(type):
    """Makes `type(x)` answer as it would without tracing."""

    binder: Binder

    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        if len(args) != 1:
            return type(*args, **kwargs)
        kind = type(args[0])
        if issubclass(kind, objects.ObjectProxy):
            return cls.binder.bind_constant(args[0].__class__, kind.__name__)
        return args[0].__class__ if kind.__module__.startswith("weavepy.") else kind

    def __instancecheck__(cls, value: Any) -> bool:
        return isinstance(library.unwrap(value), type)


class Copier:
    """The functions of one trace."""

    def __init__(self, binder: Binder) -> None:
        self.binder = binder
        self.builtins = {
            **builtins.__dict__,
            "__import__": self._import,
            "input": library.Refused(input),
            "open": library.Refused(open),
            "super": objects.traced_super,
            "type": _TypeOf("type", (type,), {"binder": binder}),
        }
        self._namespaces: dict[int, Globals] = {}
        # By the id of the real cell: that cell, its copy, what was put there, and where from.
        self._cells: dict[int, tuple[types.CellType, types.CellType, Any, Place]] = {}
        self._copies: list[tuple[Any, dict[str, Any], Place]] = []  # with their first attributes
        self._cell_owners: dict[int, tuple[Source, int]] = {}

    def copy(self, function: types.FunctionType, place: Place) -> Callable[..., Any]:
        binder, code = self.binder, function.__code__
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
        binder.remember(function, copy, place)
        for cell in unfilled:
            self._fill(cell)
        label = f"the defaults of {function.__name__}"
        copy.__defaults__ = binder.bind(function.__defaults__, Place(defaults, label, role))
        copy.__kwdefaults__ = binder.bind(
            function.__kwdefaults__, Place(keyword_defaults, f"the keyword{label[3:]}", role)
        )
        return self.copy_attributes(function, copy, place._replace(role=role))

    def copy_attributes(self, function: Any, copy: Any, place: Place) -> Callable[..., Any]:
        """Those that the code met so far names."""
        for name, value in vars(function).items():
            if not name.startswith("__") and name in self.binder.frozen.names:
                source = self.binder.script.attribute(place.source, name)
                found = Place(source, f"{function.__name__}.{name}", place.role)
                setattr(copy, name, self.binder.bind(value, found))
        self._copies.append((copy, dict(vars(copy)), place))
        return cast(Callable[..., Any], copy)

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
            for function in (wrapped, *getattr(wrapper, "registry", {}).values()):
                self.binder.frozen.freeze(function, script.constant(function), place.label)
            return wrapper
        inner = types.CellType(self.binder.bind_constant(wrapped, place.label))
        cells = tuple(inner if cell_content(cell) is wrapped else cell for cell in cells)
        return library.copy_function(wrapper, wrapper.__globals__, cells)

    def copy_cached(self, function: Callable[..., Any], place: Place) -> Callable[..., Any]:
        """For `functools.cache`. Each call asks the cache, whose answer is a captured value."""
        binder, script = self.binder, self.binder.script
        script.pin(place.source, function)

        def resolve(value: Any) -> tuple[Any, Source]:
            if isinstance(value, objects.ObjectProxy):
                subject = objects.subject_of(value)
                return subject.real, subject.place.source
            real = objects.real_key(value)
            return real, script.constant(real)

        @functools.wraps(function, updated=())
        def cached(*args: Any, **kwargs: Any) -> Any:
            call = functools.partial(
                function, **{k: objects.real_key(x) for k, x in kwargs.items()}
            )
            pairs = [resolve(arg) for arg in args]
            # Outside the trace, so that the cache never holds a stand-in.
            value = contextvars.Context().run(call, *(real for real, _ in pairs))
            source = script.convert(operator.call, script.constant(call), *(at for _, at in pairs))
            return binder.bind(value, Place(source, f"{place.label}(...)", Role.CAPTURED))

        return cached

    def replay_assignments(self, results: Results) -> None:
        """Makes each call repeat what the trace assigned to variables and functions."""
        script = self.binder.script
        for function, before, place in self._copies:
            for name, value in vars(function).items():
                if before.get(name, ABSENT) is not value:
                    stored = results.stored(value, f"{place.label}.{name}", Role.CAPTURED)
                    script.call(setattr, place.source, script.constant(name), stored)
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
