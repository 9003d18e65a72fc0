"""Runs cases: prepares every contender, checks its result, then times all in alternating rounds."""

import contextlib
import statistics
import tempfile
from collections.abc import Callable, Generator, Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from weavepy.bench.catalog import Case
from weavepy.bench.checking import Arrays, as_arrays, leaves, mismatch, widened
from weavepy.bench.errors import BenchError, Unavailable, describe
from weavepy.bench.process import Withdrawn, Worker
from weavepy.bench.results import CaseResult, Limits, Measurement
from weavepy.bench.units import format_size
from weavepy.bench.workload import Contender, make_inputs

# What follows the size in the label of each case that first calls give.
STARTS = ("empty cache", "second process", "warm")


@dataclass(frozen=True)
class Settings:
    threads: Sequence[int]
    rounds: int
    seconds: float
    contend: bool
    timeout: float
    first: bool = False


@dataclass
class _Entry:
    """One contender at one thread count, during one case."""

    contender: Contender
    measurement: Measurement
    # One process, or two under `contend`.
    workers: list[Worker] = field(default_factory=list)
    samples: list[float] = field(default_factory=list)

    @contextlib.contextmanager
    def withdrawing_on_error(self) -> Iterator[None]:
        try:
            yield
        except Withdrawn as error:
            self.measurement.status, self.measurement.detail = error.status, str(error)
            self.measurement.rounds.clear()

    def send(self, method: str, *arguments: object) -> None:
        for worker in self.workers:
            worker.send(method, *arguments)

    def receive(self, timeout: float) -> list[Any]:
        replies, errors = [], []
        # Every reply is read even after a failure, or it would answer the next request.
        for worker in self.workers:
            try:
                replies.append(worker.receive(timeout))
            except Withdrawn as error:
                errors.append(error)
        if errors:
            raise errors[0]
        return replies


class _Judge:
    """A case's right answer and its amount of work. Without a reference, the first result is it."""

    def __init__(self, case: Case) -> None:
        workload, reference = case.workload, case.workload.reference
        self._tolerance = workload.tolerance
        try:
            inputs = make_inputs(workload, case.size)
            self._input_bytes = sum(x.nbytes for x in leaves(inputs) if isinstance(x, np.ndarray))
            self._expected = as_arrays(reference(*widened(inputs))) if reference else None
            self.flops = float(workload.flops(case.size)) if workload.flops else 0.0
            self.nbytes = float(workload.nbytes(case.size)) if workload.nbytes else None
        except Exception as error:
            raise BenchError(f"{case}: its definition raised {describe(error)}") from error

    def check(self, arrays: Arrays) -> None:
        self._expected = arrays if self._expected is None else self._expected
        if problem := mismatch(arrays, self._expected, self._tolerance):
            raise Withdrawn("wrong", problem)
        if self.nbytes is None and self._input_bytes:
            self.nbytes = self._input_bytes + sum(array.nbytes for array in arrays)


class Runner:
    """Keeps each contender's process from case to case, so that a peer is imported once."""

    def __init__(self, settings: Settings, limits: Sequence[Limits]) -> None:
        self._settings = settings
        self._limits = {each.threads: each for each in limits}
        self._workers: dict[tuple[Hashable, int, int], Worker] = {}
        self._environment: dict[str, str] = {}

    def run(
        self, cases: Sequence[Case], on_step: Callable[[str], None]
    ) -> Generator[CaseResult, None, None]:
        """Yields the results of each case. `on_step` is called `rounds + 1` times for each."""
        with tempfile.TemporaryDirectory(prefix="weavepy-bench-") as cache:
            # An empty kernel cache, so that weavepy's first call shows its compile time.
            self._environment = {"WEAVEPY_CACHE_DIR": cache}
            try:
                for position, case in enumerate(cases):
                    self._keep_workers_for(cases[position:])
                    if self._settings.first or case.workload.first:
                        yield from self._run_first_calls(case, on_step)
                    else:
                        yield self._run_case(case, on_step)
            finally:
                self._keep_workers_for([])

    def _run_case(self, case: Case, on_step: Callable[[str], None]) -> CaseResult:
        on_step(f"{case}: preparing")
        entries, judge = self._entries(case), _Judge(case)
        for entry in _running(entries):
            self._start(entry)
        # One at a time, so that nothing else runs during a first call.
        for entry in _running(entries):
            with entry.withdrawing_on_error():
                seconds, peak = self._first_call(case, entry, judge)
                entry.measurement.first_call_seconds = seconds
                entry.measurement.first_call_peak_bytes = peak
        result = self._result(case, judge, [entry.measurement for entry in entries])
        for number in range(self._settings.rounds):
            on_step(f"{case}: round {number + 1}")
            for entry in _in_turn(entries, number):
                with entry.withdrawing_on_error():
                    self._time_round(entry)
        for entry in _running(entries):
            self._finish(case, entry, result)
        for entry in entries:
            entry.workers = [worker for worker in entry.workers if worker.alive]
            with entry.withdrawing_on_error():
                self._ask(entry, "release")
        return result

    def _run_first_calls(self, case: Case, on_step: Callable[[str], None]) -> Iterator[CaseResult]:
        """Gives a result for each of `STARTS`."""
        on_step(f"{case}: preparing")
        entries, judge = self._entries(case), _Judge(case)
        for number in range(self._settings.rounds):
            on_step(f"{case}: round {number + 1}")
            for entry in _in_turn(entries, number):
                with entry.withdrawing_on_error():
                    self._time_first_calls(case, entry, judge)
        for position, start in enumerate(STARTS):
            measurements = [
                replace(m, rounds=m.rounds[position :: len(STARTS)])
                for m in (entry.measurement for entry in entries)
            ]
            result = self._result(case, judge, measurements)
            yield replace(result, size=f"{result.size}, {start}")

    def _time_first_calls(self, case: Case, entry: _Entry, judge: _Judge) -> None:
        """Adds a round for each of `STARTS`. Only subjects have their cache emptied and filled."""
        contender, times = entry.contender, []
        with tempfile.TemporaryDirectory(prefix="weavepy-bench-") as cache:
            own = replace(contender, env=(*contender.env, ("WEAVEPY_CACHE_DIR", cache)))
            for is_last in (False, True) if contender.role == "subject" else (True,):
                with contextlib.ExitStack() as processes:
                    entry.workers = [
                        processes.enter_context(Worker(own, entry.measurement.threads, {}))
                        for _ in self._copies()
                    ]
                    seconds, _ = self._first_call(case, entry, judge)
                    if seconds is None:
                        raise Withdrawn("missing", "a program does not time its first call")
                    times.append(seconds)
                    if is_last:
                        entry.measurement.rounds += [times[0], times[-1]]
                        self._time_round(entry)

    def _entries(self, case: Case) -> list[_Entry]:
        entries = [
            _Entry(contender, Measurement(contender.name, contender.role, threads))
            for threads in self._settings.threads
            for contender in case.contenders
        ]
        for entry in entries:
            try:
                entry.contender.check_installed()
            except Unavailable as error:
                entry.measurement.status, entry.measurement.detail = "missing", str(error)
        return entries

    def _copies(self) -> range:
        return range(2 if self._settings.contend else 1)

    def _start(self, entry: _Entry) -> None:
        contender, threads = entry.contender, entry.measurement.threads
        with entry.withdrawing_on_error():
            for copy in self._copies():
                key = (_process_kind(contender), threads, copy)
                if key not in self._workers or not self._workers[key].alive:
                    self._workers[key] = Worker(contender, threads, self._environment)
                entry.workers.append(self._workers[key])

    def _first_call(
        self, case: Case, entry: _Entry, judge: _Judge
    ) -> tuple[float | None, int | None]:
        """Prepares a contender, checks its first result, and gives that call's time and memory."""
        request = (case.source, case.workload.name, case.size, entry.contender.name)
        arrays, seconds, peak = self._ask(entry, "prepare", *request)[0]
        if entry.contender.role != "yardstick":
            judge.check(arrays)
        return seconds, peak

    def _result(self, case: Case, judge: _Judge, measurements: list[Measurement]) -> CaseResult:
        return CaseResult(
            workload=case.workload.name,
            size=format_size(case.size),
            description=case.workload.description,
            contended=self._settings.contend,
            nbytes=judge.nbytes or 0,
            flops=judge.flops,
            measurements=measurements,
        )

    def _time_round(self, entry: _Entry) -> None:
        copies = self._ask(entry, "sample", self._settings.seconds)
        # On a busy machine the stalls are the point, and a median would hide them.
        typical = statistics.fmean if self._settings.contend else statistics.median
        entry.measurement.rounds.append(statistics.fmean(typical(each) for each in copies))
        entry.samples += [sample for each in copies for sample in each]

    def _finish(self, case: Case, entry: _Entry, result: CaseResult) -> None:
        measurement = entry.measurement
        measurement.p99_seconds = float(np.percentile(entry.samples, 99))
        if limits := self._limits.get(measurement.threads):
            measurement.limit_seconds = limits.least_seconds(result.nbytes, result.flops) or None
        with entry.withdrawing_on_error():
            measurement.peak_bytes = self._ask(entry, "peak_bytes")[0]
            if case.workload.idle:
                measurement.idle_cpu = self._ask(entry, "idle_cpu")[0]

    def _ask(self, entry: _Entry, method: str, *arguments: object) -> list[Any]:
        entry.send(method, *arguments)
        return entry.receive(self._settings.timeout)

    def _keep_workers_for(self, cases: Sequence[Case]) -> None:
        needed = {_process_kind(contender) for case in cases for contender in case.contenders}
        for key in [key for key in self._workers if key[0] not in needed]:
            self._workers.pop(key).close()


def _process_kind(contender: Contender) -> Hashable:
    return contender.name, contender.env, contender.launcher


def _running(entries: list[_Entry]) -> list[_Entry]:
    return [entry for entry in entries if entry.measurement.status == "ok"]


def _in_turn(entries: list[_Entry], round_number: int) -> list[_Entry]:
    """Reversing the order cancels a steady drift in the machine's speed."""
    return _running(entries)[:: -1 if round_number % 2 else 1]
