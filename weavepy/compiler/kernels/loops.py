"""The loop nests: maps and scatters, and reductions and scans along or across the lanes."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import lru_cache, partial
from typing import Any

import numpy as np

from weavepy.compiler import ops
from weavepy.compiler.graph.build import identity_of, scan_identity_of
from weavepy.compiler.kernels.frame import Frame, Window
from weavepy.compiler.kernels.patterns import blocks, finish_streaming, first_set_lane
from weavepy.compiler.kernels.spec import BLOCK_TERMS, Code, Effect, Need, Result, Search, Spec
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
        if kinds & {Effect.REDUCE, Effect.SCAN} and not spec.along:
            _across(frame, is_scan=Effect.SCAN in kinds)
        elif spec.search:
            with frame.b.escapable() as escape_if:
                _search(frame, spec.search, escape_if)
        elif Effect.REDUCE in kinds:
            _reduce_along(frame)
        elif spec.results[0].is_only_total:
            _total_along(frame)
        elif Effect.SCAN in kinds:
            _scan_along(frame)
        elif spec.results[0].between:
            _scatter_between(frame, *spec.results[0].between)
        elif streamed:
            _map_streaming(frame, streamed[0])
        else:
            _in_order(frame)
    if streamed:
        finish_streaming(frame.b)
    return frame.finish()


class Accumulator:
    """A running combination, in registers."""

    def __init__(
        self, frame: Frame, result: Result, dtype: np.dtype[Any], width: int, parts: int
    ) -> None:
        self.frame, self.result, self.dtype, self.width = frame, result, dtype, width
        self._slots = [frame.b.variable(self._identity(width)) for _ in range(parts)]

    def _identity(self, width: int) -> Value:
        of = scan_identity_of if self.result.kind is Effect.SCAN else identity_of
        number = of(self.result.combiner, self.dtype).item()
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
            new = self.frame.combine(self.result.combiner, self.dtype, old, value)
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
            values = [self.frame.combine(self.result.combiner, self.dtype, *pair) for pair in pairs]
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


def _windows(frame: Frame, evaluate: bool = True) -> Iterator[Window]:
    """The whole vector loop. The caller's loop body is emitted once for each stretch."""
    # The last tile of a long sum may have less than nothing to pack.
    extent = frame.b.intrinsic("smax", frame.extent(frame.spec.vector_loop), 0)
    for stretch in _stretches(frame, 0, extent):
        with frame.vector_loop(*stretch, evaluate) as window:
            yield window


def _step(frame: Frame, running: Sequence[Accumulator] = (), masked: bool = False) -> None:
    """The work of one window. Only where lanes are combined must `masked` ones add nothing."""
    for each in running:
        each.add(frame.vectors(each.result.value), frame.window.masks if masked else ())
        if each.result.kind is Effect.SCAN:
            _store_running(frame, each.result, each.get())
    for result in frame.spec.results:
        if result.kind in (Effect.STORE, Effect.SCATTER):
            frame.store(result, frame.vectors(result.value), frame.spec.term_dtype(result))


def _store_running(frame: Frame, scan: Result, values: Sequence[Value]) -> None:
    dtype = frame.spec.term_dtype(scan)
    if scan.carry is not None:
        pairs = zip(frame.vectors(scan.carry), values, strict=True)
        values = [frame.combine(scan.combiner, dtype, *pair) for pair in pairs]
    if not scan.is_only_total:
        frame.store(scan, values, dtype)


def _final(result: Result) -> Result | None:
    """Where the last total goes, if anywhere."""
    if result.kind is Effect.REDUCE:
        return result
    return None if result.total is None else result._replace(access=result.total)


def _carried(frame: Frame) -> list[Result]:
    return [result for result in frame.spec.results if result.kind in (Effect.REDUCE, Effect.SCAN)]


def _term_accumulators(frame: Frame, width: int, parts: int) -> list[Accumulator]:
    return [Accumulator(frame, x, frame.spec.term_dtype(x), width, parts) for x in _carried(frame)]


def _if_row_counts(frame: Frame) -> AbstractContextManager[None]:
    counts = frame.known_now(frame.spec.only_if)
    return nullcontext() if counts is None else frame.b.when(counts)


def _if_some_row_counts(frame: Frame, start: Value, stop: Value) -> AbstractContextManager[None]:
    """Of a block of the last serial loop, which is still to open."""
    if frame.spec.only_if is None or frame.spec.short:
        return nullcontext()
    b = frame.b
    some = b.variable(b.constant(0, "i1"))
    with frame.loop(frame.spec.vector_loop - 1, start, stop):
        b.store(some, b.binary("or", b.load(some, "i1"), frame.holds_anywhere(frame.spec.only_if)))
    return b.when(b.load(some, "i1"))


def _in_order(frame: Frame) -> None:
    with _nested(frame, range(frame.spec.independent, frame.spec.vector_loop)):
        only_if = frame.spec.only_if
        if only_if is None or frame.known_now(only_if):
            with _if_row_counts(frame):
                for _ in _windows(frame):
                    _step(frame)
            return
        for _ in _windows(frame, evaluate=False):
            frame.evaluate(only_if)
            with frame.b.when(frame.holds_anywhere(only_if)):
                frame.evaluate()
                _step(frame)


def _scatter_between(frame: Frame, *ends: int) -> None:
    spec = frame.spec
    last = spec.vector_loop - (not spec.along)
    with _nested(frame, range(spec.independent, last)):
        start, stop = map(frame.known_now, ends)
        assert start and stop
        if spec.along:
            with frame.vector_loop(start, stop, 1, masked=False):
                _step(frame)
        else:
            with frame.loop(last, start, stop):
                for _ in _windows(frame):
                    _step(frame)


def _scan_along(frame: Frame) -> None:
    """Within a vector, the right half of each group of lanes takes in the last of its left half.

    So does each vector that of the one before. Sums of non-negative terms then never decrease.
    """
    b, spec, width = frame.b, frame.spec, frame.spec.lanes.width
    (running,) = _term_accumulators(frame, width, 1)
    scan, dtype, lanes = running.result, running.dtype, range(width)
    combine = partial(frame.combine, scan.combiner, dtype)
    with _nested(frame, range(spec.independent, spec.vector_loop)):
        for _ in _windows(frame):
            value, (before,) = _terms(frame, running), running.get()
            for half in (1 << level for level in range(width.bit_length() - 1)):
                left = b.shuffle(value, None, [(lane | half - 1) & ~half for lane in lanes])
                is_right = b.vector([lane & half for lane in lanes], "i1")
                value = b.select(is_right, combine(left, value), value)
            _store_running(frame, scan, [result := combine(before, value)])
            if width > 1:
                result = combine(before, b.shuffle(value, None, [width - 1] * width))
            running.set([result])
    if final := _final(scan):
        frame.store_run(final, b.shuffle(running.get()[0], None, [0]), dtype)


def _total_along(frame: Frame) -> None:
    """The last total of `_scan_along`, bit for bit: a tree in each vector, and those in turn."""
    b, spec = frame.b, frame.spec
    (running,) = _term_accumulators(frame, 1, 1)
    with _nested(frame, range(spec.independent, spec.vector_loop)):
        for window in _windows(frame):
            value, vectors = _terms(frame, running), window.width // spec.lanes.width
            while value.lanes > vectors:
                pair = (b.shuffle(value, None, range(k, value.lanes, 2)) for k in (0, 1))
                value = frame.combine(running.result.combiner, running.dtype, *pair)
            for lane in range(vectors):
                running.add([b.shuffle(value, None, [lane])])
    frame.store_run(running.result, running.get()[0], running.dtype)


def _terms(frame: Frame, running: Accumulator) -> Value:
    """Those of the window, and the identity in masked lanes."""
    (value,), (mask,) = frame.vectors(running.result.value), frame.window.masks
    nothing = scan_identity_of(running.result.combiner, running.dtype).item()
    return value if mask is None else frame.b.select(mask, value, nothing)


def _search(frame: Frame, search: Search, escape_if: Callable[[Value], None]) -> None:
    """Leaves the serial loops at the first hit. A shared result may have been settled already."""
    b, spec, (result,) = frame.b, frame.spec, frame.spec.results
    dtype, target = spec.term_dtype(result), frame.cursor(result.access)
    type = ops.register_type(dtype)
    if search.shared:
        known = b.emit(
            f"load atomic {type}, {target.typed} monotonic, align {dtype.itemsize}", type
        )
        if search.position is None:
            escape_if(b.compare("eq", known, search.wanted))
        else:
            escape_if(b.compare("slt", known, frame.cursor(search.position)))
    with _nested(frame, range(spec.independent, spec.vector_loop)):
        for window in _windows(frame, evaluate=False):
            frame.evaluate(search.condition)
            (hits,), (mask,) = frame.vectors(search.condition), window.masks
            hits = hits if search.wanted else b.binary("xor", hits, 1)
            hits = hits if mask is None else b.binary("and", hits, mask)
            with b.when(hits, unlikely=True):
                found = b.constant(search.wanted, type)
                if search.position is not None:
                    step = frame.word(Need.STRIDE, search.position, spec.vector_loop)
                    further = b.binary("mul", first_set_lane(b, hits), step)
                    found = b.binary("add", frame.cursor(search.position), further)
                if search.shared:
                    name = "xchg" if search.position is None else "min"
                    b.emit(f"atomicrmw {name} {target.typed}, {found.typed} monotonic", type)
                else:
                    frame.store_run(result, found, dtype)
                escape_if(b.constant(1, "i1"))
    if not search.shared:
        frame.store_run(result, b.constant(search.otherwise, type), dtype)


def _map_streaming(frame: Frame, access: int) -> None:
    """The main loop takes the whole cache lines. One masked loop serves both ends."""
    b, lanes, extent = frame.b, frame.spec.lanes, frame.extent(frame.spec.vector_loop)
    head = b.intrinsic("smin", frame.steps_to_line(access), extent)
    middle = b.binary("and", b.binary("sub", extent, head), -lanes.rows * lanes.unroll)
    tail = b.binary("add", head, middle)
    with frame.vector_loop(head, tail, lanes.unroll, masked=False):
        _step(frame)
    with b.loop(0, 2) as end:
        is_head = b.compare("eq", end, 0)
        start, stop = b.select(is_head, 0, tail), b.select(is_head, head, extent)
        with frame.vector_loop(start, stop, 1, masked=True):
            _step(frame)


def _reduce_along(frame: Frame) -> None:
    """Each lane keeps a total, and the lanes are combined last.

    With a folded loop the lanes are stored as they are, for a second kernel to combine.
    """
    spec, lanes = frame.spec, frame.spec.lanes
    totals = [
        Accumulator(frame, result, spec.total_dtype(result), lanes.width, lanes.parts)
        for result in _carried(frame)
    ]
    block = None if spec.short else BLOCK_TERMS * lanes.rows * max(lanes.unroll, 1)
    with (
        _nested(frame, range(spec.independent, spec.vector_loop)),
        _if_row_counts(frame),
        blocks(frame.b, frame.extent(spec.vector_loop), block) as (start, stop),
    ):
        sums = totals if spec.short else _term_accumulators(frame, lanes.width, lanes.parts)
        for first, last, unroll, masked in _stretches(frame, start, stop):
            running = _term_accumulators(frame, *lanes.unrolled(unroll)) if unroll > 1 else sums
            with frame.vector_loop(first, last, unroll, masked):
                _step(frame, running, masked)
            if running is not sums:
                for total, part in zip(sums, running, strict=True):
                    total.add(part.narrowed(lanes.width, lanes.parts))
        if sums is not totals:
            for total, part in zip(totals, sums, strict=True):
                total.absorb(part)
    for total in totals:
        for at, value in enumerate(total.get() if lanes.fold > 1 else total.narrowed(1, 1)):
            frame.store_run(total.result, value, total.dtype, at * lanes.width)


class Totals(Accumulator):
    """One running total for each step of the vector loop, in scratch memory."""

    def __init__(self, frame: Frame, result: Result) -> None:
        self.frame, self.result, self.dtype = frame, result, frame.spec.total_dtype(result)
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


def _across(frame: Frame, is_scan: bool) -> None:
    """Each lane is another result. The vector loop runs for each block of the last serial loop.

    A few rows at a time are few enough streams for the prefetcher, and enough to keep the totals
    in registers for most of the work.
    """
    spec, last = frame.spec, frame.spec.vector_loop - 1
    totals = [] if spec.short else [Totals(frame, result) for result in _carried(frame)]
    size = None if spec.short else frame.word(Need.BLOCK_ROWS)
    with (
        _nested(frame, range(spec.independent, last)),
        blocks(frame.b, frame.extent(last), size) as (start, stop),
        _if_some_row_counts(frame, start, stop),
    ):
        for window in _windows(frame):
            running = _term_accumulators(frame, window.width, len(window.masks))
            if is_scan and totals:
                running[0].set(totals[0].get())
            with frame.loop(last, start, stop):
                _step(frame, running)
            for number, part in enumerate(running):
                if is_scan and totals:
                    totals[number].set(part.get())
                elif totals:
                    totals[number].absorb(part)
                elif final := _final(part.result):
                    frame.store(final, part.get(), part.dtype)
    if finals := [(final, total) for total in totals if (final := _final(total.result))]:
        extent = frame.extent(spec.vector_loop)
        with frame.vector_loop(0, extent, 1, masked=spec.lanes.tail, evaluate=False):
            for final, total in finals:
                frame.store(final, total.get(), total.dtype)
