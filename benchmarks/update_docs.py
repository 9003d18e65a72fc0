"""Writes the tables of docs/benchmarks.md, and the README's plot, from benchmarks/results."""

import argparse
import dataclasses
import os
import re
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path
from statistics import geometric_mean
from typing import NamedTuple

import published
from published import Row

from weavepy.bench import storage
from weavepy.bench.results import CaseResult, Measurement, Report
from weavepy.bench.runner import STARTS
from weavepy.bench.tables import machine_lines
from weavepy.bench.units import format_seconds

ROOT = Path(__file__).resolve().parents[1]
RESULTS = ROOT / "benchmarks" / "results"
PAGE = ROOT / "docs" / "benchmarks.md"


class Match(NamedTuple):
    case: CaseResult
    subject: Measurement
    peer: Measurement

    @property
    def speed_up(self) -> float:
        return self.peer.median / self.subject.median


@cache
def stored(run: str) -> Report:
    return storage.read(RESULTS / f"{run}.json")


def is_among(name: str, patterns: str) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns.split())


def cases_of(row: Row) -> Iterator[CaseResult]:
    for run in published.RUNS:
        for case in stored(run).cases if is_among(run, row.runs) else []:
            size = case.size.partition(", ")[0]
            if is_among(case.workload, row.workloads) and is_among(size, row.sizes):
                yield case


def matches_of(row: Row) -> list[Match]:
    """Each case with its best peer. A yardstick counts only if the row names it."""
    matches = []
    for case in cases_of(row):
        (threads,) = case.thread_counts
        subject = case.subject(threads)
        if subject is None:
            raise SystemExit(f"weavepy has no result for {case.workload} {case.size}")
        peers = [
            each
            for each in case.timed(threads)
            if each.contender == row.peers
            or (each.role == "peer" and is_among(each.contender, row.peers))
        ]
        if peers:
            matches.append(Match(case, subject, min(peers, key=lambda each: each.median)))
    return matches


def times(ratio: float) -> str:
    return f"{ratio:.{2 if ratio < 2 else 1 if ratio < 10 else 0}f}x"


def span(low: str, high: str) -> str:
    return low if low == high else f"{low} to {high}"


def speed_line(row: Row) -> dict[str, str]:
    matches = matches_of(row)
    seconds = [each.subject.median for each in matches]
    worst = min(matches, key=lambda each: each.speed_up)
    peers = Counter(each.peer.contender for each in matches).most_common(2)
    return {
        "what": row.label,
        "cases": str(len(matches)),
        "time": span(format_seconds(min(seconds)), format_seconds(max(seconds))),
        "best peer": ", ".join(name for name, _ in peers),
        "speed-up": times(geometric_mean(each.speed_up for each in matches)),
        "worst": f"{times(worst.speed_up)}, `{worst.case.workload}` {worst.case.size}"
        if len(matches) > 1
        else "",
    }


def side_by_side_line(row: Row, peers: list[str]) -> dict[str, str]:
    line = {"what": row.label}
    for peer in peers:
        ratios = [each.speed_up for each in matches_of(dataclasses.replace(row, peers=peer))]
        line[peer] = span(times(min(ratios)), times(max(ratios))) if ratios else ""
    return line


def whole_run_line(row: Row) -> dict[str, str]:
    by_start = {each.case.size.partition(", ")[2]: each for each in matches_of(row)}
    first, warm = by_start[STARTS[0]].peer, by_start[STARTS[-1]].peer
    return {
        "job": row.label,
        **{start: format_seconds(by_start[start].subject.median) for start in STARTS},
        "peer's first run": f"{first.contender} {format_seconds(first.median)}",
        "peer, warm": f"{warm.contender} {format_seconds(warm.median)}",
    }


def table(lines: list[dict[str, str]]) -> str:
    rows = [list(lines[0]), ["---"] * len(lines[0]), *(line.values() for line in lines)]
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


def machines() -> str:
    latest = max(stored(run).created for run in published.RUNS)
    reports = (dataclasses.replace(stored(run), created=latest) for run in published.RUNS)
    lines = (line for report in reports for line in machine_lines(report)[:2])
    return "".join(f"- {line}\n" for line in dict.fromkeys(lines))


def updated(page: str) -> str:
    parts = {name: table([*map(speed_line, rows)]) for name, rows in published.SPEED.items()}
    for name, (rows, peers) in published.SIDE_BY_SIDE.items():
        parts[name] = table([side_by_side_line(row, peers) for row in rows])
    for name, rows in published.WHOLE_RUNS.items():
        parts[name] = table([*map(whole_run_line, rows)])
    parts["machine"] = machines()
    marked = re.compile(r"(<!-- ([\w ]+) -->\n).*?(<!-- end -->)", re.DOTALL)
    return marked.sub(lambda found: found[1] + parts[found[2]] + found[3], page)


def plot() -> bytes | None:
    """A bar for the largest case of each workload in the table of fused functions and networks."""
    from weavepy.bench.plots import speed_up_plot

    rows = published.SPEED["fused"] + published.SPEED["networks"]
    largest = {case.workload: case for row in rows for case in cases_of(row)}
    cases = [case for name, case in largest.items() if not is_among(name, published.NOT_PLOTTED)]
    return speed_up_plot(dataclasses.replace(stored("kernels"), cases=cases), "svg")


def measure(run: str) -> None:
    command = [sys.executable, "-m", "weavepy", "bench", "--quiet", *published.RUNS[run].split()]
    RESULTS.mkdir(exist_ok=True)
    command += ["--json", str(RESULTS / f"{run}.json")]
    with tempfile.TemporaryDirectory() as empty:  # Inductor keeps its caches in TMPDIR.
        env = {**os.environ, "TMPDIR": empty} if "--first" in command else None
        subprocess.run(command, cwd=ROOT, env=env, check=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--measure", nargs="*", choices=published.RUNS, help="first repeat these runs, or all"
    )
    chosen = parser.parse_args().measure
    for run in [] if chosen is None else chosen or published.RUNS:
        measure(run)
    PAGE.write_text(updated(PAGE.read_text(encoding="utf-8")), encoding="utf-8")
    (PAGE.parent / "speed-up.svg").write_bytes(plot() or b"")


if __name__ == "__main__":
    main()
