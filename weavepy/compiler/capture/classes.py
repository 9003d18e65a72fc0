"""What classes and their objects hold: guards on it, and which of it some code may use."""

from __future__ import annotations

import enum
import functools
import os
import sys
import types
from collections.abc import Iterable, Iterator
from typing import Any

from weavepy.compiler.capture import ABSENT, kinds
from weavepy.compiler.capture.script import Opcode, Script

_IDLE_METHODS = frozenset(
    {"__repr__", "__str__", "__format__", "__init_subclass__", "__annotate__", "__annotate_func__"}
)
_ENUM_CONSTRUCTORS = frozenset({"__init__", "__new__", "__new_member__", "_new_member_"})


def find(classes: tuple[type, ...], name: str) -> Any:
    """An attribute as the first of these classes that has it holds it, or ABSENT."""
    return next((vars(base)[name] for base in classes if name in vars(base)), ABSENT)


def is_descriptor(value: object) -> bool:
    return hasattr(type(value), "__get__")


def users_bases(kind: type) -> list[type]:
    return [base for base in kind.__mro__ if not kinds.is_library(base)]


def slots(classes: Iterable[type]) -> list[str]:
    members = (pair for base in classes for pair in vars(base).items() if pair[0] != "__dict__")
    return [name for name, member in members if isinstance(member, types.MemberDescriptorType)]


# ---- Guards, so that an attribute that was absent stays so ----


def guard_members(script: Script, kind: type) -> None:
    """Covers its bases, the names that they define, and which methods and descriptors those are.

    Other values are guarded by whatever reads them.
    """
    if users_bases(kind):
        unchanged = functools.partial(_has_members, _members(kind))
        script.test(Opcode.CLASS, script.constant(kind), unchanged)


def _members(kind: type) -> list[object]:
    members: list[object] = list(kind.__mro__)
    for base in users_bases(kind):
        for name, value in list(vars(base).items()):
            if is_descriptor(value) or (value is None and name.startswith("__")):
                members += name, value
            elif not name.startswith("__"):  # `copy` and `typing` leave their notes in such names.
                members.append(name)
    return members


def _has_members(expected: list[object], kind: type) -> bool:
    hasattr(kind, "__init__")  # A look-up gives a class that has changed its next version tag.
    members = _members(kind)
    return len(members) == len(expected) and all(
        a is b or (type(a) is type(b) is str and a == b)
        for a, b in zip(members, expected, strict=True)
    )


# ---- What code may use, judging by its names ----


def named(owner: Any, names: set[str]) -> Iterator[str]:
    """The attributes that code may use, by name or through an operator."""
    for name, value in list(_attributes(owner).items()):
        is_special = _is_protocol(name) and (name.startswith("__") or name == "_missing_")
        if is_special and is_descriptor(value):
            if _is_called_implicitly(name, value, owner):
                yield name
        elif name in names and (not name.startswith("__") or kinds.is_static(value)):
            yield name
    if isinstance(owner, enum.Enum) and "value" in names and not kinds.is_plain(owner._value_):
        yield "_value_"


def _attributes(owner: Any) -> dict[str, Any]:
    """What a class defines. For an object, what it holds, and what that could come to hide."""
    if isinstance(owner, enum.Enum):
        return vars(owner)
    kind = owner if isinstance(owner, type) else type(owner)
    enumerated = getattr(kind, "__members__", ()) if isinstance(kind, enum.EnumType) else ()
    members = {
        name: value
        for base in reversed(users_bases(kind))
        for name, value in vars(base).items()
        if name not in enumerated and (kind is owner or not _is_protocol(name))
    }
    return members if kind is owner else members | dict(getattr(owner, "__dict__", {}))


def reachable(owner: Any) -> list[str]:
    """Those that code may use by a name that it computes."""
    members = _attributes(owner).items()
    if isinstance(owner, types.ModuleType):
        return [name for name, value in members if is_data(name, value)]
    # Following every method of an installed class could take in the whole of its package.
    with_methods = not _is_installed(owner)
    return [
        name
        for name, value in members
        if not _is_protocol(name) and (with_methods or not is_descriptor(value))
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
