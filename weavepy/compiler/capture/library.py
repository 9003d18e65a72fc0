"""Stand-ins for NumPy and other libraries. The libraries themselves are never patched.

NumPy's protocols only reach calls that have a traced argument in the right position. Through these
stand-ins, tracing also sees `np.zeros(n)`, `np.asarray(t)`, `np.float32(t)` and their like.
"""

from __future__ import annotations

import builtins
import dis
import functools
import itertools
import operator
import sys
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from weavepy.compiler import trace
from weavepy.compiler.capture import kinds
from weavepy.compiler.capture.active import active_binder
from weavepy.compiler.trace.origins import Form, observe
from weavepy.runtime import foreign

_CALLS = ("CALL", "CALL_KW", "CALL_FUNCTION_EX")
_ARRAY_FUNCTION = type(np.concatenate)
_CONCRETE_SCALAR_TYPES = frozenset(
    kind for kind in np.sctypeDict.values() if np.dtype(kind).kind in "biuf"
)


class StandIn:
    """Compares and hashes as the object that it stands for."""

    __slots__ = ("_real",)

    def __init__(self, real: Any) -> None:
        self._real = real

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._real)

    def __getattribute__(self, name: str) -> Any:
        if name in ("__module__", "__doc__"):  # Our own class has these too.
            return getattr(self._real, name)
        return object.__getattribute__(self, name)

    def __getattr__(self, name: str) -> Any:
        if self._real is sys and name in ("argv", "modules") and (binder := active_binder()):
            return binder.outside.of_sys(name)
        return at_point_of_use(stand_in(getattr(self._real, name)), sys._getframe(1))

    def __dir__(self) -> list[str]:
        return dir(self._real)

    def __copy__(self, memo: object = None) -> StandIn:
        return self

    __deepcopy__ = __copy__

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
        args = tuple(map(unwrap, args))
        result = trace.dispatch(self._real, *args, **kwargs)
        return observe(Form.NUMPY, self._real, args, kwargs, result)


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
        result = trace.call_python(self._real, *args, **kwargs)
        return observe(Form.PYTHON, self._real, args, kwargs, result)


class Substitute(StandIn):
    """A function, in whose place another is called."""

    __slots__ = ("_call",)

    def __init__(self, real: Any, call: Callable[..., Any]) -> None:
        super().__init__(real)
        self._call = call

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return observe(Form.FUSED, self._real, args, kwargs, self._call(*args, **kwargs))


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


class RefusedType(Refused):
    __slots__ = ()

    __instancecheck__ = ScalarType.__instancecheck__
    __subclasscheck__ = ScalarType.__subclasscheck__
    __or__ = __ror__ = ScalarType.__or__


class TrustedGlobals(dict[str, Any]):
    """The globals of a copy of one of `weavepy.nn`'s functions. They never change."""

    def __init__(self, real: dict[str, Any]) -> None:
        super().__init__(__builtins__=builtins.__dict__, __name__=real["__name__"])
        self._real = real

    def __missing__(self, name: str) -> Any:
        return stand_in(self._real[name])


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
    if binder := active_binder():
        if kinds.is_query(value):
            return Substitute(value, functools.partial(binder.outside.ask, value, value.__name__))
        if value is operator.is_ or value is operator.is_not:
            same = binder.identities.same
            return Substitute(value, lambda a, b: value(same(a, b), True))
    if not callable(value) and kinds.module_of(value).startswith("numpy.lib"):
        return _index_trick(value)
    if kinds.is_static(value):
        return value
    if kinds.impurity(value) is not None:
        return RefusedType(value) if isinstance(value, type) else Refused(value)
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
    if isinstance(value, types.FunctionType) and foreign.library_of(kinds.module_of(value)).traced:
        copy = copy_function(value, TrustedGlobals(value.__globals__), value.__closure__)
        return Substitute(value, copy)
    if inlined := getattr(type(value), "_inlined", None):
        return Substitute(value, inlined(value))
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
        return PythonCallable(value)
    raise KeyError(name)


def at_point_of_use(value: Any, frame: types.FrameType) -> Any:
    """`np.ndarray` too must stay a class wherever it is not called."""
    if value is np.ndarray and _is_callee(frame.f_code, frame.f_lasti):
        return Substitute(value, _new_array)
    return value


@functools.lru_cache(maxsize=256)
def _is_callee(code: types.CodeType, offset: int) -> bool:
    """Whether what is loaded at this offset starts an expression that is a call of it."""
    line, _, column, _ = own = next(itertools.islice(code.co_positions(), offset // 2, None))
    around = [
        x
        for x in dis.get_instructions(code)
        if x.offset > offset and x.positions and x.positions != own
        if (x.positions.lineno, x.positions.col_offset) == (line, column)
    ]
    return any(x.opname in _CALLS and x.positions == around[0].positions for x in around)


def _new_array(
    shape: Any,
    dtype: Any = None,
    buffer: Any = None,
    offset: int = 0,
    strides: Any = None,
    order: Any = None,
) -> Any:
    if buffer is None and strides is None and np.dtype(dtype).kind in "biuf":
        return trace.dispatch(np.empty, shape, unwrap(dtype), order or "C")
    return np.ndarray(shape, dtype, buffer, offset, strides, order)


def copy_function(
    function: Callable[..., Any], namespace: dict[str, Any], cells: tuple[Any, ...] | None
) -> types.FunctionType:
    copy = types.FunctionType(
        function.__code__, namespace, function.__name__, function.__defaults__, cells
    )
    copy.__qualname__ = function.__qualname__
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy
