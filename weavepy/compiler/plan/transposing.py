"""Reads an operand that lies across the lanes through transpositions in registers.

A gather uses one element of each cache line that it touches, and with a power-of-two stride the
line is evicted before its turn comes again. So each tile first copies such an operand to scratch.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from weavepy.compiler.graph.strides import dense_strides
from weavepy.compiler.plan.nest import Operand
from weavepy.compiler.plan.tiling import Block, Tiled
from weavepy.compiler.plan.tuning import Tuning
from weavepy.compiler.program import Buffer, Call, Storage, Word


def transpose_first(tiled: Tiled) -> tuple[list[Call], Tiled | None]:
    """The transposing calls, and the nest to run after them unless they were all of it."""
    choice, nest, block = tiled.choice, tiled.choice.nest, tiled.block
    calls, moved = [], {}
    sizes = tuple(tiled.size(loop) for loop in range(len(nest.extents)))
    for number, across in choice.transposed:
        source, inner = nest.operands[number], [across, choice.vector]
        if _is_plain_copy(tiled):
            to, start = nest.operands[1], block.starts[1]
        else:
            loops = [loop for loop, stride in enumerate(source.strides) if stride]
            loops.sort(key=lambda loop: loop == choice.vector)
            buffer = Buffer(Storage.SCRATCH, source.elements(sizes) * source.dtype.itemsize)
            strides = dense_strides(sizes, source.dtype.itemsize, loops)
            to = moved[number] = Operand(buffer, 0, strides, source.dtype)
            start = Word(0, buffer)
        outer = [loop for loop, stride in enumerate(to.strides) if stride and loop not in inner]
        part = block._replace(starts=[block.starts[number], start])
        calls.append(transposition(nest.tuning, source, to, part, [*outer, *inner]))
    if calls and not moved:
        return calls, None
    steps = tiled.steps | dict.fromkeys(moved, ())
    return calls, Tiled(choice._replace(nest=nest.with_operands(moved)), tiled.cuts, steps)


def transposition(
    tuning: Tuning, source: Operand, to: Operand, block: Block, loops: Sequence[int]
) -> Call:
    """`source` is dense along the last of `loops` but one, and `to` along the last."""
    target, words = tuning.target, block.starts[::-1]
    # Shallower nests are padded to three loops, so that they share their code.
    words += [Word(1), Word(0), Word(0)] * (3 - len(loops))
    for loop in loops:
        words += [block.trips[loop], Word(to.strides[loop]), Word(source.strides[loop])]
    lanes = target.lanes(to.dtype)
    ragged = any(n % lanes for loop in loops[-2:] for n in (block.size(loop), block.last(loop)))
    # Here, so that a first call without transposes does not wait for their code to load.
    from weavepy.compiler.kernels.transposition import transpose_source

    code = transpose_source(target, np.dtype(f"f{to.dtype.itemsize}"), max(len(loops), 3), ragged)
    return Call(code, tuple(words))


def _is_plain_copy(tiled: Tiled) -> bool:
    nest = tiled.choice.nest
    return nest.is_copy and tiled.choice.pattern(nest.operands[1]) == (1, 0)
