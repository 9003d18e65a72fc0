"""What planning produces and `csrc/program` runs.

A program is a list of steps, run in order. A step is a grid of independent tiles, spread over the
pool. For each tile, one thread makes the step's calls in order. A call hands a kernel a block of
64-bit words (addresses, extents, strides) that is an affine function of the tile's position, so
kernels are plain loop nests that know nothing of threads. Grids depend on shapes and strides
alone, which is why results do not depend on the thread count.

In a program for many sizes, any of these numbers may be a symbol.
"""

import enum
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from weavepy.compiler.graph import Node, SourceLine

ALIGNMENT = 64


class Storage(enum.Enum):
    """Where a buffer lives, and so what its `place` means."""

    PARAMETER = enum.auto()  # the slot; the address is that of the element at index 0, ..., 0
    OUTPUT = enum.auto()  # the position in `Program.outputs`
    LITERAL = enum.auto()  # a byte offset in `Program.literals`
    REGISTER = enum.auto()  # a symbol, which the program's formula computes
    TEMPORARY = enum.auto()  # a byte offset in the call's arena
    SCRATCH = enum.auto()  # a byte offset in the running thread's own area; lasts for one tile


@dataclass(eq=False)
class Buffer:
    """A block of memory. Planning gives temporaries and scratch their `place` last, by lifetime.

    The arena, the scratch area and the literals start at multiples of ALIGNMENT.
    """

    storage: Storage
    nbytes: int
    place: int = -1


@dataclass(frozen=True, eq=False, slots=True)
class Version:
    """Says that a buffer holds `node`, with its element 0, ..., 0 at `offset`.

    A scatter changes only some elements, and needs `previous` to be there first.
    """

    node: Node
    offset: int
    strides: tuple[int, ...]
    previous: Node | None = None


class Strided(NamedTuple):
    """An array inside a buffer. The offset and the strides are in bytes."""

    buffer: Buffer
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: np.dtype[Any]
    version: Version | None = None  # None for constants, and for a pass's own working memory


class MemoryUse(NamedTuple):
    """Memory that a stage touches. Its first `loops` axes are the stage's; data picks the rest."""

    array: Strided
    loops: int
    writes: bool
    in_scratch: bool = False  # each tile has its part of `array` in scratch, and no longer


class Stage(NamedTuple):
    """What some calls of a step read and write. It is a record for `verify`, and does not run."""

    accesses: tuple[MemoryUse, ...]
    cuts: tuple[tuple[int, int], ...] = ()  # for each axis of the grid, a loop and a tile's extent


class Word(NamedTuple):
    """min(address of buffer + value + sum(tile index * steps), limit).

    `steps` is empty or has one entry per grid axis. The extent of a loop of n, cut in tiles of t
    along the only axis, is `Word(n, steps=(-t,), limit=t)`.
    """

    value: int
    buffer: Buffer | None = None
    steps: tuple[int, ...] = ()
    limit: int | None = None


class Trips(NamedTuple):
    """How often a loop runs in each tile. In the last one, the word can be zero or less."""

    word: Word
    size: int  # the most trips
    last: int  # the trips in the last tile, the only one that can have fewer


class Call(NamedTuple):
    """`source` is the LLVM IR of a `void kernel(const int64_t *words)`."""

    source: str
    words: tuple[Word, ...]


@dataclass
class Step:
    """Tiles are numbered in C order of `grid`; an empty grid is one tile.

    In a `chained` step, the tiles along the last axis depend on those before them. Its last two
    calls are a tile's work, which leaves a total, and the handing on of a carry. A call before
    those finds the total alone, so that threads can share one chain.
    """

    grid: tuple[int, ...]
    calls: list[Call]
    tile_ns: float  # an estimate, for the pool's choice between inline and parallel
    describe: Callable[[], str] = str  # a line or a few for `explain`
    stages: tuple[Stage, ...] = ()
    lines: frozenset[SourceLine] = frozenset()  # those of the user's that it computes
    chained: bool = False
    span_ns: float | None = None  # its time on any number of cores, if that is not one tile's
    in_turn: bool = False  # the tiles along the last axis run one after another
    only_if: Word | None = None  # a byte in a temporary: if it is zero, the step is left out


class Guard(NamedTuple):
    """Stops the program with this error if the byte at `flag` is not zero.

    A flag may depend on an argument that has already been written to. `undo` takes back the writes
    since the guard before. A guard that fails runs its own, and then those of the earlier guards.
    """

    flag: Word
    error: type[Exception]
    message: str
    undo: tuple[Step, ...] = ()
    line: SourceLine | None = None
    size: int | None = None  # what takes the place of the first `{}` in the message


def undo_steps(steps: Sequence[Step | Guard]) -> list[Step]:
    """All that a failure of the last guard would run."""
    return [step for guard in reversed(steps) if isinstance(guard, Guard) for step in guard.undo]


class OutputLayout(NamedTuple):
    """A new array for each call. It is dense: the strides are C's for some order of the axes."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: np.dtype[Any]


@dataclass
class Program:
    steps: list[Step | Guard]
    outputs: list[OutputLayout]
    literals: bytes = b""
    arena_bytes: int = 0
    scratch_bytes: int = 0
