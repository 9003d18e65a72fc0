"""What becomes of unfinished tasks at exit and at a fork."""

import atexit
import logging
import os
import time
from typing import Any

from weavepy.runtime.native import bridge, lib
from weavepy.runtime.tasks import deadlock, queues, sleepers
from weavepy.runtime.tasks.failures import Failure, failures
from weavepy.runtime.tasks.futures import CANCELLED, FINISHED, PENDING, Future, retire
from weavepy.runtime.tasks.locking import lock
from weavepy.runtime.tasks.waiting import Signal, wait

_POLL_SECONDS = 0.002
# Going through many tasks holds the lock, so it gets one part in this many of the time.
_REST_RATIO = 10
# A loop whose chunks all sleep may be about to start another.
_GRACE_SECONDS = 0.1

# Once this is set, each spawn passes through the lock. So whoever holds that sees every task, or
# sees the task that spawns it as running.
exiting = False


def _can_progress(future: Future[Any]) -> bool:
    if future._state == PENDING:
        return not future._unmet
    if future._state == CANCELLED:
        return False
    return not future._awaited or any(signal._fired for signal in future._awaited)


def _stuck_chunks() -> dict[int, int]:
    """Those that sleep with no end in sight, each with the thread that called its loop."""
    return {
        chunk: caller
        for sleep in sleepers.asleep.copy().values()
        if sleep.untimed and not sleep.is_over()
        for chunk, caller in sleep.chunks
    }


def _finish_at_exit() -> None:
    """Waits for tasks as Python waits for threads, but not for those that nothing will release."""
    global exiting
    exiting, moved, watch = True, time.monotonic(), deadlock.Watch()
    while True:
        began = time.thread_time()
        with lock:
            tasks = [future for future in queues.unfinished() if not future._daemon]
            stuck = _stuck_chunks() if tasks else {}
            callers = set(stuck.values())
            if (stuck and bridge.running_chunks() > len(stuck)) or any(
                _can_progress(task) and task._ticket.get("taker") not in callers for task in tasks
            ):
                moved = time.monotonic()
            elif not stuck or time.monotonic() - moved > _GRACE_SECONDS:
                break
        if watch.sees_deadlock():
            logging.getLogger("weavepy").warning(
                "exit leaves %d unfinished task(s): every thread is blocked for good", len(tasks)
            )
            break
        rest = max(_POLL_SECONDS, _REST_RATIO * (time.thread_time() - began))
        if not (bridge.short_of_threads() and lib.weave_private_run_stranded()):
            wait(Signal(), timeout=rest)
    for failure in list(failures):
        failure.log()


def _fail_in_child() -> None:
    """The parent's tasks, with their errors and callbacks, stay the parent's."""
    for failure in failures:
        failure.seen = True
    if not (left := queues.unfinished()):
        return
    error = RuntimeError("the task was left behind in the parent process")
    failure = Failure(error, "of the parent")
    with lock:
        for future in left:
            future._watch()
            future._done_callbacks, future._standard_waiters = (), None
            future._ticket.pop("task", None)
        for future in left:
            if not future._fired:
                future._settle(FINISHED, failure)
    failure.seen = not failure.scopes
    retire(left)


atexit.register(_finish_at_exit)
os.register_at_fork(after_in_child=_fail_in_child)
