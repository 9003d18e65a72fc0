"""Turns a tiled nest into a kernel and the words that it asks for."""

from __future__ import annotations

import math

from weavepy.compiler.kernels.body import READS, sources_of
from weavepy.compiler.kernels.loops import generate
from weavepy.compiler.kernels.spec import (
    BLOCK_TERMS,
    CACHE_LINE,
    Access,
    Effect,
    Lanes,
    Need,
    Spec,
    WordNeed,
)
from weavepy.compiler.plan.blocks import round_up
from weavepy.compiler.plan.caching import Hints
from weavepy.compiler.plan.nest import Operand
from weavepy.compiler.plan.skipping import branches, common_mask, is_worth_a_branch
from weavepy.compiler.plan.tiling import Tiled
from weavepy.compiler.plan.vectorise import Vectorised
from weavepy.compiler.program import Buffer, Call, Storage, Trips, Word
from weavepy.compiler.symbolic import hint, may_be, substituted, unguarded, varies

# Beyond this extent, the vector loop has one general form, so that new shapes reuse its code.
GENERAL_EXTENT = 256
MAX_LANES = 64
MAX_UNROLL = 4
MAX_SPAN = 16
MAX_UNROLLED_COST = 260

_IN_MEMORY = (Storage.PARAMETER, Storage.TEMPORARY)


def emit(choice: Vectorised, trips: list[Trips], starts: list[Word], hints: Hints) -> Call:
    """`trips` are by loop, and `starts` by operand."""
    emitter = _Emitter(choice, trips, starts, hints)
    code = generate(emitter.spec)
    return Call(code.source, tuple(map(emitter.word, code.needs)))


def emit_tile(tiled: Tiled, hints: Hints) -> Call:
    nest, block = tiled.choice.nest, tiled.block
    trips = [block.trips([loop]) for loop in range(len(nest.extents))]
    return emit(tiled.choice, trips, list(map(block.address, nest.operands)), hints)


class _Emitter:
    def __init__(
        self, choice: Vectorised, trips: list[Trips], starts: list[Word], hints: Hints
    ) -> None:
        self.choice, self.nest, self.hints = choice, choice.nest, hints
        self.trips, self.starts, self.sizes = trips, starts, [each.size for each in trips]
        inner = [self.choice.vector, self.choice.folded]
        outer = [loop for loop in range(len(self.sizes)) if loop not in inner]
        serial = [loop for loop in outer if self.nest.serial[loop]]
        self.independent = [
            n for n in outer if n not in serial and may_be(self.sizes[n] * trips[n].last - 1)
        ]
        self.serial = [loop for loop in serial if self.sizes[loop] > 1]
        if not self.choice.along and not self.serial:
            self.serial = serial[-1:]
        self.loops = [*self.independent, *self.serial, *(n for n in inner if n is not None)]
        self.spec = self._spec()

    def _spec(self) -> Spec:
        choice, nest = self.choice, self.nest
        outer = self.independent + self.serial
        reduced = {result.access for result in nest.results if result.kind is Effect.REDUCE}
        accesses = tuple(
            Access(
                operand.dtype,
                tuple(operand.strides[loop] != 0 for loop in outer),
                (0, 0) if choice.along and number in reduced else self._pattern(operand),
                operand.buffer is None,
                number in self.hints.ahead,
            )
            for number, operand in enumerate(nest.operands)
        )
        lanes = self._lanes(accesses)
        if (number := self.hints.streamed) is not None and lanes.tail:
            step_bytes = lanes.width * lanes.unroll * accesses[number].dtype.itemsize
            access = accesses[number]._replace(streamed=step_bytes >= CACHE_LINE)
            accesses = (*accesses[:number], access, *accesses[number + 1 :])
        counts = len(self.independent), len(self.serial)
        with unguarded(not (nest.is_ordered or nest.in_turn)):
            is_short = self._is_short(lanes)
        spec = Spec(*counts, choice.along, is_short, lanes, nest.body, accesses, nest.results)
        only_if = self._only_if(accesses)
        # Across the lanes, a reduction skips only whole blocks of rows by that.
        tested = only_if if choice.along or nest.kind is Effect.STORE else None
        skipped = branches(nest, tested) if choice.width > 1 else ()
        return spec._replace(only_if=only_if, branches=skipped, search=choice.search)

    def _pattern(self, operand: Operand) -> tuple[int, int] | None:
        """Shuffles need the very stride. Gathers do for any."""
        strides = (
            operand.strides[n] for n in (self.choice.vector, self.choice.folded) if n is not None
        )
        return (
            None if any(map(varies, strides)) else substituted(self.choice.pattern(operand), hint)
        )

    def _only_if(self, accesses: tuple[Access, ...]) -> int | None:
        """The mask of all its results, if rows or vectors are worth a branch."""
        nest, choice = self.nest, self.choice
        if (condition := common_mask(nest)) is None:
            return None
        needed = sources_of(nest.body, [condition])
        reads = (nest.body[n].data for n in needed if nest.body[n].op in READS)
        if all(accesses[number].pattern == (0, 0) for number in reads):
            row_bytes = hint(self.sizes[choice.vector]) * nest.operands[-1].dtype.itemsize
            return condition if row_bytes >= CACHE_LINE else None
        rest = set(range(len(nest.body))) - needed
        is_fit = nest.kind is Effect.STORE and choice.width > 1
        return condition if is_fit and is_worth_a_branch(nest, rest) else None

    def _is_short(self, lanes: Lanes) -> bool:
        if self.nest.kind not in (Effect.REDUCE, Effect.SCAN):
            return False
        rows = math.prod(self.sizes[loop] for loop in self.serial)
        if not self.choice.along:
            return len(self.serial) == 1 and rows <= self._block_rows()
        extent = self.sizes[self.choice.vector]
        return extent <= GENERAL_EXTENT and rows * -(-extent // lanes.rows) <= BLOCK_TERMS

    def _block_rows(self) -> int:
        """Rows in scratch are no streams from memory, but only an extreme's bits ignore blocks."""
        places = {operand.buffer.storage for operand in self.nest.operands if operand.buffer}
        is_near = Storage.SCRATCH in places and places.isdisjoint(_IN_MEMORY)
        is_free = all(x.combiner in ("minimum", "maximum") for x in self.nest.results)
        return BLOCK_TERMS if is_near and is_free else self.choice.block_rows

    def _lanes(self, accesses: tuple[Access, ...]) -> Lanes:
        choice = self.choice
        lanes = Lanes(choice.width, 1, False, choice.fold)
        if choice.width == 1:
            return lanes
        size = self.sizes[choice.vector]
        last, unroll = self.trips[choice.vector].last, self._unroll(lanes, accesses)
        if varies(size) or varies(last) or size > GENERAL_EXTENT:
            return lanes._replace(unroll=unroll, tail=True)
        size, last = hint(size), hint(last) % hint(size)
        is_exact = size % lanes.rows == 0 and last % lanes.rows == 0
        if (
            choice.along
            and self.nest.is_ordered
            and size >= (step := lanes.rows * unroll) > lanes.rows
        ):
            # The terms must come in the order that the general form gives them.
            return lanes._replace(unroll=unroll, tail=bool(size % step or last % step))
        # A masked loop can take everything, unless masks would turn shuffles into gathers.
        plain = ((0, 0), (0, 1), (choice.fold, int(choice.fold > 1)), None)
        masks_are_cheap = self.nest.tuning.target.has_cheap_masks and all(
            access.pattern in plain for access in accesses
        )
        span = -(-size // lanes.rows)
        if not last and (is_exact or masks_are_cheap) and self._takes_whole_rows(span):
            return Lanes(choice.width, int(is_exact), not is_exact, span=span)
        if is_exact:
            most = 1 if choice.along and self.nest.is_ordered else unroll
            return lanes._replace(unroll=math.gcd(size // lanes.rows, last // lanes.rows, most))
        width = choice.width if size >= choice.width else choice.width // 2
        if not masks_are_cheap and (last or size) >= width and self._may_repeat_steps():
            return Lanes(width, 1, False, overlaps=True)
        return lanes._replace(unroll=int(size >= lanes.rows and not masks_are_cheap), tail=True)

    def _may_repeat_steps(self) -> bool:
        """Whether it only stores, and where it cannot be reading."""
        nest = self.nest
        read = {operand.buffer for operand in nest.read()}
        return (
            self.choice.fold == 1
            and all(result.kind is Effect.STORE for result in nest.results)
            and all(
                x.buffer and x.buffer not in read and x.buffer.storage is not Storage.PARAMETER
                for x in nest.written()
            )
        )

    def _takes_whole_rows(self, span: int) -> bool:
        """Across the lanes, a reduction follows memory order only if a row is a single step."""
        choice = self.choice
        return (
            self.nest.kind is Effect.REDUCE
            and not choice.along
            and choice.fold == 1
            and span * self._totals() <= min(MAX_SPAN, self.nest.tuning.target.registers // 2)
            and span * hint(choice.vector_cost) <= MAX_UNROLLED_COST // 2
        )

    def _totals(self) -> int:
        return max(sum(result.kind is Effect.REDUCE for result in self.nest.results), 1)

    def _unroll(self, lanes: Lanes, accesses: tuple[Access, ...]) -> int:
        """For a sum along the lanes it decides the order, so it rests on `choice` alone."""
        choice, is_ordered = self.choice, self.choice.along and self.nest.is_ordered
        gathers = not is_ordered and any(x.pattern is None and not x.is_index for x in accesses)
        scans = choice.along and self.nest.chained and not self.nest.results[0].is_only_total
        if choice.gathers or gathers or scans:
            return 1
        most = min(
            MAX_UNROLL // lanes.parts,
            MAX_LANES // lanes.width,
            self.nest.tuning.target.registers // (2 * self._totals()),
        )
        unroll = 1 << (max(most, 1).bit_length() - 1)
        with unguarded(not is_ordered):
            while unroll > 1 and unroll * choice.vector_cost > MAX_UNROLLED_COST:
                unroll //= 2
        return unroll

    def word(self, wanted: WordNeed) -> Word:
        need, first, second = wanted
        if need is Need.EXTENT:
            return self.trips[self.loops[first]].word
        if need is Need.START:
            return self.starts[first]
        if need is Need.BLOCK_ROWS:
            return Word(self._block_rows())
        if need is Need.AHEAD:
            return Word(self.hints.ahead[first])
        if need is Need.TOTALS:
            count = (
                round_up(self.sizes[self.choice.vector], self.spec.lanes.rows) * self.choice.fold
            )
            dtype = self.spec.total_dtype(self.nest.results[first])
            return Word(0, Buffer(Storage.SCRATCH, count * dtype.itemsize))
        operand = self.nest.operands[first]
        if need is Need.STRIDE:
            return Word(operand.strides[self.loops[second]])
        stride, extent = operand.indexed[second]
        return Word(stride if need is Need.INDEX_STRIDE else extent - 1)
