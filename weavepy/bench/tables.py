"""Turns results into rows of text, and lays rows out for a terminal or for Markdown."""

import re
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from weavepy.bench.compare import Change
from weavepy.bench.results import CaseResult, Measurement, Report
from weavepy.bench.units import format_bytes, format_number, format_seconds


@dataclass(frozen=True)
class Table:
    header: list[str]
    rows: list[list[str]]
    # Which columns hold words, and so are aligned left. The rest hold figures.
    words: frozenset[str]

    @classmethod
    def of(cls, records: Sequence[dict[str, str]], words: set[str]) -> "Table":
        """Leaves out the columns that are empty in every record."""
        columns = dict.fromkeys(
            name for record in sorted(records, key=len)[::-1] for name in record
        )
        header = [name for name in columns if any(record.get(name) for record in records)]
        rows = [[printable(record.get(name, "")) for name in header] for record in records]
        return cls(header, rows, frozenset(words))

    def as_text(self) -> str:
        lines = [self.header, *self.rows]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        return "\n".join(
            "  ".join(
                cell.ljust(width) if name in self.words else cell.rjust(width)
                for name, cell, width in zip(self.header, line, widths, strict=True)
            ).rstrip()
            for line in lines
        )

    def as_markdown(self) -> str:
        rule = ["---" if name in self.words else "---:" for name in self.header]
        rows = [[escape_markdown(cell) for cell in row] for row in self.rows]
        return "\n".join(f"| {' | '.join(line)} |" for line in [self.header, rule, *rows])


def printable(text: str) -> str:
    """Text from a file or an error, with nothing that a terminal would act on."""
    return "".join(character if character.isprintable() else " " for character in text)


def escape_markdown(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&~])", r"\\\1", printable(text))


def size_label(case: CaseResult) -> str:
    return printable(case.size + (", two copies" if case.contended else ""))


def case_label(case: CaseResult) -> str:
    return f"{printable(case.workload)} {size_label(case)}"


def machine_lines(report: Report) -> list[str]:
    machine = report.machine
    lines = [
        f"{machine.cpu}, {machine.cpus} CPUs, {machine.system}, {report.created}",
        ", ".join(f"{name} {version}" for name, version in machine.versions.items()),
    ]
    for limits in report.limits:
        fastest = max(step.bytes_per_second for step in limits.bandwidth)
        lines.append(
            f"Limits with {limits.threads} thread{'s' * (limits.threads != 1)}: "
            f"{format_number(limits.flops_per_second / 1e9)} GFLOP/s in float32, reads at "
            f"{format_number(fastest / 1e9)} GB/s from cache and "
            f"{format_number(limits.bandwidth[-1].bytes_per_second / 1e9)} GB/s from memory"
        )
    return [printable(line) for line in lines]


def case_table(case: CaseResult) -> Table:
    """Every contender of one case."""
    records = []
    for each in case.measurements:
        record = {"contender": each.contender, "threads": str(each.threads)}
        if each.status == "ok":
            record |= _figures(case, each)
        record["note"] = f"{each.status}: {each.detail}" if each.status != "ok" else ""
        if each.status == "ok" and each.role == "yardstick":
            record["note"] = "yardstick"
        records.append(record)
    return Table.of(records, {"contender", "note"})


def _figures(case: CaseResult, each: Measurement) -> dict[str, str]:
    baseline = case.baseline(each.threads) or each
    return {
        "median": format_seconds(each.median),
        "relative": _times(each.median / baseline.median),
        "spread": f"{each.spread:.0%}",
        "p99": _optional(format_seconds, each.p99_seconds),
        "of limit": _optional(_percent, each.share_of_limit),
        "memory": _optional(format_bytes, each.peak_bytes),
        "first call": _optional(format_seconds, each.first_call_seconds),
        "its memory": _optional(format_bytes, each.first_call_peak_bytes),
        "idle CPU": _optional(_percent, each.idle_cpu),
    }


def summary_table(report: Report) -> Table:
    """A row for each case and thread count: the subject against the best peer."""
    records = []
    for case in report.cases:
        for threads in case.thread_counts:
            subject, peer = case.subject(threads), case.best(threads, "peer")
            others = [m for m in case.timed(threads) if m.role != "peer" and m is not subject]
            problems = [
                f"{each.contender} {each.status}"
                for each in case.measurements
                if each.threads == threads and each.status != "ok"
            ]
            records.append(
                {
                    "workload": case.workload,
                    "size": size_label(case),
                    "threads": str(threads),
                    "time": format_seconds(subject.median) if subject else "",
                    "spread": f"{subject.spread:.0%}" if subject else "",
                    "p99": _optional(format_seconds, subject.p99_seconds if subject else None),
                    "of limit": _optional(_percent, subject.share_of_limit if subject else None),
                    "best peer": _named_time(peer),
                    "speed-up": _optional(_times, case.speed_up(threads)),
                    "for scale": ", ".join(map(_named_time, others)),
                    "note": ", ".join(problems),
                }
            )
    return Table.of(records, {"workload", "size", "best peer", "for scale", "note"})


def overall_line(report: Report) -> str:
    ratios = [r for c in report.cases for t in c.thread_counts if (r := c.speed_up(t))]
    if len(ratios) < 2:
        return ""
    return (
        f"Against the best peer over {len(ratios)} cases: geometric mean "
        f"{_times(statistics.geometric_mean(ratios))}, worst {_times(min(ratios))}, "
        f"behind in {sum(ratio < 1 for ratio in ratios)}."
    )


def changes_table(changes: Sequence[Change]) -> Table:
    records = []
    for change in changes:
        ran = change.new.status == "ok"
        records.append(
            {
                "case": case_label(change.case),
                "contender": change.new.contender,
                "threads": str(change.new.threads),
                "before": format_seconds(change.old.median),
                "now": format_seconds(change.new.median) if ran else change.new.status,
                "change": f"{change.new.median / change.old.median - 1:+.0%}" if ran else "",
                "verdict": change.verdict,
            }
        )
    return Table.of(records, {"case", "contender", "verdict"})


def markdown(report: Report) -> str:
    machine = "\n".join(f"- {escape_markdown(line)}" for line in machine_lines(report))
    parts = [machine, summary_table(report).as_markdown(), overall_line(report)]
    return "\n\n".join(filter(None, parts)) + "\n"


def _named_time(each: Measurement | None) -> str:
    return f"{each.contender} {format_seconds(each.median)}" if each else ""


def _optional(formatter: Callable[[float], str], value: float | None) -> str:
    return "" if value is None else formatter(value)


def _times(ratio: float) -> str:
    return f"{format_number(ratio)}x"


def _percent(share: float) -> str:
    return f"{share:.0%}" if share >= 0.095 else f"{share:.1%}"
