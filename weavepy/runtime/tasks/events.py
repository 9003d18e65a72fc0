"""Events: dependencies that are met by hand."""

from concurrent.futures import CancelledError

from weavepy.runtime.native import bridge
from weavepy.runtime.tasks.locking import insist, lock
from weavepy.runtime.tasks.scopes import current_scope
from weavepy.runtime.tasks.waiting import Signal, follow, wait


class Event(Signal):
    """Something for tasks to be spawned `after`. Any thread may set it, and it stays set."""

    def set(self) -> None:
        """Releases what waits for the event. Setting it again does nothing."""
        insist(self._set)

    def _set(self) -> None:
        with lock:
            if not self._fired:
                self._path = bridge.path()
            self._release()

    def is_set(self) -> bool:
        return self._fired

    def wait(self, timeout: float | None = None) -> bool:
        """Waits, and says whether the event is set. Meanwhile a spare thread serves the pool.

        Raises CancelledError if the enclosing scope is cancelled first.
        """
        scope = current_scope()
        wait(self, *([scope.cancelled] if scope else []), timeout=timeout)
        if not self._fired and scope and scope.cancelled._fired:
            raise CancelledError
        follow(self)
        return self._fired

    def __repr__(self) -> str:
        return f"<weavepy.Event at {id(self):#x}: {'set' if self._fired else 'unset'}>"
