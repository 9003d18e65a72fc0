"""Whether work descends from a daemon thread, in which case exit does not wait for it."""

import contextvars
import threading

from weavepy.runtime._bridge import is_worker

_on_workers = contextvars.ContextVar("weavepy_daemon", default=False)


def pass_on(context: contextvars.Context) -> bool:
    """Says whether the code here is a daemon's, and notes that in `context` for the workers."""
    if is_worker():
        return _on_workers.get()
    daemon = threading.current_thread().daemon
    if daemon != _on_workers.get():
        context.run(_on_workers.set, daemon)
    return daemon
