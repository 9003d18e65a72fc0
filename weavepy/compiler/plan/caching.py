"""Prefetches and streaming stores for passes that outgrow the caches. They change no result."""

from collections.abc import Sequence
from typing import NamedTuple

from weavepy.compiler.kernels.spec import BLOCK_TERMS, Effect
from weavepy.compiler.plan.nest import Operand, traffic
from weavepy.compiler.plan.tiling import Tiled
from weavepy.compiler.program import Buffer, Storage
from weavepy.compiler.symbolic import hint, unguarded
from weavepy.compiler.tuning import Tuning

MAIN_STAGE_SHARE = 0.9


class Hints(NamedTuple):
    ahead: dict[int, int]  # by operand, how many bytes ahead to prefetch
    streamed: int | None


def cache_hints(nests: Sequence[Tiled]) -> list[Hints]:
    """For the nests of one pass."""
    tuning = nests[0].choice.nest.tuning
    target = tuning.target
    moved = sum(traffic([tiled.choice.nest for tiled in nests]))
    # The hardware keeps up with one stream from the last cache, but it idles between stages.
    costs = [hint(tiled.choice.cost) for tiled in nests]
    in_stages = max(costs) < MAIN_STAGE_SHARE * sum(costs)
    prefetches = moved > (2 * target.l2_bytes if in_stages else target.l3_bytes)
    ahead: list[dict[int, int]] = [{} for _ in nests]
    served: set[Buffer | None] = set()
    # The nest with the most arithmetic has the most time in which to wait for memory.
    for position in sorted(range(len(nests)), key=lambda n: -costs[n]):
        tiled = nests[position]
        with unguarded():
            leading = _leading_reads(tiled) if prefetches and not tiled.choice.product else {}
            for number, operand in leading.items():
                if operand.buffer not in served:
                    ahead[position][number] = _distance(tiled, operand, in_stages)
        served |= {operand.buffer for operand in leading.values()}
    streams = moved >= target.l3_bytes and target.name != "generic"
    read = {operand.buffer for tiled in nests for operand in tiled.choice.nest.read()}
    with unguarded():
        return [
            Hints(distances, _streamable(tiled, read) if streams else None)
            for tiled, distances in zip(nests, ahead, strict=True)
        ]


def _leading_reads(tiled: Tiled) -> dict[int, Operand]:
    choice, nest = tiled.choice, tiled.choice.nest
    reads, tuning = nest.read(), nest.tuning
    return {
        nest.operands.index(operand): operand
        for operand in reads
        if operand.buffer
        and operand.buffer.storage is not Storage.SCRATCH
        and not operand.indexed
        and nest.operands.index(operand) not in dict(choice.transposed)
        and (choice.pattern(operand) or (0, 0))[0] > 0
        and operand.footprint(nest.extents) > tuning.target.l2_bytes // 2
        and not any(_follows(operand, other, tuning) for other in reads)
    }


def _follows(operand: Operand, other: Operand, tuning: Tuning) -> bool:
    """Whether it finds its data still cached from another read of the same array."""
    alike = other.buffer is operand.buffer and other.strides == operand.strides
    return alike and 0 < other.offset - operand.offset <= tuning.target.l2_bytes // 4


def _distance(tiled: Tiled, operand: Operand, in_stages: bool) -> int:
    choice, tuning = tiled.choice, tiled.choice.nest.tuning
    if in_stages:
        cut = tiled.block.cuts[-1]
        return operand.strides[cut.loop] * cut.size  # the next tile
    rows = [
        stride for stride, flag in zip(operand.strides, choice.nest.serial, strict=True) if flag
    ]
    if choice.along or not rows:
        return tuning.ahead_bytes
    if 0 < rows[-1] < tuning.stream_bytes:
        return max(BLOCK_TERMS * rows[-1], tuning.ahead_bytes)  # the next block of rows
    return tuning.ahead_bytes // 4  # Several rows are in flight at once.


def _streamable(tiled: Tiled, read: set[Buffer | None]) -> int | None:
    """Arguments are left out: they may not be aligned even to their elements."""
    choice, nest, tuning = tiled.choice, tiled.choice.nest, tiled.choice.nest.tuning
    if nest.kind is not Effect.STORE or choice.folded is not None or choice.width == 1:
        return None
    for result, operand in zip(nest.results, nest.written(), strict=True):
        if (
            operand.buffer
            and operand.buffer.storage in (Storage.OUTPUT, Storage.TEMPORARY)
            and operand.buffer not in read
            and choice.pattern(operand) == (1, 0)
            and tiled.block.sizes[choice.vector] * operand.dtype.itemsize >= tuning.stream_bytes
            and operand.footprint(nest.extents) >= tuning.target.l3_bytes // 4
        ):
            return result.access
    return None
