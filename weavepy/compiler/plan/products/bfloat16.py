"""Turns a product of bfloat16 factors, with float32 sums, into passes.

Where `pairs.py` does not hand it to float32's planner, each tile packs a block of `b`, which stays
in L2, and then takes `a` a strip of rows at a time.
Packing is where terms are paired or widened, so neither factor is ever converted as a whole.
"""

from __future__ import annotations

import math
from dataclasses import replace

from weavepy.compiler.dtypes import FLOAT32, UINT16
from weavepy.compiler.kernels.bfloat16 import SIDE, SQUARE_BYTES, amx_source, packing_source
from weavepy.compiler.kernels.patches import Form, Patch, patches_for
from weavepy.compiler.kernels.products import multiply_call
from weavepy.compiler.llvm.target import DotUnit
from weavepy.compiler.plan.blocks import Block, ceil_div, round_up
from weavepy.compiler.plan.memory import LiteralPool
from weavepy.compiler.plan.nest import Nest, Operand, Product
from weavepy.compiler.plan.products.calls import finish
from weavepy.compiler.plan.products.copies import copy_nest, tile_call
from weavepy.compiler.plan.products.geometry import Loops, dense_array, partition, run_stride
from weavepy.compiler.plan.products.order import LONGEST_CHUNK, plain_order
from weavepy.compiler.plan.products.pairs import in_pairs
from weavepy.compiler.plan.products.problem import Problem, describe_problem
from weavepy.compiler.plan.products.steps import ProductPlan, epilogue_ns, new_sums, sums_in_parts
from weavepy.compiler.program import ALIGNMENT, Buffer, Call, Step, Storage, Word
from weavepy.compiler.symbolic import hint, least, substituted
from weavepy.compiler.tuning import Tuning

_STRIP_ROWS = 96
_MOST_STRIPS = 16
_MOST_COLUMNS = 1024
# The multiply-adds in a cycle, as a multiple of float32's.
_SPEEDS = {DotUnit.NONE: 1, DotUnit.VECTORS: 2, DotUnit.AMX: 8}
# From one pair of a sum to the next, on AVX-512.
_PAIR_CYCLES = 6


def plan_bfloat16(product: Product, literals: LiteralPool, tuning: Tuning) -> list[Nest | Step]:
    if tuning.dot_unit is DotUnit.VECTORS and (paired := in_pairs(product, tuning)):
        copies, words = paired
        copies = [replace(nest, lines=product.lines) for nest in copies]
        tuning = tuning._replace(multiply_add_cycles=_PAIR_CYCLES)
        return [*copies, *ProductPlan(words, literals, tuning).alone()]
    return _PackingPlan(product, tuning).alone()


class _PackingPlan:
    def __init__(self, product: Product, tuning: Tuning) -> None:
        self._product, self._tuning, self._unit = product, tuning, tuning.dot_unit
        self._lanes = tuning.target.lanes(FLOAT32)
        self._terms_per_word = 1 if self._unit is DotUnit.NONE else 2
        problem = describe_problem(product, tuning)
        self._problem = min(problem, problem.transposed(), key=self._copying_cycles)
        longest = LONGEST_CHUNK * 2 if self._unit is DotUnit.AMX else LONGEST_CHUNK // 2
        self._order = plain_order(self._problem, longest)
        self._patch = self._best_patch(self._problem)

    def alone(self) -> list[Nest | Step]:
        problem, tuning = self._problem, self._tuning
        tile, chunk = self._order.blocks(problem, self._cut())
        tile = tile.spread([*problem.depth, *problem.batch, *problem.columns, *problem.rows])
        chunks = list(tile.within(chunk.sizes))
        tile_ns = math.prod(tile.sizes) / self._terms_per_cycle / tuning.cycles_per_ns
        per_step = ceil_div(len(chunks), math.ceil(hint(tile_ns) / tuning.longest_tile_ns))
        sums, after = None, list[Nest | Step]()
        if tile.number(problem.depth) > 1:
            sums, after[:] = sums_in_parts(problem, tile)
            after += [self._product.epilogue] if self._product.epilogue else []
            problem = problem._replace(out=sums, epilogue=None)
        elif not problem.epilogue and _is_matrix(tile, problem.out, problem.rows, problem.columns):
            sums = problem.out
        elif per_step < len(chunks):
            sums = new_sums(problem, problem.whole, Storage.TEMPORARY)
        elif len(chunks) > 1:
            sums = new_sums(problem, tile, Storage.SCRATCH)
        steps = []
        for first in range(0, len(chunks), per_step):
            calls = [
                call
                for block in chunks[first : first + per_step]
                for call in self._calls(problem, block, sums, block is chunks[-1])
            ]
            ns = tile_ns * per_step / len(chunks)
            steps.append(Step(tile.grid, calls, ns, lambda: self._text(problem, tile, chunk)))
        steps[-1].tile_ns += epilogue_ns(problem) / math.prod(tile.grid)
        steps[-1].stages = (problem.as_nest().stage(),)
        return [replace(each, lines=self._product.lines) for each in [*steps, *after]]

    # Choices. None changes a sum, so this call's sizes make them for the whole plan.

    @property
    def _terms_per_cycle(self) -> int:
        return self._tuning.multiply_adds_per_cycle * self._lanes * _SPEEDS[self._unit]

    def _copying_cycles(self, problem: Problem) -> float:
        """What depends on which factor is `a`: transpositions, and lanes that stay empty."""
        rows, columns, depth = (hint(problem.whole.size(loops)) for loops in problem[1:4])
        transposed = (
            rows * depth * (not _lies_along_depth(problem.a, problem.rows, problem.depth))
            + columns * depth * _lies_along_depth(problem.b, problem.columns, problem.depth)
        ) / self._terms_per_word
        if _last_step(problem.out, problem.columns) != FLOAT32.itemsize:
            transposed += 2 * rows * columns
        empty = rows * (round_up(columns, self._lanes) - columns) * depth
        return transposed * 4 / self._lanes + empty / self._terms_per_cycle

    def _best_patch(self, problem: Problem) -> Patch:
        if self._unit is DotUnit.AMX:
            return Patch(Form.OUTER, 2 * SIDE, 2)
        rows, columns = (hint(problem.whole.size(loops)) for loops in problem[1:3])
        vectors = ceil_div(columns, self._lanes)

        def cycles(patch: Patch) -> float:
            width = min(patch.width, vectors)
            step = max(patch.rows * width, 8) + (patch.rows + 2.5 * width) / 4
            return ceil_div(rows, patch.rows) * vectors / width * step

        return min(patches_for(self._tuning.target, Form.OUTER), key=cycles)

    def _cut(self) -> dict[int, int]:
        """Tiles are as large as L2 allows, and are then halved until each core has a few."""
        problem, tuning = self._problem, self._tuning
        batch, rows, columns, depth = (hint(problem.whole.size(loops)) for loops in problem[:4])
        chunk, part = (hint(math.prod(x)) for x in (self._order.chunk, self._order.part))
        room = tuning.l2_bytes // (1 if self._unit is DotUnit.AMX else 2)
        unit = self._patch.width * self._lanes
        width = max(room * self._terms_per_word // (4 * chunk) // unit, 1) * unit
        width = min(width, _MOST_COLUMNS, columns)
        height = _MOST_STRIPS * _STRIP_ROWS if chunk == part else tuning.l2_bytes // (6 * width)
        height = min(height, _MOST_STRIPS * _STRIP_ROWS, rows)
        while (
            batch * ceil_div(depth, part) * ceil_div(rows, height) * ceil_div(columns, width)
            < (2 * tuning.cores if tuning.cores > 1 else 1)
            and height * width * part > 2 * tuning.parallel_cycles * self._terms_per_cycle
            and max(height, width) > 2 * unit
        ):
            if height > width:
                height = round_up(ceil_div(height, 2), self._patch.rows)
            else:
                width = round_up(ceil_div(width, 2), unit)
        return (
            dict.fromkeys(problem.batch, 1)
            | _runs(problem.whole, problem.rows, height, self._patch.rows)
            | _runs(problem.whole, problem.columns, width, unit)
        )

    # Calls

    def _calls(
        self, problem: Problem, chunk: Block, sums: Operand | None, is_last: bool
    ) -> list[Call]:
        """Without `sums`, each strip has its own."""
        calls, b, b_stride = self._pack(chunk, problem.b, problem.columns, is_a=False)
        strips = chunk.resized(_runs(chunk, problem.rows, _STRIP_ROWS, self._patch.rows))
        for strip in chunk.within(strips.sizes):
            packs, a, a_stride = self._pack(strip, problem.a, problem.rows, is_a=True)
            c = sums or new_sums(problem, strip, Storage.SCRATCH)
            calls += [*packs, self._multiply(strip, (a, a_stride), (b, b_stride), c)]
            calls += finish(problem, strip, c) if is_last else []
        return calls

    def _pack(
        self, block: Block, factor: Operand, free: Loops, is_a: bool
    ) -> tuple[list[Call], Word, int]:
        """The calls, where they leave the words, and the stride of a row, a column or AMX's run."""
        depth, lanes, calls = self._problem.depth, self._lanes, []
        along_depth = _lies_along_depth(factor, free, depth)
        outer, inner = (free, depth) if along_depth else (depth, free)
        if not _is_matrix(block, factor, outer, inner):
            bits = factor._replace(dtype=UINT16)
            factor = dense_array(Storage.SCRATCH, block, bits, outer, inner)
            calls.append(tile_call(copy_nest(self._tuning, block, bits, factor), block))
        deep = ceil_div(block.size(depth), lanes * self._terms_per_word)
        wide = ceil_div(block.size(free), lanes)
        panel = 1
        if self._unit is DotUnit.AMX:
            row, stride = 4 * SIDE, deep * SQUARE_BYTES
            steps = stride, SQUARE_BYTES
        elif is_a:  # An odd number of cache lines apart, as in `dense_array`.
            row = stride = round_up(deep * 4 * lanes, 2 * ALIGNMENT) + ALIGNMENT
            steps = lanes * row, 4 * lanes
        else:
            panel, stride = self._patch.width, 4 * (round_up(deep, 2) * lanes + 2)
            row = 4 * lanes * panel
            steps = stride * lanes * panel, lanes * row
        nbytes = ceil_div(wide, panel) * steps[0]
        packed = Word(0, Buffer(Storage.SCRATCH, nbytes))
        words = [packed, block.address(factor), block.trips(outer).word, block.trips(inner).word]
        words += map(
            Word, (_stride(block, outer, factor), *steps[:: 1 if along_depth else -1], row)
        )
        pairs = self._unit is not DotUnit.NONE
        source = packing_source(self._tuning.target, pairs, along_depth, along_depth != is_a, panel)
        return [*calls, Call(source, tuple(words))], packed, stride

    def _multiply(self, block: Block, a: tuple[Word, int], b: tuple[Word, int], c: Operand) -> Call:
        problem, target = self._problem, self._tuning.target
        rows, columns, depth = map(block.trips, problem[1:4])
        accumulates = Word(int(any(block.starts[loop] for loop in problem.depth)))
        words = [a[0], b[0], block.address(c), accumulates]
        c_row = Word(_stride(block, problem.rows, c))
        if self._unit is DotUnit.AMX:
            words += rows.word, columns.word, depth.word, Word(a[1]), c_row
            return Call(amx_source(target), tuple(words))
        words += Word(columns.size), Word(1), Word(0), Word(0), Word(0)
        words += rows.word, Word(a[1]), c_row, depth.word, Word(4), Word(0)
        words += columns.word, Word(b[1]), Word(4)
        pairs = self._unit is DotUnit.VECTORS
        return multiply_call(
            target,
            FLOAT32,
            self._patch,
            words,
            columns,
            False,
            pairs=pairs,
            counts_terms=pairs,
            panels=True,
        )

    def _text(self, problem: Problem, tile: Block, chunk: Block) -> str:
        batch, rows, columns, depth = map(problem.whole.size, problem[:4])
        *sizes, split = map(tile.size, problem[:4])
        return (
            f"contract {batch} x ({rows} x {depth}) @ ({depth} x {columns}) bfloat16"
            f"{' with an epilogue' if problem.epilogue else ''}\n"
            f"tiles of {' x '.join(map(str, sizes))}, "
            f"depth {split} in chunks of {chunk.size(problem.depth)}, {self._unit.value}"
        )


def _runs(block: Block, loops: Loops, size: int, multiple: int) -> dict[int, int]:
    """`partition`, by this call's sizes. A loop that is not cut is whole at any size."""
    plain = substituted(block.sizes, hint)
    return {
        loop: block.sizes[loop] if run == plain[loop] else least(run, block.sizes[loop])
        for loop, run in partition(plain, loops, size, multiple).items()
    }


def _lies_along_depth(factor: Operand, free: Loops, depth: Loops) -> bool:
    along, across = (_last_step(factor, loops) for loops in (depth, free))
    # A window's taps are as close as its positions, or closer, but make short lines.
    return along < across and (across > 4 * along or len(depth) == 1)


def _last_step(array: Operand, loops: Loops) -> float:
    """The bytes between neighbours in the innermost loop. Infinite if the array does not move."""
    return (abs(hint(array.strides[loops[-1]])) if loops else 0) or math.inf


def _is_matrix(block: Block, array: Operand, outer: Loops, inner: Loops) -> bool:
    """Whether it is dense lines at one stride."""
    is_dense = run_stride(block, inner, array) == array.dtype.itemsize
    return is_dense and run_stride(block, outer, array) is not None


def _stride(block: Block, loops: Loops, array: Operand) -> int:
    stride = run_stride(block, loops, array)
    assert stride is not None
    return stride
