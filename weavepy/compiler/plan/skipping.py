"""Finds the work that a nest can leave out once it sees the data. None of it changes a result."""

from __future__ import annotations

from itertools import pairwise

import numpy as np

from weavepy.compiler import ops
from weavepy.compiler.graph.build import identity_of
from weavepy.compiler.kernels.body import GATHER, IMMEDIATE, INDEX, LOAD, sources_of
from weavepy.compiler.kernels.spec import NOWHERE, Branch, Effect, Search
from weavepy.compiler.plan.nest import Nest
from weavepy.compiler.program import Storage
from weavepy.compiler.symbolic import hint, unguarded

_NOWHERE = np.int64(NOWHERE).tobytes()


def search_along(nest: Nest, vector: int) -> Search | None:
    """For a lone `any`, `all`, or least position at which a condition holds."""
    if nest.kind is not Effect.REDUCE or len(nest.results) != 1 or not nest.serial[vector]:
        return None
    (result,) = nest.results
    step, is_least = nest.body[result.value], result.combiner == "minimum"
    if step.op == "cast" and step.dtype == np.uint8 and nest.body[step.args[0]].dtype == bool:
        is_extreme = is_least or result.combiner == "maximum"
        return Search(step.args[0], not is_least) if is_extreme else None
    if step.op != "where" or not is_least:
        return None
    condition, position, otherwise = (nest.body[arg] for arg in step.args)
    if (position.op, otherwise.op, otherwise.data) != (INDEX, IMMEDIATE, _NOWHERE):
        return None
    steps = nest.operands[position.data].strides
    loops = [n for n, is_serial in enumerate(nest.serial) if is_serial and n != vector] + [vector]
    rises = steps[vector] > 0 and all(
        steps[outer] >= steps[inner] * nest.extents[inner] for outer, inner in pairwise(loops)
    )
    return Search(step.args[0], True, position.data) if rises and condition.dtype == bool else None


def common_mask(nest: Nest) -> int | None:
    """The condition of assignments in place under a mask, or of reductions under one."""
    conditions = set()
    for result, target in zip(nest.results, nest.written(), strict=True):
        step = nest.body[result.value]
        if result.kind is not nest.kind or step.op != "where":
            return None
        other = nest.body[step.args[2]]
        if result.kind is Effect.REDUCE:
            nothing = identity_of(result.combiner, step.dtype).tobytes()
            is_harmless = (other.op, other.data) == (IMMEDIATE, nothing)
        else:
            is_old = other.op == LOAD and nest.operands[other.data].is_at(target)
            is_harmless = is_old and result.kind is Effect.STORE
        if not is_harmless:
            return None
        conditions.add(step.args[0])
    return conditions.pop() if len(conditions) == 1 else None


def branches(nest: Nest, only_if: int | None) -> tuple[Branch, ...]:
    """Each `where` whose first value is costly enough to leave out while no lane takes it."""
    found: list[Branch] = []
    written = {number for result in nest.results for number in (result.value, *result.indices)}
    for number, step in reversed(list(enumerate(nest.body))):
        if step.op != "where" or step.args[0] == only_if or any(number in x.arm for x in found):
            continue
        arm = sources_of(nest.body, [step.args[1]])
        others = (x for n, x in enumerate(nest.body) if n != number and n not in arm)
        needed = [*written, step.args[0], step.args[2], *(arg for x in others for arg in x.args)]
        arm -= sources_of(nest.body, arm.intersection(needed))
        if is_worth_a_branch(nest, arm):
            found.append(Branch(number, tuple(sorted(arm))))
    return tuple(found)


def is_worth_a_branch(nest: Nest, instructions: set[int]) -> bool:
    tuning, cost = nest.tuning, 0
    for step in (nest.body[number] for number in instructions):
        if step.op == GATHER:
            cost += tuning.gather_cost
        elif step.op == LOAD:
            operand = nest.operands[step.data]
            assert operand.buffer
            with unguarded():
                is_far = hint(operand.footprint(nest.extents)) > tuning.l2_bytes
            cost += tuning.branch_cost * (is_far and operand.buffer.storage is not Storage.SCRATCH)
        elif step.args:
            cost += ops.table_for(nest.body[step.args[0]].dtype, step.dtype)[step.op].cost
    return cost >= tuning.branch_cost
