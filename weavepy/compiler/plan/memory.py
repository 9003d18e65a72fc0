"""Lays out constants, temporaries and scratch."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from weavepy.compiler.plan.blocks import round_up
from weavepy.compiler.program import ALIGNMENT, Buffer, Guard, Step, Storage, Strided, undo_steps
from weavepy.compiler.symbolic import hint, most, varies


class LiteralPool:
    """The constants of one program, each distinct one once."""

    def __init__(self) -> None:
        self.data = bytearray()
        self._buffers: dict[bytes | str, Buffer] = {}

    def add(self, array: NDArray[Any]) -> Strided:
        """`array` is C-contiguous."""
        content = array.tobytes()
        if content not in self._buffers:
            self.data += bytes(-len(self.data) % (ALIGNMENT if array.size > 1 else array.itemsize))
            self._buffers[content] = Buffer(Storage.LITERAL, len(content), len(self.data))
            self.data += content
        return Strided(self._buffers[content], 0, array.shape, array.strides, array.dtype)

    def add_scalar(self, scalar: Any) -> Strided:
        """The `attr` of a constant."""
        if not varies(scalar.item()):
            return self.add(np.asarray(scalar))
        if (name := scalar.number.name) not in self._buffers:
            self._buffers[name] = Buffer(Storage.REGISTER, 8, scalar.bits)
        return Strided(self._buffers[name], 0, (), (), scalar.dtype)


def assign_places(steps: Sequence[Step | Guard]) -> tuple[int, int]:
    """Places every temporary and scratch buffer. Returns the sizes of the arena and the scratch."""
    uses: list[list[Buffer]] = []
    scratch_bytes = 0
    for step in (*steps, *undo_steps(steps)):
        if isinstance(step, Guard):
            uses.append([step.flag.buffer] if step.flag.buffer else [])
            continue
        by_call = [[word.buffer for word in call.words if word.buffer] for call in step.calls]
        scratch_bytes = most(scratch_bytes, _pack(by_call, Storage.SCRATCH))
        uses.append([buffer for buffers in by_call for buffer in buffers])
        uses[-1] += [step.only_if.buffer] if step.only_if and step.only_if.buffer else []
    return _pack(uses, Storage.TEMPORARY), scratch_bytes


def _pack(uses: Sequence[Sequence[Buffer]], storage: Storage) -> int:
    """First fit, given the buffers in use at each moment. The dead make room for the new.

    This call's sizes decide which buffers lie above which, and that order holds at any size.
    """
    last_use = {buffer: now for now, buffers in enumerate(uses) for buffer in buffers}
    live: list[Buffer] = []  # from the lowest up
    spans: dict[Buffer, tuple[int, int]] = {}
    below: dict[Buffer, list[Buffer]] = {}
    for now, buffers in enumerate(uses):
        for buffer in buffers:
            if buffer.storage is storage and buffer not in spans:
                nbytes = hint(_padded(buffer))
                at, start = _first_gap([spans[other] for other in live], nbytes)
                spans[buffer], below[buffer] = (start, start + nbytes), live[:at][-1:]
                for above in live[at:][:1]:
                    below[above].append(buffer)
                live.insert(at, buffer)
        live = [buffer for buffer in live if last_use[buffer] > now]
    ends: dict[Buffer, int] = {}
    for buffer in sorted(spans, key=spans.__getitem__):
        buffer.place = most(0, *(ends[other] for other in below[buffer]))
        ends[buffer] = buffer.place + _padded(buffer)
    size: int = most(0, *ends.values())
    return size


def _padded(buffer: Buffer) -> int:
    return round_up(buffer.nbytes, ALIGNMENT)


def _first_gap(live: list[tuple[int, int]], nbytes: int) -> tuple[int, int]:
    """How many of the live spans lie below it, and where it starts."""
    start = 0
    for at, (low, high) in enumerate(live):
        if low - start >= nbytes:
            return at, start
        start = high
    return len(live), start
