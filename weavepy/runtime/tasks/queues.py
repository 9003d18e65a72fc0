"""Where tasks wait for a worker: a lane for each thread, which the others take from.

A lane holds tickets rather than tasks. Whoever runs or cancels a task empties its ticket and need
not find it, so a ticket may lie in several queues. Nothing here takes a lock: each step is one
operation on a deque, a dict or a set, which is atomic with or without the GIL.
"""

import contextlib
import itertools
import os
import threading
from collections import deque
from collections.abc import Callable, Iterable
from typing import Any

from weavepy.runtime.native import bridge

# "task" is there until the task is taken. futures.py decides its races with the other keys.
Ticket = dict[str, Any]
Queue = deque[Ticket]


class Lane:
    def __init__(self) -> None:
        self.ready: Queue = deque()
        self.unfinished: set[Any] = set()
        self.served = 0


# Threads come and go, so they take these in turn. To share one is only slower.
_lanes = [Lane() for _ in range(2 * (os.cpu_count() or 1) + 2)]
_queues = [lane.ready for lane in _lanes]
_threads, _turns = itertools.count(), itertools.count()

# What sleeping tasks wait for. Taking the newest first makes a recursion go depth first.
_urgent: Queue = deque()


class _Here(threading.local):
    task: Any = None  # the innermost that this thread is running
    function: object = None  # that of the outermost: see crowds.py
    # An extra thread has another's place for as long as all these say so. It has none without any.
    loans: tuple[Callable[[], bool], ...] = ()

    def __init__(self) -> None:
        self.lane = _lanes[next(_threads) % len(_lanes)]


here = _Here()


def push(ticket: Ticket) -> None:
    here.lane.ready.append(ticket)
    bridge.request_worker()


def push_urgent(ticket: Ticket) -> None:
    _urgent.append(ticket)
    bridge.request_worker()


def any_queued() -> bool:
    return bool(_urgent) or any(_queues)


def tasks_of(tickets: Iterable[Ticket]) -> list[Any]:
    """Those that nobody has taken."""
    return [task for ticket in tickets if (task := ticket.get("task"))]


def take_oldest(queue: Queue) -> Any:
    """The first task that nobody had taken, or None."""
    while queue:
        try:
            if task := queue.popleft().get("task"):
                return task
        except IndexError:
            break
    return None


def take(fairly: bool) -> Any:
    """A task or None. It is one of this thread's own if there is any, except `fairly`."""
    while _urgent:
        with contextlib.suppress(IndexError):
            if task := _urgent.pop().get("task"):
                return task
    if not fairly and (task := take_oldest(here.lane.ready)):
        return task
    busy = list(filter(None, _queues))
    first = next(_turns) % len(busy) if len(busy) > 1 else 0
    for queue in busy[first:] + busy[:first]:
        if task := take_oldest(queue):
            return task
    return None


def drop_spent() -> None:
    """A thread that runs what it has just spawned would fill its lane with empty tickets."""
    ready = here.lane.ready
    try:
        while ready and "task" not in ready[-1]:
            if "task" in (ticket := ready.pop()):  # another thread shares the lane
                push(ticket)
    except IndexError:
        pass


def progress() -> int:
    """A number that changes whenever a worker takes a task."""
    return sum(lane.served for lane in _lanes)


def unfinished() -> list[Any]:
    return [task for lane in _lanes for task in lane.unfinished.copy()]
