"""Lays out constants, temporaries and scratch."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from numpy.typing import NDArray

from weavepy.compiler.plan.blocks import round_up
from weavepy.compiler.program import ALIGNMENT, Buffer, Guard, Step, Storage, Strided, undo_steps


class LiteralPool:
    """The constants of one program, each distinct one once."""

    def __init__(self) -> None:
        self.data = bytearray()
        self._buffers: dict[bytes, Buffer] = {}

    def add(self, array: NDArray[Any]) -> Strided:
        """`array` is C-contiguous."""
        content = array.tobytes()
        if content not in self._buffers:
            self.data += bytes(-len(self.data) % (ALIGNMENT if array.size > 1 else array.itemsize))
            self._buffers[content] = Buffer(Storage.LITERAL, len(content), len(self.data))
            self.data += content
        return Strided(self._buffers[content], 0, array.shape, array.strides, array.dtype)


def assign_places(steps: Sequence[Step | Guard]) -> tuple[int, int]:
    """Places every temporary and scratch buffer. Returns the sizes of the arena and the scratch."""
    uses: list[list[Buffer]] = []
    scratch_bytes = 0
    for step in (*steps, *undo_steps(steps)):
        if isinstance(step, Guard):
            uses.append([step.flag.buffer] if step.flag.buffer else [])
            continue
        by_call = [[word.buffer for word in call.words if word.buffer] for call in step.calls]
        scratch_bytes = max(scratch_bytes, _pack(by_call, Storage.SCRATCH))
        uses.append([buffer for buffers in by_call for buffer in buffers])
    return _pack(uses, Storage.TEMPORARY), scratch_bytes


def _pack(uses: Sequence[Sequence[Buffer]], storage: Storage) -> int:
    """First fit, given the buffers in use at each moment. The dead make room for the new."""
    last_use = {buffer: now for now, buffers in enumerate(uses) for buffer in buffers}
    live: dict[Buffer, None] = {}
    size = 0
    for now, buffers in enumerate(uses):
        for buffer in buffers:
            if buffer.storage is storage and buffer not in live:
                buffer.place = _first_gap(list(live), _padded(buffer))
                size = max(size, buffer.place + _padded(buffer))
                live[buffer] = None
        for buffer in buffers:
            if last_use[buffer] == now:
                live.pop(buffer, None)
    return size


def _padded(buffer: Buffer) -> int:
    return round_up(buffer.nbytes, ALIGNMENT)


def _first_gap(live: list[Buffer], nbytes: int) -> int:
    start = 0
    for other in sorted(live, key=lambda buffer: buffer.place):
        if other.place - start >= nbytes:
            break
        start = max(start, other.place + _padded(other))
    return start
