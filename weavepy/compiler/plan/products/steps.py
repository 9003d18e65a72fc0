"""Turns a product into passes: in tiles of its own, or on the rows of a group's tiles."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from weavepy.compiler.kernels.body import LOAD, Instruction
from weavepy.compiler.kernels.spec import Effect, Result
from weavepy.compiler.plan.memory import LiteralPool
from weavepy.compiler.plan.nest import Nest, Operand, Product
from weavepy.compiler.plan.products.calls import Tile, layout_of_b
from weavepy.compiler.plan.products.copies import copy_nest, is_transposition
from weavepy.compiler.plan.products.costs import Model, Packing, Tiling
from weavepy.compiler.plan.products.geometry import (
    Group,
    Partition,
    Span,
    address,
    dense_array,
    extent_of,
    footprint,
    partition_of,
    run_stride,
    whole,
)
from weavepy.compiler.plan.products.problem import describe_problem
from weavepy.compiler.plan.products.search import choose_tiling
from weavepy.compiler.plan.tiling import ceil_div, duration_ns
from weavepy.compiler.plan.tuning import Tuning
from weavepy.compiler.plan.vectorise import along_last_loop
from weavepy.compiler.program import Call, MemoryUse, Stage, Step, Storage, Word


class ProductPlan:
    """For non-empty float32 or float64 operands."""

    def __init__(self, product: Product, literals: LiteralPool, tuning: Tuning) -> None:
        self._product, self._literals, self._tuning = product, literals, tuning
        self._problem = describe_problem(product)

    # In tiles of its own

    def alone(self) -> list[Nest | Step]:
        tiling = choose_tiling(self._problem, self._tuning)
        problem, grid = tiling.problem, list[int]()
        # Threads start on runs of tiles. With rows first, they share few cache lines of the result.
        spans = [x.spread(grid) for x in (tiling.split, tiling.batch, tiling.rows, tiling.columns)]
        tile = Tile(tiling, self._tuning, self._literals, grid, *spans)
        packs, a, b = _packed_once(tiling, self._tuning)
        chunks, parts = len(tile.chunks()), tiling.split.number
        tile_ns = tiling.cycles / tiling.tiles / self._tuning.cycles_per_ns
        per_step = math.ceil(chunks / math.ceil(tile_ns / self._tuning.longest_tile_ns))
        sums, part_stride = problem.out, 0
        if parts > 1 or (tiling.staged and per_step < chunks):
            outer = whole(problem.batch + problem.rows)
            sums = dense_array(Storage.TEMPORARY, problem.out, outer, whole(problem.columns), parts)
            part_stride = sums.buffer.nbytes // parts if sums.buffer and parts > 1 else 0
        elif tiling.staged:
            sums = tile.scratch(tile.rows, tile.columns)
        # The epilogue need not be symmetric, so it has to wait for the other triangle.
        epilogue = None if problem.symmetric or parts > 1 else problem.epilogue
        steps = [
            Step(
                tuple(grid),
                tile.products(a, b, sums, slice(first, first + per_step), part_stride),
                tile_ns * per_step / chunks,
                _description(tiling, epilogue),
            )
            for first in range(0, chunks, per_step)
        ]
        if parts == 1:
            steps[-1].calls += tile.finish(sums, problem.out, epilogue)
            steps[-1].tile_ns += self._epilogue_ns / tiling.tiles if epilogue else 0
        steps[-1].stages = self._stages(parts == 1, epilogue is not None)
        passes: list[Nest | Step] = [*packs, *(_in_memory_order(step, tile) for step in steps)]
        if parts > 1:
            passes += _sum_of_parts(tile, sums, parts, part_stride)
        if problem.symmetric:
            passes.append(_mirror(tile))
        if self._product.epilogue and not epilogue:
            passes.append(self._product.epilogue)
        return [replace(each, lines=self._product.lines) for each in passes]

    def _stages(self, writes: bool, has_epilogue: bool) -> tuple[Stage, ...]:
        _, left, right, out, epilogue, _ = self._product
        accesses = [MemoryUse(left, 0, False), MemoryUse(right, 0, False), MemoryUse(out, 0, True)]
        stages = [Stage(tuple(accesses[: 2 + writes]))]
        return (*stages, epilogue.stage()) if epilogue and has_epilogue else tuple(stages)

    @cached_property
    def _epilogue_ns(self) -> float:
        epilogue = self._product.epilogue
        return (
            duration_ns(along_last_loop(epilogue.with_loops([range(len(epilogue.extents))])))
            if epilogue
            else 0
        )

    # On the rows of a group

    @cached_property
    def _own(self) -> Tiling:
        """Groups decide the order of sums, so the number of cores must not come into them."""
        return choose_tiling(self._problem, self._tuning._replace(cores=1))

    @cached_property
    def _shares_rows(self) -> bool:
        """Whether the group cuts the rows of `_own`, rather than its columns."""
        problem = self._own.problem
        rows, columns = (
            max((abs(problem.out.strides[x.name]) for x in side), default=0)
            for side in problem[1:3]
        )
        return rows > columns

    @cached_property
    def _cut_axes(self) -> Group:
        problem = self._own.problem
        return problem.batch + (problem.rows if self._shares_rows else problem.columns)

    @cached_property
    def duration_ns(self) -> float:
        return self._own.cycles / self._tuning.cycles_per_ns + self._epilogue_ns

    def as_nest(self) -> Nest | None:
        """What it touches, with the rows as the first loop. None if no group is worth joining."""
        if not any(
            array.buffer.storage is Storage.TEMPORARY
            and array.buffer.nbytes >= self._tuning.shared_product_bytes
            for array in self._product[1:4]
        ):
            return None
        problem, cut = self._own.problem, self._cut_axes
        if self._own.split.number > 1 or problem.symmetric or cut == problem.batch:
            return None
        others = (problem.columns if self._shares_rows else problem.rows) + problem.depth

        def by_rows(operand: Operand) -> Operand:
            stride = run_stride(whole(cut), operand)
            picked = [(operand.strides[x.name], x.extent) for x in cut if stride is None]
            strides = (stride or 0, *(operand.strides[x.name] for x in others))
            return operand._replace(strides=strides, indexed=(*operand.indexed, *picked))

        rest = problem.epilogue.operands[1:] if problem.epilogue else (problem.out,)
        *read, out = map(by_rows, (problem.a, problem.b, *rest))
        extents = (extent_of(cut), *(axis.extent for axis in others))
        serial = (False, *(axis in problem.depth for axis in others))
        nest = Nest(self._tuning, extents, serial, (), tuple(read), kind=Effect.REDUCE)
        nest = replace(nest, lines=self._product.lines)
        return nest.writing(Result(Effect.REDUCE, 0, 0, "add"), out)

    @property
    def row_runs(self) -> list[int]:
        return [extent_of(self._cut_axes[first:]) for first in range(len(self._cut_axes))]

    def rows_near(self, wanted: int) -> int:
        """A tile stays within one matrix of the batch, and else takes whole patches."""
        *outer, inner = (axis.extent for axis in self._cut_axes)
        if outer:
            return next(n for n in range(min(wanted, inner), 0, -1) if inner % n == 0)
        unit = self._own.patch.rows if self._shares_rows else 1
        return wanted // unit * unit or wanted

    def extra_ns(self, rows: int) -> float:
        tiling = self._by_rows(rows)
        is_brief = (
            tiling.cycles * rows / extent_of(self._cut_axes) / self._tuning.cycles_per_ns
            < self._tuning.longest_tile_ns
        )
        return (
            (tiling.cycles - self._own.cycles) / self._tuning.cycles_per_ns
            if is_brief
            else math.inf
        )

    def _by_rows(self, rows: int) -> Tiling:
        own, problem = self._own, self._own.problem
        side = self._cut_axes[len(problem.batch) :]
        cut = Partition(side, len(side) - 1, rows)
        partitions = (cut, own.columns) if self._shares_rows else (own.rows, cut)
        packed_once = (not self._shares_rows, self._shares_rows)
        batch = partition_of(problem.batch, 1)
        return Model(problem, self._tuning).price(
            own.patch, batch, *partitions, own.split, own.chunk, packed_once
        )

    def in_rows(self, nest: Nest, rows: int) -> tuple[list[Nest], Step]:
        tiling, grid = self._by_rows(rows), list[int]()
        problem = tiling.problem
        others = (problem.columns if self._shares_rows else problem.rows) + problem.depth
        rest = problem.epilogue.operands[1:] if problem.epilogue else (problem.out,)

        def moved(old: Operand, new: Operand) -> Operand:
            strides = dict(zip((axis.name for axis in others), new.strides[1:], strict=True))
            by_name = tuple(strides.get(name, own) for name, own in enumerate(old.strides))
            return old._replace(buffer=new.buffer, offset=new.offset, strides=by_name)

        a, b, *extras, out = map(moved, (problem.a, problem.b, *rest), nest.operands)
        epilogue = problem.epilogue and replace(problem.epilogue, operands=(out, *extras, out))
        tiling = tiling._replace(problem=problem._replace(a=a, b=b, out=out))
        packs, a, b = _packed_once(tiling, self._tuning)
        cut, other = (tiling.rows, tiling.columns)[:: 1 if self._shares_rows else -1]
        batch, own = tiling.batch.spread(grid), cut.spread(grid)
        calls: list[Call] = []
        for block in other.within(whole(other.group)):
            sides = (own, block) if self._shares_rows else (block, own)
            tile = Tile(
                tiling, self._tuning, self._literals, grid, tiling.split.first(), batch, *sides
            )
            sums = tile.scratch(*sides) if tiling.staged else out
            calls += tile.products(a, b, sums, slice(None)) + tile.finish(sums, out, epilogue)
        return packs, Step(tuple(grid), calls, 0, _description(tiling, epilogue))


def _packed_once(tiling: Tiling, tuning: Tuning) -> tuple[list[Nest], Operand, Operand]:
    """The nests that copy whole factors into dense rows, and the factors to read after them."""
    problem, nests, factors = tiling.problem, [], []
    for source, packing, (outer, inner) in (
        (problem.a, tiling.a, (problem.rows, problem.depth)),
        (problem.b, tiling.b, layout_of_b(tiling, problem.depth, problem.columns)),
    ):
        factors.append(source)
        if packing is Packing.SHARED:
            outer = tuple(axis for axis in problem.batch if source.strides[axis.name]) + outer
            factors[-1] = dense_array(Storage.TEMPORARY, source, whole(outer), whole(inner))
            nests.append(copy_nest(tuning, whole(outer + inner), factors[-1], source))
    return nests, factors[0], factors[1]


def _sum_of_parts(tile: Tile, sums: Operand, parts: int, stride: int) -> list[Nest]:
    """In float64. A result that lies the other way round is a transposed copy of the total."""
    problem, tuning = tile.tiling.problem, tile.tuning
    outer, inner = whole(problem.batch + problem.rows), whole(problem.columns)
    total = problem.out
    if is_transposition(outer + inner, total, sums):
        total = dense_array(Storage.TEMPORARY, sums, outer, inner)
    copy = copy_nest(tuning, outer + inner, problem.out, total)
    body = (Instruction(LOAD, (), sums.dtype, 0), Instruction("cast", (0,), np.dtype(np.float64)))
    terms = sums._replace(strides=(stride, *sums.strides))
    nest = Nest(
        tuning, (parts, *copy.extents), (True, *copy.serial), body, (terms,), kind=Effect.REDUCE
    )
    nest = nest.writing(
        Result(Effect.REDUCE, 1, 0, "add"), total._replace(strides=(0, *total.strides))
    )
    return [nest] if total is problem.out else [nest, copy]


def _mirror(tile: Tile) -> Step:
    """Each tile copies what lies below one square of the diagonal to the right of it."""
    problem = tile.tiling.problem
    out, (rows,), (columns,), grid = problem.out, problem.rows, problem.columns, list[int]()
    swapped = list(out.strides)
    swapped[rows.name], swapped[columns.name] = swapped[columns.name], swapped[rows.name]
    spans = partition_of(problem.batch, 1).spread(grid)
    side = tile.tuning.target.lanes(out.dtype)
    below = rows.extent - side
    spans += [Span(rows, side, below, len(grid), side), Span(columns, 0, side, len(grid), side)]
    grid.append(ceil_div(below, side))
    call = tile._replace(grid=grid).copy(spans, out._replace(strides=tuple(swapped)), out)
    return Step(tuple(grid), [call], side * below / 10, "mirror a symmetric contraction")


def _in_memory_order(step: Step, tile: Tile) -> Step:
    """Numbers the tiles along the memory of a factor that is much the larger.

    A thread then tends to read the part that it wrote itself in the step before.
    """
    problem = tile.tiling.problem
    sides = (problem.a, problem.rows), (problem.b, problem.columns)
    sizes = [footprint(x, problem.batch, free, problem.depth) for x, free in sides]
    strides = address(
        sides[sizes.index(max(sizes))][0], [*tile.block, *tile.split], tile.grid
    ).steps
    if max(sizes) < 4 * min(sizes) or not strides:
        return step
    axes: Sequence[int] = sorted(range(len(tile.grid)), key=lambda axis: -abs(strides[axis]))

    def moved(word: Word) -> Word:
        return word._replace(steps=word.steps and tuple(word.steps[axis] for axis in axes))

    calls = [call._replace(words=tuple(map(moved, call.words))) for call in step.calls]
    return replace(step, grid=tuple(step.grid[axis] for axis in axes), calls=calls)


def _description(tiling: Tiling, epilogue: Nest | None) -> str:
    problem, patch = tiling.problem, tiling.patch
    batch, rows, columns, depth = map(extent_of, problem[:4])
    return (
        f"contract {batch} x ({rows} x {depth}) @ ({depth} x {columns}) {problem.out.dtype}"
        f"{' with an epilogue' if epilogue else ''}\n"
        f"tiles of {tiling.batch.size} x {tiling.rows.size} x {tiling.columns.size}, "
        f"depth {tiling.split.size} in chunks of {tiling.chunk.size}, "
        f"{patch.form.value} {patch.rows} x {patch.width}; "
        f"first factor {tiling.a.value}, second {tiling.b.value}"
    )
