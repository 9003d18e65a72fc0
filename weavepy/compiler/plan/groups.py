"""Runs consecutive nests a few rows at a time, so that each finds the last one's data in cache.

Softmax is three nests over the same rows. As a group it reads memory once, and what the nests pass
to one another shrinks from a full temporary to a tile's worth of each thread's scratch. A nest that
reduces over the rows, such as a weight's gradient, can join too: it leaves a partial for each tile.

Only such a nest's sums depend on the group. Where there is none, this call's sizes choose the group
for a whole plan, and only what makes it valid is guarded.
"""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import NamedTuple

from weavepy.compiler.kernels.spec import Effect
from weavepy.compiler.plan.blocks import Cut, round_up, whole
from weavepy.compiler.plan.nest import Nest, Operand
from weavepy.compiler.plan.tiling import (
    STEP_ELEMENTS,
    Tiled,
    cuts_its_sums,
    duration_ns,
    wanted_tiles,
)
from weavepy.compiler.plan.vectorise import Vectorised
from weavepy.compiler.program import Buffer, Storage
from weavepy.compiler.symbolic import all_equal, exact, least, may_be, most, unguarded

MAX_NESTS = 64
MAX_POSTPONED = 8  # nests that a group may overtake
MINOR_SHARE = 0.1  # a nest with less of the group's time than this may run on part-filled vectors
TINY_SHARE = 0.01  # and one with less than this may move ahead of the group


class _Member(NamedTuple):
    """A nest in which one row is `per_row` steps of `loop`."""

    choice: Vectorised
    loop: int
    per_row: int

    def row_stride(self, operand: Operand) -> int:
        return operand.strides[self.loop] * self.per_row

    @property
    def partial_bytes(self) -> int:
        nest = self.choice.nest
        totals = [nest.operands[r.access] for r in nest.results if r.kind is Effect.REDUCE]
        return sum(total.footprint(nest.extents) for total in totals) * nest.serial[self.loop]


class _Touch(NamedTuple):
    """The bytes of row 0 that an operand touches, in each period of rows * stride bytes."""

    stride: int
    low: int
    high: int


class Group(NamedTuple):
    before: list[Vectorised]  # small independent nests from among its own, which run first
    tiled: list[Tiled]
    whole: list[Nest]  # the same nests, before their temporaries shrank to scratch
    after: list[Vectorised]  # the rest of the offered nests, in order


class _Aside:
    """The memory that some nests use, to tell whether another may run on either side of them."""

    def __init__(self) -> None:
        self.used: set[Buffer] = set()
        self.written: set[Buffer | None] = set()

    def add(self, nest: Nest) -> None:
        self.used |= buffers_of(nest)
        self.written |= {operand.buffer for operand in nest.written()}

    def commutes_with(self, nest: Nest) -> bool:
        return self.written.isdisjoint(buffers_of(nest)) and not any(
            operand.buffer in self.used for operand in nest.written()
        )


class _Found(NamedTuple):
    members: dict[int, _Member]  # by position among the offered nests
    before: list[int]
    rows: int
    sizes: list[int]  # the rows in each cut of the grid


def find_group(
    choices: Sequence[Vectorised], users: Counter[Buffer], is_strict: bool
) -> Group | None:
    """The best group that starts at the first nest. `users` counts the passes using each buffer."""
    with unguarded(not is_strict):
        first = choices[0].nest
        if len(choices) < 2 or first.size <= first.tuning.run_elements:  # not worth a search
            return None
        found = [
            _grow(choices, rows, users, may_reduce_rows, is_strict)
            for may_reduce_rows in sorted(
                {False, *(_reduces_rows(x.nest, is_strict) for x in choices[1:])}
            )
            for rows in _row_counts(choices)
        ]
    best = max(filter(None, found), key=lambda x: len(x.members) + len(x.before), default=None)
    if best is None:
        return None
    members, before, rows, sizes = best
    touches: dict[Buffer, list[_Touch | None]] = {}
    grouped = _Aside()
    for choice, loop, _ in members.values():
        joined = _join(choice, [loop], rows, touches, grouped.written, is_strict)
        assert joined
        grouped.add(choice.nest)
    return Group(
        [choices[at] for at in before],
        _in_tiles(list(members.values()), rows, sizes, users),
        [member.choice.nest for member in members.values()],
        [choice for at, choice in enumerate(choices) if at not in (*members, *before)],
    )


def _row_counts(choices: Sequence[Vectorised]) -> list[int]:
    """The extents that rows could have, those of outer loops first."""
    counts: list[int] = []
    for choice in choices[:4]:
        for n, serial in zip(choice.nest.extents, choice.nest.serial, strict=True):
            if not serial and all(may_be(n - other) for other in counts):
                counts.append(n)
    return counts


def buffers_of(nest: Nest) -> set[Buffer]:
    return {operand.buffer for operand in nest.operands if operand.buffer}


def _grow(
    choices: Sequence[Vectorised],
    rows: int,
    users: Counter[Buffer],
    may_reduce_rows: bool,
    is_strict: bool,
) -> _Found | None:
    if rows < 2:
        return None
    members: dict[int, _Member] = {}
    before: list[int] = []
    touches: dict[Buffer, list[_Touch | None]] = {}
    grouped, postponed = _Aside(), _Aside()
    for at, choice in enumerate(choices):
        nest, member = choice.nest, None
        is_free = postponed.commutes_with(nest)
        shared = grouped.used & buffers_of(nest)
        is_related = any(buffer.storage is not Storage.LITERAL for buffer in shared)
        if is_free and (
            not at or is_related or _clears_for(choices[at : at + MAX_POSTPONED], grouped)
        ):
            loops = _row_loops(
                choice, may_reduce_rows and at > 0 and _reduces_rows(nest, is_strict)
            )
            member = _join(choice, loops, rows, touches, grouped.written, is_strict)
        if member:
            members[at] = member
            grouped.add(nest)
        elif not members or at - len(members) - len(before) == MAX_POSTPONED:
            break
        elif is_free and grouped.commutes_with(nest) and _is_small(choice, members.values()):
            before.append(at)
        else:
            postponed.add(nest)
    # A nest that needs long tiles can spoil a group that is good without it.
    while len(members) > 1:
        if sizes := _cuts(list(members.values()), rows, users):
            return _Found(members, [at for at in before if at < max(members)], rows, sizes)
        members.popitem()
    return None


def _clears_for(choices: Sequence[Vectorised], grouped: _Aside) -> bool:
    """Whether the first nest fills an array, into which a later one puts what the group made."""
    fill, *later = (choice.nest for choice in choices)
    return all(x.buffer and x.buffer.storage is Storage.LITERAL for x in fill.read()) and any(
        any(x.buffer is y.buffer for x in fill.written() for y in nest.written())
        and any(x.buffer in grouped.written for x in nest.read())
        for nest in later
    )


def _reduces_rows(nest: Nest, is_strict: bool) -> bool:
    return nest.kind is Effect.REDUCE and nest.serial[0] and (is_strict or not nest.is_ordered)


def _is_small(choice: Vectorised, members: Iterable[_Member]) -> bool:
    group_ns = sum(duration_ns(member.choice) for member in members)
    return bool(duration_ns(choice) < most(choice.nest.tuning.min_tile_ns, TINY_SHARE * group_ns))


def _row_loops(choice: Vectorised, reduces_rows: bool) -> list[int]:
    if choice.leaves_lanes or choice.nest.chained:
        return []
    if choice.product:
        return [0]
    loops = [n for n, serial in enumerate(choice.nest.serial) if not serial and n != choice.folded]
    return [*loops, 0] if reduces_rows else loops


def _join(
    choice: Vectorised,
    loops: list[int],
    rows: int,
    touches: dict[Buffer, list[_Touch | None]],
    written: set[Buffer | None],
    is_strict: bool,
) -> _Member | None:
    """Adds a nest's touches if one of these loops keeps every row's data to that row."""
    nest = choice.nest
    shared = written | {operand.buffer for operand in nest.written()}
    met = [x for x in nest.operands if x.buffer in shared and x.buffer in touches]
    for loop in loops:
        # First, since a loop that does not suit the data may still be a multiple of the rows.
        periods = (
            (touches[x.buffer][0], x.strides[loop] * nest.extents[loop]) for x in met if x.buffer
        )
        if not all(touch and touch.stride * rows == period for touch, period in periods):
            continue
        if nest.extents[loop] != rows if choice.product else nest.extents[loop] % rows:
            continue
        member = _Member(choice, loop, nest.extents[loop] // rows)
        added = {buffer: list(touches.get(buffer, ())) for buffer in buffers_of(nest)}
        for operand in nest.operands:
            if operand.buffer:
                added[operand.buffer].append(_touch(member, operand, rows))
        if all(
            buffer not in shared or buffer not in touches or _stay_in_row(found)
            for buffer, found in added.items()
        ):
            is_whole = nest.is_ordered and not choice.product and not nest.serial[loop]
            if is_whole and not is_strict and cuts_its_sums(choice):
                return None  # Its sums would not be those that it has alone.
            touches.update(added)
            return member
    return None


def _touch(member: _Member, operand: Operand, rows: int) -> _Touch | None:
    stride, nest = member.row_stride(operand), member.choice.nest
    if stride <= 0:
        return None
    period = stride * rows
    extents = [
        1 if step % period == 0 else n
        for n, step in zip(nest.extents, operand.strides, strict=True)
    ]
    extents[member.loop] = member.per_row
    low, high = operand._replace(offset=operand.offset % period).span(extents)
    return _Touch(stride, low, high)


def _stay_in_row(touches: list[_Touch | None]) -> bool:
    known = [touch for touch in touches if touch]
    if len(known) < len(touches):
        return False
    strides, lows, highs = zip(*known, strict=True)
    if not all_equal(pairwise(strides)):
        return False
    return bool(most(*highs) - least(*lows) <= strides[0])


def _tile_rows(members: list[_Member], rows: int) -> int | None:
    """Rows per tile, or None if no size is both cache-sized and efficient."""
    times = [duration_ns(member.choice) for member in members]
    tuning = members[0].choice.nest.tuning
    wanted = wanted_tiles(sum(times), tuning)
    if wanted < 2:
        return None
    bytes_by_buffer: dict[Buffer | None, int] = {}
    floor = multiple = 1
    for member, time in zip(members, times, strict=True):
        choice, extents = member.choice, member.choice.nest.extents
        is_major = time > MINOR_SHARE * sum(times)
        if is_major and member.loop == choice.vector and member.per_row < STEP_ELEMENTS:
            multiple = STEP_ELEMENTS
        for operand in choice.nest.operands:
            if stride := abs(member.row_stride(operand)):
                size = most(operand.footprint(extents), bytes_by_buffer.get(operand.buffer, 0))
                bytes_by_buffer[operand.buffer] = size
                is_ours = operand.buffer and operand.buffer.storage is Storage.TEMPORARY
                if is_major and not is_ours and most(*map(abs, operand.strides)) > stride:
                    floor = most(floor, tuning.min_run_bytes // stride)
    row_bytes = most(sum(bytes_by_buffer.values()) / rows, 1)
    partials = sum(member.partial_bytes for member in members)
    floor = most(floor, math.floor(tuning.partial_ratio * partials / row_bytes))
    products = [member.choice.product for member in members if member.choice.product]
    # The more rows a product has, the less often it reads its other factor.
    tile_bytes = tuning.l2_bytes // 2 if products else tuning.tile_bytes
    share = most(-(-rows // wanted), tuning.product_rows if products else 1)
    size = round_up(most(least(share, math.floor(tile_bytes / row_bytes)), floor), multiple)
    size = exact(size) if products else size
    while (fitted := min([size, *(product.rows_near(size) for product in products)])) < size:
        size = fitted
    if size * row_bytes > tuning.max_tile_bytes or -(-rows // size) < least(
        wanted, tuning.enough_tiles
    ):
        return None
    return size


def _cuts(members: list[_Member], rows: int, users: Counter[Buffer]) -> list[int] | None:
    """None unless what stays out of memory makes up for what products lose in these tiles."""
    if (size := _tile_rows(members, rows)) is None:
        return None
    products = [member.choice.product for member in members if member.choice.product]
    if not products:
        return [size]
    # A batch of products counts its tiles on several axes, and so all the stages do.
    runs = {run for product in products for run in product.row_runs if size < run < rows}
    sizes = [*sorted(runs, reverse=True), size]
    if any(longer % shorter for longer, shorter in pairwise(sizes)):
        return None
    scratch = _scratch(members, rows, size, users)
    spared_ns = sum(2 * x.nbytes for x in scratch) / members[0].choice.nest.tuning.far_bytes_per_ns
    return sizes if sum(product.extra_ns(size) for product in products) < spared_ns else None


def _in_tiles(
    members: list[_Member], rows: int, sizes: list[int], users: Counter[Buffer]
) -> list[Tiled]:
    size, tiled = sizes[-1], []
    scratch = _scratch(members, rows, size, users)
    for member in members:
        nest = member.choice.nest
        moved = {
            number: _in_scratch(member, operand, scratch[operand.buffer], rows, size)
            for number, operand in enumerate(nest.operands)
            if operand.buffer in scratch
        }
        cuts = tuple(Cut(member.loop, each * member.per_row) for each in sizes)
        block = whole(nest.extents).resized(dict(cuts))._replace(cuts=cuts)
        tiled.append(Tiled(member.choice._replace(nest=nest.with_operands(moved)), block))
    return tiled


def _scratch(
    members: list[_Member], rows: int, size: int, users: Counter[Buffer]
) -> dict[Buffer, Buffer]:
    """The temporaries that can shrink to a tile's worth, and what each becomes."""
    inside = Counter(buffer for member in members for buffer in buffers_of(member.choice.nest))
    touches: dict[Buffer, list[_Touch | None]] = {
        buffer: []
        for buffer, count in inside.items()
        if buffer.storage is Storage.TEMPORARY and count == users[buffer]
    }
    for member in members:
        for operand in member.choice.nest.operands:
            if operand.buffer in touches:
                touches[operand.buffer].append(_touch(member, operand, rows))
    return {
        buffer: Buffer(Storage.SCRATCH, buffer.nbytes // rows * size)
        for buffer, found in touches.items()
        if all(t and t.low >= 0 and t.high <= t.stride for t in found)
        and all(t and buffer.nbytes % (t.stride * rows) == 0 for t in found)
    }


def _in_scratch(member: _Member, operand: Operand, buffer: Buffer, rows: int, size: int) -> Operand:
    """The same layout with `size` rows in each period instead of `rows`."""
    stride = member.row_stride(operand)
    period = stride * rows
    strides = tuple(s // rows * size if s % period == 0 else s for s in operand.strides)
    offset = operand.offset // period * stride * size + operand.offset % period
    return operand._replace(buffer=buffer, offset=offset, strides=strides)
