"""Lowers the planner's thresholds, in whichever of its modules they are."""

import contextlib
import functools
import importlib
import pkgutil

import pytest

from weavepy.compiler.llvm.target import current_target

# With these, small arrays take the paths that are meant for large ones.
LOWERED = {
    "INLINE_PLACE_ELEMENTS": 1,
    "LARGE_ELEMENTS": 16,
    "MIN_GROUP_ELEMENTS": 1,
    "MIN_TILE_NS": 20,
    "TILE_GROWTH_NS": 2,
    "RUN_ELEMENTS": 16,
    "MAX_TOTALS": 128,
    "MIN_SPLIT_TERMS": 2,
    "ENOUGH_TILES": 2,
    "MIN_RUN_BYTES": 1,
    "TRANSPOSED_BYTES": 64,
    "EXTRA_PASS_COST": 1,
    "HUGE_ELEMENTS": 64,
    "PARTIAL_RATIO": 1,
    "MEMORY_BYTES": 1,
    "MANY_ROWS": 2,
    "WIDEN_REUSE": 2,
    "RECOMPUTE_COST": 3,
    "PRIVATE_SCATTER_TERMS": 8,
    "PRIVATE_SCATTER_RATIO": 1,
    "PATCH_BYTES": 4096,
    "MIN_STREAMED_RUN": 1,
    "current_target": lambda: current_target()._replace(l2_bytes=64, l3_bytes=256),
}


@functools.cache
def owners(name):
    """The planner's modules that define or import a name."""
    package = importlib.import_module("weavepy.compiler.plan")
    found = pkgutil.walk_packages(package.__path__, f"{package.__name__}.")
    modules = (importlib.import_module(module.name) for module in found)
    return [module for module in modules if hasattr(module, name)]


@contextlib.contextmanager
def lowered_thresholds():
    with pytest.MonkeyPatch.context() as patch:
        for name, value in LOWERED.items():
            for module in owners(name):
                patch.setattr(module, name, value)
        yield
