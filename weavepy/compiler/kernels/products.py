"""The register-blocked kernels: c (+)= a @ b on one block of a batch of matrices.

A patch of `c` stays in registers while the depth runs; `patches.Form` describes the ways.

Past the last row or line (and, for dot products, column), a patch repeats it. The repeats store
equal values in one place, so these edges need no code of their own.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from weavepy.compiler import ops
from weavepy.compiler.kernels.patches import SWEEP_DEPTH, Form, Patch, Taps
from weavepy.compiler.kernels.patterns import (
    advance,
    blocks,
    clamped,
    first_lanes,
    transposition_round,
)
from weavepy.compiler.kernels.spec import CACHE_LINE
from weavepy.compiler.llvm import Target
from weavepy.compiler.llvm.builder import Builder, Value
from weavepy.compiler.program import Call, Trips, Word
from weavepy.compiler.symbolic import bounds, may_be

# A call's words: three addresses, whether to add to `c`, and the band. A patch may be left out if
# column - row >= band all over it. Then come the loops, each with its trips and, for each array
# that moves, a stride or the address of a table of offsets.
_A, _B, _C, _ACCUMULATE, _BAND = range(5)
_BATCH, _A_BATCH, _B_BATCH, _C_BATCH = range(5, 9)
_ROWS, _A_ROW, _C_ROW = range(9, 12)
_DEPTH, _A_DEPTH, _B_DEPTH = range(12, 15)
_COLUMNS, _B_COLUMN, _C_COLUMN = range(15, 18)
# Only for operands in lines, along which the vectorised loop then runs.
# The other array is `a` for dot products, and otherwise `c`.
_LINES, _OTHER_LINE, _B_LINE = range(18, 21)
# Only with `Taps`, which the depth then leaves out: their stride in `a`, and that of a row of `b`.
_A_TAP, _B_ROW = range(21, 23)
# No patch of outer products is taller, and no cache line holds fewer elements.
_MOST_ROWS = 8
# How far ahead in its rows a window is prefetched, in bytes.
_WINDOW_LEAD = 96
# The same for the rows of the next strip. Some CPUs prefetch into L1 whatever the hint, and rows
# 4 KiB apart share a set of it: without a lead, those rows would push out the ones in use.
_ROW_LEAD = 256


# For each vector of a step, the number of elements left, or None if it is surely whole.
_Lefts = list[Value | None]


class _Variant(NamedTuple):
    target: Target
    dtype: np.dtype[Any]
    patch: Patch
    whole: bool  # the vectorised loop may have whole steps
    tails: tuple[int, ...]  # the vectors that its last step may have, if that is not whole
    lined: bool
    tables: frozenset[int]  # the words that point to offsets, in place of a stride
    alternate: frozenset[int]  # the operands whose vectors are every second element
    dense_a: bool  # the elements of a row of `a` are adjacent
    prefetches: bool  # `b` in a sweep, and otherwise `a`, comes from beyond L2
    narrow: frozenset[int]  # the operands in bfloat16, which are widened as they are loaded
    pairs: bool  # each element of `a` and `b` is two bfloat16 terms
    counts_terms: bool  # the depth is then given in terms, and not in pairs
    panels: bool  # `b` is in panels, where a column's stride holds from one patch to the next
    taps: Taps | None
    awaits_c: bool  # `c` is beyond L2, and is asked for while a patch is summed


def multiply_call(
    target: Target,
    dtype: np.dtype[Any],
    patch: Patch,
    words: Sequence[Word],
    vectorised: Trips,
    prefetches: bool,
    narrow: tuple[bool, bool] = (False, False),
    pairs: bool = False,
    counts_terms: bool = False,
    panels: bool = False,
    taps: Taps | None = None,
    awaits_c: bool = False,
) -> Call:
    """The `vectorised` loop is the depth for dot products, and otherwise the columns."""
    is_dots, lanes, (_, size, last) = patch.form is Form.DOTS, target.lanes(dtype), vectorised
    unit = lanes if is_dots or patch.form is Form.LINES else lanes * patch.width
    strides = {_A: _A_DEPTH, _B: _B_DEPTH} if is_dots else {} if panels else {_B: _B_COLUMN}
    sizes = [dtype.itemsize >> is_narrow for is_narrow in narrow]
    variant = _Variant(
        target,
        dtype,
        patch,
        whole=bounds(size)[1] >= unit,
        tails=tuple(sorted({x for count in (size, last) for x in _tails(count % unit, lanes)})),
        lined=len(words) > _LINES,
        tables=frozenset(at for at, word in enumerate(words) if word.buffer and at > _C),
        alternate=frozenset(x for x, at in strides.items() if words[at].value != sizes[x]),
        dense_a=not (words[_A_DEPTH].buffer or may_be(words[_A_DEPTH].value - sizes[_A])),
        prefetches=prefetches,
        narrow=frozenset(x for x in (_A, _B) if narrow[x]),
        pairs=pairs,
        counts_terms=counts_terms,
        panels=panels,
        taps=taps,
        awaits_c=awaits_c,
    )
    return Call(_source(variant), tuple(words))


def _tails(left: int, lanes: int) -> range:
    """The vectors that it may take to cover what whole steps leave."""
    low, high = bounds(left)
    return range(max(-(-low // lanes), 1), -(-high // lanes) + 1)


@lru_cache(maxsize=512)
def _source(variant: _Variant) -> str:
    b = Builder(variant.target)
    steps = b.word(_DEPTH)
    if variant.counts_terms:
        steps = b.binary("ashr", b.binary("add", steps, 1), 1)
    with (
        b.loop(0, b.word(_BATCH)) as item,
        blocks(b, steps, SWEEP_DEPTH if variant.patch.form is Form.SWEEP else None) as depth,
        b.loop(0, b.word(_ROWS), variant.patch.rows) as row,
    ):
        strip = _Strip(b, variant, item, row, depth)
        if variant.patch.form is Form.DOTS:
            strip.dot_products()
        elif variant.taps:
            strip.products_over_shared_rows(variant.taps)
        elif variant.patch.form is Form.LINES:
            strip.products_over_lines()
        else:
            strip.outer_products()
    return b.finish()


class _Strip:
    """Writes the code for one row of patches. Sums are stack slots, which become registers."""

    def __init__(
        self, b: Builder, variant: _Variant, item: Value, row: Value, depth: tuple[Value, Value]
    ) -> None:
        self.b, self.variant, self.item, self.row = b, variant, item, row
        self.depth = depth  # the part of it that a patch sums before it is stored
        self.type, self.lanes = ops.memory_type(variant.dtype), variant.target.lanes(variant.dtype)
        self.size, self.width = variant.dtype.itemsize, variant.patch.width
        self.a_rows = self._rows(_A, _A_BATCH, _A_ROW)
        self.b_matrix = advance(b, b.pointer(_B), item, b.word(_B_BATCH))

    def outer_products(self) -> None:
        def patch(column: Value, lefts: _Lefts) -> None:
            starts = range(0, len(lefts) * self.lanes, self.lanes)
            offsets = [(at * self._stride(_B), at * self.size) for at in starts]
            self._outer_patch(column, offsets, lefts)

        self._vector_loop(self.b.word(_COLUMNS), self.width, patch, self._band_end())

    def products_over_lines(self) -> None:
        b = self.b
        with b.loop(0, b.word(_LINES), self.width) as line:
            lines = clamped(b, line, b.word(_LINES), self.width)

            def patch(column: Value, lefts: _Lefts) -> None:
                offsets = [(self._offset(x, _B_LINE), self._offset(x, _OTHER_LINE)) for x in lines]
                self._outer_patch(column, offsets, lefts * self.width)

            self._vector_loop(b.word(_COLUMNS), 1, patch)

    def products_over_shared_rows(self, taps: Taps) -> None:
        """Each vector of `b` is loaded once for all the lines whose windows hold it.

        Lines cannot repeat, so the last patch moves back instead, and must not add to `c`.
        A tile with too few lines for a patch takes them one at a time.
        """
        b, lines = self.b, self.b.word(_LINES)
        is_short = b.compare("slt", lines, self.width)
        for height, end in (self.width, (0, lines)), (1, (lines, 0)):
            with b.loop(0, b.select(is_short, *end), height) as line:
                first = b.intrinsic("smin", line, b.binary("sub", lines, height))
                patch = partial(self._shared_patch, taps, first, height)
                self._vector_loop(b.word(_COLUMNS), 1, patch)

    def _shared_patch(
        self, taps: Taps, line: Value, height: int, column: Value, lefts: _Lefts
    ) -> None:
        b, (a_row,), (sums,), (left,) = self.b, self.a_rows, self._new_sums(height), lefts
        users: dict[int, list[tuple[Value, int]]] = {}
        for (at, slot), tap in product(enumerate(sums), range(taps.number)):
            users.setdefault(at * taps.rows_per_line + tap * taps.direction, []).append((slot, tap))
        rows = sorted(users)[:: taps.direction]
        corner = b.offset(self._along(_B, self.b_matrix, column), self._offset(line, _B_LINE))
        corner = advance(b, corner, b.word(_B_ROW), rows[0])
        down = b.binary("mul", b.word(_B_ROW), taps.direction)
        # What lies past the end of any row but the highest is still inside the array.
        careful = self._loader(_B, left)
        plain = careful if self.variant.target.has_cheap_masks else self._loader(_B, None)
        with b.loop(*self.depth) as k:
            in_a = b.offset(a_row, self._offset(k, _A_DEPTH))
            weights = [
                b.load(advance(b, in_a, b.word(_A_TAP), tap), self._type(_A))
                for tap in range(taps.number)
            ]
            weights = [self._widened(b.splat(weight, self.lanes)) for weight in weights]
            # Frozen, or LLVM would step a pointer for each row, and spill them.
            pointer = b.offset(corner, self._offset(k, _B_DEPTH))
            pointer = b.emit(f"freeze {pointer.typed}", pointer.type)
            for row in rows:
                vector = (careful if row == max(rows) else plain)(pointer)
                for slot, tap in users[row]:
                    self._multiply_add([slot], weights[tap], [vector])
                pointer = b.offset(pointer, down)
        lines = (b.binary("add", line, at) for at in range(height))
        in_c = b.binary("mul", column, self.size)
        offsets = [b.binary("add", in_c, self._offset(x, _OTHER_LINE)) for x in lines]
        self._store_vectors([sums], offsets, lefts * height)

    def dot_products(self) -> None:
        b = self.b
        with b.loop(0, b.intrinsic("smin", b.word(_COLUMNS), self._band_end()), self.width) as at:
            columns = clamped(b, at, b.word(_COLUMNS), self.width)
            b_columns = [b.offset(self.b_matrix, self._offset(x, _B_COLUMN)) for x in columns]
            sums = self._new_sums(self.width)
            if self.variant.lined:
                with b.loop(0, b.word(_LINES)) as line:
                    in_a, in_b = self._offset(line, _OTHER_LINE), self._offset(line, _B_LINE)
                    a_lines = [b.offset(row, in_a) for row in self.a_rows]
                    self._dot_line(sums, a_lines, [b.offset(x, in_b) for x in b_columns])
            else:
                self._dot_line(sums, self.a_rows, b_columns)
            totals = _add_lanes(b, self._values(sums))
            in_c = [self._offset(column, _C_COLUMN) for column in columns]
            c_rows = self._rows(_C, _C_BATCH, _C_ROW)
            self._store([(b.offset(row, x), None) for row in c_rows for x in in_c], totals)

    def _dot_line(
        self, sums: Sequence[Sequence[Value]], a_rows: Sequence[Value], b_columns: Sequence[Value]
    ) -> None:
        b = self.b

        def step(k: Value, lefts: _Lefts) -> None:
            load_a, load_b = self._loader(_A, *lefts), self._loader(_B, *lefts)
            vectors = [load_b(self._along(_B, column, k)) for column in b_columns]
            for row, (a_row, slots) in enumerate(zip(a_rows, sums, strict=True)):
                if self.variant.prefetches and not self.variant.lined:
                    self._prefetch_row(b.constant(row, "i64"), b.binary("mul", k, self._size(_A)))
                self._multiply_add(slots, load_a(self._along(_A, a_row, k)), vectors)

        self._vector_loop(b.word(_DEPTH), 1, step)

    def _outer_patch(
        self, column: Value, offsets: Sequence[tuple[Value | int, Value | int]], lefts: _Lefts
    ) -> None:
        """Each vector lies at its `offsets` from the `column`, in `b` and in a row of `c`."""
        b, variant = self.b, self.variant
        first, in_c = self._along(_B, self.b_matrix, column), b.binary("mul", column, self.size)
        if variant.panels:
            first = advance(b, self.b_matrix, column, b.word(_B_COLUMN))
        vectors = [(b.offset(first, x), b.binary("add", in_c, y)) for x, y in offsets]
        sums = self._new_sums(len(vectors))
        loaders = {left: self._loader(_B, None if variant.panels else left) for left in lefts}
        a_type, a_size = self._type(_A), self._size(_A)
        if variant.awaits_c:
            ends = range(self.width * variant.target.vector_bytes - 1, -CACHE_LINE, -CACHE_LINE)
            for row, end in product(self._rows(_C, _C_BATCH, _C_ROW), ends):
                b.prefetch(b.offset(b.offset(row, in_c), max(end, 0)))
        with b.loop(*self.depth) as k:
            if variant.panels:
                in_b = b.binary("mul", k, self.width * variant.target.vector_bytes)
            else:
                in_b = self._offset(k, _B_DEPTH)
            pointers = [b.offset(start, in_b) for start, _ in vectors]
            loaded = [loaders[left](p) for left, p in zip(lefts, pointers, strict=True)]
            in_a = b.binary("mul", k, a_size) if variant.dense_a else self._offset(k, _A_DEPTH)
            if variant.prefetches:
                self._prefetch_for_step(k, in_a, pointers)
            for a_row, slots in zip(self.a_rows, sums, strict=True):
                element = b.splat(b.load(b.offset(a_row, in_a), a_type), self.lanes)
                self._multiply_add(slots, self._widened(element), loaded)
        self._store_vectors(sums, [offset for _, offset in vectors], lefts)

    def _store_vectors(
        self, sums: Sequence[Sequence[Value]], offsets: Sequence[Value], lefts: _Lefts
    ) -> None:
        b, variant = self.b, self.variant
        masks = [left and first_lanes(b, left, self.lanes) for left in lefts]
        places = [
            (b.offset(c_row, offset), mask)
            for c_row in self._rows(_C, _C_BATCH, _C_ROW)
            for offset, mask in zip(offsets, masks, strict=True)
        ]
        totals = self._values(sums)
        if _B in variant.alternate:
            picks = [*range(0, self.lanes, 2), *range(1, self.lanes, 2)]
            totals = [b.shuffle(total, None, picks) for total in totals]
        is_slow = variant.patch.form is Form.LINES and not variant.target.has_cheap_masks
        self._store(places, totals, lefts[0] if is_slow else None)

    def _vector_loop(
        self,
        count: Value,
        vectors: int,
        body: Callable[[Value, _Lefts], None],
        enough: Value | None = None,
    ) -> None:
        """Calls `body(index, lefts)` for the steps that begin before `count` and `enough`."""
        b, variant, step = self.b, self.variant, vectors * self.lanes
        stop = count if enough is None else b.intrinsic("smin", count, enough)
        is_dots = variant.patch.form is Form.DOTS
        if variant.tails == (vectors,) and variant.target.has_cheap_masks and not is_dots:
            with b.loop(0, stop, step) as index:
                left = b.binary("sub", count, index)
                body(index, [b.binary("sub", left, at) for at in range(0, step, self.lanes)])
            return
        left = b.binary("urem", b.intrinsic("smax", count, 0), step)
        full = b.binary("sub", count, left)
        if variant.whole:
            with b.loop(0, b.intrinsic("smin", full, stop), step) as index:
                body(index, [None] * vectors)
        for tail in variant.tails:
            last = b.binary("sub", left, (tail - 1) * self.lanes)
            fits = b.compare("ult", b.binary("sub", last, 1), self.lanes)
            with b.when(b.binary("and", fits, b.compare("slt", full, stop))):
                body(full, [*[None] * (tail - 1), last])

    def _band_end(self) -> Value:
        """The first column that no row of the strip needs."""
        last_row = self.b.binary("add", self.row, self.variant.patch.rows - 1)
        return self.b.binary("add", last_row, self.b.word(_BAND))

    def _offset(self, index: Value, move: int) -> Value:
        b = self.b
        if move in self.variant.tables:
            return b.load(advance(b, b.pointer(move), index, 8), "i64")
        return b.binary("mul", index, b.word(move))

    def _rows(self, base: int, batch_move: int, row_move: int) -> list[Value]:
        b = self.b
        matrix = advance(b, b.pointer(base), self.item, b.word(batch_move))
        rows = clamped(b, self.row, b.word(_ROWS), self.variant.patch.rows)
        return [b.offset(matrix, self._offset(row, row_move)) for row in rows]

    def _type(self, operand: int) -> str:
        return "i16" if operand in self.variant.narrow else self.type

    def _size(self, operand: int) -> int:
        return self.size >> (operand in self.variant.narrow)

    def _widened(self, x: Value) -> Value:
        if x.type == self.type:
            return x
        return self.b.reinterpret(
            self.b.binary("shl", self.b.convert("zext", x, "i32"), 16), "float"
        )

    def _stride(self, operand: int) -> int:
        """Along the vectorised axis."""
        return self._size(operand) * (2 if operand in self.variant.alternate else 1)

    def _along(self, operand: int, pointer: Value, index: Value) -> Value:
        return advance(self.b, pointer, index, self._stride(operand))

    def _loader(self, operand: int, left: Value | None) -> Callable[[Value], Value]:
        """Loads vectors of adjacent or alternate elements, or of the first `left` of them.

        The masks are computed here and now, because LLVM would not move them out of a loop.
        """
        b, type, lanes = self.b, self._type(operand), self.lanes
        if operand not in self.variant.alternate:
            mask = left and first_lanes(b, left, lanes)
            return lambda pointer: self._widened(b.load(pointer, type, lanes, mask))
        # Two loads overlap by one element, so that the second ends on the last one wanted.
        reach = left and b.binary("mul", left, 2)
        low, high = (reach and first_lanes(b, b.binary("sub", reach, n), lanes) for n in (1, lanes))
        picks = [at if at < lanes else at + 1 for at in range(0, 2 * lanes, 2)]
        if self.variant.patch.form is not Form.DOTS:
            # A blend is cheaper. It interleaves the halves, and the sums are put in order once.
            picks = [at + at % 2 * lanes for at in range(lanes)]

        def load(pointer: Value) -> Value:
            second = b.offset(pointer, (lanes - 1) * self._size(operand))
            halves = b.load(pointer, type, lanes, low), b.load(second, type, lanes, high)
            return self._widened(b.shuffle(*halves, picks))

        return load

    def _new_sums(self, width: int) -> list[list[Value]]:
        zero = self.b.constant(0, self.type, self.lanes)
        return [[self.b.variable(zero) for _ in range(width)] for _ in self.a_rows]

    def _values(self, sums: Sequence[Sequence[Value]]) -> list[Value]:
        return [self.b.load(slot, self.type, self.lanes) for slots in sums for slot in slots]

    def _multiply_add(self, slots: Sequence[Value], factor: Value, others: Sequence[Value]) -> None:
        b = self.b
        for slot, other in zip(slots, others, strict=True):
            total = b.load(slot, self.type, self.lanes)
            if self.variant.pairs:
                pairs = (b.reinterpret(x, "bfloat") for x in (factor, other))
                name = "llvm.x86.avx512bf16.dpbf16ps.512"
                b.store(slot, b.call(name, [total, *pairs], self.type, self.lanes))
            else:
                b.store(slot, b.multiply_add(factor, other, total))

    def _prefetch_for_step(self, k: Value, in_a: Value, in_b: Sequence[Value]) -> None:
        b, variant = self.b, self.variant
        if variant.patch.form is Form.SWEEP:
            if _B_DEPTH not in variant.tables:
                ahead = b.binary("mul", b.word(_B_DEPTH), SWEEP_DEPTH)
                for pointer in in_b[:: CACHE_LINE // (self.lanes * self._size(_B))]:
                    b.prefetch(b.offset(pointer, ahead))
        elif _A_DEPTH in variant.tables:
            b.prefetch(b.offset(b.offset(self.a_rows[-1], in_a), _WINDOW_LEAD))
        elif variant.dense_a:  # One line a step, from each of the next rows in turn.
            self._prefetch_row(b.binary("and", k, _MOST_ROWS - 1), in_a)

    def _prefetch_row(self, row: Value, along: Value) -> None:
        """A line from a row of the next strip, into L2."""
        if _A_ROW not in self.variant.tables:
            b, row = self.b, self.b.binary("add", row, self.variant.patch.rows)
            along = b.binary("add", along, _ROW_LEAD)
            b.prefetch(b.offset(advance(b, self.a_rows[0], row, b.word(_A_ROW)), along))

    def _store(
        self,
        places: Sequence[tuple[Value, Value | None]],
        values: Sequence[Value],
        left: Value | None = None,
    ) -> None:
        """Every load comes before any store, because places repeat at the edges.

        Given the lanes `left` in every mask, two halves that overlap stand in for a masked store.
        """
        b, lanes = self.b, values[0].lanes
        slots = [b.variable(value) for value in values]
        with b.when(b.compare("ne", b.binary("or", b.word(_ACCUMULATE), self.depth[0]), 0)):
            for slot, value, (pointer, mask) in zip(slots, values, places, strict=True):
                b.store(slot, b.binary("fadd", value, b.load(pointer, self.type, lanes, mask)))
        with b.escapable() as escape_if:
            if left:
                fits = b.compare("sge", left, half := lanes // 2)
                with b.when(fits):
                    second = b.binary("mul", b.binary("sub", left, half), self.size)
                    for slot, (pointer, _) in zip(slots, places, strict=True):
                        for at in 0, second:
                            b.store(
                                b.offset(pointer, at), b.load(b.offset(slot, at), self.type, half)
                            )
                escape_if(fits)
            for slot, (pointer, mask) in zip(slots, places, strict=True):
                b.store(pointer, b.load(slot, self.type, lanes), mask)


def _add_lanes(b: Builder, vectors: list[Value]) -> list[Value]:
    """The sum of the lanes of each vector. Pairs of vectors share each addition."""
    count, lanes = len(vectors), vectors[0].lanes
    bit = 1
    while bit < lanes:
        padded = vectors + vectors[-1:] * (len(vectors) % 2)
        pairs = zip(padded[::2], padded[1::2], strict=True)
        vectors = [b.binary("fadd", *transposition_round(b, *pair, bit)) for pair in pairs]
        bit *= 2
    return [b.extract(vectors[at // lanes], at % lanes) for at in range(count)]
