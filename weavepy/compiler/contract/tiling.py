"""Searches for the cheapest way to run a contraction: its orientation, patch and tiles."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import lru_cache

from weavepy.compiler.contract.costs import (
    LARGEST_TEMPORARY,
    LONGEST_CHUNK,
    PARALLEL_CYCLES,
    Model,
    Tiling,
)
from weavepy.compiler.contract.geometry import box_of, ceil_div, round_up
from weavepy.compiler.contract.patches import Form, Patch, patches_for
from weavepy.compiler.contract.problem import Problem
from weavepy.compiler.llvm import Target
from weavepy.compiler.program import Buffer, Storage

# The most chunks that are added one after another, unless partial results would take more memory
# than LARGEST_TEMPORARY.
_MOST_CHUNKS = 64
# Multiply-adds in one call, for blocks that are thin in all but their rows.
_LARGEST_BLOCK = 1 << 21
_LONGEST_SIDE = 2048
# Stands for every buffer, so that equal layouts share a choice.
_NOWHERE = Buffer(Storage.PARAMETER, 0)

_Sizes = tuple[int, ...]  # of a tile's batch, rows, columns and depth


def choose_tiling(problem: Problem, target: Target) -> Tiling:
    """The tiling's `problem` is the one given, or its transpose."""
    a, b, out = (x._replace(buffer=_NOWHERE, offset=0) for x in (problem.a, problem.b, problem.out))
    transposed, tiling = _choose(problem._replace(a=a, b=b, out=out, extras=()), target)
    return tiling._replace(problem=problem.transposed() if transposed else problem)


@lru_cache(maxsize=256)
def _choose(problem: Problem, target: Target) -> tuple[bool, Tiling]:
    """Tries patches in order of their arithmetic, until that alone exceeds the best total."""
    models = Model(problem, target), Model(problem.transposed(), target)
    candidates = [(*likely, model) for model in models for likely in _likely_patches(model)]
    (_, patch, model), *others = sorted(candidates, key=lambda candidate: candidate[0])
    best = _descend(model, patch)
    for cycles, patch, model in others:
        if cycles < best.cycles:
            best = min(best, _descend(model, patch), key=lambda tiling: tiling.score)
    return best.problem is not problem, best


def _likely_patches(model: Model) -> Iterator[tuple[float, Patch]]:
    """Those of each form with the least arithmetic, and its cycles."""
    rows = box_of(model.problem.rows, model.rows)
    columns = box_of(model.problem.columns, model.columns)
    chunks = ceil_div(model.depth, LONGEST_CHUNK)
    for form in filter(model.suits, Form):
        patches = patches_for(model.target, form)
        costs = [(model.arithmetic(patch, rows, columns, chunks), patch) for patch in patches]
        yield from sorted(costs, key=lambda cost: cost[0])[: 3 if form is Form.OUTER else 1]


def _descend(model: Model, patch: Patch) -> Tiling:
    """Halves the tiles for as long as that pays."""
    sizes = _largest_sizes(model, patch)
    least = (1, patch.rows, model.patch_columns(patch), 128)
    best = current = model.evaluate(patch, sizes)
    # One step uphill is allowed: an odd number of tiles can lie between two good choices.
    while current.cycles > PARALLEL_CYCLES and current.score < 1.1 * best.score:
        options = [(model.evaluate(patch, x), x) for x in _halvings(model, sizes, least)]
        if not options:
            break
        current, sizes = min(options, key=lambda option: option[0].score)
        best = min(best, current, key=lambda tiling: tiling.score)
        if current.tiles > 4 * best.tiles:
            break
    return best


def _largest_sizes(model: Model, patch: Patch) -> _Sizes:
    # A sweep adds to its sums in memory all the time, so it has nothing to gain from chunks.
    chunks = 1 if patch.form is Form.SWEEP else _MOST_CHUNKS
    splits = ceil_div(model.depth, chunks * model.longest_chunk(patch, 1))
    splits = max(min(splits, LARGEST_TEMPORARY // model.out_bytes), 1)
    chunk = min(model.depth, LONGEST_CHUNK // 4)
    columns = min(model.room // 2 // (chunk * model.size), _LONGEST_SIDE)
    if patch.form is Form.SWEEP:
        columns = 2 * _LONGEST_SIDE
    elif patch.form is Form.LINES:
        columns = min(2 * model.room // (model.depth * model.size), 2 * _LONGEST_SIDE)
    columns = min(model.columns, max(columns, model.patch_columns(patch)))
    rows = min(model.rows, max(_LONGEST_SIDE, _LARGEST_BLOCK // (columns * chunk)))
    item = rows * columns + (rows + columns) * min(model.depth, LONGEST_CHUNK)
    innermost = model.problem.batch[-1].extent if model.problem.batch else 1
    batch = max(min(innermost, model.room // 4 // (item * model.size)), 1)
    return batch, rows, columns, ceil_div(model.depth, splits)


def _halvings(model: Model, sizes: _Sizes, least: Sequence[int]) -> Iterator[_Sizes]:
    partial_bytes = 2 * ceil_div(model.depth, sizes[3]) * model.out_bytes
    # Partial sums that only make more tiles must stay small beside the operands.
    allowed = min(max((model.a_bytes + model.b_bytes) // 4, model.room), LARGEST_TEMPORARY)
    for at, size in enumerate(sizes):
        if size > least[at] and (at < 3 or partial_bytes <= allowed):
            yield (*sizes[:at], round_up(ceil_div(size, 2), least[at]), *sizes[at + 1 :])
