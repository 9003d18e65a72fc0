"""NumPy's own Python code, run on tracers.

Many of NumPy's functions only check their arguments and call others. A copy of one, whose globals
lead to the traced functions, has the installed version's results and errors. That suits a function
that never branches on an element's value, and whose steps make a graph as good as ours would.
"""

from __future__ import annotations

import builtins
import functools
from collections.abc import Callable
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from weavepy.compiler.syntax.newer import global_in
from weavepy.compiler.trace.protocols import Forward
from weavepy.compiler.trace.registry import IMPLEMENTATIONS, implements
from weavepy.compiler.trace.tracer import length, lift


class _Globals(dict[str, Any]):
    def __init__(self, real: dict[str, Any], replace: Callable[[Any], Any]) -> None:
        super().__init__(__builtins__=vars(builtins), __name__=real["__name__"], len=length)
        self._real, self._replace = real, replace

    def __missing__(self, name: str) -> Any:
        global_in(self._real, name, None)  # A lazy import is done.
        return self._replace(self._real[name])


def copy_function(
    function: Callable[..., Any], namespace: dict[str, Any], cells: tuple[Any, ...] | None
) -> FunctionType:
    copy = FunctionType(
        function.__code__, namespace, function.__name__, function.__defaults__, cells
    )
    copy.__qualname__ = function.__qualname__
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy


def with_globals(function: Any, replace: Callable[[Any], Any]) -> FunctionType:
    """A copy of a library's function, which finds `replace(value)` for each global."""
    return copy_function(function, _Globals(function.__globals__, replace), function.__closure__)


class _StandIn:
    """For one of NumPy's modules, or for a function that is traced."""

    def __init__(self, real: Any) -> None:
        self._real = real

    def __getattr__(self, name: str) -> Any:
        return _traced(getattr(self._real, name))

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return Forward.dispatch(self._real, *args, **kwargs)


def _traced(value: Any) -> Any:
    """What NumPy's code gets for a global, or for an attribute of a module."""
    if isinstance(value, ModuleType):
        return _StandIn(value) if value.__name__.startswith("numpy") else value
    return _traced_callable(value) if callable(value) else value


@functools.cache
def _traced_callable(value: Any) -> Any:
    public = vars(np).get(getattr(value, "__name__", ""))
    if getattr(public, "__wrapped__", None) is value:  # NumPy skips its own dispatch.
        value = public
    if value in IMPLEMENTATIONS or isinstance(getattr(value, "__self__", value), np.ufunc):
        return _StandIn(value)
    return _traced_copy(value) if type(value) is FunctionType else value


def _traced_copy(function: Any) -> FunctionType:
    copy = with_globals(function, _traced)
    # A run-time scalar must pass for the Python number that it stands for.
    copy.__globals__["type"] = lambda value: value.__class__
    return copy


def borrowed(function: Any) -> Callable[..., Any]:
    """The traced version of one of NumPy's functions, from its own code."""
    copy = _traced_copy(getattr(function, "__wrapped__", function))

    def lifted(value: Any) -> Any:
        return lift(value) if issubclass(type(value), np.ndarray) else value

    @functools.wraps(copy)
    def call(*args: Any, **kwargs: Any) -> Any:
        return copy(*map(lifted, args), **{name: lifted(x) for name, x in kwargs.items()})

    return call


def borrow(names: str, module: ModuleType = np, creates: bool = False) -> None:
    """Registers those of the space-separated functions that this version of NumPy has."""
    for function in filter(None, map(vars(module).get, names.split())):
        implements(function, creates=creates)(borrowed(function))
