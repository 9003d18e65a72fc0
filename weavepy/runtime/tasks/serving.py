"""Taking tasks from the queues and running them."""

import threading
import time
from collections.abc import Callable
from typing import Any

from weavepy.runtime.native import bridge
from weavepy.runtime.tasks import crowds, queues, sleepers
from weavepy.runtime.tasks.queues import here

# A worker runs tasks for this long without giving up the GIL. Then the pool decides again whether
# it is needed, for a loop or at all.
_TURN_SECONDS = 0.001


def _claim_next(fairly: bool) -> Any:
    while task := (crowds.pressed and crowds.take_held()) or queues.take(fairly):
        if not (call := task._call):
            continue
        if not (crowds.pressed and crowds.hold(call[0], task)) and task._claim():
            here.function = call[0]
            here.lane.served += 1
            if queues.any_queued():
                bridge.request_worker()
            return task
    return None


def _serve(seconds: float = _TURN_SECONDS) -> bool:
    """Says whether there was any task."""
    deadline, thread = time.monotonic() + seconds, threading.get_ident()
    outer = here.function  # a waiter serves too, if the pool is short of threads
    sleepers.serving.add(thread)
    try:
        found = bool(task := _claim_next(fairly=True))
        while task:
            task._run()
            task = None  # an exception's traceback leads back to this frame
            if time.monotonic() < deadline:
                task = _claim_next(fairly=False)
        return found
    finally:
        here.function = outer
        if outer is None:
            sleepers.serving.discard(thread)


class Spare:
    """Serves while an extra thread sleeps, which has no permit to leave to the pool's own spares.

    A spare may outlast the sleep, and is then one thread too many. If those had spares in turn they
    would multiply, so they get one only when the queues stand still.
    """

    def __init__(self, is_asleep: Callable[[], bool]) -> None:
        # The loans by which the sleeper has its place, and its own.
        self._loans = (*here.loans, is_asleep) if here.loans else ()
        self._progress: int | None = None  # at the last look
        self._at_work = False

    def start_if_needed(self) -> None:
        before, self._progress = self._progress, queues.progress()
        if self._at_work or not (queues.any_queued() or crowds.pressed):
            return
        if self._has_place() or before == self._progress:
            self._at_work = True
            if not bridge.start_thread(self._work):
                self._at_work = False

    def _has_place(self) -> bool:
        return bool(self._loans) and all(holds() for holds in self._loans)

    def _work(self) -> None:
        here.loans = self._loans
        try:
            while _serve(0) and self._has_place():
                pass
        finally:
            self._at_work = False


bridge.connect_tasks(_serve)
