"""Elementwise work inside a product's tile: packing factors, and finishing sums.

Packing from a sliding-window view is the im2col of a convolution, one cache block at a time.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from weavepy.compiler.plan.blocks import Block, ceil_div, in_scratch
from weavepy.compiler.plan.caching import Hints
from weavepy.compiler.plan.emit import emit
from weavepy.compiler.plan.nest import Nest, Operand, transfer
from weavepy.compiler.plan.transposing import transposition
from weavepy.compiler.plan.vectorise import along_last_loop
from weavepy.compiler.program import Call
from weavepy.compiler.symbolic import hint, may_be
from weavepy.compiler.tuning import Tuning


def copy_nest(tuning: Tuning, block: Block, source: Operand, to: Operand) -> Nest:
    """Over the block's part of the loops along which `to` moves."""
    extents = tuple(n if stride else 1 for n, stride in zip(block.sizes, to.strides, strict=True))
    return transfer(tuning, extents, [False] * len(extents), [("", source, to)])


def tile_call(nest: Nest, block: Block) -> Call:
    """Runs a block of a nest of one store."""
    runs, transposes = arrange(block, nest.operands, nest.is_copy)
    if transposes:
        return transposition(nest.tuning, block, nest.operands[0], nest.operands[1], runs)
    merged = replace(nest, extents=block.sizes).with_loops(runs)
    is_far = nest.is_copy and not in_scratch(nest.operands[0])
    hints = Hints({0: _prefetch_distance(merged.hinted())} if is_far else {}, None)
    starts = list(map(block.address, nest.operands))
    return emit(along_last_loop(merged), list(map(block.trips, runs)), starts, hints)


def copy_cycles(tuning: Tuning, block: Block, source: Operand, to: Operand) -> float:
    """An estimate for each element of a copy within the cache."""
    (*outer, inner), transposes = arrange(block, [source, to])
    lanes, length = tuning.target.lanes(to.dtype), block.size(inner)
    vectors = ceil_div(length, lanes)
    if transposes:
        height = block.size(outer[-1])
        return vectors * ceil_div(height, lanes) * (4 * lanes + 10) / (length * height)
    # Ragged runs end in a mask, and put the vectors after them across cache lines.
    each = 5 if length % lanes else 2.5
    is_strided = _is_strided(source, inner) or _is_strided(to, inner)
    return (vectors * (3 * lanes if is_strided else each) + 4) / length


def arrange(
    block: Block, arrays: Sequence[Operand], may_transpose: bool = True
) -> tuple[list[list[int]], bool]:
    """The runs of loops, and whether the last two are transposed in registers.

    The last array's densest run is innermost, and the rest follow memory.
    """
    source, to, size = arrays[0], arrays[-1], arrays[-1].dtype.itemsize
    loops = [loop for loop, stride in enumerate(to.strides) if stride]
    loops.sort(key=lambda loop: (-abs(hint(to.strides[loop])), hint(block.sizes[loop])))
    runs = block.runs(loops, *arrays)
    *moving, last = [run for run in runs if may_be(block.size(run) - 1)] or [[]]
    across, inner = [run for run in moving if source.strides[run[-1]] == size], [last]
    may_transpose = may_transpose and size >= 4 and source.dtype.itemsize == size
    if may_transpose and across and to.strides[last[-1]] == size and _is_strided(source, last):
        inner.insert(0, max(across, key=lambda run: hint(block.size(run))))
    outer = [run for run in runs if run not in inner]
    if not in_scratch(source):
        outer.sort(key=lambda run: (-abs(hint(source.strides[run[-1]])), hint(block.size(run))))
    return outer + inner, len(inner) == 2


def _is_strided(array: Operand, run: list[int]) -> bool:
    size = array.dtype.itemsize
    return bool(run) and array.strides[run[-1]] not in (0, size, 2 * size)


def _prefetch_distance(nest: Nest) -> int:
    """Bytes from a vector of the first operand to one that comes soon after."""
    source, ahead = nest.operands[0], nest.tuning.packing_ahead_vectors
    lanes = nest.tuning.target.lanes(source.dtype)
    vectors, distance = ceil_div(nest.extents[-1], lanes), source.strides[-1] * ahead * lanes
    for extent, stride in zip(nest.extents[-2::-1], source.strides[-2::-1], strict=True):
        if extent > 1 and vectors <= 2 * ahead:
            distance = stride * ceil_div(ahead, vectors)
            vectors *= extent
    return distance
