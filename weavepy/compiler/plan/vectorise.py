"""Orders a nest's loops by its memory layout and picks the one that runs across SIMD lanes."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import groupby
from typing import NamedTuple

from weavepy.compiler import dtypes, ops
from weavepy.compiler.graph.strides import MAX_PATTERN_STRIDE, sorted_axes
from weavepy.compiler.kernels.body import GATHER, LOAD, READS, sources_of
from weavepy.compiler.kernels.spec import BLOCK_TERMS, Effect, Search
from weavepy.compiler.plan.blocks import ceil_div, whole
from weavepy.compiler.plan.nest import Nest, Operand, RowProduct, as_operand, temporary, transfer
from weavepy.compiler.plan.skipping import search_along
from weavepy.compiler.symbolic import (
    exact,
    hint,
    least,
    less,
    may_be,
    most,
    unguarded,
    varies,
    where,
)

MAX_FOLD = 16
MAX_FOLDED_COST = 160  # a folded body is repeated for each part
_LONG_LOOP = 4  # steps
_NEVER = 1e30  # the cost of what cannot be done


class Vectorised(NamedTuple):
    """A nest with its loops in memory order, outermost first."""

    nest: Nest
    vector: int
    folded: int | None
    width: int
    cost: float  # for the whole nest
    vector_cost: float  # for one vector of elements
    repacked: tuple[int, ...] = ()  # operands worth copying to a better layout first
    # Operands that each tile transposes into scratch, with the loop along which each is dense.
    transposed: tuple[tuple[int, int], ...] = ()
    # What runs in its place: the nest only says what that touches.
    product: RowProduct | None = None
    # These two bear on the order of sums, so they are settled before operands move to scratch.
    gathers: bool = False  # it reads lane by lane
    block_rows: int = BLOCK_TERMS  # across the lanes, the rows for each visit to a total
    search: Search | None = None

    @property
    def fold(self) -> int:
        return 1 if self.folded is None else self.nest.extents[self.folded]

    @property
    def along(self) -> bool:
        return self.nest.serial[self.vector]

    @property
    def leaves_lanes(self) -> bool:
        """Whether it stores its lanes' totals for a second nest to combine."""
        return self.along and self.folded is not None

    def pattern(self, operand: Operand) -> tuple[int, int] | None:
        return _pattern(operand, self.vector, self.folded)


def vectorise(nest: Nest, is_strict: bool = False) -> list[Vectorised]:
    """The nest, with any helpers that run before or after it.

    Where no bit of a result depends on the choice, this call's sizes make it for the whole plan.
    A nest `is_strict` if its choice can reach the order of another's sum, through their tiles.
    """
    nest = nest.with_loops(_merged_loops(nest))
    if nest.kind in (Effect.REDUCE, Effect.SCAN) and not any(nest.serial):
        results = tuple(result._replace(kind=Effect.STORE) for result in nest.results)
        nest = replace(nest, results=results, kind=Effect.STORE)
    if nest.kind is Effect.SCAN and _is_long(nest):
        nest = replace(nest, chained=True)
    is_free = not (is_strict or nest.is_ordered)
    stages = _rows_first(nest) if _wants_rows_first(nest) else _widened(nest, is_free)
    if stages:
        return [part for stage in stages for part in vectorise(stage, is_strict)]
    return _repack(_best(nest, is_free), is_strict)


def along(nest: Nest, vector: int, is_free: bool = True) -> Vectorised:
    """For a nest whose loops are settled, and which can have no helpers."""
    choice = _settled(_estimate(nest.hinted() if is_free else nest, vector, None), nest)
    return choice._replace(repacked=(), transposed=())


def along_last_loop(nest: Nest) -> Vectorised:
    return along(nest, len(nest.extents) - 1)


def link_sizes(scan: Nest) -> list[int]:
    """The tile of a chain: some steps of the first serial loop, and a run of memory in each."""
    tuning, loop = scan.tuning, scan.serial.index(True)
    sizes, room = [1] * len(scan.extents), tuning.run_elements
    for inner in reversed(range(loop + 1, len(sizes))):
        sizes[inner] = (
            scan.extents[inner] if scan.serial[inner] else least(scan.extents[inner], room)
        )
        room = most(room // sizes[inner], 1)
    steps = 1 if any(scan.serial[loop + 1 :]) else tuning.link_steps
    sizes[loop] = most(tuning.link_elements // math.prod(sizes), steps)
    return sizes


def _is_long(scan: Nest) -> bool:
    """Whether its rows are too few to share, or too long to wait for."""
    tuning, loop = scan.tuning, scan.serial.index(True)
    if scan.size <= 4 * tuning.link_elements or scan.extents[loop] <= 2 * link_sizes(scan)[loop]:
        return False
    rows = math.prod(scan.extents[:loop])
    return rows < tuning.scan_rows or scan.size > rows * tuning.huge_elements


def memory_order(nest: Nest) -> list[int]:
    """Loops from the largest stride to the smallest. Large operands outvote small ones."""
    if len(nest.extents) == 1:
        return [0] if nest.extents[0] > 1 else []
    voters = [(operand.strides, operand.footprint(nest.extents)) for operand in nest.operands]

    def passes(loop: int, earlier: int) -> bool | None:
        pairs = [(abs(s[loop]), abs(s[earlier]), weight) for s, weight in voters]
        votes = [w if mine > other else -w for mine, other, w in pairs if mine and other and w]
        return sum(votes) > 0 if votes else None

    order = sorted_axes((loop for loop, extent in enumerate(nest.extents) if extent > 1), passes)
    if nest.keeps_serial_order:
        serial = iter(sorted(loop for loop in order if nest.serial[loop]))
        order = [next(serial) if nest.serial[loop] else loop for loop in order]
    return order


def fastest_order(nest: Nest) -> list[int]:
    """The order in which to lay out what a nest is about to write: the vector loop innermost."""
    runs = _merged_loops(nest)
    merged = nest.with_loops(runs)
    if len(runs) == 1 or _to_widen(merged):
        return memory_order(nest)
    costs: dict[int, float] = {}
    for each in _candidates(merged):
        innermost = each.vector if each.folded is None else each.folded
        costs[innermost] = least(costs.get(innermost, each.cost), each.cost)
    inner = list(costs)[_cheapest(list(costs.values()))]
    order = [*(run for run in range(len(runs)) if run != inner), inner]
    return [loop for run in order for loop in runs[run]]


def _merged_loops(nest: Nest) -> list[list[int]]:
    block, alike = whole(nest.extents), groupby(memory_order(nest), nest.serial.__getitem__)
    return [run for _, loops in alike for run in block.runs(loops, *nest.operands)] or [[]]


def _wants_rows_first(nest: Nest) -> bool:
    if nest.keeps_serial_order or not nest.serial[-1] or all(nest.serial):
        return False
    last_kept = max(loop for loop, serial in enumerate(nest.serial) if not serial)
    rows = math.prod(nest.extents[loop] for loop in range(last_kept) if nest.serial[loop])
    run = math.prod(nest.extents[last_kept + 1 :])
    return (
        rows >= nest.tuning.many_rows
        and run <= nest.tuning.short_run_elements
        and nest.size <= nest.bytes_moved
    )


def _rows_first(nest: Nest) -> tuple[Nest, Nest]:
    """Reduces whole rows onto one another, in memory order, and then the short runs of one row."""
    last_kept = max(loop for loop, serial in enumerate(nest.serial) if not serial)
    serial = tuple(flag and loop < last_kept for loop, flag in enumerate(nest.serial))
    kept = [loop for loop, flag in enumerate(serial) if not flag]
    partials, moves = {}, []
    for result in nest.results:
        if result.kind is Effect.REDUCE:
            partial = as_operand(temporary(nest.extents, kept, nest.body[result.value].dtype))
            partials[result.access] = partial
            moves.append((result.combiner, partial, nest.operands[result.access]))
    second = transfer(nest.tuning, nest.extents, nest.serial, moves).with_loops(
        [[loop] for loop in kept]
    )
    return replace(nest.with_operands(partials), serial=serial), second


def _to_widen(nest: Nest) -> dict[int, list[int]]:
    """Small operands that alone keep a short last loop from merging with the one before it.

    Each has the loops that a copy of it, repeated along those two, would cover.
    """
    inner, tuning, found = len(nest.extents) - 1, nest.tuning, {}
    if inner < 2 or nest.keeps_serial_order or nest.serial[inner] != nest.serial[inner - 1]:
        return {}
    if nest.extents[inner] > tuning.short_run_elements:
        return {}
    for number, operand in enumerate(nest.operands):
        if operand.strides[inner - 1] == operand.strides[inner] * nest.extents[inner]:
            continue
        found[number] = [*(n for n in range(inner - 1) if operand.strides[n]), inner - 1, inner]
        count = math.prod(nest.extents[loop] for loop in found[number])
        is_small = count * tuning.widen_reuse <= nest.size and 4 * count <= tuning.patch_bytes
        if not is_small or operand.indexed or not any(operand is x for x in nest.read()):
            return {}
    return found


def _widened(nest: Nest, is_free: bool) -> list[Nest] | None:
    """Those copies, and then the nest that reads them. None if they do not pay."""
    with unguarded(is_free):
        if not _to_widen(nest):
            return None
    inner, copies, changed = len(nest.extents) - 1, [], {}
    for number, loops in _to_widen(nest).items():
        copy, changed[number] = _copy(nest, nest.operands[number], loops)
        copies.append(copy)
    wide = nest.with_operands(changed)
    wide = wide.with_loops([*([loop] for loop in range(inner - 1)), [inner - 1, inner]])

    def cost(each: Nest) -> float:
        return least(*(x.cost for x in _candidates(each.hinted() if is_free else each)))

    total = cost(wide) + sum(cost(copy) + nest.tuning.extra_pass_cost for copy in copies)
    return [*copies, wide] if total < cost(nest) else None


def _copy(nest: Nest, operand: Operand, loops: list[int]) -> tuple[Nest, Operand]:
    """A nest that lays `operand` out densely over `loops`, and the copy as `nest` sees it."""
    target = as_operand(temporary(nest.extents, loops, operand.dtype))
    copy = transfer(nest.tuning, nest.extents, [False] * len(nest.extents), [("", operand, target)])
    return copy.with_loops([[loop] for loop in loops]), target


def _repack(choice: Vectorised, is_strict: bool) -> list[Vectorised]:
    nest, copies, changed = choice.nest, [], {}
    for number in choice.repacked:
        loops = [loop for loop, stride in enumerate(nest.operands[number].strides) if stride]
        loops.sort(key=lambda loop: loop == choice.vector)
        copy, changed[number] = _copy(nest, nest.operands[number], loops)
        copies += vectorise(copy, is_strict)
    return [*copies, choice._replace(nest=nest.with_operands(changed))]


class _Candidate(NamedTuple):
    """Its numbers are symbols where the sizes are. They leave guards only if it is chosen."""

    nest: Nest
    vector: int
    folded: int | None
    lanes: int  # the most that its dtypes allow
    width: int
    cost: float
    vector_cost: float
    ways: list[tuple[int, int, int]]  # an operand, whether it is repacked, and whether transposed


def _best(nest: Nest, is_free: bool) -> Vectorised:
    candidates = list(_candidates(nest.hinted() if is_free else nest))
    if is_free and varies(nest.extents[-1]):  # A folded kernel serves one extent alone.
        candidates = [each for each in candidates if each.folded is None]
    return _settled(candidates[_cheapest([each.cost for each in candidates])], nest)


def _cheapest(costs: list[float]) -> int:
    """The first of the least. Only that it wins is guarded, and not the order of the others."""
    best = min(range(len(costs)), key=lambda at: hint(costs[at]))
    is_best = best == 0 or costs[best] < least(*costs[:best])
    is_best &= best == len(costs) - 1 or costs[best] <= least(*costs[best + 1 :])
    assert is_best
    return best


def _settled(chosen: _Candidate, nest: Nest) -> Vectorised:
    """`nest` is the candidate's own, or the one whose hints that has."""
    vector, folded, cost = chosen.vector, chosen.folded, chosen.cost
    if folded is not None:
        nest = replace(nest, extents=(*nest.extents[:-1], exact(nest.extents[-1])))
    if varies(nest.size) and not varies(chosen.nest.size):
        cost = cost / chosen.nest.size * nest.size
    repacked = tuple(number for number, repacks, _ in chosen.ways if repacks)
    transposed = tuple(
        (number, nest.operands[number].strides.index(nest.operands[number].dtype.itemsize))
        for number, _, transposes in chosen.ways
        if number not in repacked and transposes
    )
    # Lanes beyond a short loop's end hold nothing, so more of them change no bit.
    width = chosen.lanes if varies(nest.extents[vector]) else hint(chosen.width)
    choice = Vectorised(nest, vector, folded, width, cost, chosen.vector_cost, repacked, transposed)
    if nest.in_turn or nest.kind not in (Effect.REDUCE, Effect.SCAN):
        return choice._replace(gathers=any(step.op == GATHER for step in nest.body))
    choice = choice._replace(search=search_along(nest, vector) if folded is None else None)
    moved = {*repacked, *dict(transposed)}
    in_place = [x for number, x in enumerate(nest.operands) if number not in moved and x.buffer]
    with unguarded(not nest.is_ordered):
        if not choice.along:
            gathers = any(step.op == GATHER for step in nest.body)
            return choice._replace(gathers=gathers, block_rows=_block_rows(nest, in_place))
        gathers = any(step.op == GATHER for step in nest.body) or any(
            choice.pattern(operand) is None for operand in in_place
        )
        return choice._replace(gathers=gathers)


def _block_rows(nest: Nest, operands: list[Operand]) -> int:
    """Each row of an operand whose rows lie far apart is a stream for the prefetcher to follow."""
    row, tuning = max(loop for loop, serial in enumerate(nest.serial) if serial), nest.tuning
    apart = sum(1 - less(abs(x.strides[row]), tuning.stream_bytes) for x in operands)
    apart = where(less(nest.bytes_moved, nest.size), 0, apart)
    return where(apart, most(tuning.streams // most(apart, 1), 2), BLOCK_TERMS)


def _candidates(nest: Nest) -> Iterator[_Candidate]:
    """The innermost loop comes first, and so wins ties."""
    loops = range(len(nest.extents))
    for vector in reversed(loops):
        if not (nest.keeps_serial_order and nest.serial[vector] and any(nest.serial[vector + 1 :])):
            yield _estimate(nest, vector, None)
            if nest.kind is not Effect.STORE:
                continue
            # Scalar code can beat gathers, along a loop that suits some other operand's memory.
            patterns = [_pattern(each, vector, None) for each in nest.operands if each.buffer]
            if None in patterns and any(pattern not in (None, (0, 0)) for pattern in patterns):
                yield _estimate(nest, vector, None, one_lane=True)
    if len(loops) < 2 or nest.keeps_serial_order or (nest.serial[-1] and not nest.serial[-2]):
        return
    if nest.extents[-1] <= MAX_FOLD:
        each = _estimate(nest, loops[-2], loops[-1])
        body = nest.extents[-1] // _shared_factor(nest.extents[-1], each.lanes) * each.vector_cost
        yield each._replace(cost=where(less(MAX_FOLDED_COST, body), _NEVER, each.cost))


def _shared_factor(number: int, power: int) -> int:
    """The greatest common divisor of a number and a power of two."""
    return power if power == 1 else where(number % power, _shared_factor(number, power // 2), power)


def _pattern(operand: Operand, vector: int, folded: int | None) -> tuple[int, int] | None:
    strides = operand.strides[vector], 0 if folded is None else operand.strides[folded]
    size = operand.dtype.itemsize
    if operand.buffer is None:
        return None if any(strides) else (0, 0)
    if any(stride % size or abs(stride) > MAX_PATTERN_STRIDE * size for stride in strides):
        return None
    return strides[0] // size, strides[1] // size


def _varying(nest: Nest, vector: int, folded: int | None) -> list[bool]:
    """Which instructions differ from lane to lane."""
    differs: list[bool] = []
    for step in nest.body:
        moves = step.op in READS and (_pattern(nest.operands[step.data], vector, folded) != (0, 0))
        differs.append(moves or any(differs[arg] for arg in step.args))
    return differs


def _lanes(nest: Nest, vector: int, folded: int | None, differs: list[bool]) -> int:
    if nest.keeps_serial_order and nest.serial[vector] and (not nest.chained or nest.goes_in_turn):
        return 1
    if any(differs[index] for result in nest.results for index in result.indices):
        return 1
    values = [result.value for result in nest.results]
    needed: Iterable[int] = range(len(nest.body))
    if folded is None and (search := search_along(nest, vector)):
        needed = sources_of(nest.body, values := [search.condition])
    held = [nest.body[number].dtype for number in (*values, *(n for n in needed if differs[n]))]
    parts = (dtypes.part_dtype(dtypes.row(dtype).computed_in) for dtype in held)
    widest = max((dtype.itemsize for dtype in parts), default=4)
    return nest.tuning.target.vector_bytes // widest


def _fitted(lanes: int, extent: int) -> int:
    """The least power of two that holds the extent, up to `lanes`."""
    if lanes == 1 or not may_be(is_short := less(extent, lanes // 2 + 1)):
        return lanes
    return where(is_short, _fitted(lanes // 2, extent), lanes)


def _steps(extent: int, step: int) -> float:
    """A long loop's ragged end is left out, or choices would flip back and forth as it grows."""
    return where(less(_LONG_LOOP * step, extent), extent / step, ceil_div(extent, step))


def _access_cost(
    nest: Nest, pattern: tuple[int, int] | None, fold: int, width: int, writes: bool
) -> float:
    if width == 1 or pattern in ((0, 0), (fold, int(fold > 1))):
        return 1
    if pattern is None or (writes and not nest.tuning.target.has_cheap_masks):
        return width * nest.tuning.lane_by_lane_cost * (1.5 if writes else 1)
    windows = most(ceil_div(abs(pattern[0]), fold), abs(pattern[1]), 1)
    return least(windows, width) * (4 if writes else 2)


def _estimate(nest: Nest, vector: int, folded: int | None, one_lane: bool = False) -> _Candidate:
    differs, tuning = _varying(nest, vector, folded), nest.tuning
    width = lanes = 1 if one_lane else _lanes(nest, vector, folded, differs)
    if folded is None:
        fold, width = 1, _fitted(lanes, nest.extents[vector])
        parts, step_rows = 1, width
    else:
        shared = _shared_factor(fold := nest.extents[folded], lanes)
        parts, step_rows = fold // shared, lanes // shared
    per_vector, per_row, fixed = 1.0, float(tuning.row_cost), 0.0
    ways = []
    for step, flag in zip(nest.body, differs, strict=True):
        op = step.args and ops.table_for(nest.body[step.args[0]].dtype, step.dtype).get(step.op)
        cost: float = op.cost if op else 1
        if flag and step.op == GATHER and any(differs[arg] for arg in step.args):
            cost = width * tuning.lane_by_lane_cost
        elif flag and step.op in (LOAD, GATHER):
            operand = nest.operands[step.data]
            cost = _access_cost(nest, _pattern(operand, vector, folded), fold, width, writes=False)
            if folded is None and may_be(cost - 1) and not operand.indexed:
                repacks, price = _repacking(nest, operand, cost, width)
                transposed = _transposed_cost(nest, operand, vector, width)
                ways.append((step.data, repacks, less(transposed, cost)))
                cost, fixed = where(repacks, 1, least(cost, transposed)), fixed + repacks * price
        if flag:
            per_vector += cost
        elif op:
            per_row += cost / 2  # some of it leaves the outer loops too
    terms = math.prod(n for n, serial in zip(nest.extents, nest.serial, strict=True) if serial)
    for result in nest.results:
        cost = _access_cost(
            nest, _pattern(nest.operands[result.access], vector, folded), fold, width, True
        )
        per_vector += 1 + cost / terms if result.kind is Effect.REDUCE else cost
    if nest.kind is Effect.REDUCE and nest.serial[vector]:
        finish = (
            tuning.horizontal_cost if folded is None else parts * width * tuning.lane_by_lane_cost
        )
        fixed += nest.size // terms * finish * max(len(nest.results), 1)
        fixed += 0 if folded is None else tuning.extra_pass_cost
    elif nest.chained and nest.serial[vector]:
        per_vector += 2 * lanes.bit_length()
    elif any(nest.serial) and nest.kind is not Effect.SCATTER:
        per_row /= least(terms, 8)
    rows = nest.size // (nest.extents[vector] * fold)
    vectors = _steps(nest.extents[vector], step_rows) * parts
    cost = rows * (vectors * per_vector + per_row) + fixed
    return _Candidate(nest, vector, folded, lanes, width, cost, per_vector, ways)


def _transposed_cost(nest: Nest, operand: Operand, vector: int, width: int) -> float:
    """What one vector costs when it comes through a transposition in registers."""
    size = operand.dtype.itemsize
    if size < 4 or size not in operand.strides or nest.keeps_serial_order:
        return _NEVER
    across = operand.strides.index(size)
    # Patches are cut from every loop, and cuts of a reduction leave partial results.
    if across == vector or (
        any(nest.serial) and not nest.serial[vector] and not nest.serial[across]
    ):
        return _NEVER
    lanes, rows = nest.tuning.target.vector_bytes // size, nest.extents[across]
    blocks = _steps(rows, lanes) * lanes / rows
    return (
        nest.tuning.transpose_cost * blocks * width / lanes
        + nest.tuning.extra_pass_cost * width / nest.size
        + 1
    )


def _repacking(nest: Nest, operand: Operand, cost: float, width: int) -> tuple[int, float]:
    """Whether a contiguous copy of a much reused operand pays, and what it costs."""
    count = operand.elements(nest.extents)
    overlaps = less(operand.footprint(nest.extents), count * operand.dtype.itemsize)
    is_fit = (1 - overlaps) * (1 - less(nest.size, count * nest.tuning.repack_reuse))
    if not may_be(is_fit):
        return 0, 0
    price = count / width * (cost + 2) + nest.tuning.extra_pass_cost
    return is_fit * less(price, (cost - 1) * nest.size / width), price
