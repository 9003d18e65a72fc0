"""Shares a scatter among many cores, by giving each part of its target one owner.

A first step deals each run of terms out by owner, keeping their order. In a second, each owner
takes its share of every run in turn. Each element meets its terms in the order that one thread
would give them, so the number of cores can decide. It is about three times the work.
"""

from __future__ import annotations

import math

import numpy as np

from weavepy.compiler.graph.build import INDEX_DTYPE
from weavepy.compiler.kernels.body import GATHER, INDEX, LOAD, READS
from weavepy.compiler.kernels.spec import Effect, Result
from weavepy.compiler.plan.blocks import Cut, ceil_div, whole
from weavepy.compiler.plan.caching import Hints
from weavepy.compiler.plan.drafts import Draft
from weavepy.compiler.plan.emit import emit_tile
from weavepy.compiler.plan.explain import describe_work
from weavepy.compiler.plan.nest import Nest, Operand, as_operand, filling, temporary
from weavepy.compiler.plan.tiling import Tiled, duration_ns, tile
from weavepy.compiler.plan.vectorise import Vectorised, along
from weavepy.compiler.program import Step
from weavepy.compiler.symbolic import hint, most, unguarded

OWNERS = 128  # a power of two
RUNS = 128
STRIPE_BYTES = 256  # Owners take turns along the target, in stripes of at least this much.
_NO_HINTS = Hints({}, None)


def is_worth_dealing(choice: Vectorised) -> bool:
    nest, tuning = choice.nest, choice.nest.tuning
    if nest.kind is not Effect.SCATTER or tuning.cores < tuning.dealing_cores:
        return False
    if sum(nest.serial) != 1 or len(nest.results) > 1 or not nest.results[0].indices:
        return False
    loop = nest.serial.index(True)
    with unguarded():
        if (
            hint(nest.size) < tuning.dealing_terms
            or nest.extents[loop] < 2 * tuning.dealt_run_terms
        ):
            return False
        if tuning.cores < tuning.dealing_cores * math.prod(tile(choice)[1].block.grid):
            return False
    _, inner = _dependences(nest, loop)
    counts = any(step.op == INDEX and n in inner for n, step in enumerate(nest.body))
    is_plain = not (counts or nest.written()[0].strides[loop])
    return is_plain and inner.isdisjoint(nest.results[0].indices)


def deal(choice: Vectorised) -> list[Step]:
    return _Dealer(choice).steps()


def _dependences(nest: Nest, loop: int) -> tuple[set[int], set[int]]:
    """The instructions that change from term to term, and those that change within a term."""
    by_term, inner = set[int](), set[int]()
    for number, step in enumerate(nest.body):
        strides = nest.operands[step.data].strides[loop:] if step.op in READS else (0,)
        if strides[0] or not by_term.isdisjoint(step.args):
            by_term.add(number)
        if any(strides[1:]) or not inner.isdisjoint(step.args):
            inner.add(number)
    return by_term, inner


class _Dealer:
    """What changes only from term to term is dealt as records. Rows stay where they are."""

    def __init__(self, choice: Vectorised) -> None:
        self.choice, nest = choice, choice.nest
        (self.result,), self.loop = nest.results, nest.serial.index(True)
        self.outer, terms = nest.extents[: self.loop], nest.extents[self.loop]
        self.run = most(ceil_div(terms, RUNS), nest.tuning.dealt_run_terms)
        self.runs = ceil_div(terms, self.run)
        draft = Draft(nest)
        steps = tuple(int(n == self.loop) for n in range(len(nest.extents)))
        self.position = draft.read(INDEX, Operand(None, 0, steps, INDEX_DTYPE))
        self.nest = draft.finish(self.result)
        self.by_term, self.inner = _dependences(self.nest, self.loop)
        used = [self.result.value, *self.result.indices]
        for number in self.inner:
            step = nest.body[number]
            used += [*step.args, self.position] if step.op in READS else step.args
        self.records = {
            number: self._array(self.run, self.nest.body[number].dtype)
            for number in sorted(set(used) & self.by_term - self.inner)
        }
        # Once a run is dealt, owner k's records lie from entry k up to entry k + 1.
        self.edges = self._array(OWNERS + 2, INDEX_DTYPE)

    def _array(self, length: int, dtype: np.dtype[np.generic]) -> Operand:
        """Its loops are the outer ones, the runs, and `length` entries."""
        return as_operand(temporary((*self.outer, self.runs, length), range(self.loop + 2), dtype))

    def steps(self) -> list[Step]:
        nest, first = self.choice.nest, self._dealing()
        second = self._applying()
        grids = [tiled.block.grid for tiled in (first[0], second)]
        return [
            Step(
                grids[0],
                [emit_tile(tiled, _NO_HINTS) for tiled in first],
                sum(duration_ns(tiled.choice) for tiled in first) / math.prod(grids[0]),
                lambda: f"deal the terms to {OWNERS} owners, in {math.prod(grids[0]):,} tiles",
                lines=nest.lines,
            ),
            Step(
                grids[1],
                [emit_tile(second, _NO_HINTS)],
                duration_ns(self.choice) / math.prod(grids[1]),
                lambda: f"{describe_work(nest)}\nby its owners, in {math.prod(grids[1]):,} tiles",
                (nest.stage(),),
                nest.lines,
            ),
        ]

    def _tiled(self, nest: Nest, size: int) -> Tiled:
        """With one step of each outer loop, and `size` of the next."""
        cuts = (*(Cut(n, 1) for n in range(self.loop)), Cut(self.loop, size))
        block = whole(nest.extents).resized(dict(cuts))._replace(cuts=cuts)
        return Tiled(along(nest, len(nest.extents) - 1), block)

    def _dealing(self) -> list[Tiled]:
        """Counts each owner's terms, sums the counts to starts, and places the records."""
        extents, tuning = (*self.outer, self.runs, OWNERS + 2), self.nest.tuning
        serial = (False,) * (self.loop + 1) + (True,)
        summing = Draft(Nest(tuning, extents, serial, (), (), kind=Effect.SCAN))
        total = Result(
            Effect.SCAN, summing.read(LOAD, self.edges), summing.operand(self.edges), "add"
        )

        counting, owner = self._owners()
        counts = counting.operand(self._in_run(self.edges, OWNERS, skipped=2))
        count = Result(Effect.SCATTER, counting.number(1), counts, "add", (owner,))

        placing, owner = self._owners()
        starts = self._in_run(self.edges, OWNERS, skipped=1)
        place = placing.read(GATHER, starts, owner)
        after = placing.apply("add", place, placing.number(1))
        stores = [Result(Effect.SCATTER, after, placing.operand(starts), "set", (owner,))]
        for number, array in self.records.items():
            target = placing.operand(self._in_run(array, self.run))
            stores.append(Result(Effect.SCATTER, number, target, "set", (place,)))
        return [
            self._tiled(filling(tuning, extents, self.edges, 0), 1),
            self._tiled(counting.finish(count), self.run),
            self._tiled(summing.finish(total), 1),
            self._tiled(placing.finish(*stores), self.run),
        ]

    def _in_run(self, array: Operand, length: int, skipped: int = 0) -> Operand:
        """The present run's entries, for data to choose among."""
        *outer, by_run, size = array.strides
        shifts = ((self.loop, by_run),)
        indexed = ((size, length),)
        return array._replace(
            offset=skipped * size, strides=(*outer, 0), indexed=indexed, shifts=shifts
        )

    def _owners(self) -> tuple[Draft, int]:
        """A nest over the terms alone, and the instruction that says whose each is."""
        draft = Draft(self.nest.with_loops([[n] for n in range(self.loop + 1)]))
        axes, distance = self.nest.written()[0].indexed, draft.number(0)
        for index, (stride, extent) in zip(self.result.indices, axes, strict=True):
            pair = (
                draft.apply("cast", x, dtype=np.uint64) for x in (index, draft.number(extent - 1))
            )
            clamped = draft.apply("cast", draft.apply("minimum", *pair), dtype=INDEX_DTYPE)
            distance = draft.apply(
                "add", distance, draft.apply("multiply", clamped, draft.number(stride))
            )
        stripe = max(STRIPE_BYTES, min(abs(hint(stride)) for stride, _ in axes))
        stripes = draft.apply("right_shift", distance, draft.number(stripe.bit_length() - 1))
        return draft, draft.apply("bitwise_and", stripes, draft.number(OWNERS - 1))

    def _applying(self) -> Tiled:
        """In place of the loop over terms: the owners, the runs, and one owner's part of a run."""
        nest, at = self.nest, self.loop
        within = (0,) * (len(nest.extents) - at - 1)

        def widened(x: Operand) -> Operand:
            return x._replace(strides=(*x.strides[:at], 0, 0, 0, *x.strides[at + 1 :]))

        extents = (*self.outer, OWNERS, self.runs, self.run, *nest.extents[at + 1 :])
        serial = tuple(n in (at + 1, at + 2) for n in range(len(extents)))
        draft = Draft(Nest(nest.tuning, extents, serial, (), (), kind=Effect.SCATTER))
        new = {
            number: draft.read(
                LOAD, x._replace(strides=(*x.strides[:at], 0, *x.strides[at:], *within))
            )
            for number, x in self.records.items()
        }
        for number, step in enumerate(nest.body):
            if number in self.by_term and number not in self.inner:
                continue
            args = [new[arg] for arg in step.args]
            if step.op not in READS:
                new[number] = draft.add(step._replace(args=tuple(args)))
            elif stride := (x := nest.operands[step.data]).strides[at]:
                x = x._replace(indexed=(*x.indexed, (stride, nest.extents[at])))
                new[number] = draft.read(GATHER, widened(x), *args, new[self.position])
            else:
                new[number] = draft.read(step.op, widened(x), *args)
        *outer, by_run, size = self.edges.strides
        edges = self.edges._replace(strides=(*outer, size, by_run, 0, *within))
        start, stop = (draft.read(LOAD, edges._replace(offset=n * size)) for n in (0, 1))
        result = self.result._replace(
            value=new[self.result.value],
            access=draft.operand(widened(nest.written()[0])),
            indices=tuple(new[index] for index in self.result.indices),
            between=(start, stop),
        )
        return self._tiled(draft.finish(result), 1)
