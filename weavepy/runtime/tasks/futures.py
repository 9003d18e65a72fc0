"""A task and its future, which are one object.

Its two races are decided without a lock, by who first sets a key of its ticket:

- "taker": the thread that runs it, or `_NOBODY` if it is never to run.
- "ending": `_QUIET` if it succeeded before anybody watched it, and else `_WATCHED`.
"""

import concurrent.futures
import contextlib
import contextvars
import sys
from collections.abc import Callable, Generator
from concurrent.futures import _base
from functools import partial
from threading import get_ident
from typing import Any, NoReturn, Protocol, TypeVar

from weavepy.runtime.native import bridge, name_of
from weavepy.runtime.tasks import crowds, depths, queues
from weavepy.runtime.tasks.failures import Failure, failures
from weavepy.runtime.tasks.locking import insist, lock
from weavepy.runtime.tasks.needs import Needs
from weavepy.runtime.tasks.queues import here
from weavepy.runtime.tasks.stand_ins import own_escort
from weavepy.runtime.tasks.standard_waits import Waiters
from weavepy.runtime.tasks.waiting import Signal, Task, follow, may_help, wait

T = TypeVar("T")
Call = tuple[Callable[..., Any], tuple[Any, ...], contextvars.Context, int]

PENDING, RUNNING, FINISHED = _base.PENDING, _base.RUNNING, _base.FINISHED
CANCELLED = _base.CANCELLED_AND_NOTIFIED

_NOBODY = 0
_QUIET, _WATCHED = 1, 2


class Owner(Protocol):
    """The scope of a task. It is told of each change of the task's state."""

    def note_blocked(self, future: "Future[Any]") -> None: ...
    def note_ready(self, future: "Future[Any]") -> None: ...
    def note_taken(self, future: "Future[Any]") -> None: ...
    def note_failure(self, failure: Failure) -> None: ...
    def note_retired(self, future: "Future[Any]") -> None: ...


class Future(concurrent.futures.Future[T], Task):
    """The outcome of `spawn`. It can be awaited, and works with `concurrent.futures.wait`."""

    # The base class's fields.
    _state: str = PENDING
    _result: Any = None
    _exception: BaseException | None = None

    _scope: Owner | None = None
    _failure: Failure | None = None
    _unmet: dict[int, Signal] | None = None  # the dependencies that it waits for, by id
    _standard_waiters: Waiters | None = None
    _outer: depths.Level | None = None  # that of the task which spawned it
    _level: depths.Level | None = None
    _wanted = False  # whether somebody has waited for its result

    def __init__(self, call: Call, daemon: bool) -> None:
        self._call: Call | None = call
        self._daemon = daemon
        self._path = bridge.path()
        self._ticket: queues.Ticket = {"task": self}
        self._unfinished = here.lane.unfinished
        if spawner := here.task:
            self._outer = spawner._level or spawner._new_level()

    @property
    def _condition(self) -> Any:  # type: ignore[override]
        """What the base class's module holds while it looks at the state. Sharing one lock makes a
        future cheap, and safe across fork."""
        self._watch()
        return lock

    @property
    def _waiters(self) -> Waiters:  # type: ignore[override]
        if self._standard_waiters is None:
            self._standard_waiters = Waiters(self._ticket)
        return self._standard_waiters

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

    def done(self) -> bool:
        return self._state in (FINISHED, CANCELLED)

    def add_done_callback(self, fn: Callable[[Any], object]) -> None:
        with self._condition:
            if not self._fired:
                if not isinstance(self._done_callbacks, list):
                    self._done_callbacks = []
                self._done_callbacks.append(fn)
                return
        super().add_done_callback(fn)

    def __await__(self) -> Generator[Any, None, T]:
        """Cancelling the coroutine that waits also cancels the task, unless that has started."""
        import asyncio

        if not self.done():
            loop = asyncio.get_running_loop()
            ended = asyncio.Event()

            def wake(_: object) -> None:
                with contextlib.suppress(RuntimeError):  # the loop has been closed
                    loop.call_soon_threadsafe(ended.set)

            self.add_done_callback(wake)
            self._want()
            self._escort()
            try:
                yield from ended.wait().__await__()
            except asyncio.CancelledError:
                self.cancel()
                raise
        if self._state == CANCELLED:
            raise asyncio.CancelledError
        return self.result()

    def set_result(self, result: object = None) -> NoReturn:
        raise concurrent.futures.InvalidStateError("only its task can finish this future")

    set_exception = set_running_or_notify_cancel = set_result  # type: ignore[assignment]

    def _abandon(self) -> None:
        """For a task whose spawning was cut short, at any point."""
        self.cancel()
        retire([self] if self._state == CANCELLED or self._failure else [])

    def _new_level(self) -> depths.Level:
        self._level = depths.Level(self._outer, depths.LEVELS_OF_A_THREAD if self._apart else 1)
        return self._level

    def _cancel(self) -> None:
        with lock:
            settled = self._settle(CANCELLED) if self._revoke(CANCELLED) else []
        retire(settled)

    # ---- Waiting ----

    def _await(self, timeout: float | None) -> None:
        if timeout is None:
            if here.task is self:
                raise RuntimeError("a task cannot wait for itself")
            if may_help() and self._help():
                return
        if self._state == PENDING and (bridge.holds_place() or bridge.short_of_threads()):
            self._wanted = True
            Needs(self, partial(queues.tasks_of, [self._ticket])).wait(timeout)
        else:
            if timeout != 0:
                self._want()
            wait(self, timeout=timeout)
        if not self._fired:
            raise TimeoutError

    def _help(self) -> bool:
        """Runs the task on its waiter's thread, if it can."""
        if self._apart or not self._claim():
            return False
        queues.drop_spent()
        try:
            self._run()
        finally:
            del self  # an exception's traceback leads back to this frame
        return True

    def _hurry(self) -> bool:
        """Puts it ahead of all that are queued, if it is ready. Says whether it was."""
        if ready := self._is_ready():
            self._wanted = True
            queues.push_urgent(self._ticket)
        return ready

    def _want(self) -> None:
        """Keeps it out of any crowd. Unless it may be in one already, it stays in line."""
        self._wanted = True
        if crowds.pressed:
            self._hurry()

    def _escort(self) -> None:
        """The code here may sleep until the task has run, in a way that the pool cannot see."""
        if self._state == PENDING and (escort := own_escort()):
            escort.add(self._ticket)

    def _is_ready(self) -> bool:
        return self._state == PENDING and not self._unmet

    def _watch(self) -> None:
        if self._ticket.setdefault("ending", _WATCHED) == _QUIET:
            self._state, self._fired = FINISHED, True  # as its thread is about to say

    # ---- With the lock held. Each step may be repeated: see `insist`. ----

    def _depend_on(self, signal: Signal) -> None:
        signal._watch()
        if signal._fired:
            self._path = max(self._path, signal._path)
            return
        assert self._unmet is not None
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
        if self._is_ready():
            self._queue()

    def _revoke(self, state: str) -> bool:
        """Whether the task will never run, and is still to be ended in `state`."""
        again = self._state == state == CANCELLED and self in self._unfinished
        if not (self._state == PENDING or again):
            return False
        return bool(self._ticket.setdefault("taker", _NOBODY) == _NOBODY)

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
                elif dependent not in reached and dependent._revoke(state):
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
        for waiter in () if self._fired else self._standard_waiters or ():
            if state == CANCELLED:
                waiter.add_cancelled(self)
            elif failure:
                waiter.add_exception(self)
            else:
                waiter.add_result(self)
        self._fire()

    # ---- Running ----

    def _queue(self) -> None:
        if scope := self._scope:
            scope.note_ready(self)
        queues.push(self._ticket)

    def _leave_queue(self, state: str) -> None:
        self._state = state
        self._ticket.pop("task", None)
        if scope := self._scope:
            scope.note_taken(self)

    def _claim(self) -> bool:
        if self._unmet is None:
            return self._take()
        with lock:  # under which it is queued
            return not self._unmet and self._take()

    def _take(self) -> bool:
        thread = get_ident()
        if self._state != PENDING or self._ticket.setdefault("taker", thread) != thread:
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
        ours = self._state == RUNNING  # it is not, in the child, if the task has forked
        if ours:
            self._path, self._result = path, None if failed else value
        try:
            if ours and not failed and self._ticket.setdefault("ending", _QUIET) == _QUIET:
                self._state, self._fired = FINISHED, True
                self._forget()
            elif ours:
                with lock:
                    settled = self._settle(FINISHED, failure)
                retire(settled)
            if failed and isinstance(value, KeyboardInterrupt) and bridge.on_main_thread():
                self.result()
        finally:
            here.task = helper
            if helper:
                helper._awaited = awaited
            # An exception's traceback leads back to this frame.
            del self, failure, settled, helper, awaited

    def _forget(self) -> None:
        """The last step: now nothing waits for it any more."""
        if scope := self._scope:
            scope.note_retired(self)
        self._unfinished.discard(self)
        if level := self._level:
            level.outer = None
        self._scope = self._dependents = self._outer = None


def retire(settled: "list[Future[Any]]") -> None:
    """Runs the callbacks of futures that have ended. Then nothing waits for them any more."""
    try:
        for future in settled:
            future._call = None
            if future._done_callbacks:
                with lock:  # a callback, or another thread, may cancel it again
                    callbacks, future._done_callbacks = future._done_callbacks, ()
                for callback in callbacks:  # the base class calls it now, and logs its error
                    concurrent.futures.Future.add_done_callback(future, callback)
    finally:
        for future in reversed(settled):  # so that the rest can still be reached from the first
            future._forget()
