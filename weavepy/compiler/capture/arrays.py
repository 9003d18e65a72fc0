"""Which objects count as arrays, and how each becomes an ndarray that kernels can read."""

from __future__ import annotations

from typing import Any

import numpy as np

from weavepy.compiler import dtypes, trace
from weavepy.compiler.capture import adapters, kinds, lists
from weavepy.compiler.capture.adapters import Adapter

_ARITHMETIC = (
    *("__array_ufunc__", "__array_function__", "__getitem__", "__setitem__", "sum", "mean"),
    *("__add__", "__sub__", "__mul__", "__truediv__", "__pow__", "__matmul__"),
)


def _from_list(values: list[Any]) -> np.ndarray:
    if not kinds.is_number_list(values):
        raise TypeError("the list holds more than numbers")
    return np.array(values)


def _to_native(array: np.ndarray) -> np.ndarray:
    if array.dtype.isnative:
        raise TypeError("the array is not byte-swapped")
    copy = array.astype(array.dtype.newbyteorder("="), subok=False)
    copy.flags.writeable = array.flags.writeable
    return copy


_LIST = Adapter(
    _from_list,
    read_only="it is a list, which is copied: pass an array",
    origin=lists.sequence_origin,
)
_SWAPPED = Adapter(_to_native, after_write=np.copyto, copies=True)


def adapter_for(value: Any, label: str) -> Adapter | None:
    """None for an ndarray that kernels can use as it is."""
    if isinstance(value, np.ndarray):
        require_plain_arithmetic(value, f"`{label}`")
        return None if value.dtype.isnative else _SWAPPED
    return _LIST if isinstance(value, list) else adapters.adapter_for(value, label)


def is_array(value: Any) -> bool:
    return isinstance(value, np.ndarray) or adapters.is_array(value)


def require_supported(dtype: np.dtype[Any], label: str) -> None:
    if not dtypes.is_supported(dtype):
        raise trace.unsupported(f"`{label}`, of dtype {dtype},", dtypes.ADVICE)


def require_plain_arithmetic(array: np.ndarray, what: str) -> None:
    kind = type(array)
    if kind in (np.ndarray, np.memmap):
        return
    if any(getattr(kind, name) is not getattr(np.ndarray, name) for name in _ARITHMETIC):
        raise trace.unsupported(
            f"{what}, a {kind.__name__},",
            "Its own arithmetic (a mask, units, a matrix product) would be lost. Pass plain "
            "arrays: np.asarray(a), or a.filled(value) for a masked array.",
        )
