"""Draws results with matplotlib."""

import io
import itertools
import math
import warnings
from collections.abc import Sequence
from typing import Any

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullLocator

from weavepy.bench.results import CaseResult, Report
from weavepy.bench.tables import case_label, printable, size_label
from weavepy.bench.units import format_number

_AHEAD, _BEHIND, _MUTED = "#1f6fb2", "#c8502d", "#666666"
_PEER_STYLES = list(
    zip(
        ["#e69f00", "#009e73", "#cc79a7", "#d55e00", "#56b4e9", "#8c6d31", "#7b4fb5", "#000000"],
        "s^vDPX<>",
        strict=True,
    )
)
_STYLE = {
    "font.size": 9,
    "text.parse_math": False,
    "svg.hashsalt": "weavepy",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
}
_ROW_INCHES = 0.26
_MOST_ROWS = 400
Styles = dict[str, tuple[str, str]]


@matplotlib.rc_context(_STYLE)
def speed_up_plot(report: Report, image_format: str) -> bytes | None:
    """A bar for each case: the subject's speed over that of the best peer."""
    several = len({threads for case in report.cases for threads in case.thread_counts}) > 1
    bars = [
        (_with_threads(case_label(case), threads, several), ratio, peer.contender)
        for case in report.cases
        for threads in case.thread_counts
        if (ratio := case.speed_up(threads)) and (peer := case.best(threads, "peer"))
    ][:_MOST_ROWS]
    if not bars:
        return None
    ratios = [ratio for _, ratio, _ in bars]
    axes = _ratio_axes([label for label, _, _ in bars], min(*ratios, 1) / 1.15, max(*ratios, 1) * 2)
    for row, (_, ratio, name) in enumerate(bars):
        axes.barh(row, ratio - 1, left=1, height=0.7, color=_AHEAD if ratio >= 1 else _BEHIND)
        note = f"  {format_number(ratio)}x {printable(name)[:30]}"
        axes.text(max(ratio, 1), row, note, va="center")
    machine = f"{printable(report.machine.cpu)[:50]}, {report.machine.cpus} CPUs"
    axes.set_xlabel(f"speed-up over the fastest peer ({machine})")
    return _image(axes.figure, image_format)


def contender_styles(report: Report) -> Styles:
    """A colour and a marker for each contender, the same in every plot of a page."""
    styles, spare = {"weavepy": (_AHEAD, "o")}, itertools.cycle(_PEER_STYLES)
    measurements = [each for case in report.cases for each in case.measurements]
    for each in sorted(measurements, key=lambda each: each.role != "peer"):
        if each.contender not in styles:
            styles[each.contender] = next(spare)
    return styles


@matplotlib.rc_context(_STYLE)
def workload_plot(cases: Sequence[CaseResult], styles: Styles) -> bytes | None:
    """A row for each size and thread count, and in it each contender's relative time."""
    several = len({threads for case in cases for threads in case.thread_counts}) > 1
    rows = [
        (_with_threads(size_label(case), threads, several), case.timed(threads), baseline.median)
        for case in cases
        for threads in case.thread_counts
        if (baseline := case.baseline(threads))
    ][:_MOST_ROWS]
    if not rows:
        return None
    ratios = [each.median / unit for _, timed, unit in rows for each in timed]
    axes = _ratio_axes([label for label, _, _ in rows], min(ratios) / 1.3, max(ratios) * 1.3)
    legend = {}
    for row, (_, timed, unit) in enumerate(rows):
        for each in timed:
            colour, marker = styles[each.contender]
            axes.plot([value / unit for value in each.quartiles], [row, row], color=colour)
            fill = "none" if each.role == "yardstick" else colour
            style = {"marker": marker, "color": colour, "markerfacecolor": fill, "linestyle": ""}
            (legend[printable(each.contender)[:30]],) = axes.plot(each.median / unit, row, **style)
    axes.set_xlabel("relative time (left is faster; a line spans the middle half of the rounds)")
    axes.figure.set_figheight(axes.figure.get_figheight() + 0.22 * math.ceil(len(legend) / 5))
    axes.figure.legend(legend.values(), legend, loc="outside upper center", ncols=5, frameon=False)
    return _image(axes.figure, "svg")


def _with_threads(label: str, threads: int, several: bool) -> str:
    return f"{label[:50]}, {threads} thread{'s' * (threads != 1)}" if several else label[:50]


def _ratio_axes(labels: Sequence[str], low: float, high: float) -> Any:
    figure = Figure(figsize=(8.5, 0.75 + _ROW_INCHES * len(labels)), layout="constrained")
    axes = figure.subplots()
    axes.set_xscale("log")
    axes.set_xlim(low, high)
    steps = [1, 1.5, 2, 3, 5, 7] if high / low < 12 else [1, 2, 5] if high / low < 3000 else [1]
    axes.xaxis.set_major_locator(LogLocator(subs=steps, numticks=20))
    axes.xaxis.set_minor_locator(NullLocator())
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}x"))
    axes.set_yticks(range(len(labels)), labels)
    axes.set_ylim(len(labels) - 0.4, -0.6)
    axes.axvline(1, color=_MUTED, linewidth=0.8)
    axes.grid(color="#ececec")
    return axes


def _image(figure: Figure, image_format: str) -> bytes:
    buffer = io.BytesIO()
    metadata = {"Date": None, "Creator": None} if image_format == "svg" else None
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        figure.savefig(buffer, format=image_format, dpi=150, metadata=metadata)
    return buffer.getvalue()
