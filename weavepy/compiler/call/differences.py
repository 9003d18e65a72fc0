"""Warns, once, where a function would give other numbers undecorated. See `trace.origins`."""

from __future__ import annotations

import functools
import operator
import sys
import warnings
import weakref
from collections.abc import Callable, Sequence
from typing import Any

from weavepy.compiler import graph
from weavepy.compiler.capture.script import Script, Source
from weavepy.compiler.graph import Node
from weavepy.compiler.trace.origins import Difference, Origins, Question


def watch(
    found: Origins, given: set[Difference], script: Script, output: Callable[[Node], Source] | None
) -> list[Difference]:
    """Has each call look for the differences that depend on its data, and returns the others.

    `given` is shared by a function's traces. `output` adds an output to the graph.
    """
    certain = []
    for difference, conditions in found.differences.items():
        if None in conditions:
            certain.append(difference)
        elif difference not in given:
            warn = functools.partial(warn_once, given, difference)
            if output and (flags := [x for x in conditions if isinstance(x, Node)]):
                either = functools.partial(graph.elementwise, "logical_or")
                script.call(warn, output(functools.reduce(either, flags)))
            if questions := [x for x in conditions if isinstance(x, Question)]:
                poll = _Poll(questions, warn)
                script.call(poll, *poll.sources(script))
    for question, message in found.refusals.items():
        poll = _Poll([question], functools.partial(_refuse, message))
        script.convert(poll, *poll.sources(script))
        poll(*(getattr(found.objects[at], name) for at, name in poll.attributes))
    return certain


def warn_once(given: set[Difference], difference: Difference, differs: object = True) -> None:
    if differs and difference not in given:
        message, filename, line, module = difference
        namespace = getattr(sys.modules.get(module), "__dict__", {})
        registry = namespace.setdefault("__warningregistry__", {})
        warnings.warn_explicit(message, RuntimeWarning, filename, line, module, registry)
        given.add(difference)  # Not if a filter has made it an error: that holds for every call.


def _refuse(message: str, _: bool) -> None:
    raise ValueError(message)


class _Poll:
    """Reports if a question is answered yes. It does not ask twice about the same objects."""

    def __init__(self, questions: Sequence[Question], report: Callable[[bool], None]) -> None:
        self.attributes = list(dict.fromkeys(x for each in questions for x in each.attributes))
        self._tests = [(test, [*map(self.attributes.index, asked)]) for test, asked in questions]
        self._report = report
        self._last: list[weakref.ref[Any]] = []

    def sources(self, script: Script) -> list[Source]:
        return [script.attribute(source, name) for source, name in self.attributes]

    def __call__(self, *objects: object) -> None:
        last = self._last
        if not last or not all(map(operator.is_, map(operator.call, last), objects)):
            if any(test(*(objects[at] for at in asked)) for test, asked in self._tests):
                self._report(True)
                self._tests = []  # Unless that raised, once is enough.
            self._last = [*map(weakref.ref, objects)]
