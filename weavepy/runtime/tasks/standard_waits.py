"""Makes `concurrent.futures.wait` and `as_completed` waits that the pool can see.

Each adds a waiter to the `_waiters` of all its futures, and only then sleeps on the waiter's event.
"""

from functools import partial
from typing import Any

from weavepy.runtime.tasks import queues
from weavepy.runtime.tasks.needs import Needs
from weavepy.runtime.tasks.waiting import Signal


class Waiters(list[Any]):
    def __init__(self, ticket: queues.Ticket) -> None:
        self._ticket = ticket

    def append(self, waiter: Any) -> None:
        if not isinstance(waiter.event, _Event):
            waiter.event = _Event()
        waiter.event.tickets.append(self._ticket)
        super().append(waiter)


class _Event:
    """A `threading.Event`, as far as those functions use one."""

    def __init__(self) -> None:
        self.tickets: list[queues.Ticket] = []
        self._signal = Signal()
        self._needs = Needs(self._signal, partial(queues.tasks_of, self.tickets))

    def set(self) -> None:
        """Takes no lock: another kind of future calls this while it holds its own."""
        self._signal._fire()

    def clear(self) -> None:
        self._signal._fired = False

    def wait(self, timeout: float | None = None) -> bool:
        self._needs.wait(timeout)
        return self._signal._fired
