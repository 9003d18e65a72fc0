"""numba functions as loop bodies and tasks: natively on a tested numba, and through Python on any
other.

This module is a `foreign.BodyCompiler`.
"""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import numba

from weavepy.compiler.syntax.newer import signature_of
from weavepy.interop import numba_sharing as sharing

# The releases that numba_trampoline and numba_twins, which use numba's internals, have been run on.
TESTED_RELEASES = {(0, minor) for minor in range(62, 69)}

Function = Callable[..., Any]

refuse_shared = sharing.refuse_shared_generators


def is_tested() -> bool:
    return tuple(numba.version_info[:2]) in TESTED_RELEASES


def is_native(function: Any) -> bool:
    return not function.targetoptions.get("forceobj")


def driver(body: Any, form: str | int, combine: object) -> Function | None:
    if not is_tested():
        return None
    from weavepy.interop.numba_trampoline import make_driver
    from weavepy.interop.numba_twins import twin_of

    twin = twin_of(body, form)
    if sharing.uses_work_queue(twin):
        return None
    return make_driver(_not_inlined(twin), form, combine)


def without_gil(body: Any) -> Function:
    """This needs only numba's public interface."""
    return _in_turn(body) if sharing.uses_work_queue(body) else _released(body)


def as_task(function: Any) -> Function:
    """Takes the lock of each random generator, and leaves the GIL to guard any container."""
    if inspect.isgeneratorfunction(function.py_func):
        return function  # type: ignore[no-any-return]
    if sharing.uses_work_queue(function):
        return _in_turn(function)
    released, signature = _released(function), signature_of(function.py_func)

    def call(*args: Any, **kwargs: Any) -> Any:
        if kwargs:
            bound = signature.bind(*args, **kwargs)
            bound.apply_defaults()
            args = (*bound.args, *bound.kwargs.values())
        if sharing.PLAIN_TYPES.issuperset(map(type, args)):
            return attempt(*args)
        values = list(sharing.members(args))
        with sharing.holding(filter(sharing.is_generator, values)):
            return (attempt if all(map(sharing.needs_no_gil, values)) else function)(*args)

    def attempt(*args: Any) -> Any:
        try:
            return released(*args)
        except numba.TypingError:
            if released is function:
                raise
        return function(*args)  # for the error of a direct call

    return call


def _released(function: Any) -> Function:
    if function.targetoptions.get("nogil"):
        return function  # type: ignore[no-any-return]
    callee = _not_inlined(function)
    return numba.njit(nogil=True)(lambda *args: callee(*args))  # type: ignore[no-any-return]


def _in_turn(function: Any) -> Function:
    """One call at a time. numba lets go of the GIL in each parallel region."""

    def call(*args: Any, **kwargs: Any) -> Any:
        with sharing.work_queue_lock():
            return function(*args, **kwargs)

    return call


def after_recompile(function: Any, callback: Callable[[], None]) -> None:
    """Code that calls a numba function keeps the machine code that it was compiled against, so it
    must be made again after `function.recompile()`."""
    original = type(function).recompile

    @functools.wraps(original)
    def recompile() -> None:
        try:
            original(function)
        finally:
            if is_tested():
                from weavepy.interop.numba_twins import forget_twins

                forget_twins(function)
            callback()

    function.recompile = recompile


def _not_inlined(body: Any) -> Any:
    """numba fails to inline a call with *args, but leaves alone a function that is an argument."""
    if body.targetoptions.get("inline", "never") == "never":
        return body
    apply: Any = numba.njit(lambda function, args: function(*args))
    wrapper: Any = numba.njit(lambda *args: apply(body, args))
    wrapper.__name__ = body.__name__
    return wrapper
