"""Makes symbols of the extents, strides and int arguments that have been seen to vary.

A function's first trace has none, and so gets the plan that is best for its very shapes. Results do
not depend on which numbers are symbols: see `symbolic`.
"""

from __future__ import annotations

from collections.abc import Collection, Hashable
from typing import Any, NamedTuple

import numpy as np

from weavepy.compiler.capture.binding import Retry
from weavepy.compiler.capture.script import Layout, Opcode, Script, Source
from weavepy.compiler.graph.strides import MAX_PATTERN_STRIDE, Strides
from weavepy.compiler.symbolic import Scope, Symbol, hint

_INT64 = range(-(2**63), 2**63)
_MAX_REMEMBERED = 200_000


class Variation:
    """What a function's traces have shown: the first value of each number, and which changed."""

    def __init__(self, expected: Collection[str] = ()) -> None:
        self._first: dict[Hashable, object] = {}
        self._stories: dict[Hashable, tuple[int, int]] = {}
        self.varying: set[Hashable] = set(expected)

    def note(self, key: Hashable, value: object) -> bool:
        """Whether the number under this key varies."""
        if len(self._first) > _MAX_REMEMBERED:
            self._first.clear()
            self._stories.clear()
        if self._first.setdefault(key, value) != value:
            self.varying.add(key)
        return key in self.varying

    def story(self, key: Hashable, extent: int) -> tuple[int, int]:
        """The same for extents that have been equal in every trace, and not just by chance."""
        story = self._stories.get(key, (hash(self._first.get(key)), -1))
        if story[1] != extent:
            story = self._stories[key] = hash(story), extent
        return story


class Measured(NamedTuple):
    """An array's layout, for the trace and for its test."""

    shape: tuple[int, ...]
    strides: Strides
    layout: Layout


class Sizes:
    """The symbols of one attempt at a trace. Without a `variation`, no size is one."""

    def __init__(self, script: Script, scope: Scope, variation: Variation | None) -> None:
        self._script, self._scope, self._variation = script, scope, variation
        self._by_story: dict[tuple[int, int], Symbol] = {}
        self._scalars: dict[Source, Symbol] = {}
        self._plain_ints: dict[int, set[Hashable]] = {}  # the labels of arguments, by value
        self.are_used = False

    def _varies(self, key: Hashable, value: object) -> bool:
        return self._variation is not None and self._variation.note(key, value)

    def _varies_as_int(self, label: str, value: int) -> bool:
        if not (varies := self._varies(label, value)):
            self._plain_ints.setdefault(value, set()).add(label)
        return varies

    def expect_to_vary(self, value: int) -> None:
        """For a seed or a step counter. The arguments that it may be get symbols from the start."""
        if self._variation is not None and value in self._plain_ints:
            self._variation.varying |= self._plain_ints[value]
            raise Retry

    def of_int(self, label: str, value: Any, source: Source) -> Symbol | None:
        if type(value) is not int or value not in _INT64 or not self._varies_as_int(label, value):
            return None
        self.are_used = True
        return self.of_scalar(value, source)

    def hold_ints(self, label: str, value: Any) -> bool:
        """Whether some int in these nested tuples varies."""
        if type(value) is not tuple:
            return type(value) is int and self._varies_as_int(label, value)
        return any([self.hold_ints(f"{label}[{at}]", item) for at, item in enumerate(value)])

    def of_scalar(self, value: Any, source: Source) -> Symbol | None:
        """For a Python or NumPy number. None if no register can hold it."""
        is_int = isinstance(value, int | np.integer)
        if is_int and int(value) not in _INT64:
            return None
        if source not in self._scalars:
            self._script.test(Opcode.NUMBER, source, type(value), len(self._scope.inputs))
            self._scalars[source] = self._scope.input(int(value) if is_int else float(value))
        return self._scalars[source]

    def measure(self, label: str, array: np.ndarray, may_vary: bool) -> Measured:
        """Extents of 0 and 1 are never symbols, since they broadcast and end loops."""
        rank, scope = array.ndim, self._scope
        shape: list[Any] = list(array.shape)
        strides: list[Any] = list(array.strides)
        registers = [-1] * 2 * rank
        for axis, extent in enumerate(array.shape if may_vary else ()):
            if self._varies((label, rank, axis), extent) and extent > 1 and array.size:
                registers[axis], symbol = len(scope.inputs), scope.input(extent, (2, _INT64[-1]))
                # Equal extents share a symbol, so that their arrays have one shape.
                assert self._variation is not None
                story = self._variation.story((label, rank, axis), extent)
                shape[axis] = self._by_story.setdefault(story, symbol)
                guard(symbol == shape[axis])
        dense: Any = array.itemsize
        shuffled = MAX_PATTERN_STRIDE * array.itemsize  # Up to here, kernels need the very stride.
        inward = (
            range(rank)
            if array.flags.f_contiguous > array.flags.c_contiguous
            else range(rank)[::-1]
        )
        for axis in sorted(inward, key=lambda axis: abs(strides[axis])) if may_vary else ():
            stride, is_long = array.strides[axis], array.shape[axis] > 1
            if abs(stride) == hint(dense):
                strides[axis] = dense if stride > 0 else -dense
                is_read = is_long and type(dense) is Symbol
            else:
                is_far = is_long and array.size and abs(stride) > shuffled
                is_read = is_far and self._varies((label, rank, rank + axis), stride)
            if is_read:
                registers[rank + axis], symbol = len(scope.inputs), scope.input(stride)
                if type(strides[axis]) is not Symbol:
                    strides[axis] = symbol
                    guard(symbol * (1 if stride > 0 else -1) > shuffled)
                guard(symbol == strides[axis])
            if is_long and stride:
                dense = abs(strides[axis]) * shape[axis]
        is_read = max(registers, default=-1) >= 0
        self.are_used |= is_read
        layout = array.shape, array.strides, array.dtype, tuple(registers) if is_read else ()
        return Measured(tuple(shape), tuple(strides), layout)


def guard(holds: bool) -> None:
    """For a comparison of symbols that is true now, and must be in each call."""
    assert holds
