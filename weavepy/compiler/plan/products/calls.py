"""The calls that one tile of a product makes: pack, multiply, and finish."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from weavepy.compiler.kernels.patches import Form
from weavepy.compiler.kernels.products import Walk, Walks, multiply_call
from weavepy.compiler.plan.blocks import Block
from weavepy.compiler.plan.memory import LiteralPool
from weavepy.compiler.plan.nest import Nest, Operand
from weavepy.compiler.plan.products.copies import arrange, copy_nest, tile_call
from weavepy.compiler.plan.products.costs import Tiling
from weavepy.compiler.plan.products.geometry import Loops, dense_array, into_lines, run_stride
from weavepy.compiler.plan.products.problem import Problem
from weavepy.compiler.program import Call, Storage, Word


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

    def walk(loops: Loops, *arrays: Operand) -> Walk:
        return Walk(block.trips(loops), tuple(_move(block, loops, x, literals) for x in arrays))

    lines, across, along = None, columns, depth
    if tiling.patch.form is Form.LINES:
        outer, across = into_lines(block, columns, b, c)
        lines = walk(outer, c, b)
    elif tiling.patch.form is Form.DOTS:
        outer, along = into_lines(block, depth, a, b)
        lines = walk(outer, a, b) if outer else None
    # The lower triangle, and enough beyond it to fill the squares on the diagonal.
    slopes = tuple(size * ((loop in rows) - (loop in columns)) for loop, size in block.cuts)
    call = multiply_call(
        target,
        c.dtype,
        tiling.patch,
        [block.address(array) for array in (a, b, c)],
        Walks(walk(batch, a, b, c), walk(rows, a, c), walk(along, a, b), walk(across, b, c), lines),
        accumulate=any(block.starts[loop] for loop in depth),
        prefetches=tiling.prefetches,
        band=Word(target.lanes(c.dtype), None, slopes) if tiling.problem.symmetric else None,
    )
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


def _move(block: Block, loops: Loops, array: Operand, literals: LiteralPool) -> Word:
    """The stride of several loops as one, or a table of offsets where no single stride will do.

    This is what lets a kernel read a sliding-window view in place. A short last tile reads a prefix
    of the table.
    """
    if (stride := run_stride(block, loops, array)) is not None:
        return Word(stride)
    offsets = sum(np.ix_(*(np.arange(block.sizes[loop]) * array.strides[loop] for loop in loops)))
    return Word(0, literals.add(np.ravel(offsets)).buffer)
