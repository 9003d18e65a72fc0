"""Sees to it that each task's exception is read, raised by a scope, or logged."""

import logging
import weakref
from typing import Protocol

_logger = logging.getLogger("weavepy")


class Cancellable(Protocol):
    def cancel(self) -> None: ...


class Failure:
    """One exception, shared by the task that raised it and all that depend on that task."""

    def __init__(self, error: BaseException, origin: str) -> None:
        self.error = error
        self.origin = origin
        self.seen = False
        self.scopes: set[Cancellable] = set()  # those that will raise it, unless it is seen first
        self.readers: set[int] = set()  # the ids of the futures that hold it

    def log(self) -> None:
        if not self.seen:
            self.seen = True
            _logger.error("nobody read the error of task %s", self.origin, exc_info=self.error)

    def lose_reader(self, reader: int) -> None:
        self.readers.discard(reader)
        if self.readers or self.seen:
            return
        if not self.scopes:
            self.log()
        for scope in list(self.scopes):
            scope.cancel()


failures: weakref.WeakSet[Failure] = weakref.WeakSet()
