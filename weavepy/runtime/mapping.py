"""`wp.map`. csrc/python/map.c calls the function."""

from collections.abc import Callable, Iterable, Sequence
from types import FunctionType
from typing import Any, TypeVar

from weavepy.runtime.compiled import as_task
from weavepy.runtime.native import bridge, name_of, unwrapped
from weavepy.runtime.progress import progress_bar

T = TypeVar("T")


def map(fn: Callable[..., T], /, *iterables: Iterable[Any], progress: bool = False) -> list[T]:
    """`list(map(fn, *iterables))`, with the calls on the pool's threads.

    Lists, tuples, ranges and NumPy arrays are indexed in place. Other iterables are read first, on
    this thread, until the shortest ends. If calls raise, the exception is the earliest item's.
    """
    if not callable(fn):
        raise TypeError(f"the function to map must be callable, not {type(fn).__name__}")
    columns = _columns(iterables)
    count = len(columns[0]) if len(columns) == 1 else min([len(each) for each in columns])
    label, call = (fn, fn) if type(fn) is FunctionType else (unwrapped(fn), as_task(fn))
    if not progress:
        return bridge.run_map(count, None, None, label, call, columns)
    with progress_bar(count, name_of(fn)) as report:
        return bridge.run_map(count, None, report, label, call, columns)


def _columns(iterables: tuple[Any, ...]) -> tuple[Sequence[Any], ...]:
    """A sequence for each argument of the function."""
    for iterable in iterables:
        if not _is_indexed(iterable):
            break
    else:
        if not iterables:
            raise TypeError("map needs at least one iterable")
        return iterables
    if len(iterables) == 1:
        return (list(iterables[0]),)
    # In step, since some may be endless, or the same iterator.
    rows = list(zip(*iterables, strict=False))
    return tuple([row[column] for row in rows] for column in range(len(iterables)))


def _is_indexed(iterable: Any) -> bool:
    """Whether `iterable[i]` is known to be its i-th item, on any thread."""
    kind = type(iterable)
    if kind is list or kind is tuple:
        return True
    if kind is range:
        return bool(max(abs(iterable.start), abs(iterable.stop), abs(iterable.step)) < 2**62)
    return kind.__name__ == "ndarray" and kind.__module__ == "numpy" and iterable.ndim > 0
