"""Finds the program for a recipe and a call's sizes: on disk, or else from the planner."""

from __future__ import annotations

import functools
import marshal
import os
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np

from weavepy.compiler.call._entry import Executable, Plans
from weavepy.compiler.call.link import Encoded, aligned, load
from weavepy.compiler.call.recipes import Recipe, Strides
from weavepy.compiler.call.units import proven_unit
from weavepy.compiler.graph import Graph
from weavepy.compiler.llvm import disk_cache
from weavepy.compiler.llvm.jit import Kernel, compile_kernels, compiling_ahead, load_kernels
from weavepy.compiler.loading import OnDemand, exclusively
from weavepy.compiler.passes import is_on
from weavepy.compiler.symbolic import Scope
from weavepy.compiler.tuning import Tuning, current_tuning

# A program with more constants than this is not worth its room on disk.
MAX_STORED_LITERALS = 1 << 20
MAX_STORED_PLANS = 32  # of one recipe and one class of sizes
# A plan for one size alone is quicker by a tenth or so. Sizes get one once they have run for this
# many times what planning roughly takes.
PATIENCE = 10
_PLAN_NS, _PLAN_NS_PER_NODE = 20e6, 0.4e6

Traced = tuple[Graph, Strides]
# A process whose plans are all on disk never loads these.
_planner, _encoding = OnDemand("compiler.plan"), OnDemand("compiler.call.encoding")


def runner_for(name: str, graph: Graph, strides: Strides, scope: Scope) -> tuple[Any, int]:
    """What runs a trace, and the bytes of the constants that it holds."""
    recipe = Recipe(graph, strides, scope)
    planner = functools.partial(exclusively, _executable_for, name, recipe)
    if recipe.has_symbols:
        patience_ns = PATIENCE * (_PLAN_NS + _PLAN_NS_PER_NODE * recipe.node_count)
        return Plans(functools.partial(planner, None), patience_ns), 2 * recipe.literal_bytes
    return planner(None if scope.inputs else (graph, strides), b"", False), recipe.literal_bytes


def _executable_for(
    name: str, recipe: Recipe, traced: Traced | None, inputs: bytes, is_exact: bool
) -> Executable:
    """`traced` spares rebuilding a graph that has no symbols, and still knows its source lines."""
    tuning, key = tuning_for(recipe.may_multiply_bfloat16), None
    for key in _keys(recipe, inputs, is_exact, tuning):
        if (entry := disk_cache.read(key)) is None:
            break
        names, *parts = marshal.loads(entry)
        encoded = Encoded(*parts)
        if Plans.passes(encoded.formula, inputs):
            if (kernels := load_kernels(names)) is None:
                break
            return _load(name, recipe, encoded, kernels)
    encoded, kernels = _plan(name, recipe, inputs, is_exact, traced, tuning)
    if key is not None:
        disk_cache.write(key, marshal.dumps(([kernel.key for kernel in kernels], *encoded)))
    return _load(name, recipe, encoded, kernels)


def tuning_for(may_multiply_bfloat16: bool) -> Tuning:
    if not may_multiply_bfloat16:
        return current_tuning()
    return current_tuning(functools.partial(proven_unit, _compiler_version()))


def _load(name: str, recipe: Recipe, encoded: Encoded, kernels: list[Kernel]) -> Executable:
    literals = recipe.block = aligned(encoded.literals, recipe.block)
    return load(
        encoded, kernels, literals, name, recipe.parameter_count, recipe.dtypes, recipe.errors
    )


def _plan(
    name: str, recipe: Recipe, inputs: bytes, is_exact: bool, traced: Traced | None, tuning: Tuning
) -> tuple[Encoded, list[Kernel]]:
    with compiling_ahead(), Scope().entered() as scope:
        program = _planner.plan(*(traced or recipe.rebuild(scope, inputs, is_exact)), tuning)
        try:
            encoded, sources = _encoding.encode(program, recipe.parameter_count, scope)
        except OverflowError:
            raise MemoryError(f"the arrays of {name} are too large") from None
        return encoded, compile_kernels(sources) if sources else []


def _keys(recipe: Recipe, inputs: bytes, is_exact: bool, tuning: Tuning) -> Iterator[str]:
    """Those under which its plans may be, in the order in which they were made."""
    is_watched = is_on("WEAVEPY_DUMP") or is_on("WEAVEPY_VERIFY")
    if is_watched or recipe.literal_bytes > MAX_STORED_LITERALS:
        return
    parts = _compiler_version(), repr(tuning).encode(), *recipe.parts(inputs, is_exact)
    key = disk_cache.digest(b"".join(parts))
    for _ in range(MAX_STORED_PLANS):
        yield (key := disk_cache.digest(key.encode()))


@functools.cache
def _compiler_version() -> bytes:
    """By its files, so that an edit counts as well as a release."""
    found: list[object] = [sys.version, np.__version__]
    pending = [os.path.dirname(os.path.dirname(__file__))]
    while pending:
        for entry in sorted(os.scandir(pending.pop()), key=lambda entry: entry.name):
            if entry.name.endswith(".py"):
                found.append((entry.name, entry.stat().st_size, entry.stat().st_mtime_ns))
            elif entry.is_dir() and entry.name != "__pycache__":
                pending.append(entry.path)
    return repr(found).encode()
