"""Things that happen once, and how a thread waits for them."""

import _thread
import math
import sys
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any, Protocol

from weavepy.runtime.forking import hold_across_fork
from weavepy.runtime.native import bridge, lib


class _InterruptibleLock(_thread.RLock):  # type: ignore[misc]
    """Python 3.14 looks for signals after a built-in `__enter__` and before the block is guarded,
    so Ctrl-C would leave a plain lock held."""

    def __enter__(self: Any) -> None:  # type: ignore[override]
        held = self._recursion_count()
        try:
            self.acquire()
        except BaseException:
            if self._recursion_count() > held:
                self.release()
            raise


# Guards all the state of this package. It is re-entrant because a finaliser or a signal handler
# may use tasks. Nothing waits, and no task or callback runs, while it is held.
lock: Any = _InterruptibleLock() if sys.version_info >= (3, 14) else threading.RLock()
hold_across_fork(lock, innermost=True)

# The main thread wakes to look for signals that another thread caught. Any waiter wakes to see
# whether the pool is short of threads, and very often once it is.
_NAP_SECONDS = 0.05
_LONG_NAP_SECONDS = 1.0
_SHORT_NAP_SECONDS = 0.002
_FIRST_RESCUE_SECONDS = 0.004
# Helping adds to the C stack too, whatever the recursion limit.
_DEEPEST_HELPER = 2000


class Signal:
    """The base of whatever can be waited for."""

    _fired = False
    _path = 0  # for profiles: the longest chain of work that leads to it
    _gates: "set[threading.Lock] | None" = None
    _dependents: list[Any] | None = None  # the futures that wait for it

    def _fire(self) -> None:
        self._fired = True
        for gate in self._gates or ():
            if gate.locked():
                gate.release()


class Task(Protocol):
    """What a waiter needs of a future, to run it or to see what holds it back."""

    _state: str
    _awaited: tuple[Signal, ...]

    def _unmet_tasks(self) -> "Sequence[Task]": ...
    def _claim(self) -> bool: ...
    def _run(self) -> None: ...


class _Here(threading.local):
    task: Task | None = None


here = _Here()


def may_help() -> bool:
    """Whether this thread may run a task that it awaits.

    The user's own threads do not, so that Ctrl-C and their thread-local state never reach a task.
    """
    if not bridge.is_worker() and not bridge.short_of_threads():
        return False
    try:
        sys._getframe(min(sys.getrecursionlimit() // 2, _DEEPEST_HELPER))
    except ValueError:  # the stack is not that deep
        return True
    return False


def wait(
    *signals: Signal, timeout: float | None = None, rescue: Callable[[], None] | None = None
) -> None:
    """Returns when one of `signals` has fired, or when the time is up. Meanwhile it calls `rescue`,
    ever more rarely."""
    gate = threading.Lock()
    gate.acquire()
    task = here.task
    try:
        with lock:
            for signal in signals:
                if signal._fired:
                    return
                if signal._gates is None:
                    signal._gates = set()
                signal._gates.add(gate)
            if task and timeout is None:
                task._awaited = signals
        _park(gate, timeout, rescue)
    finally:
        with lock:
            for signal in signals:
                if signal._gates:
                    signal._gates.discard(gate)
            if task:
                task._awaited = ()


def _park(gate: threading.Lock, timeout: float | None, rescue: Callable[[], None] | None) -> None:
    if sys.is_finalizing():
        raise RuntimeError("cannot wait for a task while the interpreter is shutting down")
    deadline = math.inf if timeout is None else time.monotonic() + timeout
    longest = _NAP_SECONDS if bridge.on_main_thread() else _LONG_NAP_SECONDS
    nap = _FIRST_RESCUE_SECONDS if rescue else longest
    while (left := deadline - time.monotonic()) > 0:
        # If no worker could be started, the waiters are all the threads that there are.
        short = timeout is None and bridge.short_of_threads()
        if bridge.block(gate.acquire, True, min(left, _SHORT_NAP_SECONDS if short else nap)):
            return
        while short and gate.locked() and may_help() and lib.weave_private_run_stranded():
            pass
        if rescue:
            rescue()
            nap = min(2 * nap, longest)


def insist(step: Callable[[], None]) -> None:
    """Sees `step` through even if Ctrl-C cuts it short. It must be safe to repeat."""
    try:
        step()
    except BaseException:
        step()
        raise


def follow(signal: Signal) -> None:
    """Tells a profile that what this thread does next depends on `signal`."""
    if signal._path:
        lib.weave_private_follow_path(signal._path)
