"""Turns a contraction into steps: shared packing, the products, and the sum of partial results."""

from __future__ import annotations

import math
import os
from collections.abc import Sequence
from typing import TypeVar

from weavepy.compiler.contract.costs import CYCLES_PER_NS, Packing, Tiling
from weavepy.compiler.contract.geometry import (
    Array,
    Group,
    Span,
    address,
    box_of,
    by_name,
    ceil_div,
    dense_array,
    extent_of,
    footprint,
    whole,
)
from weavepy.compiler.contract.multiply import Walks, multiply_call
from weavepy.compiler.contract.patches import Form
from weavepy.compiler.contract.problem import describe_problem
from weavepy.compiler.contract.tiling import choose_tiling
from weavepy.compiler.contract.transfer import Parts, copy_call, is_transposition, map_call
from weavepy.compiler.contract.vectors import lanes_of
from weavepy.compiler.contract.walks import AddLiteral, Walk, into_lines, walk_over
from weavepy.compiler.graph import Contraction
from weavepy.compiler.kernels.body import Body, Epilogue, body_cost
from weavepy.compiler.llvm import Target, current_target
from weavepy.compiler.program import Call, Step, Storage, Strided, Word
from weavepy.runtime.limits import get_num_threads

# A tile that would run for longer is cut into several steps, so that Ctrl-C is seen soon.
_LONGEST_TILE_NS = 4e6
# Elements in a tile of a step that only moves data.
_MOVE_TILE = 8192

_Part = TypeVar("_Part")


def plan_contraction(
    spec: Contraction,
    left: Strided,
    right: Strided,
    out: Strided,
    epilogue: Epilogue | None,
    add_literal: AddLiteral,
) -> list[Step]:
    """Steps that write the contraction of non-empty float32 or float64 operands to `out`."""
    target = current_target()
    problem = describe_problem(spec, left, right, out, epilogue.operands if epilogue else ())
    tiling = choose_tiling(problem, target, _cores())
    return _Planner(tiling, target, epilogue, add_literal).steps()


def _cores() -> int:
    return min(get_num_threads(), os.cpu_count() or 1)


def _in_order(step: Step, axes: Sequence[int]) -> Step:
    """The same tiles, numbered with the grid's axes in another order."""

    def moved(word: Word) -> Word:
        return word._replace(steps=word.steps and tuple(word.steps[axis] for axis in axes))

    calls = [call._replace(words=tuple(map(moved, call.words))) for call in step.calls]
    return Step(tuple(step.grid[axis] for axis in axes), calls, step.tile_ns, step.description)


class _Planner:
    def __init__(
        self, tiling: Tiling, target: Target, epilogue: Epilogue | None, add_literal: AddLiteral
    ) -> None:
        self.tiling, self.target, self.problem = tiling, target, tiling.problem
        self.add_literal = add_literal
        self.epilogue = epilogue.body if epilogue else None
        # The epilogue need not be symmetric, so it has to wait for the other triangle.
        self.body = None if self.problem.symmetric else self.epilogue
        self.dtype = self.problem.out.dtype
        self.lanes = lanes_of(self.dtype, target)
        self.grid: list[int] = []
        self.split = tiling.split.spread(self.grid)
        self.split_rank = len(self.grid)
        self.batch = tiling.batch.spread(self.grid)
        # Threads start on runs of tiles. With rows first, they share few cache lines of the result.
        self.rows = tiling.rows.spread(self.grid)
        self.columns = tiling.columns.spread(self.grid)
        self.block = [*self.batch, *self.rows, *self.columns]

    def steps(self) -> list[Step]:
        problem, tiling = self.problem, self.tiling
        steps: list[Step] = []
        a, b, sums = problem.a, problem.b, problem.out
        if tiling.a is Packing.SHARED:
            a = self._pack_once(steps, a, problem.rows, problem.depth)
        if tiling.b is Packing.SHARED:
            b = self._pack_once(steps, b, *self._b_layout(problem.depth, problem.columns))
        if tiling.split.number > 1:
            outer = whole(problem.batch + problem.rows)
            sums = dense_array(Storage.TEMPORARY, self.dtype, outer, whole(problem.columns))
            parts = Parts(tiling.split.number, sums.buffer.nbytes)
            sums.buffer.nbytes *= parts.number
            steps += self._products(a, b, sums, parts.stride)
            steps.append(self._sum_parts(sums, parts))
        else:
            steps += self._products(a, b, sums, 0)
        if problem.symmetric:
            steps.append(self._mirror())
            if self.epilogue:
                steps.append(self._late_epilogue(self.epilogue))
        return steps

    def _products(self, a: Array, b: Array, result: Array, part_stride: int) -> list[Step]:
        """Each tile runs through its chunks of the depth, in as many steps as its time needs."""
        tiling = self.tiling
        chunks = list(tiling.chunk.within(self.split))
        tile_ns = tiling.cycles / tiling.tiles / CYCLES_PER_NS
        per_step = math.ceil(len(chunks) / math.ceil(tile_ns / _LONGEST_TILE_NS))
        sums, packed_a, packed_b = result, a, b
        if tiling.staged and per_step < len(chunks):
            outer = whole(self.problem.batch + self.problem.rows)
            sums = dense_array(Storage.TEMPORARY, self.dtype, outer, whole(self.problem.columns))
        elif tiling.staged:
            sums = self._scratch(self.rows, self.columns)
        if tiling.a is Packing.TILE:
            packed_a = self._scratch(self.rows, chunks[0])
        if tiling.b is Packing.TILE:
            packed_b = self._scratch(*self._b_layout(chunks[0], self.columns))

        steps = []
        for first in range(0, len(chunks), per_step):
            calls = []
            for at, chunk in enumerate(chunks[first : first + per_step], first):
                for source, packed, free in (a, packed_a, self.rows), (b, packed_b, self.columns):
                    if packed is not source:
                        spans = [*self.batch, *free, *chunk]
                        calls.append(copy_call(self.target, spans, self.grid, packed, source))
                calls.append(self._multiply(packed_a, packed_b, sums, chunk, at > 0, part_stride))
            step_ns = tile_ns * per_step / len(chunks)
            steps.append(Step(tuple(self.grid), calls, step_ns, self._description()))
        if not part_stride:
            steps[-1].calls += self._finish(sums, self.block, self.grid)
            steps[-1].tile_ns += self._map_ns(self.body, math.prod(x.size for x in self.block))
        return [_in_order(step, self._tile_order()) for step in steps]

    def _tile_order(self) -> list[int]:
        """Follows the memory of an operand that is much the larger.

        A thread then tends to read the part that it wrote itself in the step before.
        """
        problem, axes = self.problem, list(range(len(self.grid)))
        sides = (problem.a, problem.rows), (problem.b, problem.columns)
        sizes = [footprint(x, problem.batch, free, problem.depth) for x, free in sides]
        if max(sizes) < 4 * min(sizes):
            return axes
        larger, _ = sides[sizes.index(max(sizes))]
        steps = address(larger, [*self.block, *self.split], self.grid).steps
        return sorted(axes, key=lambda axis: -abs(steps[axis])) if steps else axes

    def _b_layout(self, depth: _Part, columns: _Part) -> tuple[_Part, _Part]:
        """The outer and the inner axes of a packed `b`."""
        return (columns, depth) if self.tiling.patch.form is Form.DOTS else (depth, columns)

    def _scratch(self, outer: Sequence[Span], inner: Sequence[Span]) -> Array:
        return dense_array(Storage.SCRATCH, self.dtype, [*self.batch, *outer], inner)

    def _multiply(
        self, a: Array, b: Array, c: Array, chunk: list[Span], accumulate: bool, part_stride: int
    ) -> Call:
        grid, spans = self.grid, [*self.block, *chunk]
        c_address = address(c, self.block, grid)
        if part_stride:
            splits = grid[: self.split_rank]
            steps = [part_stride * math.prod(splits[axis + 1 :]) for axis in range(len(splits))]
            rest = (c_address.steps or [0] * len(grid))[self.split_rank :]
            c_address = c_address._replace(steps=(*steps, *rest))
        return multiply_call(
            self.target,
            self.dtype,
            self.tiling.patch,
            (address(a, spans, grid), address(b, spans, grid), c_address),
            self._walks(a, b, c, chunk),
            accumulate=accumulate,
            prefetches=self.tiling.prefetches,
            band=self._band() if self.problem.symmetric else None,
        )

    def _walks(self, a: Array, b: Array, c: Array, depth: Sequence[Span]) -> Walks:
        def walk(spans: Sequence[Span], *arrays: Array) -> Walk:
            return walk_over(spans, arrays, self.grid, self.add_literal)

        columns: Sequence[Span] = self.columns
        form, lines = self.tiling.patch.form, None
        if form is Form.LINES:
            outer, columns = into_lines(columns, b, c)
            lines = walk(outer, c, b)
        elif form is Form.DOTS:
            outer, depth = into_lines(depth, a, b)
            lines = walk(outer, a, b) if outer else None
        batch, rows = walk(self.batch, a, b, c), walk(self.rows, a, c)
        return Walks(batch, rows, walk(depth, a, b), walk(columns, b, c), lines)

    def _band(self) -> Word:
        """The lower triangle, and enough beyond it to fill the squares on the diagonal."""
        steps = [0] * len(self.grid)
        for (span,), sign in (self.rows, 1), (self.columns, -1):
            if span.grid_axis is not None:
                steps[span.grid_axis] = sign * span.step
        return Word(self.lanes, None, tuple(steps))

    def _mirror(self) -> Step:
        """Each tile copies what lies below one square of the diagonal to the right of it."""
        out, (rows,), (columns,) = self.problem.out, self.problem.rows, self.problem.columns
        swapped = {rows.name: out.stride(columns), columns.name: out.stride(rows)}
        mirror = out._replace(strides=by_name(dict(enumerate(out.strides)) | swapped))
        grid: list[int] = []
        spans = box_of(self.problem.batch, 1).spread(grid)
        side, below = self.lanes, rows.extent - self.lanes
        spans += [Span(rows, side, below, len(grid), side), Span(columns, 0, side, len(grid), side)]
        grid.append(ceil_div(below, side))
        call = copy_call(self.target, spans, grid, mirror, out)
        return Step(tuple(grid), [call], side * below / 10, "mirror a symmetric contraction")

    def _late_epilogue(self, body: Body) -> Step:
        problem = self.problem
        outer, inner = sorted(problem[1:3], key=lambda group: -abs(problem.out.stride(group[0])))
        grid, spans, elements = self._cut_for_moving(problem.batch + outer, inner, _MOVE_TILE)
        call = map_call(self.target, spans, grid, [problem.out, problem.out, *problem.extras], body)
        return Step(tuple(grid), [call], self._map_ns(body, elements), "apply its epilogue")

    def _finish(self, sums: Array, spans: Sequence[Span], grid: Sequence[int]) -> list[Call]:
        """Brings a tile's sums into the result, through the epilogue."""
        out, calls = self.problem.out, []
        if sums is not out and (not self.body or is_transposition(spans, grid, out, sums)):
            calls.append(copy_call(self.target, spans, grid, out, sums))
            sums = out
        if self.body:
            arrays = [out, sums, *self.problem.extras]
            calls.append(map_call(self.target, spans, grid, arrays, self.body))
        return calls

    def _pack_once(self, steps: list[Step], source: Array, outer: Group, inner: Group) -> Array:
        """Appends a step that copies a whole operand into dense rows."""
        outer = tuple(axis for axis in self.problem.batch if source.stride(axis)) + outer
        packed = dense_array(Storage.TEMPORARY, self.dtype, whole(outer), whole(inner))
        grid, spans, elements = self._cut_for_moving(outer, inner, _MOVE_TILE)
        call = copy_call(self.target, spans, grid, packed, source)
        description = f"pack {extent_of(outer)} x {extent_of(inner)} {self.dtype} for a contraction"
        steps.append(Step(tuple(grid), [call], elements / 10, description))
        return packed

    def _sum_parts(self, sums: Array, parts: Parts) -> Step:
        problem = self.problem
        size = max(_MOVE_TILE * 4 // parts.number, self.lanes)
        outer = problem.batch + problem.rows
        grid, spans, elements = self._cut_for_moving(outer, problem.columns, size)
        if is_transposition(spans, grid, problem.out, sums):
            total = dense_array(
                Storage.SCRATCH, self.dtype, spans[: len(outer)], spans[len(outer) :]
            )
            calls = [map_call(self.target, spans, grid, [total, sums], None, parts)]
            calls += self._finish(total, spans, grid)
        else:
            arrays = [problem.out, sums, *(problem.extras if self.body else ())]
            calls = [map_call(self.target, spans, grid, arrays, self.body, parts)]
        tile_ns = elements * parts.number / 10 + self._map_ns(self.body, elements)
        return Step(tuple(grid), calls, tile_ns, f"add {parts.number} partial contractions")

    def _cut_for_moving(
        self, outer: Group, inner: Group, size: int
    ) -> tuple[list[int], list[Span], int]:
        """A grid with tiles of about `size` elements, their spans, and their true size."""
        grid: list[int] = []
        inner_box = box_of(inner, max(size // min(extent_of(outer), 32), self.lanes), self.lanes)
        outer_box = box_of(outer, max(size // inner_box.size, 1), self.lanes)
        spans = outer_box.spread(grid) + inner_box.spread(grid)
        return grid, spans, outer_box.size * inner_box.size

    def _map_ns(self, body: Body | None, elements: int) -> float:
        cycles = 2 + body_cost(body) / 2 if body else 0
        return elements / self.lanes * cycles / CYCLES_PER_NS

    def _description(self) -> str:
        tiling, patch = self.tiling, self.tiling.patch
        batch, rows, columns, depth = map(extent_of, self.problem[:4])
        return (
            f"contract {batch} x ({rows} x {depth}) @ ({depth} x {columns}) {self.dtype}"
            f"{' with an epilogue' if self.body else ''}\n"
            f"tiles of {tiling.batch.size} x {tiling.rows.size} x {tiling.columns.size}, "
            f"depth {tiling.split.size} in chunks of {tiling.chunk.size}, "
            f"{patch.form.value} {patch.rows} x {patch.width}; "
            f"first factor {tiling.a.value}, second {tiling.b.value}"
        )
