"""The kernel that copies between arrays dense along different axes, transposing in registers."""

from __future__ import annotations

from contextlib import ExitStack
from functools import lru_cache
from typing import Any

import numpy as np

from weavepy.compiler import ops
from weavepy.compiler.kernels.patterns import advance, clamped, first_lanes, transposition_round
from weavepy.compiler.llvm import Target
from weavepy.compiler.llvm.builder import Builder, Value


@lru_cache(maxsize=128)
def transpose_source(target: Target, dtype: np.dtype[Any], rank: int, ragged: bool) -> str:
    """The source is dense along the last loop but one, and the destination along the last.

    The words are the destination and the source, then each loop's count and its two strides.
    """
    b = Builder(target)
    type, lanes = ops.memory_type(dtype), target.lanes(dtype)
    height, (to_stride, _) = _loop_words(b, rank - 2)
    width, (_, source_stride) = _loop_words(b, rank - 1)
    to, source = b.pointer(0), b.pointer(1)
    with ExitStack() as loops:
        for level in range(rank - 2):
            count, (to_step, source_step) = _loop_words(b, level)
            index = loops.enter_context(b.loop(0, count))
            to, source = advance(b, to, index, to_step), advance(b, source, index, source_step)
        column = loops.enter_context(b.loop(0, width, lanes))
        row = loops.enter_context(b.loop(0, height, lanes))
        to = advance(b, advance(b, to, row, to_stride), column, dtype.itemsize)
        source = advance(b, advance(b, source, column, source_stride), row, dtype.itemsize)
        rows, columns = b.binary("sub", height, row), b.binary("sub", width, column)

        def block(masked: bool) -> None:
            def lines(first: Value, stride: Value, left: Value) -> list[Value]:
                if masked:
                    _, *others = clamped(b, b.constant(0, "i64"), left, lanes)
                    return [first, *(advance(b, first, index, stride) for index in others)]
                pointers = [first]
                while len(pointers) < lanes:
                    pointers.append(b.offset(pointers[-1], stride))
                return pointers

            mask = first_lanes(b, rows, lanes) if masked else None
            loaded = [b.load(p, type, lanes, mask) for p in lines(source, source_stride, columns)]
            mask = first_lanes(b, columns, lanes) if masked else None
            stores = zip(lines(to, to_stride, rows), transposed(b, loaded), strict=True)
            # Backwards, so that the true last row is written after those that stand in for it.
            for pointer, vector in reversed(list(stores)):
                b.store(pointer, vector, mask)

        if ragged and not target.has_cheap_masks:
            least = b.intrinsic("smin", rows, columns)
            with b.when(b.compare("sge", least, lanes)):
                block(False)
            with b.when(b.compare("slt", least, lanes)):
                block(True)
        else:
            block(ragged)
    return b.finish()


def transposed(b: Builder, vectors: list[Value]) -> list[Value]:
    vectors, bit = list(vectors), 1
    while bit < len(vectors):
        for row in range(len(vectors)):
            if not row & bit:
                pair = transposition_round(b, vectors[row], vectors[row + bit], bit)
                vectors[row], vectors[row + bit] = pair
        bit *= 2
    return vectors


def _loop_words(b: Builder, level: int) -> tuple[Value, list[Value]]:
    return b.word(2 + 3 * level), [b.word(3 + 3 * level), b.word(4 + 3 * level)]
