"""Searches for the cheapest way to run a contraction: its orientation, patch and tiles.

The search runs on this call's sizes, and its choice serves all those of the plan.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import lru_cache

from weavepy.compiler.kernels.patches import Form, Patch, patches_for
from weavepy.compiler.plan.blocks import ceil_div, round_up
from weavepy.compiler.plan.products.costs import Model, Tiling
from weavepy.compiler.plan.products.order import LONGEST_CHUNK, Order
from weavepy.compiler.plan.products.problem import Problem
from weavepy.compiler.program import Buffer, Storage
from weavepy.compiler.symbolic import hint, least, most, substituted, varies

# Multiply-adds in one call, for blocks that are thin in all but their rows.
_LARGEST_BLOCK = 1 << 21
_LONGEST_SIDE = 2048
# How many of the patches that do best in large tiles are also tried in smaller ones.
_FINALISTS = 4
# A loop that this call cuts into so few tiles has as many at smaller sizes too.
_FEW_TILES = 4
_ANYWHERE = Buffer(Storage.PARAMETER, 0)

_Sizes = tuple[int, ...]  # of a tile's batch, rows and columns


def choose_tiling(problem: Problem, order: Order) -> Tiling:
    """The tiling's `problem` is the one given, or its transpose."""
    is_transposed, found = _choose(plain_problem(problem), substituted(order, hint))
    problem, cut = problem.transposed() if is_transposed else problem, {}
    for loops, unit in zip(problem[:3], (1, found.patch.rows, _lanes_of(found)), strict=True):
        for loop in loops:
            extent, size = problem.whole.extents[loop], found.tile.sizes[loop]
            if size == hint(extent):
                size = extent
            elif varies(extent) and size > 1:
                tiles = most(ceil_div(extent, size), min(ceil_div(hint(extent), size), _FEW_TILES))
                size = least(round_up(ceil_div(extent, tiles), 1 if size % unit else unit), size)
            cut[loop] = size
    tile, block = order.blocks(problem, cut)
    scale = math.prod(tile.extents) / math.prod(found.tile.extents)
    tiles = tile.number(range(len(tile.extents)))
    own = found._replace(problem=problem, order=order, tile=tile, block=block, tiles=tiles)
    return own._replace(cycles=found.cycles * scale)


def plain_problem(problem: Problem) -> Problem:
    """With this call's sizes. Without their places, equal layouts share a choice."""
    a, b, out = (x._replace(buffer=_ANYWHERE, offset=0, version=None) for x in problem[4:7])
    a, b, out, whole = substituted((a, b, out, problem.whole), hint)
    return problem._replace(a=a, b=b, out=out, whole=whole, epilogue=None)


def _lanes_of(tiling: Tiling) -> int:
    is_dots, problem = tiling.patch.form is Form.DOTS, tiling.problem
    return tiling.patch.width if is_dots else problem.tuning.target.lanes(problem.out.dtype)


@lru_cache(maxsize=256)
def _choose(problem: Problem, order: Order) -> tuple[bool, Tiling]:
    models = Model(problem, order), Model(problem.transposed(), order)
    starts = [
        (model, model.evaluate(patch, _largest_sizes(model, patch)))
        for model in models
        for patch in _likely_patches(model)
    ]
    starts.sort(key=lambda start: start[1].cycles)
    # The last place goes to the other orientation if it has none: small tiles may suit it better.
    chosen, others = starts[: _FINALISTS - 1], starts[_FINALISTS - 1 :]
    chosen += sorted(others, key=lambda start: any(start[0] is model for model, _ in chosen))[:1]
    finalists = [(model, *_descend(model, start)) for model, start in chosen]
    model, best, sizes = min(finalists, key=lambda finalist: finalist[1].score)
    return model.problem is not problem, _for_many_cores(model, best, sizes)


def _likely_patches(model: Model) -> Iterator[Patch]:
    """Those of each form with the least arithmetic."""
    chunks = ceil_div(model.depth, math.prod(model.order.chunk))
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
    """Cuts the result further, so that every core has work."""
    cores = model.tuning.cores

    def span(x: Tiling) -> float:
        return x.cycles / x.tiles * ceil_div(x.tiles, cores)

    best = tiling
    while (
        cores > 2
        and tiling.tiles < 4 * cores
        and tiling.cycles > model.tuning.parallel_cycles * tiling.tiles
    ):
        patch = tiling.patch
        if not (options := [(model.evaluate(patch, x), x) for x in _halvings(model, patch, sizes)]):
            break
        tiling, sizes = min(options, key=lambda option: option[0].cycles)
        best = min(best, tiling, key=span)
    return best


def _largest_sizes(model: Model, patch: Patch) -> _Sizes:
    """A chunk of `b` that is read again takes a quarter of L2 at most."""
    chunk = math.prod(model.order.chunk)
    columns = min(model.room // 2 // (chunk * model.size), _LONGEST_SIDE)
    if patch.form is Form.SWEEP:
        columns = 2 * _LONGEST_SIDE
    elif patch.form is Form.LINES:
        columns = min(2 * model.room // (model.depth * model.size), 2 * _LONGEST_SIDE)
        columns = min(columns, _columns_within_an_item(model.problem))
    columns = min(model.columns, max(columns, model.patch_columns(patch)))
    rows = _LARGEST_BLOCK // (columns * min(chunk, LONGEST_CHUNK // 4))
    rows = min(model.rows, max(_LONGEST_SIDE, rows))
    item = rows * columns + (rows + columns) * min(model.depth, LONGEST_CHUNK)
    if patch.form is Form.LINES:  # Windows overlap.
        item = (rows + ceil_div(model.depth, 4)) * columns
    innermost = model.problem.whole.size(model.problem.batch[-1:])
    return max(min(innermost, model.room // 4 // (item * model.size)), 1), rows, columns


def _columns_within_an_item(problem: Problem) -> int:
    """Those before the batch comes between, in the memory of `b`: one image's, if grouped."""
    strides = [abs(stride) for stride in problem.b.strides]
    between = min((strides[loop] for loop in problem.batch), default=0) or math.inf
    return problem.whole.size(loop for loop in problem.columns if strides[loop] < between)


def _halvings(model: Model, patch: Patch, sizes: _Sizes) -> Iterator[_Sizes]:
    for at, (size, unit) in enumerate(zip(sizes, model.units(patch), strict=True)):
        if size > unit:
            yield (*sizes[:at], round_up(ceil_div(size, 2), unit), *sizes[at + 1 :])
