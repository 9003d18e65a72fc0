"""How other libraries' arrays enter and leave a fused function. No library is imported here."""

from __future__ import annotations

import array
import types
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import numpy as np

from weavepy.compiler.capture.kinds import Place
from weavepy.compiler.capture.lists import sequence_origin
from weavepy.compiler.capture.script import Source
from weavepy.compiler.graph import Graph, Node
from weavepy.compiler.trace import Tracer
from weavepy.compiler.trace.origins import Origin
from weavepy.runtime import foreign

# From the parameters, by slot, to the finished outputs.
Runner = Callable[..., Sequence[Any]]
# What is called with a result to give it its type, and the sources of its further arguments.
Wrapping = tuple[Callable[..., Any], list[int]]


class Delegate(NamedTuple):
    """A library that takes over the running of a graph."""

    what: str  # the arguments that it does this for
    # Called at the end of the trace with the function's name, its graph and its parameters.
    make_runner: Callable[[str, Graph, Sequence[Slot]], Runner]
    # Whether the runner takes this argument as it is, rather than as a NumPy array or scalar.
    takes: Callable[[Any], bool]
    # Entered while the function is traced.
    context: Callable[[], AbstractContextManager[object]] | None = None


class Adapter(NamedTuple):
    # A view of the object's memory. It runs on every call, and raises if the adapter does not fit.
    to_array: Callable[[Any], np.ndarray]
    # Why the function may not write to the object.
    read_only: str | None = None
    # Called with the object and its array after a call that wrote to the array.
    after_write: Callable[[Any, np.ndarray], object] | None = None
    # Whether the array is a copy that `after_write` copies back.
    copies: bool = False
    # How a result gets the object's type, if it does. Called at the end of the trace with the
    # result, the parameters that can lend it that type, and all parameters.
    wrap: Callable[[Node, Sequence[Slot], Sequence[Slot]], Wrapping | None] | None = None
    # Whether a result takes its type only from objects of its own shape.
    labelled: bool = False
    # What the object's own operations would mean. Called with it and its place, while tracing.
    origin: Callable[[Any, Place], Origin] | None = None
    # Raises unless all the objects of this kind in one call go together.
    agree: Callable[..., object] | None = None
    delegate: Delegate | None = None
    # Whether the array has the object's shape and dtype, but not its data.
    lazy: bool = False


class Slot(NamedTuple):
    """One parameter of the graph."""

    place: Place
    original: Any
    node: Node
    # For arrays only:
    tracer: Tracer | None = None
    array: np.ndarray | None = None
    array_source: Source = 0
    adapter: Adapter | None = None


_MEMORY_PROTOCOLS = ("__array_interface__", "__array_struct__")
_DLPACK_CPU = 1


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
    if isinstance(value, type | types.GenericAlias):  # NDArray[Any] has its class's attributes.
        return False
    if hasattr(kind, "__dlpack__") or hasattr(kind, "__array__"):
        return True
    return foreign.arrays.find(value) is not None or _exposes_memory(value)


def adapter_for(value: Any, label: str) -> Adapter:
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
    is_sequence = isinstance(value, array.array | bytearray)
    return Adapter(np.asarray, origin=sequence_origin if is_sequence else None)


def native_array(value: Any) -> np.ndarray:
    """Copies only if it must."""
    array: np.ndarray = np.asanyarray(value)
    if type(array) not in (np.ndarray, np.memmap):
        raise TypeError(
            f"a {type(value).__name__} holds a {type(array).__name__}, whose own arithmetic would "
            "be lost. Pass a plain array."
        )
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))
