"""The state of one trace. Each thread has its own current trace."""

from __future__ import annotations

import contextlib
import enum
import math
from collections.abc import Hashable, Iterator
from contextvars import ContextVar
from typing import Any

import numpy as np
from numpy.typing import NDArray

from weavepy.compiler.graph import Check, Node, locate
from weavepy.compiler.symbolic import hint
from weavepy.compiler.trace.complex_limits import refuse_unsupported
from weavepy.compiler.trace.errors import (
    Splits,
    TraceError,
    line_of,
    unsupported,
    user_frame,
    user_line,
)

# Each result, view and write counts as one. A whole transformer takes a few thousand.
MAX_OPERATIONS = 50_000
# A lazy result has tasks for each trip of a loop in any case, and is compiled in segments.
MAX_LAZY_OPERATIONS = 1_000_000
# A read looks back through the writes to parts of its array, so their cost grows as their square.
MAX_PARTIAL_WRITES = 1024
TINY = 16  # elements of a result, at most, for a loop to count as one over elements


class Effects(enum.Enum):
    """What becomes of `print`, logging and warnings, and of other effects that no call repeats."""

    RUN = enum.auto()  # They happen while tracing. For a function that is never split.
    HOLD = enum.auto()  # Those three wait until the trace is kept, and the rest are refused.
    REFUSE = enum.auto()  # For a part of a function that has been split.


def _too_long(what: str) -> TraceError:
    error = unsupported(what, "A loop is unrolled if it has no source, or has a line in Python.")
    error.is_control = True
    return error


class Trace:
    def __init__(self) -> None:
        self.effects = Effects.RUN
        self.may_split = False  # whether `prefer_split` is heeded
        self.may_roll = False  # whether a long loop splits the function
        self.trips: dict[Hashable, tuple[int, int, int, int]] = {}  # for `unrolling` to fill
        self.most_unrolled = 0  # operations, while a gradient's function is traced
        self.namespace: Any = np  # what traced code has for NumPy
        self.binder: Any = None  # what makes the stand-ins for the values that it reads
        self.checks: list[Check] = []
        # The parameters that the caller can make static when `NeedsValue` asks for them.
        self.scalar_slots: set[int] = set()
        self.origins: Any = None  # for `origins` to fill
        self.is_lazy = False  # whether some array's data is in chunks that are computed later
        self.cuts_windows = True
        self.cut_at = ""  # the line of the last window that was cut
        # Arrays that NumPy would have share memory with a window, and their values at that time.
        self.copies: list[tuple[Any, Node]] = []
        self.finished = False
        self.operations = self.large_operations = 0
        self.most_writes, self.longest_writes = MAX_PARTIAL_WRITES, 0  # to parts of one array
        self._accepted: set[Node] = set()
        # The user's frame that asked for the trace or the derivative. Its line made no node.
        self.caller = user_frame()
        # What `constants` has learnt so far.
        self.varies: dict[Node, bool] = {}
        self.varies_with_arrays: dict[Node, bool] = {}
        self.values: dict[Node, NDArray[Any]] = {}
        self.folded_bytes = 0

    def locate(self, node: Node) -> None:
        """Gives the user's present line to the new nodes of one operation, or refuses them."""
        refuse_unsupported(node, self._accepted)
        if node.line is None and (frame := user_frame()) is not self.caller:
            locate(node, line_of(frame))

    @contextlib.contextmanager
    def called_from_here(self) -> Iterator[None]:
        outer, self.caller = self.caller, user_frame()
        try:
            yield
        finally:
            self.caller = outer

    def count_operation(self, result: Node) -> None:
        self.locate(result)
        if self.effects is not Effects.RUN and self.binder is not None:
            self.binder.surroundings.before_operation(result, self.effects)
        self.operations += 1
        self.large_operations += self.may_roll and math.prod(map(hint, result.shape)) > TINY
        if self.operations > (most := MAX_LAZY_OPERATIONS if self.is_lazy else MAX_OPERATIONS):
            raise _too_long(f"A trace of more than {most:,} array operations")

    def note_writes(self, count: int) -> None:
        self.longest_writes = max(self.longest_writes, count)
        if count > self.most_writes and not self.is_lazy:
            what = f"A trace of more than {self.most_writes:,} writes to parts of one array"
            raise _too_long(what)


_current: ContextVar[Trace | None] = ContextVar("weavepy_trace", default=None)


@contextlib.contextmanager
def tracing() -> Iterator[Trace]:
    trace = Trace()
    token = _current.set(trace)
    try:
        yield trace
    finally:
        _current.reset(token)
        trace.finished = True
        trace.origins = trace.caller = trace.binder = None
        trace.varies, trace.varies_with_arrays, trace.values = {}, {}, {}
        trace.copies, trace._accepted = [], set()


def active_trace() -> Trace | None:
    """None outside a trace, also in a copy of the context that outlived one."""
    trace = _current.get()
    return None if trace is None or trace.finished else trace


def current_trace() -> Trace:
    trace = active_trace()
    if trace is None:
        raise leak_error()
    return trace


def prefer_split(reason: str) -> None:
    """Leaves the present operation to NumPy, if the function can be split. Else it returns.

    `explain()` gives the reason, which starts in lower case and has no full stop.
    """
    if current_trace().may_split:
        raise Splits(reason)


def leak_error() -> TraceError:
    return TraceError(
        "A traced array was used outside the fused call that made it. It holds no data: return "
        "it from the function rather than storing it or handing it to another thread." + user_line()
    )
