"""The loop nests: maps and scatters, and reductions and scans along or across the lanes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from functools import lru_cache
from typing import Any

import numpy as np

from weavepy.compiler import ops
from weavepy.compiler.graph.build import identity_of
from weavepy.compiler.kernels.frame import Frame, Window
from weavepy.compiler.kernels.patterns import blocks, finish_streaming
from weavepy.compiler.kernels.spec import BLOCK_TERMS, Code, Effect, Need, Result, Spec
from weavepy.compiler.llvm.builder import Value
from weavepy.compiler.llvm.target import Target, current_target


def generate(spec: Spec) -> Code:
    return _generate(spec, current_target())


@lru_cache(maxsize=512)
def _generate(spec: Spec, target: Target) -> Code:
    frame = Frame(spec)
    kinds = {result.kind for result in spec.results}
    streamed = [number for number, access in enumerate(spec.accesses) if access.streamed]
    with _nested(frame, range(spec.independent)):
        if Effect.SCAN in kinds:
            (_scan_along if spec.along else _scan_across)(frame)
        elif Effect.REDUCE in kinds:
            (_reduce_along if spec.along else _reduce_across)(frame)
        elif streamed:
            _map_streaming(frame, streamed[0])
        else:
            _map(frame)
    if streamed:
        finish_streaming(frame.b)
    return frame.finish()


class Accumulator:
    """A running combination, in registers."""

    def __init__(
        self, frame: Frame, combiner: str, dtype: np.dtype[Any], width: int, parts: int = 1
    ) -> None:
        self.frame, self.combiner, self.dtype, self.width = frame, combiner, dtype, width
        self._slots = [frame.b.variable(self._identity(width)) for _ in range(parts)]

    def _identity(self, width: int) -> Value:
        number = identity_of(self.combiner, self.dtype).item()
        return self.frame.b.constant(number, ops.register_type(self.dtype), width)

    def _places(self) -> tuple[list[Value], int]:
        """Where its vectors are, and their lanes."""
        return self._slots, self.width

    def get(self) -> list[Value]:
        places, width = self._places()
        return [self.frame.b.load(x, ops.register_type(self.dtype), width) for x in places]

    def set(self, values: Sequence[Value]) -> None:
        for place, value in zip(self._places()[0], values, strict=True):
            self.frame.b.store(place, value)

    def absorb(self, part: Accumulator) -> None:
        """Adds a partial result, whose dtype may be narrower."""
        self.add([self.frame.convert(value, part.dtype, self.dtype) for value in part.get()])

    def add(self, values: Sequence[Value], masks: Sequence[Value | None] = ()) -> None:
        updated = []
        for part, (old, value) in enumerate(zip(self.get(), values, strict=True)):
            new = self.frame.combine(self.combiner, self.dtype, old, value)
            mask = masks[part] if masks else None
            updated.append(new if mask is None else self.frame.b.select(mask, new, old))
        self.set(updated)

    def narrowed(self, width: int, parts: int) -> list[Value]:
        """The same total in fewer vectors, or narrower ones, combined in a fixed tree."""
        b, values = self.frame.b, self.get()
        while len(values) > parts or values[0].lanes > width:
            if len(values) > parts:
                half = len(values) // 2
                low, high = values[:half], values[half:]
            else:
                half = values[0].lanes // 2
                low = [b.shuffle(value, None, range(half)) for value in values]
                high = [b.shuffle(value, None, range(half, 2 * half)) for value in values]
            pairs = zip(low, high, strict=True)
            values = [self.frame.combine(self.combiner, self.dtype, *pair) for pair in pairs]
        return values


@contextmanager
def _nested(frame: Frame, loops: range) -> Iterator[None]:
    with ExitStack() as stack:
        for loop in loops:
            stack.enter_context(frame.loop(loop))
        yield


def _stretches(
    frame: Frame, start: Value | int, stop: Value
) -> Iterator[tuple[Value | int, Value, int, bool]]:
    """Arguments of `Frame.vector_loop`: the main loop, then the tail. `start` is a whole step."""
    lanes = frame.spec.lanes
    if lanes.unroll:
        end = stop
        if lanes.tail:
            end = frame.b.binary("and", stop, -lanes.rows * lanes.unroll)
        yield start, end, lanes.unroll, False
        start = end
    if lanes.tail:
        yield start, stop, 1, True


def _windows(frame: Frame) -> Iterator[Window]:
    """The whole vector loop. The caller's loop body is emitted once for each stretch."""
    # The last tile of a long sum may have less than nothing to pack.
    extent = frame.b.intrinsic("smax", frame.extent(frame.spec.vector_loop), 0)
    for stretch in _stretches(frame, 0, extent):
        with frame.vector_loop(*stretch) as window:
            yield window


def _store_elements(frame: Frame) -> None:
    for result in frame.spec.results:
        if result.kind is Effect.STORE:
            frame.store(result, frame.vectors(result.value), frame.spec.term_dtype(result))
        elif result.kind is Effect.SCATTER:
            frame.scatter(result)


def _reductions(frame: Frame) -> list[Result]:
    return [result for result in frame.spec.results if result.kind is Effect.REDUCE]


def _term_accumulators(frame: Frame, width: int, parts: int) -> list[Accumulator]:
    return [
        Accumulator(frame, result.combiner, frame.spec.term_dtype(result), width, parts)
        for result in _reductions(frame)
    ]


def _map(frame: Frame) -> None:
    with _nested(frame, range(frame.spec.independent, frame.spec.vector_loop)):
        is_changed = frame.known_now(frame.spec.only_if)
        with nullcontext() if is_changed is None else frame.b.when(is_changed):
            for _ in _windows(frame):
                _store_elements(frame)


def _map_streaming(frame: Frame, access: int) -> None:
    """The main loop takes the whole cache lines. One masked loop serves both ends."""
    b, lanes, extent = frame.b, frame.spec.lanes, frame.extent(frame.spec.vector_loop)
    head = b.intrinsic("smin", frame.steps_to_line(access), extent)
    middle = b.binary("and", b.binary("sub", extent, head), -lanes.rows * lanes.unroll)
    tail = b.binary("add", head, middle)
    with frame.vector_loop(head, tail, lanes.unroll, masked=False):
        _store_elements(frame)
    with b.loop(0, 2) as end:
        is_head = b.compare("eq", end, 0)
        start, stop = b.select(is_head, 0, tail), b.select(is_head, head, extent)
        with frame.vector_loop(start, stop, 1, masked=True):
            _store_elements(frame)


def _reduce_along(frame: Frame) -> None:
    """Each lane keeps a total, and the lanes are combined last.

    With a folded loop the lanes are stored as they are, for a second kernel to combine.
    """
    spec, lanes, results = frame.spec, frame.spec.lanes, _reductions(frame)
    totals = [
        Accumulator(frame, result.combiner, spec.total_dtype(result), lanes.width, lanes.parts)
        for result in results
    ]
    block = None if spec.short else BLOCK_TERMS * lanes.rows * max(lanes.unroll, 1)
    with (
        _nested(frame, range(spec.independent, spec.vector_loop)),
        blocks(frame.b, frame.extent(spec.vector_loop), block) as (start, stop),
    ):
        sums = totals if spec.short else _term_accumulators(frame, lanes.width, lanes.parts)
        for stretch in _stretches(frame, start, stop):
            _accumulate_stretch(frame, sums, stretch)
        if not spec.short:
            for total, part in zip(totals, sums, strict=True):
                total.absorb(part)
    for result, total in zip(results, totals, strict=True):
        for at, value in enumerate(total.get() if lanes.fold > 1 else total.narrowed(1, 1)):
            frame.store_run(result, value, total.dtype, at * lanes.width)


def _accumulate_stretch(
    frame: Frame, sums: list[Accumulator], stretch: tuple[Value | int, Value, int, bool]
) -> None:
    lanes, unroll = frame.spec.lanes, stretch[2]
    running = sums
    if unroll > 1:
        running = _term_accumulators(frame, *lanes.unrolled(unroll))
    with frame.vector_loop(*stretch) as window:
        for result, accumulator in zip(_reductions(frame), running, strict=True):
            accumulator.add(frame.vectors(result.value), window.masks)
        _store_elements(frame)
    if unroll > 1:
        for total, accumulator in zip(sums, running, strict=True):
            total.add(accumulator.narrowed(lanes.width, lanes.parts))


class Totals(Accumulator):
    """One running total for each step of the vector loop, in scratch memory."""

    def __init__(self, frame: Frame, result: Result) -> None:
        self.frame, self.combiner, self.dtype = (
            frame,
            result.combiner,
            frame.spec.total_dtype(result),
        )
        self.start = frame.word(Need.TOTALS, frame.spec.results.index(result), type="ptr")
        extent = frame.extent(frame.spec.vector_loop)
        with frame.vector_loop(0, extent, 1, masked=False, evaluate=False) as window:
            self.set([self._identity(window.width)] * len(window.masks))

    def _places(self) -> tuple[list[Value], int]:
        b, window, size = self.frame.b, self.frame.window, self.dtype.itemsize
        first = b.offset(
            self.start, b.binary("mul", window.start, self.frame.spec.lanes.fold * size)
        )
        starts = range(0, len(window.masks) * window.width, window.width)
        return [b.offset(first, start * size) for start in starts], window.width


def _row_blocks(frame: Frame) -> Iterator[tuple[Window, Value, Value]]:
    """Sweeps the vector loop once for each block of the last serial loop, which is left closed.

    A few rows at a time are few enough streams for the prefetcher, and enough to keep the totals
    in registers for most of the work.
    """
    spec = frame.spec
    size = None if spec.short else frame.word(Need.BLOCK_ROWS)
    with (
        _nested(frame, range(spec.independent, spec.vector_loop - 1)),
        blocks(frame.b, frame.extent(spec.vector_loop - 1), size) as (start, stop),
    ):
        for window in _windows(frame):
            yield window, start, stop


def _reduce_across(frame: Frame) -> None:
    """Each lane is another result."""
    spec, results = frame.spec, _reductions(frame)
    totals = [] if spec.short else [Totals(frame, result) for result in results]
    for window, start, stop in _row_blocks(frame):
        sums = _term_accumulators(frame, window.width, len(window.masks))
        with frame.loop(spec.vector_loop - 1, start, stop):
            for result, accumulator in zip(results, sums, strict=True):
                accumulator.add(frame.vectors(result.value))
            _store_elements(frame)
        for number, (result, part) in enumerate(zip(results, sums, strict=True)):
            if spec.short:
                frame.store(result, part.get(), part.dtype)
            else:
                totals[number].absorb(part)
    if totals:
        extent = frame.extent(spec.vector_loop)
        with frame.vector_loop(0, extent, 1, masked=spec.lanes.tail, evaluate=False):
            for result, total in zip(results, totals, strict=True):
                frame.store(result, total.get(), total.dtype)


def _scan_step(frame: Frame, result: Result, running: Accumulator) -> None:
    running.add(frame.vectors(result.value))
    frame.store(result, running.get(), running.dtype)


def _scan_along(frame: Frame) -> None:
    """One lane, in index order: a cumulative sum of non-negative terms never decreases."""
    spec, (result,) = frame.spec, frame.spec.results
    running = Accumulator(frame, result.combiner, frame.spec.term_dtype(result), 1)
    with _nested(frame, range(spec.independent, spec.vector_loop)):
        for _ in _windows(frame):
            _scan_step(frame, result, running)


def _scan_across(frame: Frame) -> None:
    spec, (result,) = frame.spec, frame.spec.results
    totals = None if spec.short else Totals(frame, result)
    for window, start, stop in _row_blocks(frame):
        dtype = frame.spec.term_dtype(result)
        running = Accumulator(frame, result.combiner, dtype, window.width, len(window.masks))
        if totals:
            running.set(totals.get())
        with frame.loop(spec.vector_loop - 1, start, stop):
            _scan_step(frame, result, running)
        if totals:
            totals.set(running.get())
