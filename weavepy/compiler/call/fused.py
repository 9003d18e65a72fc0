"""`fuse`, and the slow path of a call. The compiler is imported on the first one."""

from __future__ import annotations

import contextlib
import contextvars
import functools
import inspect
import os
import sys
import threading
import types
import warnings
import weakref
from collections.abc import Callable, Collection
from typing import Any, NamedTuple, TypeVar

from weavepy.compiler.call._entry import Dispatcher, Specialization, trim_memory
from weavepy.compiler.call.history import History
from weavepy.compiler.capture import ABSENT
from weavepy.compiler.loading import compiler_lock, load
from weavepy.runtime import foreign

MAX_SPECIALIZATIONS = 256
_MAX_STALE_TRACES = 3

Function = Callable[..., Any]
Result = TypeVar("Result")

_compiler = functools.partial(load, "compiler.call.specialize")


def _active_trace() -> object:
    """Without importing anything: there is no trace until the tracer has been loaded."""
    active_trace = getattr(sys.modules.get("weavepy.compiler.trace"), "active_trace", None)
    return active_trace() if active_trace else None


def _isolated(function: Callable[..., Result], *args: Any) -> Result:
    """A trace sets context variables, and Ctrl-C may land in the code that resets them."""
    return contextvars.copy_context().run(function, *args)


def in_trace(function: Function) -> Function:
    """The copy of a user's function that the current trace should call, if there is a trace."""
    return function if _active_trace() is None else _compiler().traced_copy(function)


def signature_of(function: Function) -> inspect.Signature:
    """Without evaluating annotations, which may name what exists only for type checkers."""
    if sys.version_info >= (3, 14):
        from annotationlib import Format

        return inspect.signature(function, annotation_format=Format.FORWARDREF)
    return inspect.signature(function)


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


class Fused(Dispatcher):
    """A function that is compiled for the arguments that it gets. Make one with `fuse`.

    The options are for weavepy's own use. While tracing, `transform` maps the function's traced
    copy to what is called in its place. The int parameters named in `runtime_ints` arrive as
    run-time int64 scalars. A `quiet` function never warns of retracing.
    """

    __wrapped__: Function
    __name__: str
    __qualname__: str

    def __init__(
        self,
        function: Function,
        *,
        transform: Callable[[Function], Function] | None = None,
        runtime_ints: Collection[str] = (),
        name: str | None = None,
        quiet: bool = False,
    ) -> None:
        if isinstance(function, staticmethod | classmethod | property | functools.cached_property):
            raise TypeError(f"fuse needs a function: put it beneath @{type(function).__name__}")
        if not callable(function) or isinstance(function, type):
            raise TypeError(f"fuse needs a function, not {function!r}")
        self.__name__ = self.__qualname__ = type(function).__name__
        functools.update_wrapper(self, function, updated=())
        if name is not None:
            self.__name__ = self.__qualname__ = name
        self._transform = transform
        self._runtime_ints = frozenset(runtime_ints)
        self._quiet = quiet or foreign.library_of(str(self.__module__)).traced
        self._signature = Signature.of(function)
        self._history = History()
        self._warned: set[Any] = set()  # where it differs from the undecorated function
        self._locks: dict[int, threading.RLock] = {}
        # A module may be imported during a trace, as `wp.nn` is. Its functions hold no stand-ins.
        is_of_module = type(getattr(function, "__globals__", None)) is dict
        is_imported = is_of_module and "<locals>" not in function.__qualname__
        current = None if is_imported else _active_trace()
        self._made_in = None if current is None else weakref.ref(current)

    def explain(self, /, *args: Any, **kwargs: Any) -> str:
        """Describes the passes that a call with these arguments makes, without making it."""
        return _isolated(self._explain, args, kwargs)

    def _explain(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> str:
        with _compiler().traced_call(self, args, kwargs) as call, compiler_lock:
            return str(call.explain())

    def clear_cache(self) -> None:
        """Forgets every trace, and frees the memory that is kept for reuse."""
        self._specializations = ()
        self._history = History()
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

    # ---- Calls that no specialization fits ----

    def _inlined(self) -> Function:
        """What traced code calls, so that no trace runs a specialization."""

        @functools.wraps(self.__wrapped__, updated=())
        def inlined(*args: Any, **kwargs: Any) -> Any:
            return _compiler().inline(self, args, kwargs)

        return inlined

    def _miss(self, /, *args: Any, **kwargs: Any) -> Any:
        if _active_trace() is not None:
            return _compiler().inline(self, args, kwargs)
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
                specialization, warning = _isolated(self._specialize, args, kwargs)
            if warning is not None:
                warnings.warn(warning, RuntimeWarning, stacklevel=2)
            if (result := specialization.attempt(*args, **kwargs)) is not ABSENT:
                return result
            stale += 1
        raise RuntimeError(
            f"{self.__name__} cannot be fused: a global, a class attribute or an attribute that it "
            "reads has changed again after each trace. Pass that value as an argument."
        )

    def _specialize(
        self, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[Specialization, str | None]:
        with _compiler().traced_call(self, args, kwargs) as call, compiler_lock:
            specialization: Specialization = call.compile()
            warning = self._history.record(self.__name__, call.binder.facts, call.binder.callees)
        call.warner.warn()
        kept = self._specializations
        if len(kept) >= MAX_SPECIALIZATIONS:
            oldest = min(kept, key=lambda each: each.last_use)
            kept = tuple(each for each in kept if each is not oldest)
        self._specializations = (*kept, specialization)
        return specialization, None if self._quiet else warning

    # ---- Pickling ----

    def __reduce__(self) -> str | tuple[Any, ...]:
        """By name if another process can import it, or else as the function that it wraps."""
        found: Any = sys.modules.get(self.__module__)
        with contextlib.suppress(AttributeError):
            found = functools.reduce(getattr, self.__qualname__.split("."), found)
        if found is self and self.__module__ != "__main__":
            return str(self.__qualname__)
        function = self._portable if found is self else self.__wrapped__
        options = {
            "transform": self._transform,
            "runtime_ints": self._runtime_ints,
            "name": self.__name__,
            "quiet": self._quiet,
        }
        return Dispatcher.__new__, (Fused,), (function, options)

    def __setstate__(self, state: tuple[Function, dict[str, Any]]) -> None:
        Fused.__init__(self, state[0], **state[1])

    @functools.cached_property
    def _portable(self) -> Function:
        """The wrapped function, under a name that leads to it. Its own now leads to us."""
        function = self.__wrapped__
        if not isinstance(function, types.FunctionType):
            return function
        copy = types.FunctionType(
            function.__code__,
            function.__globals__,
            None,
            function.__defaults__,
            function.__closure__,
        )
        functools.update_wrapper(copy, function)
        vars(copy).pop("__wrapped__")
        vars(copy).update(vars(function))
        copy.__kwdefaults__ = function.__kwdefaults__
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


def fuse(function: Function) -> Fused:
    """Compiles a NumPy function into a few fused passes on the thread pool.

    The function is traced on the first call with each new combination of shapes, dtypes and static
    arguments. The result also takes `out=`, and has `explain(*args)` and `clear_cache()`.
    """
    return function if isinstance(function, Fused) else Fused(function)
