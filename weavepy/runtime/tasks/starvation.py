"""A waiter's last resort when no worker comes for the tasks that it needs.

The pool cannot see that a task is blocked on a lock. If a waiter holds that lock, such tasks can
take every permit, and what the waiter needs stays in the queue for ever. So when the queue stands
still, the waiter runs those tasks itself. It does not do so at once, since a dependency may outlast
the wait: another can fail first.
"""

from collections import deque
from collections.abc import Iterable, Sequence
from concurrent.futures._base import RUNNING
from graphlib import TopologicalSorter

from weavepy.runtime.tasks.waiting import Signal, Task, lock

# These run without a permit having come free. Long tasks stall the queue too, so only one of them
# is at work at a time, and the thread count is exceeded by no more than that one.
_rescued: set[Task] = set()


class Rescue:
    """What a thread calls between its naps, while it waits for `signal` and so for `goals`."""

    def __init__(self, signal: Signal, goals: Iterable[Task], queue: Iterable[Task]) -> None:
        self._signal, self._goals, self._queue = signal, goals, queue
        self._oldest: int | None = None  # the id of the queue's head at the last call

    def __call__(self) -> None:
        with lock:
            before, self._oldest = self._oldest, next(map(id, self._queue), None)
            if before is None or before != self._oldest or _under_way():
                return
            needed = deque(_dependencies_first(self._goals))
        while needed and not self._signal._fired:
            _run_if_ready(needed.popleft())


def _under_way() -> bool:
    return any(future._state == RUNNING and not future._awaited for future in list(_rescued))


def _run_if_ready(future: Task) -> None:
    with lock:
        if _under_way() or not future._claim():
            return
        _rescued.add(future)
    try:
        future._run()
    finally:
        _rescued.discard(future)
        del future  # an exception's traceback leads back to this frame


def _dependencies_first(goals: Iterable[Task]) -> Iterable[Task]:
    """With the lock held. The goals and all the tasks that hold them back, in an order to run."""
    graph: dict[Task, Sequence[Task]] = {}
    stack = list(goals)
    while stack:
        if (future := stack.pop()) not in graph:
            graph[future] = future._unmet_tasks()
            stack += graph[future]
    return TopologicalSorter(graph).static_order()
