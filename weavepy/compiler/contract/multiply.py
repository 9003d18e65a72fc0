"""The register-blocked kernels: c (+)= a @ b on one block of a batch of matrices.

A patch of `c` stays in registers while the depth runs. There are two forms.

- Outer products. Each step loads one row of `b` as vectors and broadcasts one element from each
  row of `a`. So `a` may have any strides, and `b` and `c` need dense rows.
- Dot products, for results too narrow to fill a vector. Each sum has a vector of its own, whose
  lanes are added at the end. Both operands must be dense along the depth; `c` has any strides.

Past the last row (and, for dot products, column), a patch repeats that row. The repeats store equal
values in one place, so edges need no code of their own.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from weavepy.compiler.contract.geometry import Loop
from weavepy.compiler.contract.vectors import (
    advance,
    clamped_rows,
    first_lanes,
    float_type,
    has_free_masks,
    lanes_of,
    transposition_round,
)
from weavepy.compiler.llvm import Builder, Target, Value
from weavepy.compiler.program import Call, Word

_A, _B, _C, _ACCUMULATE = range(4)
_BATCH, _A_BATCH, _B_BATCH, _C_BATCH = range(4, 8)
_ROWS, _A_ROW, _C_ROW = range(8, 11)
_DEPTH, _A_DEPTH, _B_DEPTH = range(11, 14)
_COLUMNS, _B_COLUMN, _C_COLUMN = range(14, 17)
# No patch is taller, and no cache line holds fewer elements.
_MOST_ROWS = 8


class Patch(NamedTuple):
    rows: int
    columns: int
    dots: bool = False


class _Variant(NamedTuple):
    target: Target
    dtype: np.dtype[Any]
    patch: Patch
    ragged: bool  # the vectorised loop may end inside a patch, or for dot products inside a vector
    dense_a: bool  # the elements of a row of `a` are adjacent
    streams_a: bool  # `a` comes from beyond L2, so the next rows are prefetched


def patches_for(target: Target, dtype: np.dtype[Any]) -> list[Patch]:
    """The shapes that fit the registers, with room for the operands of one step."""
    if target.registers >= 32:
        outer, dots = [(6, 4), (4, 4), (8, 3), (8, 2), (8, 1)], [(4, 4), (8, 2)]
    elif target.has_fma:
        outer, dots = [(6, 2), (4, 2), (4, 3), (8, 1)], [(4, 2)]
    else:
        outer, dots = [(4, 2), (8, 1)], [(4, 2)]
    patches = [Patch(rows, vectors * lanes_of(dtype, target)) for rows, vectors in outer]
    return patches + [Patch(rows, columns, dots=True) for rows, columns in dots]


def multiply_call(
    target: Target,
    dtype: np.dtype[Any],
    patch: Patch,
    addresses: tuple[Word, Word, Word],
    loops: tuple[Loop, Loop, Loop, Loop],
    accumulate: bool,
    streams_a: bool,
) -> Call:
    """`loops` are the batch (strides in a, b, c), rows (a, c), depth (a, b) and columns (b, c)."""
    _, _, depth, columns = loops
    vectorised, unit = (depth, lanes_of(dtype, target)) if patch.dots else (columns, patch.columns)
    dense_a = patch.dots or depth.strides[0] == dtype.itemsize
    words = [*addresses, Word(int(accumulate))]
    for loop in loops:
        words += [loop.trips, *map(Word, loop.strides)]
    ragged = not vectorised.is_multiple_of(unit)
    variant = _Variant(target, dtype, patch, ragged, dense_a, streams_a and dense_a)
    return Call(_source(variant), tuple(words))


@cache
def _source(variant: _Variant) -> str:
    b = Builder(variant.target)
    with b.loop(0, b.word(_BATCH)) as item, b.loop(0, b.word(_ROWS), variant.patch.rows) as row:
        strip = _Strip(b, variant, item, row)
        if variant.patch.dots:
            with b.loop(0, b.word(_COLUMNS), variant.patch.columns) as column:
                strip.dot_products(column)
        else:
            strip.vector_loop(b.word(_COLUMNS), variant.patch.columns, strip.outer_products)
    return b.finish()


class _Strip:
    """Writes the code for one row of patches. Sums are stack slots, which become registers."""

    def __init__(self, b: Builder, variant: _Variant, item: Value, row: Value) -> None:
        self.b, self.variant, self.item, self.row = b, variant, item, row
        self.type, self.lanes = float_type(variant.dtype), lanes_of(variant.dtype, variant.target)
        self.size = variant.dtype.itemsize
        self.a_rows = self._rows(_A, _A_BATCH, _A_ROW)
        self.b_matrix = advance(b, b.pointer(_B), item, b.word(_B_BATCH))

    def vector_loop(
        self, count: Value, step: int, body: Callable[[Value, Value | None], None]
    ) -> None:
        """Calls `body(index, left)`, where `left` is None if the step is sure to be whole."""
        b, variant = self.b, self.variant
        if not variant.ragged or (has_free_masks(variant.target) and not variant.patch.dots):
            with b.loop(0, count, step) as index:
                body(index, b.binary("sub", count, index) if variant.ragged else None)
            return
        left = b.binary("srem", count, step)
        full = b.binary("sub", count, left)
        with b.loop(0, full, step) as index:
            body(index, None)
        with b.when(b.compare("sgt", left, 0)):
            body(full, left)

    def outer_products(self, column: Value, left: Value | None) -> None:
        b, lanes = self.b, self.lanes
        starts = range(0, self.variant.patch.columns, lanes)
        masks = [left and first_lanes(b, b.binary("sub", left, at), lanes) for at in starts]
        sums = self._new_sums(len(starts))
        panel = advance(b, self.b_matrix, column, self.size)
        with b.loop(0, b.word(_DEPTH)) as k:
            b_row = advance(b, panel, k, b.word(_B_DEPTH))
            vectors = [
                b.load(b.offset(b_row, at * self.size), self.type, lanes, mask)
                for at, mask in zip(starts, masks, strict=True)
            ]
            along = b.binary("mul", k, self.size if self.variant.dense_a else b.word(_A_DEPTH))
            if self.variant.streams_a:  # One line a step, from each of the next rows in turn.
                self._prefetch(b.binary("and", k, _MOST_ROWS - 1), along)
            for a_row, slots in zip(self.a_rows, sums, strict=True):
                element = b.splat(b.load(b.offset(a_row, along), self.type), lanes)
                self._multiply_add(slots, element, vectors)
        places = [
            (b.offset(advance(b, c_row, column, self.size), at * self.size), mask)
            for c_row in self._rows(_C, _C_BATCH, _C_ROW)
            for at, mask in zip(starts, masks, strict=True)
        ]
        self._store(places, self._values(sums))

    def dot_products(self, column: Value) -> None:
        b, lanes, width = self.b, self.lanes, self.variant.patch.columns
        columns_left = b.binary("sub", b.word(_COLUMNS), column)

        def columns(base: Value, stride: int) -> list[Value]:
            first = advance(b, base, column, b.word(stride))
            return clamped_rows(b, first, b.word(stride), columns_left, width)

        b_columns, sums = columns(self.b_matrix, _B_COLUMN), self._new_sums(width)

        def step(k: Value, left: Value | None) -> None:
            mask, along = left and first_lanes(b, left, lanes), b.binary("mul", k, self.size)
            vectors = [b.load(b.offset(p, along), self.type, lanes, mask) for p in b_columns]
            for row, (a_row, slots) in enumerate(zip(self.a_rows, sums, strict=True)):
                if self.variant.streams_a:
                    self._prefetch(b.constant(row, "i64"), along)
                vector = b.load(b.offset(a_row, along), self.type, lanes, mask)
                self._multiply_add(slots, vector, vectors)

        self.vector_loop(b.word(_DEPTH), lanes, step)
        totals = _add_lanes(b, self._values(sums))
        c_rows = self._rows(_C, _C_BATCH, _C_ROW)
        self._store([(p, None) for c_row in c_rows for p in columns(c_row, _C_COLUMN)], totals)

    def _rows(self, base: int, batch_stride: int, row_stride: int) -> list[Value]:
        b = self.b
        matrix = advance(b, b.pointer(base), self.item, b.word(batch_stride))
        first = advance(b, matrix, self.row, b.word(row_stride))
        left = b.binary("sub", b.word(_ROWS), self.row)
        return clamped_rows(b, first, b.word(row_stride), left, self.variant.patch.rows)

    def _new_sums(self, width: int) -> list[list[Value]]:
        sums = [[self.b.alloca(self.type, self.lanes) for _ in range(width)] for _ in self.a_rows]
        for slots in sums:
            for slot in slots:
                self.b.store(slot, self.b.constant(0, self.type, self.lanes))
        return sums

    def _values(self, sums: Sequence[Sequence[Value]]) -> list[Value]:
        return [self.b.load(slot, self.type, self.lanes) for slots in sums for slot in slots]

    def _multiply_add(self, slots: Sequence[Value], factor: Value, others: Sequence[Value]) -> None:
        b = self.b
        for slot, other in zip(slots, others, strict=True):
            b.store(slot, b.multiply_add(factor, other, b.load(slot, self.type, self.lanes)))

    def _prefetch(self, row: Value, along: Value) -> None:
        """A line from a row of the next strip, into L2."""
        b = self.b
        row = b.binary("add", row, self.variant.patch.rows)
        b.prefetch(b.offset(advance(b, self.a_rows[0], row, b.word(_A_ROW)), along), locality=2)

    def _store(self, places: Sequence[tuple[Value, Value | None]], values: Sequence[Value]) -> None:
        """Every load comes before any store, because places repeat at the edges."""
        b, lanes = self.b, values[0].lanes
        slots = [b.alloca(self.type, lanes) for _ in values]
        for slot, value in zip(slots, values, strict=True):
            b.store(slot, value)
        with b.when(b.compare("ne", b.word(_ACCUMULATE), 0)):
            for slot, value, (pointer, mask) in zip(slots, values, places, strict=True):
                b.store(slot, b.binary("fadd", value, b.load(pointer, self.type, lanes, mask)))
        for slot, (pointer, mask) in zip(slots, places, strict=True):
            b.store(pointer, b.load(slot, self.type, lanes), mask)


def _add_lanes(b: Builder, vectors: list[Value]) -> list[Value]:
    """The sum of the lanes of each of a power of two of vectors. Pairs share each addition."""
    count, lanes = len(vectors), vectors[0].lanes
    bit = 1
    while bit < lanes:
        pairs = zip(vectors[::2], vectors[1::2] or vectors, strict=True)
        vectors = [b.binary("fadd", *transposition_round(b, *pair, bit)) for pair in pairs]
        bit *= 2
    return [b.extract(vectors[at // lanes], at % lanes) for at in range(count)]
