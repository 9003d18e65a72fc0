"""The built-in functions that inspect a value or reach outside, as traced code must have them."""

from __future__ import annotations

import abc
import builtins
import functools
import sys
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from weavepy.compiler import dtypes, trace
from weavepy.compiler.capture import ABSENT, effects, library, objects, trust
from weavepy.compiler.capture.binding import active_binder
from weavepy.compiler.capture.containers import LIST, NumberList
from weavepy.compiler.capture.identity import StandIn, unwrap
from weavepy.compiler.capture.kinds import is_library, is_service
from weavepy.compiler.graph.computed import Computed
from weavepy.compiler.symbolic import Symbol
from weavepy.compiler.trace.errors import user_frame
from weavepy.compiler.trace.origins import Form, Use, origins

_STAND_INS = (trace.Traced, StandIn, objects.ObjectProxy, Symbol, Computed)


def _specimen(value: Any) -> Any:
    """For a traced array or number, a real one of its type. Anything else is its own."""
    if type(value) is NumberList:
        return []
    if not issubclass(type(value), trace.Traced | Symbol | Computed):
        return value
    binder = active_binder()
    if binder and (known := trace.current_trace().origins) and known.of(value) is LIST:
        return []
    if binder and issubclass(type(real := binder.identities.real(value)), np.ndarray):
        return real  # It may be of a subclass.
    if dtypes.is_scalar_type(kind := value.__class__):
        return kind(0)
    return np.empty((0, 0)) if kind is np.ndarray else kind()


def _note_if_foreign(value: Any, test: Callable[[Any, Any], bool], operand: Any) -> None:
    """After the answer no. A tensor or a Series is an array here, but might have answered yes."""
    binder = active_binder() if type(value) is trace.Tracer else None
    if binder and trace.current_trace().origins and origins().of(value):
        real = binder.identities.real(value)
        if real is not value and test(real, operand) and (frame := user_frame()):
            Use(Form.PYTHON, test.__name__, test, (), {}, False, frame).differs(
                f"`{test.__name__}` is true here for a {type(real).__name__}",
                "it answers for an array",
                "Make the test outside, and pass the answer in",
            )


def require_attribute(value: Any, name: str) -> None:
    """A traced number has the attributes of an array, but code that tries them must not see so."""
    if (specimen := _specimen(value)) is not value and name not in dir(specimen):
        raise AttributeError(f"{type(specimen).__name__!r} object has no attribute {name!r}")


def require_same_match(value: Any, kind: Any) -> None:
    """`case kind():` asks the stand-in itself. Where that misleads, a number becomes static."""
    is_traced = _specimen(value) is not value
    if is_traced and isinstance(kind, type) and isinstance(value, kind) != _isinstance(value, kind):
        what = f"The pattern `{kind.__name__}()` for this value"
        if type(value) is trace.Tracer and value.scalar:
            trace.concrete(value.node, what, "Use isinstance.")
        raise trace.unsupported(what, "Use isinstance.")


def to_read_from(owner: Any, name: str, frame: types.FrameType) -> Any:
    """Before an attribute is read. The owner, or what gives a stand-in for that attribute."""
    if (binder := active_binder()) is None:
        return owner
    binder.frozen.before_reading(owner, name)
    if issubclass(type(owner), _STAND_INS):
        return owner
    if name in effects.MUTATORS and not issubclass(type(owner), type | types.ModuleType):
        definer = trust.definer_of(owner, name)
        if definer is not None and is_library(definer):
            binder.frozen.real_objects.before_changing(owner)
    return library.screened(owner, name, frame)


def before_super(name: str, pair: tuple[type, Any]) -> None:
    """From Python 3.12 on, `super().name` is one instruction."""
    if active_binder() and not issubclass(type(pair[1]), _STAND_INS):
        library.require_unscreened(super(*pair), name)


def before_assigning(name: str, owner: Any) -> None:
    """Or deleting an attribute."""
    if (binder := active_binder()) is None or issubclass(type(owner), objects.ObjectProxy):
        return
    is_shared = issubclass(type(owner), type | types.ModuleType) and is_library(owner)
    if is_shared or issubclass(type(owner), StandIn):
        effects.refuse(f"Assigning to a library's attribute `{name}`")
    if not (effects.may_run() or issubclass(type(owner), _STAND_INS)):
        binder.frozen.real_objects.before_changing(owner, f".{name}")
        if is_service(owner):
            effects.refuse(f"Assigning to a library's attribute `{name}`")


def _assigning(function: Callable[..., None], owner: Any, name: str, /, *value: Any) -> None:
    before_assigning(name, owner)
    function(owner, name, *value)


def _restricted(name: str, /, *args: Any, **kwargs: Any) -> Any:
    function = getattr(builtins, name)  # A notebook has its own `input`.
    if active_binder():
        function = library.restricted(function, trust.Name("builtins", name))
    return function(*args, **kwargs)


def _getattr(value: Any, name: str, /, *default: Any) -> Any:
    if isinstance(name, str) and (binder := active_binder()):
        binder.frozen.note_name(name)
        value = to_read_from(value, name, sys._getframe(2))
    specimen = _specimen(value)
    if default and specimen is not value and name not in dir(specimen):
        return getattr(specimen, name, *default)
    if specimen is not value and name in getattr(specimen, "__dict__", ()):
        raise trace.unsupported(f"The attribute `{name}` of an array", "Pass it in by itself.")
    return getattr(value, name, *default)


def _hasattr(value: Any, name: str, /) -> bool:
    if (specimen := _specimen(value)) is not value:
        if not (has := name in dir(specimen)):
            _note_if_foreign(value, hasattr, name)
        return has
    return _getattr(value, name, ABSENT) is not ABSENT


def _isinstance(value: Any, kinds: Any, /) -> bool:
    if not (answer := _is_instance(value, kinds)):
        _note_if_foreign(value, isinstance, kinds)
    return answer


def _is_instance(value: Any, kinds: Any) -> bool:
    if type(kinds) is tuple:
        return any(_is_instance(value, kind) for kind in kinds)
    is_proxy = issubclass(type(value), objects.ObjectProxy)
    if is_proxy and getattr(kinds, "_is_protocol", False):
        # From Python 3.12 on, a protocol looks for its members without asking the object.
        members = getattr(kinds, "__protocol_attrs__", None)
        return isinstance(value, kinds) or bool(
            members and all(_hasattr(value, x) for x in members)
        )
    is_users_abc = type(kinds) is abc.ABCMeta and not is_library(kinds)
    if is_users_abc and is_proxy and not isinstance(value, kinds) and (binder := active_binder()):
        objects.ask(binder, issubclass, "issubclass", value.__class__, kinds)  # It may register it.
    return isinstance(unwrap(_specimen(value)), unwrap(kinds))


def _issubclass(kind: Any, kinds: Any, /) -> bool:
    return issubclass(unwrap(kind), kinds)


def _vars(*owner: Any) -> Any:
    if owner and (binder := active_binder()):
        binder.frozen.before_reading(owner[0], "__dict__")
    return vars(*owner) if owner else sys._getframe(2).f_locals


def _open(file: Any, mode: str = "r", *args: Any, **kwargs: Any) -> Any:
    if active_binder() and ("r" in mode or "+" in mode or not effects.may_run()):
        raise trust.refusal("open")
    return open(file, mode, *args, **kwargs)


def _id(value: Any, /) -> int:
    binder = active_binder()
    return binder.identities.number(value) if binder else id(value)


class _TypeOf(type):
    """The metaclass of what stands for `type`, which must itself be a class."""

    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        if len(args) != 1:
            name, bases, members = args
            module = sys._getframe(1).f_globals.get("__name__")
            return type(name, bases, {"__module__": module, **members}, **kwargs)
        kind = type(_specimen(args[0]))
        if issubclass(kind, objects.ObjectProxy) and (binder := active_binder()):
            return binder.bind_constant(args[0].__class__, kind.__name__)
        return args[0].__class__ if str(kind.__module__).startswith("weavepy.") else kind

    def __instancecheck__(cls, value: Any) -> bool:
        return isinstance(value, type)

    def __eq__(cls, other: object) -> bool:
        return other is cls or other is type

    def __hash__(cls) -> int:
        return hash(type)


# By name, what traced code finds in place of the built-in functions.
SUBSTITUTES = {
    "type": _TypeOf("type", (type,), {}),
    "getattr": library.Substitute(getattr, _getattr),
    "hasattr": library.Substitute(hasattr, _hasattr),
    "isinstance": library.Substitute(isinstance, _isinstance),
    "issubclass": library.Substitute(issubclass, _issubclass),
    "open": library.Substitute(open, _open),
    "vars": library.Substitute(vars, _vars),
    "id": library.Substitute(id, _id),
    "setattr": library.Substitute(setattr, functools.partial(_assigning, setattr)),
    "delattr": library.Substitute(delattr, functools.partial(_assigning, delattr)),
    **{
        name: library.Substitute(getattr(builtins, name), functools.partial(_restricted, name))
        for name in ("print", "input", "breakpoint")
    },
}
