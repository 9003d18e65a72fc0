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
# Multiply-adds in one call, for blocks that are thin in all but their rows.
_LARGEST_BLOCK = 1 << 21
_CALL_CYCLES = 40
_TILE_CYCLES = 200
_STEP_CYCLES = 2500
# Below this, a second thread costs more than it saves.
_PARALLEL_CYCLES = 12_000
# For data that comes from beyond L2.
_FAR_BYTES_PER_CYCLE = 12
# The share of that time which prefetching fails to hide behind arithmetic.
_UNHIDDEN = 1 / 8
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
        return self.batch.number * self.rows.number * self.columns.number * self.split.number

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
        self.out_bytes = self.batch * self.rows * self.columns * self.size
        self._copies: dict[tuple[Array, Box, Box, bool], float] = {}

    def best(self) -> Tiling:
        """The best of the likely patches, each with tiles halved for as long as that pays."""
        patches = sorted(patches_for(self.target, self.problem.out.dtype), key=self._patch_cycles)
        outer = [patch for patch in patches if not patch.dots]
        dots = next(patch for patch in patches if patch.dots)
        likely = [outer[0], dots if self.columns < self.lanes else outer[1]]
        return min(map(self._descend, likely), key=lambda tiling: tiling.score)

    def _patch_cycles(self, patch: Patch) -> float:
        patches = ceil_div(self.rows, patch.rows) * ceil_div(self.columns, patch.columns)
        return patches * self._run_cycles(patch, min(self.depth, LONGEST_CHUNK))

    def _run_cycles(self, patch: Patch, depth: int) -> float:
        """Two multiply-adds and two loads a cycle, and four cycles from one sum to the next."""
        vectors = patch.columns if patch.dots else patch.columns // self.lanes
        sums, loads = patch.rows * vectors, patch.rows + vectors
        step = max(sums / 2, loads / 2, 4) + loads / 16
        if patch.dots:
            return ceil_div(depth, self.lanes) * step + 25 + 4 * sums
        return depth * step + 25 + 2 * sums

    def _descend(self, patch: Patch) -> Tiling:
        most_terms = _MOST_CHUNKS * self._longest_chunk(patch, 1)
        splits = min(ceil_div(self.depth, most_terms), _LARGEST_TEMPORARY // self.out_bytes)
        chunk = min(self.depth, LONGEST_CHUNK // 4)
        columns = min(self.columns, max(self.room // 2 // (chunk * self.size), patch.columns), 2048)
        rows = min(self.rows, max(2048, _LARGEST_BLOCK // (columns * chunk)))
        item = rows * columns + (rows + columns) * min(self.depth, LONGEST_CHUNK)
        innermost = self.problem.batch[-1].extent if self.problem.batch else 1
        batch = max(min(innermost, self.room // 4 // (item * self.size)), 1)
        sizes: tuple[int, ...] = batch, rows, columns, ceil_div(self.depth, max(splits, 1))
        least = (1, patch.rows, patch.columns, 128)
        best = current = self._evaluate(patch, sizes)
        # One step uphill is allowed: an odd number of tiles can lie between two good choices.
        while current.cycles > _PARALLEL_CYCLES and current.score < 1.1 * best.score:
            options = [(self._evaluate(patch, x), x) for x in self._halvings(sizes, least)]
            if not options:
                break
            current, sizes = min(options, key=lambda option: option[0].score)
            best = min(best, current, key=lambda tiling: tiling.score)
            if current.tiles > 4 * best.tiles:
                break
        return best

    def _halvings(self, sizes: tuple[int, ...], least: Sequence[int]) -> Iterator[tuple[int, ...]]:
        partial_bytes = 2 * ceil_div(self.depth, sizes[3]) * self.out_bytes
        for at, size in enumerate(sizes):
            if size > least[at] and (at < 3 or partial_bytes <= _LARGEST_TEMPORARY):
                yield (*sizes[:at], round_up(ceil_div(size, 2), least[at]), *sizes[at + 1 :])

    def _longest_chunk(self, patch: Patch, columns: int) -> int:
        """A chunk of `b` takes a quarter of L2 at most."""
        accurate = LONGEST_CHUNK * (self.lanes if patch.dots else 1)
        return max(min(accurate, self.room // 2 // (columns * self.size)), self.lanes)

    def _evaluate(self, patch: Patch, sizes: tuple[int, ...]) -> Tiling:
        problem = self.problem
        batch = box_of(problem.batch, sizes[0])
        rows = box_of(problem.rows, sizes[1], patch.rows)
        columns = box_of(problem.columns, sizes[2], patch.columns)
        split = box_of(problem.depth, sizes[3], self.lanes)
        longest = self._longest_chunk(patch, columns.size)
        chunk = split if split.size <= longest else box_of(problem.depth, longest, self.lanes)
        chunks = split.number * math.prod(map(ceil_div, split.sizes, chunk.sizes))

        strips, panels = _pieces(rows, patch.rows), _pieces(columns, patch.columns)
        runs = self.batch * strips * panels * chunks
        cycles = runs * self._run_cycles(patch, ceil_div(self.depth, chunks))
        a, a_cycles = self._pack_along_depth(problem.a, rows, chunk, columns.number, panels, patch)
        if patch.dots:
            b, b_cycles = self._pack_along_depth(problem.b, columns, chunk, rows.number, 0, patch)
        else:
            b, b_cycles = self._pack_along_columns(columns, chunk, rows.number, strips)
        staged, out_cycles = self._staging(rows, columns, split.number, chunks, patch)
        calls = chunks * (1 + (a is Packing.TILE) + (b is Packing.TILE)) + staged
        blocks = batch.number * rows.number * columns.number
        cycles += blocks * (split.number * _TILE_CYCLES + calls * _CALL_CYCLES)
        cycles += a_cycles + b_cycles + out_cycles
        a_bytes = footprint(problem.a, problem.batch, problem.rows, problem.depth)
        streams_a = a is not Packing.TILE and a_bytes > self.room // 2
        boxes = batch, rows, columns, split, chunk
        return Tiling(problem, patch, *boxes, a, b, staged, streams_a, cycles)

    def _pack_along_depth(
        self, array: Array, free: Box, chunk: Box, tiles: int, passes: int, patch: Patch
    ) -> tuple[Packing, float]:
        """For an operand that `tiles` tiles each need, and that patches read `passes` times."""
        elements = self.batch * extent_of(free.group) * self.depth
        nbytes = footprint(array, self.problem.batch, free.group, self.problem.depth)
        fetch = self._far(nbytes)
        copy = elements * self._copy(array, free, chunk)
        spill = elements * self._spill(free.size * chunk.size)
        options = [(Packing.TILE, tiles * (copy + fetch + spill))]
        if elements * self.size <= min(_LARGEST_TEMPORARY, max(2 * nbytes, self.room)):
            stream = tiles * self._far(elements * self.size) * _UNHIDDEN
            options.append((Packing.SHARED, _STEP_CYCLES + copy + 2 * fetch + stream))
        along = run_stride(chunk.first(), array)
        if along is not None and run_stride(free.first(), array) is not None:
            is_compact = abs(along) <= self.size or abs(along) * chunk.size <= self.target.l1_bytes
            if along == self.size or (is_compact and not patch.dots):
                options.append((Packing.NONE, tiles * fetch * _UNHIDDEN))
            elif not patch.dots:
                options.append((Packing.NONE, passes * (elements / 2 + 3 * fetch)))
        return min(options, key=lambda option: option[1])

    def _pack_along_columns(
        self, columns: Box, chunk: Box, tiles: int, passes: int
    ) -> tuple[Packing, float]:
        problem, elements = self.problem, self.batch * self.columns * self.depth
        fetch = self._far(footprint(problem.b, problem.batch, problem.columns, problem.depth))
        copy = elements * self._copy(problem.b, chunk, columns)
        options = [(Packing.TILE, tiles * (copy + fetch))]
        if elements * self.size <= self.room:
            options.append((Packing.SHARED, _STEP_CYCLES + 2 * copy))
        along = run_stride(chunk.first(), problem.b)
        if along is not None and run_stride(columns.first(), problem.b) == self.size:
            # Rows that lie far apart crowd into a few sets of the cache, and are fetched again.
            miss = 0.1 if abs(along) * chunk.size <= self.room else 4
            options.append((Packing.NONE, tiles * fetch + passes * miss * elements / self.lanes))
        return min(options, key=lambda option: option[1])

    def _staging(
        self, rows: Box, columns: Box, splits: int, chunks: int, patch: Patch
    ) -> tuple[bool, float]:
        out, elements = self.problem.out, self.batch * self.rows * self.columns
        cycles = (chunks - splits) * elements * self._spill(rows.size * columns.size)
        # Short runs of a large result defeat the hardware's prefetching.
        cycles += self._far(self.out_bytes) * 256 / max(columns.size * self.size, 256)
        along = run_stride(columns.first(), out)
        if splits > 1:
            # The parts come from other cores' caches.
            cycles += _STEP_CYCLES + 2 * splits * self.out_bytes / _FAR_BYTES_PER_CYCLE
        elif along and (patch.dots or along == self.size) and run_stride(rows.first(), out):
            return False, cycles
        return splits == 1, cycles + elements * self._copy(out, rows, columns, packs=False)

    def _copy(self, array: Array, outer: Box, inner: Box, packs: bool = True) -> float:
        """Cycles an element to copy a block into dense rows, or out of them."""
        key = array, outer, inner, packs
        if key not in self._copies:
            rows, columns = outer.first(), inner.first()
            dense = dense_array(Storage.SCRATCH, array.dtype, rows, columns)
            to, source = (dense, array) if packs else (array, dense)
            self._copies[key] = copy_cycles(self.target, rows + columns, to, source)
        return self._copies[key]

    def _far(self, nbytes: int) -> float:
        return nbytes / _FAR_BYTES_PER_CYCLE if nbytes > self.room else 0

    def _spill(self, elements: int) -> float:
        """Cycles an element for a tile's block to leave L2 and come back."""
        return self._far(elements * self.size) / elements


def _pieces(box: Box, size: int) -> int:
    """How many runs of `size` it takes to cover all of the boxes, each on its own."""
    if not box.group:
        return 1
    full, rest = divmod(box.group[box.cut].extent, box.block)
    inner = box.size // box.block
    each = full * ceil_div(box.size, size) + ceil_div(rest * inner, size)
    return each * extent_of(box.group[: box.cut])
