"""`weavepy bench`: runs or loads results, then writes the reports that were asked for."""

import argparse
import contextlib
import datetime
import importlib.metadata
import importlib.util
import os
import platform
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import weavepy
from weavepy.bench import catalog, storage, tables
from weavepy.bench.compare import compare
from weavepy.bench.errors import BenchError
from weavepy.bench.options import add_arguments
from weavepy.bench.results import CaseResult, Machine, Report
from weavepy.bench.runner import Runner, Settings
from weavepy.bench.units import format_size, parse_size
from weavepy.info import cpu_model, usable_cpus
from weavepy.runtime import get_num_threads

__all__ = ["add_arguments", "run"]

_PACKAGES = ["numpy", "llvmlite", "numexpr", "numba", "torch", "jax", "onnxruntime"]
_PLOT_FORMATS = (".svg", ".png", ".pdf")


def run(args: argparse.Namespace) -> int:
    """Returns 0, or 1 for a regression or a wrong or failed contender, or 2 for unusable input."""
    try:
        return _run(args)
    except BenchError as error:
        print(f"weavepy bench: {tables.printable(str(error))}", file=sys.stderr)
        return 2


def _run(args: argparse.Namespace) -> int:
    if args.list:
        print(_listing(_select(args)))
        return 0
    # Everything that can be refused is refused before minutes go into measuring.
    _check_outputs(args)
    earlier = storage.read(args.compare) if args.compare else None
    if args.load:
        report = _load(args)
    else:
        cases = _select(args)
        report = Report(datetime.date.today().isoformat(), _this_machine(), [])
        try:
            _measure(cases, report, args)
        except (KeyboardInterrupt, BenchError):
            if report.cases and args.json and not args.json.exists():
                _write(args.json, storage.dumps(report))
                print(f"The finished cases are in {args.json}.", file=sys.stderr)
            raise
    print(f"\n{tables.summary_table(report).as_text()}\n{tables.overall_line(report)}".rstrip())
    _write_outputs(report, args)
    statuses = {each.status for case in report.cases for each in case.measurements}
    regressed = earlier is not None and _print_comparison(earlier, report, args.tolerance / 100)
    return int(regressed or bool(statuses & {"wrong", "failed"}))


def _select(args: argparse.Namespace) -> list[catalog.Case]:
    return catalog.select(args.targets, [parse_size(size) for size in args.sizes], args.contenders)


def _listing(cases: Sequence[catalog.Case]) -> str:
    lines = []
    for workload in dict.fromkeys(case.workload for case in cases):
        own = [case for case in cases if case.workload is workload]
        lines += [
            f"{workload.name}: {workload.description}".rstrip(": "),
            f"  sizes: {', '.join(format_size(case.size) for case in own)}",
            f"  contenders: {', '.join(each.name for each in own[0].contenders)}",
        ]
    return "\n".join(map(tables.printable, lines))


def _load(args: argparse.Namespace) -> Report:
    if args.contend or args.contenders or args.first:
        raise BenchError(
            "--load runs nothing, so it does not go with --contend, --contenders or --first"
        )
    report = storage.read_all(args.load)
    names = catalog.matching((case.workload for case in report.cases), args.targets, "workload")
    sizes = [format_size(parse_size(size)) for size in args.sizes]
    for case in report.cases:
        case.measurements = [
            m for m in case.measurements if m.threads in (args.threads or [m.threads])
        ]
    report.cases = [
        case
        for name in names
        for case in report.cases
        if case.workload == name and case.measurements
        if not sizes or case.size in sizes or case.size.rpartition(", ")[0] in sizes
    ]
    if not report.cases:
        raise BenchError("the stored results hold no such case")
    print("\n".join(tables.machine_lines(report)))
    if not args.quiet:
        print("\n".join(_case_text(case) for case in report.cases))
    return report


def _measure(cases: Sequence[catalog.Case], report: Report, args: argparse.Namespace) -> None:
    settings = Settings(
        threads=list(dict.fromkeys(args.threads)) or [get_num_threads()],
        rounds=args.rounds,
        seconds=args.seconds or (0.25 if args.contend else 0.04),
        contend=args.contend,
        timeout=args.timeout,
        first=args.first,
    )
    if not args.no_limits:
        from weavepy.bench.limits import measure_limits

        report.limits = [measure_limits(count, report.machine.cpus) for count in settings.threads]
    print("\n".join(tables.machine_lines(report)), flush=True)
    with _progress(len(cases) * (settings.rounds + 1)) as (step, show):
        results = Runner(settings, report.limits).run(cases, step)
        with contextlib.closing(results):
            for result in results:
                report.cases.append(result)
                if not args.quiet:
                    show(_case_text(result))


def _case_text(case: CaseResult) -> str:
    title = f"{tables.case_label(case)}: {tables.printable(case.description)}".rstrip(": ")
    return f"\n{title}\n{tables.case_table(case).as_text()}"


@contextlib.contextmanager
def _progress(steps: int) -> Iterator[tuple[Callable[[str], None], Callable[[str], None]]]:
    """Gives a function to call at each step, and one that prints above the bar."""
    if not sys.stderr.isatty() or importlib.util.find_spec("tqdm") is None:
        yield (lambda _: None), (lambda text: print(text, flush=True))
        return
    from tqdm import tqdm

    with tqdm(
        total=steps, leave=False, bar_format="{percentage:3.0f}% {bar:24} {elapsed} {desc}"
    ) as bar:

        def step(label: str) -> None:
            bar.update()
            bar.set_description_str(tables.printable(label))

        yield step, bar.write


def _this_machine() -> Machine:
    versions = {"weavepy": weavepy.__version__, "python": platform.python_version()}
    for package in _PACKAGES:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            versions[package] = importlib.metadata.version(package)
    return Machine(
        cpu_model(), usable_cpus(), f"{platform.system()} {platform.machine()}", versions
    )


def _check_outputs(args: argparse.Namespace) -> None:
    if (args.html or args.plot) and importlib.util.find_spec("matplotlib") is None:
        raise BenchError("--html and --plot need matplotlib: pip install matplotlib")
    if args.plot and args.plot.suffix.lower() not in _PLOT_FORMATS:
        raise BenchError(f"--plot takes a name that ends in {', '.join(_PLOT_FORMATS)}")
    taken = {Path(path).resolve() for path in args.targets if path.endswith(".py")}
    taken |= {path.resolve() for path in [args.compare, *(args.load or [])] if path}
    for path in filter(None, [args.json, args.html, args.markdown, args.plot]):
        if path.resolve() in taken:
            raise BenchError(f"{path} is named twice, and writing it would lose what it holds")
        taken.add(path.resolve())
        if path.is_dir():
            raise BenchError(f"cannot write {path}: it is a folder")
        if not path.parent.is_dir():
            raise BenchError(f"cannot write {path}: there is no folder {path.parent}")
        if not os.access(path if path.exists() else path.parent, os.W_OK):
            raise BenchError(f"cannot write {path}: permission denied")


def _write_outputs(report: Report, args: argparse.Namespace) -> None:
    if args.json:
        _write(args.json, storage.dumps(report))
    if args.markdown:
        _write(args.markdown, tables.markdown(report))
    if args.html:
        from weavepy.bench.page import page

        _write(args.html, page(report))
    if args.plot:
        from weavepy.bench.plots import speed_up_plot

        image = speed_up_plot(report, args.plot.suffix.lower().lstrip("."))
        if image is None:
            raise BenchError("nothing to plot: no case has both a subject and a peer")
        _write(args.plot, image)


def _write(path: Path, content: str | bytes) -> None:
    try:
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    except OSError as error:
        raise BenchError(f"cannot write {path}: {error.strerror}") from None


def _print_comparison(earlier: Report, report: Report, tolerance: float) -> bool:
    changes = compare(earlier, report, tolerance)
    print(f"\n{tables.changes_table(changes).as_text()}")
    if (earlier.machine.cpu, earlier.machine.cpus) != (report.machine.cpu, report.machine.cpus):
        print("The earlier results come from a different machine.")
    regressions = sum(change.is_regression for change in changes)
    print(f"Regressions: {regressions} of {len(changes)}.")
    return regressions > 0
