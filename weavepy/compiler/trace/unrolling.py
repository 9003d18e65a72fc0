"""Which loops a trace unrolls. The others split the function, and are compiled as loops."""

from __future__ import annotations

import contextlib
import dis
from collections.abc import Hashable, Iterator
from typing import Any

from weavepy.compiler.trace.context import active_trace, current_trace
from weavepy.compiler.trace.errors import Splits, user_frame

# Unrolled steps fuse with one another, but each takes milliseconds to compile.
MOST_TRIPS = 32  # of one `while`, or of one run of a loop over a range or over rows
MOST_TINY_TRIPS, MOST_STRICT_TINY_TRIPS = 12, 128  # in all, of any loop whose arrays are all tiny
MOST_WRITES = 64  # to parts of one array, by any loop
MOST_TRIPS_IN_ALL = 1024  # of any loop, and the calls of a function by itself
# A gradient's loops are not compiled, but run on a tape, which takes microseconds an operation. So
# they are unrolled until the trace has so many operations: fewer, once a loop has so many trips.
MOST_GRADIENT_OPERATIONS = 16_000
MANY_GRADIENT_TRIPS, MOST_OPERATIONS_WITH_MANY_TRIPS = 256, 5_000

_SKIPPED = frozenset(dis.opmap[name] for name in ("CACHE", "CALL"))


def _roll() -> None:
    if current_trace().may_roll:
        raise Splits("it has a long loop")


@contextlib.contextmanager
def for_gradient() -> Iterator[None]:
    trace = current_trace()
    outer = trace.most_unrolled
    trace.most_unrolled = outer or MOST_GRADIENT_OPERATIONS
    try:
        yield
    finally:
        trace.most_unrolled = outer


def _expect(span: Any, step: Any = 1) -> None:
    """A loop is about to make `span / step` trips."""
    trace = current_trace()
    if span > (MOST_TRIPS_IN_ALL if trace.most_unrolled else MOST_TRIPS) * step:
        _roll()
    if trace.most_unrolled and span > MANY_GRADIENT_TRIPS * step:
        trace.most_unrolled = MOST_OPERATIONS_WITH_MANY_TRIPS


def note_trip(site: Hashable, most: int) -> None:
    if (trace := active_trace()) is None:
        return
    trips, tiny, operations, large = trace.trips.get(site, (0, 0, -1, -1))
    tiny += trace.operations > operations and trace.large_operations == large
    trace.trips[site] = trips + 1, tiny, trace.operations, trace.large_operations
    most_tiny = MOST_TINY_TRIPS if trace.may_split else MOST_STRICT_TINY_TRIPS
    fills_an_array = trace.may_split and trace.longest_writes > MOST_WRITES
    if trace.most_unrolled:
        if trips >= MANY_GRADIENT_TRIPS:
            trace.most_unrolled = min(trace.most_unrolled, MOST_OPERATIONS_WITH_MANY_TRIPS)
        if trips >= MOST_TRIPS and trace.operations > trace.most_unrolled:
            _roll()
    elif trips >= most or tiny >= most_tiny or fills_an_array:
        _roll()


def rows(count: Any) -> range:
    """The indices for a loop over an array."""
    if current_trace().may_roll:
        _expect(count)
    return range(count)


def loop_range(*bounds: Any) -> Any:
    """For `range`. A symbol among the bounds is compared, and pinned only if the loop is short."""
    frame = user_frame()
    if frame is None or not current_trace().may_roll or len(bounds) > 3:
        return NotImplemented
    following = (x for x in frame.f_code.co_code[frame.f_lasti + 2 :: 2] if x not in _SKIPPED)
    if next(following) != dis.opmap["GET_ITER"]:
        return NotImplemented
    if all(x.__class__ is int for x in bounds):
        start, stop, step = (0, *bounds, 1) if len(bounds) == 1 else (*bounds, 1)[:3]
        if step:
            _expect((stop - start) * (1 if step > 0 else -1), abs(step))
    _expect(len(items := range(*bounds)))
    return items
