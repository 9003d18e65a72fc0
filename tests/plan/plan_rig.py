"""Runs planned programs without the pool: tiles in a shuffled order, on poisoned memory."""

import itertools
import random

import numpy as np
from support.kernels import run_kernel

from weavepy.compiler.llvm import compile_kernels
from weavepy.compiler.plan import current_tuning, plan
from weavepy.compiler.program import Guard, Storage

FENCE = 256
POISON = 0x7B


def fenced(nbytes):
    return np.full(nbytes + 2 * FENCE, POISON, np.uint8)


def run_graph(graph, arrays):
    return run_program(plan(graph, [array.strides for array in arrays], current_tuning()), arrays)


def run_program(program, arrays):
    blocks = [fenced(int(np.prod(out.shape)) * out.dtype.itemsize) for out in program.outputs]
    arena, scratch = fenced(program.arena_bytes), fenced(program.scratch_bytes)
    literals = np.frombuffer(program.literals + b"\0", np.uint8)

    def address(buffer):
        if buffer is None:
            return 0
        if buffer.storage is Storage.PARAMETER:
            return arrays[buffer.place].ctypes.data
        if buffer.storage is Storage.OUTPUT:
            return blocks[buffer.place].ctypes.data + FENCE
        if buffer.storage is Storage.LITERAL:
            return literals.ctypes.data + buffer.place
        area = arena if buffer.storage is Storage.TEMPORARY else scratch
        return area.ctypes.data + FENCE + buffer.place

    def resolve(word, tile):
        value = address(word.buffer) + word.value
        value += sum(index * step for index, step in zip(tile, word.steps, strict=False))
        return value if word.limit is None else min(value, word.limit)

    for step in program.steps:
        if isinstance(step, Guard):
            if arena[resolve(step.flag, ()) - arena.ctypes.data]:
                raise step.error(step.message)
            continue
        if step.only_if and not arena[resolve(step.only_if, ()) - arena.ctypes.data]:
            continue
        kernels = compile_kernels([call.source for call in step.calls])
        tiles = list(itertools.product(*map(range, step.grid)))
        random.Random(0).shuffle(tiles)
        if step.chained or step.in_turn:
            tiles.sort(key=lambda tile: tile[-1])
        for tile in tiles:
            scratch[FENCE:-FENCE] = POISON
            for kernel, call in zip(kernels, step.calls, strict=True):
                run_kernel(kernel, *(resolve(word, tile) for word in call.words))
    for block in (*blocks, arena, scratch):
        assert (block[:FENCE] == POISON).all() and (block[-FENCE:] == POISON).all()
    return [
        np.ndarray(out.shape, out.dtype, block, FENCE, out.strides)
        for out, block in zip(program.outputs, blocks, strict=True)
    ]
