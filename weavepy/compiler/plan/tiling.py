"""Cuts a nest into the tiles that threads share, by shape and strides alone."""

import math
from typing import NamedTuple

from weavepy.compiler.kernels.spec import Effect, Lanes, wide_dtype
from weavepy.compiler.plan.blocks import Block, ceil_div, round_up, whole
from weavepy.compiler.plan.nest import Nest, as_operand, filling, temporary, transfer
from weavepy.compiler.plan.vectorise import Vectorised
from weavepy.compiler.program import Storage
from weavepy.compiler.symbolic import least, less, may_be, most, sqrt, unguarded, where
from weavepy.compiler.tuning import Tuning

STEP_ELEMENTS = 64  # a cut of the vector loop leaves whole unrolled steps and whole cache lines
NARROW_PARTIAL_TERMS = 1024  # up to here, rows of partials are rounded to the dtype of their terms


class Tiled(NamedTuple):
    choice: Vectorised
    block: Block


def duration_ns(choice: Vectorised) -> float:
    """A rough time on one thread."""
    tuning = choice.nest.tuning
    return tuning.call_cycles / tuning.cycles_per_ns + most(
        choice.cost * tuning.ns_per_instruction, choice.nest.bytes_moved / tuning.near_bytes_per_ns
    )


def wanted_tiles(total_ns: float, tuning: Tuning) -> int:
    tile_ns = most(tuning.min_tile_ns, sqrt(total_ns * tuning.tile_growth_ns))
    return most(math.floor(total_ns / tile_ns), 1)


def tile(choice: Vectorised) -> tuple[Nest | None, Tiled, Nest | None]:
    """The tiled nest, between any nests that prepare its results and that combine them."""
    nest, sizes = choice.nest, dict(enumerate(_Tiler(choice).run()))
    block, target = whole(nest.extents).resized(sizes).spread(sizes), nest.written()[0]
    # An argument may not be aligned, as atomics need.
    is_ours = target.buffer and target.buffer.storage is not Storage.PARAMETER
    if choice.search and is_ours and any(nest.serial[cut.loop] for cut in block.cuts):
        first = filling(nest.tuning, nest.extents, target, choice.search.otherwise)
        choice = choice._replace(search=choice.search._replace(shared=True))
        return first, Tiled(choice, block), None
    return None, *with_partials(Tiled(choice, block))


def cuts_its_sums(choice: Vectorised) -> bool:
    """Whether it has partial results when it is in tiles of its own."""
    sizes = zip(choice.nest.serial, choice.nest.extents, _Tiler(choice).run(), strict=True)
    return any(is_serial and size < extent for is_serial, extent, size in sizes)


class _Tiler:
    """Cuts from the outside of memory order in, and cuts a reduction only when it must.

    Sizes come from arithmetic rather than branches, so that one plan has tiles to suit each call.
    """

    def __init__(self, choice: Vectorised) -> None:
        self.choice, self.nest, self.tuning = choice, choice.nest, choice.nest.tuning
        self.sizes = list(self.nest.extents)
        self.floors = [1] * len(self.sizes)
        self.loops = [loop for loop in range(len(self.sizes)) if loop != choice.folded]

    def run(self) -> list[int]:
        nest = self.nest
        wanted = wanted_tiles(duration_ns(self.choice), self.tuning)
        # Long column sums are cut finer: combining whole rows of partials adds to their span.
        finer = 0 if self.choice.along else less(self.tuning.many_tiles, wanted)
        enough = least(wanted, most(self.tuning.enough_tiles, wanted * (1 + 2 * finer) // 4))
        independent = [loop for loop in self.loops if not nest.serial[loop]]
        with unguarded(not nest.is_ordered):
            self._fit_caches()
            self._follow_memory(min(independent, default=0), wanted)
        for loop in independent:
            self._cut(loop, wanted, self._rows_for(loop, self.tuning.run_elements))
        if not nest.keeps_serial_order and nest.kind is Effect.REDUCE:
            parts = where(less(self._count(), enough), wanted + wanted // 2 * finer, 1)
            for loop in (loop for loop in self.loops if nest.serial[loop]):
                later = range(loop + 1, len(self.sizes))
                terms = math.prod(nest.extents[other] for other in later if nest.serial[other])
                floor = most(
                    -(-self.tuning.min_split_terms // (terms * (1 + finer))),
                    self._rows_for(loop, self.tuning.run_elements),
                )
                self._cut(loop, parts, floor)
        for loop in independent:
            self._cut(
                loop, least(enough, self.tuning.enough_tiles), self._rows_for(loop, STEP_ELEMENTS)
            )
        return [
            extent if is_serial and size == extent else size
            for is_serial, extent, size in zip(nest.serial, nest.extents, self.sizes, strict=True)
        ]

    def _fit_caches(self) -> None:
        choice, nest = self.choice, self.nest
        if choice.transposed:
            self._cut_patches()
        if choice.along:
            return
        widest = nest.extents[choice.vector]
        if any(nest.serial) or choice.vector < self.loops[-1]:
            widest = self.tuning.totals_elements // choice.fold
        for number, operand in enumerate(nest.operands):
            if (
                number not in dict(choice.transposed)
                and choice.pattern(operand) is None
                and operand.footprint(nest.extents) > self.tuning.patch_bytes // 2
            ):
                closest = min((abs(s), loop) for loop, s in enumerate(operand.strides) if s)[1]
                step = abs(operand.strides[choice.vector])
                if nest.kind is Effect.STORE and any(abs(s) < step for s, _ in operand.indexed):
                    # As for `a[:, columns]` in Fortran order: a few rows serve all the columns.
                    others = nest.size // nest.extents[choice.vector]
                    widest = least(
                        widest,
                        most(self.tuning.patch_rows, 2 * self.tuning.totals_elements // others),
                    )
                if closest != choice.vector:
                    widest, self.floors[closest] = self.tuning.patch_lanes, self.tuning.patch_rows
        self._resize(choice.vector, -(-nest.extents[choice.vector] // widest), 1)

    def _follow_memory(self, outer: int, wanted: int) -> None:
        """Cuts a few outermost reduced steps apart, so that each tile is one run of main memory."""
        nest = self.nest
        is_far = (
            any(nest.serial)
            and not nest.keeps_serial_order
            and nest.bytes_moved >= self.tuning.memory_bytes
        )
        has_long_runs = self.choice.along and nest.extents[-1] >= self.tuning.run_elements
        if is_far and has_long_runs and math.prod(nest.extents[:outer]) <= wanted:
            self.sizes[:outer] = [1] * outer

    def _cut_patches(self) -> None:
        """Bounds the scratch that transposed operands are copied to."""
        nest, vector = self.nest, self.choice.vector
        operands = [nest.operands[number] for number, _ in self.choice.transposed]
        across = sorted({loop for _, loop in self.choice.transposed})
        for loop in (*across, vector):
            self.floors[loop] = self.tuning.patch_rows
        room = self.tuning.patch_bytes // sum(operand.dtype.itemsize for operand in operands)
        others = [loop for loop in reversed(self.loops) if loop not in (*across, vector)]
        for loop in (*across, vector, *others):
            if any(operand.strides[loop] for operand in operands):
                size = most(least(room, self.tuning.patch_lanes) if loop in across else room, 1)
                self._resize(loop, -(-nest.extents[loop] // size), 1)
                room //= self.sizes[loop]

    def _rows_for(self, loop: int, elements: int) -> int:
        return most(-(-elements // math.prod(self.nest.extents[loop + 1 :])), self.floors[loop])

    def _count(self) -> int:
        return math.prod(map(ceil_div, self.nest.extents, self.sizes))

    def _cut(self, loop: int, wanted: int, floor: int) -> None:
        if may_be(is_short := less(self._count(), wanted)):
            counts = enumerate(map(ceil_div, self.nest.extents, self.sizes))
            others = math.prod(count for other, count in counts if other != loop)
            self._resize(loop, where(is_short, ceil_div(wanted, others), 1), floor)

    def _resize(self, loop: int, pieces: int, floor: int) -> None:
        extent = self.nest.extents[loop]
        pieces = most(least(pieces, extent // floor), 1)
        if not may_be(pieces - 1):
            return
        # Few tiles share out evenly only if their number is even.
        pieces += pieces % 2 * less(1, pieces) * less(pieces, 4 * self.tuning.enough_tiles)
        size = most(ceil_div(extent, pieces), 1)
        if loop == self.choice.vector and self.choice.width > 1:
            size = round_up(size, STEP_ELEMENTS)
        elif self.floors[loop] > 1:
            size = round_up(size, self.floors[loop])
        self.sizes[loop] = least(self.sizes[loop], size)


def with_partials(tiled: Tiled) -> tuple[Tiled, Nest | None]:
    """Gives each tile, and each lane that is left over, its own place to put a total.

    The nest that combines them, if any is needed, has the first one's loops, with a cut serial
    loop running over its tiles, and one more loop for the left-over lanes.
    """
    choice, nest, block = tiled.choice, tiled.choice.nest, tiled.block
    loops = range(len(nest.extents))
    serial = [loop for loop in loops if nest.serial[loop]]
    if not choice.leaves_lanes and block.number(serial) == 1:
        return tiled, None
    extents = [block.number([loop]) if loop in serial else nest.extents[loop] for loop in loops]
    inner = [] if choice.along else [choice.vector]
    lane_rows = 1
    if choice.folded is not None:
        extents[choice.folded] = choice.fold
        inner.append(choice.folded)
    if choice.leaves_lanes:
        lane_rows = Lanes(choice.width, 1, True, choice.fold).rows
        inner.insert(0, len(loops))
    extents.append(lane_rows)
    order = sorted(set(loops) - set(inner), key=lambda loop: (not nest.serial[loop], loop)) + inner

    terms, changed, moves = block.size(serial), {}, []
    for result in nest.results:
        if result.kind is not Effect.REDUCE:
            continue
        dtype = nest.body[result.value].dtype
        wide = wide_dtype(result.combiner, dtype)
        if dtype != wide and (choice.along or terms > NARROW_PARTIAL_TERMS):
            dtype = wide
        partial = as_operand(temporary(tuple(extents), order, dtype))
        strides = tuple(0 if loop in serial else partial.strides[loop] for loop in loops)
        shifts = tuple((loop, partial.strides[loop]) for loop in serial)
        changed[result.access] = partial._replace(strides=strides, shifts=shifts)
        target = nest.operands[result.access]
        moves.append((result.combiner, partial, target._replace(strides=(*target.strides, 0))))
    first = Tiled(choice._replace(nest=nest.with_operands(changed)), block)
    return first, transfer(nest.tuning, tuple(extents), (*nest.serial, True), moves)
