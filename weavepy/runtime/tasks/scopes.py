"""Scopes: blocks that wait for the tasks spawned inside them."""

import contextvars
from concurrent.futures import CancelledError
from contextlib import AbstractContextManager
from types import TracebackType
from typing import Any

from weavepy.runtime.tasks.failures import Failure
from weavepy.runtime.tasks.futures import Future, ready
from weavepy.runtime.tasks.starvation import Rescue
from weavepy.runtime.tasks.waiting import Signal, follow, lock, may_help, wait

# Tasks and loop bodies inherit context variables, and so the scope.
_current: contextvars.ContextVar["Scope | None"] = contextvars.ContextVar(
    "weavepy_scope", default=None
)


def scope() -> AbstractContextManager[None]:
    """A block that ends only when all that was spawned inside it has, transitively.

    It then raises the first error that nobody has read, and logs any others. Once it is bound to
    raise, it cancels its tasks that have not started, and the scopes inside it.
    """
    return Scope()


def current_scope() -> "Scope | None":
    """The innermost scope that is still open: a copied context may outlive its own."""
    found = _current.get()
    while found and found.closed:
        found = found.outer
    return found


class Scope:
    def __init__(self) -> None:
        self.outer: Scope | None = None
        self.closed = False
        self.cancelled = Signal()
        self._token: contextvars.Token[Scope | None] | None = None
        self._inner: set[Scope] = set()  # those that are open
        self._unfinished: set[Future[Any]] = set()
        self._blocked: set[Future[Any]] = set()
        self._ready: dict[Future[Any], None] = {}
        self._failures: dict[Failure, None] = {}
        self._idle = Signal()  # fires when no task is running or ready

    def __enter__(self) -> None:
        if self._token:
            raise RuntimeError("a scope can be entered only once")
        with lock:
            self.outer = current_scope()
            if self.outer:
                self.outer._inner.add(self)
                self.cancelled._fired = self.outer.cancelled._fired
        self._token = _current.set(self)

    def __exit__(
        self, kind: object, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        assert self._token
        _current.reset(self._token)
        # A cancellation that this scope caused is not the news; its cause is.
        quiet = error is None or (isinstance(error, CancelledError) and self.cancelled._fired)
        raised = None
        try:
            self._close(cancel=error is not None)
            raised = next(iter(self._unseen()), None) if quiet else None
        except BaseException:
            self._close(cancel=True)  # after Ctrl-C, still wait for what runs
            raise
        finally:
            self._report(raised)
        if raised:
            raise raised.error
        if error is None and self.outer and self.outer.cancelled._fired:
            raise CancelledError  # what follows must not take the tasks for done

    def cancel(self) -> None:
        scopes = [self]
        futures: list[Future[Any]] = []
        with lock:
            for each in scopes:
                each.cancelled._fire()
                scopes += each._inner
                futures += each._unfinished
        for future in futures:
            future.cancel()

    def _unseen(self) -> list[Failure]:
        return [failure for failure in list(self._failures) if not failure.seen]

    def _close(self, cancel: bool) -> None:
        if cancel:
            self.cancel()
        helping = may_help()
        while True:
            with lock:
                if not self._unfinished:
                    self.closed = True
                    follow(self._idle)
                    return
                # No task is left that could read the error, and the rest may wait for ever.
                stuck = len(self._blocked) == len(self._unfinished) and self._unseen()
                newest = self._ready.popitem()[0] if helping and self._ready else None
                self._idle._fired = False
            if stuck:
                self.cancel()
            elif not newest:
                rescue = Rescue(self._idle, self._unfinished, ready) if helping else None
                wait(self._idle, rescue=rescue)
            elif newest._claim():
                newest._run()

    def _report(self, raised: Failure | None) -> None:
        with lock:
            self.closed = True
            if self.outer:
                self.outer._inner.discard(self)
        if raised:
            raised.seen = True
        for failure in list(self._failures):
            failure.scopes.discard(self)
            failure.log()
        self._failures.clear()

    # ---- With the lock held ----

    def note_spawned(self, future: Future[Any]) -> None:
        self._unfinished.add(future)
        self._blocked.add(future)

    def note_ready(self, future: Future[Any]) -> None:
        self._blocked.discard(future)
        self._ready[future] = None

    def note_taken(self, future: Future[Any]) -> None:
        self._blocked.discard(future)
        self._ready.pop(future, None)

    def note_failure(self, failure: Failure) -> None:
        if self.cancelled._fired and isinstance(failure.error, CancelledError):
            failure.seen = True
        elif not self.closed:
            self._failures[failure] = None
            failure.scopes.add(self)

    def note_retired(self, future: Future[Any]) -> None:
        self._unfinished.discard(future)
        self._idle._path = max(self._idle._path, future._path)
        if len(self._unfinished) == len(self._blocked):
            self._idle._fire()
