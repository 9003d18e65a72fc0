"""Which attributes of a class, a module or an object some code may use, judging by its names."""

from __future__ import annotations

import enum
import os
import sys
import types
from collections.abc import Iterator
from typing import Any

from weavepy.compiler.capture import classes, kinds

_IDLE_METHODS = frozenset(
    {"__repr__", "__str__", "__format__", "__init_subclass__", "__annotate__", "__annotate_func__"}
)
_ENUM_CONSTRUCTORS = frozenset({"__init__", "__new__", "__new_member__", "_new_member_"})


def named(owner: Any, names: set[str]) -> Iterator[str]:
    """The attributes that code may use, by name or through an operator."""
    for name, value in list(_members(owner).items()):
        is_special = _is_protocol(name) and (name.startswith("__") or name == "_missing_")
        if is_special and classes.is_descriptor(value):
            if _is_called_implicitly(name, value, owner):
                yield name
        elif name in names and (not name.startswith("__") or kinds.is_static(value)):
            yield name
    if isinstance(owner, enum.Enum) and "value" in names and not kinds.is_plain(owner._value_):
        yield "_value_"


def _members(owner: Any) -> dict[str, Any]:
    """What a class defines. For an object, what it holds, and what that could come to hide."""
    if isinstance(owner, enum.Enum):
        return vars(owner)
    kind = owner if isinstance(owner, type) else type(owner)
    enumerated = getattr(kind, "__members__", ()) if isinstance(kind, enum.EnumType) else ()
    members = {
        name: value
        for base in reversed(classes.users_bases(kind))
        for name, value in vars(base).items()
        if name not in enumerated and (kind is owner or not _is_protocol(name))
    }
    return members if kind is owner else members | dict(getattr(owner, "__dict__", {}))


def reachable(owner: Any) -> list[str]:
    """Those that code may use by a name that it computes."""
    members = _members(owner).items()
    if isinstance(owner, types.ModuleType):
        return [name for name, value in members if is_data(name, value)]
    # Following every method of an installed class could take in the whole of its package.
    with_methods = not _is_installed(owner)
    return [
        name
        for name, value in members
        if not _is_protocol(name) and (with_methods or not classes.is_descriptor(value))
    ]


def _is_installed(owner: Any) -> bool:
    path = str(getattr(sys.modules.get(kinds.module_of(owner)), "__file__", ""))
    return not {"site-packages", "dist-packages"}.isdisjoint(path.split(os.sep))


def _is_protocol(name: str) -> bool:
    """Whether it is a name such as `__add__`, or `_missing_` in an enum."""
    return len(name) > 2 and name[0] == name[-1] == "_"


def is_data(name: str, value: object) -> bool:
    return not (name.startswith("_") or callable(value) or isinstance(value, types.ModuleType))


def _is_called_implicitly(name: str, method: Any, owner: Any) -> bool:
    if name in _IDLE_METHODS or (isinstance(owner, enum.EnumType) and name in _ENUM_CONSTRUCTORS):
        return False
    # What `dataclass` and `namedtuple` generate reads only fields.
    function = getattr(method, "__func__", method)
    return not isinstance(function, types.FunctionType) or not (
        function.__code__.co_qualname.startswith("__create_fn__")
        or kinds.module_of(function).startswith("namedtuple_")
    )
