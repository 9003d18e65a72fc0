"""Reads an operand that lies across the lanes through transpositions in registers.

A gather uses one element of each cache line that it touches, and with a power-of-two stride the
line is evicted before its turn comes again. So each tile first copies such an operand to scratch.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from weavepy.compiler.graph.strides import dense_strides
from weavepy.compiler.plan.blocks import Block
from weavepy.compiler.plan.nest import Operand
from weavepy.compiler.plan.tiling import Tiled
from weavepy.compiler.plan.vectorise import Vectorised
from weavepy.compiler.program import Buffer, Call, Storage, Word
from weavepy.compiler.symbolic import may_be
from weavepy.compiler.tuning import Tuning


def transpose_first(tiled: Tiled) -> tuple[list[Call], Vectorised | None]:
    """The transposing calls, and the nest to run after them unless they were all of it."""
    choice, nest, block = tiled.choice, tiled.choice.nest, tiled.block
    calls, moved = [], {}
    for number, across in choice.transposed:
        source, inner = nest.operands[number], [across, choice.vector]
        if nest.is_copy and choice.pattern(nest.operands[1]) == (1, 0):
            to = nest.operands[1]
        else:
            loops = [loop for loop, stride in enumerate(source.strides) if stride]
            loops.sort(key=lambda loop: loop == choice.vector)
            buffer = Buffer(Storage.SCRATCH, block.size(loops) * source.dtype.itemsize)
            strides = dense_strides(block.sizes, source.dtype.itemsize, loops)
            to = moved[number] = Operand(buffer, 0, strides, source.dtype)
        outer = [loop for loop, stride in enumerate(to.strides) if stride and loop not in inner]
        calls.append(transposition(nest.tuning, block, source, to, [[n] for n in outer + inner]))
    if calls and not moved:
        return calls, None
    return calls, choice._replace(nest=nest.with_operands(moved))


def transposition(
    tuning: Tuning, block: Block, source: Operand, to: Operand, runs: Sequence[Sequence[int]]
) -> Call:
    """`source` is dense along the last of the runs of loops but one, and `to` along the last."""
    target, words = tuning.target, [block.address(to), block.address(source)]
    # Shallower nests are padded to three loops, so that they share their code.
    words += [Word(1), Word(0), Word(0)] * (3 - len(runs))
    for run in runs:
        words += [block.trips(run).word, Word(to.strides[run[-1]]), Word(source.strides[run[-1]])]
    lanes = target.lanes(to.dtype)
    ragged = any(may_be(n % lanes) for run in runs[-2:] for n in block.trips(run)[1:])
    # Here, so that a first call without transposes does not wait for their code to load.
    from weavepy.compiler.kernels.transposition import transpose_source

    moved = np.dtype({4: "f4", 8: "f8", 16: "c16"}[to.dtype.itemsize])
    code = transpose_source(target, moved, max(len(runs), 3), ragged)
    return Call(code, tuple(words))
