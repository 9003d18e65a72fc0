"""Bounds the threads that waiting tasks hold.

A task that sleeps keeps its thread. When many tasks of one function sleep, more of them are likely
to do the same, so those are held back and other functions' tasks go ahead. But one that is held may
be the very task that would wake the rest. So the bound gives way for as long as nobody wakes:
quickly if nothing else could wake them, and else slowly.
"""

import os
import time
from collections import deque
from typing import Any

from weavepy.runtime.native import bridge, lib, unwrapped
from weavepy.runtime.tasks import queues, sleepers
from weavepy.runtime.tasks.locking import lock
from weavepy.runtime.tasks.overseer import oversee

# A crowd is full at this many, and so many more for each of the pool's threads.
_SLEEPERS = 32
_SLEEPERS_FOR_EACH_THREAD = 4
_MORE_EACH_SECOND = 32
_STUCK_TICKS = 4  # of the overseer, with everyone asleep, before a crowd may double


class Crowd:
    """The sleeping tasks of one function. The lock guards it."""

    def __init__(self, kind: object) -> None:
        self.kind = kind
        self.sleepers: set[object] = set()
        self.held: queues.Queue = deque()
        self._more = 0
        self._changed = time.monotonic()
        self._stuck_ticks = 0

    def is_full(self) -> bool:
        usual = _SLEEPERS + _SLEEPERS_FOR_EACH_THREAD * int(lib.weave_private_process_threads())
        return len(self.sleepers) >= usual + self._more

    def leave(self, sleeper: object) -> None:
        self.sleepers.discard(sleeper)
        self._changed, self._stuck_ticks = time.monotonic(), 0
        if self.held:
            bridge.request_worker()
        self.review()

    def review(self) -> None:
        if self.held or self.is_full():
            pressed[self.kind] = self
        else:
            pressed.pop(self.kind, None)
            if not self.sleepers and _crowds.get(self.kind) is self:
                del _crowds[self.kind]

    def give_way(self) -> bool:
        if self.held and self.is_full():
            self._stuck_ticks = self._stuck_ticks + 1 if sleepers.everyone_sleeps() else 0
            stuck = self._stuck_ticks >= _STUCK_TICKS
            if stuck or time.monotonic() - self._changed >= 1:
                self._more += len(self.sleepers) if stuck else _MORE_EACH_SECOND
                self._changed, self._stuck_ticks = time.monotonic(), 0
        if self.held and not self.is_full():
            bridge.request_worker()
        return bool(self.held)


_crowds: dict[object, Crowd] = {}
# Those that are full or hold tasks. Nearly always there is none, and workers look no further.
pressed: dict[object, Crowd] = {}


def _kind_of(function: Any) -> object:
    """What the tasks of one function have in common, although each may have its own closure."""
    function = unwrapped(function)
    return getattr(function, "__code__", None) or type(function)


def join(function: object, sleeper: object) -> Crowd:
    """With the lock held."""
    kind = _kind_of(function)
    crowd = _crowds.get(kind) or _crowds.setdefault(kind, Crowd(kind))
    crowd.sleepers.add(sleeper)
    crowd.review()
    return crowd


def hold(function: object, task: Any) -> bool:
    """Keeps the task for later if its crowd is full, unless somebody waits for its result."""
    with lock:
        crowd = pressed.get(_kind_of(function))
        if not crowd or task._wanted or not crowd.is_full():
            return False
        crowd.held.append(task._ticket)
        oversee(crowd.give_way)
        return True


def take_held() -> Any:
    """A task for which there is room again, or None."""
    with lock:
        for crowd in list(pressed.values()):
            task = None if crowd.is_full() else queues.take_oldest(crowd.held)
            crowd.review()
            if task:
                bridge.request_worker()
                return task
    return None


def _forget_in_child() -> None:
    _crowds.clear()
    pressed.clear()


os.register_at_fork(after_in_child=_forget_in_child)
