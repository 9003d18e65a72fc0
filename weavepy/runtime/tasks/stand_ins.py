"""Threads that run tasks in the place of another, which sleeps where the pool cannot see it.

A task that hands work to an executor may wait for it in any way: Dask reads a queue, joblib polls
and asyncio selects. Such tasks can take every place in the pool, and their work would never start.
So the work is also given to the task's escort, which starts a thread for it once the task's own
thread has stopped using the CPU.
"""

import os
import threading
import time
import weakref
from collections import deque
from concurrent.futures._base import RUNNING

from weavepy.runtime.native import bridge
from weavepy.runtime.tasks import places, queues, sleepers
from weavepy.runtime.tasks.locking import lock
from weavepy.runtime.tasks.overseer import oversee
from weavepy.runtime.tasks.queues import here
from weavepy.runtime.tasks.starvation import dependencies_first
from weavepy.runtime.tasks.waiting import Task

# A thread that gets less than this share of a core is taken to be asleep.
_IDLE_SHARE = 0.1
# To exceed `max_workers` by mistake does more harm than one thread too many, so that takes longer.
_IDLE_SECONDS_TO_LEND = 0.2
_LINGER_SECONDS = 0.02
# Going through a long backlog holds the lock, so it gets one part in this many of the time.
_REST_RATIO = 10


class Escort:
    """Of the task that makes it, or else of the thread, which is in a loop's chunk."""

    def __init__(self, held: tuple[places.Places, ...]) -> None:
        self.held = held
        self._owner = weakref.ref(here.task) if here.task else None
        self._thread = threading.get_ident()
        self._clock = time.pthread_getcpuclockid(self._thread)
        self._tickets: queues.Queue = deque()
        self._standing_in = self._lends = False
        self._bell = threading.Lock()  # released when there is news for a thread that lingers
        self._last_look: tuple[float, float] | None = None  # the time, and the CPU time
        self._idle_seconds = self._rest_until = 0.0

    def add(self, ticket: queues.Ticket) -> None:
        with lock:
            self._tickets.append(ticket)
            oversee(self._look)
            if self._bell.locked():
                self._bell.release()

    def _has_lapsed(self) -> bool:
        return self._owner is not None and getattr(self._owner(), "_state", None) != RUNNING

    def _is_needed(self) -> bool:
        """In one of our own waits, the thread has left its place to a spare."""
        return not self._has_lapsed() and self._thread not in sleepers.asleep

    def _tasks(self) -> list[Task]:
        began = time.monotonic()
        tasks = dependencies_first(self._goals)
        self._rest_until = began + _REST_RATIO * (time.monotonic() - began)
        return tasks

    def _goals(self) -> list[Task]:
        self._tickets = deque(ticket for ticket in self._tickets if "task" in ticket)
        return queues.tasks_of(self._tickets)

    def _may_lend_to(self, task: Task) -> bool:
        """A callback is the sign that the owner waits for it."""
        return self._lends and bool(task._done_callbacks) and places.waits_in(self.held, task)

    # ---- On the overseer's thread ----

    def _look(self) -> bool:
        last, self._last_look = self._last_look, None
        while self._tickets and "task" not in self._tickets[0]:
            self._tickets.popleft()
        if self._has_lapsed() or not self._tickets:
            return False
        if self._standing_in or not self._is_needed():
            return True
        try:
            self._last_look = now, used = time.monotonic(), time.clock_gettime(self._clock)
        except OSError:  # the thread has ended
            return False
        if not last or used - last[1] >= _IDLE_SHARE * (now - last[0]):
            self._idle_seconds = 0
            return True
        self._idle_seconds += now - last[0]
        self._lends |= self._idle_seconds > _IDLE_SECONDS_TO_LEND
        if now > self._rest_until and any(
            task._is_ready() or self._may_lend_to(task) for task in self._tasks()
        ):
            self._standing_in = bridge.start_thread(self._stand_in)
        return True

    # ---- On the thread that stands in ----

    def _stand_in(self) -> None:
        here.loans = (self._is_needed,)
        try:
            while self._is_needed():
                if not (self._run_all() or self._bell.acquire(True, _LINGER_SECONDS)):
                    break
                if self._rest_until > time.monotonic() + _LINGER_SECONDS:
                    break
        finally:
            self._standing_in = False

    def _run_all(self) -> bool:
        """Says whether there was any to run."""
        tasks, ran = deque(self._tasks()), False
        sleepers.serving.add(thread := threading.get_ident())
        try:
            while tasks and self._is_needed():
                if self._may_lend_to(tasks[0]):
                    places.lend(self.held, tasks[0])
                if tasks[0]._claim():
                    ran = True
                    tasks.popleft()._run()
                else:
                    tasks.popleft()
        finally:
            sleepers.serving.discard(thread)
            tasks.clear()  # an exception's traceback leads back to this frame
        return ran


class _Own(threading.local):
    escort: Escort | None = None
    ticket: queues.Ticket | None = None  # of the task that it belongs to


_own = _Own()


def own_escort() -> Escort | None:
    """That of the work which the code here hands on. A thread that holds no place needs none."""
    if not bridge.holds_place():
        return None
    ticket, held = here.task._ticket if here.task else None, places.held.get()
    if not _own.escort or _own.ticket is not ticket or _own.escort.held != held:
        _own.escort, _own.ticket = Escort(held), ticket
    return _own.escort


def _forget_in_child() -> None:
    _own.escort = None  # its clock and its thread are the parent's


os.register_at_fork(after_in_child=_forget_in_child)
