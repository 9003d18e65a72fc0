"""The one lock of this package."""

import _thread
import sys
import threading
from collections.abc import Callable
from typing import Any

from weavepy.runtime.forking import hold_across_fork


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


# Guards all that links one task to another. It is re-entrant because a finaliser or a signal
# handler may use tasks. Nothing waits, and no task or callback runs, while it is held.
lock: Any = _InterruptibleLock() if sys.version_info >= (3, 14) else threading.RLock()
hold_across_fork(lock, innermost=True)


def insist(step: Callable[[], None]) -> None:
    """Sees `step` through even if Ctrl-C cuts it short. It must be safe to repeat."""
    try:
        step()
    except BaseException:
        step()
        raise
