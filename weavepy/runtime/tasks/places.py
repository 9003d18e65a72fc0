"""Keeps the tasks of an executor to its `max_workers`."""

import contextvars
from collections import OrderedDict
from typing import Any

from weavepy.runtime.tasks.locking import lock
from weavepy.runtime.tasks.waiting import Signal


class Places:
    """Each task depends on a signal of its own, which is its turn. The lock guards all this."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self._taken: set[Any] = set()
        self._waiting: OrderedDict[Any, Signal] = OrderedDict()

    def enter(self, task: Any, context: contextvars.Context) -> Signal:
        if self not in (around := held.get()):
            context.run(held.set, (*around, self))
        turn = self._waiting[task] = Signal()
        self._fill()
        return turn

    def leave(self, task: Any) -> None:
        self._taken.discard(task)
        self._waiting.pop(task, None)
        self._fill()

    def admit(self, task: Any) -> None:
        """Gives it its turn, even beyond the limit."""
        if turn := self._waiting.get(task):
            self._taken.add(task)
            turn._release()
            del self._waiting[task]

    def _fill(self) -> None:
        while self._waiting and len(self._taken) < self.limit:
            self.admit(next(iter(self._waiting)))


# Those in which the code here has a place, through any loops and tasks.
held: contextvars.ContextVar[tuple[Places, ...]] = contextvars.ContextVar(
    "weavepy_places", default=()
)


def waits_in(own: tuple[Places, ...], task: Any) -> bool:
    return any(task in places._waiting for places in own)


def lend(own: tuple[Places, ...], task: Any) -> None:
    """Lets `task` start in the place of a waiter, if it waits for its turn in the same executor."""
    for places in own:
        with lock:
            places.admit(task)
