"""Parallel loops, tasks and fused NumPy functions on one work-stealing pool."""

import importlib
from typing import TYPE_CHECKING, Any

from weavepy.runtime import get_include, get_library_dir, get_num_threads, set_num_threads, threads

if TYPE_CHECKING:
    pass

__version__ = "0.1.0"

# Imported on first use, so that a program of loops and tasks never pays for the compiler.
_LAZY = {
    "fuse": "weavepy.compiler.call",
    "map_reduce": "weavepy.compiler.call",
    "tessellate": "weavepy.compiler.call",
    "tessellate_backward": "weavepy.compiler.call",
    "grad": "weavepy.compiler.autodiff",
    "value_and_grad": "weavepy.compiler.autodiff",
    "stop_gradient": "weavepy.compiler.autodiff",
    "custom_vjp": "weavepy.compiler.autodiff",
    "nn": "weavepy.nn",
    "openmp": "weavepy.openmp",
}
for _name in [
    "parallel_for",
    "parallel_reduce",
    "parallel_for_staged",
    "spawn",
    "scope",
    "Event",
    "Future",
    "profile",
]:
    _LAZY[_name] = "weavepy.runtime"


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module 'weavepy' has no attribute {name!r}")
    module = importlib.import_module(_LAZY[name])
    globals()[name] = module if module.__name__ == f"weavepy.{name}" else getattr(module, name)
    return globals()[name]
