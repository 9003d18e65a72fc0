"""Finds regressions between two runs."""

from dataclasses import dataclass
from typing import Literal

from weavepy.bench.errors import BenchError
from weavepy.bench.results import CaseResult, Measurement, Report

Verdict = Literal["slower", "broken", "faster", "same"]


@dataclass(frozen=True)
class Change:
    case: CaseResult
    old: Measurement
    new: Measurement
    verdict: Verdict

    @property
    def is_regression(self) -> bool:
        return self.verdict in ("slower", "broken")


def compare(old: Report, new: Report, tolerance: float) -> list[Change]:
    """Judges the subjects that both runs have, or every contender of a case that has no subject."""
    before = {
        (case.key, each.contender, each.threads): each
        for case in old.cases
        for each in case.measurements
        if each.status == "ok"
    }
    changes = []
    for case in new.cases:
        subjects = [each for each in case.measurements if each.role == "subject"]
        for each in subjects or case.measurements:
            if earlier := before.get((case.key, each.contender, each.threads)):
                changes.append(Change(case, earlier, each, _judge(earlier, each, tolerance)))
    if not changes:
        raise BenchError(
            "nothing to compare: the two runs share no workload, size, contender and thread count"
        )
    return changes


def _judge(old: Measurement, new: Measurement, tolerance: float) -> Verdict:
    if new.status != "ok":
        return "broken"
    if _clearly_slower(new, old, tolerance):
        return "slower"
    return "faster" if _clearly_slower(old, new, tolerance) else "same"


def _clearly_slower(this: Measurement, other: Measurement, tolerance: float) -> bool:
    """Beyond the noise: the middle halves of the two sets of rounds are `tolerance` apart."""
    return this.quartiles[0] > other.quartiles[1] * (1 + tolerance)
