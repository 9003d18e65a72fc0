"""Compiles a program's kernels, and encodes its steps as csrc/program/program.h describes."""

from __future__ import annotations

import itertools
import math
from array import array

import numpy as np

from weavepy.compiler.call._entry import Executable
from weavepy.compiler.llvm.jit import compile_kernels
from weavepy.compiler.program import ALIGNMENT, Guard, Program, Step, Storage, Word, undo_steps

_BASE_NONE, _BASE_ARENA, _BASE_SCRATCH, _BASE_OPERANDS = range(4)
_MAX_RANK = 64
_NO_LIMIT = 2**63 - 1


def link(program: Program, name: str, parameter_count: int) -> Executable:
    """A callable from a list of arrays, by parameter slot, to a list of new output arrays.

    It trusts the arrays to have the shapes, strides and dtypes that the program was planned for.
    `name` labels the steps in profiles.
    """
    steps = [step for step in program.steps if isinstance(step, Guard) or _has_work(step)]
    undo = undo_steps(steps)
    calls = [call for step in (*steps, *undo) if isinstance(step, Step) for call in step.calls]
    sources = list(dict.fromkeys(call.source for call in calls))
    kernels = compile_kernels(sources) if sources else []
    literals = _aligned_copy(program.literals)
    addresses = {source: kernel.address for source, kernel in zip(sources, kernels, strict=True)}
    encoder = _Encoder(addresses, literals.__array_interface__["data"][0], parameter_count)

    code = [len(steps), len(undo), program.arena_bytes, program.scratch_bytes]
    for step in (*steps, *undo):
        code += encoder.guard(step) if isinstance(step, Guard) else encoder.step(step)
    try:
        packed = array("q", code).tobytes()
    except OverflowError:
        raise MemoryError(f"the arrays of {name} are too large") from None
    errors = [(step.error, step.message) if isinstance(step, Guard) else None for step in steps]
    return Executable(
        packed,
        name.replace("\0", "").encode(errors="replace"),
        parameter_count,
        tuple((tuple(shape), tuple(strides), dtype) for shape, strides, dtype in program.outputs),
        tuple(errors),
        (kernels, literals),
    )


def _has_work(step: Step) -> bool:
    return bool(step.calls) and 0 not in step.grid


def _aligned_copy(data: bytes) -> np.ndarray:
    block = np.zeros(len(data) + 2 * ALIGNMENT, np.uint8)
    aligned = block[-block.__array_interface__["data"][0] % ALIGNMENT :]
    aligned[: len(data)] = np.frombuffer(data, np.uint8)
    return aligned


class _Encoder:
    def __init__(self, kernels: dict[str, int], literals: int, parameter_count: int) -> None:
        self._kernels = kernels
        self._literals = literals
        self._undo_steps = 0
        self._first_output = _BASE_OPERANDS + parameter_count

    def guard(self, guard: Guard) -> list[int]:
        self._undo_steps += len(guard.undo)
        return [0, 0, 1, self._undo_steps, *self._resolve(guard.flag, fixed=True)]

    def step(self, step: Step) -> list[int]:
        axes = [axis for axis, extent in enumerate(step.grid) if extent > 1]
        assert len(axes) <= _MAX_RANK and math.isfinite(step.tile_ns)
        words = [word for call in step.calls for word in call.words]
        resolved = [self._resolve(word, fixed=not axes) for word in words]
        lengths = [len(call.words) for call in step.calls]
        return [
            *(len(axes), len(step.calls), len(words), int(min(step.tile_ns, 1e15) * 1000)),
            *(step.grid[axis] for axis in axes),
            *(self._kernels[call.source] for call in step.calls),
            *itertools.accumulate(lengths[:-1], initial=0),
            *itertools.chain.from_iterable(zip(*resolved, strict=True)),
            *(word.steps[axis] if word.steps else 0 for axis in axes for word in words),
        ]

    def _resolve(self, word: Word, fixed: bool) -> tuple[int, int, int]:
        """The value, the base and the limit. A `fixed` word belongs to a step of one tile."""
        value, buffer, _, limit = word
        limit = _NO_LIMIT if limit is None else limit
        if buffer is None:
            if fixed:
                return min(value, limit), _BASE_NONE, _NO_LIMIT
            return value, _BASE_NONE, limit
        assert buffer.place >= 0
        match buffer.storage:
            case Storage.PARAMETER:
                return value, _BASE_OPERANDS + buffer.place, limit
            case Storage.OUTPUT:
                return value, self._first_output + buffer.place, limit
            case Storage.LITERAL:
                return value + self._literals + buffer.place, _BASE_NONE, limit
            case Storage.TEMPORARY:
                return value + buffer.place, _BASE_ARENA, limit
            case Storage.SCRATCH:
                return value + buffer.place, _BASE_SCRATCH, limit
