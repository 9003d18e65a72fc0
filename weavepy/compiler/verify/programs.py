"""Checks a finished program against its graph: each read must find the version that it names.

It shares no logic with the planner. It follows the steps over a shadow of memory, in which an
element is known by the node that computed it and its position there. Views, reshapes and replaced
boxes only move such names about, so the graph alone says which name belongs at each address. Small
buffers are followed whole; large ones at a sample from every access, edges included.
"""

from __future__ import annotations

import math
import random
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from weavepy.compiler.graph import Graph, Kind, Node, topological_order
from weavepy.compiler.graph.shapes import Miscompiled
from weavepy.compiler.program import (
    Buffer,
    Guard,
    MemoryUse,
    Program,
    Stage,
    Step,
    Storage,
    Strided,
    Version,
)

Ints = Any  # an array of int64

WHOLE_ELEMENTS = 512
SAMPLES = 96
_UNWRITTEN = -1
_SEVERAL = -1  # in place of the number of a tile, or of a step of the loops


def verify_program(program: Program, graph: Graph, strides: Sequence[tuple[int, ...]]) -> None:
    """`strides` are those of the parameters, by slot."""
    _check_places(program)
    _Replay(program, graph, strides).run()


def _check_places(program: Program) -> None:
    """No two temporaries share a byte of the arena while both are in use."""
    undo = [step for guard in program.steps if isinstance(guard, Guard) for step in guard.undo]
    times: dict[Buffer, list[int]] = defaultdict(list)
    last_guard = max((n for n, s in enumerate(program.steps) if isinstance(s, Guard)), default=0)
    for now, step in (*enumerate(program.steps), *((last_guard, step) for step in undo)):
        calls = () if isinstance(step, Guard) else step.calls
        flag = step.flag if isinstance(step, Guard) else step.only_if
        for word in (flag, *(word for call in calls for word in call.words)):
            if word and word.buffer and word.buffer.storage is Storage.TEMPORARY:
                times[word.buffer].append(now)
    live: list[Buffer] = []
    for buffer in sorted(times, key=lambda buffer: min(times[buffer])):
        live = [other for other in live if max(times[other]) >= min(times[buffer])]
        end = buffer.place + buffer.nbytes
        if end > program.arena_bytes or any(
            buffer.place < other.place + other.nbytes and other.place < end for other in live
        ):
            raise Miscompiled(f"a temporary of step {min(times[buffer])} has no place of its own")
        live.append(buffer)


class _Names:
    """Numbers the elements of the nodes that compute."""

    def __init__(self) -> None:
        self._first: dict[Node, int] = {}
        self._count = 0

    def of(self, node: Node, index: Ints) -> Ints:
        """`index` has a row for each element."""
        names = np.empty(len(index), np.int64)
        pending = [(node, index, np.arange(len(index)))]
        while pending:
            node, index, rows = pending.pop()
            source = node.inputs[0] if node.inputs else node
            if not len(rows):
                continue
            if node.kind is Kind.VIEW:
                moves = np.array(node.attr.moves, np.int64).reshape(node.ndim, source.ndim)
                pending.append((source, index @ moves + np.array(node.attr.origin, np.int64), rows))
            elif node.kind is Kind.RESHAPE:
                pending.append((source, _unravel(_ravel(index, node.shape), source.shape), rows))
            elif node.kind is Kind.PLACE:
                inner, off_step = np.divmod(index - node.attr.starts, node.attr.steps)
                inside = ((off_step == 0) & (inner >= 0) & (inner < node.inputs[1].shape)).all(1)
                pending.append((source, index[~inside], rows[~inside]))
                pending.append((node.inputs[1], inner[inside], rows[inside]))
            elif node.kind is Kind.MAP and (
                node.attr == "bitcast" or (node.attr == "cast" and node.dtype == source.dtype)
            ):
                pending.append((source, index, rows))
            else:
                if node not in self._first:
                    self._first[node], self._count = self._count, self._count + node.size
                names[rows] = self._first[node] + _ravel(index, node.shape)
        return names

    def describe(self, name: int) -> str:
        for node, first in self._first.items():
            if first <= name < first + node.size:
                return f"element {name - first} of {node!r}"
        return "nothing"


class _Touch(NamedTuple):
    """The followed elements that an access reaches, and when it reaches each."""

    access: MemoryUse
    stage: int
    probes: Ints
    tiles: Ints
    moments: Ints


class _Replay:
    def __init__(self, program: Program, graph: Graph, strides: Sequence[tuple[int, ...]]) -> None:
        self._program, self._names = program, _Names()
        accesses = [access for step in _all_steps(program) for access in _accesses(step)]
        known = {(a.array.buffer.storage, a.array.buffer.place): a.array.buffer for a in accesses}

        def whole(storage: Storage, place: int, node: Node, steps: tuple[int, ...]) -> Strided:
            buffer = known.setdefault((storage, place), Buffer(storage, 0, place))
            return Strided(buffer, 0, node.shape, steps, node.dtype, Version(node, 0, steps))

        self._on_entry = [
            whole(Storage.PARAMETER, node.attr, node, strides[node.attr])
            for node in topological_order(graph.roots())
            if node.kind is Kind.PARAMETER and node.attr in graph.updates and node.size
        ]
        self._on_exit = [
            whole(Storage.PARAMETER, slot, node, strides[slot])
            for slot, node in graph.updates.items()
            if node.size
        ] + [
            whole(Storage.OUTPUT, position, node, program.outputs[position].strides)
            for position, node in enumerate(graph.outputs)
            if node.size
        ]
        followed = {array.buffer for array in self._on_exit}
        for array, _, writes, _ in accesses:
            if array.buffer.storage is Storage.TEMPORARY:
                followed |= {array.buffer} if array.version else set()
            elif writes and (array.buffer not in followed or array.version is None):
                raise Miscompiled(f"a stray write to {array.buffer}")
        samples: dict[Buffer, list[Ints]] = defaultdict(list)
        arrays = (*self._on_exit, *(access.array for access in accesses))
        for array in {array[:4]: array for array in arrays if array.buffer in followed}.values():
            index = _sample(array.shape)
            samples[array.buffer].append(index @ np.array(array.strides, np.int64) + array.offset)
        self._addresses = {buffer: _distinct(np.hstack(found)) for buffer, found in samples.items()}
        self._held = {b: np.full(len(found), _UNWRITTEN) for b, found in self._addresses.items()}

    def run(self) -> None:
        for array in self._on_entry:
            self._write(array, self._find(array)[0])
        at_start = {
            b: held.copy() for b, held in self._held.items() if b.storage is Storage.PARAMETER
        }
        undo: list[Step] = []
        for number, step in enumerate(self._program.steps):
            if isinstance(step, Step):
                before = {b: held.copy() for b, held in self._held.items() if step.only_if}
                self._step(step, f"step {number}")
                if any((self._held[buffer] != held).any() for buffer, held in before.items()):
                    raise Miscompiled(f"step {number} may be left out, but makes something new")
                continue
            undo[:0] = step.undo
            now = self._held
            self._held = {buffer: held.copy() for buffer, held in now.items()} if undo else now
            for back in undo:
                self._step(back, f"the undoing at step {number}")
            if any((self._held[buffer] != held).any() for buffer, held in at_start.items()):
                raise Miscompiled(f"the guard at step {number} leaves an argument changed")
            self._held = now
        for array in self._on_exit:
            self._read(array, self._find(array)[0], "the caller")

    def _step(self, step: Step, where: str) -> None:
        touches: dict[Buffer, list[_Touch]] = defaultdict(list)
        for number, stage in enumerate(step.stages):
            if step.in_turn and len(stage.cuts) == len(step.grid):  # A chain is like one tile.
                stage = stage._replace(cuts=stage.cuts[:-1])
            for access in sorted(stage.accesses, key=lambda access: access.writes):
                array = access.array
                if array.buffer not in self._held:
                    continue
                touch = self._touch(access, number, stage)
                touches[array.buffer].append(touch)
                if not access.writes:
                    self._read(array, touch.probes, where)
                elif array.version and (previous := array.version.previous):
                    version = array.version
                    home = array._replace(
                        offset=version.offset, shape=previous.shape, strides=version.strides
                    )
                    probes = self._find(home)[0]
                    self._read(
                        home._replace(version=replace(version, node=previous)), probes, where
                    )
                    self._write(home, probes)
                else:
                    self._write(array, touch.probes)
        for buffer, found in touches.items():
            for first, second in combinations(found, 2):
                _check_order(first, second, where)
            if any(touch.access.in_scratch for touch in found):
                self._held[buffer][:] = _UNWRITTEN

    def _touch(self, access: MemoryUse, number: int, stage: Stage) -> _Touch:
        array = access.array
        probes, index = self._find(array)
        repeats = [n > 1 and not s for n, s in zip(array.shape, array.strides, strict=True)]
        tiles = np.zeros(len(probes), np.int64)
        for loop, size in stage.cuts:
            if repeats[loop] and size < array.shape[loop]:
                tiles[:] = _SEVERAL
                break
            tiles = tiles * -(-array.shape[loop] // size) + index[:, loop] // size
        is_once = access.loops == len(array.shape) and not any(repeats)
        moments = _ravel(index, array.shape) if is_once else np.full(len(probes), _SEVERAL)
        return _Touch(access, number, probes, tiles, moments)

    def _find(self, array: Strided) -> tuple[Ints, Ints]:
        """Which followed elements lie in `array`, and their indices in it."""
        addresses = self._addresses[array.buffer]
        reaches = [(n - 1) * s for n, s in zip(array.shape, array.strides, strict=True)]
        low = array.offset + sum(reach for reach in reaches if reach < 0)
        start, stop = addresses.searchsorted([low, low + sum(map(abs, reaches)) + 1])
        index, found = _locate(addresses[start:stop] - array.offset, array.shape, array.strides)
        return start + found.nonzero()[0], index[found]

    def _named(self, array: Strided, probes: Ints) -> Ints:
        """What the version of `array` says that these elements are."""
        version = array.version
        if version is None:
            raise Miscompiled(f"an access to {array.buffer} names no version")
        offsets = self._addresses[array.buffer][probes] - version.offset
        index, found = _locate(offsets, version.node.shape, version.strides)
        if not found.all():
            raise Miscompiled(f"an access reaches outside {version.node!r}")
        return self._names.of(version.node, index)

    def _write(self, array: Strided, probes: Ints) -> None:
        self._held[array.buffer][probes] = self._named(array, probes)

    def _read(self, array: Strided, probes: Ints, where: str) -> None:
        named, held = self._named(array, probes), self._held[array.buffer][probes]
        for at in (named != held).nonzero()[0][:1]:
            wanted, found = (self._names.describe(names[at]) for names in (named, held))
            raise Miscompiled(f"{where} wants {wanted}, but {array.buffer} holds {found} there")


def _check_order(first: _Touch, second: _Touch, where: str) -> None:
    """Tiles run in any order, and so do the steps of one stage's loops."""
    if not (first.access.writes or second.access.writes):
        return
    _, mine, theirs = np.intersect1d(first.probes, second.probes, True, return_indices=True)
    one, other = (first.tiles, second.tiles)
    if first.stage == second.stage:
        one, other = first.moments, second.moments
    if ((one[mine] != other[theirs]) | (one[mine] == _SEVERAL)).any():
        raise Miscompiled(
            f"in {where}, a write to {first.access.array.buffer} races another access"
        )


def _all_steps(program: Program) -> Iterator[Step]:
    for step in program.steps:
        yield from step.undo if isinstance(step, Guard) else (step,)


def _accesses(step: Step) -> Iterator[MemoryUse]:
    return (access for stage in step.stages for access in stage.accesses)


def _sample(shape: tuple[int, ...]) -> Ints:
    """Indices of which half lie at an end of each axis."""
    if math.prod(shape) <= WHOLE_ELEMENTS:
        return _unravel(np.arange(math.prod(shape)), shape)
    noise = random.Random(math.prod(shape)).randbytes(8 * SAMPLES * len(shape))
    draws, kinds = np.divmod(np.frombuffer(noise, np.int64).reshape(SAMPLES, -1), 4)
    kinds[0], kinds[1] = 0, 1
    extents = np.array(shape)
    return np.where(kinds < 2, kinds * (extents - 1), draws % extents)


def _distinct(values: Ints) -> Ints:
    """As np.unique, which would load numpy.ma in a first call."""
    values = np.sort(values)
    return values[np.append(True, values[1:] != values[:-1])]


def _locate(
    offsets: Ints, shape: tuple[int, ...], strides: tuple[int, ...]
) -> tuple[Ints, NDArray[np.bool_]]:
    """An index for each byte offset, and whether the array has an element there."""
    index = np.zeros((len(offsets), len(shape)), np.int64)
    left = offsets - sum((n - 1) * s for n, s in zip(shape, strides, strict=True) if s < 0)
    for axis in sorted(range(len(shape)), key=lambda axis: -abs(strides[axis])):
        last, stride = shape[axis] - 1, strides[axis]
        if last and stride:
            count = np.minimum(np.maximum(left // abs(stride), 0), last)
            left = left - count * abs(stride)
            index[:, axis] = count if stride > 0 else last - count
    return index, left == 0


def _weights(shape: tuple[int, ...]) -> Ints:
    return np.array([math.prod(shape[axis + 1 :]) for axis in range(len(shape))], np.int64)


def _ravel(index: Ints, shape: tuple[int, ...]) -> Ints:
    return index @ _weights(shape)


def _unravel(flat: Ints, shape: tuple[int, ...]) -> Ints:
    return flat[:, None] // _weights(shape) % np.array(shape, np.int64)
