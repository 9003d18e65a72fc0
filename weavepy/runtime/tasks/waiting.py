"""Things that happen once, and how a thread waits for them."""

import contextlib
import math
import sys
import threading
import time
from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

from weavepy.runtime.native import bridge, lib
from weavepy.runtime.tasks import crowds, sleepers
from weavepy.runtime.tasks.locking import lock
from weavepy.runtime.tasks.queues import here
from weavepy.runtime.tasks.serving import Spare

# The main thread wakes to look for signals that another thread caught. Any waiter wakes to see
# whether the pool is short of threads, and very often once it is.
_NAP_SECONDS = 0.05
_SHORT_NAP_SECONDS = 0.002
_FIRST_LOOK_SECONDS = 0.004
# Helping adds to the C stack too, whatever the recursion limit.
_DEEPEST_HELPER = 2000


class Signal:
    """The base of whatever can be waited for."""

    _fired = False
    _path = 0  # for profiles: the longest chain of work that leads to it
    _gates: "set[threading.Lock] | None" = None
    _dependents: list[Any] | None = None  # the futures that wait for it

    def _watch(self) -> None:
        """With the lock held. From now on it fires with the lock held, if it has not already."""

    def _fire(self) -> None:
        self._fired = True
        if self._gates:
            for gate in self._gates.copy():
                with contextlib.suppress(RuntimeError):  # another signal has opened it
                    gate.release()

    def _release(self) -> None:
        """With the lock held. Fires, and tells the tasks that depend on it."""
        self._fire()
        for dependent in self._dependents or ():
            dependent._meet(self)
        self._dependents = None


class Task(Signal):
    """What a waiter needs of a future, to run it or to see what holds it back."""

    _state: str
    _done_callbacks: Sequence[Callable[[Any], object]] = ()
    _awaited: tuple[Signal, ...] = ()  # what the running task waits for, with no time limit
    _apart = False  # whether its waiters must not run it

    @abstractmethod
    def _is_ready(self) -> bool: ...
    @abstractmethod
    def _unmet_tasks(self) -> "Sequence[Task]": ...
    @abstractmethod
    def _hurry(self) -> bool: ...
    @abstractmethod
    def _claim(self) -> bool: ...
    @abstractmethod
    def _run(self) -> None: ...


def may_help() -> bool:
    """Whether this thread may run a task that it awaits.

    The user's own threads do not, so that Ctrl-C and their thread-local state never reach a task.
    """
    if not bridge.may_run_tasks():
        return False
    try:
        sys._getframe(min(sys.getrecursionlimit() // 2, _DEEPEST_HELPER))
    except ValueError:  # the stack is not that deep
        return True
    return False


def wait(
    *signals: Signal, timeout: float | None = None, has_news: Callable[[], bool] | None = None
) -> None:
    """Returns when one of `signals` has fired, when the time is up, or when `has_news` says so.
    It asks that ever more rarely."""
    if not signals[0]._fired and (timeout is None or timeout > 0):
        bridge.spin_for_server()
    if signals[0]._fired:
        return
    gate = threading.Lock()
    gate.acquire()
    task, crowd = here.task, None
    try:
        with lock:
            for signal in signals:
                signal._watch()
                if signal._gates is None:
                    signal._gates = set()
                signal._gates.add(gate)
                if signal._fired:  # read last, since some fire without the lock
                    return
            if task:
                task._awaited = signals if timeout is None else ()
                if here.function is not None and (timeout is None or timeout > 0):
                    crowd = crowds.join(here.function, gate)
        sleep = sleepers.Sleep(
            signals, timeout is None, bridge.enclosing_chunks(), threading.get_native_id()
        )
        _park(gate, sleep, timeout, has_news)
    finally:
        sleepers.asleep.pop(threading.get_ident(), None)
        with lock:
            for signal in signals:
                if signal._gates:
                    signal._gates.discard(gate)
            if task:
                task._awaited = ()
            if crowd:
                crowd.leave(gate)


def _park(
    gate: threading.Lock,
    sleep: sleepers.Sleep,
    timeout: float | None,
    has_news: Callable[[], bool] | None,
) -> None:
    if sys.is_finalizing():
        raise RuntimeError("cannot wait for a task while the interpreter is shutting down")
    deadline = math.inf if timeout is None else time.monotonic() + timeout
    longest = _NAP_SECONDS if bridge.on_main_thread() else sleepers.longest_nap()
    thread, spare = threading.get_ident(), None
    if bridge.is_extra_thread():
        spare = Spare(lambda: sleepers.asleep.get(thread) is sleep and not sleep.is_over())
    nap = _FIRST_LOOK_SECONDS if has_news or spare else longest
    while (left := deadline - time.monotonic()) > 0:
        # If no worker could be started, the waiters are all the threads that there are.
        short = timeout is None and bridge.short_of_threads()
        sleepers.asleep[thread] = sleep
        if spare:
            spare.start_if_needed()
        if bridge.block(gate.acquire, True, min(left, _SHORT_NAP_SECONDS if short else nap)):
            return
        while short and gate.locked() and may_help():
            sleepers.asleep.pop(thread, None)
            if not lib.weave_private_run_stranded():
                break
        if has_news and has_news():
            return
        nap = min(2 * nap, longest)


def follow(signal: Signal) -> None:
    """Tells a profile that what this thread does next depends on `signal`."""
    if signal._path:
        lib.weave_private_follow_path(signal._path)
