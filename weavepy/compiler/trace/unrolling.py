"""Which loops a trace unrolls. The others split the function, and are compiled as loops."""

from __future__ import annotations

import dis
from collections.abc import Hashable
from typing import Any

from weavepy.compiler.trace.context import active_trace, current_trace
from weavepy.compiler.trace.errors import Splits, user_frame

# Unrolled steps fuse with one another, but each takes milliseconds to compile.
MOST_TRIPS = 32  # of one `while`, or of one run of a loop over a range or over rows
MOST_TINY_TRIPS, MOST_STRICT_TINY_TRIPS = 12, 128  # in all, of any loop whose arrays are all tiny
MOST_WRITES = 64  # to parts of one array, by any loop
MOST_TRIPS_IN_ALL = 1024  # of any loop, and the calls of a function by itself

_SKIPPED = frozenset(dis.opmap[name] for name in ("CACHE", "CALL"))


def _roll() -> None:
    if current_trace().may_roll:
        raise Splits("it has a long loop")


def note_trip(site: Hashable, most: int) -> None:
    if (trace := active_trace()) is None:
        return
    trips, tiny, operations, large = trace.trips.get(site, (0, 0, -1, -1))
    tiny += trace.operations > operations and trace.large_operations == large
    trace.trips[site] = trips + 1, tiny, trace.operations, trace.large_operations
    most_tiny = MOST_TINY_TRIPS if trace.may_split else MOST_STRICT_TINY_TRIPS
    if (
        trips >= most
        or tiny >= most_tiny
        or (trace.may_split and trace.longest_writes > MOST_WRITES)
    ):
        _roll()


def rows(count: Any) -> range:
    """The indices for a loop over an array."""
    if current_trace().may_roll and count > MOST_TRIPS:
        _roll()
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
        if step and (stop - start) * (1 if step > 0 else -1) > MOST_TRIPS * abs(step):
            _roll()
    if len(items := range(*bounds)) > MOST_TRIPS:
        _roll()
    return items
