"""Parallel loops, tasks and fused NumPy functions on one work-stealing pool."""

import importlib as _importlib
import typing as _typing

from weavepy import interop as _interop
from weavepy.runtime import (
    Event,
    Future,
    get_include,
    get_library_dir,
    get_num_threads,
    parallel_for,
    parallel_for_staged,
    parallel_reduce,
    profile,
    scope,
    set_num_threads,
    spawn,
    threads,
)
from weavepy.runtime import foreign as _foreign

__version__ = "0.2.0"

__all__ = [
    "Event",
    "Executor",
    "Future",
    "custom_vjp",
    "fuse",
    "get_include",
    "get_library_dir",
    "get_num_threads",
    "grad",
    "map_reduce",
    "nn",
    "openmp",
    "parallel_for",
    "parallel_for_staged",
    "parallel_reduce",
    "profile",
    "scope",
    "set_num_threads",
    "spawn",
    "stop_gradient",
    "tessellate",
    "tessellate_backward",
    "threads",
    "value_and_grad",
]

# Imported on first use, so that a program of loops and tasks never pays for the compiler.
# `map` is public too, but `import *` must leave the built-in one alone.
_LAZY = {
    "Executor": "weavepy.runtime.tasks.executors",
    "map": "weavepy.runtime.mapping",
    "fuse": "weavepy.compiler.call",
    "map_reduce": "weavepy.compiler.call",
    "tessellate": "weavepy.compiler.call",
    "tessellate_backward": "weavepy.compiler.call",
    "custom_vjp": "weavepy.compiler.autodiff",
    "grad": "weavepy.compiler.autodiff",
    "stop_gradient": "weavepy.compiler.autodiff",
    "value_and_grad": "weavepy.compiler.autodiff",
    "nn": "weavepy.nn",
    "openmp": "weavepy.openmp",
}

if _typing.TYPE_CHECKING:
    from weavepy import nn, openmp
    from weavepy.compiler.autodiff import custom_vjp, grad, stop_gradient, value_and_grad
    from weavepy.compiler.call import fuse, map_reduce, tessellate, tessellate_backward
    from weavepy.runtime.mapping import map as map
    from weavepy.runtime.tasks.executors import Executor
else:
    # Hidden from type checkers, which would then accept any misspelt name.
    def __getattr__(name: str) -> object:
        if name not in _LAZY:
            raise AttributeError(f"module 'weavepy' has no attribute {name!r}")
        module = _importlib.import_module(_LAZY[name])
        globals()[name] = module if _LAZY[name] == f"weavepy.{name}" else getattr(module, name)
        return globals()[name]


def __dir__() -> list[str]:
    return [*__all__, "map", *(name for name in globals() if name.startswith("__"))]


_interop.register(__version__)
_foreign.libraries[f"{__name__}.nn"] = _foreign.Library(traced=True)
# The benchmarks stand for users' code.
_foreign.libraries[f"{__name__}.bench"] = _foreign.Library(trusted=False)
