"""numba functions as loop bodies: natively on a tested numba, and through Python on any other.

This module is a `foreign.BodyCompiler`.
"""

import functools
from collections.abc import Callable
from typing import Any

import numba

# The releases that numba_trampoline, which uses numba's internals, has been run on.
TESTED_RELEASES = {(0, minor) for minor in range(62, 69)}

Function = Callable[..., Any]


def is_tested() -> bool:
    return tuple(numba.version_info[:2]) in TESTED_RELEASES


def is_native(function: Any) -> bool:
    return not function.targetoptions.get("forceobj")


def driver(body: Any, form: str | int, combine: object) -> Function | None:
    if not is_tested():
        return None
    from weavepy.interop.numba_trampoline import make_driver

    return make_driver(_not_inlined(body), form, combine)


def without_gil(body: Any) -> Function:
    """This needs only numba's public interface."""
    if body.targetoptions.get("nogil"):
        return body  # type: ignore[no-any-return]
    callee = _not_inlined(body)
    return numba.njit(nogil=True)(lambda *args: callee(*args))  # type: ignore[no-any-return]


def after_recompile(function: Any, callback: Callable[[], None]) -> None:
    """Code that calls a numba function keeps the machine code that it was compiled against, so it
    must be made again after `function.recompile()`."""
    original = type(function).recompile

    @functools.wraps(original)
    def recompile() -> None:
        try:
            original(function)
        finally:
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
