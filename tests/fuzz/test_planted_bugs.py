"""Mistakes that a change to the planner could make are caught by the programs of test_writes.

Each is caught twice over: by the verifier and, with that off, by the comparison with NumPy.
"""

import re
from dataclasses import replace

import pytest
from test_writes import check_writes

from weavepy.compiler.graph import Kind
from weavepy.compiler.plan import lower, memory, writes
from weavepy.compiler.plan.nest import Operand
from weavepy.compiler.verify import Miscompiled

BUGS = []


def bug(plant):
    BUGS.append(plant)
    return plant


@bug
def only_the_first_write_of_a_run_makes_room(patch):
    eviction = writes.Versions.eviction
    patch.setattr(writes.Versions, "eviction", lambda self, regions: eviction(self, regions[:1]))


@bug
def a_shifted_read_passes_for_one_in_step(patch):
    is_at = Operand.is_at
    patch.setattr(Operand, "is_at", lambda self, x: is_at(self, x._replace(offset=self.offset)))


@bug
def earlier_writes_of_a_pass_are_forgotten(patch):
    patch.setattr(writes.Overwrites, "_record", lambda self, nest: None)


@bug
def an_overlap_of_one_element_is_missed(patch):
    may_overlap = writes.may_overlap

    def by_more(first, second):
        (low, high), (start, end) = (writes.as_operand(x).span(x.shape) for x in (first, second))
        shared = min(high, end) - max(low, start)
        return shared > first.dtype.itemsize and may_overlap(first, second)

    patch.setattr(writes, "may_overlap", by_more)


@bug
def an_argument_that_is_only_read_takes_writes(patch):
    patch.setattr(
        lower, "can_take_writes", lambda x, slots: writes.can_take_writes(x, [x.buffer.place])
    )


@bug
def a_place_is_known_by_its_first_address(patch):
    patch.setattr(writes, "_long_strides", lambda array: [])


@bug
def writes_are_undone_from_values_that_were_not_saved(patch):
    patch.setattr(lower.Lowering, "_saved", lambda self, change: change)


@bug
def writes_are_undone_in_the_order_they_were_made(patch):
    checkpoint = lower.Checkpoint
    patch.setattr(lower, "Checkpoint", lambda guard, undo: checkpoint(guard, undo[::-1]))


@bug
def a_strided_write_is_taken_to_leave_no_gaps(patch):
    gaps = lower.gaps

    def dense(change):
        if change.kind is Kind.SCATTER:
            return change
        return replace(change, attr=change.attr._replace(steps=(1,) * change.ndim))

    patch.setattr(
        lower, "gaps", lambda base, changes, *rest: gaps(base, [*map(dense, changes)], *rest)
    )


@bug
def a_temporary_is_given_the_place_of_a_live_one(patch):
    pack = memory._pack
    patch.setattr(memory, "_pack", lambda uses, kind: max(pack([x], kind) for x in [[], *uses]))


@pytest.mark.slow
@pytest.mark.parametrize("plant", BUGS)
@pytest.mark.parametrize("verified", [True, False], ids=["verifier", "numpy"])
def test_a_planted_bug_is_caught(plant, verified, monkeypatch):
    monkeypatch.setenv("WEAVEPY_VERIFY", str(int(verified)))
    monkeypatch.setenv("WEAVEPY_CACHE_DIR", "")  # Its plans must not be found, or be left.
    plant(monkeypatch)
    failure = Miscompiled if verified else AssertionError
    with pytest.raises(failure, match=None if verified else "Arrays are not equal"):
        for lowered in (False, True):
            check_writes(lowered, shrink=False)


@pytest.mark.slow
def test_a_failure_shrinks_to_a_short_script_that_fails(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("WEAVEPY_VERIFY", "0")
        a_shifted_read_passes_for_one_in_step(patch)
        with pytest.raises(AssertionError) as failure:
            check_writes(lowered=False)
        notes = "\n".join(failure.value.__notes__)
        script = re.search(r"^import numpy.*assert_equal\(ours, theirs\)", notes, re.S | re.M)[0]
        assert script[script.index("def f") : script.index("    return")].count("\n") <= 3
        with pytest.raises(AssertionError):
            exec(script, {})
    exec(script, {})
