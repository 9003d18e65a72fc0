"""Everything that a kernel's code depends on. Extents and strides are words, so they are not here.

A kernel is one loop nest. From the outside in, its loops are

    independent loops -> serial loops -> the vector loop [-> the folded loop]

Serial loops are those that a reduction, scan or scatter carries state along. The vector loop runs
across SIMD lanes and may be of either kind. A short innermost loop (the 3 of an RGB image) can be
folded into the lanes, so that lanes run over both in memory order. Loops are numbered as above.
"""

import enum
import math
from typing import Any, NamedTuple

import numpy as np

from weavepy.compiler.dtypes import row
from weavepy.compiler.kernels.body import Body

# A float32 lane adds up this many terms at most before they move into a float64 total.
BLOCK_TERMS = 32
CACHE_LINE = 64
NOWHERE = 2**63 - 1  # the least of no positions


class Effect(enum.Enum):
    STORE = enum.auto()
    REDUCE = enum.auto()
    SCAN = enum.auto()
    SCATTER = enum.auto()


class Result(NamedTuple):
    """Writes instruction `value` through `access`, converted to that access's dtype."""

    kind: Effect
    value: int
    access: int
    combiner: str = "set"
    indices: tuple[int, ...] = ()  # instructions, for a scatter
    between: tuple[int, ...] = ()  # two more: the start and stop of its last serial loop
    carry: int | None = None  # an instruction that a scan combines with what it writes
    total: int | None = None  # an access for a scan's last total

    @property
    def is_only_total(self) -> bool:
        return self.access == self.total


class Access(NamedTuple):
    """How an operand moves with the loops."""

    dtype: np.dtype[Any]
    moves: tuple[bool, ...]  # for each loop outside the vector loop
    # Elements per step of the vector loop and of the folded loop, or None if they are words.
    pattern: tuple[int, int] | None
    is_index: bool = False  # no memory: the offset is itself the value
    prefetched: bool = False
    streamed: bool = False  # written past the caches; at most one access, in a nest of stores


class Lanes(NamedTuple):
    """How the vector loop is laid on SIMD lanes."""

    width: int
    unroll: int  # the main loop takes this many vectors at once; 0 if there is no main loop
    tail: bool  # whether a masked loop takes what the main loop leaves
    fold: int = 1  # the extent of the folded loop
    span: int = 1  # vectors side by side in every step, so that one step takes a short loop whole
    overlaps: bool = False  # in place of a tail, the last step moves back to end with the loop

    @property
    def parts(self) -> int:
        """The vectors in one step. They hold a whole number of folded rows."""
        return self.span * self.fold // math.gcd(self.fold, self.width)

    @property
    def rows(self) -> int:
        """The steps of the vector loop that those vectors cover."""
        return self.parts * self.width // self.fold

    def unrolled(self, unroll: int) -> tuple[int, int]:
        """The lanes in each vector of an unrolled step, and how many vectors it has.

        One wide vector makes LLVM interleave the copies, which hides latency.
        """
        is_plain = self.fold == self.span == 1
        return (self.width * unroll, 1) if is_plain else (self.width, self.parts * unroll)


class Search(NamedTuple):
    """A reduction that is settled by the first step at which `condition` is `wanted`."""

    condition: int
    wanted: bool
    position: int | None = None  # the counter that is then its result. Without one, `wanted` is
    shared: bool = False  # tiles combine into one result, which starts as `otherwise`

    @property
    def otherwise(self) -> int:
        """The result if no step settles it."""
        return int(not self.wanted) if self.position is None else NOWHERE


class Branch(NamedTuple):
    """A `where`, and the instructions that only its first value needs."""

    where: int
    arm: tuple[int, ...]


class Spec(NamedTuple):
    independent: int
    serial: int
    along: bool  # the vector loop is serial too
    short: bool  # a reduction with so few terms that it needs no blocks
    lanes: Lanes
    body: Body
    accesses: tuple[Access, ...]
    results: tuple[Result, ...]
    only_if: int | None = None  # an instruction: where it is false, the results do not change
    branches: tuple[Branch, ...] = ()
    search: Search | None = None

    @property
    def vector_loop(self) -> int:
        return self.independent + self.serial

    def term_dtype(self, result: Result) -> np.dtype[Any]:
        return self.body[result.value].dtype

    def total_dtype(self, result: Result) -> np.dtype[Any]:
        """The dtype in which a reduction or a scan keeps its running total."""
        dtype = self.term_dtype(result)
        return dtype if self.short else wide_dtype(result.combiner, dtype)


def wide_dtype(combiner: str, dtype: np.dtype[Any]) -> np.dtype[Any]:
    return row(dtype).accumulated_in if combiner == "add" else dtype


class Need(enum.Enum):
    """What a kernel asks for in a word. Each comment gives the word's `first` and `second`."""

    EXTENT = enum.auto()  # loop
    START = enum.auto()  # access
    STRIDE = enum.auto()  # access, loop
    INDEX_STRIDE = enum.auto()  # access, which of its indices
    INDEX_LIMIT = enum.auto()  # access, which of its indices: the largest valid value
    TOTALS = enum.auto()  # result: scratch for one total per lane, rounded up to whole steps
    AHEAD = enum.auto()  # access: how many bytes ahead to prefetch
    BLOCK_ROWS = enum.auto()  # how many steps of the last serial loop to take per visit to a total


class WordNeed(NamedTuple):
    need: Need
    first: int = 0
    second: int = 0


class Code(NamedTuple):
    source: str
    needs: tuple[WordNeed, ...]
