"""The calls that one tile of a product makes: pack, multiply, and finish."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from weavepy.compiler.dtypes import INT64
from weavepy.compiler.graph.strides import dense_strides
from weavepy.compiler.kernels.body import INDEX, Instruction
from weavepy.compiler.kernels.panels import panels_source
from weavepy.compiler.kernels.patches import Form
from weavepy.compiler.kernels.products import multiply_call
from weavepy.compiler.plan.blocks import Block, ceil_div, in_scratch, round_up
from weavepy.compiler.plan.memory import LiteralPool
from weavepy.compiler.plan.nest import Nest, Operand
from weavepy.compiler.plan.products.copies import arrange, copy_nest, tile_call
from weavepy.compiler.plan.products.costs import Tiling
from weavepy.compiler.plan.products.geometry import Loops, dense_array, into_lines, run_stride
from weavepy.compiler.plan.products.problem import Problem
from weavepy.compiler.plan.products.windows import shared_rows
from weavepy.compiler.program import Buffer, Call, Storage, Word
from weavepy.compiler.symbolic import exact, hint, unguarded, varies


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
    if in_panels := tiling.in_panels(block):
        tiling = tiling._replace(packed=(tiling.packed[0], None))
    packs, tiling = pack(tiling, block, Storage.SCRATCH)
    batch, rows, columns, depth, a, b = tiling.problem[:6]
    calls, b = _panels(tiling, block) if in_panels else ([], b)
    target = tiling.problem.tuning.target
    form, lines, across, along = tiling.patch.form, [], columns, depth
    patch, taps = tiling.patch, None
    if form is Form.LINES:
        outer, across = into_lines(block, columns, b, c)
        lines = [(outer, [c, b])]
        if shared := shared_rows(tiling.problem, patch, block, outer, across):
            (patch, taps), along = shared, depth[:-1]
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
    # The search saw one call's strides, and these are in the code.
    for array in [c] if in_panels else loaded:
        exact(run_stride(block, vectorised, array))
    for loops, arrays in walks:
        words += (
            block.trips(loops).word,
            *(_move(block, loops, x, packs, tiling, literals) for x in arrays),
        )
    if taps:
        words += Word(a.strides[depth[-1]]), Word(abs(b.strides[depth[-1]]))
    trips = block.trips(vectorised)
    narrow = a.dtype != c.dtype, b.dtype != c.dtype
    call = multiply_call(
        target,
        c.dtype,
        patch,
        words,
        trips,
        tiling.prefetches,
        narrow,
        pairs=tiling.problem.pairs,
        panels=in_panels,
        taps=taps,
        awaits_c=_awaits(tiling, block, c),
    )
    return [*(tile_call(nest, block) for nest in packs), *calls, call]


def _awaits(tiling: Tiling, block: Block, c: Operand) -> bool:
    """Whether each chunk adds to sums that have left the caches since the one before."""
    depth, target = tiling.problem.depth, tiling.problem.tuning.target
    if tiling.patch.form is not Form.OUTER or in_scratch(c):
        return False
    with unguarded():
        is_chunked = tiling.block.size(depth) < tiling.tile.size(depth)
        return bool(is_chunked and c.footprint(block.extents) > target.l3_bytes // 4)


def _panels(tiling: Tiling, block: Block) -> tuple[list[Call], Operand]:
    """The call that packs a block of `b`, and the copy. Its strides find a panel's first column."""
    batch, _, columns, depth, _, b = tiling.problem[:6]
    tuning, width, size = tiling.problem.tuning, tiling.patch.width, b.dtype.itemsize
    lanes = tuning.target.lanes(b.dtype)
    # The gap after each panel spreads a row of them over the sets of a cache.
    column = (round_up(block.size(depth), 2 * lanes) + 2) * size
    item = round_up(block.size(columns), width * lanes) * column
    is_shared = run_stride(block, batch, b) == 0
    layout = (batch, 0 if is_shared else item), (columns, column), (depth, width * lanes * size)
    parts = (dense_strides(block.sizes, stride, loops) for loops, stride in layout)
    strides = tuple(map(sum, zip(*parts, strict=True)))
    offset = -sum(start * stride for start, stride in zip(block.starts, strides, strict=True))
    items = () if is_shared else batch
    to = Operand(Buffer(Storage.SCRATCH, block.size(items) * item), offset, strides, b.dtype)
    words = [block.address(to), block.address(b)]
    for loops in items, depth, columns:
        words += block.trips(loops).word, Word(run_stride(block, loops, b) or 0)
    # Its loop is tighter than that of other copies, so it looks further ahead.
    ahead = ceil_div(2 * tuning.packing_ahead_vectors * lanes, hint(block.size(columns)))
    words += Word(item), Word(column), Word(ahead * (run_stride(block, depth, b) or 0))
    transposes = bool(run_stride(block, columns, b) != size)
    return [Call(panels_source(tuning.target, b.dtype, width, transposes), tuple(words))], to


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
