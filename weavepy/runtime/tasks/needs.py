"""Waiting for tasks that may not have started.

A thread that sleeps leaves its place in the pool, and perhaps one in an executor. It lends them to
one of the tasks that it needs at a time, its guest, which goes ahead of all that are queued. So a
recursion goes depth first, and no limit keeps a waiter from what it waits for.
"""

import time
from collections import deque
from collections.abc import Callable, Iterable

from weavepy.runtime.native import bridge
from weavepy.runtime.tasks import crowds, places
from weavepy.runtime.tasks.starvation import Rescue, dependencies_first
from weavepy.runtime.tasks.waiting import Signal, Task, may_help, wait


def _any_limit() -> bool:
    """Whether a task may be held back for more than a thread. If not, a guest only gains time."""
    return bool(crowds.pressed or places.held.get())


class Needs:
    """Of a thread that waits for `signal`, once or many times. `goals()` are the tasks for that."""

    def __init__(self, signal: Signal, goals: Callable[[], Iterable[Task]]) -> None:
        self._signal, self._goals = signal, goals
        self._rescue = Rescue(signal, goals)
        self._guest: Task | None = None
        self._untried: deque[Task] | None = None

    def wait(self, timeout: float | None = None) -> None:
        if timeout is not None and not timeout > 0:
            return
        rescues = timeout is None and may_help()
        if not (rescues or bridge.holds_place()):
            wait(self._signal, timeout=timeout)
            return

        def has_news() -> bool:
            return self._invite(afresh=_any_limit()) or (rescues and self._rescue.is_due())

        deadline = None if timeout is None else time.monotonic() + timeout
        while not self._signal._fired and (timeout is None or timeout > 0):
            self._invite(afresh=self._untried is None)
            guests = [self._guest] if self._guest else []
            wait(self._signal, *guests, timeout=timeout, has_news=has_news)
            self._rescue.run()
            timeout = None if deadline is None else deadline - time.monotonic()

    def _invite(self, afresh: bool) -> bool:
        """Says whether there is a new guest. Only `afresh` does it go back to the first task."""
        if self._guest and not self._guest._fired:
            return False
        self._guest = None
        if afresh:
            tasks = dependencies_first(self._goals) if _any_limit() else self._goals()
            self._untried = deque(tasks)
        while self._untried:
            task = self._untried.popleft()
            places.lend(places.held.get(), task)
            if task._hurry():
                self._guest = task
                return True
        return False
