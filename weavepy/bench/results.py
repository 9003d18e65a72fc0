"""What a run measured, and the figures derived from it. The fields are the stored format."""

import statistics
from dataclasses import dataclass, field
from typing import Literal

from weavepy.bench.workload import Role

Status = Literal["ok", "missing", "wrong", "failed"]


@dataclass
class Measurement:
    """One contender on one case. All times are in seconds per call."""

    contender: str
    role: Role
    threads: int
    status: Status = "ok"
    detail: str = ""
    rounds: list[float] = field(default_factory=list)
    p99_seconds: float | None = None
    limit_seconds: float | None = None
    first_call_seconds: float | None = None
    first_call_peak_bytes: int | None = None
    peak_bytes: int | None = None
    idle_cpu: float | None = None

    @property
    def median(self) -> float:
        return statistics.median(self.rounds)

    @property
    def quartiles(self) -> tuple[float, float]:
        if len(self.rounds) == 1:
            return self.median, self.median
        low, _, high = statistics.quantiles(self.rounds, method="inclusive")
        return low, high

    @property
    def spread(self) -> float:
        """The interquartile range of the rounds, as a share of their median."""
        low, high = self.quartiles
        return (high - low) / self.median

    @property
    def share_of_limit(self) -> float | None:
        return None if self.limit_seconds is None else self.limit_seconds / self.median


@dataclass
class CaseResult:
    workload: str
    size: str
    measurements: list[Measurement]
    description: str = ""
    contended: bool = False
    nbytes: float = 0
    flops: float = 0

    @property
    def key(self) -> tuple[str, str, bool]:
        return self.workload, self.size, self.contended

    @property
    def thread_counts(self) -> list[int]:
        return list(dict.fromkeys(each.threads for each in self.measurements))

    def timed(self, threads: int, role: Role | None = None) -> list[Measurement]:
        return [
            each
            for each in self.measurements
            if each.status == "ok" and each.threads == threads and role in (None, each.role)
        ]

    def subject(self, threads: int) -> Measurement | None:
        """The first subject declared. A variant of it never stands in when it fails."""
        for each in self.measurements:
            if each.role == "subject" and each.threads == threads:
                return each if each.status == "ok" else None
        return None

    def best(self, threads: int, role: Role | None) -> Measurement | None:
        return min(self.timed(threads, role), key=lambda each: each.median, default=None)

    def baseline(self, threads: int) -> Measurement | None:
        """What relative times are relative to: the subject, or else the fastest contender."""
        return self.subject(threads) or self.best(threads, "peer") or self.best(threads, None)

    def speed_up(self, threads: int) -> float | None:
        """How many times as fast as the best peer the subject is."""
        subject, peer = self.subject(threads), self.best(threads, "peer")
        return peer.median / subject.median if subject and peer else None


@dataclass
class Bandwidth:
    working_set_bytes: int
    bytes_per_second: float


@dataclass
class Limits:
    """The most that this machine did at one thread count."""

    threads: int
    flops_per_second: float
    bandwidth: list[Bandwidth]

    def least_seconds(self, nbytes: float, flops: float) -> float:
        """The roofline: the time to move the bytes or to do the arithmetic, whichever is longer."""
        below = [step for step in self.bandwidth if step.working_set_bytes <= nbytes]
        candidates = self.bandwidth[max(0, len(below) - 1) :]
        rate = max(step.bytes_per_second for step in candidates)
        return max(nbytes / rate, flops / self.flops_per_second)


@dataclass
class Machine:
    cpu: str
    cpus: int
    system: str
    versions: dict[str, str]


@dataclass
class Report:
    created: str
    machine: Machine
    cases: list[CaseResult]
    limits: list[Limits] = field(default_factory=list)
