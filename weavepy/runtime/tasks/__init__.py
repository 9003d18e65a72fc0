"""Tasks: `spawn`, futures, events, scopes and executors.

Their bookkeeping is Python. The pool supplies the threads: it is asked for a worker whenever a task
is ready, and is told when one blocks, so that a spare can take its place.

A task goes from its thread's queue to its end without the package's lock, unless it has
dependencies, fails or is watched: by a sleeping waiter, a callback or a dependent.

Threads beyond the pool's own come from three places, each for work that would else never start:
`starvation`, `stand_ins`, and `serving.Spare` when one of theirs sleeps.
"""

from weavepy.runtime.tasks.events import Event
from weavepy.runtime.tasks.futures import Future
from weavepy.runtime.tasks.scopes import scope
from weavepy.runtime.tasks.spawning import spawn

__all__ = ["Event", "Future", "scope", "spawn"]
