"""What one way to cut a contraction into tiles costs, with the best packing for it.

Only shapes, strides and the CPU target enter the model. Costs are in cycles of one core.
"""

from __future__ import annotations

import enum
import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from weavepy.compiler.kernels.patches import SWEEP_DEPTH, Form, Patch
from weavepy.compiler.plan.nest import Operand
from weavepy.compiler.plan.products.copies import copy_cycles
from weavepy.compiler.plan.products.geometry import (
    Group,
    Partition,
    Span,
    can_walk,
    dense_array,
    extent_of,
    footprint,
    into_lines,
    partition_of,
    run_stride,
)
from weavepy.compiler.plan.products.problem import Problem
from weavepy.compiler.plan.tiling import ceil_div, round_up
from weavepy.compiler.plan.tuning import Tuning
from weavepy.compiler.program import Storage

# The most terms that are added one after another. It bounds the rounding error.
LONGEST_CHUNK = 1024
# Taps of a window that are this many elements apart still share cache lines.
_NEAR_ELEMENTS = 4


class Packing(enum.Enum):
    NONE = "in place"
    TILE = "packed by each tile"
    SHARED = "packed once"


class Tiling(NamedTuple):
    problem: Problem
    patch: Patch
    batch: Partition
    rows: Partition
    columns: Partition
    split: Partition  # the depth that one tile sums
    chunk: Partition  # the depth that one call sums
    a: Packing
    b: Packing
    staged: bool  # sums are collected in scratch, not in the result
    prefetches: bool  # `b` in a sweep, and otherwise `a`
    cycles: float
    tiles: int
    score: float  # the cycles, and a charge for those that cores stand idle


_Option = tuple[Packing, float]


class Model:
    """The costs of one orientation of a problem."""

    def __init__(self, problem: Problem, tuning: Tuning) -> None:
        self.problem, self.tuning, self.target = problem, tuning, tuning.target
        self.dtype = problem.out.dtype
        self.far_bytes_per_cycle = tuning.far_bytes_per_ns / tuning.cycles_per_ns
        self.size = self.dtype.itemsize
        self.lanes = self.target.lanes(self.dtype)
        self.batch, self.rows, self.columns, self.depth = map(extent_of, problem[:4])
        self.terms = self.batch * self.rows * self.columns * self.depth
        self.room = tuning.l2_bytes // 2
        self.out_bytes = self.batch * self.rows * self.columns * self.size
        self.a_bytes = footprint(problem.a, problem.batch, problem.rows, problem.depth)
        self.b_bytes = footprint(problem.b, problem.batch, problem.columns, problem.depth)
        self._copies: dict[tuple[Operand, Partition, Partition, bool], float] = {}

    def suits(self, form: Form) -> bool:
        """Whether a form of kernel can run the problem, and is worth a thought."""
        if form is Form.SWEEP:
            is_dense = any(
                self.problem.b.strides[x.name] == self.size for x in self.problem.columns[-1:]
            )
            return is_dense and self.b_bytes > self.room // 2 and self.depth > SWEEP_DEPTH
        if form is Form.LINES:
            return self.column_line < self.columns
        return True

    @cached_property
    def column_line(self) -> int:
        """The columns in a line that can be read in place, or all of them if there is none."""
        problem = self.problem
        line = self._line(partition_of(problem.columns, self.columns).first(), problem.b)
        return self.columns if line is None else line

    def patch_columns(self, patch: Patch) -> int:
        if patch.form is Form.LINES:
            return patch.width * self.column_line
        return patch.width * (1 if patch.form is Form.DOTS else self.lanes)

    def longest_chunk(self, patch: Patch, columns: int) -> int:
        """A chunk of `b` that is read again takes a quarter of L2 at most."""
        if patch.form is Form.SWEEP:
            return LONGEST_CHUNK * SWEEP_DEPTH
        if patch.form is Form.LINES:
            return LONGEST_CHUNK
        accurate = LONGEST_CHUNK * (self.lanes if patch.form is Form.DOTS else 1)
        return max(min(accurate, self.room // 2 // (columns * self.size)), self.lanes)

    def arithmetic(self, patch: Patch, rows: Partition, columns: Partition, chunks: int) -> float:
        """The cycles of all the patches, with their operands at hand."""
        depth, unit = ceil_div(self.depth, chunks), self.patch_columns(patch)
        if patch.form is Form.LINES:
            # Loads straddle cache lines, and every second element takes two of them.
            load_cost = 2 * self.problem.b.strides[columns.group[-1].name] // self.size
            line = min(self.column_line, columns.size)
            panels = _pieces(columns, unit) * ceil_div(line, self.lanes)
            strip = panels * self._patch_cycles(patch, depth, load_cost)
        elif patch.form is Form.DOTS:
            strip = _pieces(columns, unit) * self._patch_cycles(patch, depth, 2)
        else:
            strip = 0
            for number, length in _lengths(columns):
                full, left = divmod(length, unit)
                strip += number * full * self._patch_cycles(patch, depth)
                if left:
                    tail = patch._replace(width=ceil_div(left, self.lanes))
                    strip += number * self._patch_cycles(tail, depth)
        share = min(0.5 + (unit / 2 + self.lanes) / self.rows, 1) if self.problem.symmetric else 1
        return self.batch * _pieces(rows, patch.rows) * chunks * strip * share

    def _patch_cycles(self, patch: Patch, depth: int, load_cost: float = 1) -> float:
        """Two loads a cycle, and four cycles from one term of a sum to the next.

        `load_cost` is the number of plain loads that a load of a vector is worth.
        """
        sums = patch.rows * patch.width
        loads = patch.width * load_cost + patch.rows * (load_cost if patch.form is Form.DOTS else 1)
        step = max(sums / self.tuning.multiply_adds_per_cycle, loads / 2, 4) + loads / 16
        if patch.form is Form.DOTS:
            # Both operands pass through L1 at the full width of a vector.
            return ceil_div(depth, self.lanes) * (step + loads / 12) + 25 + 4 * sums
        step += patch.rows / 8  # Each row of `a` is a stream of its own.
        if patch.form is Form.SWEEP:
            return depth * step + ceil_div(depth, SWEEP_DEPTH) * (6 + 2 * sums)
        return depth * step + 25 + 2 * sums

    def evaluate(
        self, patch: Patch, sizes: Sequence[int], chunk: Partition | None = None
    ) -> Tiling:
        """`sizes` are those wanted for a tile's batch, rows, columns and depth."""
        problem = self.problem
        batch = partition_of(problem.batch, sizes[0])
        rows = partition_of(problem.rows, sizes[1], patch.rows)
        columns = partition_of(problem.columns, sizes[2], self.patch_columns(patch))
        split = partition_of(problem.depth, sizes[3], self.lanes)
        if chunk is None:
            longest = self.longest_chunk(patch, columns.size)
            chunk = (
                split if split.size <= longest else partition_of(problem.depth, longest, self.lanes)
            )
        return self.price(patch, batch, rows, columns, split, chunk)

    def price(
        self,
        patch: Patch,
        batch: Partition,
        rows: Partition,
        columns: Partition,
        split: Partition,
        chunk: Partition,
        is_whole: tuple[bool, bool] = (True, True),
    ) -> Tiling:
        """Of `a` and `b`, one that `is_whole` exists before the step, and so can be packed once."""
        problem = self.problem
        chunks = split.number * math.prod(map(ceil_div, split.sizes, chunk.sizes))
        cycles = self.arithmetic(patch, rows, columns, chunks)
        if patch.form is Form.DOTS:
            a_options = self._dot_factor(problem.a, rows, chunk, columns.number, cycles)
            b_options = self._dot_factor(problem.b, columns, chunk, rows.number, cycles)
        else:
            panels = _pieces(columns, patch.width * self.lanes)
            a_options = self._broadcast_factor(rows, chunk, columns.number, panels)
            b_options = self._vector_factor(patch, rows, columns, chunk)
        (a, a_cycles), (b, b_cycles) = (
            min(
                (option for option in options if exists or option[0] is not Packing.SHARED),
                key=lambda option: option[1],
                default=(Packing.TILE, math.inf),
            )
            for options, exists in zip((a_options, b_options), is_whole, strict=True)
        )
        staged, out_cycles = self._staging(rows, columns, split.number, chunks, patch)
        calls = chunks * (1 + (a is Packing.TILE) + (b is Packing.TILE)) + staged
        blocks = batch.number * rows.number * columns.number
        cycles += blocks * (
            split.number * self.tuning.tile_cycles + calls * self.tuning.call_cycles
        )
        cycles += a_cycles + b_cycles + out_cycles
        if columns.size * chunk.size * self.size > self.tuning.l1_bytes:
            cycles += self._loads_of_b(patch, rows) * self.tuning.l2_load_cycles
        prefetches = self._prefetches(patch, a)
        partitions = batch, rows, columns, split, chunk
        tiles = blocks * split.number
        share = batch.size * rows.size * columns.size * split.size / self.terms
        score = self._score(cycles, tiles, share)
        return Tiling(problem, patch, *partitions, a, b, staged, prefetches, cycles, tiles, score)

    def _score(self, cycles: float, tiles: int, share: float) -> float:
        """Cores wait while the last tile runs, and a whole one has `share` of the work."""
        if cycles < self.tuning.parallel_cycles:
            return 2 * cycles
        idle = 1.0 if tiles % 2 or self.problem.symmetric else 0.3
        return cycles * (1 + idle * share) + self.tuning.parallel_cycles / 2

    def _prefetches(self, patch: Patch, a: Packing) -> bool:
        """Thin products are bound by their loads, so they gain only when L3 is too small."""
        if patch.form is Form.SWEEP:
            return self.b_bytes > self.target.l3_bytes // 4
        is_thin = patch.form is Form.DOTS and patch.width == 1
        near = self.target.l3_bytes // 4 if is_thin else self.room // 2
        return a is not Packing.TILE and self.a_bytes > near

    def _loads_of_b(self, patch: Patch, rows: Partition) -> float:
        return _pieces(rows, patch.rows) * self.batch * self.columns * self.depth / self.lanes

    def _packed_along_depth(
        self, array: Operand, free: Partition, chunk: Partition, tiles: int
    ) -> Iterator[_Option]:
        """For an operand that `tiles` tiles each need."""
        elements = self.batch * extent_of(free.group) * self.depth
        nbytes = footprint(array, self.problem.batch, free.group, self.problem.depth)
        fetch = self._far(nbytes)
        copy = elements * self._copy(array, free, chunk)
        spill = elements * self._spill(free.size * chunk.size)
        yield Packing.TILE, tiles * (copy + fetch + spill)
        if elements * self.size <= min(
            self.tuning.largest_temporary_bytes, max(2 * nbytes, self.room)
        ):
            stream = tiles * self._far(elements * self.size) * self.tuning.unhidden_share
            yield Packing.SHARED, self._handover(elements * self.size) + copy + 2 * fetch + stream

    def _dot_factor(
        self, array: Operand, free: Partition, chunk: Partition, tiles: int, arithmetic: float
    ) -> Iterator[_Option]:
        yield from self._packed_along_depth(array, free, chunk, tiles)
        line = self._line(chunk.first(), array)
        if line is not None and can_walk(free.first(), array):
            nbytes = footprint(array, self.problem.batch, free.group, self.problem.depth)
            slowing = (round_up(line, self.lanes) + 4) / line if line < chunk.size else 1
            if self.depth > 1 and array.strides[chunk.group[-1].name] != self.size:
                slowing *= 2
            yield (
                Packing.NONE,
                tiles * self._far(nbytes) * self.tuning.unhidden_share + arithmetic * (slowing - 1),
            )

    def _broadcast_factor(
        self, rows: Partition, chunk: Partition, tiles: int, passes: int
    ) -> Iterator[_Option]:
        """For `a`, which `tiles` tiles each need, and which patches read `passes` times."""
        a, elements = self.problem.a, self.batch * self.rows * self.depth
        yield from self._packed_along_depth(a, rows, chunk, tiles)
        if not (can_walk(chunk.first(), a) and can_walk(rows.first(), a)):
            return
        fetch = self._far(self.a_bytes)
        along = abs(a.strides[chunk.group[-1].name]) if chunk.group else 0
        is_one_run = run_stride(chunk.first(), a) is not None
        if not is_one_run and along <= _NEAR_ELEMENTS * self.size:
            yield (
                Packing.NONE,
                tiles * fetch * 2 * self.tuning.unhidden_share + passes * elements / 12,
            )
        elif is_one_run and (along <= self.size or along * chunk.size <= self.tuning.l1_bytes):
            yield Packing.NONE, tiles * fetch * self.tuning.unhidden_share
        elif is_one_run and along * chunk.size <= self.room // 2:
            yield Packing.NONE, tiles * fetch + passes * elements / 8
        else:
            yield Packing.NONE, passes * (elements / 2 + 3 * fetch)

    def _vector_factor(
        self, patch: Patch, rows: Partition, columns: Partition, chunk: Partition
    ) -> Iterator[_Option]:
        """For `b`, when it is loaded along the columns."""
        b, elements = self.problem.b, self.batch * self.columns * self.depth
        fetch = rows.number * self._far(self.b_bytes)
        # Short runs defeat the hardware's prefetching.
        scatter = (
            256 / (columns.size * self.size) if run_stride(columns.first(), b) == self.size else 0
        )
        if patch.form is Form.OUTER:
            copy = elements * self._copy(b, chunk, columns)
            yield Packing.TILE, rows.number * copy + fetch * (1 + scatter)
            if elements * self.size <= self.room:
                yield Packing.SHARED, self._handover(elements * self.size) + 2 * copy
        if not can_walk(chunk.first(), b):
            return
        loads = self._loads_of_b(patch, rows)
        if patch.form is Form.LINES:
            if self._line(columns.first(), b) is not None:
                reach = footprint(b, _axes_of(columns), _axes_of(chunk))
                yield Packing.NONE, fetch + loads * (0.1 if reach <= self.room else 1)
        elif run_stride(columns.first(), b) != self.size:
            return
        elif patch.form is Form.SWEEP:
            yield Packing.NONE, fetch * (0.5 + 2 * scatter) + loads * 0.1
        else:
            # Rows that lie far apart crowd into a few sets of the cache, and are fetched again.
            reach = sum((x.size - 1) * abs(b.strides[x.axis.name]) for x in chunk.first())
            yield Packing.NONE, fetch + loads * (0.1 if reach <= self.room else 4)

    def _line(self, spans: Sequence[Span], array: Operand) -> int | None:
        """The length of the lines in which vectors can be loaded from an array, if they can."""
        outer, inner = into_lines(spans, array)
        if run_stride(inner, array) in (self.size, 2 * self.size) and can_walk(outer, array):
            return math.prod(span.size for span in inner)
        return None

    def _staging(
        self, rows: Partition, columns: Partition, splits: int, chunks: int, patch: Patch
    ) -> tuple[bool, float]:
        out, elements = self.problem.out, self.batch * self.rows * self.columns
        spill = elements * self._spill(rows.size * columns.size)
        cycles = (chunks - splits) * spill
        # Short runs of a large result defeat the hardware's prefetching.
        cycles += self._far(self.out_bytes) * 256 / max(columns.size * self.size, 256)
        if splits > 1:
            parts = splits * self.out_bytes
            cycles += self._handover(parts // 2) + 4 * parts / self.far_bytes_per_cycle
        elif self._can_store(patch.form, rows.first(), columns.first()):
            return False, cycles
        return splits == 1, cycles + spill + elements * self._copy(out, rows, columns, packs=False)

    def _can_store(self, form: Form, rows: Sequence[Span], columns: Sequence[Span]) -> bool:
        out = self.problem.out
        if form is Form.DOTS:
            return can_walk(rows, out) and can_walk(columns, out)
        outer, line = into_lines(columns, self.problem.b) if form is Form.LINES else ((), columns)
        return run_stride(line, out) == self.size and can_walk(rows, out) and can_walk(outer, out)

    def _copy(
        self, array: Operand, outer: Partition, inner: Partition, packs: bool = True
    ) -> float:
        """Cycles an element to copy a block into dense rows, or out of them."""
        key = array, outer, inner, packs
        if key not in self._copies:
            rows, columns = outer.first(), inner.first()
            dense = dense_array(Storage.SCRATCH, array, rows, columns)
            to, source = (dense, array) if packs else (array, dense)
            self._copies[key] = copy_cycles(self.target, rows + columns, to, source)
        return self._copies[key]

    def _far(self, nbytes: int) -> float:
        return nbytes / self.far_bytes_per_cycle if nbytes > self.room else 0

    def _handover(self, nbytes: int) -> float:
        """The cost of a step of its own whose results all cores then read."""
        tuning = self.tuning
        return (
            tuning.step_cycles
            + min(nbytes, tuning.handover_bytes) / tuning.handover_bytes_per_cycle
        )

    def _spill(self, elements: int) -> float:
        """Cycles an element for a tile's block to leave L2 and come back."""
        return self._far(elements * self.size) / elements


def _axes_of(partition: Partition) -> Group:
    return tuple(span.axis._replace(extent=span.size) for span in partition.first())


def _lengths(partition: Partition) -> list[tuple[int, int]]:
    """How many boxes there are of each size."""
    if not partition.group:
        return [(1, 1)]
    outer = extent_of(partition.group[: partition.cut])
    full, rest = divmod(partition.group[partition.cut].extent, partition.block)
    return [(outer * full, partition.size), (outer, rest * (partition.size // partition.block))]


def _pieces(partition: Partition, size: int) -> int:
    """How many runs of `size` it takes to cover all of the boxes, each on its own."""
    return sum(number * ceil_div(length, size) for number, length in _lengths(partition))
