"""Turns a call of a band into steps. Each tile runs all of the body on some rows of one matrix."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from weavepy.compiler.graph import Kind, Node, topological_order
from weavepy.compiler.graph.build import identity_of
from weavepy.compiler.kernels.patches import Form, Patch, patches_for
from weavepy.compiler.kernels.products import multiply_call
from weavepy.compiler.llvm import Target
from weavepy.compiler.plan.bands.band import Band, crosses_rows, is_wide_product
from weavepy.compiler.plan.blocks import Cut, ceil_div, round_up, whole
from weavepy.compiler.plan.caching import Hints
from weavepy.compiler.plan.emit import emit
from weavepy.compiler.plan.explain import describe_ops
from weavepy.compiler.plan.flatten import flatten
from weavepy.compiler.plan.fusion import Merger
from weavepy.compiler.plan.memory import LiteralPool
from weavepy.compiler.plan.nest import (
    Nest,
    Operand,
    as_operand,
    filling,
    lines_of,
    temporary,
    transfer,
)
from weavepy.compiler.plan.ordering import Order
from weavepy.compiler.plan.products.copies import copy_nest, tile_call
from weavepy.compiler.plan.results import combiner_of, request_for, with_results
from weavepy.compiler.plan.roots import find_roots
from weavepy.compiler.plan.schedule import each_alone
from weavepy.compiler.plan.vectorise import along, along_last_loop
from weavepy.compiler.plan.writes import holding
from weavepy.compiler.program import (
    ALIGNMENT,
    Buffer,
    Call,
    MemoryUse,
    Stage,
    Step,
    Storage,
    Strided,
    Trips,
    Word,
)
from weavepy.compiler.symbolic import hint, least
from weavepy.compiler.tuning import Tuning

_ROWS, _COLUMNS = 0, 1


class _Place(NamedTuple):
    """Where a matrix of the body really lies."""

    buffer: Buffer
    offset: int = 0
    strides: tuple[int, ...] = ()  # along the batch and the parts. Scratch has none
    is_banded: bool = False  # it holds only the tile's rows


class _Work(NamedTuple):
    """`calls` is given the number of columns that a tile has, in whole bands."""

    calls: Callable[[Word], list[Call]]
    ns: float  # for a whole matrix
    text: Callable[[], str]  # It would pin the sizes that it prints.


class BandPlan:
    """The body's nodes have homes in imaginary buffers of one whole matrix, as `verify` sees them.

    `results` has memory in C order for those that are wanted, by position.
    """

    def __init__(
        self,
        band: Band,
        arguments: Sequence[Strided],
        results: Mapping[int, Strided],
        literals: LiteralPool,
        tuning: Tuning,
    ) -> None:
        self._band, self._literals, self._tuning = band, literals, tuning
        self._height = tuning.band_rows
        self._outside = dict(zip(band.parameters, arguments, strict=True))
        assert all(x.shape[-1] == 1 or x.strides[-1] == x.dtype.itemsize for x in results.values())
        self._outputs = {band.results[at]: array for at, array in results.items()}
        if band.doubts:
            shape = (*band.batch, band.rows, 1)
            self._outputs[band.doubts] = temporary(shape, range(len(shape)), band.doubts.dtype)
        self._homes: dict[Node, Strided] = {}
        self._places: dict[Buffer, _Place] = {}
        self._before: list[Step] = []
        self._work: list[_Work] = []
        self._stages: list[Stage] = []
        for parameter, array in self._outside.items():
            self._homes[parameter] = self._matrix_of(array)
        nodes = topological_order(self._outputs)
        factors = {x for node in nodes if node.kind is Kind.CONTRACT for x in node.inputs}
        for parameter, array in self._outside.items():
            is_row = parameter not in factors and array.shape[-2] == 1 < array.shape[-1]
            if is_row and array.strides[-1] != array.dtype.itemsize:  # Every row would gather it.
                self._homes[parameter] = self._dense_rows(self._once_each(parameter))

        roots = find_roots(self._outputs, (), tuning)
        clusters = list(Order(Merger(*roots), {}).of(self._outputs))
        last_use = {node: cluster for cluster in clusters for node in cluster.reads}
        for cluster in clusters:
            stored = [x for x in cluster.members if x in last_use or x in self._outputs]
            if stored[0].kind is Kind.CONTRACT:
                self._product(stored[0])
            else:
                self._nest(stored, [x for x in self._homes if last_use.get(x) is cluster])

    def steps(self) -> list[Step]:
        band = self._band
        every = Word(ceil_div(band.columns, self._height))
        if band.doubts is None:
            return [*self._before, *self._run(every, 1, "")]
        needed = self._by_band(1 + ceil_div(band.reach, self._height), 1, every.value)
        share = least((band.rows / 2 + band.reach + self._height) / band.columns, 1)
        doubts, flag = self._outputs[band.doubts], temporary((), (), band.doubts.dtype)
        total = Operand(flag.buffer, 0, (0,) * len(doubts.shape), flag.dtype)
        moves = [("maximum", as_operand(doubts), total)]
        again = self._run(every, 1, "")
        return [
            *self._before,
            *self._run(needed, share, ", up to the mask's diagonal"),
            *each_alone([transfer(self._tuning, doubts.shape, [True] * len(doubts.shape), moves)]),
            *(replace(step, only_if=Word(0, flag.buffer)) for step in again),
        ]

    def _run(self, bands: Word, share: float, note: str) -> list[Step]:
        band, work = self._band, self._work
        totals = {node: array for node, array in self._outputs.items() if crosses_rows(node)}
        fills = [
            filling(self._tuning, x.shape, as_operand(x), identity_of(_combiner(node), x.dtype))
            for node, x in totals.items()
        ]
        grid = (*band.batch, band.parts, ceil_div(band.rows, self._height * band.parts))
        heading = f"{len(work)} stages on each band of {self._height} rows while it is in cache"

        def describe() -> str:
            size = f"{math.prod(band.batch):,} x ({band.rows:,} x {band.columns:,})"
            stages = (f"- {each.text()}" for each in work)
            return "\n".join([heading + note, *stages, f"{size}, in {math.prod(grid):,} tiles"])

        step = Step(
            grid,
            [call for each in work for call in each.calls(bands)],
            sum(each.ns for each in work) * share * self._height / band.rows,
            describe,
            self._record(grid),
            lines_of(topological_order(band.results)),
            in_turn=bool(totals),
        )
        step.span_ns = step.tile_ns * grid[-1] if totals else None
        return [*each_alone(fills), step]

    def _record(self, grid: tuple[int, ...]) -> tuple[Stage, ...]:
        """Each tile of a chain reads its totals, and then writes them."""
        read = Stage(tuple(MemoryUse(x, len(x.shape), False) for x in self._outside.values()))
        stages, cuts = [read, *self._stages], tuple((axis, 1) for axis in range(len(grid)))
        for node, array in self._outputs.items():
            if crosses_rows(node):
                shape = (*array.shape[:-2], grid[-1], *array.shape[-2:])
                array = array._replace(
                    shape=shape, strides=(*array.strides[:-2], 0, *array.strides[-2:])
                )
                stages += (Stage((MemoryUse(array, len(shape), x),), cuts) for x in (False, True))
            else:
                stages.append(Stage((MemoryUse(array, len(array.shape), True),)))
        return tuple(stages)

    # Memory

    def _matrix_of(self, array: Strided) -> Strided:
        """Stands for the last two axes of an array."""
        proxy = Buffer(Storage.PARAMETER, 0)
        self._places[proxy] = _Place(array.buffer, array.offset, array.strides[:-2])
        return Strided(proxy, 0, array.shape[-2:], array.strides[-2:], array.dtype)

    def _scratch(self, shape: tuple[int, ...], dtype: np.dtype[np.generic], pitch: int) -> Strided:
        buffer = Buffer(Storage.TEMPORARY, shape[0] * pitch)
        nbytes = pitch * (1 if shape[0] == 1 else self._height)
        self._places[buffer] = _Place(Buffer(Storage.SCRATCH, nbytes), is_banded=True)
        return Strided(buffer, 0, shape, (pitch, dtype.itemsize), dtype)

    def _settle(self, node: Node, spent: list[Node]) -> Strided:
        """A wide node takes the memory of one that its stage is the last to read."""
        shape = (1, 1, *node.shape)[-2:]
        if node in self._outputs:
            home = self._matrix_of(self._outputs[node])
            if not crosses_rows(node):
                buffer = Buffer(Storage.TEMPORARY, node.size * node.dtype.itemsize)
                self._places[buffer] = self._places[home.buffer]
                home = home._replace(buffer=buffer)
        elif shape[1] == 1:
            home = self._scratch(shape, node.dtype, node.dtype.itemsize)
        elif old := [x for x in spent if self._is_wide(x) and self._is_wide(node, x)]:
            spent.remove(old[0])
            home = self._homes[old[0]]
        else:  # An odd number of cache lines, so that a column spreads over the sets of a cache.
            nbytes = round_up(shape[1], self._height) * node.dtype.itemsize
            home = self._scratch(shape, node.dtype, round_up(nbytes, 2 * ALIGNMENT) + ALIGNMENT)
        home = home._replace(shape=node.shape, strides=home.strides[2 - node.ndim :])
        self._homes[node] = holding(node, home)
        return self._homes[node]

    def _is_wide(self, node: Node, like: Node | None = None) -> bool:
        is_ours = node.kind is not Kind.PARAMETER and node.dtype == (like or node).dtype
        return is_ours and node.ndim == 2 and 1 not in node.shape

    # Words

    def _by_band(self, first: int, step: int, limit: int | None = None) -> Word:
        steps = (*(0 for _ in self._band.batch), step, step * self._band.parts)
        return Word(first, None, steps, limit)

    def _address(self, array: Operand | Strided, down: int = 0, offset: int = 0) -> Word:
        """`down` is its stride along the rows."""
        place = self._places.get(array.buffer) if array.buffer else None
        if place is None:
            return Word(array.offset, array.buffer)
        offset += place.offset + array.offset
        if place.is_banded:
            return Word(offset, place.buffer)
        steps = list(self._by_band(0, down * self._height).steps)
        for axis, stride in enumerate(place.strides):
            steps[axis] += stride
        return Word(offset, place.buffer, tuple(steps))

    def _trips(self, side: int | None, bands: Word) -> Trips:
        band, height = self._band, self._height
        if side is None:
            return Trips(Word(1), 1, 1)
        if side == _ROWS:
            return Trips(self._by_band(band.rows, -height, height), height, 1)
        return Trips(_scaled(bands, height, band.columns), band.columns, 1)

    # Stages

    def _nest(self, nodes: list[Node], spent: list[Node]) -> None:
        (piece,) = flatten(request_for(nodes), self._homes, self._literals, self._tuning)
        homes, merges = {}, []
        for node in nodes:
            homes[node] = home = self._settle(node, spent)
            if crosses_rows(node):
                homes[node] = self._scratch(node.shape, node.dtype, node.size * node.dtype.itemsize)
                move = "", as_operand(homes[node]), as_operand(home)
                merge = transfer(self._tuning, node.shape, [False, False], [move])
                merges.append(merge.accumulating(_combiner(node)).with_loops([[_COLUMNS]]))
        (nest,) = with_results(piece, nodes, homes)
        loops = [loop for loop, extent in enumerate(nest.extents) if extent != 1]
        sides = [piece.domain.axis_of(loop) for loop in loops] or [None]
        self._add_nest(nest.with_loops([[loop] for loop in loops] or [[]]), sides)
        for merge in merges:
            self._add_nest(merge, [_COLUMNS])

    def _add_nest(self, nest: Nest, sides: list[int | None]) -> None:
        choice, is_by_rows = along(nest, len(sides) - 1, not nest.is_ordered), sides[0] == _ROWS
        starts = [self._address(x, x.strides[0] if is_by_rows else 0) for x in nest.operands]

        def calls(bands: Word) -> list[Call]:
            trips = [self._trips(side, bands) for side in sides]
            return [emit(choice, trips, starts, Hints({}, None))]

        ns = choice.cost * self._tuning.ns_per_instruction
        self._work.append(_Work(calls, ns, partial(describe_ops, nest)))
        if is_by_rows:
            self._note(nest.stage().accesses)

    def _note(self, accesses: Sequence[MemoryUse]) -> None:
        """Records the uses of what the tile has made for its own rows."""
        own = (
            use._replace(in_scratch=True)
            for use in accesses
            if use.array.buffer.storage is Storage.TEMPORARY
            and use.array.version
            and use.array.strides[0]
        )
        self._stages.append(Stage(tuple(own), ((0, self._height),)))

    def _product(self, node: Node) -> None:
        first, second = node.inputs
        wide = first.inputs[0] if first.kind is Kind.VIEW else first
        a, c = self._homes[wide], self._settle(node, [])
        if is_wide_product(node):
            calls = partial(self._spread, self._band_copy(a), self._panels(second), c)
        elif crosses_rows(node):
            calls = partial(self._across, a, self._band_copy(_turned(self._homes[second])), c)
        elif 2 * node.shape[1] <= self._tuning.target.lanes(node.dtype):
            calls = partial(self._dots, a, self._dense_rows(self._once_each(second)), c)
        else:
            calls = partial(self._along, a, self._dense_rows(_turned(self._once_each(second))), c)
        tuning, depth = self._tuning, first.shape[1]
        rate = tuning.target.lanes(node.dtype) * tuning.multiply_adds_per_cycle
        text = partial(_describe_product, node)
        self._work.append(_Work(calls, node.size * depth / rate / tuning.cycles_per_ns, text))
        self._note([MemoryUse(a, 2, False), MemoryUse(c, 2, True)])

    def _band_copy(self, matrix: Strided) -> Strided:
        """The tile's rows of a factor, dense."""
        width = matrix.shape[1]
        copy = self._scratch(matrix.shape, matrix.dtype, width * matrix.dtype.itemsize)
        move = "", as_operand(matrix), as_operand(copy)
        choice = along_last_loop(transfer(self._tuning, matrix.shape, [False, False], [move]))
        trips = [self._trips(_ROWS, Word(0)), Trips(Word(width), width, width)]
        starts = [self._address(x, x.strides[0]) for x in (matrix, copy)]
        call = emit(choice, trips, starts, Hints({}, None))
        self._work.append(_Work(lambda _: [call], 0, lambda: "copy"))
        return copy

    def _once_each(self, parameter: Node) -> Strided:
        """Its argument, without the repeats along the batch."""
        array = self._outside[parameter]
        batch = (n if s else 1 for n, s in zip(array.shape[:-2], array.strides, strict=False))
        return array._replace(shape=(*batch, *array.shape[-2:]))

    def _dense_rows(self, array: Strided) -> Strided:
        width, size = array.shape[-1], array.dtype.itemsize
        if array.strides[-2] != width * size or (width > 1 and array.strides[-1] != size):
            copy = _dense(array.shape, array)
            move = "", as_operand(array), as_operand(copy)
            nest = transfer(self._tuning, array.shape, [False] * len(array.shape), [move])
            self._before += each_alone([nest])
            array = copy
        return self._matrix_of(array)

    def _panels(self, parameter: Node) -> Strided:
        """A factor of (columns, depth), as panels of (depth, half a band), which stay in L1."""
        array, width = self._once_each(parameter), self._height // 2
        *batch, columns, depth = array.shape
        packed = _dense((*batch, ceil_div(columns, width), depth * width), array)
        size, loop = array.dtype.itemsize, len(batch)
        cuts = (*(Cut(axis, 1) for axis in range(loop)), Cut(loop, width))
        block = whole(array.shape).resized(dict(cuts))._replace(cuts=cuts)
        strides, shift = (*packed.strides[:-2], size, width * size), (depth - 1) * width * size
        to = Operand(packed.buffer, 0, strides, array.dtype, shifts=((loop, shift),))
        call = tile_call(copy_nest(self._tuning, block, as_operand(array), to), block)
        read = Stage((MemoryUse(array, len(array.shape), False),))
        ns = 4 * depth * width * size / self._tuning.far_bytes_per_ns
        self._before.append(
            Step(block.grid, [call], ns, lambda: "pack a factor in panels", (read,))
        )
        return self._matrix_of(packed)

    def _spread(self, a: Strided, b: Strided, c: Strided, bands: Word) -> list[Call]:
        """A wide product. Its last patch may reach past the columns, where nothing reads it."""
        width, size = self._height // 2, c.dtype.itemsize
        count, target = c.shape[1] // width, self._tuning.target
        end, unit = count * width, _patch(target, c.dtype, width).width * target.lanes(c.dtype)
        panels = _scaled(bands, 2, count), 0, b.strides[0], width * size
        rows = self._trips(_ROWS, bands).word, a.strides[0], c.strides[0]
        depth = Word(a.shape[1]), size, width * size
        call = self._multiply(c, [*map(self._address, (a, b, c))], 0, panels, rows, depth, width)
        left = _scaled(bands, self._height, least(round_up(c.shape[1] - end, unit), width))
        last = [
            self._address(x, 0, at)
            for x, at in ((a, 0), (b, count * b.strides[0]), (c, end * size))
        ]
        columns = left._replace(value=left.value - end)
        return [call, self._multiply(c, last, 0, _ONCE, rows, depth, width, columns)]

    def _along(self, a: Strided, b: Strided, c: Strided, bands: Word) -> list[Call]:
        """The sums begin with the columns that make no whole band, and then add each band."""
        height, size, whole_bands = self._height, c.dtype.itemsize, a.shape[1] // self._height
        rows = self._trips(_ROWS, bands).word, a.strides[0], c.strides[0]
        out, end, width = self._address(c, c.strides[0]), whole_bands * height, c.shape[1]
        left = self._trips(_COLUMNS, bands).word
        left = left._replace(value=left.value - end, limit=a.shape[1] - end)
        last = [self._address(a, 0, end * size), self._address(b, 0, end * b.strides[0]), out]
        chunks = _scaled(bands, 1, whole_bands), height * size, height * b.strides[0], 0
        starts = [self._address(a), self._address(b), out]
        return [
            self._multiply(c, last, 0, _ONCE, rows, (left, size, b.strides[0]), width),
            self._multiply(c, starts, 1, chunks, rows, (Word(height), size, b.strides[0]), width),
        ]

    def _dots(self, a: Strided, b: Strided, c: Strided, bands: Word) -> list[Call]:
        """For sums that are too few to fill a vector."""
        target, size, width = self._tuning.target, c.dtype.itemsize, Word(c.shape[1])
        depth = self._trips(_COLUMNS, bands)._replace(last=a.shape[1])
        words = [self._address(a), self._address(b), self._address(c, c.strides[0]), Word(0), width]
        rows = self._trips(_ROWS, bands).word, a.strides[0], c.strides[0]
        words += _loop_words(_ONCE, rows, (depth.word, size, size), (width, b.strides[0], size))
        patch = Patch(Form.DOTS, 4, 2)
        return [multiply_call(target, c.dtype, patch, words, depth, False)]

    def _across(self, a: Strided, b: Strided, c: Strided, bands: Word) -> list[Call]:
        rows = self._trips(_COLUMNS, bands).word, a.strides[1], c.strides[0]
        depth = self._trips(_ROWS, bands).word, a.strides[0], b.strides[0]
        starts = [*map(self._address, (a, b, c))]
        return [self._multiply(c, starts, 1, _ONCE, rows, depth, c.shape[1])]

    def _multiply(
        self,
        c: Strided,
        starts: list[Word],
        adds: int,
        batch: tuple[Word, int, int, int],
        rows: tuple[Word, int, int],
        depth: tuple[Word, int, int],
        width: int,
        columns: Word | None = None,
    ) -> Call:
        """Each loop is its trips, and the strides of the arrays that move along it."""
        target, size = self._tuning.target, c.dtype.itemsize
        words = [*starts, Word(adds), Word(width)]
        words += _loop_words(batch, rows, depth, (columns or Word(width), size, size))
        patch = _patch(target, c.dtype, width)
        return multiply_call(target, c.dtype, patch, words, Trips(Word(width), width, width), False)


_ONCE = Word(1), 0, 0, 0


def _describe_product(node: Node) -> str:
    (rows, columns), depth = node.shape, node.inputs[0].shape[1]
    return f"contract ({rows} x {depth}) @ ({depth} x {columns}) {node.dtype}"


def _loop_words(*loops: tuple[Any, ...]) -> list[Word]:
    return [word for trips, *strides in loops for word in (trips, *map(Word, strides))]


def _patch(target: Target, dtype: np.dtype[np.generic], width: int) -> Patch:
    """It changes no bit."""
    vectors = ceil_div(hint(width), target.lanes(dtype))
    return min(patches_for(target, Form.OUTER), key=partial(_row_cost, vectors))


def _row_cost(vectors: int, patch: Patch) -> float:
    """For one term of a row. With few sums, a step waits for the one before."""
    full, left = divmod(vectors, patch.width)
    widths = [patch.width] * full + [left] * bool(left)
    return sum(max(patch.rows * n, 10) + (patch.rows + n) / 4 for n in widths) / patch.rows


def _scaled(word: Word, factor: int, limit: int) -> Word:
    return Word(word.value * factor, None, tuple(step * factor for step in word.steps), limit)


def _turned(array: Strided) -> Strided:
    shape, strides = ((*x[:-2], x[-1], x[-2]) for x in (array.shape, array.strides))
    return array._replace(shape=shape, strides=strides)


def _dense(shape: tuple[int, ...], like: Strided) -> Strided:
    """A temporary that repeats along the batch as `like` does."""
    array = temporary(shape, range(len(shape)), like.dtype)
    batch = (
        own if other else 0 for own, other in zip(array.strides, like.strides[:-2], strict=False)
    )
    return array._replace(strides=(*batch, *array.strides[-2:]))


def _combiner(result: Node) -> str:
    if result.kind is Kind.CONTRACT:
        return "add"
    return combiner_of(result)
