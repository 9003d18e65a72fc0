"""Guards what a class and its bases define, so that an attribute that was absent stays so."""

from __future__ import annotations

import functools
import types
from collections.abc import Iterable
from typing import Any

from weavepy.compiler.capture import ABSENT, kinds
from weavepy.compiler.capture.script import Opcode, Script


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
