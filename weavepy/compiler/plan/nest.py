"""A loop nest over memory: one pass, before its loop order, lanes and tiles are chosen."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np

from weavepy.compiler import dtypes
from weavepy.compiler.graph import Contraction, Node, Shape, SourceLine
from weavepy.compiler.graph.strides import dense_strides
from weavepy.compiler.kernels.body import IMMEDIATE, LOAD, Body, Instruction
from weavepy.compiler.kernels.spec import Effect, Result
from weavepy.compiler.program import Buffer, Call, MemoryUse, Stage, Step, Storage, Strided, Version
from weavepy.compiler.symbolic import hint, least, most, substituted
from weavepy.compiler.tuning import Tuning


class Operand(NamedTuple):
    """Memory that a nest reads or writes, with a byte stride for each loop.

    Without a buffer it is a counter: the offset is itself the value.
    """

    buffer: Buffer | None
    offset: int
    strides: tuple[int, ...]
    dtype: np.dtype[Any]
    indexed: tuple[tuple[int, int], ...] = ()  # the stride and extent of axes chosen by data
    version: Version | None = None
    shifts: tuple[tuple[int, int], ...] = ()  # a cut loop, and the bytes it moves besides per tile

    @property
    def is_constant(self) -> bool:
        """Whether it is a number that might as well be in the code, and so costs nothing."""
        is_fixed = self.buffer and self.buffer.storage in (Storage.LITERAL, Storage.REGISTER)
        return bool(is_fixed) and not (any(self.strides) or self.indexed)

    def is_at(self, other: Operand) -> bool:
        """Whether each step of the loops finds the two at one address."""
        is_there = self.buffer is other.buffer and self.offset == other.offset
        return is_there and self.strides == other.strides and self.indexed == other.indexed

    def region(self, extents: Shape) -> Strided:
        """All that it can touch: the loops' axes, and then those chosen by data."""
        assert self.buffer is not None
        shape = (*extents, *(extent for _, extent in self.indexed))
        strides = (*self.strides, *(stride for stride, _ in self.indexed))
        return Strided(self.buffer, self.offset, shape, strides, self.dtype, self.version)

    def span(self, extents: Sequence[int]) -> tuple[int, int]:
        """The lowest byte touched, and one past the highest."""
        low, high = self.offset, self.offset + self.dtype.itemsize
        for stride, extent in (*zip(self.strides, extents, strict=True), *self.indexed):
            if stride > 0:
                high += stride * (extent - 1)
            elif stride:
                low += stride * (extent - 1)
        return low, high

    def elements(self, extents: Sequence[int]) -> int:
        return math.prod(n for n, stride in zip(extents, self.strides, strict=True) if stride)

    def footprint(self, extents: Sequence[int]) -> int:
        """The distinct bytes touched, as far as strides tell."""
        if self.buffer is None or self.is_constant:
            return 0
        low, high = self.span(extents)
        count = math.prod(extents) if self.indexed else self.elements(extents)
        return least(count * self.dtype.itemsize, high - low)


@dataclass(frozen=True)
class Nest:
    tuning: Tuning  # of the machine that it is planned for
    extents: Shape
    serial: tuple[bool, ...]  # whether a reduction, scan or scatter runs along each loop
    body: Body
    operands: tuple[Operand, ...]
    results: tuple[Result, ...] = ()
    kind: Effect = Effect.STORE  # that of its results; a reduction may have plain stores beside it
    lines: frozenset[SourceLine] = frozenset()  # those of the user's that it computes
    in_turn: bool = False  # a reduction that takes its terms one by one, whatever the layout
    chained: bool = False  # a scan that is cut into tiles: see `chains`

    @property
    def size(self) -> int:
        return math.prod(self.extents)

    @property
    def keeps_serial_order(self) -> bool:
        return self.in_turn or self.kind in (Effect.SCAN, Effect.SCATTER)

    @property
    def goes_in_turn(self) -> bool:
        """Whether it is a scan that must take its terms one by one, or parts might overflow."""
        (result,) = self.results
        return result.combiner == "multiply" and dtypes.is_inexact(self.body[result.value].dtype)

    @property
    def is_ordered(self) -> bool:
        """Whether the bits of its results depend on how its loops are run."""
        return not self.in_turn and any(
            (result.kind is Effect.REDUCE or self.chained)
            and dtypes.is_inexact(self.operands[result.access].dtype)
            for result in self.results
        )

    @property
    def is_copy(self) -> bool:
        """Whether all that it does is store operand 0 to operand 1."""
        is_one_store = self.kind is Effect.STORE and len(self.results) == 1
        return is_one_store and [step.op for step in self.body] == [LOAD]

    def written(self) -> list[Operand]:
        return [self.operands[result.access] for result in self.results]

    def read(self) -> list[Operand]:
        written = {result.access for result in self.results}
        numbered = enumerate(self.operands)
        return [operand for n, operand in numbered if n not in written and operand.buffer]

    def stage(self, cuts: tuple[tuple[int, int], ...] = (), whole: Nest | None = None) -> Stage:
        """`whole` is this nest before some of its temporaries shrank to scratch."""
        written, accesses = {result.access for result in self.results}, []
        for number, operand in enumerate(self.operands):
            if operand.buffer is not None:
                in_scratch = operand.buffer.storage is Storage.SCRATCH
                operand = whole.operands[number] if whole and in_scratch else operand
                region = operand.region(self.extents)
                accesses.append(MemoryUse(region, len(self.extents), number in written, in_scratch))
        return Stage(tuple(accesses), cuts)

    @cached_property
    def bytes_moved(self) -> int:
        return sum(traffic([self]))

    def writing(self, result: Result, operand: Operand) -> Nest:
        """This nest with one more result, whose `access` is filled in."""
        results = (*self.results, result._replace(access=len(self.operands)))
        lines = self.lines | lines_of([operand.version.node] if operand.version else [])
        return replace(self, operands=(*self.operands, operand), results=results, lines=lines)

    def accumulating(self, combiner: str) -> Nest:
        """This nest of stores, combining each value with what is already there."""
        results = tuple(r._replace(kind=Effect.SCATTER, combiner=combiner) for r in self.results)
        return replace(self, results=results, kind=Effect.SCATTER)

    def hinted(self) -> Nest:
        """With this call's sizes as plain numbers."""
        extents, operands = substituted((self.extents, self.operands), hint)
        is_plain = extents is self.extents and operands is self.operands
        return self if is_plain else replace(self, extents=extents, operands=operands)

    def with_operands(self, changed: dict[int, Operand]) -> Nest:
        operands = tuple(changed.get(n, operand) for n, operand in enumerate(self.operands))
        return replace(self, operands=operands)

    def with_loops(self, runs: Sequence[Sequence[int]]) -> Nest:
        """Each run of loops, outermost first, becomes one loop. An empty run has extent 1."""
        operands = tuple(
            operand._replace(strides=tuple(operand.strides[run[-1]] if run else 0 for run in runs))
            for operand in self.operands
        )
        extents = tuple(math.prod(self.extents[loop] for loop in run) for run in runs)
        serial = tuple(bool(run) and self.serial[run[0]] for run in runs)
        return replace(self, extents=extents, serial=serial, operands=operands)


class Product(NamedTuple):
    """A contraction from memory to memory."""

    spec: Contraction
    left: Strided
    right: Strided
    out: Strided
    # Elementwise work on `out` in place, with a loop for each axis. Operand 0 reads the sums.
    epilogue: Nest | None = None
    lines: frozenset[SourceLine] = frozenset()
    pairs: bool = False  # each float32 of the factors is really two bfloat16 terms

    @property
    def is_narrow(self) -> bool:
        """Whether both factors are bfloat16, under sums in float32."""
        return self.out.dtype not in (self.left.dtype, self.right.dtype)


class RowProduct(Protocol):
    """A product that can run on blocks of rows, in the tiles of a group."""

    @property
    def row_runs(self) -> list[int]:
        """The rows in one step of each of the axes that make them up."""

    def alone(self) -> list[Nest | Step]:
        """What runs it in tiles of its own."""

    def rows_near(self, wanted: int) -> int:
        """The rows that a tile can have, for at most this many."""

    def extra_ns(self, rows: int) -> float:
        """How much longer it takes in such tiles than in its own."""

    def in_rows(
        self, nest: Nest, sizes: Sequence[int]
    ) -> tuple[list[Nest], list[Call], Callable[[], str]]:
        """What must come first, the calls, and their description.

        `nest` says where the operands now lie, and `sizes` are the rows of each cut of the grid.
        """


def lines_of(nodes: Iterable[Node]) -> frozenset[SourceLine]:
    return frozenset(node.line for node in nodes if node.line)


def traffic(nests: Sequence[Nest]) -> tuple[int, int]:
    """The bytes that one pass reads and writes outside scratch.

    An array counts once, and reading back what the pass has just written is free.
    """
    read: dict[Buffer, int] = {}
    written: dict[Buffer, int] = {}
    for nest in nests:
        fetched = [operand for operand in nest.read() if operand.buffer not in written]
        for sizes, operands in ((read, fetched), (written, nest.written())):
            for buffer in {operand.buffer for operand in operands}:
                if buffer and buffer.storage is not Storage.SCRATCH:
                    views = [operand for operand in operands if operand.buffer is buffer]
                    sizes[buffer] = most(sizes.get(buffer, 0), _footprint(views, nest.extents))
    return sum(read.values()), sum(written.values())


def _footprint(views: Sequence[Operand], extents: Shape) -> int:
    if len(views) == 1:
        return views[0].footprint(extents)
    lows, highs = zip(*(operand.span(extents) for operand in views), strict=True)
    return least(most(*highs) - least(*lows), sum(operand.footprint(extents) for operand in views))


def temporary(shape: Shape, order: Sequence[int], dtype: np.dtype[Any]) -> Strided:
    nbytes = math.prod(shape[axis] for axis in order) * dtype.itemsize
    strides = dense_strides(shape, dtype.itemsize, order)
    return Strided(Buffer(Storage.TEMPORARY, nbytes), 0, shape, strides, dtype)


def as_operand(array: Strided) -> Operand:
    return Operand(array.buffer, array.offset, array.strides, array.dtype, (), array.version)


def filling(tuning: Tuning, extents: Shape, target: Operand, value: Any) -> Nest:
    """A nest that sets all that `target` reaches in loops of these extents."""
    extents = tuple(n if stride else 1 for n, stride in zip(extents, target.strides, strict=True))
    body = (Instruction(IMMEDIATE, (), target.dtype, target.dtype.type(value).tobytes()),)
    nest = Nest(tuning, extents, (False,) * len(extents), body, ())
    return nest.writing(Result(Effect.STORE, 0, 0), target)


def transfer(
    tuning: Tuning,
    extents: Shape,
    serial: Sequence[bool],
    moves: Sequence[tuple[str, Operand, Operand]],
) -> Nest:
    """A nest that only moves data: each of `moves` is a combiner, a source and a target."""
    sources = tuple(source for _, source, _ in moves)
    body = tuple(Instruction(LOAD, (), source.dtype, n) for n, source in enumerate(sources))
    kind = Effect.REDUCE if any(serial) else Effect.STORE
    nest = Nest(tuning, tuple(extents), tuple(serial), body, sources, kind=kind)
    for number, (combiner, _, target) in enumerate(moves):
        nest = nest.writing(Result(kind, number, 0, combiner if any(serial) else "set"), target)
    return nest
