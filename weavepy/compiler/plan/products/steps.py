"""Turns a product into passes: in tiles of its own, or on the rows of a group's tiles."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from weavepy.compiler.kernels.body import Instruction
from weavepy.compiler.llvm.target import DotUnit
from weavepy.compiler.plan.blocks import Block, Cut, ceil_div, replaced, whole
from weavepy.compiler.plan.memory import LiteralPool
from weavepy.compiler.plan.nest import Nest, Operand, Product, transfer
from weavepy.compiler.plan.products.calls import finish, multiply, pack
from weavepy.compiler.plan.products.copies import arrange, copy_nest, tile_call
from weavepy.compiler.plan.products.costs import Model, Tiling
from weavepy.compiler.plan.products.geometry import Loops, dense_array, run_stride
from weavepy.compiler.plan.products.order import choose_order
from weavepy.compiler.plan.products.problem import Problem, describe_problem
from weavepy.compiler.plan.products.search import choose_tiling, plain_problem
from weavepy.compiler.plan.products.windows import with_taps_last
from weavepy.compiler.plan.tiling import duration_ns
from weavepy.compiler.plan.vectorise import Vectorised, along_last_loop
from weavepy.compiler.program import Call, Step, Storage
from weavepy.compiler.symbolic import hint, substituted, unguarded, varies
from weavepy.compiler.tuning import Tuning

_PACKING = {
    None: "in place",
    Storage.SCRATCH: "packed by each tile",
    Storage.TEMPORARY: "packed once",
}


class ProductPlan:
    """For non-empty float32 or float64 operands. Beside float32, one factor may be bfloat16."""

    def __init__(self, product: Product, literals: LiteralPool, tuning: Tuning) -> None:
        self._product, self._literals, self._tuning = product, literals, tuning
        self._problem = with_taps_last(describe_problem(product, tuning))
        self._order = choose_order(self._problem)

    # In tiles of its own

    def alone(self) -> list[Nest | Step]:
        tiling = choose_tiling(self._problem, self._order)
        problem, tile = tiling.problem, _spread(tiling)
        chunks = list(tile.within(tiling.block.sizes))
        tile_ns = tiling.ns / tiling.tiles
        per_step = ceil_div(len(chunks), math.ceil(hint(tile_ns) / self._tuning.longest_tile_ns))
        is_split, sums, after = tile.number(problem.depth) > 1, problem.out, list[Nest | Step]()
        if is_split:
            sums, after[:] = sums_in_parts(problem, tile)
        elif tiling.staged and per_step < len(chunks):
            sums = new_sums(problem, problem.whole, Storage.TEMPORARY)
        elif tiling.staged:
            sums = new_sums(problem, tile, Storage.SCRATCH)
        if problem.symmetric:
            after.append(_mirror(problem))
        # The epilogue needs whole sums. It need not be symmetric, so it waits for the mirror too.
        if after and self._product.epilogue:
            after.append(self._product.epilogue)
        problem = problem._replace(
            out=sums if is_split else problem.out, epilogue=None if after else problem.epilogue
        )
        packs, tiling = pack(tiling._replace(problem=problem), problem.whole, Storage.TEMPORARY)
        steps = []
        for first in range(0, len(chunks), per_step):
            blocks = chunks[first : first + per_step]
            calls = [call for x in blocks for call in multiply(tiling, x, sums, self._literals)]
            steps.append(
                Step(tile.grid, calls, tile_ns * per_step / len(chunks), partial(_text, tiling))
            )
        steps[-1].calls += finish(problem, tile, sums)
        steps[-1].tile_ns += epilogue_ns(problem) / tiling.tiles
        steps[-1].stages = (problem.as_nest().stage(),)
        return [replace(each, lines=self._product.lines) for each in [*packs, *steps, *after]]

    # On the rows of a group

    @cached_property
    def _own(self) -> Tiling:
        """Groups may decide the order of sums, so the number of cores must not come into them."""
        return choose_tiling(
            self._problem._replace(tuning=self._tuning._replace(cores=1)), self._order
        )

    @cached_property
    def _has_grouped_windows(self) -> bool:
        problem = plain_problem(self._problem)
        return bool(problem.batch) and any(
            x.strides[free]
            and x.strides[loop]
            and x.strides[free] % x.strides[loop] == 0
            and abs(x.strides[free]) < abs(x.strides[loop]) * problem.whole.sizes[loop]
            for x in (problem.a, problem.b)
            for free in problem.rows + problem.columns
            for loop in problem.depth
        )

    @cached_property
    def _cut(self) -> Loops:
        """The loops that make up the group's rows: the batch, and the outer side of the result.

        A grouped convolution's rows are its images' groups, since windows overlap within those.
        """
        batch, rows, columns, _, _, _, out = self._own.problem[:7]
        if self._has_grouped_windows:
            loops = sorted(batch + rows + columns, key=lambda loop: -abs(out.strides[loop]))
            return tuple(loops[: max(map(loops.index, batch)) + 1])
        sides = columns, rows
        return batch + max(sides, key=lambda x: max((abs(out.strides[n]) for n in x), default=0))

    @cached_property
    def _uncut(self) -> list[int]:
        return [loop for loop in range(len(self._problem.out.strides)) if loop not in self._cut]

    def as_stage(self) -> Vectorised | None:
        """What it touches, with the rows as the first loop. None if no group is worth joining."""
        problem, cut = self._own.problem, self._cut
        if self._own.tile.number(problem.depth) > 1 or problem.symmetric:
            return None
        if cut == problem.batch and not self._has_grouped_windows:
            return None
        if len(cut) > 1 and varies(problem.whole.sizes[cut[-1]]):
            return None  # Its tiles would have to divide that extent.

        def by_rows(x: Operand) -> Operand:
            if run_stride(problem.whole, cut, x) is not None:
                return x
            picked = (*x.indexed, *((x.strides[loop], problem.whole.sizes[loop]) for loop in cut))
            return x._replace(strides=replaced(x.strides, dict.fromkeys(cut, 0)), indexed=picked)

        nest = problem.as_nest()
        nest = replace(nest, operands=tuple(map(by_rows, nest.operands)), lines=self._product.lines)
        nest = nest.with_loops([cut, *([loop] for loop in self._uncut)])
        cost = (self._own.ns + epilogue_ns(problem)) / self._tuning.ns_per_instruction
        return Vectorised(nest, len(self._uncut), None, 1, cost, 0, product=self)

    @property
    def row_runs(self) -> list[int]:
        return [self._problem.whole.size(self._cut[first:]) for first in range(len(self._cut))]

    def rows_near(self, wanted: int) -> int:
        """A tile stays within one matrix of the batch, and else takes whole patches."""
        *outer, inner = self.row_runs
        if outer:
            return next(n for n in range(min(wanted, inner), 0, -1) if inner % n == 0)
        unit = self._own.patch.rows if self._cut == self._own.problem.rows else 1
        return wanted // unit * unit or wanted

    def extra_ns(self, rows: int) -> float:
        ns = self._by_rows(rows).ns
        is_brief = ns * rows / self.row_runs[0] < self._tuning.longest_tile_ns
        return ns - self._own.ns if is_brief else math.inf

    def _by_rows(self, rows: int) -> Tiling:
        own, sizes = self._own, dict.fromkeys(self._cut, 1) | {self._cut[-1]: rows}
        tile, block = own.tile.resized(sizes), own.block.resized(sizes)
        order, *plain = substituted((own.order, tile, block), hint)
        model = Model(plain_problem(own.problem), order)
        priced = model.price(own.patch, plain[0], plain[1], self._cut)
        return priced._replace(problem=own.problem, order=own.order, tile=tile, block=block)

    def in_rows(
        self, nest: Nest, sizes: Sequence[int]
    ) -> tuple[list[Nest], list[Call], Callable[[], str]]:
        tiling = self._by_rows(sizes[-1])
        problem = tiling.problem

        def moved(old: Operand, new: Operand) -> Operand:
            strides = replaced(old.strides, dict(zip(self._uncut, new.strides[1:], strict=True)))
            return old._replace(buffer=new.buffer, offset=new.offset, strides=strides)

        a, b, *extras, out = map(moved, problem.as_nest().operands, nest.operands)
        epilogue = problem.epilogue and replace(problem.epilogue, operands=(out, *extras, out))
        problem = problem._replace(a=a, b=b, out=out, epilogue=epilogue)
        packs, tiling = pack(tiling._replace(problem=problem), problem.whole, Storage.TEMPORARY)
        shared = problem.whole.resized({loop: tiling.tile.sizes[loop] for loop in self._cut})
        steps = list(zip(self._cut, [*self.row_runs[1:], 1], strict=True))
        cuts = (next(Cut(loop, n // rows) for loop, rows in steps if rows <= n) for n in sizes)
        shared, calls = shared._replace(cuts=tuple(cuts)), list[Call]()
        for tile in shared.within(tiling.tile.sizes):
            sums = new_sums(problem, tile, Storage.SCRATCH) if tiling.staged else out
            for block in tile.within(tiling.block.sizes):
                calls += multiply(tiling, block, sums, self._literals)
            calls += finish(problem, tile, sums)
        return packs, calls, partial(_text, tiling)


def _spread(tiling: Tiling) -> Block:
    """Threads start on runs of tiles. With rows first, they share few cache lines of the result.

    If one factor is much the larger, the tiles follow its memory instead. A thread then tends to
    read the part that it wrote itself in the step before.
    """
    problem, sizes = tiling.problem, tiling.tile.sizes
    loops = [*problem.depth, *problem.batch, *problem.rows, *problem.columns]
    with unguarded():
        for factor, other in (problem.a, problem.b), (problem.b, problem.a):
            if factor.footprint(problem.whole.sizes) >= 4 * other.footprint(problem.whole.sizes):
                loops.sort(key=lambda loop: -abs(factor.strides[loop]) * sizes[loop])
    return tiling.tile.spread(loops)


def epilogue_ns(problem: Problem) -> float:
    loops = problem.batch + problem.rows + problem.columns
    epilogue = problem.epilogue and problem.epilogue.with_loops([sorted(loops)])
    return duration_ns(along_last_loop(epilogue)) if epilogue else 0


def new_sums(problem: Problem, block: Block, storage: Storage, parts: Loops = ()) -> Operand:
    outer = parts + problem.batch + problem.rows
    return dense_array(storage, block, problem.out, outer, problem.columns)


def sums_in_parts(problem: Problem, tile: Block) -> tuple[Operand, list[Nest]]:
    """Where each tile of a split depth puts its sums, and the nests that add those in float64.

    A result that lies the other way round is a transposed copy of the total.
    """
    depth, tuning, total = problem.depth, problem.tuning, problem.out
    block = problem.whole.resized({loop: tile.number([loop]) for loop in depth})
    parts, copies = new_sums(problem, block, Storage.TEMPORARY, depth), []
    if arrange(block, [parts, total])[1]:
        total = new_sums(problem, block, Storage.TEMPORARY)
        copies.append(copy_nest(tuning, block, total, problem.out))
    nest = transfer(tuning, block.sizes, problem.as_nest().serial, [("add", parts, total)])
    body = (*nest.body, Instruction("cast", (0,), np.dtype(np.float64)))
    nest = replace(nest, body=body, results=(nest.results[0]._replace(value=1),), in_turn=True)
    shifts = tuple((loop, parts.strides[loop]) for loop in depth)
    own = parts._replace(strides=replaced(parts.strides, dict.fromkeys(depth, 0)), shifts=shifts)
    return own, [nest, *copies]


def _mirror(problem: Problem) -> Step:
    """Each tile copies what lies below one square of the diagonal to the right of it."""
    out, (row,), (column,) = problem.out, problem.rows, problem.columns
    side = problem.tuning.target.lanes(out.dtype)
    below = problem.whole.sizes[row] - side
    block = whole(replaced(problem.whole.sizes, {row: below, column: side}))
    block = block.resized(dict.fromkeys(problem.batch, 1)).spread(problem.batch)
    block = block._replace(cuts=(*block.cuts, Cut(row, side)))

    def strip(down: int, across: int) -> Operand:
        strides = replaced(out.strides, {row: down, column: across})
        shifts = ((row, side * across),)
        return out._replace(offset=out.offset + side * down, strides=strides, shifts=shifts)

    down, across = out.strides[row], out.strides[column]
    nest = copy_nest(problem.tuning, block, strip(down, across), strip(across, down))
    tile_ns = side * below / 10
    return Step(
        block.grid, [tile_call(nest, block)], tile_ns, lambda: "mirror a symmetric contraction"
    )


def _text(tiling: Tiling) -> str:
    problem, patch = tiling.problem, tiling.patch
    batch, rows, columns, depth = map(problem.whole.size, problem[:4])
    *sizes, split = map(tiling.tile.size, problem[:4])
    chunk = tiling.block.size(problem.depth)
    panels = " in panels" if tiling.in_panels(tiling.block) else ""
    dtype, unit = problem.out.dtype.name, ""
    if problem.pairs:
        dtype, unit = "bfloat16", f", {DotUnit.VECTORS.value}"
        depth, split, chunk = 2 * depth, 2 * split, 2 * chunk
    return (
        f"contract {batch} x ({rows} x {depth}) @ ({depth} x {columns}) {dtype}"
        f"{' with an epilogue' if problem.epilogue else ''}\n"
        f"tiles of {' x '.join(map(str, sizes))}, "
        f"depth {split} in chunks of {chunk}{unit}, "
        f"{patch.form.value} {patch.rows} x {patch.width}; "
        f"first factor {_PACKING[tiling.packed[0]]}, second {_PACKING[tiling.packed[1]]}{panels}"
    )
