"""Chooses how a contraction is cut into tiles and what is packed, from a model of the cost.

Only shapes, strides and the CPU enter the model. Costs are in cycles of one core.
"""

from __future__ import annotations

import enum
import math
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from weavepy.compiler.contract.geometry import (
    Array,
    Box,
    Group,
    Span,
    box_of,
    ceil_div,
    dense_array,
    extent_of,
    round_up,
    run_stride,
)
from weavepy.compiler.contract.multiply import Patch, patches_for
from weavepy.compiler.contract.problem import Problem
from weavepy.compiler.contract.transfer import copy_cycles
from weavepy.compiler.contract.vectors import lanes_of
from weavepy.compiler.llvm import Target
from weavepy.compiler.program import Buffer, Storage

CYCLES_PER_NS = 3.0
# The most terms that are added one after another in a register. It bounds the rounding error.
LONGEST_CHUNK = 1024
# The most chunks that are added one after another, unless partial results would take more memory
# than _LARGEST_TEMPORARY.
_MOST_CHUNKS = 64
_LARGEST_TEMPORARY = 32 << 20
_CALL_CYCLES = 40
_TILE_CYCLES = 200
_STEP_CYCLES = 2500
# Below this, a second thread costs more than it saves.
_PARALLEL_CYCLES = 12_000
# For data that comes from beyond L2.
_FAR_BYTES_PER_CYCLE = 12
# Stands for every buffer, so that equal layouts share a choice.
_NOWHERE = Buffer(Storage.PARAMETER, 0)


class Packing(enum.Enum):
    NONE = "in place"
    TILE = "packed by each tile"
    SHARED = "packed once"


class Tiling(NamedTuple):
    problem: Problem
    patch: Patch
    batch: Box
    rows: Box
    columns: Box
    split: Box  # the depth that one tile sums
    chunk: Box  # the depth that one call sums
    a: Packing
    b: Packing
    staged: bool  # sums are collected in scratch, not in the result
    streams_a: bool
    cycles: float

    @property
    def tiles(self) -> int:
        return self.batch.count * self.rows.count * self.columns.count * self.split.count

    @property
    def score(self) -> float:
        """The work, and a charge for the time that cores stand idle while the last tile runs."""
        if self.cycles < _PARALLEL_CYCLES:
            return 2 * self.cycles
        idle = 1.0 if self.tiles % 2 else 0.4
        return self.cycles * (1 + idle / self.tiles) + _PARALLEL_CYCLES / 2


def choose_tiling(problem: Problem, target: Target) -> Tiling:
    """The tiling's `problem` is the one given, or its transpose."""
    a, b, out = (x._replace(buffer=_NOWHERE, offset=0) for x in (problem.a, problem.b, problem.out))
    transposed, tiling = _choose(problem._replace(a=a, b=b, out=out, extras=()), target)
    return tiling._replace(problem=problem.transposed() if transposed else problem)


@lru_cache(maxsize=256)
def _choose(problem: Problem, target: Target) -> tuple[bool, Tiling]:
    direct, transposed = _Model(problem, target).best(), _Model(problem.transposed(), target).best()
    return (True, transposed) if transposed.score < direct.score else (False, direct)


def footprint(array: Array, *groups: Group) -> int:
    """About how many distinct bytes an array has. Windows and broadcasts repeat theirs."""
    axes = [axis for group in groups for axis in group if array.stride(axis)]
    reach = sum((axis.extent - 1) * abs(array.stride(axis)) for axis in axes)
    size = array.dtype.itemsize
    return min(extent_of(tuple(axes)) * size, reach + size)


class _Model:
    """The costs of one orientation of a problem."""

    def __init__(self, problem: Problem, target: Target) -> None:
        self.problem, self.target = problem, target
        self.size = problem.out.dtype.itemsize
        self.lanes = lanes_of(problem.out.dtype, target)
        self.batch, self.rows, self.columns, self.depth = map(extent_of, problem[:4])
        self.room = target.l2_bytes // 2
        self.a_bytes = footprint(problem.a, problem.batch, problem.rows, problem.depth)
        self.b_bytes = footprint(problem.b, problem.batch, problem.columns, problem.depth)
        self.out_bytes = self.batch * self.rows * self.columns * self.size
        self._copies: dict[tuple[int, Box, Box], float] = {}

    def best(self) -> Tiling:
        """The best patch, each with tiles that are halved for as long as that pays."""
        patches = sorted(patches_for(self.target), key=self._patch_rank)
        return min(map(self._descend, patches[:2]), key=lambda tiling: tiling.score)

    def _patch_rank(self, patch: Patch) -> float:
        rows = round_up(self.rows, patch.rows) / patch.rows
        return rows * ceil_div(self.columns, patch.vectors * self.lanes) * _step_cycles(patch)

    def _descend(self, patch: Patch) -> Tiling:
        width = patch.vectors * self.lanes
        chunks = ceil_div(self.depth, LONGEST_CHUNK)
        splits = max(min(ceil_div(chunks, _MOST_CHUNKS), _LARGEST_TEMPORARY // self.out_bytes), 1)
        chunk = min(self.depth, LONGEST_CHUNK // 4)
        columns = min(self.columns, max(self.room // 2 // (chunk * self.size), width), 2048)
        rows = min(self.rows, 2048)
        item_bytes = (
            rows * columns + (rows + columns) * min(self.depth, LONGEST_CHUNK)
        ) * self.size
        innermost = self.problem.batch[-1].extent if self.problem.batch else 1
        batch = max(min(innermost, self.room // 4 // item_bytes), 1)
        sizes = (batch, rows, columns, ceil_div(self.depth, splits))
        least = (1, patch.rows, width, 128)
        best = current = self._evaluate(patch, sizes)
        # One step uphill is allowed: an odd number of tiles can lie between two good choices.
        while current.cycles > _PARALLEL_CYCLES and current.score < 1.1 * best.score:
            options = [(self._evaluate(patch, x), x) for x in self._halvings(sizes, least)]
            if not options:
                break
            current, sizes = min(options, key=lambda option: option[0].score)
            best = min(best, current, key=lambda tiling: tiling.score)
        return best

    def _halvings(self, sizes: tuple[int, ...], least: Sequence[int]) -> Iterator[tuple[int, ...]]:
        partial_bytes = 2 * ceil_div(self.depth, sizes[3]) * self.out_bytes
        for at, size in enumerate(sizes):
            if size > least[at] and (at < 3 or partial_bytes <= _LARGEST_TEMPORARY):
                yield (*sizes[:at], round_up(ceil_div(size, 2), least[at]), *sizes[at + 1 :])

    def _evaluate(self, patch: Patch, sizes: tuple[int, ...]) -> Tiling:
        problem, width = self.problem, patch.vectors * self.lanes
        batch = box_of(problem.batch, sizes[0])
        rows = box_of(problem.rows, sizes[1], patch.rows)
        columns = box_of(problem.columns, sizes[2], width)
        split = box_of(problem.depth, sizes[3], self.lanes)
        longest = max(min(LONGEST_CHUNK, self.room // 2 // (columns.size * self.size)), self.lanes)
        chunk = split if split.size <= longest else box_of(problem.depth, longest, self.lanes)
        chunks = split.count * math.prod(map(ceil_div, split.sizes, chunk.sizes))

        patches = self.batch * _pieces(rows, patch.rows) * _pieces(columns, width)
        cycles = patches * (self.depth * _step_cycles(patch) + chunks * (25 + 2 * math.prod(patch)))
        a, a_cycles = self._a_packing(rows, columns, chunk, width)
        b, b_cycles = self._b_packing(rows, columns, chunk, patch)
        staged, out_cycles = self._staging(rows, columns, split, chunks)
        calls = chunks * (1 + (a is Packing.TILE) + (b is Packing.TILE)) + staged
        blocks = batch.count * rows.count * columns.count
        cycles += blocks * (split.count * _TILE_CYCLES + calls * _CALL_CYCLES)
        cycles += a_cycles + b_cycles + out_cycles
        streams_a = a is not Packing.TILE and self.a_bytes > self.room
        boxes = batch, rows, columns, split, chunk
        return Tiling(problem, patch, *boxes, a, b, staged, streams_a, cycles)

    def _a_packing(self, rows: Box, columns: Box, chunk: Box, width: int) -> tuple[Packing, float]:
        a, elements = self.problem.a, self.batch * self.rows * self.depth
        fetch = self._far(self.a_bytes)
        copy = elements * self._copy(0, a, rows, chunk)
        # Prefetching hides most of the time that dense rows take to arrive.
        stream = columns.count * self._far(elements * self.size) / 8
        spill = self._spill(rows.size * chunk.size)
        options = [(Packing.TILE, columns.count * (copy + fetch + spill * elements))]
        if elements * self.size <= min(_LARGEST_TEMPORARY, max(2 * self.a_bytes, self.room)):
            options.append((Packing.SHARED, _STEP_CYCLES + copy + 2 * fetch + stream))
        along = run_stride(chunk.first(), a)
        if along is not None and run_stride(rows.first(), a) is not None:
            if abs(along) <= self.size or abs(along) * chunk.size <= self.target.l1_bytes:
                options.append((Packing.NONE, columns.count * fetch / 8))
            else:
                passes = _pieces(columns, width)
                options.append((Packing.NONE, passes * (elements / 2 + 3 * fetch)))
        return min(options, key=lambda option: option[1])

    def _b_packing(
        self, rows: Box, columns: Box, chunk: Box, patch: Patch
    ) -> tuple[Packing, float]:
        b, elements = self.problem.b, self.batch * self.columns * self.depth
        fetch = self._far(self.b_bytes)
        copy = elements * self._copy(1, b, chunk, columns)
        options = [(Packing.TILE, rows.count * (copy + fetch))]
        if elements * self.size <= self.room:
            options.append((Packing.SHARED, _STEP_CYCLES + 2 * copy))
        along = run_stride(chunk.first(), b)
        if along is not None and run_stride(columns.first(), b) == self.size:
            # Rows that lie far apart crowd into a few sets of the cache, and are fetched again.
            is_compact = abs(along) * chunk.size <= self.room
            passes = _pieces(rows, patch.rows) * elements / self.lanes
            options.append((Packing.NONE, rows.count * fetch + passes * (0.1 if is_compact else 4)))
        return min(options, key=lambda option: option[1])

    def _staging(self, rows: Box, columns: Box, split: Box, chunks: int) -> tuple[bool, float]:
        out, elements = self.problem.out, self.batch * self.rows * self.columns
        revisits = (chunks - split.count) * elements * self._spill(rows.size * columns.size)
        # Short runs of a large result defeat the hardware's prefetching.
        revisits += self._far(self.out_bytes) * 256 / max(columns.size * self.size, 256)
        if split.count > 1:
            traffic = split.count * (elements / 4 + 2 * self._far(split.count * self.out_bytes))
            return False, _STEP_CYCLES + traffic + revisits + elements * self._copy(
                2, out, rows, columns
            )
        if run_stride(columns.first(), out) == self.size and run_stride(rows.first(), out):
            return False, revisits
        return True, revisits + elements * self._copy(2, out, rows, columns)

    def _copy(self, which: int, array: Array, outer: Box, inner: Box) -> float:
        """Cycles an element to pack an operand (0 or 1), or to store the result (2)."""
        key = which, outer, inner
        if key not in self._copies:
            spans: list[Span] = [*outer.first(), *inner.first()]
            packed = dense_array(Storage.SCRATCH, array.dtype, outer.first(), inner.first())
            pair = (array, packed) if which == 2 else (packed, array)
            self._copies[key] = copy_cycles(self.target, spans, *pair)
        return self._copies[key]

    def _far(self, nbytes: int) -> float:
        return nbytes / _FAR_BYTES_PER_CYCLE if nbytes > self.room else 0

    def _spill(self, elements: int) -> float:
        """Cycles an element for a tile's block to leave L2 and come back."""
        return self._far(elements * self.size) / elements


def _step_cycles(patch: Patch) -> float:
    """Two multiply-adds and two loads a cycle, and four cycles from one sum to the next."""
    sums, loads = patch.rows * patch.vectors, patch.rows + patch.vectors
    return max(sums / 2, loads / 2, 4) + loads / 16


def _pieces(box: Box, size: int) -> int:
    """How many runs of `size` it takes to cover all of the boxes, each on its own."""
    if not box.group:
        return 1
    full, rest = divmod(box.group[box.cut].extent, box.block)
    inner = box.size // box.block
    each = full * ceil_div(box.size, size) + ceil_div(rest * inner, size)
    return each * extent_of(box.group[: box.cut])
