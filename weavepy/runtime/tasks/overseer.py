"""A thread that looks now and then at work which may be stuck. It exists only while some may be."""

import os
import threading
import time
from collections.abc import Callable

from weavepy.runtime.native import bridge
from weavepy.runtime.tasks.locking import lock

# It is called with the lock held, and says whether to call it again.
Duty = Callable[[], bool]

_TICK_SECONDS = 0.005
_IDLE_TICKS = 20

_duties: set[Duty] = set()
_running = False
native_id = 0  # of the thread, while there is one


def oversee(duty: Duty) -> None:
    """With the lock held."""
    global _running
    _duties.add(duty)
    _running = _running or bridge.start_thread(_tick)


def _tick() -> None:
    global _running, native_id
    idle, native_id = 0, threading.get_native_id()
    while True:
        time.sleep(_TICK_SECONDS)
        with lock:
            idle = 0 if _duties else idle + 1
            if idle == _IDLE_TICKS:
                _running, native_id = False, 0
                return
            _do_duties()


def _do_duties() -> None:
    for duty in list(_duties):
        _duties.discard(duty)  # first, since a finaliser may give it new work
        if duty():
            _duties.add(duty)


def _forget_in_child() -> None:
    global _running
    _running = False
    _duties.clear()


os.register_at_fork(after_in_child=_forget_in_child)
