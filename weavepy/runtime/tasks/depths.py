"""Ends a runaway recursion of tasks. No stack would overflow, since it moves on to new threads."""

from weavepy.runtime.tasks import sleepers

DEEPEST = 100_000
# Any task's level takes a thread if its waiter only sleeps, as in a timed wait. So once this many
# threads sleep, tasks nest no deeper than this either.
MOST_SLEEPERS = 4000
# A task that its waiter cannot run takes a thread for each level, and counts for this many.
LEVELS_OF_A_THREAD = 100


class Level:
    """Of a task that has spawned others. It is apart from the task so as not to keep that alive.

    The task cuts `outer` when it ends, so tasks that only hand over to the next do not nest.
    """

    __slots__ = ("_depth", "_weight", "outer")

    def __init__(self, outer: "Level | None", weight: int) -> None:
        self.outer, self._weight = outer, weight
        self._depth: int = weight + (outer._depth if outer else 0)  # it takes no note of cuts
        deepest = DEEPEST if len(sleepers.asleep) < MOST_SLEEPERS else MOST_SLEEPERS
        if self._depth > deepest:
            self._depth = weight
            while outer:
                self._depth, outer = self._depth + outer._weight, outer.outer
            if self._depth > deepest:
                raise RecursionError("tasks are nested too deep")
