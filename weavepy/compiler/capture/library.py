"""Stand-ins for NumPy and other libraries. The libraries themselves are never patched.

NumPy's protocols only reach calls that have a traced argument in the right position. Through these
stand-ins, tracing also sees `np.zeros(n)`, `np.asarray(t)`, `np.float32(t)` and their like.
"""

from __future__ import annotations

import operator
import sys
import types
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np

from weavepy.compiler import trace
from weavepy.compiler.capture import ABSENT, kinds, objects, sites
from weavepy.compiler.capture.binding import Binding, active_binder
from weavepy.compiler.capture.identity import StandIn, unwrap
from weavepy.compiler.capture.kinds import Place, Role
from weavepy.compiler.trace.borrowing import with_globals
from weavepy.compiler.trace.origins import Form, observe
from weavepy.runtime import foreign

_ARRAY_FUNCTION = type(np.concatenate)
# Other libraries may ask C whether a value is an int, and carry on in silence if it is not.
_TAKE_SYMBOLS = frozenset(
    {
        *("builtins", "collections", "contextlib", "copy", "dataclasses", "enum", "functools"),
        *("itertools", "logging", "math", "operator", "types", "typing", "warnings"),
        *("numpy", "scipy", "weavepy"),
    }
)
_CONCRETE_SCALAR_TYPES = frozenset(
    kind
    for kind in np.sctypeDict.values()
    if np.dtype(kind).kind in "biuf" or kind in (np.complex64, np.complex128)
)


class Namespace(StandIn):
    """A module, or anything else of a library's, whose attributes get stand-ins in turn."""

    __slots__ = ()

    def __getattr__(self, name: str) -> Any:
        if self._real is sys and name in ("argv", "modules") and (binder := active_binder()):
            place = Place(binder.script.constant(sys), "sys", Role.CAPTURED)
            return binder.bind_attribute(sys, place, name) if name == "argv" else _Modules(binder)
        return at_point_of_use(stand_in(getattr(self._real, name)), sys._getframe(1))


class _Modules(Mapping[str, Any]):
    """`sys.modules`, whose items are bound as they are read."""

    def __init__(self, binder: Binding) -> None:
        self._binder = binder

    def __getitem__(self, name: str) -> Any:
        if (module := self._binder.bind_variable(sys.modules, name)) is ABSENT:
            raise KeyError(name)
        return module

    def __iter__(self) -> Iterator[str]:
        yield from objects.ask(self._binder, partial(tuple, sys.modules), "sys.modules")

    def __len__(self) -> int:
        return sum(1 for _ in self)


class Substitute(Namespace):
    """A function, in whose place another is called."""

    __slots__ = ("_call", "_form")

    def __init__(self, real: Any, call: Callable[..., Any], form: Form = Form.FUSED) -> None:
        super().__init__(real)
        self._call, self._form = call, form

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if self._form is Form.NUMPY:
            args, kwargs = tuple(map(unwrap, args)), {k: unwrap(x) for k, x in kwargs.items()}
        return observe(self._form, self._real, args, kwargs, self._call(*args, **kwargs))


class SubstituteType(Substitute):
    """The same for a class. NumPy accepts any object with a `dtype` in place of a scalar type."""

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


class Refused(Namespace):
    __slots__ = ()

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        _refuse(self._real)

    __getitem__ = __contains__ = __call__  # for os.environ


def _refuse(real: Any, /, *args: Any, **kwargs: Any) -> None:
    name = getattr(real, "__qualname__", type(real).__name__)
    # A compiled function knows its module, where its type and its `__self__` may not.
    module = getattr(real, "__module__", None) or kinds.module_of(getattr(real, "__self__", real))
    module = ".".join(module.split(".")[:2])
    raise trace.unsupported(f"{module}.{name.rpartition('.')[2]}", kinds.impurity(real) or "")


def _make_date(kind: type, /, *args: Any, **kwargs: Any) -> Any:
    """`datetime` and its kin can read the clock."""
    if args and isinstance(args[0], str) and args[0].lower() in kinds.PRESENT:
        raise trace.unsupported(f"{kind.__name__}({args[0]!r})", kinds.READS_OUTSIDE)
    return kind(*args, **kwargs)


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
        return Namespace(value)
    if type(value) in (np.ufunc, _ARRAY_FUNCTION):  # by far the most, and none reads the outside
        return Substitute(value, partial(trace.dispatch, value), Form.NUMPY)
    if binder := active_binder():
        if kinds.is_query(value):
            return Substitute(value, partial(objects.ask, binder, value, value.__name__))
        if value is operator.is_ or value is operator.is_not:
            same = binder.identities.same
            return Substitute(value, lambda a, b: value(same(a, b), True))
    if not callable(value) and kinds.module_of(value).startswith("numpy.lib"):
        tricks = trace.INDEX_TRICKS.items()
        return next((traced for name, traced in tricks if value is getattr(np, name)), value)
    if kinds.is_static(value):
        return value
    is_type = isinstance(value, type)
    if kinds.impurity(value) is not None:
        return SubstituteType(value, partial(_refuse, value)) if is_type else Refused(value)
    if kinds.is_date_type(value):
        return SubstituteType(value, partial(_make_date, value))
    if is_type and value in _CONCRETE_SCALAR_TYPES:
        return SubstituteType(value, partial(trace.dispatch, value), Form.NUMPY)
    if value is np.broadcast or is_numpy_callable(value):
        return Substitute(value, partial(trace.dispatch, value), Form.NUMPY)
    if is_type:
        return value
    if trace.is_python_function(value):
        return python_function(value)
    if isinstance(value, types.FunctionType) and foreign.library_of(kinds.module_of(value)).traced:
        return Substitute(value, with_globals(value, stand_in))  # Its globals never change.
    if inlined := getattr(type(value), "_inlined", None):
        return Substitute(value, inlined(value))
    return value


def python_function(value: Any) -> Substitute:
    """For a built-in function, or one of `math`."""
    return Substitute(value, partial(trace.call_python, value), Form.PYTHON)


def at_point_of_use(value: Any, frame: types.FrameType) -> Any:
    """`np.ndarray` too must stay a class wherever it is not called."""
    if value is np.ndarray and sites.is_callee(frame.f_code, frame.f_lasti):
        return Substitute(value, _new_array)
    if _may_mistake_symbols(value, frame) and (binder := active_binder()):
        binder.give_up_symbols()
    return value


def _may_mistake_symbols(value: Any, frame: types.FrameType) -> bool:
    if isinstance(value, type):
        is_called = sites.is_callee(frame.f_code, frame.f_lasti)
    else:
        is_called = type(value) in (types.FunctionType, types.BuiltinFunctionType)
        is_called |= type(value).__name__ == "cython_function_or_method"
    if not is_called or not (module := sys.modules.get(value.__module__)):
        return False
    package = module.__name__.partition(".")[0].lstrip("_")
    return package not in _TAKE_SYMBOLS and kinds.is_library(module)


def _new_array(
    shape: Any,
    dtype: Any = None,
    buffer: Any = None,
    offset: int = 0,
    strides: Any = None,
    order: Any = None,
) -> Any:
    if buffer is None and strides is None and np.dtype(dtype).kind in "biufc":
        return trace.dispatch(np.empty, shape, unwrap(dtype), order or "C")
    return np.ndarray(shape, dtype, buffer, offset, strides, order)
