"""Takes nests, in order, to the steps of a program."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from typing import NamedTuple

from weavepy.compiler.plan.caching import cache_hints
from weavepy.compiler.plan.emit import emit
from weavepy.compiler.plan.epilogue import with_epilogues
from weavepy.compiler.plan.explain import describe_pass, describe_stage
from weavepy.compiler.plan.groups import MAX_NESTS, buffers_of, find_group
from weavepy.compiler.plan.memory import LiteralPool
from weavepy.compiler.plan.nest import Nest, Product
from weavepy.compiler.plan.tiling import Tiled, duration_ns, tile, with_partials
from weavepy.compiler.plan.transposing import transpose_first
from weavepy.compiler.plan.tuning import Tuning
from weavepy.compiler.plan.vectorise import Vectorised, vectorise
from weavepy.compiler.program import Buffer, Call, Guard, Step


class Checkpoint(NamedTuple):
    """A guard whose `undo` is still nests."""

    guard: Guard
    undo: list[Nest]


def schedule(
    passes: Sequence[Nest | Product | Checkpoint], literals: LiteralPool, tuning: Tuning
) -> list[Step | Guard]:
    items: list[Vectorised | Step | Guard] = []
    for item in with_epilogues(passes):
        if isinstance(item, Checkpoint):
            items.append(item.guard._replace(undo=tuple(_each_alone(item.undo))))
        else:
            items += vectorise(item) if isinstance(item, Nest) else _product(item, literals, tuning)
    users = Counter(buffer for item in items for buffer in _buffers(item))
    steps: list[Step | Guard] = []
    for _, run in groupby(items, key=type):
        alike = list(run)
        steps += _steps([item for item in alike if isinstance(item, Vectorised)], users)
        steps += [item for item in alike if not isinstance(item, Vectorised)]
    return steps


def _product(
    product: Product, literals: LiteralPool, tuning: Tuning
) -> Iterable[Vectorised | Step]:
    # Here, so that a first call without products does not wait for their code to load.
    from weavepy.compiler.plan.products.steps import ProductPlan

    plan = ProductPlan(product, literals, tuning)
    return [stage] if (stage := plan.as_stage()) else _each_alone(plan.alone())


def _buffers(item: Vectorised | Step | Guard) -> set[Buffer]:
    if isinstance(item, Vectorised):
        return buffers_of(item.nest)
    steps, words = (item.undo, [item.flag]) if isinstance(item, Guard) else ((item,), [])
    words += [word for step in steps for call in step.calls for word in call.words]
    return {word.buffer for word in words if word.buffer}


def _steps(choices: list[Vectorised], users: Counter[Buffer]) -> Iterator[Step]:
    while choices:
        first = choices[0].nest
        is_large = first.size >= first.tuning.run_elements  # or not worth a search
        group = find_group(choices[:MAX_NESTS], users) if is_large else None
        if group is None:
            yield from _alone(choices.pop(0))
            continue
        for choice in group.before:
            yield from _alone(choice)
        stages = [with_partials(tiled) for tiled in group.tiled]
        yield from _step([tiled for tiled, _ in stages], group.whole)
        combining = [choice for _, nest in stages if nest for choice in vectorise(nest)]
        choices[:MAX_NESTS] = [*combining, *group.after]


def _each_alone(passes: Iterable[Nest | Step]) -> Iterator[Step]:
    for item in passes:
        if isinstance(item, Step):
            yield item
        else:
            yield from (step for choice in vectorise(item) for step in _alone(choice))


def _alone(choice: Vectorised) -> Iterator[Step]:
    if choice.product:
        yield from _each_alone(choice.product.alone())
        return
    tiled, combining = tile(choice)
    yield from _step([tiled], [choice.nest])
    yield from _each_alone([combining] if combining else [])


def _step(stages: list[Tiled], whole: list[Nest]) -> Iterator[Step]:
    """The step in which each tile runs all the stages, after what its products need packed."""
    calls, texts, grid = list[Call](), [], stages[0].block.grid
    for tiled, hints in zip(stages, cache_hints(stages), strict=True):
        nest, block = tiled.choice.nest, tiled.block
        if product := tiled.choice.product:
            packs, own, text = product.in_rows(nest, [cut.size for cut in block.cuts])
            yield from _each_alone(replace(pack, lines=nest.lines) for pack in packs)
        else:
            (own, rest), text = transpose_first(tiled), describe_stage(tiled)
            if rest:
                trips = [block.trips([loop]) for loop in range(len(nest.extents))]
                own.append(emit(rest, trips, list(map(block.address, rest.nest.operands)), hints))
        calls += own
        texts.append(text)
    yield Step(
        grid,
        calls,
        sum(duration_ns(tiled.choice) for tiled in stages) / math.prod(grid),
        describe_pass(stages, texts),
        tuple(
            tiled.choice.nest.stage(tiled.block.cuts, nest)
            for tiled, nest in zip(stages, whole, strict=True)
        ),
        frozenset().union(*(tiled.choice.nest.lines for tiled in stages)),
    )
