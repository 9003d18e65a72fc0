"""Takes nests, in order, to the steps of a program."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby

from weavepy.compiler.plan.caching import cache_hints
from weavepy.compiler.plan.emit import emit
from weavepy.compiler.plan.explain import describe_pass
from weavepy.compiler.plan.groups import MAX_NESTS, buffers_of, find_group
from weavepy.compiler.plan.nest import Nest
from weavepy.compiler.plan.tiling import Tiled, duration_ns, tile, with_partials
from weavepy.compiler.plan.transposing import transpose_first
from weavepy.compiler.plan.vectorise import Vectorised, vectorise
from weavepy.compiler.program import Buffer, Call, Guard, Step

# Nests this small are not worth a search for a group.
MIN_GROUP_ELEMENTS = 1024


def schedule(passes: Sequence[Nest | Step | Guard]) -> list[Step | Guard]:
    items: list[Vectorised | Step | Guard] = []
    for item in passes:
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
    words = [item.flag] if isinstance(item, Guard) else [w for c in item.calls for w in c.words]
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
        yield _step([tiled for tiled, _ in stages])
        combining = [choice for _, nest in stages if nest for choice in vectorise(nest)]
        choices[:MAX_NESTS] = [*combining, *group.after]


def _alone(choice: Vectorised) -> Iterator[Step]:
    tiled, combining = tile(choice)
    yield _step([tiled])
    for later in vectorise(combining) if combining else []:
        yield from _alone(later)


def _step(nests: list[Tiled]) -> Step:
    grid = nests[0].grid
    tile_ns = sum(duration_ns(tiled.choice) for tiled in nests) / math.prod(grid)
    calls: list[Call] = []
    for tiled, hints in zip(nests, cache_hints(nests), strict=True):
        copies, rest = transpose_first(tiled)
        calls += [*copies, emit(rest, hints)] if rest else copies
    return Step(grid, calls, tile_ns, describe_pass(nests))
