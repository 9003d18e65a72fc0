"""Cuts a long scan into a chain of tiles, each of which hands a carry to the next.

A tile scans its own terms from nothing, and combines its carry with each running total. The next
carry is that carry combined with the last of them, and so is the tile's last result. A cumulative
sum of non-negative terms therefore never decreases, however it is rounded.

A tile's total can be found ahead, by combining in the same order. So one thread reads the
terms once, several find totals, then carries, then results, and the bits are the same.
"""

from __future__ import annotations

import math
from dataclasses import replace

from weavepy.compiler.graph.build import INDEX_DTYPE, scan_identity_of
from weavepy.compiler.kernels.body import INDEX, LOAD
from weavepy.compiler.kernels.spec import Effect, Result
from weavepy.compiler.plan.blocks import Cut, ceil_div, whole
from weavepy.compiler.plan.caching import cache_hints
from weavepy.compiler.plan.drafts import Draft
from weavepy.compiler.plan.emit import emit_tile
from weavepy.compiler.plan.explain import describe_pass, describe_stage
from weavepy.compiler.plan.nest import Nest, Operand, as_operand, filling, temporary
from weavepy.compiler.plan.tiling import Tiled, duration_ns
from weavepy.compiler.plan.vectorise import Vectorised, along, link_sizes
from weavepy.compiler.program import Step


def chain(choice: Vectorised) -> tuple[Nest, Step]:
    """The nest that sets the first carries, and the step."""
    nest, (result,) = choice.nest, choice.nest.results
    loop, sizes = nest.serial.index(True), link_sizes(nest)
    kept = [n for n, is_serial in enumerate(nest.serial) if not is_serial]
    block = whole(nest.extents).resized(dict(enumerate(sizes))).spread(kept)
    block = block._replace(cuts=(*block.cuts, Cut(loop, sizes[loop])))
    links, dtype = ceil_div(nest.extents[loop], sizes[loop]), nest.body[result.value].dtype

    def one_for_each_link() -> Operand:
        shape = tuple(links + 1 if n == loop else extent for n, extent in enumerate(nest.extents))
        order = sorted([loop, *kept], key=lambda n: n == choice.vector and n != loop)
        array = as_operand(temporary(shape, order, dtype))
        strides = tuple(0 if n == loop else stride for n, stride in enumerate(array.strides))
        return array._replace(strides=strides, shifts=((loop, array.strides[loop]),))

    carries, totals = one_for_each_link(), one_for_each_link()
    scan = Tiled(choice._replace(nest=_link(nest, sizes[loop], carries, totals)), block)
    stages = [scan, _handing_on(scan, carries, totals)]
    if not nest.goes_in_turn:
        ahead = nest.with_operands({result.access: totals})
        if nest.is_ordered:
            ahead = replace(ahead, results=(result._replace(total=result.access),))
        else:
            results = (result._replace(kind=Effect.REDUCE),)
            ahead = replace(ahead, results=results, kind=Effect.REDUCE, chained=False)
        stages.insert(0, Tiled(choice._replace(nest=ahead), block))

    tile_ns = duration_ns(choice) / math.prod(block.grid)
    span_ns = links * tile_ns
    if not nest.goes_in_turn:
        call_ns = nest.tuning.call_cycles / nest.tuning.cycles_per_ns
        span_ns = (
            2 * tile_ns + links * call_ns + duration_ns(stages[-1].choice) / block.number(kept)
        )
    step = Step(
        block.grid,
        [emit_tile(stage, *cache_hints([stage])) for stage in stages],
        tile_ns,
        lambda: describe_pass([scan], [f"{describe_stage(scan)}, in a chain of {links:,} tiles"]),
        (nest.stage(block.cuts),),
        nest.lines,
        chained=True,
        span_ns=span_ns,
    )
    nothing = scan_identity_of(result.combiner, dtype)
    return filling(nest.tuning, nest.extents, carries._replace(shifts=()), nothing), step


def _link(nest: Nest, size: int, carries: Operand, totals: Operand) -> Nest:
    """The scan of one tile. One that goes in turn puts the carry into its first term instead."""
    draft, (result,) = Draft(nest), nest.results
    carry, total = draft.read(LOAD, carries), draft.operand(totals)
    if not nest.goes_in_turn:
        return draft.finish(result._replace(carry=carry, total=total))
    steps, back = tuple(map(int, nest.serial)), ((nest.serial.index(True), -size),)
    count = draft.read(INDEX, Operand(None, 0, steps, INDEX_DTYPE, shifts=back))
    first = draft.apply(result.combiner, carry, result.value)
    term = draft.apply("where", draft.apply("cast", count, dtype=bool), result.value, first)
    return draft.finish(result._replace(value=term, total=total))


def _handing_on(scan: Tiled, carries: Operand, totals: Operand) -> Tiled:
    """Stores the next tile's carry. Its serial loop counts the tiles."""
    nest, block, ((loop, distance),) = scan.choice.nest, scan.block, carries.shifts
    extents = [
        1 if is_serial else n for n, is_serial in zip(nest.extents, nest.serial, strict=True)
    ]
    extents[loop] = block.grid[-1]
    draft = Draft(Nest(nest.tuning, tuple(extents), (False,) * len(extents), (), ()))
    value = draft.read(LOAD, totals)
    if not nest.goes_in_turn:
        value = draft.apply(nest.results[0].combiner, draft.read(LOAD, carries), value)
    target = draft.operand(carries._replace(offset=distance))
    own = draft.finish(Result(Effect.STORE, value, target))
    sizes = {n: 1 if is_serial else block.sizes[n] for n, is_serial in enumerate(nest.serial)}
    cuts = (*block.cuts[:-1], Cut(loop, 1))
    return Tiled(
        along(own, scan.choice.vector), whole(own.extents).resized(sizes)._replace(cuts=cuts)
    )
