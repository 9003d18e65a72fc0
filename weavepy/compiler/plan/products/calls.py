"""The calls that one tile of a product makes: pack, multiply, and finish."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from weavepy.compiler.dtypes import INT64
from weavepy.compiler.kernels.body import INDEX, Instruction
from weavepy.compiler.kernels.patches import Form
from weavepy.compiler.kernels.products import multiply_call
from weavepy.compiler.plan.blocks import Block
from weavepy.compiler.plan.memory import LiteralPool
from weavepy.compiler.plan.nest import Nest, Operand
from weavepy.compiler.plan.products.copies import arrange, copy_nest, tile_call
from weavepy.compiler.plan.products.costs import Tiling
from weavepy.compiler.plan.products.geometry import Loops, dense_array, into_lines, run_stride
from weavepy.compiler.plan.products.problem import Problem
from weavepy.compiler.program import Call, Storage, Word
from weavepy.compiler.symbolic import exact, hint, varies


def pack(tiling: Tiling, block: Block, storage: Storage) -> tuple[list[Nest], Tiling]:
    """The nests that copy a block of the factors bound for `storage`, and what reads the copies."""
    batch, rows, columns, depth, *factors = tiling.problem[:6]
    is_dots = tiling.patch.form is Form.DOTS
    layouts = (rows, depth), (columns, depth) if is_dots else (depth, columns)
    nests = []
    for at, (source, (outer, inner)) in enumerate(zip(factors, layouts, strict=True)):
        if tiling.packed[at] is storage:
            items = tuple(loop for loop in batch if source.strides[loop])
            factors[at] = dense_array(storage, block, source, items + outer, inner)
            nests.append(copy_nest(tiling.problem.tuning, block, source, factors[at]))
    return nests, tiling._replace(problem=tiling.problem._replace(a=factors[0], b=factors[1]))


def multiply(tiling: Tiling, block: Block, c: Operand, literals: LiteralPool) -> list[Call]:
    """Adds one chunk of the depth to the sums in `c`, or begins them."""
    packs, tiling = pack(tiling, block, Storage.SCRATCH)
    batch, rows, columns, depth, a, b = tiling.problem[:6]
    target = tiling.problem.tuning.target
    form, lines, across, along = tiling.patch.form, [], columns, depth
    if form is Form.LINES:
        outer, across = into_lines(block, columns, b, c)
        lines = [(outer, [c, b])]
    elif form is Form.DOTS:
        outer, along = tiling.order.lines(tiling.problem)
        lines = [(outer, [a, b])] if outer else []
    band = Word(block.size(across))
    if tiling.problem.symmetric:  # The lower triangle, and the whole squares on the diagonal.
        slopes = tuple(size * ((loop in rows) - (loop in columns)) for loop, size in block.cuts)
        band = Word(target.lanes(c.dtype), None, slopes)
    words = [*map(block.address, (a, b, c)), Word(int(any(block.starts[n] for n in depth))), band]
    walks = [(batch, [a, b, c]), (rows, [a, c]), (along, [a, b]), (across, [b, c]), *lines]
    vectorised, loaded = (along, [a, b]) if form is Form.DOTS else (across, [b, c])
    for array in loaded:  # The search saw one call's strides, and these are in the code.
        exact(run_stride(block, vectorised, array))
    for loops, arrays in walks:
        words += (
            block.trips(loops).word,
            *(_move(block, loops, x, packs, tiling, literals) for x in arrays),
        )
    trips = block.trips(vectorised)
    narrow = a.dtype != c.dtype, b.dtype != c.dtype
    call = multiply_call(target, c.dtype, tiling.patch, words, trips, tiling.prefetches, narrow)
    return [*(tile_call(nest, block) for nest in packs), call]


def finish(problem: Problem, block: Block, sums: Operand) -> list[Call]:
    """Brings the sums into the result, through the epilogue."""
    nests, out, epilogue = [], problem.out, problem.epilogue
    if sums is not out and (not epilogue or arrange(block, [sums, out])[1]):
        nests.append(copy_nest(problem.tuning, block, sums, out))
        sums = out
    if epilogue:
        nests.append(replace(epilogue, operands=(sums, *epilogue.operands[1:])))
    return [tile_call(nest, block) for nest in nests]


def _move(
    block: Block,
    loops: Loops,
    array: Operand,
    first: list[Nest],
    tiling: Tiling,
    literals: LiteralPool,
) -> Word:
    """The stride of several loops as one, or a table of offsets where no single stride will do.

    This is what lets a kernel read a sliding-window view in place. A short last tile reads a prefix
    of the table. If it depends on the call's sizes, a nest fills it, which each tile runs `first`.
    """
    if (stride := run_stride(block, loops, array)) is not None:
        return Word(stride)
    axes = [(block.sizes[loop], array.strides[loop]) for loop in loops]
    if not any(varies(number) for axis in axes for number in axis):
        offsets = sum(np.ix_(*(np.arange(hint(size)) * hint(stride) for size, stride in axes)))
        return Word(0, literals.add(np.ravel(offsets)).buffer)
    strides = tuple(stride if loop in loops else 0 for loop, stride in enumerate(array.strides))
    start = sum(at * stride for at, stride in zip(block.starts, strides, strict=True))
    table = dense_array(Storage.SCRATCH, block, array._replace(dtype=INT64), (), loops)
    still = tuple(
        (loop, -strides[loop] * size) for loop, size in block.cuts
    )  # the same in each tile
    counter = Operand(None, -start, strides, INT64, shifts=still)
    nest = copy_nest(tiling.problem.tuning, block, counter, table)
    first.append(replace(nest, body=(Instruction(INDEX, (), INT64, 0),)))
    return Word(0, table.buffer)
