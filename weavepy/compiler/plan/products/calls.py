"""The calls that one tile of a product makes: pack, multiply, and finish."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple, TypeVar

from weavepy.compiler.kernels.patches import Form
from weavepy.compiler.kernels.products import Walk, Walks, multiply_call
from weavepy.compiler.plan.memory import LiteralPool
from weavepy.compiler.plan.nest import Nest, Operand
from weavepy.compiler.plan.products.copies import copy_nest, is_transposition, tile_call
from weavepy.compiler.plan.products.costs import Packing, Tiling
from weavepy.compiler.plan.products.geometry import (
    Span,
    address,
    dense_array,
    into_lines,
    walk_over,
)
from weavepy.compiler.plan.tuning import Tuning
from weavepy.compiler.program import Call, Storage, Word

_Part = TypeVar("_Part")


def layout_of_b(tiling: Tiling, depth: _Part, columns: _Part) -> tuple[_Part, _Part]:
    """The outer and the inner axes of a packed `b`."""
    return (columns, depth) if tiling.patch.form is Form.DOTS else (depth, columns)


class Tile(NamedTuple):
    """The block of the result that each tile of a grid computes, and its part of the depth."""

    tiling: Tiling
    tuning: Tuning
    literals: LiteralPool
    grid: list[int]
    split: list[Span]  # on the first axes of the grid
    batch: list[Span]
    rows: list[Span]
    columns: list[Span]

    @property
    def block(self) -> list[Span]:
        return [*self.batch, *self.rows, *self.columns]

    def chunks(self) -> list[list[Span]]:
        return list(self.tiling.chunk.within(self.split))

    def scratch(self, outer: Sequence[Span], inner: Sequence[Span]) -> Operand:
        return dense_array(Storage.SCRATCH, self.tiling.problem.out, [*self.batch, *outer], inner)

    def products(
        self, a: Operand, b: Operand, sums: Operand, chunks: slice, part_stride: int = 0
    ) -> list[Call]:
        """Each tile of a split depth has its own `sums`, `part_stride` bytes from the last."""
        tiling, calls = self.tiling, []
        for number, chunk in list(enumerate(self.chunks()))[chunks]:
            factors = []
            for source, packing, layout in (
                (a, tiling.a, (self.rows, chunk)),
                (b, tiling.b, layout_of_b(tiling, chunk, self.columns)),
            ):
                factors.append(self.scratch(*layout) if packing is Packing.TILE else source)
                if packing is Packing.TILE:
                    calls.append(
                        self.copy([*self.batch, *layout[0], *layout[1]], factors[-1], source)
                    )
            calls.append(
                self._multiply(factors[0], factors[1], sums, chunk, number > 0, part_stride)
            )
        return calls

    def finish(self, sums: Operand, out: Operand, epilogue: Nest | None) -> list[Call]:
        """Brings the sums into the result, through the epilogue."""
        calls = []
        if sums is not out and (not epilogue or is_transposition(self.block, out, sums)):
            calls.append(self.copy(self.block, out, sums))
            sums = out
        if epilogue:
            nest = replace(epilogue, operands=(sums, *epilogue.operands[1:-1], out))
            calls.append(tile_call(nest, self.block, self.grid))
        return calls

    def copy(self, spans: Sequence[Span], to: Operand, source: Operand) -> Call:
        return tile_call(copy_nest(self.tuning, spans, to, source), spans, self.grid)

    def _multiply(
        self, a: Operand, b: Operand, c: Operand, chunk: list[Span], adds: bool, part_stride: int
    ) -> Call:
        grid, spans = self.grid, [*self.block, *chunk]
        c_address = address(c, self.block, grid)
        if part_stride:
            splits = grid[: sum(span.grid_axis is not None for span in self.split)]
            steps = [part_stride * math.prod(splits[axis + 1 :]) for axis in range(len(splits))]
            rest = (c_address.steps or [0] * len(grid))[len(splits) :]
            c_address = c_address._replace(steps=(*steps, *rest))
        return multiply_call(
            self.tuning.target,
            c.dtype,
            self.tiling.patch,
            (address(a, spans, grid), address(b, spans, grid), c_address),
            self._walks(a, b, c, chunk),
            accumulate=adds,
            prefetches=self.tiling.prefetches,
            band=self._band() if self.tiling.problem.symmetric else None,
        )

    def _walks(self, a: Operand, b: Operand, c: Operand, depth: Sequence[Span]) -> Walks:
        def walk(spans: Sequence[Span], *arrays: Operand) -> Walk:
            return walk_over(spans, arrays, self.grid, self.literals)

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
        return Word(self.tuning.target.lanes(self.tiling.problem.out.dtype), None, tuple(steps))
