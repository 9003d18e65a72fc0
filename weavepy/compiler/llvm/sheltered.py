"""Keeps Ctrl-C out of llvmlite, where it can free an object twice or leave a lock held.

Python raises KeyboardInterrupt in the main thread alone, so that one hands the work to another.
"""

from __future__ import annotations

import _thread
import atexit
import functools
import threading
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

from weavepy.runtime.forking import hold_across_fork, loaded_lock

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")

# Held by whichever thread is inside a sheltered function.
_lock = threading.RLock()
hold_across_fork(_lock)


def sheltered(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """One such function runs at a time, and to its end even if its caller is interrupted."""

    @functools.wraps(function)
    def call(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        def locked() -> Result:
            with _lock:
                return function(*args, **kwargs)

        is_main = threading.get_ident() == threading.main_thread().ident
        return _in_new_thread(locked) if is_main and not _holds_llvmlite() else locked()

    return call


def _holds_llvmlite() -> bool:
    """As after Ctrl-C in numba. No other thread could then do the work."""
    locks: list[Any] = loaded_lock("llvmlite.binding.ffi", "lib", "_lock", "_lock")
    return any(lock._is_owned() for lock in locks)


def _in_new_thread(function: Callable[[], Result]) -> Result:
    """With bare locks and threads, since those of `threading` are not safe from Ctrl-C either."""
    results: list[Result] = []
    errors: list[BaseException] = []
    finished = _thread.allocate_lock()
    finished.acquire()

    def run() -> None:
        try:
            results.append(function())
        except BaseException as error:
            errors.append(error)
        finally:
            finished.release()

    try:
        _thread.start_new_thread(run, ())
    except RuntimeError:  # The process may have no more threads, or is shutting down.
        return function()
    finished.acquire()
    if errors:
        raise errors.pop()
    return results[0]


@atexit.register
def _wait() -> None:
    """LLVM's destructors must not run beneath a compilation that was left to finish."""
    with _lock:
        pass
