"""Searches for the cheapest way to run a contraction: its orientation, patch and tiles."""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import lru_cache

from weavepy.compiler.kernels.patches import Form, Patch, patches_for
from weavepy.compiler.plan.blocks import ceil_div, round_up
from weavepy.compiler.plan.products.costs import LONGEST_CHUNK, Model, Tiling
from weavepy.compiler.plan.products.problem import Problem
from weavepy.compiler.program import Buffer, Storage

# The most chunks that are added one after another, unless partial results would take more memory
# than a temporary may.
_MOST_CHUNKS = 64
# Multiply-adds in one call, for blocks that are thin in all but their rows.
_LARGEST_BLOCK = 1 << 21
_LONGEST_SIDE = 2048
# How many of the patches that do best in large tiles are also tried in smaller ones.
_FINALISTS = 4
_ANYWHERE = Buffer(Storage.PARAMETER, 0)

_Sizes = tuple[int, ...]  # of a tile's batch, rows, columns and depth


def choose_tiling(problem: Problem) -> Tiling:
    """The tiling's `problem` is the one given, or its transpose.

    `tuning.cores` can make the tiles smaller, but never changes the order in which a sum is taken.
    """
    # Without their places, equal layouts share a choice.
    arrays = problem.a, problem.b, problem.out
    a, b, out = (x._replace(buffer=_ANYWHERE, offset=0, version=None) for x in arrays)
    transposed, tiling = _choose(problem._replace(a=a, b=b, out=out, epilogue=None))
    return tiling._replace(problem=problem.transposed() if transposed else problem)


@lru_cache(maxsize=256)
def _choose(problem: Problem) -> tuple[bool, Tiling]:
    models = Model(problem), Model(problem.transposed())
    starts = [
        (model, model.evaluate(patch, _largest_sizes(model, patch)))
        for model in models
        for patch in _likely_patches(model)
    ]
    starts.sort(key=lambda start: start[1].cycles)
    finalists = [(model, *_descend(model, start)) for model, start in starts[:_FINALISTS]]
    model, best, sizes = min(finalists, key=lambda finalist: finalist[1].score)
    return model.problem is not problem, _for_many_cores(model, best, sizes)


def _likely_patches(model: Model) -> Iterator[Patch]:
    """Those of each form with the least arithmetic."""
    chunks = ceil_div(model.depth, LONGEST_CHUNK)
    for form in filter(model.suits, Form):
        patches = patches_for(model.tuning.target, form)
        patches.sort(key=lambda patch: model.arithmetic(patch, model.problem.whole, chunks))
        yield from patches[: 3 if form is Form.OUTER else 1]


def _descend(model: Model, start: Tiling) -> tuple[Tiling, _Sizes]:
    """Halves the tiles for as long as that pays."""
    patch = start.patch
    best, best_sizes = current, sizes = start, _largest_sizes(model, patch)
    # One step uphill is allowed: an odd number of tiles can lie between two good choices.
    while current.cycles > model.tuning.parallel_cycles and current.score < 1.1 * best.score:
        options = [(model.evaluate(patch, x), x) for x in _halvings(model, patch, sizes)]
        if not options:
            break
        current, sizes = min(options, key=lambda option: option[0].score)
        if current.score < best.score:
            best, best_sizes = current, sizes
        if current.tiles > 4 * best.tiles:
            break
    return best, best_sizes


def _for_many_cores(model: Model, tiling: Tiling, sizes: _Sizes) -> Tiling:
    """Cuts the result further, so that every core has work. The depth stays cut as it is."""
    cores = model.tuning.cores

    def span(x: Tiling) -> float:
        return x.cycles / x.tiles * ceil_div(x.tiles, cores)

    def sums_alike(x: Tiling) -> bool:
        # Packing joins the lines of a dot product, which moves terms to other lanes.
        return x.patch.form is not Form.DOTS or x.packed == tiling.packed

    best = tiling
    while (
        cores > 2
        and tiling.tiles < 4 * cores
        and tiling.cycles > model.tuning.parallel_cycles * tiling.tiles
    ):
        halved = [x for x in _halvings(model, tiling.patch, sizes) if x[3] == sizes[3]]
        options = [(model.evaluate(tiling.patch, x, tiling.block), x) for x in halved]
        if not (options := [option for option in options if sums_alike(option[0])]):
            break
        tiling, sizes = min(options, key=lambda option: option[0].cycles)
        best = min(best, tiling, key=span)
    return best


def _largest_sizes(model: Model, patch: Patch) -> _Sizes:
    # A sweep adds to its sums in memory all the time, so it has nothing to gain from chunks.
    chunks = 1 if patch.form is Form.SWEEP else _MOST_CHUNKS
    splits = ceil_div(model.depth, chunks * model.longest_chunk(patch, 1))
    splits = max(min(splits, model.tuning.largest_temporary_bytes // model.out_bytes), 1)
    chunk = min(model.depth, LONGEST_CHUNK // 4)
    columns = min(model.room // 2 // (chunk * model.size), _LONGEST_SIDE)
    if patch.form is Form.SWEEP:
        columns = 2 * _LONGEST_SIDE
    elif patch.form is Form.LINES:
        columns = min(2 * model.room // (model.depth * model.size), 2 * _LONGEST_SIDE)
        columns = min(columns, _columns_within_an_item(model.problem))
    columns = min(model.columns, max(columns, model.patch_columns(patch)))
    rows = min(model.rows, max(_LONGEST_SIDE, _LARGEST_BLOCK // (columns * chunk)))
    item = rows * columns + (rows + columns) * min(model.depth, LONGEST_CHUNK)
    if patch.form is Form.LINES:  # Windows overlap.
        item = (rows + ceil_div(model.depth, 4)) * columns
    innermost = model.problem.whole.size(model.problem.batch[-1:])
    batch = max(min(innermost, model.room // 4 // (item * model.size)), 1)
    return batch, rows, columns, ceil_div(model.depth, splits)


def _columns_within_an_item(problem: Problem) -> int:
    """Those before the batch comes between, in the memory of `b`: one image's, if grouped."""
    strides = [abs(stride) for stride in problem.b.strides]
    between = min((strides[loop] for loop in problem.batch), default=0) or math.inf
    return problem.whole.size(loop for loop in problem.columns if strides[loop] < between)


def _halvings(model: Model, patch: Patch, sizes: _Sizes) -> Iterator[_Sizes]:
    least = (1, patch.rows, model.patch_columns(patch), 128)
    partial_bytes = 2 * ceil_div(model.depth, sizes[3]) * model.out_bytes
    # Partial sums that only make more tiles must stay small beside the operands.
    allowed = min(
        max((model.a_bytes + model.b_bytes) // 4, model.room), model.tuning.largest_temporary_bytes
    )
    for at, size in enumerate(sizes):
        if size > least[at] and (at < 3 or partial_bytes <= allowed):
            yield (*sizes[:at], round_up(ceil_div(size, 2), least[at]), *sizes[at + 1 :])
