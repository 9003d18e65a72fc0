"""Reads and writes result files. docs/harness.md describes the format."""

import dataclasses
import json
import math
import types
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, get_args, get_origin, get_type_hints

from weavepy.bench.errors import BenchError
from weavepy.bench.results import Report

FORMAT = "weavepy-bench"
VERSION = 1
_LARGEST_FILE = 64 * 2**20
_LARGEST_NUMBER = 1e30
_SHORTEST_TIME = 1e-15
_KINDS = {str: "text", int: "a whole number", bool: "true or false", dict: "an object"}


class _Damaged(Exception):
    """Names the place in the document, and what is wrong there."""


def dumps(report: Report) -> str:
    document = {"format": FORMAT, "version": VERSION, **dataclasses.asdict(report)}
    return json.dumps(document, indent=1, allow_nan=False) + "\n"


def read(path: Path) -> Report:
    document = _parse(path)
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise BenchError(f"{path} was not written by `weavepy bench --json`")
    try:
        version = _decode(int, document.get("version"), "version")
        if version > VERSION:
            raise BenchError(
                f"{path} has format version {version}, and this weavepy reads up to {VERSION}; "
                "upgrade weavepy"
            )
        if version < 1:
            raise _Damaged("version must be 1 or more")
        report: Report = _decode(Report, document, "")
        _check(report)
    except _Damaged as error:
        raise BenchError(f"{path} is damaged: {error}") from None
    return report


def read_all(paths: Sequence[Path]) -> Report:
    """Joins runs from one machine. Where they share a case and thread count, the later wins."""
    reports = [read(path) for path in paths]
    joined = reports[0]
    cases = {case.key: case for case in joined.cases}
    for path, report in zip(paths[1:], reports[1:], strict=True):
        if (report.machine.cpu, report.machine.cpus) != (joined.machine.cpu, joined.machine.cpus):
            raise BenchError(f"{path} and {paths[0]} come from different machines")
        for case in report.cases:
            earlier = cases[case.key].measurements if case.key in cases else []
            case.measurements[:0] = [m for m in earlier if m.threads not in case.thread_counts]
            cases[case.key] = case
        joined.limits = list(
            {each.threads: each for each in joined.limits + report.limits}.values()
        )
    joined.cases = list(cases.values())
    return joined


def _parse(path: Path) -> Any:
    try:
        with path.open("rb") as file:
            data = file.read(_LARGEST_FILE + 1)
    except OSError as error:
        raise BenchError(f"cannot read {path}: {error.strerror}") from None
    if len(data) > _LARGEST_FILE:
        raise BenchError(f"{path} is over {_LARGEST_FILE >> 20} MiB, too large for a result file")
    if not data.strip():
        raise BenchError(f"{path} is empty")
    try:
        # Given bytes, json detects UTF-8, UTF-16 and byte-order marks.
        return json.loads(data)
    except (ValueError, RecursionError) as error:
        raise BenchError(f"{path} is not valid JSON: {error}") from None


def _decode(kind: Any, value: Any, place: str) -> Any:
    """Builds a value of an annotated type from JSON. Unknown keys are left for newer readers."""
    origin, arguments = get_origin(kind), get_args(kind)
    if origin is types.UnionType:
        return None if value is None else _decode(arguments[0], value, place)
    if origin is Literal:
        _expect(value in arguments, place, f"one of {', '.join(arguments)}", value)
        return value
    if origin is list:
        _expect(isinstance(value, list), place, "a list", value)
        return [_decode(arguments[0], item, f"{place}[{i}]") for i, item in enumerate(value)]
    if origin is dict:
        items = _decode(dict, value, place).items()
        return {key: _decode(arguments[1], item, f"{place}.{key}") for key, item in items}
    if kind in (int, float):
        usable = type(value) in (int, float) and 0 <= value < _LARGEST_NUMBER
        _expect(usable, place, "a number from 0 up", value)
        _expect(kind is float or value == math.floor(value), place, _KINDS[int], value)
        return kind(value)
    if kind in _KINDS:
        _expect(type(value) is kind, place, _KINDS[kind], value)
        return value
    return _decode_record(kind, _decode(dict, value, place), place)


def _decode_record(kind: Any, value: dict[str, Any], place: str) -> Any:
    hints, decoded = get_type_hints(kind), {}
    for field in dataclasses.fields(kind):
        inner = f"{place}.{field.name}".lstrip(".")
        if field.name in value:
            decoded[field.name] = _decode(hints[field.name], value[field.name], inner)
        elif field.default is field.default_factory is dataclasses.MISSING:
            raise _Damaged(f"{inner} is missing")
    return kind(**decoded)


def _expect(holds: bool, place: str, wanted: str, value: Any) -> None:
    if not holds:
        raise _Damaged(f"{place} must be {wanted}, not {json.dumps(value)[:40]}")


def _check(report: Report) -> None:
    """What the types alone do not say."""
    seen = set()
    for i, case in enumerate(report.cases):
        for j, each in enumerate(case.measurements):
            place = f"cases[{i}].measurements[{j}]"
            usable = each.status != "ok" or min(each.rounds, default=0) >= _SHORTEST_TIME
            _expect(usable, f"{place}.rounds", "one or more times above 0", each.rounds)
            key = (case.key, each.contender, each.threads)
            if key in seen:
                raise _Damaged(f"{place} repeats an earlier measurement")
            seen.add(key)
    for i, limits in enumerate(report.limits):
        _expect(bool(limits.bandwidth), f"limits[{i}].bandwidth", "a list of rates", [])
