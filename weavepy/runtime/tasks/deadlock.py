"""Sees that no thread of the process will ever wake, even from a lock that the pool cannot see.

Only a thread of this process can end an untimed wait on a private futex, which is what Python's
locks, events and queues come down to. Linux shows each thread's system call. Where it does not, no
deadlock is ever found.
"""

import os
import signal
import threading
import time
from pathlib import Path

from weavepy.runtime.tasks import overseer, queues, sleepers

_THREADS = Path("/proc/self/task")
_FUTEX = {"x86_64": "202", "aarch64": "98"}.get(os.uname().machine)
_WAIT, _WAIT_BITSET, _PRIVATE, _REAL_TIME = 0, 9, 128, 256
_LOOK_SECONDS = 0.25
# A sleeper takes two naps to start work that is stuck, and a crowd a second to give way.
_STILL_NAPS = 2.5


class Watch:
    """For a thread that does nothing but wait for the others."""

    def __init__(self) -> None:
        self._seen: object = None
        self._looked = self._changed = time.monotonic()

    def sees_deadlock(self) -> bool:
        if (now := time.monotonic()) - self._looked < _LOOK_SECONDS:
            return False
        before, self._seen = self._seen, _standstill()
        self._looked = time.monotonic()
        if self._seen is None or self._seen != before:
            self._changed = self._looked
        return now - self._changed > _STILL_NAPS * sleepers.longest_nap()


def _standstill() -> object:
    """None if anything may wake a thread. Otherwise a value that changes when one has woken."""
    handlers = map(signal.getsignal, signal.valid_signals())
    if any(callable(each) and each is not signal.default_int_handler for each in handlers):
        return None
    asleep = sleepers.asleep.copy().values()
    # These wake now and then, but only to look round.
    napping = {sleep.native_id for sleep in asleep if sleep.untimed and not sleep.is_over()}
    napping.add(overseer.native_id)
    switches = {}
    try:
        for thread in _THREADS.iterdir():
            if (number := int(thread.name)) in napping or number == threading.get_native_id():
                continue
            status = (thread / "status").read_text(errors="replace").splitlines()
            if status[0].endswith("weave-sentinel"):
                continue
            if not _waits_for_ever((thread / "syscall").read_text().split()):
                return None
            switches[number] = [line for line in status if "ctxt_switches" in line]
    except OSError:
        return None
    return switches, queues.progress()


def _waits_for_ever(call: list[str]) -> bool:
    if len(call) < 5 or call[0] != _FUTEX:
        return False
    operation, timeout = int(call[2], 16) & ~_REAL_TIME, int(call[4], 16)
    return operation in (_WAIT | _PRIVATE, _WAIT_BITSET | _PRIVATE) and not timeout
