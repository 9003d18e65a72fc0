"""Says in plain words what a program does."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence

from weavepy.compiler.graph import SourceLine, printable
from weavepy.compiler.kernels.body import GATHER
from weavepy.compiler.kernels.spec import Effect
from weavepy.compiler.plan.nest import Nest, traffic
from weavepy.compiler.plan.tiling import Tiled
from weavepy.compiler.program import Guard, Program, Step

MAX_NAMED_OPS = 8
MANY_CORES = 64
_AGAIN = "check: if what lies beyond the mask could change a result, the bands run again in full"
_NOUNS = {"add": "sum", "multiply": "product", "set": "assignment"}


def explain(program: Program, on_many_cores: Program | None = None) -> str:
    lines, passes, undoes = [], 0, False
    for step in program.steps:
        if isinstance(step, Guard):
            undoes = undoes or bool(step.undo)
            when = "after undoing the writes" if undoes else "before any argument is written"
            lines.append(f"check: raises {step.error.__name__} {when}")
            lines += _sources([step.line] if step.line else [])
        elif step.only_if:
            lines += [] if lines[-1] == _AGAIN else [_AGAIN]
        else:
            passes += 1
            lines.append(f"pass {passes}: " + step.describe().replace("\n", "\n    "))
            lines += _sources(step.lines)
    temporaries = format_bytes(program.arena_bytes) if program.arena_bytes else "none"
    if program.scratch_bytes:
        temporaries += f", and {format_bytes(program.scratch_bytes)} of scratch per thread"
    heading = _count(passes, "pass", "passes")
    bound = f"parallelism: {parallelism(program):,.1f} (work over span)"
    if on_many_cores and (more := parallelism(on_many_cores)) > 1.1 * parallelism(program):
        bound += f", and {more:,.1f} as planned for {MANY_CORES} cores"
    return "\n".join([heading, *lines, bound, f"temporaries: {temporaries}"])


def parallelism(program: Program) -> float:
    """The most that any number of cores could speed it up, by the estimates for its tiles."""
    steps = [step for step in program.steps if isinstance(step, Step) and not step.only_if]
    work = sum(step.tile_ns * math.prod(step.grid) for step in steps)
    span = sum(step.span_ns or step.tile_ns for step in steps)
    return work / span if span else 1.0


def _sources(lines: Collection[SourceLine]) -> list[str]:
    return [
        "    " + printable(f"line {line.number} in {line.function}: {line.text}".removesuffix(": "))
        for line in sorted(lines)
    ]


def describe_stage(tiled: Tiled) -> str:
    stop = ", until the answer is known" if tiled.choice.search else ""
    return f"{describe_work(tiled.choice.nest)}{stop}\n{_loops(tiled)}"


def describe_pass(nests: Sequence[Tiled], descriptions: Sequence[str]) -> str:
    tiles = math.prod(nests[0].block.grid)
    sharing = "on the calling thread" if tiles == 1 else f"in {tiles:,} tiles"
    read, written = traffic([tiled.choice.nest for tiled in nests])
    summary = f"reads {format_bytes(read)}, writes {format_bytes(written)}, {sharing}"
    if len(nests) == 1:
        return f"{descriptions[0]}\n{summary}"
    stages = ["- " + text.replace("\n", "; ") for text in descriptions]
    return "\n".join([f"{len(nests)} stages on each tile while it is in cache", *stages, summary])


def format_bytes(count: int) -> str:
    for unit, size in (("GiB", 1 << 30), ("MiB", 1 << 20), ("KiB", 1 << 10)):
        if count >= size:
            return f"{count / size:.1f} {unit}"
    return _count(count, "byte", "bytes")


def _count(number: int, one: str, many: str) -> str:
    return f"{number:,} {one if number == 1 else many}"


def describe_work(nest: Nest) -> str:
    return f"{describe_ops(nest)} over {_count(nest.size, 'element', 'elements')}"


def describe_ops(nest: Nest) -> str:
    steps = ("gather" if step.op == GATHER else step.op for step in nest.body)
    names = list(dict.fromkeys(name for name in steps if not name.startswith("#")))
    if len(names) > MAX_NAMED_OPS:
        names[MAX_NAMED_OPS:] = [f"{len(names) - MAX_NAMED_OPS} more"]
    prefixes = {Effect.REDUCE: "", Effect.SCAN: "running ", Effect.SCATTER: "indexed "}
    ends = [
        prefixes[result.kind] + _NOUNS.get(result.combiner, result.combiner)
        for result in nest.results
        if result.kind is not Effect.STORE
    ]
    parts = [", ".join(part) for part in (names, ends) if part] or ["copy"]
    return ", then ".join(parts)


def _loops(tiled: Tiled) -> str:
    choice, nest = tiled.choice, tiled.choice.nest
    inner = [choice.vector, choice.folded]
    outer = sorted(set(range(len(nest.extents))) - set(inner), key=lambda n: (nest.serial[n], n))
    word = " reduced" if nest.kind is Effect.REDUCE else " in order"
    loops = [
        f"{nest.extents[loop]:,}{word * nest.serial[loop]}"
        for loop in (*outer, *inner)
        if loop is not None
    ]
    lanes = f"the last {'two share' if choice.fold > 1 else 'fills'} {choice.width} lanes"
    return f"loops {' x '.join(loops)}" + (f"; {lanes}" if choice.width > 1 else "")
