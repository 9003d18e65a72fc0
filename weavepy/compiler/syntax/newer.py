"""Reads signatures, partials and globals as Pythons after 3.11 have them, and as 3.11 does."""

import builtins
import contextlib
import functools
import inspect
import sys
import types
from collections.abc import Callable, Sequence
from typing import Any

_PLACEHOLDER = getattr(functools, "Placeholder", object())  # Python 3.14
_LAZY_IMPORT = getattr(types, "LazyImportType", None)  # Python 3.15


def signature_of(function: Callable[..., Any], follow_wrapped: bool = True) -> inspect.Signature:
    """Its annotations may name what exists only for type checkers."""
    if sys.version_info >= (3, 14):
        from annotationlib import Format

        return inspect.signature(
            function, follow_wrapped=follow_wrapped, annotation_format=Format.FORWARDREF
        )
    return inspect.signature(function, follow_wrapped=follow_wrapped)


def positional_arguments(partial: functools.partial[Any], args: Sequence[Any]) -> Sequence[Any]:
    """Those that its function gets when it is called with `args`."""
    if not any(x is _PLACEHOLDER for x in partial.args):
        return (*partial.args, *args)
    filled: Sequence[Any] = functools.partial(lambda *all_: all_, *partial.args)(*args)
    return filled


def is_marker(value: object) -> bool:
    """Whether it holds no data: a partial's placeholder, or a lazy import that has failed."""
    return value is _PLACEHOLDER or type(value) is _LAZY_IMPORT


def global_in(namespace: dict[str, Any], name: str, default: Any) -> Any:
    """A lazy import is done now, so that guards hold what code will find.

    One that fails stays in place, and Python raises if the code does come to use it.
    """
    if type(namespace.get(name)) is _LAZY_IMPORT:
        with contextlib.suppress(Exception):
            namespace[name] = namespace[name].resolve()
    return namespace.get(name, default)


def global_or_builtin(namespace: dict[str, Any], name: str, default: Any) -> Any:
    return global_in(namespace, name, vars(builtins).get(name, default))
