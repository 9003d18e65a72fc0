"""Orders a nest's loops by its memory layout and picks the one that runs across SIMD lanes."""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby
from typing import NamedTuple

from weavepy.compiler import dtypes, ops
from weavepy.compiler.graph.strides import sorted_axes
from weavepy.compiler.kernels.body import GATHER, INDEX, LOAD
from weavepy.compiler.kernels.spec import Effect, Lanes
from weavepy.compiler.plan.blocks import whole
from weavepy.compiler.plan.nest import Nest, Operand, RowProduct, as_operand, temporary, transfer

MAX_PATTERN_STRIDE = 16  # strides up to here, in elements, are compiled into shuffles
MAX_FOLD = 16
MAX_FOLDED_COST = 160  # a folded body is repeated for each part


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


def vectorise(nest: Nest) -> list[Vectorised]:
    """The nest, with any helpers that run before or after it."""
    nest = nest.with_loops(_merged_loops(nest))
    if nest.kind in (Effect.REDUCE, Effect.SCAN) and not any(nest.serial):
        results = tuple(result._replace(kind=Effect.STORE) for result in nest.results)
        nest = replace(nest, results=results, kind=Effect.STORE)
    if _wants_rows_first(nest):
        return [part for stage in _rows_first(nest) for part in vectorise(stage)]
    if widened := _widened(nest):
        return [part for stage in widened for part in vectorise(stage)]
    return _repack(_best(nest))


def along_last_loop(nest: Nest) -> Vectorised:
    """For a nest whose loops are settled, and which can have no helpers."""
    return _estimate(nest, len(nest.extents) - 1, None)._replace(repacked=(), transposed=())


def memory_order(nest: Nest) -> list[int]:
    """Loops from the largest stride to the smallest. Large operands outvote small ones."""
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
    if _to_widen(merged):
        return memory_order(nest)
    best = _best(merged)
    inner = [best.vector] if best.folded is None else [best.vector, best.folded]
    order = [*(run for run in range(len(runs)) if run not in inner), *inner]
    return [loop for run in order for loop in runs[run]]


def _merged_loops(nest: Nest) -> list[list[int]]:
    block, alike = whole(nest.extents), groupby(memory_order(nest), nest.serial.__getitem__)
    return [run for _, loops in alike for run in block.runs(loops, *nest.operands)] or [[]]


def _wants_rows_first(nest: Nest) -> bool:
    if nest.kind is not Effect.REDUCE or not nest.serial[-1] or all(nest.serial):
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
    if inner < 2 or nest.extents[inner] > tuning.short_run_elements or nest.keeps_serial_order:
        return {}
    if nest.serial[inner] != nest.serial[inner - 1]:
        return {}
    for number, operand in enumerate(nest.operands):
        if operand.strides[inner - 1] == operand.strides[inner] * nest.extents[inner]:
            continue
        found[number] = [*(n for n in range(inner - 1) if operand.strides[n]), inner - 1, inner]
        count = math.prod(nest.extents[loop] for loop in found[number])
        is_small = count * tuning.widen_reuse <= nest.size and 4 * count <= tuning.patch_bytes
        if not is_small or operand.indexed or operand not in nest.read():
            return {}
    return found


def _widened(nest: Nest) -> list[Nest] | None:
    """Those copies, and then the nest that reads them. None if they do not pay."""
    inner, copies, changed = len(nest.extents) - 1, [], {}
    for number, loops in _to_widen(nest).items():
        copy, changed[number] = _copy(nest, nest.operands[number], loops)
        copies.append(copy)
    if not copies:
        return None
    wide = nest.with_operands(changed)
    wide = wide.with_loops([*([loop] for loop in range(inner - 1)), [inner - 1, inner]])
    cost = _best(wide).cost + sum(_best(copy).cost + nest.tuning.extra_pass_cost for copy in copies)
    return [*copies, wide] if cost < _best(nest).cost else None


def _copy(nest: Nest, operand: Operand, loops: list[int]) -> tuple[Nest, Operand]:
    """A nest that lays `operand` out densely over `loops`, and the copy as `nest` sees it."""
    target = as_operand(temporary(nest.extents, loops, operand.dtype))
    copy = transfer(nest.tuning, nest.extents, [False] * len(nest.extents), [("", operand, target)])
    return copy.with_loops([[loop] for loop in loops]), target


def _repack(choice: Vectorised) -> list[Vectorised]:
    nest, copies, changed = choice.nest, [], {}
    for number in choice.repacked:
        loops = [loop for loop, stride in enumerate(nest.operands[number].strides) if stride]
        loops.sort(key=lambda loop: loop == choice.vector)
        copy, changed[number] = _copy(nest, nest.operands[number], loops)
        copies += vectorise(copy)
    return [*copies, choice._replace(nest=nest.with_operands(changed))]


def _best(nest: Nest) -> Vectorised:
    return min(_candidates(nest), key=lambda choice: choice.cost)


def _candidates(nest: Nest) -> Iterator[Vectorised]:
    """The innermost loop comes first, and so wins ties."""
    loops = range(len(nest.extents))
    for vector in reversed(loops):
        if not (nest.keeps_serial_order and nest.serial[vector] and any(nest.serial[vector + 1 :])):
            yield _estimate(nest, vector, None)
            # Scalar code can beat gathers, along a loop that suits some other operand's memory.
            patterns = {_pattern(each, vector, None) for each in nest.operands if each.buffer}
            if nest.kind is Effect.STORE and None in patterns and patterns - {None, (0, 0)}:
                yield _estimate(nest, vector, None, one_lane=True)
    if len(loops) < 2 or nest.extents[-1] > MAX_FOLD or nest.keeps_serial_order:
        return
    if nest.serial[-2] or not nest.serial[-1]:
        choice = _estimate(nest, loops[-2], loops[-1])
        parts = Lanes(choice.width, 1, True, choice.fold).parts
        if parts * choice.vector_cost <= MAX_FOLDED_COST:
            yield choice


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
    varies: list[bool] = []
    for step in nest.body:
        moves = step.op in (LOAD, INDEX, GATHER) and (
            _pattern(nest.operands[step.data], vector, folded) != (0, 0)
        )
        varies.append(moves or any(varies[arg] for arg in step.args))
    return varies


def _width(nest: Nest, vector: int, folded: int | None, varies: list[bool]) -> int:
    if nest.keeps_serial_order and nest.serial[vector]:
        return 1
    if any(varies[index] for result in nest.results for index in result.indices):
        return 1
    held = [step.dtype for step, flag in zip(nest.body, varies, strict=True) if flag]
    held += [nest.body[result.value].dtype for result in nest.results]
    widest = max((dtypes.row(dtype).computed_in.itemsize for dtype in held), default=4)
    width = nest.tuning.target.vector_bytes // widest
    if folded is None:
        width = min(width, 1 << (nest.extents[vector] - 1).bit_length())
    return width


def _access_cost(
    nest: Nest, pattern: tuple[int, int] | None, fold: int, width: int, writes: bool
) -> float:
    if width == 1 or pattern in ((0, 0), (fold, int(fold > 1))):
        return 1
    if pattern is None or (writes and not nest.tuning.target.has_cheap_masks):
        return width * nest.tuning.lane_by_lane_cost * (1.5 if writes else 1)
    windows = math.ceil(max(abs(pattern[0]) / fold, abs(pattern[1]), 1))
    return min(windows, width) * (4 if writes else 2)


def _estimate(nest: Nest, vector: int, folded: int | None, one_lane: bool = False) -> Vectorised:
    varies = _varying(nest, vector, folded)
    width = 1 if one_lane else _width(nest, vector, folded, varies)
    fold = 1 if folded is None else nest.extents[folded]
    per_vector, per_row, fixed = 1.0, float(nest.tuning.row_cost), 0.0
    repacked, transposed = [], []
    for step, flag in zip(nest.body, varies, strict=True):
        cost: float = ops.OPS[step.op].cost if step.op in ops.OPS else 1
        if flag and step.op == GATHER and any(varies[arg] for arg in step.args):
            cost = width * nest.tuning.lane_by_lane_cost
        elif flag and step.op in (LOAD, GATHER):
            operand = nest.operands[step.data]
            cost = _access_cost(nest, _pattern(operand, vector, folded), fold, width, writes=False)
            if folded is None and (price := _repack_price(nest, operand, cost, width)):
                repacked.append(step.data)
                cost, fixed = 1, fixed + price
            elif (
                folded is None and (price := _transposed_cost(nest, operand, vector, width)) < cost
            ):
                transposed.append((step.data, operand.strides.index(operand.dtype.itemsize)))
                cost = price
        if flag:
            per_vector += cost
        elif step.op in ops.OPS:
            per_row += cost / 2  # some of it leaves the outer loops too
    terms = math.prod(n for n, serial in zip(nest.extents, nest.serial, strict=True) if serial)
    for result in nest.results:
        cost = _access_cost(
            nest, _pattern(nest.operands[result.access], vector, folded), fold, width, True
        )
        per_vector += 1 + cost / terms if result.kind is Effect.REDUCE else cost
    lanes = Lanes(width, 1, True, fold)
    if nest.kind is Effect.REDUCE and nest.serial[vector]:
        finish = (
            nest.tuning.horizontal_cost
            if folded is None
            else lanes.parts * width * nest.tuning.lane_by_lane_cost
        )
        fixed += nest.size / terms * finish * max(len(nest.results), 1)
        fixed += 0 if folded is None else nest.tuning.extra_pass_cost
    elif any(nest.serial) and nest.kind is not Effect.SCATTER:
        per_row /= min(terms, 8)
    rows = nest.size / (nest.extents[vector] * fold)
    vectors = math.ceil(nest.extents[vector] / lanes.rows) * lanes.parts
    cost = rows * (vectors * per_vector + per_row) + fixed
    return Vectorised(
        nest, vector, folded, width, cost, per_vector, tuple(repacked), tuple(transposed)
    )


def _transposed_cost(nest: Nest, operand: Operand, vector: int, width: int) -> float:
    """What one vector costs when it comes through a transposition in registers."""
    size = operand.dtype.itemsize
    if size < 4 or size not in operand.strides or operand.indexed or nest.keeps_serial_order:
        return math.inf
    across = operand.strides.index(size)
    # Patches are cut from every loop, and cuts of a reduction leave partial results.
    if across == vector or (
        any(nest.serial) and not nest.serial[vector] and not nest.serial[across]
    ):
        return math.inf
    lanes, rows = nest.tuning.target.vector_bytes // size, nest.extents[across]
    blocks = math.ceil(rows / lanes) * lanes / rows
    return (
        nest.tuning.transpose_cost * blocks * width / lanes
        + nest.tuning.extra_pass_cost * width / nest.size
        + 1
    )


def _repack_price(nest: Nest, operand: Operand, cost: float, width: int) -> float:
    """What a contiguous copy of a much reused operand costs, or 0 if it does not pay."""
    if cost <= 1 or operand.indexed:
        return 0
    count = operand.elements(nest.extents)
    overlaps = operand.footprint(nest.extents) < count * operand.dtype.itemsize
    if overlaps or count * nest.tuning.repack_reuse > nest.size:
        return 0
    price = count / width * (cost + 2) + nest.tuning.extra_pass_cost
    return price if price < (cost - 1) * nest.size / width else 0
