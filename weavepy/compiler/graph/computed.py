"""The value of a constant that is computed from a call's sizes, such as the count of a mean."""

from __future__ import annotations

from typing import Any

import numpy as np

from weavepy.compiler.symbolic import Symbol, type_of, varies
from weavepy.compiler.symbolic.operations import Op

_LARGEST_FLOAT32 = float(np.finfo(np.float32).max)


class Computed:
    """It stands for a NumPy scalar. Any use that is not written out here pins it."""

    def __init__(self, number: Symbol, dtype: np.dtype[Any]) -> None:
        self.number, self.dtype = number, dtype

    def item(self) -> Any:
        return self.number

    def astype(self, dtype: np.dtype[Any]) -> Any:
        # NumPy rounds a large int64 to float32 once, but a Python int twice.
        is_alike = dtype != np.float32 or self.number.scope.is_exact_float(self.number)
        return (is_alike and computed(self.number, dtype)) or self.pinned().astype(dtype)

    @property
    def bits(self) -> Any:
        """A number whose register begins with the bytes of the scalar."""
        is_narrow = self.dtype == np.float32
        return self.number.scope.apply(Op.FLOAT32_BITS, self.number) if is_narrow else self.number

    def pinned(self) -> Any:
        return self.dtype.type(self.number.pin())

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        return np.array(self.pinned(), dtype)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self.pinned(), name)

    def __repr__(self) -> str:
        return f"{self.number.value}, from the sizes"


def computed(number: Any, dtype: np.dtype[Any]) -> Computed | None:
    """None for a plain number, and where only NumPy can convert it."""
    if not varies(number):
        return None
    scope = number.scope
    if dtype == np.float64:
        number = scope.as_float(number)
    elif dtype == np.float32 and (number := scope.as_float(number)) >= -_LARGEST_FLOAT32:
        if not number <= _LARGEST_FLOAT32:
            return None
        number = scope.apply(Op.ROUND_TO_FLOAT32, number)
    elif (
        dtype.kind not in "iu"
        or type_of(number) is not int
        or not np.iinfo(dtype).min <= number <= np.iinfo(dtype).max
    ):
        return None
    return Computed(number, dtype) if varies(number) else None
