"""The kernel that packs a product's second factor in panels.

A *panel* has the columns of one patch, a step of the depth after another. The patch then reads one
short run of memory, which prefetchers follow and which spreads over all the sets of a cache.
"""

from functools import lru_cache
from typing import Any

import numpy as np

from weavepy.compiler import ops
from weavepy.compiler.kernels.patterns import advance, clamped, first_lanes
from weavepy.compiler.kernels.spec import CACHE_LINE
from weavepy.compiler.kernels.transposition import transposed
from weavepy.compiler.llvm import Target
from weavepy.compiler.llvm.builder import Builder, Value

# A call's words. Each loop has its trips and the source's stride. The copy has a stride for each
# item of the batch, and one for each column, which holds from one panel's first to the next's.
_TO, _SOURCE, _BATCH, _SOURCE_ITEM, _DEPTH, _SOURCE_STEP, _COLUMNS, _SOURCE_COLUMN = range(8)
_TO_ITEM, _TO_COLUMN, _LEAD = range(8, 11)


@lru_cache(maxsize=64)
def panels_source(target: Target, dtype: np.dtype[Any], width: int, transposes: bool) -> str:
    """Panels are `width` vectors wide, and have room for a multiple of the lanes in steps.

    The source is dense along the depth if it `transposes`, and otherwise along the columns.
    Every vector that holds a column is written whole.
    """
    b = Builder(target)
    with b.loop(0, b.word(_BATCH)) as item:
        to = advance(b, b.pointer(_TO), item, b.word(_TO_ITEM))
        source = advance(b, b.pointer(_SOURCE), item, b.word(_SOURCE_ITEM))
        (_from_columns if transposes else _from_rows)(b, dtype, width, to, source)
    return b.finish()


def _from_rows(b: Builder, dtype: np.dtype[Any], width: int, to: Value, source: Value) -> None:
    type, lanes, size = ops.memory_type(dtype), b.target.lanes(dtype), b.target.vector_bytes
    columns = b.word(_COLUMNS)
    full = b.binary("sub", columns, b.binary("srem", columns, width * lanes))
    with b.loop(0, b.word(_DEPTH)) as step:
        row = advance(b, source, step, b.word(_SOURCE_STEP))
        first = advance(b, to, step, width * size)
        ahead = b.offset(row, b.word(_LEAD))
        b.prefetch(ahead)
        with b.loop(0, full, width * lanes) as column:
            start = advance(b, row, column, dtype.itemsize)
            panel = advance(b, first, column, b.word(_TO_COLUMN))
            for at in range(width * size - 1, 0, -CACHE_LINE)[::-1]:
                b.prefetch(b.offset(advance(b, ahead, column, dtype.itemsize), at))
            for at in range(0, width * size, size):
                b.store(b.offset(panel, at), b.load(b.offset(start, at), type, lanes))
        panel = advance(b, first, full, b.word(_TO_COLUMN))
        with b.loop(full, columns, lanes) as column:
            start = advance(b, row, column, dtype.itemsize)
            b.prefetch(b.offset(advance(b, ahead, column, dtype.itemsize), size - 1))
            part = b.load(
                start, type, lanes, first_lanes(b, b.binary("sub", columns, column), lanes)
            )
            b.store(advance(b, panel, b.binary("sub", column, full), dtype.itemsize), part)


def _from_columns(b: Builder, dtype: np.dtype[Any], width: int, to: Value, source: Value) -> None:
    type, lanes, size = ops.memory_type(dtype), b.target.lanes(dtype), b.target.vector_bytes
    depth, columns = b.word(_DEPTH), b.word(_COLUMNS)
    left = b.binary("srem", depth, lanes)
    full = b.binary("sub", depth, left)
    with b.loop(0, columns, lanes) as column:
        within = b.binary("urem", column, width * lanes)
        panel = advance(b, to, b.binary("sub", column, within), b.word(_TO_COLUMN))
        first = advance(b, panel, within, dtype.itemsize)
        lines = [
            advance(b, source, at, b.word(_SOURCE_COLUMN))
            for at in clamped(b, column, columns, lanes)
        ]

        def square(step: Value, mask: Value | None) -> None:
            loaded = [b.load(advance(b, x, step, dtype.itemsize), type, lanes, mask) for x in lines]
            place = advance(b, first, step, width * size)
            for at, vector in enumerate(transposed(b, loaded)):
                b.store(b.offset(place, at * width * size), vector)

        with b.loop(0, full, lanes) as step:
            square(step, None)
        with b.when(b.compare("sgt", left, 0)):
            square(full, first_lanes(b, left, lanes))
