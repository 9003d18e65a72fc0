"""Stand-ins for NumPy and other libraries. The libraries themselves are never patched.

NumPy's protocols only reach calls that have a traced argument in the right position. Through these
stand-ins, tracing also sees `np.zeros(n)`, `np.asarray(t)`, `np.float32(t)` and their like. What
`trust` does not know to be pure gets a stand-in that refuses to be called.
"""

from __future__ import annotations

import operator
import re
import sys
import types
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from weavepy.compiler import dtypes, trace
from weavepy.compiler.capture import ABSENT, effects, kinds, objects, sites, trust
from weavepy.compiler.capture.binding import Binding, active_binder
from weavepy.compiler.capture.identity import StandIn, unwrap
from weavepy.compiler.capture.kinds import Place, Role
from weavepy.compiler.capture.trust import Name, Verdict
from weavepy.compiler.loading import OnDemand
from weavepy.compiler.trace.borrowing import with_globals
from weavepy.compiler.trace.origins import Form, observe
from weavepy.runtime import foreign

if TYPE_CHECKING:
    from weavepy.compiler.capture import reports
else:
    reports = OnDemand("compiler.capture.reports")  # It imports `logging`.

_ARRAY_FUNCTION = type(np.concatenate)
_READERS = (operator.attrgetter, operator.methodcaller)
# Other libraries may ask C whether a value is an int, and carry on in silence if it is not.
_TAKE_SYMBOLS = frozenset(
    {
        *("builtins", "collections", "contextlib", "copy", "dataclasses", "enum", "functools"),
        *("itertools", "logging", "math", "operator", "types", "typing", "warnings"),
        *("numpy", "scipy", "weavepy"),
    }
)


class Namespace(StandIn):
    """A module, or anything else of a library's, whose attributes get stand-ins in turn."""

    __slots__ = ()

    def __getattr__(self, name: str) -> Any:
        value = getattr(self._real, name)
        if not callable(value) and (state := _state_in(self._real, name, value)) is not value:
            return state
        return at_point_of_use(stand_in(value), sys._getframe(1))


def _state_in(module: Any, name: str, value: Any) -> Any:
    """For what a module holds that may change: it is guarded, or refused when it is used."""
    if not isinstance(module, types.ModuleType) or (binder := active_binder()) is None:
        return value
    if value is sys.modules:
        return _Modules(binder)
    own = Name(module.__name__, name)
    if module is sys and name.strip("_") in ("stdin", "stdout", "stderr"):
        is_allowed = effects.may_run() and "stdin" not in name
        return value if is_allowed or value is None else Refused(value, own)
    if isinstance(value, list | dict | set):
        if module is np or trust.judge(value, own) is Verdict.PURE:
            return value
        place = Place(binder.script.constant(module), module.__name__, Role.CAPTURED)
        return binder.bind_attribute(module, place, name)
    is_fixed = isinstance(value, tuple | types.ModuleType | types.SimpleNamespace)
    if is_fixed or name.startswith("__") or kinds.is_static(value) or kinds.is_service(value):
        return value
    return value if trust.judge(value) is Verdict.PURE else Refused(value, own)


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
            args = tuple(map(_for_numpy, args))
            kwargs = {name: _for_numpy(x) for name, x in kwargs.items()}
        return observe(self._form, self._real, args, kwargs, self._call(*args, **kwargs))


def _for_numpy(value: Any) -> Any:
    """The real thing, unless NumPy could then call what the stand-in is there to prevent."""
    return value if type(value) is Substitute and value._form is Form.FUSED else unwrap(value)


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

    def __mro_entries__(self, bases: object) -> tuple[type]:
        return (self._real,)


class Refused(StandIn):
    """An object that can only be passed on, such as `os.environ`."""

    __slots__ = ("_name",)

    def __init__(self, real: Any, name: Name) -> None:
        super().__init__(real)
        self._name = name

    def _refuse(self, /, *args: Any) -> NoReturn:
        raise trust.refusal(self._name)

    __getattr__ = __getitem__ = __setitem__ = __delitem__ = __contains__ = _refuse
    __iter__ = __next__ = __len__ = __enter__ = __exit__ = _refuse


def restricted(value: Any, name: Name | None = None) -> Any:
    """A library's callable itself, if it may run as it is. Otherwise a stand-in that sees to it."""
    if type(value) in _READERS:
        return Substitute(value, partial(_read_by_name, value))
    if value is _READERS[0] or value is _READERS[1]:
        return SubstituteType(value, lambda *args, **kwargs: restricted(value(*args, **kwargs)))
    name = name or trust.name_of(value)
    verdict, binder = trust.judge(value, name), active_binder()
    is_effect = verdict in (Verdict.REPORT, Verdict.EFFECT)
    if verdict is Verdict.PURE or (is_effect and effects.may_run()):
        return value
    if verdict is Verdict.REPORT and binder:
        return reports.held(binder, value)
    if verdict is Verdict.QUERY and binder:
        return Substitute(value, partial(objects.ask, binder, value, name.qualified))

    def call(*args: Any, **kwargs: Any) -> Any:
        if is_effect:
            effects.refuse(str(name))
        if verdict not in (Verdict.SEEDED, Verdict.DATED):
            raise trust.refusal(name)
        trust.require_fixed(name, verdict, args, kwargs)
        if is_numpy_callable(value):
            return trace.dispatch(value, *args, **kwargs)
        if not kinds.is_date_type(value) and (current := active_binder()):
            current.give_up_symbols()
        return value(*args, **kwargs)

    return (SubstituteType if isinstance(value, type) else Substitute)(value, call)


def _read_by_name(reader: Any, owner: Any) -> Any:
    """No probe sees what `attrgetter` and `methodcaller` read."""
    paths = re.findall(r"'([\w.]+)'", repr(reader))
    for path in paths if type(reader) is operator.attrgetter else paths[:1]:
        holder = owner
        for name in path.split("."):
            if not kinds.is_library(type(holder)) or kinds.module_of(type(holder)).startswith(
                "weavepy"
            ):
                break
            require_unscreened(holder, name)
            holder = getattr(holder, name)
    return reader(owner)


def require_unscreened(owner: Any, name: str) -> None:
    """For a read whose result nothing can replace."""
    if screened(owner, name, sys._getframe(1)) is not owner:
        raise trust.refusal(trust.name_of(getattr(owner, name)))


def screened(owner: Any, name: str, frame: types.FrameType) -> Any:
    """What to read an attribute from, in place of something that has no stand-in."""
    if isinstance(owner, types.ModuleType):
        if not kinds.is_library(owner) or (value := getattr(owner, name, ABSENT)) is ABSENT:
            return owner
        found = screened_value(value, frame) if callable(value) else _state_in(owner, name, value)
    elif (definer := trust.definer_of(owner, name)) is None:
        return owner
    else:
        member, is_own = vars(definer)[name], kinds.is_library(definer)
        own = trust.member_name(definer, name) if is_own or kinds.is_extension(definer) else None
        if trust.is_routine(member):
            if trust.judge(member, own or trust.name_of(getattr(owner, name))) is Verdict.PURE:
                return owner
        else:  # A property's value may be called too, as `frame.plot` is.
            is_unknown = own and is_own and trust.judge(member, own) is Verdict.UNKNOWN
            if not (is_unknown and sites.is_callee(frame.f_code, frame.f_lasti)):
                return owner
        found = restricted(value := getattr(owner, name), own)
    return owner if found is value else types.SimpleNamespace(**{name: found})


def screened_value(value: Any, frame: types.FrameType) -> Any:
    """For what a library's module holds."""
    is_dated_class = isinstance(value, type) and trust.judge(value) is Verdict.DATED
    if is_dated_class and not sites.is_callee(frame.f_code, frame.f_lasti):
        return value
    return restricted(value)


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
    if type(value) is np.ufunc:
        return Substitute(value, partial(trace.dispatch, value), Form.NUMPY)
    if callable(value) and (limited := restricted(value)) is not value:
        return limited
    if type(value) is _ARRAY_FUNCTION:
        return Substitute(value, partial(trace.dispatch, value), Form.NUMPY)
    if (value is operator.is_ or value is operator.is_not) and (binder := active_binder()):
        same = binder.identities.same
        return Substitute(value, lambda a, b: value(same(a, b), True))
    if not callable(value) and kinds.module_of(value).startswith("numpy.lib"):
        tricks = trace.INDEX_TRICKS.items()
        return next((traced for name, traced in tricks if value is getattr(np, name)), value)
    if kinds.is_static(value):
        return value
    is_type = isinstance(value, type)
    if kinds.is_date_type(value):  # Some of its methods read the clock.
        return SubstituteType(value, value)
    if is_type and (dtypes.is_supported_type(value) or value is np.longdouble):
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
