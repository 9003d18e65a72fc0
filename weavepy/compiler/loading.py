"""Imports the compiler's modules when they are first needed."""

import functools
import importlib
import threading
from typing import Any

from weavepy.runtime.forking import hold_across_fork

# Held while the compiler is imported or plans, never while users' code runs. A child of `fork`
# must not inherit a module that another thread has half imported.
compiler_lock = threading.RLock()
hold_across_fork(compiler_lock)


@functools.cache
def load(module: str) -> Any:
    with compiler_lock:
        return importlib.import_module(f"weavepy.{module}")
