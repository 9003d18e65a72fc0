"""A waiter's last resort when no worker comes for the tasks that it needs.

The pool cannot see that a task is blocked on a lock. If a waiter holds that lock, such tasks can
take every permit, and what the waiter needs stays in the queue for ever. So when the queues stand
still, the waiter runs those tasks itself, or an executor's on a new thread. It does not do so at
once, since a dependency may outlast the wait: another can fail first.
"""

from collections import deque
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures._base import PENDING, RUNNING
from functools import partial
from graphlib import TopologicalSorter

from weavepy.runtime.native import bridge
from weavepy.runtime.tasks import queues
from weavepy.runtime.tasks.locking import lock
from weavepy.runtime.tasks.waiting import Signal, Task

# These run without a permit having come free. Long tasks stall the queue too, so only one of them
# is at work at a time, and the thread count is exceeded by no more than that one.
_rescued: set[Task] = set()


class Rescue:
    """Of a thread that waits for `signal`, and so for `goals()`."""

    def __init__(self, signal: Signal, goals: Callable[[], Iterable[Task]]) -> None:
        self._signal, self._goals = signal, goals
        self._progress: int | None = None  # at the last look
        self._needed: deque[Task] = deque()

    def is_due(self) -> bool:
        before, self._progress = self._progress, queues.progress()
        if before != self._progress or not queues.any_queued() or _under_way():
            return False
        needed = dependencies_first(self._goals)
        if any(task._is_ready() for task in needed):
            self._needed.extend(needed)
        return bool(self._needed)

    def run(self) -> None:
        """Does nothing unless it was found due."""
        while self._needed and not self._signal._fired:
            _run_if_ready(self._needed.popleft())
        self._needed.clear()


def _under_way() -> bool:
    others = _rescued - {queues.here.task}
    return any(future._state == RUNNING and not future._awaited for future in others)


def _run_if_ready(future: Task) -> None:
    with lock:
        if _under_way() or not future._claim():
            return
        _rescued.add(future)
    run, apart = partial(_run, [future]), future._apart
    del future  # an exception's traceback leads back to this frame
    if not (apart and bridge.start_thread(run)):
        run()


def _run(box: list[Task]) -> None:
    try:
        box[0]._run()
    finally:
        _rescued.discard(box.pop())


def dependencies_first(goals: Callable[[], Iterable[Task]]) -> list[Task]:
    """The goals that have not started and all the tasks that hold them back, in an order to run."""
    graph: dict[Task, Sequence[Task]] = {}
    with lock:
        tasks = list(goals())
        for task in tasks:
            if task._state == PENDING and task not in graph:
                graph[task] = task._unmet_tasks()
                tasks += graph[task]
    return list(TopologicalSorter(graph).static_order() if any(graph.values()) else graph)
