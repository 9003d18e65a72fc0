"""Encodes a program as csrc/program/program.h describes, with a hole for each symbol."""

from __future__ import annotations

import itertools
from array import array
from typing import Any

from weavepy.compiler.call.link import Encoded
from weavepy.compiler.program import Guard, Program, Step, Storage, Word, undo_steps
from weavepy.compiler.symbolic import Scope, hint, least, may_be, varies
from weavepy.compiler.symbolic.formulas import bits_of, formula_for

_NONE, _ARENA, _SCRATCH, _LITERALS, _REGISTERS, _OPERANDS = range(6)  # the bases of words
_BASES = {Storage.TEMPORARY: _ARENA, Storage.SCRATCH: _SCRATCH, Storage.LITERAL: _LITERALS}
_CHAINED, _IN_TURN, _CONDITIONAL = 1, 2, 4
_MAX_RANK = 64
_NO_LIMIT = 2**63 - 1


def encode(program: Program, parameter_count: int, scope: Scope) -> tuple[Encoded, list[str]]:
    """With the source of each kernel. Raises OverflowError if a number is beyond 64 bits."""
    steps = [step for step in program.steps if isinstance(step, Guard) or _has_work(step)]
    undo, encoder = undo_steps(steps), _Encoder(parameter_count)
    encoder.code += len(steps), len(undo), program.arena_bytes, program.scratch_bytes
    for step in (*steps, *undo):
        encoder.guard(step) if isinstance(step, Guard) else encoder.step(step)

    code, guards = encoder.code, [step for step in steps if isinstance(step, Guard)]
    holes = [at for at, x in enumerate(code) if type(x) is not int and varies(x)]
    layouts = [(*shape, *strides) for shape, strides, _ in program.outputs]
    wanted = [
        *(code[at] for at in holes),
        *(number for _, number in encoder.scalars),
        *filter(varies, itertools.chain(*layouts)),
        *(guard.size for guard in guards if varies(guard.size)),
    ]
    formula, found = formula_for(scope, wanted)
    registers, checks = iter(found), itertools.count()
    pairs = [x for at in holes for x in (at, next(registers))]
    for at, _ in encoder.scalars:
        code[at] = 8 * next(registers)
    outputs = []
    for (shape, strides, _), numbers in zip(program.outputs, layouts, strict=True):
        own = tuple(next(registers) if varies(x) else -1 for x in numbers)
        sizes = tuple(map(hint, shape)), tuple(map(hint, strides))
        outputs.append((*sizes, own if max(own, default=-1) >= 0 else ()))
    encoded = Encoded(
        array("q", [x if type(x) is int else bits_of(hint(x)) for x in code]).tobytes(),
        array("q", pairs).tobytes(),
        formula.encode(),
        program.literals,
        tuple(map(tuple, encoder.calls.values())),
        tuple(outputs),
        tuple(
            (next(checks), hint(step.size), next(registers) if varies(step.size) else -1)
            if isinstance(step, Guard)
            else None
            for step in steps
        ),
    )
    return encoded, list(encoder.calls)


def _has_work(step: Step) -> bool:
    return bool(step.calls) and all(map(may_be, step.grid))


class _Encoder:
    def __init__(self, parameter_count: int) -> None:
        self.code: list[Any] = []
        self.calls: dict[str, list[int]] = {}  # by source, the places for a kernel's address
        self.scalars: list[tuple[int, Any]] = []  # the places for the offset of a symbol's register
        self._undo_steps = 0
        self._first_output = _OPERANDS + parameter_count

    def guard(self, guard: Guard) -> None:
        self._undo_steps += len(guard.undo)
        self.code += 0, 0, 1, self._undo_steps, 0, *self._resolve(guard.flag, fixed=True)

    def step(self, step: Step) -> None:
        code, axes = self.code, [axis for axis, n in enumerate(step.grid) if may_be(n - 1)]
        assert not step.chained or axes[-1] == len(step.grid) - 1
        assert len(axes) <= _MAX_RANK
        words = [word for call in step.calls for word in call.words]
        words += [step.only_if] if step.only_if else []
        in_turn = step.in_turn and len(step.grid) - 1 in axes
        flags = step.chained * _CHAINED + in_turn * _IN_TURN + bool(step.only_if) * _CONDITIONAL
        code += len(axes), len(step.calls), len(words), step.tile_ns * 1.0, flags
        code += (step.grid[axis] for axis in axes)
        for call in step.calls:
            self.calls.setdefault(call.source, []).append(len(code))
            code.append(0)
        code += itertools.accumulate((len(call.words) for call in step.calls[:-1]), initial=0)
        for at, word in enumerate(words, len(code)):
            if word.buffer and word.buffer.storage is Storage.REGISTER:
                self.scalars.append((at, word.buffer.place))
        resolved = [self._resolve(word, fixed=not axes) for word in words]
        code += itertools.chain.from_iterable(zip(*resolved, strict=True))
        code += (word.steps[axis] if word.steps else 0 for axis in axes for word in words)

    def _resolve(self, word: Word, fixed: bool) -> tuple[int, int, int]:
        """The value, the base and the limit. A `fixed` word belongs to a step of one tile."""
        value, buffer, _, limit = word
        if buffer is None:
            if fixed and limit is not None:
                return least(value, limit), _NONE, _NO_LIMIT
            return value, _NONE, _NO_LIMIT if limit is None else limit
        match buffer.storage:
            case Storage.PARAMETER:
                return value, _OPERANDS + buffer.place, _NO_LIMIT
            case Storage.OUTPUT:
                return value, self._first_output + buffer.place, _NO_LIMIT
            case Storage.REGISTER:
                return 0, _REGISTERS, _NO_LIMIT
        return value + buffer.place, _BASES[buffer.storage], _NO_LIMIT
