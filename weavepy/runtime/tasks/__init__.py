"""Tasks: `spawn`, futures, events and scopes.

Their bookkeeping is Python, under one lock. The pool supplies the threads: it is asked for a worker
whenever a task is ready, and is told when one blocks, so that a spare can take its place.
"""

from weavepy.runtime.tasks.events import Event
from weavepy.runtime.tasks.futures import Future
from weavepy.runtime.tasks.scopes import scope
from weavepy.runtime.tasks.spawning import spawn

__all__ = ["Event", "Future", "scope", "spawn"]
