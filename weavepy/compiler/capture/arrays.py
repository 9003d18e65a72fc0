"""Which objects count as arrays, and how each becomes an ndarray that kernels can read."""

from __future__ import annotations

import types
from array import array as PythonArray
from collections.abc import Sequence
from typing import Any

import numpy as np

from weavepy.compiler import dtypes, trace
from weavepy.compiler.capture import containers, kinds
from weavepy.compiler.capture.adapters import Adapter
from weavepy.runtime import foreign

_MEMORY_PROTOCOLS = ("__array_interface__", "__array_struct__")
_DLPACK_CPU = 1
_ARITHMETIC = (
    *("__array_ufunc__", "__array_function__", "__getitem__", "__setitem__", "sum", "mean"),
    *("__add__", "__sub__", "__mul__", "__truediv__", "__pow__", "__matmul__"),
)


def _from_list(values: list[Any]) -> np.ndarray:
    if not kinds.is_number_list(values):
        raise TypeError("the list holds more than numbers")
    return np.array(values)


def copy_with_strides(array: np.ndarray, strides: Sequence[int]) -> np.ndarray:
    """In the machine's byte order."""
    reaches = [max(n - 1, 0) * stride for n, stride in zip(array.shape, strides, strict=True)]
    memory = np.empty(sum(map(abs, reaches)) + array.itemsize, np.uint8)
    first = -sum(reach for reach in reaches if reach < 0)
    copy: np.ndarray = np.ndarray(
        array.shape, array.dtype.newbyteorder("="), memory, first, strides
    )
    copy[...] = array
    return copy


def _to_native(array: np.ndarray) -> np.ndarray:
    if array.dtype.isnative:
        raise TypeError("the array is not byte-swapped")
    # The copy has a small gap wherever the array has any, so that the same reshapes are views.
    strides, step, run = [0] * array.ndim, array.itemsize, array.itemsize
    for axis in sorted(range(array.ndim), key=lambda axis: abs(array.strides[axis])):
        extent, stride = array.shape[axis], array.strides[axis]
        if extent > 1 and stride:
            step += array.itemsize * (abs(stride) != run)
            strides[axis], step, run = (
                step if stride > 0 else -step,
                step * extent,
                abs(stride) * extent,
            )
    copy = copy_with_strides(array, strides)
    copy.flags.writeable = array.flags.writeable
    return copy


_LIST = Adapter(
    _from_list,
    read_only="it is a list, which is copied: pass an array",
    origin=containers.sequence_origin,
)
_SWAPPED = Adapter(_to_native, after_write=np.copyto, copies=True)


def _exposes_memory(value: Any) -> bool:
    attributes = getattr(value, "__dict__", ())
    if any(hasattr(type(value), name) or name in attributes for name in _MEMORY_PROTOCOLS):
        return True
    try:
        memoryview(value).release()
    except (TypeError, ValueError, BufferError):
        return False
    return True


def is_array(value: object) -> bool:
    kind = type(value)
    if isinstance(value, np.ndarray):
        return True
    if isinstance(value, type | types.GenericAlias):  # NDArray[Any] has its class's attributes.
        return False
    if hasattr(kind, "__dlpack__") or hasattr(kind, "__array__"):
        return True
    return foreign.arrays.find(value) is not None or _exposes_memory(value)


def is_lazy(value: object) -> bool:
    """Whether a fused function takes it, and then gives arrays that are computed later."""
    if not foreign.library_of(str(type(value).__module__)).lazy:
        return False
    try:
        return (adapter := foreign.arrays.find(value)) is not None and adapter(value, "").lazy
    except (TypeError, ValueError):
        return False


def adapter_for(value: Any, label: str) -> Adapter | None:
    """None for an ndarray that kernels can use as it is."""
    if isinstance(value, np.ndarray):
        require_plain_arithmetic(value, f"`{label}`")
        return None if value.dtype.isnative else _SWAPPED
    if isinstance(value, list):
        return _LIST
    kind = type(value)
    if (registered := foreign.arrays.find(value)) is not None:
        adapter: Adapter = registered(value, label)
        return adapter
    if hasattr(kind, "__dlpack__"):
        if value.__dlpack_device__()[0] != _DLPACK_CPU:
            raise TypeError(f"`{label}` is not in the CPU's memory")
        return Adapter(np.from_dlpack)
    if getattr(kind, "__array_ufunc__", None) is not None:
        raise TypeError(
            f"`{label}` is a {kind.__name__}, whose own arithmetic would be lost. "
            "Pass a plain array."
        )
    if not _exposes_memory(value):
        return Adapter(native_array, read_only="it does not expose its memory")
    if not np.asarray(value).dtype.isnative:
        return Adapter(native_array, read_only="its byte order is not the CPU's")
    is_sequence = isinstance(value, PythonArray | bytearray)
    return Adapter(np.asarray, origin=containers.sequence_origin if is_sequence else None)


def native_array(value: Any) -> np.ndarray:
    """Copies only if it must."""
    array: np.ndarray = np.asanyarray(value)
    if type(array) not in (np.ndarray, np.memmap):
        raise TypeError(
            f"a {type(value).__name__} holds a {type(array).__name__}, whose own arithmetic would "
            "be lost. Pass a plain array."
        )
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))


def are_twins(first: np.ndarray, second: np.ndarray) -> bool:
    """Whether both are writeable, and have each element at the same address."""
    if (first.shape, first.strides, first.dtype) != (second.shape, second.strides, second.dtype):
        return False
    return first.flags.writeable and second.flags.writeable and address(first) == address(second)


def address(array: np.ndarray) -> int:
    return int(array.__array_interface__["data"][0])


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
