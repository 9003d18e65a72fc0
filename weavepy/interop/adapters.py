"""How other libraries' arrays enter and leave a fused function. No library is imported here."""

from __future__ import annotations

import importlib
import types
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

Runner = Callable[..., Sequence[Any]]


@dataclass(frozen=True)
class Adapter:
    # A view of the object's memory. It runs on every call, and raises if the adapter does not fit.
    to_array: Callable[[Any], np.ndarray]
    # Why the function may not write to the object.
    read_only: str | None = None
    # Called with the object and its array after a call that wrote to the array.
    after_write: Callable[[Any, np.ndarray], object] | None = None
    # Whether the array is a copy that `after_write` copies back.
    copies: bool = False
    # Gives a result the object's type; called with the result and the object.
    wrap: Callable[[Any, Any], Any] | None = None
    # Whether only results of the object's own shape are wrapped.
    labelled: bool = False
    # Raises unless all the objects of this kind in one call go together.
    agree: Callable[..., object] | None = None
    # Takes over the running of a graph. It is given the graph, the function's name and the
    # parameters' labels, and returns a function from the parameters to the finished outputs.
    runner: Callable[[Any, str, list[str]], Runner] | None = None
    # Whether the array has the object's shape and dtype, but not its data.
    lazy: bool = False


# The package and the name of a base class, and the module here whose `adapter` serves it.
_MODULES = {
    ("torch", "Tensor"): "torch_tensors",
    ("pandas", "NDFrame"): "pandas_objects",
    ("pandas", "Index"): "pandas_objects",
    ("dask", "Array"): "dask_arrays",
}
_PROTOCOLS = ("__dlpack__", "__array_interface__", "__array_struct__", "__array__")
_DLPACK_CPU = 1


def _module_for(value: object) -> str | None:
    keys = ((base.__module__.partition(".")[0], base.__name__) for base in type(value).__mro__)
    return next((_MODULES[key] for key in keys if key in _MODULES), None)


def _is_buffer(value: Any) -> bool:
    try:
        memoryview(value).release()
    except (TypeError, ValueError):
        return False
    return True


def is_array(value: object) -> bool:
    if isinstance(value, type):
        return False
    kind = type(value)
    if any(hasattr(kind, name) for name in _PROTOCOLS) or _is_buffer(value):
        return True
    # An alias such as NDArray[Any] shows the `__dict__` of its class.
    is_alias = isinstance(value, types.GenericAlias)
    return not is_alias and "__array_interface__" in getattr(value, "__dict__", ())


def adapter_for(value: Any, label: str) -> Adapter:
    kind = type(value)
    if (module := _module_for(value)) is not None:
        adapter: Adapter = importlib.import_module(f"weavepy.interop.{module}").adapter(
            value, label
        )
        return adapter
    if kind.__module__.startswith("xarray."):
        raise TypeError(
            f"`{label}` is an xarray {kind.__name__}, which broadcasts by name. Call the fused "
            "function through xarray.apply_ufunc."
        )
    if hasattr(kind, "__dlpack__"):
        if value.__dlpack_device__()[0] != _DLPACK_CPU:
            raise TypeError(f"`{label}` is not in the CPU's memory")
        return Adapter(np.from_dlpack)
    if (
        _is_buffer(value)
        or hasattr(value, "__array_interface__")
        or hasattr(kind, "__array_struct__")
    ):
        if not np.asarray(value).dtype.isnative:
            return Adapter(_native_copy, read_only="its byte order is not the CPU's")
        return Adapter(np.asarray)
    if getattr(kind, "__array_ufunc__", None) is not None:
        raise TypeError(
            f"`{label}` is a {kind.__name__}, whose own arithmetic would be lost. "
            "Pass a plain array."
        )
    return Adapter(_native_copy, read_only="it does not expose its memory")


def _native_copy(value: Any) -> np.ndarray:
    """Copies only if it must."""
    array = np.asarray(value)
    return array.astype(array.dtype.newbyteorder("="), copy=False)
