"""Which threads are asleep in one of this package's waits, and which are at work on tasks."""

import os
import threading
from typing import Any, NamedTuple

_LONG_NAP_SECONDS = 1.0
_MOST_WAKES_EACH_SECOND = 100


class Sleep(NamedTuple):
    signals: tuple[Any, ...]
    untimed: bool
    chunks: list[tuple[int, int]]  # see `bridge.enclosing_chunks`
    native_id: int

    def is_over(self) -> bool:
        return any(signal._fired for signal in self.signals)


asleep: dict[int, Sleep] = {}
# The threads that are running a task, or asleep in one.
serving: set[int] = set()


def longest_nap() -> float:
    """Thousands of sleepers nap for longer, or they would do nothing but queue for the GIL."""
    return max(_LONG_NAP_SECONDS, len(asleep) / _MOST_WAKES_EACH_SECOND)


def everyone_sleeps() -> bool:
    """Whether all tasks do, and all the threads that Python would wait for at exit."""
    users = [each.ident for each in threading.enumerate() if not each.daemon and each.is_alive()]
    return all(thread in asleep for thread in (*users, *serving.copy()))


def _forget_in_child() -> None:
    asleep.clear()
    serving.clear()


os.register_at_fork(after_in_child=_forget_in_child)
