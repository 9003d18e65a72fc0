"""Writes a report as one HTML page that loads nothing and runs no script."""

import base64
from html import escape

from weavepy.bench import plots, tables
from weavepy.bench.results import CaseResult, Report

_HEAD = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
      content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<title>weavepy bench</title>
<style>
body { font: 15px/1.5 system-ui, sans-serif; color: #1c1c1c; background: #fff;
       max-width: 62rem; margin: 2rem auto; padding: 0 1rem; }
h2 { margin: 2.5rem 0 0; border-bottom: 1px solid #ddd; }
img { max-width: 100%; }
.aside { color: #555; margin: 0.2rem 0; }
.scroll { overflow-x: auto; }
summary { cursor: pointer; }
table { border-collapse: collapse; margin: 0.5rem 0 1rem; font-size: 13px;
        font-variant-numeric: tabular-nums; }
th, td { padding: 0.15rem 0.6rem; text-align: right; white-space: nowrap; }
th { border-bottom: 1px solid #999; }
tbody tr:nth-child(even) { background: #f5f6f7; }
.words { text-align: left; }
</style>
<h1>weavepy bench</h1>"""
_KEY = (
    "Times are medians of alternating rounds. Spread is the interquartile range of the rounds. "
    "“Of limit” is the least time that the machine's measured bandwidth and FLOP rate allow, over "
    "the time taken. A yardstick (hollow marker) does another job, for scale."
)
# A workload with more cases than this shows their tables folded.
_MOST_OPEN_CASES = 4


def page(report: Report) -> str:
    parts = [_HEAD, *map(_aside, tables.machine_lines(report)), "<h2>Summary</h2>"]
    parts += [
        f"<p>{escape(tables.overall_line(report))}</p>",
        _figure(plots.speed_up_plot(report, "svg"), "Speed-up over the fastest peer in each case"),
        _table(tables.summary_table(report)),
        _aside(_KEY),
    ]
    styles = plots.contender_styles(report)
    for name in dict.fromkeys(case.workload for case in report.cases):
        parts += _section([case for case in report.cases if case.workload == name], styles)
    return "\n".join([*parts, "</html>\n"])


def _section(cases: list[CaseResult], styles: plots.Styles) -> list[str]:
    name = tables.printable(cases[0].workload)
    opening = "<details open>" if len(cases) <= _MOST_OPEN_CASES else "<details>"
    return [
        f"<h2>{escape(name)}</h2>",
        _aside(cases[0].description),
        _figure(plots.workload_plot(cases, styles), f"Relative time of each contender in {name}"),
        *(
            f"{opening}<summary>{escape(tables.case_label(case))}</summary>"
            f"{_table(tables.case_table(case))}</details>"
            for case in cases
        ),
    ]


def _aside(text: str) -> str:
    return f'<p class="aside">{escape(tables.printable(text))}</p>'


def _figure(svg: bytes | None, caption: str) -> str:
    if svg is None:
        return ""
    data = base64.b64encode(svg).decode()
    return f'<p><img alt="{escape(caption)}" src="data:image/svg+xml;base64,{data}"></p>'


def _table(table: tables.Table) -> str:
    styles = [' class="words"' if name in table.words else "" for name in table.header]

    def row(tag: str, cells: list[str]) -> str:
        pairs = zip(styles, cells, strict=True)
        return (
            f"<tr>{''.join(f'<{tag}{style}>{escape(cell)}</{tag}>' for style, cell in pairs)}</tr>"
        )

    head, body = row("th", table.header), "\n".join(row("td", cells) for cells in table.rows)
    return f'<div class="scroll"><table><thead>{head}</thead><tbody>\n{body}</tbody></table></div>'
