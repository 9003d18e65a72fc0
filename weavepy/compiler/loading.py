"""Imports the compiler's modules when they are first needed."""

import functools
import gc
import importlib
import threading
from collections.abc import Callable
from typing import Any, TypeVar

from weavepy.runtime.forking import hold_across_fork

Result = TypeVar("Result")

# Held while the compiler is imported or plans, never while users' code runs. A child of `fork`
# must not inherit a module that another thread has half imported.
compiler_lock = threading.RLock()
hold_across_fork(compiler_lock)


def exclusively(function: Callable[..., Result], *args: Any) -> Result:
    """Calls `function` under `compiler_lock`, with the garbage collector paused.

    Importing and planning make many objects that last, and little garbage. Each collection that
    they set off would look at those again, and a full one at all of the program's own.
    """
    with compiler_lock:
        was_enabled = gc.isenabled()
        try:
            gc.disable()
            return function(*args)
        finally:
            if was_enabled:
                gc.enable()


@functools.cache
def load(module: str) -> Any:
    return exclusively(importlib.import_module, f"weavepy.{module}")


class OnDemand:
    """Stands for a module, and loads it when one of its names is first used."""

    def __init__(self, module: str) -> None:
        self._module = module

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):  # as `inspect` and `copy` ask of anything
            raise AttributeError(name)
        return getattr(load(self._module), name)
