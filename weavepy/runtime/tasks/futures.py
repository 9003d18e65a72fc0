"""A task and its future, which are one object, and the queue of tasks that are ready."""

import concurrent.futures
import contextvars
import sys
import time
from collections import OrderedDict
from collections.abc import Callable
from concurrent.futures import _base
from typing import Any, NoReturn, Protocol, TypeVar

from weavepy.runtime.native import bridge, name_of
from weavepy.runtime.tasks.failures import Failure, failures
from weavepy.runtime.tasks.starvation import Rescue
from weavepy.runtime.tasks.waiting import Signal, follow, here, insist, lock, may_help, wait

T = TypeVar("T")
Call = tuple[Callable[..., Any], tuple[Any, ...], contextvars.Context, int]

PENDING, RUNNING, FINISHED = _base.PENDING, _base.RUNNING, _base.FINISHED
CANCELLED = _base.CANCELLED_AND_NOTIFIED

# A worker runs tasks for this long without giving up the GIL. Then the pool decides again whether
# it is needed, for a loop or at all.
_TURN_SECONDS = 0.001

unfinished: "set[Future[Any]]" = set()
ready: "OrderedDict[Future[Any], None]" = OrderedDict()


class Owner(Protocol):
    """The scope of a task. It is told of each change of the task's state, with the lock held."""

    def note_ready(self, future: "Future[Any]") -> None: ...
    def note_taken(self, future: "Future[Any]") -> None: ...
    def note_failure(self, failure: Failure) -> None: ...
    def note_retired(self, future: "Future[Any]") -> None: ...


class Future(concurrent.futures.Future[T], Signal):
    """The outcome of `spawn`. It works with `concurrent.futures.wait` and `asyncio.wrap_future`."""

    # The base class's fields. Sharing one lock makes a future cheap, and safe across fork.
    _condition: Any = lock
    _state: str = PENDING
    _result: Any = None
    _exception: BaseException | None = None

    _scope: Owner | None = None
    _failure: Failure | None = None
    _unmet: dict[int, Signal] | None = None  # the dependencies that it waits for, by id
    _awaited: tuple[Signal, ...] = ()  # what the running task waits for, with no time limit

    def __init__(self, call: Call, daemon: bool) -> None:
        self._waiters = []
        self._done_callbacks: list[Callable[[Any], object]] = []
        self._call: Call | None = call
        self._daemon = daemon
        self._path = bridge.path()

    def __del__(self, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        if self._failure and not is_finalizing():
            self._failure.lose_reader(id(self))

    def result(self, timeout: float | None = None) -> T:
        """Waits, and returns what the task returned or raises what it raised."""
        if (error := self.exception(timeout)) is None:
            return self._result  # type: ignore[no-any-return]
        try:
            raise error
        finally:
            del self, error  # the traceback holds this frame

    def exception(self, timeout: float | None = None) -> BaseException | None:
        """Waits, and returns what the task raised, or None."""
        if not self._fired:
            self._await(timeout)
        if self._state == CANCELLED:
            raise concurrent.futures.CancelledError
        follow(self)
        if self._failure:
            self._failure.seen = True
        return self._exception

    def cancel(self) -> bool:
        """Keeps the task and its dependents from running, unless it has started."""
        insist(self._cancel)
        return self._state == CANCELLED

    def set_result(self, result: object = None) -> NoReturn:
        raise concurrent.futures.InvalidStateError("only its task can finish this future")

    set_exception = set_running_or_notify_cancel = set_result  # type: ignore[assignment]

    def _cancel(self) -> None:
        with lock:
            settled = self._settle(CANCELLED) if self._may_become(CANCELLED) else []
        retire(settled)

    def _await(self, timeout: float | None) -> None:
        rescue = None
        if timeout is None:
            if here.task is self:
                raise RuntimeError("a task cannot wait for itself")
            if may_help():
                if self._claim():
                    self._run()
                    return
                if self._state == PENDING:
                    rescue = Rescue(self, (self,), ready)
        wait(self, timeout=timeout, rescue=rescue)
        if not self._fired:
            raise TimeoutError

    # ---- With the lock held. Each step may be repeated: see `insist`. ----

    def _depend_on(self, signal: Signal) -> None:
        if signal._fired:
            self._path = max(self._path, signal._path)
            return
        if self._unmet is None:
            self._unmet = {}
        if signal._dependents is None:
            signal._dependents = []
        self._unmet[id(signal)] = signal
        signal._dependents.append(self)

    def _meet(self, signal: Signal) -> None:
        """Counts one dependency as met. The last one queues the task."""
        assert self._unmet is not None
        self._path = max(self._path, signal._path)
        self._unmet.pop(id(signal), None)
        self._queue_if_ready()

    def _unmet_tasks(self) -> "list[Future[Any]]":
        return [need for need in (self._unmet or {}).values() if isinstance(need, Future)]

    def _queue_if_ready(self) -> None:
        if not self._unmet and self._state == PENDING:
            ready[self] = None
            if self._scope:
                self._scope.note_ready(self)
            bridge.request_worker()

    def _may_become(self, state: str) -> bool:
        return self._state == PENDING or (self._state == state == CANCELLED and self in unfinished)

    def _leave_queue(self, state: str) -> None:
        self._state = state
        ready.pop(self, None)
        if self._scope:
            self._scope.note_taken(self)

    def _settle(self, state: str, failure: Failure | None = None) -> "list[Future[Any]]":
        """Ends this future, and with a failure or a cancellation all that depend on it, however
        long the chain. The caller retires them once it has let go of the lock."""
        settled: list[Future[Any]] = [self]
        reached = {self}
        for future in settled:
            future._end(state, failure)
            for dependent in future._dependents or ():
                if state == FINISHED and not failure:
                    dependent._meet(future)
                elif dependent not in reached and dependent._may_become(state):
                    reached.add(dependent)
                    settled.append(dependent)
        return settled

    def _end(self, state: str, failure: Failure | None) -> None:
        if failure:
            self._failure, self._exception = failure, failure.error
            failure.readers.add(id(self))
            failures.add(failure)
            if self._scope:
                self._scope.note_failure(failure)
        self._leave_queue(state)
        if self._unmet:
            self._unmet.clear()  # or their errors would wait for this future to be dropped
        for waiter in () if self._fired else self._waiters:
            if state == CANCELLED:
                waiter.add_cancelled(self)
            elif failure:
                waiter.add_exception(self)
            else:
                waiter.add_result(self)
        self._fire()

    # ---- Running ----

    def _claim(self) -> bool:
        with lock:
            if self._state != PENDING or self._unmet:
                return False
            self._leave_queue(RUNNING)
            return True

    def _run(self) -> None:
        assert self._call
        helper, here.task = here.task, self
        awaited: tuple[Signal, ...] = ()
        if helper:
            awaited, helper._awaited = helper._awaited, (self,)
        failed, value, path = bridge.call_task(*self._call, self._path)
        failure = Failure(value, name_of(self._call[0])) if failed else None
        self._call = None
        settled = []
        with lock:
            if self._state == RUNNING:  # it is not, in the child, if the task has forked
                self._path, self._result = path, None if failed else value
                settled = self._settle(FINISHED, failure)
        try:
            retire(settled)
            if failed and isinstance(value, KeyboardInterrupt) and bridge.on_main_thread():
                self.result()
        finally:
            here.task = helper
            if helper:
                helper._awaited = awaited
            # An exception's traceback leads back to this frame.
            del self, failure, settled, helper, awaited


def retire(settled: "list[Future[Any]]") -> None:
    """Runs the callbacks of futures that have ended. Then nothing waits for them any more."""
    try:
        for future in settled:
            future._call = None
            if future._done_callbacks:
                try:
                    future._invoke_callbacks()  # type: ignore[attr-defined]
                finally:
                    future._done_callbacks = []
    finally:
        with lock:
            for future in reversed(settled):  # so that the rest can still be reached from the first
                if future._scope:
                    future._scope.note_retired(future)
                unfinished.discard(future)
                future._scope = future._dependents = None


def _claim_oldest() -> "Future[Any] | None":
    with lock:
        while ready:
            future = ready.popitem(last=False)[0]
            if future._claim():
                if ready:
                    bridge.request_worker()
                return future
    return None


def _serve() -> None:
    """A worker's turn."""
    deadline = time.monotonic() + _TURN_SECONDS
    while future := _claim_oldest():
        future._run()
        del future  # an exception's traceback leads back to this frame
        if time.monotonic() > deadline:
            return


bridge.connect_tasks(_serve)
