"""What is known of a fused function before any call. It imports nothing of the compiler."""

from __future__ import annotations

import contextvars
import functools
import inspect
import sys
import threading
import weakref
from collections.abc import Callable, Collection, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import numpy as np

from weavepy.compiler.call._entry import Dispatcher
from weavepy.compiler.syntax.newer import signature_of
from weavepy.runtime import foreign

if TYPE_CHECKING:
    from weavepy.compiler.call.history import History

Function = Callable[..., Any]
Result = TypeVar("Result")


def active_trace() -> object:
    """Without importing anything: there is no trace until the tracer has been loaded."""
    find = getattr(sys.modules.get("weavepy.compiler.trace"), "active_trace", None)
    return find() if find else None


def isolated(function: Callable[..., Result], *args: Any) -> Result:
    """A trace sets context variables, and Ctrl-C may land in the code that resets them."""
    return contextvars.copy_context().run(function, *args)


def paired_with_out(result: Any, out: Any) -> tuple[Sequence[Any], Sequence[Any]]:
    """What a function returned, and as many arrays that its caller gave as `out=`."""
    if result is None or isinstance(result, dict):
        raise TypeError("out= needs a function that returns an array or a tuple of arrays")
    results = result if isinstance(result, tuple | list) else (result,)
    targets = out if type(out) is tuple else (out,)
    if len(results) != len(targets):
        raise ValueError(f"out= must have one array for each of the {len(results)} results")
    for target in targets:
        if target is not None and not isinstance(target, np.ndarray):
            raise TypeError(f"out= must be an array, not {target.__class__.__name__}")
    return results, targets


class Signature(NamedTuple):
    positional: tuple[str, ...]
    variadic: str
    declares_out: bool

    @classmethod
    def of(cls, function: Function) -> Signature:
        try:
            parameters = signature_of(function).parameters
        except (TypeError, ValueError):
            return cls((), "args", False)
        kinds = inspect.Parameter
        positional = [x.name for x in parameters.values() if x.kind <= kinds.POSITIONAL_OR_KEYWORD]
        variadic = [x.name for x in parameters.values() if x.kind == kinds.VAR_POSITIONAL]
        return cls(tuple(positional), (*variadic, "args")[0], "out" in parameters)

    def labels(self, count: int) -> list[str]:
        extra = range(count - len(self.positional))
        return [*self.positional[:count], *(f"{self.variadic}[{index}]" for index in extra)]


class Part(NamedTuple):
    """Of a region: the variables that it returns."""

    outputs: Sequence[str]


class Definition(Dispatcher):
    """A function with its options, which are for weavepy's own use.

    While tracing, `transform` maps the function's traced copy to what is called in its place. The
    int parameters named in `runtime_ints` arrive as run-time int64 scalars. A `quiet` function
    never warns of retracing, and a `strict` one runs no line in Python.
    """

    __wrapped__: Function
    __name__: str
    __qualname__: str
    _part: Part | None = None

    def __init__(
        self,
        function: Function,
        *,
        transform: Callable[[Function], Function] | None = None,
        runtime_ints: Collection[str] = (),
        name: str | None = None,
        quiet: bool = False,
        strict: bool = True,
    ) -> None:
        if isinstance(function, staticmethod | classmethod | property | functools.cached_property):
            raise TypeError(f"fuse needs a function: put it beneath @{type(function).__name__}")
        if not callable(function) or isinstance(function, type):
            raise TypeError(f"fuse needs a function, not {function!r}")
        self.__name__ = self.__qualname__ = type(function).__name__
        functools.update_wrapper(self, function, updated=())
        if name is not None:
            self.__name__ = self.__qualname__ = name
        self._transform, self._strict = transform, strict
        self._runtime_ints = frozenset(runtime_ints)
        self._quiet = quiet or foreign.library_of(str(self.__module__)).traced
        self._signature = Signature.of(function)
        self._history: History | None = None
        self._warned: set[Any] = set()  # where it differs from the undecorated function
        self._locks: dict[int, threading.RLock] = {}
        # A module may be imported during a trace, as `wp.nn` is. Its functions hold no stand-ins.
        is_of_module = type(getattr(function, "__globals__", None)) is dict
        is_imported = is_of_module and "<locals>" not in function.__qualname__
        current = None if is_imported else active_trace()
        self._made_in = None if current is None else weakref.ref(current)
