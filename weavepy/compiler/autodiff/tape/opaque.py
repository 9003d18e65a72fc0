"""Calls that the tape cannot see into. What they make of active values is poisoned.

An active value may be anywhere that the call can reach, so all of that is searched.
"""

from __future__ import annotations

import collections
import functools
import gc
import inspect
import io
import random
import threading
import types
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from weavepy.compiler.autodiff.tape import callees
from weavepy.compiler.autodiff.tape.cotangents import EXACT, INEXACT, root_of
from weavepy.compiler.autodiff.tape.formulas import Site
from weavepy.compiler.autodiff.tape.recording import Tape
from weavepy.compiler.call import Fused
from weavepy.compiler.capture import kinds, trust

CONTAINERS = (list, tuple, dict, set, frozenset, collections.deque, types.SimpleNamespace)
_EMPTY = EXACT | {type(None), type(...), range, types.CodeType}
_CACHED = type(functools.cache(len))
_CODE = (types.FunctionType, types.ModuleType, type)
# They hand back nothing that they were given.
_INERT = (Tape, Site, np.dtype, np.ufunc, random.Random, io.TextIOWrapper)
_COMPILED = ("_ArrayFunctionDispatcher", "cython_function_or_method")
# The search sees all that they hold.
_OPEN = (*CONTAINERS, *_CODE, Fused, slice, types.CellType, types.MethodType, type(len))


def reachable(
    values: Iterable[Any], into_classes: bool = False, with_ints: bool = False
) -> dict[int, Any]:
    """By id. Of the user's functions, it follows the closures and the globals that they name."""
    found: dict[int, Any] = {}
    pending, empty = list(values), _EMPTY - EXACT if with_ints else _EMPTY
    while pending:
        value = pending.pop()
        if type(value) in empty or id(value) in found or _is_inert(value, into_classes):
            continue
        found[id(value)] = value
        if type(value) not in INEXACT:
            pending += _parts(value)
    return found


def _is_inert(value: Any, into_classes: bool) -> bool:
    kind = type(value)
    if issubclass(kind, type | types.ModuleType):
        return not (into_classes and _is_own(value))
    if issubclass(kind, _INERT) or kind.__name__ in _COMPILED:
        return True
    module = str(kind.__module__)
    return module.startswith("numpy.random") or module.partition(".")[0] in callees.OBSERVERS


def _is_own(code: Any) -> bool:
    """Whether it is the user's, and not of an installed package, whose state would be endless."""
    if isinstance(code, types.FunctionType):
        path = code.__code__.co_filename
    else:
        path = vars(code).get("__file__") or ""
    return "-packages" not in path and callees.is_followed(code)


def _parts(value: Any) -> Iterable[Any]:
    kind = type(value)
    if issubclass(kind, np.ndarray):
        return value.ravel().tolist() if value.dtype.hasobject else ()
    if kind is types.BuiltinFunctionType:
        return (value.__self__,)
    if kind in (np.flatiter, np.void):
        return (value.base,)
    if kind is np.nditer:
        try:
            return value.operands  # type: ignore[no-any-return]
        except ValueError:  # It has been closed.
            return ()
    if kind is np.broadcast:
        return value.iters  # type: ignore[no-any-return]
    if kind is types.FunctionType:
        if not _is_own(value):
            return value.__closure__ or ()
        named = _globals(value.__code__, value.__globals__)
        return value.__closure__, value.__defaults__, value.__kwdefaults__, vars(value), *named
    if issubclass(kind, Fused) or kind is _CACHED:  # What a cache holds is no constant.
        return (value.__wrapped__,)
    if issubclass(kind, type | types.ModuleType):
        own = [x for name, x in vars(value).items() if not name.startswith("__") or callable(x)]
        return *own, *getattr(value, "__bases__", ())
    if kind in (types.FrameType, types.TracebackType):
        return ()
    return gc.get_referents(value)


def _globals(code: types.CodeType, namespace: dict[str, Any]) -> Iterator[Any]:
    yield from map(namespace.get, code.co_names)
    for inner in code.co_consts:
        if isinstance(inner, types.CodeType):
            yield from _globals(inner, namespace)


def is_callback(value: Any) -> bool:
    """Whether calling it runs Python of the user's."""
    if type(value) is not types.FunctionType and callable(value):
        value = type(value).__call__
    return type(value) is types.FunctionType and callees.is_followed(value)


def holds_active(tape: Tape, found: dict[int, Any]) -> bool:
    return any(key in tape.tainted or tape.slot_of(value) for key, value in found.items())


def call(
    tape: Tape,
    site: Site,
    function: Callable[..., Any],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    only_reads: bool | None = None,
) -> Any:
    if only_reads is None:
        judge = functools.partial(callees.only_reads, function, len(args), kwargs)
        kind: Any = type(function)
        is_hashable = kind.__hash__ is object.__hash__ or kind is types.MethodType
        key = getattr(function, "__func__", function), len(args), *kwargs
        is_lasting = is_hashable and not is_callback(function) and inspect.isroutine(key[0])
        only_reads = site.remembered(key, judge) if is_lasting else judge()
    given = function, *args, *kwargs.values()
    before = reachable(given, not only_reads)
    has_callbacks = any(map(is_callback, before.values()))
    if has_callbacks and only_reads:
        before = reachable(given, True)
    is_active, count = holds_active(tape, before), len(tape.notes)
    if is_active and getattr(function, "__func__", None) is threading.Thread.start:
        raise site.crossing("it starts a thread that can reach a differentiated value", False)
    arrays = [x for x in before.values() if isinstance(x, np.ndarray)]
    copies = [
        (x, x.copy())
        for x in (arrays if has_callbacks or not only_reads else ())
        if x.flags.writeable and not x.dtype.hasobject
        if is_active or id(root_of(x)) in tape.saved
    ]
    # A write of the values that were there already would not show, but changes their slopes.
    shows_writes = only_reads and (not has_callbacks or trust.judge(function) is trust.Verdict.PURE)
    result = None
    try:
        result = function(*args, **kwargs)
        return result
    finally:
        written = []
        for array, old in copies:
            is_changed = array.tobytes() != old.tobytes()
            if is_changed and id(root_of(array)) in tape.saved:
                tape.log(array, ..., old)
            written += [array] * (is_changed or not shows_writes)
        # A generator of the function's own may have run, and have read active values.
        if is_active or len(tape.notes) > count + len(copies) * (not is_active):
            # One that writes to no array may still put a new number into a container.
            after = reachable((result, *before.values()))
            _poison(tape, site, function, before, after, written, shows_writes)


def _poison(
    tape: Tape,
    site: Site,
    function: Any,
    before: dict[int, Any],
    after: dict[int, Any],
    written: list[Any],
    keeps_objects: bool,
) -> None:
    name = trust.name_of(function)
    is_numpy = name.module.startswith(("numpy", "scipy")) and "__" not in name.qualified
    may_trace = not is_numpy or callees.is_differentiable(function)
    site = next((tape.tainted[key][1] for key in before if key in tape.tainted), site)
    reason = f"{name} has no derivative here"
    # An iterator may hold its next number already, which it made in an earlier call.
    is_ahead = function is next and not tape.tainted.keys().isdisjoint(before)
    roots = {id(root_of(x)) for x in before.values() if isinstance(x, np.ndarray)}
    for array in written:
        if array.dtype.kind in "fcV":
            tape.poison(array, site, f"{name} may have written to an array", may_trace)
    for key, value in after.items():
        if isinstance(value, np.ndarray):
            if value.dtype.kind in "fcVSU" and id(root_of(value)) not in roots:
                tape.poison(value, site, reason, may_trace)
        elif isinstance(value, float | complex | np.inexact):
            if (is_ahead or key not in before) and key not in tape.active:
                tape.poison(value, site, reason, may_trace)
        elif isinstance(value, str | bytes):
            if key not in before and len(value) > 1:
                tape.tainted[key] = value, site
        elif isinstance(value, _OPEN) or (key in before and keeps_objects):
            continue
        elif kinds.is_library(value) or kinds.is_extension(type(value)):
            tape.tainted[key] = value, site
