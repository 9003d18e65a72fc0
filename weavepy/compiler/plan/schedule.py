"""Takes nests, in order, to the steps of a program."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

from weavepy.compiler.plan.caching import cache_hints
from weavepy.compiler.plan.emit import emit
from weavepy.compiler.plan.explain import describe_pass
from weavepy.compiler.plan.groups import MAX_NESTS, buffers_of, find_group
from weavepy.compiler.plan.nest import Nest
from weavepy.compiler.plan.tiling import Tiled, duration_ns, tile, with_partials
from weavepy.compiler.plan.transposing import transpose_first
from weavepy.compiler.plan.vectorise import Vectorised, vectorise
from weavepy.compiler.program import Access, Buffer, Call, Guard, Stage, Step, Storage

# Nests this small are not worth a search for a group.
MIN_GROUP_ELEMENTS = 1024


class Checkpoint(NamedTuple):
    """A guard whose `undo` is still nests."""

    guard: Guard
    undo: list[Nest]


def schedule(passes: Sequence[Nest | Step | Checkpoint]) -> list[Step | Guard]:
    items: list[Vectorised | Step | Guard] = []
    for item in passes:
        if isinstance(item, Checkpoint):
            undo = (step for nest in item.undo for part in vectorise(nest) for step in _alone(part))
            items.append(item.guard._replace(undo=tuple(undo)))
        else:
            items += vectorise(item) if isinstance(item, Nest) else [item]
    users = Counter(buffer for item in items for buffer in _buffers(item))
    steps: list[Step | Guard] = []
    for _, run in groupby(items, key=type):
        alike = list(run)
        steps += _steps([item for item in alike if isinstance(item, Vectorised)], users)
        steps += [item for item in alike if not isinstance(item, Vectorised)]
    return steps


def _buffers(item: Vectorised | Step | Guard) -> set[Buffer]:
    if isinstance(item, Vectorised):
        return buffers_of(item.nest)
    steps, words = (item.undo, [item.flag]) if isinstance(item, Guard) else ((item,), [])
    words += [word for step in steps for call in step.calls for word in call.words]
    return {word.buffer for word in words if word.buffer}


def _steps(choices: list[Vectorised], users: Counter[Buffer]) -> Iterator[Step]:
    while choices:
        is_large = choices[0].nest.size >= MIN_GROUP_ELEMENTS
        group = find_group(choices[:MAX_NESTS], users) if is_large else None
        if group is None:
            yield from _alone(choices.pop(0))
            continue
        for choice in group.before:
            yield from _alone(choice)
        stages = [with_partials(tiled) for tiled in group.tiled]
        yield _step([tiled for tiled, _ in stages], group.whole)
        combining = [choice for _, nest in stages if nest for choice in vectorise(nest)]
        choices[:MAX_NESTS] = [*combining, *group.after]


def _alone(choice: Vectorised) -> Iterator[Step]:
    tiled, combining = tile(choice)
    yield _step([tiled], [choice.nest])
    for later in vectorise(combining) if combining else []:
        yield from _alone(later)


def _step(nests: list[Tiled], whole: list[Nest]) -> Step:
    grid = nests[0].grid
    tile_ns = sum(duration_ns(tiled.choice) for tiled in nests) / math.prod(grid)
    calls: list[Call] = []
    for tiled, hints in zip(nests, cache_hints(nests), strict=True):
        copies, rest = transpose_first(tiled)
        calls += [*copies, emit(rest, hints)] if rest else copies
    return Step(grid, calls, tile_ns, describe_pass(nests), tuple(map(_stage, nests, whole)))


def _stage(tiled: Tiled, whole: Nest) -> Stage:
    nest = tiled.choice.nest
    written = {result.access for result in nest.results}
    accesses = []
    for number, operand in enumerate(nest.operands):
        if operand.buffer is not None:
            in_scratch = operand.buffer.storage is Storage.SCRATCH
            region = (whole.operands[number] if in_scratch else operand).region(nest.extents)
            accesses.append(Access(region, len(nest.extents), number in written, in_scratch))
    return Stage(tuple(accesses), tiled.cuts)
