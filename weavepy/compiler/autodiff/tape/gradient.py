"""A call of `grad(f)` that did not trace whole: by the tape, or if that cannot serve, unrolled."""

from __future__ import annotations

import ast
import collections
import functools
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from weavepy.compiler.autodiff.nesting import map_leaves
from weavepy.compiler.autodiff.request import READ_ONLY, Request
from weavepy.compiler.autodiff.tape import callees, opaque
from weavepy.compiler.autodiff.tape.calling import Caller
from weavepy.compiler.autodiff.tape.cotangents import ARRAYS, detached, root_of
from weavepy.compiler.autodiff.tape.formulas import Crossing, Site
from weavepy.compiler.autodiff.tape.running import member, rewritten
from weavepy.compiler.call import Fused, specialize, splitting
from weavepy.compiler.call.definition import Definition, isolated
from weavepy.compiler.call.keeping import keep
from weavepy.compiler.call.regions import reason_for
from weavepy.compiler.capture import arrays
from weavepy.compiler.loading import compiler_lock
from weavepy.compiler.trace import TraceError
from weavepy.compiler.trace.context import MAX_OPERATIONS
from weavepy.compiler.trace.errors import Splits

Args = tuple[Any, ...]
Kwargs = dict[str, Any]


def _users_function(function: Any) -> Any:
    """The one that a callable comes down to, if the tape can follow it."""
    if isinstance(function, Fused):
        return None if function._transform else _users_function(function.__wrapped__)
    if isinstance(function, functools.partial):
        return _users_function(function.func)
    if isinstance(function, types.MethodType):
        return _users_function(function.__func__)
    if type(function) is not types.FunctionType:
        function = member(type(function), "__call__")
    return function if rewritten(function) else None


def _is_foreign(value: Any) -> bool:
    return (
        type(value) not in ARRAYS and not isinstance(value, np.generic) and arrays.is_array(value)
    )


def serves(fused: Definition, args: Args, kwargs: Kwargs, cause: BaseException) -> bool:
    """Another library's arrays mean what NumPy's do in a trace alone."""
    function = fused.__wrapped__
    leaves: list[Any] = []
    map_leaves(lambda leaf, path: leaves.append(leaf), (args, kwargs))
    if isinstance(cause, Splits):  # The trace has not yet come to all that it would read.
        leaves += opaque.reachable([function, args, kwargs]).values()
    if any(map(_is_foreign, leaves)):
        return False
    if _users_function(function) is None:
        return False
    if not isinstance(function, Fused) or not function._strict:
        return True
    is_control = not isinstance(cause, TraceError) or cause.is_control
    return is_control and splitting.has_no_python(function, args, kwargs)


def explain(cause: BaseException) -> str:
    return (
        f"differentiated on a tape: {reason_for(cause)}\n"
        "Its statements run in order, and the derivative of each expression is one fused function."
    )


def prepare(
    request: Request,
    fused: Definition,
    args: Args,
    kwargs: Kwargs,
    cause: BaseException,
    whole: Callable[[bool], tuple[Callable[..., Any], object]],
) -> Callable[..., Any]:
    """What makes this call. If the tape serves, it makes later ones of its kind too."""
    function = fused.__wrapped__
    code = _users_function(function).__code__
    line = code.co_firstlineno
    site = Site(code, ast.Pass(lineno=line, col_offset=0, end_lineno=line, end_col_offset=0))
    delivers = not fused._signature.declares_out

    def run(caller: Caller, args: Args, kwargs: Kwargs) -> Any:
        kwargs = dict(kwargs)
        out = kwargs.pop("out", None) if delivers else None
        result = _differentiate(request, caller, site, function, args, kwargs)
        caller.redo()
        return result if out is None else splitting.delivery()(result, out=out)

    def call(*args: Any, **kwargs: Any) -> Any:
        caller = Caller(is_trial=False)
        try:
            return run(caller, args, kwargs)
        finally:
            caller.redo()
            caller.close()

    def trial(*args: Any, **kwargs: Any) -> Any:
        caller = Caller(is_trial=True)
        restore = _checkpoint(caller, (function, args, kwargs))
        try:
            result = run(caller, args, kwargs)
        except Crossing as crossing:
            if not crossing.may_trace or caller.length > MAX_OPERATIONS:
                raise
            caller.rewind()
            restore()
            try:
                attempt, _ = isolated(whole, False)
            except TraceError:
                raise crossing from None
            return attempt(*args, **kwargs)
        finally:
            caller.redo()
            caller.close()
        with compiler_lock:
            keep(fused, version, 0)
        return result

    assert fused._history is not None
    fused._history.abandoned += isinstance(cause, Splits)
    forwarding = cause.forwarding if isinstance(cause, Splits) else None
    if forwarding and fused._history.abandoned <= splitting.MOST_ABANDONED:
        version = forwarding(call)
    else:
        version = specialize.forwarding(specialize.outlined(args, kwargs))(call)
    return trial


def _checkpoint(caller: Caller, given: Any) -> Callable[[], None]:
    """Has writes to the arrays in reach logged, and gives what restores containers and objects."""
    found = list(opaque.reachable([given]).values())
    caller.saved.update(id(root_of(x)) for x in found if isinstance(x, np.ndarray))
    objects = [x for x in found if callees.is_followed(x) or type(x) is types.SimpleNamespace]
    holders = [x for x in found if isinstance(x, list | dict | set | collections.deque)]
    holders += [vars(x) for x in objects if type(getattr(x, "__dict__", None)) is dict]
    copies = [(x, dict(x) if isinstance(x, dict) else list(x)) for x in holders]
    slots = [
        (x, member_, member_.__get__(x))
        for x in objects
        for base in type(x).__mro__
        if "__slots__" in vars(base)
        for name, member_ in vars(base).items()
        if isinstance(member_, types.MemberDescriptorType) and hasattr(x, name)
    ]

    def restore() -> None:
        for holder, items in copies:
            holder.clear()
            (holder.update if isinstance(holder, dict | set) else holder.extend)(items)
        for owner, descriptor, value in slots:
            descriptor.__set__(owner, value)
        found.clear()

    return restore


def _differentiate(
    request: Request, caller: Caller, site: Site, function: Any, args: Args, kwargs: Kwargs
) -> Any:
    sources: dict[int, Any] = {}

    def as_source(leaf: Any, path: str) -> Any:
        if leaf is None:
            return None
        request.check_argument(leaf, path, np.asarray)
        leaf = detached(leaf)
        if isinstance(leaf, np.ndarray):
            leaf.flags.writeable = False
        sources[id(leaf)] = caller.activate(leaf)
        return leaf

    def gradient_of(source: Any, path: str) -> Any:
        if source is None:
            return None
        g = sources[id(source)].g
        if isinstance(source, np.ndarray):
            source.flags.writeable = True
            return np.zeros_like(source) if g is None else np.add(g, 0, out=g)
        return type(source)(0 if g is None else g + 0)

    positions = request.checked_positions(len(args))
    chosen = {at: map_leaves(as_source, args[at], f"argument {at}") for at in positions}
    own = {at: map_leaves(lambda leaf, path: leaf, tree) for at, tree in chosen.items()}
    try:
        result = caller.call(site, function, *(own.get(*x) for x in enumerate(args)), **kwargs)
    except ValueError as error:
        if "read-only" in str(error):
            error.add_note(f"If this is a differentiated argument, that is because {READ_ONLY}.")
        raise
    value = request.value_in(result)
    if type(value) is int:  # as from `max(0, 1 - x)`, or a sum of no terms, on this path alone
        value = 0.0
    one = request.check_value(value, np.asarray).dtype.type(1)
    if slot := caller.slot_of(value):
        slot.add(value, one)
    caller.stop()
    caller.sweep()
    return request.answer(result, [map_leaves(gradient_of, tree) for tree in chosen.values()])
