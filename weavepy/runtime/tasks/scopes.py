"""Scopes: blocks that wait for the tasks spawned inside them."""

import contextvars
from concurrent.futures import CancelledError
from contextlib import AbstractContextManager
from types import TracebackType
from typing import Any

from weavepy.runtime.tasks.failures import Failure
from weavepy.runtime.tasks.futures import Future
from weavepy.runtime.tasks.locking import insist, lock
from weavepy.runtime.tasks.needs import Needs
from weavepy.runtime.tasks.waiting import Signal, follow, may_help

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
    """Tasks without dependencies come and go without the lock. Each side of a race first adds to
    a set or fires a signal, and then looks at the other."""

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
        self._idle._fired = True  # until the end of the block has to sleep

    def __enter__(self) -> None:
        if self._token:
            raise RuntimeError("a scope can be entered only once")
        self.outer = current_scope()
        if self.outer:
            self.outer._inner.add(self)
            if self.outer.cancelled._fired:
                self.cancelled._fired = True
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
                scopes += each._inner.copy()
                futures += each._unfinished.copy()
        for future in futures:
            insist(future._cancel)

    def _unseen(self) -> list[Failure]:
        return [failure for failure in list(self._failures) if not failure.seen]

    def _close(self, cancel: bool) -> None:
        if cancel:
            self.cancel()
        helping, needs = may_help(), None
        while self._unfinished:
            if helping and self._run_newest():
                continue
            with lock:
                self._idle._fired = False
                left = len(self._unfinished)
                # No task is left that could read the error, and the rest may wait for ever.
                stuck = len(self._blocked) == left and self._unseen()
            if left and stuck:
                self.cancel()
            elif left:
                needs = needs or Needs(self._idle, self._unfinished.copy)
                needs.wait()
        self.closed = True
        follow(self._idle)

    def _run_newest(self) -> bool:
        """Says whether any was ready. One that this thread cannot run is still in the queue."""
        try:
            newest = self._ready.popitem()[0]
        except KeyError:
            return False
        try:
            newest._help()
        finally:
            del newest  # an exception's traceback leads back to this frame
        return True

    def _report(self, raised: Failure | None) -> None:
        self.closed = True
        if self.outer:
            self.outer._inner.discard(self)
        if raised:
            raised.seen = True
        for failure in list(self._failures):
            failure.scopes.discard(self)
            failure.log()
        self._failures.clear()

    # ---- What its tasks tell it ----

    def note_spawned(self, future: Future[Any]) -> None:
        self._unfinished.add(future)

    def note_blocked(self, future: Future[Any]) -> None:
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
        if future._path:
            with lock:
                self._idle._path = max(self._idle._path, future._path)
        self._unfinished.discard(future)
        if len(self._unfinished) <= len(self._blocked) and not self._idle._fired:
            with lock:
                self._idle._fire()
