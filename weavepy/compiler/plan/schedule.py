"""Takes nests, in order, to the steps of a program."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby
from typing import Any, NamedTuple, cast

from weavepy.compiler.plan.caching import cache_hints
from weavepy.compiler.plan.dealing import deal, is_worth_dealing
from weavepy.compiler.plan.emit import emit_tile
from weavepy.compiler.plan.epilogue import with_epilogues
from weavepy.compiler.plan.explain import describe_pass, describe_stage
from weavepy.compiler.plan.groups import MAX_NESTS, buffers_of, find_group
from weavepy.compiler.plan.memory import LiteralPool
from weavepy.compiler.plan.nest import Nest, Product
from weavepy.compiler.plan.repeats import Pattern
from weavepy.compiler.plan.tiling import Tiled, duration_ns, tile, with_partials
from weavepy.compiler.plan.transposing import transpose_first
from weavepy.compiler.plan.vectorise import Vectorised, memory_order, vectorise
from weavepy.compiler.program import Buffer, Call, Guard, Step, Storage
from weavepy.compiler.symbolic import exact, most, substituted
from weavepy.compiler.tuning import Tuning

Section = list[Nest | Product]


class Checkpoint(NamedTuple):
    """A guard whose `undo` is still nests."""

    guard: Guard
    undo: list[Nest]


def schedule(
    passes: Sequence[Nest | Product | Checkpoint | Step], literals: LiteralPool, tuning: Tuning
) -> list[Step | Guard]:
    sections: list[tuple[Section | Checkpoint | Step, bool]] = []
    for may_share, run in groupby(with_epilogues(passes), lambda item: _may_share(item, tuning)):
        if may_share:
            sections.append((cast(Section, list(run)), True))
        else:
            sections += ((x if isinstance(x, Checkpoint | Step) else [x], False) for x in run)
    patterns = [Pattern(_unplanned(x)) for x, _ in sections]
    users = Counter(buffer for pattern in patterns for buffer in pattern.buffers)
    users.update(x.guard.flag.buffer for x, _ in sections if isinstance(x, Checkpoint))
    users.update(buffer for x, _ in sections if isinstance(x, Step) for buffer in _buffers(x))

    steps: list[Step | Guard] = []
    known: dict[object, tuple[list[Step], Pattern]] = {}
    for (section, may_share), pattern in zip(sections, patterns, strict=True):
        if isinstance(section, Step):
            steps.append(section)
            continue
        if isinstance(section, Checkpoint):
            undo = (replace(nest, tuning=tuning._replace(cores=1)) for nest in section.undo)
            steps.append(section.guard._replace(undo=tuple(each_alone(undo))))
            continue
        shared = {buffer: at for buffer, at in pattern.buffers.items() if users[buffer] > 1}
        if (key := (pattern.key, *shared.values())) in known:
            steps += pattern.rebound(*known[key])
        else:
            known[key] = _section(section, list(shared), may_share, literals, tuning), pattern
            steps += known[key][0]
    return steps


def _unplanned(section: Section | Checkpoint | Step) -> Sequence[Nest | Product]:
    if isinstance(section, Step):
        return ()
    return section.undo if isinstance(section, Checkpoint) else section


def _section(
    passes: Section, shared: list[Buffer], may_share: bool, literals: LiteralPool, tuning: Tuning
) -> list[Step]:
    """Passes that no group reaches beyond. Others use the `shared` buffers too."""
    is_strict = may_share and _may_group_sums(passes, tuning)
    items: list[Vectorised | Step] = []
    for item in passes:
        if isinstance(item, Nest):
            items += vectorise(item, is_strict)
        else:
            items += _product(item, literals, tuning, may_share, is_strict)
    users = Counter([*shared, *(buffer for item in items for buffer in _buffers(item))])
    steps: list[Step] = []
    for is_done, same in groupby(items, lambda item: isinstance(item, Step)):
        alike: list[Any] = list(same)
        steps += alike if is_done else _steps(alike, users, is_strict)
    return steps


def _may_share(item: Nest | Product | Checkpoint | Step, tuning: Tuning) -> bool:
    """Whether it could join a group. A product does so to keep a large temporary in cache."""
    if not isinstance(item, Product):
        return isinstance(item, Nest)
    buffers = (array.buffer for array in (item.left, item.right, item.out))
    sizes = (buffer.nbytes for buffer in buffers if buffer.storage is Storage.TEMPORARY)
    return bool(most(0, *sizes) >= tuning.shared_product_bytes)


def _may_group_sums(passes: Section, tuning: Tuning) -> bool:
    """Whether a group's tiles may decide the order of a sum. A small one is as quick by itself."""
    # After a reduction over the rows, a group is one of columns, which pays only beyond the cache.
    least = tuning.max_tile_bytes if _reduces_rows(passes[0]) else tuning.shared_sum_bytes
    return any(
        _reduces_rows(x) and x.size * x.operands[-1].dtype.itemsize >= least
        for x in passes[1:]
        if isinstance(x, Nest) and x.is_ordered
    )


def _reduces_rows(item: Nest | Product) -> bool:
    if not isinstance(item, Nest) or not any(item.serial):
        return False
    return any(item.serial[loop] for loop in memory_order(item)[:1])


def _product(
    product: Product, literals: LiteralPool, tuning: Tuning, may_share: bool, is_strict: bool
) -> Iterable[Vectorised | Step]:
    # Here, so that a first call without products does not wait for their code to load.
    from weavepy.compiler.plan.products.planes import in_planes
    from weavepy.compiler.plan.products.steps import ProductPlan

    if product.is_narrow:
        from weavepy.compiler.plan.products.bfloat16 import plan_bfloat16

        return each_alone(plan_bfloat16(product, literals, tuning))
    if found := in_planes(product, tuning):
        copy = replace(found[0], lines=product.lines)
        return each_alone([copy, *ProductPlan(found[1], literals, tuning).alone()])
    if is_strict:  # Its search runs on plain numbers, and would come to decide a sum's order.
        substituted([array[2:4] for array in (product.left, product.right, product.out)], exact)
    plan = ProductPlan(product, literals, tuning)
    stage = plan.as_stage() if may_share else None
    return [stage] if stage else each_alone(plan.alone())


def _buffers(item: Vectorised | Step) -> set[Buffer]:
    if isinstance(item, Vectorised):
        return buffers_of(item.nest)
    return {word.buffer for call in item.calls for word in call.words if word.buffer}


def _steps(choices: list[Vectorised], users: Counter[Buffer], is_strict: bool) -> Iterator[Step]:
    while choices:
        if (group := find_group(choices[:MAX_NESTS], users, is_strict)) is None:
            yield from _alone(choices.pop(0))
            continue
        for choice in group.before:
            yield from _alone(choice)
        stages = [with_partials(tiled) for tiled in group.tiled]
        yield from _step([tiled for tiled, _ in stages], group.whole)
        combining = [choice for _, nest in stages if nest for choice in vectorise(nest, is_strict)]
        choices[:MAX_NESTS] = [*combining, *group.after]


def each_alone(passes: Iterable[Nest | Step]) -> Iterator[Step]:
    for item in passes:
        if isinstance(item, Step):
            yield item
        else:
            yield from (step for choice in vectorise(item) for step in _alone(choice))


def _alone(choice: Vectorised) -> Iterator[Step]:
    if choice.product:
        yield from each_alone(choice.product.alone())
    elif choice.nest.chained:
        # Here, so that a first call without a long scan does not wait for its code to load.
        from weavepy.compiler.plan.chains import chain

        first_carries, step = chain(choice)
        yield from each_alone([first_carries, step])
    elif is_worth_dealing(choice):
        yield from deal(choice)
    else:
        yield from _in_tiles(choice)


def _in_tiles(choice: Vectorised) -> Iterator[Step]:
    preparing, tiled, combining = tile(choice)
    yield from each_alone([preparing] if preparing else [])
    yield from _step([tiled], [choice.nest])
    yield from each_alone([combining] if combining else [])


def _step(stages: list[Tiled], whole: list[Nest]) -> Iterator[Step]:
    """The step in which each tile runs all the stages, after what its products need packed."""
    calls, texts, grid = list[Call](), [], stages[0].block.grid
    for tiled, hints in zip(stages, cache_hints(stages), strict=True):
        nest, block = tiled.choice.nest, tiled.block
        if product := tiled.choice.product:
            packs, own, text = product.in_rows(nest, [cut.size for cut in block.cuts])
            yield from each_alone(replace(pack, lines=nest.lines) for pack in packs)
        else:
            (own, rest), text = transpose_first(tiled), partial(describe_stage, tiled)
            if rest:
                own.append(emit_tile(Tiled(rest, block), hints))
        calls += own
        texts.append(text)
    yield Step(
        grid,
        calls,
        sum(duration_ns(tiled.choice) for tiled in stages) / math.prod(grid),
        lambda: describe_pass(stages, [text() for text in texts]),
        tuple(
            tiled.choice.nest.stage(tiled.block.cuts, nest)
            for tiled, nest in zip(stages, whole, strict=True)
        ),
        frozenset().union(*(tiled.choice.nest.lines for tiled in stages)),
    )
