"""What one way to cut a contraction into tiles costs, with the best packing for it.

Only shapes, strides and the CPU target enter the model. Costs are in cycles of one core.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from weavepy.compiler.kernels.patches import SWEEP_DEPTH, Form, Patch
from weavepy.compiler.kernels.spec import CACHE_LINE
from weavepy.compiler.plan.blocks import Block, ceil_div, round_up
from weavepy.compiler.plan.nest import Operand
from weavepy.compiler.plan.products.copies import copy_cycles
from weavepy.compiler.plan.products.geometry import (
    Loops,
    can_walk,
    dense_array,
    into_lines,
    partition,
    run_stride,
)
from weavepy.compiler.plan.products.order import SHORT_CHUNK, Order
from weavepy.compiler.plan.products.problem import Problem
from weavepy.compiler.plan.products.windows import taps_down
from weavepy.compiler.program import Storage

# Taps of a window that are this many elements apart still share cache lines.
_NEAR_ELEMENTS = 4
# With no more, a product is taken for a layer at a small batch, whose weights come from memory.
_FEW_COLUMNS = 128
# What a step of a patch loses if its vectors end in the middle of a cache line.
_STRADDLING_CYCLES = 0.35
# So many keep the arithmetic busy through some of the wait for a panel in L2.
_MANY_SUMS = 12
# Rows that are a multiple of this apart all fall in one set of L1.
_WAY_BYTES = 4096
_MOST_CROWDING = 3  # of the time to fetch them, however short their runs

# Where a factor is copied into dense rows: to scratch by each tile, or once to a temporary.
Packing = Storage | None
_Option = tuple[Packing, float]


class Tiling(NamedTuple):
    problem: Problem
    order: Order
    patch: Patch
    tile: Block
    block: Block  # the tile, with the chunk of its depth that one call sums
    packed: tuple[Packing, Packing]
    staged: bool  # sums are collected in scratch, not in the result
    prefetches: bool  # `b` in a sweep, and otherwise `a`
    cycles: float
    tiles: int
    score: float  # the cycles, and a charge for those that cores stand idle

    @property
    def ns(self) -> float:
        return self.cycles / self.problem.tuning.cycles_per_ns

    def in_panels(self, block: Block) -> bool:
        return self.packed[1] is Storage.SCRATCH and _fits_panels(self.problem, self.patch, block)


class Model:
    """The costs of one orientation of a problem, whose sizes are plain numbers."""

    def __init__(self, problem: Problem, order: Order) -> None:
        self.order = order
        self.problem, self.tuning, whole = problem, problem.tuning, problem.whole
        self.far_bytes_per_cycle = self.tuning.far_bytes_per_ns / self.tuning.cycles_per_ns
        self.size = problem.out.dtype.itemsize
        self.lanes = self.tuning.target.lanes(problem.out.dtype)
        self.batch, self.rows, self.columns, self.depth = map(whole.size, problem[:4])
        self.room = self.tuning.l2_bytes // 2
        self.out_bytes = self.batch * self.rows * self.columns * self.size
        self.a_bytes, self.b_bytes = (x.footprint(whole.sizes) for x in (problem.a, problem.b))
        # The columns in a line that can be read in place, or all of them if there is none.
        self.column_line = self._line(whole, problem.columns, problem.b) or self.columns
        self.taps = taps_down(whole, problem.depth[-1:], problem.columns, problem.b)
        self._copies: dict[tuple[object, ...], float] = {}

    def suits(self, form: Form) -> bool:
        """Whether a form of kernel can run the problem in its order, and is worth a thought."""
        if form is Form.LINES:
            return self.order.form is Form.OUTER and self.column_line < self.columns
        return form is self.order.form

    def patch_columns(self, patch: Patch) -> int:
        if patch.form is Form.LINES:
            return patch.width * self.column_line
        return patch.width * (1 if patch.form is Form.DOTS else self.lanes)

    def arithmetic(self, patch: Patch, block: Block, chunks: int) -> float:
        """The cycles of all the patches, with their operands at hand."""
        depth, unit = ceil_div(self.depth, chunks), self.patch_columns(patch)
        rows, columns = self.problem.rows, self.problem.columns
        if patch.form is Form.LINES:
            # Loads straddle cache lines, and every second element takes two of them.
            b = self.problem.b
            load_cost: float = 2 * b.strides[columns[-1]] // b.dtype.itemsize
            line = min(self.column_line, block.size(columns))
            if patch.rows == 1 and (taps := self.taps):
                load_cost *= taps.rows_per_line / taps.number + 1 / patch.width
            panels = _pieces(block, columns, unit) * ceil_div(line, self.lanes)
            strip = panels * self._patch_cycles(patch, depth, load_cost)
        elif patch.form is Form.DOTS:
            strip = _pieces(block, columns, unit) * self._patch_cycles(patch, depth, 2)
            if self.order.lined:
                line = block.size(self.problem.depth[-1:])
                strip *= (round_up(line, self.lanes) + 4) / line
        else:
            strip = 0
            for number, length in _lengths(block, columns):
                full, left = divmod(length, unit)
                strip += number * full * self._patch_cycles(patch, depth)
                if left:
                    tail = patch._replace(width=ceil_div(left, self.lanes))
                    strip += number * self._patch_cycles(tail, depth)
        share = min(0.5 + (unit / 2 + self.lanes) / self.rows, 1) if self.problem.symmetric else 1
        return self.batch * _pieces(block, rows, patch.rows) * chunks * strip * share

    def _patch_cycles(self, patch: Patch, depth: int, load_cost: float = 1) -> float:
        """`load_cost` is the number of plain loads that a load of a vector is worth."""
        tuning, sums = self.tuning, patch.rows * patch.width
        loads = patch.width * load_cost + patch.rows * (load_cost if patch.form is Form.DOTS else 1)
        busy = max(sums / tuning.multiply_adds_per_cycle, loads / tuning.loads_per_cycle)
        step = max(busy, tuning.multiply_add_cycles) + loads / 16
        if patch.form is Form.DOTS:
            # Both operands pass through L1 at the full width of a vector.
            return (
                ceil_div(depth, self.lanes) * (step + loads / 12) + tuning.patch_cycles + 4 * sums
            )
        step += patch.rows / 8  # Each row of `a` is a stream of its own.
        if patch.form is Form.SWEEP:
            return depth * step + ceil_div(depth, SWEEP_DEPTH) * (6 + 2 * sums)
        if patch.width > 2 and patch.width * tuning.target.vector_bytes % CACHE_LINE:
            step += _STRADDLING_CYCLES
        return depth * step + tuning.patch_cycles + 2 * sums

    def evaluate(self, patch: Patch, sizes: Sequence[int]) -> Tiling:
        """`sizes` are wanted for a tile's batch, rows and columns."""
        problem, cut = self.problem, dict[int, int]()
        for loops, size, unit in zip(problem[:3], sizes, self.units(patch), strict=True):
            cut |= partition(problem.whole.extents, loops, size, unit)
        return self.price(patch, *self.order.blocks(problem, cut))

    def units(self, patch: Patch) -> tuple[int, int, int]:
        """What a tile's batch, rows and columns are best a multiple of."""
        return 1, patch.rows, self.patch_columns(patch)

    def price(self, patch: Patch, tile: Block, block: Block, shared: Loops = ()) -> Tiling:
        """A factor that a group makes along the `shared` loops is not there to be packed once."""
        problem, tuning = self.problem, self.tuning
        batch, rows, columns, depth = problem[:4]
        splits = tile.number(depth)
        chunks = splits * math.prod(map(ceil_div, tile.sizes, block.sizes))
        cycles = self.arithmetic(patch, block, chunks)
        if patch.form is Form.DOTS:
            a_options = self._dot_factor(block, problem.a, rows, block.number(columns), cycles)
            b_options = self._dot_factor(block, problem.b, columns, block.number(rows), cycles)
        else:
            a_options = self._broadcast_factor(patch, block)
            b_options = self._vector_factor(patch, block)
        (a, a_cycles), (b, b_cycles) = (
            min(
                (x for x in options if x[0] is not Storage.TEMPORARY or {*free}.isdisjoint(shared)),
                key=lambda option: option[1],
                default=(Storage.SCRATCH, math.inf),
            )
            for options, free in ((a_options, rows), (b_options, columns))
        )
        staged, out_cycles = self._staging(patch, block, splits, chunks)
        calls = chunks * (1 + (a, b).count(Storage.SCRATCH)) + staged
        blocks = tile.number(batch + rows + columns)
        cycles += blocks * (splits * tuning.tile_cycles + calls * tuning.call_cycles)
        cycles += a_cycles + b_cycles + out_cycles
        if block.size(columns + depth) * self.size > tuning.resident_bytes:
            is_stream = b is Storage.SCRATCH and _fits_panels(problem, patch, block)
            is_hidden = is_stream and patch.rows * patch.width >= _MANY_SUMS
            each = tuning.panel_load_cycles if is_hidden else tuning.l2_load_cycles
            cycles += self._loads_of_b(patch, block) * each
        prefetches, tiles = self._prefetches(patch, block, a), blocks * splits
        score = self._score(cycles, tiles, math.prod(tile.sizes) / math.prod(tile.extents))
        choices = (a, b), staged, prefetches
        return Tiling(problem, self.order, patch, tile, block, *choices, cycles, tiles, score)

    def _score(self, cycles: float, tiles: int, share: float) -> float:
        """Cores wait while the last tile runs, and a whole one has `share` of the work."""
        if cycles < self.tuning.parallel_cycles:
            return 2 * cycles
        idle = 1.0 if tiles % 2 or self.problem.symmetric else 0.3
        return cycles * (1 + idle * share) + self.tuning.parallel_cycles / 2

    def _prefetches(self, patch: Patch, block: Block, a: Packing) -> bool:
        """Thin products are bound by their loads, so they gain only when L3 is too small."""
        if patch.form in (Form.DOTS, Form.SWEEP) and self.tuning.follows_rows:
            return False
        large = self.tuning.target.l3_bytes // 4
        is_thin = patch.form is Form.DOTS and patch.width == 1
        # With narrower vectors, steps are short and have little time to spare.
        is_narrow = self.tuning.target.vector_bytes < CACHE_LINE
        if patch.form is Form.SWEEP:
            return self.b_bytes > large and not is_narrow
        if is_narrow and is_thin and self.depth * self.size >= self.tuning.stream_bytes:
            return False  # The hardware follows such long rows by itself.
        if is_narrow and patch.form is Form.OUTER:
            _, rows, _, depth, factor = self.problem[:5]
            is_near = self.columns > _FEW_COLUMNS and self.a_bytes <= 2 * large
            is_window = run_stride(block, depth, factor) is None
            if is_window or (is_near and _is_crowded(block, rows, factor)):
                return False
        return a is not Storage.SCRATCH and self.a_bytes > (large if is_thin else self.room // 2)

    def _loads_of_b(self, patch: Patch, block: Block) -> float:
        strips = _pieces(block, self.problem.rows, patch.rows)
        return strips * self.batch * self.columns * self.depth / self.lanes

    def _packed_along_depth(
        self, block: Block, array: Operand, free: Loops, tiles: int
    ) -> Iterator[_Option]:
        """For an operand that `tiles` tiles each need."""
        elements = self.batch * self.problem.whole.size(free) * self.depth
        nbytes, packed_bytes = array.footprint(block.extents), elements * self.size
        fetch = self._far(nbytes)
        copy = elements * self._copy(block, array, free, self.problem.depth)
        spill = elements * self._spill(block.size(free) * block.size(self.problem.depth))
        scatter = self._scatter(block, free, array)
        yield Storage.SCRATCH, tiles * (copy + fetch * (1 + scatter) + spill)
        if packed_bytes <= min(self.tuning.largest_temporary_bytes, max(2 * nbytes, self.room)):
            stream = tiles * self._far(packed_bytes) * self.tuning.unhidden_share
            fetches = 2 + self._crowding(block, array, CACHE_LINE)
            yield Storage.TEMPORARY, self._handover(packed_bytes) + copy + fetches * fetch + stream

    def _dot_factor(
        self, block: Block, array: Operand, free: Loops, tiles: int, arithmetic: float
    ) -> Iterator[_Option]:
        yield from self._packed_along_depth(block, array, free, tiles)
        outer, line = self.order.lines(self.problem)
        stride, can_walk_all = run_stride(block, line, array), can_walk(block, free, array)
        size = array.dtype.itemsize
        if stride in (size, 2 * size) and can_walk_all and can_walk(block, outer, array):
            fetch = tiles * self._far(array.footprint(block.extents))
            yield None, fetch * self.tuning.unhidden_share + arithmetic * (stride != size)

    def _broadcast_factor(self, patch: Patch, block: Block) -> Iterator[_Option]:
        """For `a`, when its elements are broadcast."""
        _, rows, columns, depth, a = self.problem[:5]
        tiles, passes = block.number(columns), _pieces(block, columns, patch.width * self.lanes)
        yield from self._packed_along_depth(block, a, rows, tiles)
        if not (can_walk(block, depth, a) and can_walk(block, rows, a)):
            return
        fetch, elements = self._far(self.a_bytes), self.batch * self.rows * self.depth
        along = abs(a.strides[depth[-1]]) if depth else 0
        reach, is_one_run = along * block.size(depth), run_stride(block, depth, a) is not None
        is_one_filter = self.rows == 1 and self.depth * self.size <= self.tuning.run_start_bytes
        if not is_one_run and is_one_filter:
            yield None, 0
        elif not is_one_run and along <= _NEAR_ELEMENTS * self.size:
            lookups = passes * elements / min(2 * patch.rows, 12)  # Each step reads a table.
            yield None, tiles * fetch * 2 * self.tuning.unhidden_share + lookups
        elif is_one_run and (along <= self.size or reach <= self.tuning.l1_bytes):
            yield None, tiles * fetch * self.tuning.unhidden_share
        elif is_one_run and reach <= self.room // 2:
            yield None, tiles * fetch + passes * elements / 8
        else:
            yield None, passes * (elements / 2 + 3 * fetch)

    def _vector_factor(self, patch: Patch, block: Block) -> Iterator[_Option]:
        """For `b`, when it is loaded along the columns."""
        batch, rows, columns, depth, _, b = self.problem[:6]
        elements, tiles = self.batch * self.columns * self.depth, block.number(rows)
        fetch, is_dense = (
            tiles * self._far(self.b_bytes),
            run_stride(block, columns, b) == b.dtype.itemsize,
        )
        scatter, loads = self._scatter(block, columns, b), self._loads_of_b(patch, block)
        if patch.form is not Form.LINES:
            copy = elements * self._copy(block, b, depth, columns)
            reading = 0.0
            if not _fits_panels(self.problem, patch, block):
                reading = self._from_rows(patch, block, block.size(columns) * self.size)
            yield Storage.SCRATCH, tiles * copy + fetch * (1 + scatter) + reading
            if elements * self.size <= self.room:
                reading = self._from_rows(patch, block, self.columns * self.size)
                yield Storage.TEMPORARY, self._handover(elements * self.size) + 2 * copy + reading
        if not can_walk(block, depth, b):
            return
        if patch.form is Form.LINES:
            if self._line(block, columns, b):
                reach = b.footprint(block.resized(dict.fromkeys(batch, 1)).sizes)
                each = 0.1 if reach <= self.room else 1
                if patch.rows > 1 and self.column_line % self.lanes:
                    each += self.tuning.masked_load_cycles * self.lanes / self.column_line
                yield None, fetch + loads * each
        elif is_dense and patch.form is Form.SWEEP:
            yield None, fetch * (0.5 + 2 * scatter) + loads * 0.1
        elif is_dense:
            # Rows that lie far apart crowd into a few sets of the cache, and are fetched again.
            reach = sum((block.sizes[loop] - 1) * abs(b.strides[loop]) for loop in depth)
            reading = self._from_rows(patch, block, reach // max(block.size(depth) - 1, 1))
            yield None, fetch + loads * (0.1 if reach <= self.room else 4) + reading

    def _from_rows(self, patch: Patch, block: Block, row_bytes: int) -> float:
        """What it costs beyond panels to load `b` from rows that are so far apart."""
        tuning, unit = self.tuning, self.patch_columns(patch)
        loads, columns = self._loads_of_b(patch, block), block.size(self.problem.columns)
        straddled = CACHE_LINE * bool(row_bytes % CACHE_LINE)
        # Rows that are a multiple of a power of two apart leave the sets between them unused.
        taken = max(columns * self.size + straddled, row_bytes & -row_bytes)
        is_far = taken * block.size(self.problem.depth) > tuning.resident_bytes
        cycles = tuning.skipping_load_cycles * (is_far and row_bytes > unit * self.size)
        if columns % self.lanes:
            cycles += tuning.masked_load_cycles * self.lanes / columns
        return loads * cycles

    def _scatter(self, block: Block, loops: Loops, array: Operand) -> float:
        """The share that fetching loses, if the block is short runs of memory along the loops."""
        is_dense = bool(loops) and run_stride(block, loops, array) == array.dtype.itemsize
        run = block.size(loops) * self.size
        return is_dense * max(self.tuning.run_start_bytes / run, self._crowding(block, array, run))

    def _crowding(self, block: Block, array: Operand, run: int) -> float:
        """The same for runs in crowded rows. Only a short chunk leaves room for longer ones."""
        depth = self.problem.depth
        if block.size(depth) > SHORT_CHUNK or not _is_crowded(block, depth, array):
            return 0
        return min(self.tuning.crowded_start_bytes / run, _MOST_CROWDING)

    def _line(self, block: Block, loops: Loops, array: Operand) -> int:
        """The length of the lines in which vectors can be loaded from an array, or else 0."""
        outer, line = into_lines(block, loops, array)
        is_dense = run_stride(block, line, array) in (
            array.dtype.itemsize,
            2 * array.dtype.itemsize,
        )
        return block.size(line) if is_dense and can_walk(block, outer, array) else 0

    def _staging(self, patch: Patch, block: Block, splits: int, chunks: int) -> tuple[bool, float]:
        _, rows, columns, _, _, _, out = self.problem[:7]
        elements, start = self.batch * self.rows * self.columns, self.tuning.run_start_bytes
        spill = elements * self._spill(block.size(rows + columns))
        cycles = (chunks - splits) * spill
        cycles += self._far(self.out_bytes) * start / max(block.size(columns) * self.size, start)
        if splits > 1:
            parts = splits * self.out_bytes
            cycles += self._handover(parts // 2) + 4 * parts / self.far_bytes_per_cycle
        elif self.problem.rounds and columns and out.strides[columns[-1]] == self.size:
            return True, cycles + 2 * spill  # The epilogue reads them there, with no copy.
        elif self._can_store(patch.form, block) and not self._is_contended(block, chunks):
            return False, cycles
        copy = elements * self._copy(block, out, rows, columns, packs=False)
        return splits == 1, cycles + spill + copy

    def _is_contended(self, block: Block, chunks: int) -> bool:
        """Whether tiles side by side would keep taking the ends of their rows from each other."""
        _, rows, columns = self.problem[:3]
        is_small = block.size(rows + columns) * self.size <= self.room // 2
        return chunks > 2 and is_small and block.number(columns) > 1

    def _can_store(self, form: Form, block: Block) -> bool:
        """Lines of the result are stored as vectors, but dot products one by one."""
        _, rows, columns, _, _, b, out = self.problem[:7]
        outer, line = (columns, ()) if form is Form.DOTS else ((), columns)
        if form is Form.LINES:
            outer, line = into_lines(block, columns, b)
        is_dense = run_stride(block, line, out) == self.size
        return is_dense and can_walk(block, rows, out) and can_walk(block, outer, out)

    def _copy(
        self, block: Block, array: Operand, outer: Loops, inner: Loops, packs: bool = True
    ) -> float:
        """Cycles an element to copy a block into dense rows, or out of them."""
        key = array.strides, packs, outer, *(block.sizes[loop] for loop in (*outer, *inner))
        if key not in self._copies:
            dense = dense_array(Storage.SCRATCH, block, array, outer, inner)
            block = block.resized(dict.fromkeys(self.problem.batch, 1))
            source, to = (array, dense) if packs else (dense, array)
            self._copies[key] = copy_cycles(self.tuning, block, source, to)
        return self._copies[key]

    def _far(self, nbytes: int) -> float:
        return nbytes / self.far_bytes_per_cycle if nbytes > self.room else 0

    def _handover(self, nbytes: int) -> float:
        """The cost of a step of its own whose results all cores then read."""
        slow_bytes = min(nbytes, self.tuning.handover_bytes)
        return self.tuning.step_cycles + slow_bytes / self.tuning.handover_bytes_per_cycle

    def _spill(self, elements: int) -> float:
        """Cycles an element for a tile's block to leave L2 and come back."""
        return self._far(elements * self.size) / elements


def _fits_panels(problem: Problem, patch: Patch, block: Block) -> bool:
    """Whether a tile that packs this block of `b` does so in panels. It must be a plain matrix."""
    batch, _, columns, depth, _, b, out = problem[:7]
    if patch.form is not Form.OUTER or b.dtype != out.dtype:
        return False
    item, *strides = (run_stride(block, loops, b) for loops in (batch, columns, depth))
    return all(x is not None for x in (item, *strides)) and b.dtype.itemsize in strides


def _is_crowded(block: Block, loops: Loops, array: Operand) -> bool:
    return (run_stride(block, loops, array) or 1) % _WAY_BYTES == 0


def _lengths(block: Block, loops: Loops) -> list[tuple[int, int]]:
    """How many blocks there are of each size. At most one of the loops is cut unevenly."""
    number, size = block.number(loops), block.size(loops)
    for loop in loops:
        full, rest = divmod(block.extents[loop], block.sizes[loop])
        if rest:
            short = number // (full + 1)
            return [(number - short, size), (short, size // block.sizes[loop] * rest)]
    return [(number, size)]


def _pieces(block: Block, loops: Loops, size: int) -> int:
    """How many runs of `size` it takes to cover all of the blocks, each on its own."""
    return sum(number * ceil_div(length, size) for number, length in _lengths(block, loops))
