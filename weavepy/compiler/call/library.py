"""Stand-ins for NumPy and other libraries. The libraries themselves are never patched.

NumPy's protocols only reach calls that have a traced argument in the right position. Through these
stand-ins, tracing also sees `np.zeros(n)`, `np.asarray(t)`, `np.float32(t)` and their like.
"""

from __future__ import annotations

import builtins
import dis
import functools
import itertools
import sys
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from weavepy.compiler import trace
from weavepy.compiler.call import kinds

_CONSTANT_LOADS = ("LOAD_CONST", "LOAD_COMMON_CONSTANT")
_ARRAY_FUNCTION = type(np.concatenate)
_CONCRETE_SCALAR_TYPES = frozenset(
    kind for kind in np.sctypeDict.values() if np.dtype(kind).kind in "biuf"
)


class StandIn:
    """Compares and hashes as the object that it stands for."""

    __slots__ = ("_real",)

    def __init__(self, real: Any) -> None:
        self._real = real

    def __getattr__(self, name: str) -> Any:
        return at_point_of_use(stand_in(getattr(self._real, name)), sys._getframe(1))

    def __eq__(self, other: object) -> bool:
        return bool(self._real == unwrap(other))

    def __hash__(self) -> int:
        return hash(self._real)

    def __repr__(self) -> str:
        return repr(self._real)


class NumpyCallable(StandIn):
    __slots__ = ()

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        kwargs = {name: unwrap(value) for name, value in kwargs.items()}
        return trace.dispatch(self._real, *map(unwrap, args), **kwargs)


class ScalarType(NumpyCallable):
    """np.float32 and its kin. NumPy accepts any object with a `dtype` in place of one."""

    __slots__ = ()

    @property
    def dtype(self) -> np.dtype[Any]:
        dtype: np.dtype[Any] = np.dtype(self._real)
        return dtype

    def __instancecheck__(self, value: object) -> bool:
        return isinstance(value, self._real)

    def __subclasscheck__(self, kind: type) -> bool:
        return issubclass(unwrap(kind), self._real)

    def __or__(self, other: Any) -> Any:
        return self._real | unwrap(other)

    __ror__ = __or__


class DateType(ScalarType):
    """`datetime` and its kin, which can read the clock."""

    __slots__ = ()

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if args and isinstance(args[0], str) and args[0].lower() in kinds.PRESENT:
            raise trace.unsupported(f"{self._real.__name__}({args[0]!r})", kinds.READS_OUTSIDE)
        return self._real(*args, **kwargs)


class PythonCallable(StandIn):
    """A built-in function, or one of `math`."""

    __slots__ = ()

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return trace.call_python(self._real, *args, **kwargs)


class Grid(StandIn):
    """np.mgrid and np.ogrid."""

    __slots__ = ()

    def __getitem__(self, key: Any) -> Any:
        return trace.dispatch(self._real.__getitem__, key)


class Refused(StandIn):
    __slots__ = ()

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        name = getattr(self._real, "__qualname__", type(self._real).__name__)
        owner = getattr(self._real, "__self__", self._real)
        # A compiled function knows its module, where its type and its `__self__` may not.
        module = getattr(self._real, "__module__", None) or kinds.module_of(owner)
        module = ".".join(module.split(".")[:2])
        what = f"{module}.{name.rpartition('.')[2]}"
        raise trace.unsupported(what, kinds.impurity(self._real) or "")

    __getitem__ = __contains__ = __call__  # for os.environ


class TrustedGlobals(dict[str, Any]):
    """The globals of a copy of one of `weavepy.nn`'s functions. They never change."""

    def __init__(self, real: dict[str, Any]) -> None:
        super().__init__(__builtins__=builtins.__dict__, __name__=real["__name__"])
        self._real = real

    def __missing__(self, name: str) -> Any:
        return at_point_of_use(stand_in(self._real[name]), sys._getframe(1))


def unwrap(value: Any) -> Any:
    return value._real if issubclass(type(value), StandIn) else value


def is_numpy_callable(value: Any) -> bool:
    if isinstance(value, np.ufunc | _ARRAY_FUNCTION) or trace.is_from_scipy(value):
        return True
    if isinstance(value, type) or not callable(value):
        return False
    if isinstance(getattr(value, "__self__", None), np.ufunc):
        return True
    is_function = isinstance(value, types.FunctionType | types.BuiltinFunctionType)
    return is_function and kinds.module_of(value).partition(".")[0] == "numpy"


def stand_in(value: Any) -> Any:
    """What traced code gets for something that belongs to a library."""
    if isinstance(value, types.ModuleType):
        return StandIn(value)
    if not callable(value) and kinds.module_of(value).startswith("numpy.lib"):
        return _index_trick(value)
    if kinds.is_static(value):
        return value
    if kinds.impurity(value) is not None:
        return Refused(value)
    if isinstance(value, type):
        if kinds.is_date_type(value):
            return DateType(value)
        if value is np.broadcast:
            return NumpyCallable(value)
        return ScalarType(value) if value in _CONCRETE_SCALAR_TYPES else value
    if trace.is_python_function(value):
        return PythonCallable(value)
    if is_numpy_callable(value):
        return NumpyCallable(value)
    if isinstance(value, types.FunctionType) and kinds.module_of(value).startswith("weavepy.nn"):
        return copy_function(value, TrustedGlobals(value.__globals__), value.__closure__)
    if inlined := getattr(type(value), "_inlined", None):
        return inlined(value)
    return value


def _index_trick(value: Any) -> Any:
    for name, traced in trace.INDEX_TRICKS.items():
        if value is getattr(np, name):
            return traced
    return Grid(value) if value is np.mgrid or value is np.ogrid else value


def builtin_at_point_of_use(name: str, frame: types.FrameType) -> Any:
    """`float` and its kin get a stand-in only to be called: they also serve as types and dtypes."""
    value = vars(builtins).get(name)
    opcode, flags = frame.f_code.co_code[frame.f_lasti : frame.f_lasti + 2]
    is_called = dis.opname[opcode] == "LOAD_GLOBAL" and flags & 1
    # Python 3.14 loads `any` and `all` without that flag, to see whether it can inline them.
    if (is_called or name in ("any", "all")) and trace.is_python_function(value):
        return at_point_of_use(PythonCallable(value), frame)
    raise KeyError(name)


def at_point_of_use(value: Any, frame: types.FrameType) -> Any:
    """No stand-in can pass `x.dtype.type is np.float32`, so a line with `is` gets the real one."""
    is_callable = issubclass(type(value), NumpyCallable | PythonCallable)
    if is_callable and frame.f_lineno in lines_with_is(frame.f_code):
        return value._real
    return value


@functools.lru_cache(maxsize=256)
def lines_with_is(code: types.CodeType) -> frozenset[int | None]:
    if dis.opmap["IS_OP"] not in code.co_code[::2]:
        return frozenset()
    instructions = list(dis.get_instructions(code))
    return frozenset(
        this.positions.lineno
        for before, this in itertools.pairwise(instructions)
        if this.opname == "IS_OP"
        and not before.opname.startswith(_CONSTANT_LOADS)
        and this.positions
    )


def copy_function(
    function: Callable[..., Any], namespace: dict[str, Any], cells: tuple[Any, ...] | None
) -> types.FunctionType:
    copy = types.FunctionType(
        function.__code__, namespace, function.__name__, function.__defaults__, cells
    )
    copy.__qualname__ = function.__qualname__
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy
