"""How other libraries' arrays enter and leave a fused function. No library is imported here."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import numpy as np

from weavepy.compiler.capture.kinds import Place
from weavepy.compiler.capture.script import Source
from weavepy.compiler.graph import Graph, Node
from weavepy.compiler.trace import Tracer
from weavepy.compiler.trace.origins import Origin

# From the parameters, by slot, to the finished outputs.
Runner = Callable[..., Sequence[Any]]
# What is called with a result to give it its type, and the sources of its further arguments.
Wrapping = tuple[Callable[..., Any], list[int]]


class Delegate(NamedTuple):
    """A library that takes over the running of a graph."""

    what: str  # the arguments that it does this for
    # Called at the end of the trace with the function's name, its graph and its parameters.
    make_runner: "Callable[[str, Graph, Sequence[Slot]], Runner]"
    # Whether the runner takes this argument as it is, rather than as a NumPy array or scalar.
    takes: Callable[[Any], bool]
    # Entered while the function is traced.
    context: Callable[[], AbstractContextManager[object]] | None = None
    # Whether the runner carries out the graph's updates of its parameters.
    writes: bool = False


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
    wrap: "Callable[[Node, Sequence[Slot], Sequence[Slot]], Wrapping | None] | None" = None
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
    strides: tuple[int, ...] = ()
