"""Finds workloads, and picks the cases that a command line asks for."""

import difflib
import importlib
import importlib.util
import pkgutil
import sys
import traceback
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path
from types import ModuleType

from weavepy.bench import workloads
from weavepy.bench.errors import BenchError, describe
from weavepy.bench.units import format_size
from weavepy.bench.workload import Contender, Size, Workload, contenders_of

# Exists only in a checkout. It declares the workloads that need a C compiler.
_NATIVE = Path(__file__).resolve().parents[2] / "benchmarks" / "native_workloads.py"


@dataclass(frozen=True)
class Case:
    """One workload at one size. `source` tells another process where to load it from."""

    source: str
    workload: Workload
    size: Size
    contenders: tuple[Contender, ...]

    def __str__(self) -> str:
        return f"{self.workload.name} {format_size(self.size)}"


def builtin_sources() -> list[str]:
    modules = pkgutil.iter_modules(workloads.__path__, f"{workloads.__name__}.")
    return [module.name for module in modules] + ([str(_NATIVE)] if _NATIVE.exists() else [])


@cache
def load(source: str) -> dict[str, Workload]:
    """The workloads, alone or in lists, at the top level of a module or a `.py` file."""
    module = _run_file(Path(source)) if source.endswith(".py") else importlib.import_module(source)
    found: dict[str, Workload] = {}
    for value in vars(module).values():
        for item in value if isinstance(value, list | tuple) else [value]:
            if isinstance(item, Workload) and found.setdefault(item.name, item) is not item:
                raise BenchError(f"{source} has two workloads named {item.name!r}")
    return found


def select(
    targets: Sequence[str] = (), sizes: Sequence[Size] = (), contenders: Sequence[str] = ()
) -> list[Case]:
    """The cases for files and name patterns. Without a file, patterns pick built-in workloads."""
    files = [str(Path(target).resolve()) for target in targets if target.endswith(".py")]
    known = _gather(files)
    patterns = [target for target in targets if not target.endswith(".py")]
    chosen = [known[name] for name in matching(known, patterns, "workload")]
    offered = [name for _, workload in chosen for name in contenders_of(workload)]
    wanted = matching(offered, contenders, "contender")
    cases = []
    for source, workload in chosen:
        entered = tuple(each for each in contenders_of(workload).values() if each.name in wanted)
        if entered:
            cases += [Case(source, workload, size, entered) for size in _sweep(workload, sizes)]
    for size in sizes:
        if all(format_size(size) != format_size(case.size) for case in cases):
            raise BenchError(
                f"no chosen workload takes the size {format_size(size)!r}; see --list for sizes"
            )
    return cases


def _gather(files: Sequence[str]) -> dict[str, tuple[str, Workload]]:
    known: dict[str, tuple[str, Workload]] = {}
    for source in files or builtin_sources():
        if files and not load(source):
            raise BenchError(f"{source} has no weavepy.bench.Workload at its top level")
        for name, workload in load(source).items():
            if known.setdefault(name, (source, workload))[1] is not workload:
                raise BenchError(f"{known[name][0]} and {source} both have a workload {name!r}")
            if not contenders_of(workload):
                raise BenchError(f"the workload {name!r} has no contenders; call its add()")
    return known


def matching(names: Iterable[str], patterns: Sequence[str], kind: str) -> list[str]:
    """A pattern is a whole name, else a wildcard, else the part of some names before a hyphen."""
    names = list(dict.fromkeys(names))
    picked: list[str] = []
    for pattern in patterns:
        found = [pattern] if pattern in names else [n for n in names if fnmatchcase(n, pattern)]
        if not found:
            found = [name for name in names if name.startswith(f"{pattern}-")]
        if not found:
            nearest = difflib.get_close_matches(pattern, names) or names
            raise BenchError(f"no {kind} matches {pattern!r}; try {', '.join(nearest)}")
        picked += found
    return list(dict.fromkeys(picked)) if patterns else names


def _sweep(workload: Workload, sizes: Sequence[Size]) -> list[Size]:
    """A workload with numeric sizes takes any number up to its limit; labels must be its own."""
    if not sizes:
        return list(workload.sizes)
    own = {format_size(size): size for size in workload.sizes}
    numeric = any(isinstance(size, int) for size in workload.sizes)
    sweep = []
    for size in dict.fromkeys(sizes):
        if format_size(size) in own:
            sweep.append(own[format_size(size)])
        elif numeric and isinstance(size, int) and 0 < size <= (workload.max_size or size):
            sweep.append(size)
    return sweep


def _run_file(path: Path) -> ModuleType:
    if not path.is_file():
        raise BenchError(f"{path}: no such file")
    # As for a script, modules beside the file can be imported.
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))
    name = f"weavepy_bench_{path.stem.replace('.', '_')}"
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec is not None and spec.loader is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [f", line {frame.lineno}" for frame in frames if frame.filename == str(path)]
        raise BenchError(f"{path}{lines[-1] if lines else ''}: {describe(error)}") from error
    return module
