"""Lists of numbers among the arguments, which may be meant as sequences or as arrays."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

# A list of more numbers than this is an array from the start.
LONGEST_ARGUMENT = 64
LONGEST_CAPTURED = 4096


class NeedsArray(BaseException):
    """A list was used as an array: convert it to one, and trace again."""

    def __init__(self, label: str) -> None:
        super().__init__(label)
        self.label = label


class NumberList(list[Any]):
    """A list until it is used in a way that only makes sense for an array."""

    label: str

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return list

    def need_array(self, *_: object) -> Any:
        raise NeedsArray(self.label)

    def __getattr__(self, name: str) -> Any:
        if not name.startswith("_") and hasattr(np.ndarray, name):
            self.need_array()
        raise AttributeError(f"'list' object has no attribute {name!r}")

    def __getitem__(self, key: Any) -> Any:
        if (
            isinstance(key, tuple | list)
            or getattr(key, "shape", None)
            or key is None
            or key is ...
        ):
            self.need_array()
        item = super().__getitem__(key)
        if isinstance(key, slice):
            item = NumberList(item)
            item.label = self.label
        return item


def _with_lists(function: Callable[[Any, Any], Any]) -> Callable[[NumberList, Any], Any]:
    """Keeps a list's meaning beside a plain list, as in `[1] + axes` and `axes == [0, 1]`."""

    def method(self: NumberList, other: Any) -> Any:
        is_plain = type(other) in (list, tuple, str, type(None))
        return function(list(self), other) if is_plain else self.need_array()

    return method


def _define_operators() -> None:
    for name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul", "and", "or"):
        setattr(NumberList, f"__{name}__", NumberList.need_array)
        setattr(NumberList, f"__r{name}__", NumberList.need_array)
    for name in ("neg", "pos", "abs", "invert", "lt", "le", "gt", "ge", "imul"):
        setattr(NumberList, f"__{name}__", NumberList.need_array)
    for name, function in {
        "add": operator.add,
        "radd": lambda own, other: other + own,
        "eq": operator.eq,
        "ne": operator.ne,
    }.items():
        setattr(NumberList, f"__{name}__", _with_lists(function))


_define_operators()


def count_numbers(value: Any) -> int:
    """For a rectangular list."""
    return len(value) and len(value) * count_numbers(value[0]) if type(value) is list else 1
