"""`fuse`, and what a call does when no specialization fits. The first imports the compiler."""

from __future__ import annotations

import contextlib
import functools
import os
import sys
import threading
import types
import warnings
from collections.abc import Callable
from typing import Any, overload

import numpy as np

from weavepy.compiler.call._entry import Dispatcher, trim_memory
from weavepy.compiler.call.definition import Definition, Function, active_trace, isolated
from weavepy.compiler.call.pythons import call_undecorated, is_known, why_undecorated
from weavepy.compiler.capture import ABSENT, Declined
from weavepy.compiler.loading import load

_MAX_STALE_TRACES = 3

_compiler = functools.partial(load, "compiler.call.choosing")
_inliner = functools.partial(load, "compiler.call.inline")


def in_trace(function: Function) -> Function:
    """The copy of a user's function that the current trace should call, if there is a trace."""
    return function if active_trace() is None else _inliner().traced_copy(function)


class Fused(Definition):
    """A function that is compiled for the arguments that it gets. Make one with `fuse`."""

    def _miss(self, /, *args: Any, **kwargs: Any) -> Any:
        """Called from C, when the tests of every specialization have failed."""
        if not is_known():
            return call_undecorated(self, args, kwargs)
        if active_trace() is not None:
            return _inliner().inline(self, args, kwargs)
        with contextlib.suppress(Declined):
            return self._compiled_call(args, kwargs)
        return self._declined(*args, **kwargs)

    def _declined(self, /, *args: Any, **kwargs: Any) -> Any:
        """Called from C, when a program has met data that NumPy takes and it cannot."""
        return load("compiler.call.splitting").split_for(self, args, kwargs)(*args, **kwargs)

    def _compiled_call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        # One lock for each process: in a child of `fork`, the parent's may be held for ever.
        lock = self._locks.setdefault(os.getpid(), threading.RLock())
        stale = 0
        while stale < _MAX_STALE_TRACES:
            candidates = self._specializations
            for candidate in reversed(candidates):
                if (result := candidate.attempt(*args, **kwargs)) is not ABSENT:
                    return result
            with lock:
                if self._specializations is not candidates:
                    continue
                attempt, warning = isolated(self._specialize, args, kwargs)
            if warning is not None and not self._quiet:
                warnings.warn(warning, RuntimeWarning, stacklevel=3)
            if (result := attempt(*args, **kwargs)) is not ABSENT:
                return result
            stale += 1
        raise RuntimeError(
            f"{self.__name__} cannot be fused: a global, a class attribute or an attribute that it "
            "reads has changed again after each trace. Pass that value as an argument."
        )

    def _specialize(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """A method, so that `interop` can keep torch.compile out of it."""
        return _compiler().prepare(self, args, kwargs)

    def _inlined(self) -> Function:
        """What traced code calls, so that no trace runs a specialization."""

        @functools.wraps(self.__wrapped__, updated=())
        def inlined(*args: Any, **kwargs: Any) -> Any:
            return _inliner().inline(self, args, kwargs)

        return inlined

    def explain(self, /, *args: Any, **kwargs: Any) -> str:
        """Describes the passes that a call with these arguments makes, without making it."""
        if not is_known():
            return f"all of it runs in Python: {why_undecorated(self)}"
        return str(isolated(_compiler().explain, self, args, kwargs))

    def clear_cache(self) -> None:
        """Forgets every trace, and frees the memory that is kept for reuse."""
        self._specializations = ()
        self._history = None
        trim_memory()

    @property
    def __code__(self) -> types.CodeType:
        """Caches such as joblib's find the source through this, to see whether it was edited."""
        code: types.CodeType = self.__wrapped__.__code__
        return code

    def __repr__(self) -> str:
        return f"<fused function {self.__qualname__}>"

    def __get__(self, instance: object, owner: type | None = None, /) -> Any:
        return self if instance is None else FusedMethod(self, instance)

    # ---- Pickling ----

    def __reduce__(self) -> str | tuple[Any, ...]:
        """By name if another process can import it, or else as the function that it wraps."""
        found: Any = sys.modules.get(self.__module__)
        with contextlib.suppress(AttributeError):
            found = functools.reduce(getattr, self.__qualname__.split("."), found)
        if found is self and self.__module__ != "__main__":
            return str(self.__qualname__)
        function = self._portable if found is self else self.__wrapped__
        return Dispatcher.__new__, (Fused,), (function, self._options())

    def _options(self) -> dict[str, Any]:
        return {
            "transform": self._transform,
            "runtime_ints": self._runtime_ints,
            "name": self.__name__,
            "quiet": self._quiet,
            "strict": self._strict,
        }

    def __setstate__(self, state: tuple[Function, dict[str, Any]]) -> None:
        Fused.__init__(self, state[0], **state[1])

    @functools.cached_property
    def _portable(self) -> Function:
        """The wrapped function, under a name that leads to it. Its own now leads to us."""
        function = self.__wrapped__
        if not isinstance(function, types.FunctionType):
            return function
        copy_function = load("compiler.trace.borrowing").copy_function
        copy: Function = copy_function(function, function.__globals__, function.__closure__)
        functools.update_wrapper(copy, function)
        vars(copy).pop("__wrapped__")
        vars(copy).update(vars(function))
        copy.__qualname__ = f"{self.__qualname__}._portable"
        return copy


class FusedMethod(functools.partial[Any]):
    # A fused function bound to an instance, which `explain` must be given too.

    @property
    def __doc__(self) -> str | None:  # type: ignore[override]
        return self.func.__doc__

    @property
    def __wrapped__(self) -> Function:
        return types.MethodType(self.func, self.args[0])

    def explain(self, /, *args: Any, **kwargs: Any) -> str:
        return str(self.func.explain(*self.args, *args, **kwargs))  # type: ignore[attr-defined]

    def __getattr__(self, name: str) -> Any:
        return getattr(self.func, name)


@overload
def fuse(function: Function, *, strict: bool = False) -> Fused: ...
@overload
def fuse(*, strict: bool = False) -> Callable[[Function], Fused]: ...
def fuse(function: Any = ABSENT, *, strict: bool = False) -> Any:
    """Compiles a NumPy function into a few fused passes on the thread pool.

    The function is traced on the first call with each new combination of ranks, dtypes and static
    arguments, and once more when sizes turn out to vary. What cannot be compiled runs as Python, on
    every call, or with `strict` raises TypeError. The result also takes `out=`, and has
    `explain(*args)` and `clear_cache()`.
    """
    if not isinstance(strict, bool | np.bool_):
        raise TypeError(f"strict must be True or False, not {strict!r}")
    if function is ABSENT:
        return functools.partial(fuse, strict=strict)
    if not isinstance(function, Fused):
        return Fused(function, strict=bool(strict))
    if strict and not function._strict:
        return Fused(function.__wrapped__, **{**function._options(), "strict": True})
    return function
