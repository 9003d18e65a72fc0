"""The command line of `weavepy bench`."""

import argparse
import math
from collections.abc import Callable
from pathlib import Path

_MOST_THREADS = 1024


def add_arguments(parser: argparse.ArgumentParser) -> None:
    what = parser.add_argument_group("what to run")
    what.add_argument(
        "targets",
        nargs="*",
        metavar="NAME|FILE.py",
        help="workloads by name, prefix or wildcard, and files that define your own (default: all)",
    )
    what.add_argument("--list", action="store_true", help="list the workloads and stop")
    what.add_argument(
        "-s", "--sizes", type=_items, action="extend", default=[], help="such as 32,16Ki,1Mi"
    )
    what.add_argument(
        "-t",
        "--threads",
        type=_thread_counts,
        action="extend",
        default=[],
        help="such as 1,2,36 (default: weavepy's thread count)",
    )
    what.add_argument(
        "-c",
        "--contenders",
        type=_items,
        action="extend",
        default=[],
        help="such as 'weavepy,numba*' (default: all)",
    )
    what.add_argument(
        "--load",
        type=Path,
        nargs="+",
        metavar="JSON",
        help="run nothing, and report on stored results",
    )

    how = parser.add_argument_group("how to measure")
    how.add_argument(
        "--contend", action="store_true", help="run two copies of each contender at once"
    )
    how.add_argument(
        "--first",
        action="store_true",
        help="time the first call of new processes, with an empty cache and with a filled one",
    )
    how.add_argument(
        "-r", "--rounds", type=_positive(int), default=7, help="rounds for each case (default: 7)"
    )
    how.add_argument(
        "--seconds",
        type=_positive(float),
        help="a contender's turn in each round (default: 0.04, or 0.25 with --contend)",
    )
    how.add_argument(
        "--timeout",
        type=_positive(float),
        default=600,
        help="seconds after which a silent contender has failed (default: 600)",
    )
    how.add_argument("--no-limits", action="store_true", help="do not measure the machine's limits")

    output = parser.add_argument_group("what to report")
    output.add_argument("-q", "--quiet", action="store_true", help="print the summary alone")
    output.add_argument("--json", type=Path, metavar="FILE", help="store the results")
    output.add_argument("--html", type=Path, metavar="FILE", help="write one page of plots")
    output.add_argument("--markdown", type=Path, metavar="FILE", help="write the summary table")
    output.add_argument(
        "--plot", type=Path, metavar="FILE", help="draw the speed-ups as .svg, .png or .pdf"
    )
    output.add_argument(
        "--compare", type=Path, metavar="JSON", help="exit with 1 if slower than these results"
    )
    output.add_argument(
        "--tolerance",
        type=_positive(float),
        default=10,
        metavar="PERCENT",
        help="the slowdown beyond the spread that --compare allows (default: 10)",
    )


def _items(text: str) -> list[str]:
    items = [item.strip() for item in text.split(",") if item.strip()]
    if not items:
        raise argparse.ArgumentTypeError("expected one or more values, separated by commas")
    return items


def _thread_counts(text: str) -> list[float]:
    return [_positive(int, _MOST_THREADS)(item) for item in _items(text)]


def _positive(kind: Callable[[str], float], most: int = 1_000_000) -> Callable[[str], float]:
    def parse(text: str) -> float:
        try:
            value = kind(text)
        except ValueError:
            value = math.nan
        if not 0 < value <= most:
            noun = "a whole number" if kind is int else "a number"
            raise argparse.ArgumentTypeError(f"expected {noun} above 0, up to {most}, not {text!r}")
        return value

    return parse
