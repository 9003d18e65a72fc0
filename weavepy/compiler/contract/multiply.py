"""The register-blocked kernel: c (+)= a @ b on one block of a batch of matrices.

A patch of `c`, a few rows by a few vectors, stays in registers while the depth runs. Each step
loads one row of `b` as vectors and broadcasts one element from each row of `a`, so `a` may have
any strides, and `b` and `c` need only dense rows.
"""

from __future__ import annotations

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
)
from weavepy.compiler.llvm import Builder, Target, Value
from weavepy.compiler.program import ALIGNMENT, Call, Word

_A, _B, _C, _ACCUMULATE = range(4)
_BATCH, _A_BATCH, _B_BATCH, _C_BATCH = range(4, 8)
_ROWS, _A_ROW, _C_ROW = range(8, 11)
_DEPTH, _A_DEPTH, _B_DEPTH = range(11, 14)
_COLUMNS = 14


class Patch(NamedTuple):
    rows: int
    vectors: int


class _Variant(NamedTuple):
    target: Target
    dtype: np.dtype[Any]
    patch: Patch
    ragged: bool  # the columns may end inside a patch
    dense_a: bool  # the elements of a row of `a` are adjacent
    streams_a: bool  # `a` comes from beyond L2, so the next rows are prefetched


def patches_for(target: Target) -> tuple[Patch, ...]:
    """The shapes that fit the registers, with room for a row of `b` and an element of `a`."""
    if target.registers >= 32:
        return Patch(6, 4), Patch(4, 4), Patch(8, 3), Patch(8, 2), Patch(8, 1)
    if target.has_fma:
        return Patch(6, 2), Patch(4, 2), Patch(4, 3), Patch(8, 1)
    return Patch(4, 2), Patch(8, 1)


def multiply_call(
    target: Target,
    dtype: np.dtype[Any],
    patch: Patch,
    addresses: tuple[Word, Word, Word],
    loops: tuple[Loop, Loop, Loop, Loop],
    accumulate: bool,
    streams_a: bool,
) -> Call:
    """`loops` are the batch (with strides in a, b, c), rows (a, c), depth (a, b) and columns."""
    *strided, columns = loops
    ragged = not columns.is_multiple_of(patch.vectors * lanes_of(dtype, target))
    dense_a = loops[2].strides[0] == dtype.itemsize
    words = [*addresses, Word(int(accumulate))]
    for loop in strided:
        words += [loop.count, *map(Word, loop.strides)]
    variant = _Variant(target, dtype, patch, ragged, dense_a, streams_a and dense_a)
    return Call(_source(variant), (*words, columns.count))


@cache
def _source(variant: _Variant) -> str:
    b = Builder(variant.target)
    height, size = variant.patch.rows, variant.dtype.itemsize
    lanes = lanes_of(variant.dtype, variant.target)
    width = variant.patch.vectors * lanes
    with b.loop(0, b.word(_BATCH)) as item, b.loop(0, b.word(_ROWS), height) as row:
        left = b.binary("sub", b.word(_ROWS), row)

        def rows_of(base: int, batch_stride: int, row_stride: int) -> list[Value]:
            matrix = advance(b, b.pointer(base), item, b.word(batch_stride))
            first = advance(b, matrix, row, b.word(row_stride))
            return clamped_rows(b, first, b.word(row_stride), left, height)

        a_rows = rows_of(_A, _A_BATCH, _A_ROW)
        b_matrix = advance(b, b.pointer(_B), item, b.word(_B_BATCH))

        def patch(column: Value, masked: bool) -> None:
            masks: list[Value | None] = [None] * variant.patch.vectors
            if masked:
                rest = b.binary("sub", b.word(_COLUMNS), column)
                starts = range(0, width, lanes)
                masks = [first_lanes(b, b.binary("sub", rest, at), lanes) for at in starts]
            sums = _emit_sums(b, variant, a_rows, advance(b, b_matrix, column, size), masks)
            c_rows = [advance(b, c, column, size) for c in rows_of(_C, _C_BATCH, _C_ROW)]
            _emit_stores(b, variant, sums, c_rows, masks)

        if variant.ragged and not has_free_masks(variant.target):
            full = b.binary("sub", b.word(_COLUMNS), b.binary("srem", b.word(_COLUMNS), width))
            with b.loop(0, full, width) as column:
                patch(column, False)
            with b.when(b.compare("slt", full, b.word(_COLUMNS))):
                patch(full, True)
        else:
            with b.loop(0, b.word(_COLUMNS), width) as column:
                patch(column, variant.ragged)
    return b.finish()


def _emit_sums(
    b: Builder, variant: _Variant, a_rows: list[Value], panel: Value, masks: list[Value | None]
) -> list[list[Value]]:
    """Runs the depth. Returns the stack slots of the sums, which become registers."""
    type, lanes = float_type(variant.dtype), lanes_of(variant.dtype, variant.target)
    sums = [[b.alloca(type, lanes) for _ in masks] for _ in a_rows]
    for slots in sums:
        for slot in slots:
            b.store(slot, b.constant(0, type, lanes))
    a_step = variant.dtype.itemsize if variant.dense_a else b.word(_A_DEPTH)
    with b.loop(0, b.word(_DEPTH)) as k:
        b_row = advance(b, panel, k, b.word(_B_DEPTH))
        vectors = [
            b.load(b.offset(b_row, at * variant.target.vector_bytes), type, lanes, mask)
            for at, mask in enumerate(masks)
        ]
        if variant.streams_a:
            _prefetch_next_rows(b, variant, a_rows[0], k)
        along = b.binary("mul", k, a_step)
        for a_row, slots in zip(a_rows, sums, strict=True):
            element = b.splat(b.load(b.offset(a_row, along), type), lanes)
            for vector, slot in zip(vectors, slots, strict=True):
                b.store(slot, b.multiply_add(element, vector, b.load(slot, type, lanes)))
    return sums


def _prefetch_next_rows(b: Builder, variant: _Variant, first_row: Value, k: Value) -> None:
    """One line a step, from each row of the next patch in turn."""
    turn = ALIGNMENT // 8
    row = b.binary("add", b.binary("and", k, turn - 1), variant.patch.rows)
    start = advance(b, first_row, row, b.word(_A_ROW))
    b.prefetch(advance(b, start, k, variant.dtype.itemsize), locality=2)


def _emit_stores(
    b: Builder,
    variant: _Variant,
    sums: list[list[Value]],
    c_rows: list[Value],
    masks: list[Value | None],
) -> None:
    type, lanes = float_type(variant.dtype), lanes_of(variant.dtype, variant.target)
    places = [
        (slot, b.offset(c_row, at * variant.target.vector_bytes), masks[at])
        for slots, c_row in zip(sums, c_rows, strict=True)
        for at, slot in enumerate(slots)
    ]
    # Every load comes before any store: past the last row, the patch repeats that row.
    with b.when(b.compare("ne", b.word(_ACCUMULATE), 0)):
        for slot, place, mask in places:
            before = b.load(place, type, lanes, mask)
            b.store(slot, b.binary("fadd", b.load(slot, type, lanes), before))
    for slot, place, mask in places:
        b.store(place, b.load(slot, type, lanes), mask)
