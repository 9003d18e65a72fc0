"""How many threads the pool uses."""

import contextlib
import operator
from collections.abc import Iterator
from typing import SupportsIndex

from weavepy.runtime.native import ffi, lib


def _checked_count(count: SupportsIndex) -> int:
    if isinstance(count, bool) or not hasattr(count, "__index__"):
        raise TypeError(f"a thread count must be an integer, not {type(count).__name__}")
    value = operator.index(count)
    if not 1 <= value <= lib.WEAVE_MAX_THREADS:
        raise ValueError(f"a thread count must be from 1 to {lib.WEAVE_MAX_THREADS}, not {value}")
    return value


def get_num_threads() -> int:
    """How many threads a loop started here may use, counting the caller."""
    return int(lib.weave_get_num_threads())


def set_num_threads(n: SupportsIndex) -> None:
    """Sets the count for the whole process. It may exceed the number of cores."""
    lib.weave_set_num_threads(_checked_count(n))


def threads(n: SupportsIndex) -> contextlib.AbstractContextManager[None]:
    """Caps the loops of this thread, and of the work nested in it, at `n` threads.

    A cap only lowers: it lifts neither the process-wide count nor an enclosing cap.
    """
    return _capped(_checked_count(n))


@contextlib.contextmanager
def _capped(cap: int) -> Iterator[None]:
    outer = lib.weave_set_thread_cap(cap)
    try:
        if 0 < outer < cap:
            lib.weave_set_thread_cap(outer)
        yield
    finally:
        lib.weave_set_thread_cap(outer)


def thread_count_reason() -> str:
    """Where the process-wide count came from, such as "2 CPUs in the affinity mask"."""
    return str(ffi.string(lib.weave_private_threads_reason()).decode())
