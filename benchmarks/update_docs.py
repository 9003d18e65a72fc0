"""Puts stored results into the table of docs/benchmarks.md and the plot that the README shows."""

import argparse
import dataclasses
from pathlib import Path

from weavepy.bench import plots, storage, tables
from weavepy.bench.errors import BenchError

DOCS = Path(__file__).resolve().parents[1] / "docs"
START, END = "<!-- results -->\n", "<!-- /results -->\n"
# The plot has the largest case of each workload, and all of the main one. The table has every case.
PLOTTED_IN_FULL = {"loss"}
NOT_PLOTTED = ("axes-", "omp-c-", "c-asleep")


def headline_cases(report):
    most_threads = report.machine.cpus
    quiet = [
        dataclasses.replace(case, measurements=case.timed(most_threads))
        for case in report.cases
        if not case.contended and not case.workload.startswith(NOT_PLOTTED)
    ]
    last = {case.workload: case for case in quiet}
    return [c for c in quiet if c.workload in PLOTTED_IN_FULL or c is last[c.workload]]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, nargs="+", help="files from `weavepy bench --json`")
    try:
        report = storage.read_all(parser.parse_args().results)
    except BenchError as error:
        parser.error(str(error))
    plot = plots.speed_up_plot(dataclasses.replace(report, cases=headline_cases(report)), "svg")
    if plot is None:
        parser.error("nothing to plot: no case has weavepy and a peer at one thread for each CPU")
    page = DOCS / "benchmarks.md"
    before, rest = page.read_text(encoding="utf-8").split(START)
    after = rest.split(END)[1]
    page.write_text(f"{before}{START}{tables.markdown(report)}{END}{after}", encoding="utf-8")
    (DOCS / "speed-up.svg").write_bytes(plot)
    print(f"wrote {page} and {DOCS / 'speed-up.svg'}")


if __name__ == "__main__":
    main()
