"""Sees to it that each task's exception is read, raised by a scope, or logged."""

import logging
import sys
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from weavepy.runtime.tasks.scopes import Scope

_logger = logging.getLogger("weavepy")


class Failure:
    """One exception, shared by the task that raised it and all that depend on that task."""

    def __init__(self, error: BaseException, origin: str) -> None:
        self.error = error
        self.origin = origin
        self.seen = False
        self.scopes: set[Scope] = set()  # those that will raise it, unless it is seen first

    def log(self) -> None:
        if not self.seen:
            self.seen = True
            _logger.error("nobody read the error of task %s", self.origin, exc_info=self.error)


class Access:
    """Only futures hold this, so when it goes, nobody can read the failure any more."""

    def __init__(self, failure: Failure) -> None:
        self.failure = failure
        _alive.add(self)

    def __del__(self, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        if self.failure.seen or is_finalizing():
            return
        if not self.failure.scopes:
            self.failure.log()
        for scope in list(self.failure.scopes):
            scope.cancel()


_alive: weakref.WeakSet[Access] = weakref.WeakSet()


def readable_failures() -> list[Failure]:
    return [access.failure for access in _alive]
