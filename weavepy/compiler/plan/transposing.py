"""Reads an operand that lies across the lanes through transpositions in registers.

A gather uses one element of each cache line that it touches, and with a power-of-two stride the
line is evicted before its turn comes again. So each tile first copies such an operand to scratch.
"""

from __future__ import annotations

import numpy as np

from weavepy.compiler.kernels.body import LOAD
from weavepy.compiler.kernels.spec import Kind
from weavepy.compiler.llvm.target import current_target
from weavepy.compiler.plan.nest import Operand, dense_strides
from weavepy.compiler.plan.tiling import Tiled
from weavepy.compiler.program import Buffer, Call, Storage, Word


def transpose_first(tiled: Tiled) -> tuple[list[Call], Tiled | None]:
    """The transposing calls, and the nest to run after them unless they were all of it."""
    choice, nest = tiled.choice, tiled.choice.nest
    if choice.transposed and _is_plain_copy(tiled):
        return [_call(tiled, 0, nest.operands[1], tiled.start(1))], None
    calls, moved = [], {}
    sizes = tuple(tiled.size(loop) for loop in range(len(nest.extents)))
    for number, _ in choice.transposed:
        operand = nest.operands[number]
        loops = [loop for loop, stride in enumerate(operand.strides) if stride]
        loops.sort(key=lambda loop: loop == choice.vector)
        buffer = Buffer(Storage.SCRATCH, operand.elements(sizes) * operand.dtype.itemsize)
        strides = dense_strides(sizes, loops, operand.dtype.itemsize)
        moved[number] = Operand(buffer, 0, strides, operand.dtype)
        calls.append(_call(tiled, number, moved[number], Word(0, buffer)))
    steps = tiled.steps | dict.fromkeys(moved, ())
    return calls, Tiled(choice._replace(nest=nest.with_operands(moved)), tiled.cuts, steps)


def _is_plain_copy(tiled: Tiled) -> bool:
    nest = tiled.choice.nest
    if nest.kind is not Kind.STORE or [step.op for step in nest.body] != [LOAD] or nest.results[1:]:
        return False
    return tiled.choice.pattern(nest.operands[1]) == (1, 0)


def _call(tiled: Tiled, number: int, to: Operand, start: Word) -> Call:
    target, source, vector = (
        current_target(),
        tiled.choice.nest.operands[number],
        tiled.choice.vector,
    )
    size = source.dtype.itemsize
    inner = [dict(tiled.choice.transposed)[number], vector]
    outer = [n for n, stride in enumerate(to.strides) if stride and n not in inner]
    words = [start, tiled.start(number)]
    for loop in (*outer, *inner):
        words += [tiled.extent(loop), Word(to.strides[loop]), Word(source.strides[loop])]
    lanes = target.vector_bytes // size
    ragged = any(
        n % lanes for loop in inner for n in (tiled.size(loop), tiled.choice.nest.extents[loop])
    )
    # Here, so that a first call without transposes does not wait for their code to load.
    from weavepy.compiler.contract.transfer import transpose_source

    code = transpose_source(target, np.dtype(f"f{size}"), len(outer) + 2, ragged)
    return Call(code, tuple(words))
