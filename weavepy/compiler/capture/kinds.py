"""Sorts the values that a fused function can reach by how they may change between calls."""

import builtins
import datetime
import enum
import functools
import io
import os
import sys
import types
from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np

from weavepy.compiler.capture import ABSENT, effects
from weavepy.compiler.capture.script import Source
from weavepy.compiler.syntax.newer import is_marker
from weavepy.runtime import foreign


class Role(enum.Enum):
    ARGUMENT = enum.auto()  # floats are run-time values, and arrays may be written
    ENCLOSED = enum.auto()  # held by a function that is an argument: floats are run-time values
    CAPTURED = enum.auto()  # a global, a closure variable or a default: scalars are guarded


class Place(NamedTuple):
    """Where a value is found on each call, and what messages call it."""

    source: Source
    label: str
    role: Role

    def part(self, source: Source, suffix: str) -> "Place":
        return Place(source, self.label + suffix, self.role)


_OWN_PACKAGES = ("numpy", "scipy", "weavepy")  # Others register themselves in `foreign`.
_STANDARD_LIBRARY = os.path.dirname(os.__file__)
_VALUE_TYPES = frozenset(
    {type(None), type(...), type(NotImplemented), bool, int, float, complex, str, bytes} | {range}
)
_VALUE_MODULES = frozenset({"datetime", "decimal", "fractions", "pathlib", "re"})
# Their objects report or describe, and hold nothing that a result depends on.
_SERVICE_MODULES = frozenset({"logging", "typing", "__future__", "weavepy"})
_SERVICE_TYPES = (np.finfo, np.iinfo, np.errstate, enum.Enum, types.GenericAlias, types.UnionType)
# A class that is made at run time may claim to come from one of these.
_CLASS_FACTORIES = ("types", "abc", "builtins")
_HEAP_TYPE, _IMMUTABLE_TYPE = 1 << 9, 1 << 8


def module_of(value: Any) -> str:
    """The name of the module that defines a module, a function, a class or an object's class."""
    if isinstance(value, types.ModuleType):
        return value.__name__
    if isinstance(value, types.FunctionType):
        return str(value.__globals__.get("__name__"))
    named = isinstance(value, type | types.BuiltinFunctionType)
    return str((value if named else type(value)).__module__)


def home_of(kind: type) -> str:
    """The same for a class. An extension's class that names no module seems to be built in."""
    module = str(kind.__module__)
    is_stray = module == "builtins" and kind.__flags__ & _HEAP_TYPE
    return "" if is_stray and vars(builtins).get(kind.__name__) is not kind else module


def is_extension(kind: type) -> bool:
    """Whether an unknown package's compiled code makes its objects."""
    for base in kind.__mro__:
        new, init = vars(base).get("__new__"), vars(base).get("__init__")
        is_own = getattr(new, "__self__", None) is base or type(init).__name__ == "instancemethod"
        if is_own and not is_library(base):
            return True
    return False


def is_library(value: Any) -> bool:
    """Whether it belongs to code that is not followed. `trust` says whether that may run."""
    module = module_of(value)
    if module in _CLASS_FACTORIES:
        kind = value if isinstance(value, type) else type(value)
        is_mutable = kind.__flags__ & (_HEAP_TYPE | _IMMUTABLE_TYPE) == _HEAP_TYPE
        if is_mutable and getattr(sys.modules[module], kind.__name__, None) is not kind:
            return False
    return _is_library_module(module)


@functools.cache
def _is_library_module(name: str) -> bool:
    package = name.partition(".")[0]
    if package in sys.stdlib_module_names:
        path = getattr(sys.modules.get(package), "__file__", None)
        return path is None or path.startswith(_STANDARD_LIBRARY) or path.endswith(".so")
    if (library := foreign.library_of(name)) is not foreign.UNKNOWN:
        return library.trusted
    # Named tuples' constructors name no real module.
    return package in _OWN_PACKAGES or name.startswith("namedtuple_")


def is_static(value: Any, floats: bool = True) -> bool:
    """Whether it is immutable all through, so that equality with it is the whole guard."""
    kind = type(value)
    if kind in (float, complex) or issubclass(kind, np.number | np.bool_):
        return floats
    if kind in _VALUE_TYPES or issubclass(kind, np.dtype | str | int | float):
        return True
    if kind in (tuple, frozenset, slice):
        return all(is_static(item, floats or kind is slice) for item in parts_of(value))
    return str(kind.__module__).partition(".")[0] in _VALUE_MODULES


def parts_of(value: Any) -> Collection[Any]:
    return (value.start, value.stop, value.step) if type(value) is slice else value


def is_plain(value: Any) -> bool:
    """Whether it is static, and holds no instance of a user's class."""
    if type(value) in (tuple, frozenset, slice):
        return all(map(is_plain, parts_of(value)))
    return is_static(value) and is_library(type(value))


def is_service(value: Any) -> bool:
    """Whether it can be used as it is, once its identity is guarded."""
    kind = type(value)
    if kind is object or issubclass(kind, _SERVICE_TYPES) or is_marker(value):
        return True
    if issubclass(kind, io.IOBase):
        return effects.may_run() and bool(value.closed or not value.readable())
    if kind.__module__ == "_thread":
        return effects.may_run() and kind.__name__ != "_local"
    if issubclass(kind, tuple):  # It may hold arrays, as the result of `nn.topk` does.
        return False
    return str(kind.__module__).partition(".")[0] in _SERVICE_MODULES and is_library(kind)


def is_date_type(value: Any) -> bool:
    return isinstance(value, type) and issubclass(value, datetime.date | np.datetime64)


def is_number_list(value: list[Any]) -> bool:
    """Whether it is a list of Python or NumPy numbers, or a rectangular nest of such lists."""
    if not value or type(value[0]) is not list:
        kinds = set(map(type, value))
        return all(x in (bool, int, float, complex) or issubclass(x, np.number) for x in kinds)
    length = len(value[0])
    return all(type(row) is list and len(row) == length and is_number_list(row) for row in value)


def cell_content(cell: types.CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return ABSENT


def code_objects(code: types.CodeType) -> list[types.CodeType]:
    """It and all that are nested in it."""
    nested = (x for x in code.co_consts if isinstance(x, types.CodeType))
    return [code, *(inner for outer in nested for inner in code_objects(outer))]
