"""Whether a call of NumPy or SciPy may write to one of its operands."""

from __future__ import annotations

import inspect
from collections.abc import Collection
from typing import Any

import numpy as np

from weavepy.compiler.syntax.newer import signature_of

_WRITERS = frozenset(
    {"at", "byteswap", "copyto", "fill", "fill_diagonal", "partition", "place", "put"}
    | {"put_along_axis", "putmask", "resize", "setfield", "shuffle", "sort"}
)
_MOST_PLAIN_OPERANDS = 2  # of a function of NumPy's whose signature is unknown


def _names_an_output(parameter: str | None) -> bool:
    """None stands for `**`."""
    return parameter is None or parameter.startswith(("out", "overwrite", "inplace", "copy"))


def defining_module(function: Any) -> str:
    """The name of a function's module, or for a bound method that of its object's class."""
    owner = getattr(function, "__self__", None)
    home = function if owner is None or inspect.ismodule(owner) else type(owner)
    return str(getattr(home, "__module__", ""))


def is_writer(function: Any) -> bool:
    """Whether its job is to change an operand."""
    is_named_so = getattr(function, "__name__", "") in _WRITERS
    return is_named_so and function is not np.sort and function is not np.partition


def may_write(function: Any, positional: int, keywords: Collection[str | None]) -> bool:
    if any(map(_names_an_output, keywords)):
        return True
    if isinstance(function, np.ufunc):
        return positional > function.nin
    if getattr(function, "__name__", "") in _WRITERS:
        return is_writer(function)
    try:
        parameters = list(signature_of(function).parameters)
    except (TypeError, ValueError):  # SciPy's wrappers of BLAS work in place unasked.
        is_plain = defining_module(function).startswith(("numpy", "math"))
        is_method = isinstance(getattr(function, "__self__", None), np.ndarray)
        return not is_plain or positional > _MOST_PLAIN_OPERANDS - is_method
    return any(map(_names_an_output, parameters[:positional]))
