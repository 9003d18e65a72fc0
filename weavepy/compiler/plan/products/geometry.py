"""How a product's groups of loops are cut, laid out in memory, and walked as one loop."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence

from weavepy.compiler.graph.strides import dense_strides
from weavepy.compiler.plan.blocks import Block, ceil_div, round_up
from weavepy.compiler.plan.nest import Operand
from weavepy.compiler.program import ALIGNMENT, Buffer, Storage
from weavepy.compiler.symbolic import hint, may_be, varies

# The most entries in a table of offsets.
_LONGEST_TABLE = 4096

Loops = tuple[int, ...]  # outermost first


def partition(extents: Sequence[int], loops: Loops, size: int, multiple: int = 1) -> dict[int, int]:
    """The size in each loop of even runs of about `size` consecutive steps of them all.

    A run is a multiple of `multiple` where that is within reach.
    """
    inner, sizes = 1, dict.fromkeys(loops, 1)
    for loop in reversed(loops):
        sizes[loop] = extent = extents[loop]
        if inner * extent > size:
            most = max(size // inner, 1)
            sizes[loop] = even = ceil_div(extent, ceil_div(extent, most))
            unit = multiple // math.gcd(multiple, inner)
            # In a long run, a ragged end costs less than making the runs uneven would.
            if unit <= (2 * most if inner * even < 8 * multiple else even // 8):
                sizes[loop] = min(round_up(even, unit), extent)
            break
        inner *= extent
    return sizes


def dense_array(
    storage: Storage, block: Block, like: Operand, outer: Loops, inner: Loops
) -> Operand:
    """A new matrix with a row for each step of `outer`.

    Long rows start on cache lines, an odd number of them apart, so that a column spreads over
    all the sets of a cache.
    """
    size = like.dtype.itemsize
    if varies(row_bytes := block.size(inner) * size):  # With a gap after each, at any size.
        row_bytes = round_up(row_bytes + ALIGNMENT + 1, 2 * ALIGNMENT) - ALIGNMENT
    elif (row_bytes := hint(row_bytes)) > ALIGNMENT:
        row_bytes = round_up(row_bytes, ALIGNMENT)
        if row_bytes > 4 * ALIGNMENT:
            row_bytes |= ALIGNMENT
    down, along = (
        dense_strides(block.sizes, row_bytes, outer),
        dense_strides(block.sizes, size, inner),
    )
    strides = tuple(map(operator.add, down, along))
    offset = -sum(start * stride for start, stride in zip(block.starts, strides, strict=True))
    return Operand(Buffer(storage, block.size(outer) * row_bytes), offset, strides, like.dtype)


def run_stride(block: Block, loops: Loops, array: Operand) -> int | None:
    """The stride of the loops as one run, or None if they are not one. One element is dense."""
    if not may_be(block.size(loops) - 1):
        return array.dtype.itemsize
    run, *others = block.runs(loops, array)
    return None if others else array.strides[run[-1]]


def into_lines(block: Block, loops: Loops, *arrays: Operand) -> tuple[Loops, Loops]:
    """The loops that count the lines, and those of one line: the most that are a single run."""
    *outer, line = block.runs(loops, *arrays) or [[]]
    return tuple(loop for run in outer for loop in run), tuple(line)


def can_walk(block: Block, loops: Loops, array: Operand) -> bool:
    """Whether a kernel can run them as one loop, by a stride or through a table of offsets."""
    return block.size(loops) <= _LONGEST_TABLE or run_stride(block, loops, array) is not None
