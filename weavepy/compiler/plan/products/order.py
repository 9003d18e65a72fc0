"""The order in which a product's terms are added, which decides the bits of its result.

It comes from a few comparisons of the sizes, so that one order serves many of them. The search for
tiles, patches and packing then keeps to it, and is free to use any one call's sizes.
"""

import math
from typing import NamedTuple

from weavepy.compiler.graph import Shape
from weavepy.compiler.kernels.patches import SWEEP_DEPTH, Form
from weavepy.compiler.plan.blocks import Block, ceil_div, round_up
from weavepy.compiler.plan.nest import Operand
from weavepy.compiler.plan.products.geometry import Loops, run_stride
from weavepy.compiler.plan.products.problem import Problem
from weavepy.compiler.symbolic import least, less, most, where

# The most terms that are added one after another. It bounds the rounding error.
LONGEST_CHUNK = 1024
# The most chunks that are added one after another, unless partial results would take more memory
# than a temporary may.
_MOST_CHUNKS = 64
# Beyond this, the number of chunks is a power of two. Each is a call, so each number is a plan.
_FEW_CHUNKS = 4
SHORT_CHUNK = 320
_SHORT_PART = 256
_THIN = 4  # A side of a result with up to this many vectors is thin.
_PACKING = 12  # the multiply-adds that take as long as packing one element


class Order(NamedTuple):
    """The depth is split into parts, which are added in float64, and each part into chunks."""

    form: Form  # outer products may also be over lines, which changes no sum
    lined: bool  # dot products take the last loop of the depth apart from the others
    part: Shape  # the size in each loop of the depth
    chunk: Shape

    def blocks(self, problem: Problem, cut: dict[int, int]) -> tuple[Block, Block]:
        """The tile whose result is cut so, and that tile with one chunk."""
        tile = problem.whole.resized(cut | dict(zip(problem.depth, self.part, strict=True)))
        return tile, tile.resized(dict(zip(problem.depth, self.chunk, strict=True)))

    def lines(self, problem: Problem) -> tuple[Loops, Loops]:
        """The loops that count the lines of a dot product, and those of one line."""
        return (problem.depth[:-1], problem.depth[-1:]) if self.lined else ((), problem.depth)


class _Side(NamedTuple):
    """A factor, and the loops of the result along which it moves."""

    factor: Operand
    loops: Loops
    size: int

    def is_dense(self, loops: Loops) -> bool:
        """Whether vectors can be loaded from it along the last of these loops."""
        size = self.factor.dtype.itemsize
        return bool(loops) and self.factor.strides[loops[-1]] in (size, 2 * size)


def choose_order(problem: Problem) -> Order:
    """Its figures are fitted to the cost model's best orders for matrices and convolutions."""
    tuning, whole, depth = problem.tuning, problem.whole, problem.depth
    lanes, terms = tuning.target.lanes(problem.out.dtype), whole.size(depth)
    sides = [
        _Side(factor, loops, whole.size(loops))
        for factor, loops in ((problem.a, problem.rows), (problem.b, problem.columns))
    ]
    # Only a small result leaves threads short of tiles, and has parts that are cheap to add.
    results = whole.size(problem.batch) * sides[0].size * sides[1].size
    wanted = least(ceil_div(tuning.split_results, results), tuning.most_splits)
    lined = len(depth) > 1 and whole.sizes[depth[-1]] >= lanes
    if _prefers_dots(problem, sides, lined):
        splits = least(ceil_div(wanted, 4), terms // (4 * LONGEST_CHUNK))
        return _order(problem, Form.DOTS, lined, splits, LONGEST_CHUNK * lanes)
    is_cramped, longest = tuning.target.name == "avx2", LONGEST_CHUNK
    if is_cramped and len(depth) > 1 and whole.sizes[depth[-1]] < lanes:
        longest = SHORT_CHUNK  # Its panel then stays in L1, beside the windows that it meets.
    for wide, thin in (sides, sides[::-1]):
        # Few rows use each vector of the wide factor, so what counts is how that is read.
        if terms <= 4 * SWEEP_DEPTH or wide.size <= _THIN * lanes or thin.size > _THIN * lanes:
            continue
        if run_stride(whole, wide.loops, wide.factor) != wide.factor.dtype.itemsize:
            continue
        nbytes = wide.factor.footprint(whole.sizes)
        is_far = nbytes > tuning.l2_bytes // (4 if thin.size == 1 else 1)
        if is_far and thin.size <= lanes and wide.size >= lanes * most(16, _THIN * thin.size):
            part = most(_SHORT_PART, lanes * _THIN * thin.size)
            splits = least(ceil_div(terms, part), tuning.most_splits)
            return _order(problem, Form.SWEEP, False, splits, LONGEST_CHUNK * SWEEP_DEPTH)
        if wide.size > 2 * _THIN * lanes:
            # The shorter the chunk, the longer the runs of memory that a tile has room to pack.
            is_beyond = is_cramped and nbytes > 2 * tuning.l2_bytes
            longest = SHORT_CHUNK // (1 + is_beyond)
    splits = least(ceil_div(terms, LONGEST_CHUNK), wanted)
    return _order(problem, Form.OUTER, False, splits, longest)


def plain_order(problem: Problem, longest: int) -> Order:
    """For factors that are packed however they lie: outer products, in chunks of `longest`."""
    whole, tuning = problem.whole, problem.tuning
    results = whole.size(problem.batch + problem.rows + problem.columns)
    wanted = least(ceil_div(tuning.split_results, results), tuning.most_splits)
    splits = least(ceil_div(whole.size(problem.depth), longest), wanted)
    return _order(problem, Form.OUTER, False, splits, longest)


def _prefers_dots(problem: Problem, sides: list[_Side], lined: bool) -> bool:
    """Compares the time for each multiply-add, as a multiple of the least."""
    whole, depth = problem.whole, problem.depth
    lanes, terms = problem.tuning.target.lanes(problem.out.dtype), whole.size(depth)
    if not any(side.is_dense(depth) for side in sides):
        return False
    line = whole.sizes[depth[-1]] if lined else terms
    dots: float = 1.15 * (line + (lanes / 2 + 4 if lined else 0)) / line + 8 * lanes / terms
    if problem.tuning.target.registers < 32:  # The patch is then so small that loads bound it.
        dots += 0.15 * less(2 * lanes - 1, least(sides[0].size, sides[1].size))
    outer = []
    for side, other in (sides, sides[::-1]):
        is_in_place = side.is_dense(depth) and (
            lined or run_stride(whole, depth, side.factor) is not None
        )
        dots += 0 if is_in_place else _PACKING / other.size
        is_long = len(side.loops) < 2 or whole.sizes[side.loops[-1]] > _THIN
        packing = 0 if side.is_dense(side.loops) and is_long else _PACKING / other.size
        # The last vector of a row is part empty.
        is_fuller = less(lanes * 11 // 8, side.size)
        empty = where(is_fuller, 0.18 * less(side.size, _THIN * lanes + 1), 0.6)
        outer.append(most(lanes / side.size, 1 + empty) + packing + most(8 / other.size - 1, 0))
    return bool(dots < least(*outer))


def _order(problem: Problem, form: Form, lined: bool, splits: int, longest: int) -> Order:
    depth, whole = problem.depth, problem.whole
    lanes = problem.tuning.target.lanes(problem.out.dtype)
    chunks = 1 if form is Form.SWEEP else _MOST_CHUNKS
    out_bytes = (
        whole.size(problem.batch + problem.rows + problem.columns) * problem.out.dtype.itemsize
    )
    splits = most(splits, ceil_div(whole.size(depth), chunks * longest))
    splits = most(least(splits, problem.tuning.largest_temporary_bytes // out_bytes), 1)
    part = _in_runs(tuple(whole.sizes[loop] for loop in depth), splits, lanes)
    chunks = ceil_div(math.prod(part), longest)
    if chunks > _FEW_CHUNKS:
        count = 2 * _FEW_CHUNKS
        while count < chunks:
            count *= 2
        chunks = count
    return Order(form, lined, part, _in_runs(part, chunks, lanes))


def _in_runs(extents: Shape, count: int, lanes: int) -> Shape:
    """The size in each loop of at least `count` even runs of consecutive steps of them all."""
    if count == 1:
        return extents
    first, *rest = extents
    if rest and first < count:
        return 1, *_in_runs(tuple(rest), ceil_div(count, first), lanes)
    if rest:
        return ceil_div(first, count), *rest
    return (least(round_up(ceil_div(first, count), lanes), first),)
