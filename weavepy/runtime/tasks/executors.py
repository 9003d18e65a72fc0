"""`wp.Executor`: tasks behind the interface of `concurrent.futures`."""

import concurrent.futures
import operator
from collections.abc import Callable
from typing import Any, ParamSpec, SupportsIndex, TypeVar

from weavepy.runtime.limits import get_num_threads
from weavepy.runtime.tasks.failures import Failure
from weavepy.runtime.tasks.futures import PENDING, Future
from weavepy.runtime.tasks.locking import insist, lock
from weavepy.runtime.tasks.needs import Needs
from weavepy.runtime.tasks.places import Places
from weavepy.runtime.tasks.queues import here
from weavepy.runtime.tasks.spawning import new_task, start
from weavepy.runtime.tasks.stand_ins import Escort, own_escort
from weavepy.runtime.tasks.waiting import Signal

T = TypeVar("T")
P = ParamSpec("P")


class Executor(concurrent.futures.Executor):
    """A `concurrent.futures.Executor` whose tasks run on the one pool.

    At most `max_workers` of its tasks are at work at once, on the pool's threads. They may submit
    more and wait for those.

    A task never runs on the thread of its waiter, so it shares no state with that.
    """

    def __init__(self, max_workers: SupportsIndex | None = None) -> None:
        self._places = None if max_workers is None else Places(_checked(max_workers))
        self._unfinished: dict[_Submitted[Any], None] = {}  # in the order of submission
        self._closed = False
        self._drained = Signal()

    @property
    def _max_workers(self) -> int:
        """Dask and others read this, to see how much to submit at a time."""
        return self._places.limit if self._places else get_num_threads()

    def submit(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        """Has the pool call `fn(*args, **kwargs)`."""
        return self._submit(fn, args, kwargs, own_escort())

    def _submit(
        self,
        fn: Callable[..., T],
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        escort: Escort | None,
    ) -> Future[T]:
        future: _Submitted[T] = new_task(_Submitted, fn, args, kwargs)
        assert future._call
        future._executor = self
        try:
            with lock:
                if self._closed:
                    raise RuntimeError("cannot schedule new futures after shutdown")
                self._unfinished[future] = None
                start(
                    future, (self._places.enter(future, future._call[2]),) if self._places else ()
                )
                if escort:
                    escort.add(future._ticket)
        except BaseException:
            future._abandon()
            raise
        return future

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Refuses further tasks. The pool itself goes on.

        Ctrl-C during the wait cancels the tasks that have not started.
        """
        with lock:
            self._closed = True
            if not self._unfinished:
                self._drained._fire()
        if cancel_futures:
            self._cancel()
        if not wait:
            return
        if here.task in self._unfinished:
            raise RuntimeError("a task cannot wait for the shutdown of its own executor")
        try:
            Needs(self._drained, self._unfinished.copy).wait()
        except KeyboardInterrupt:
            self._cancel()
            raise

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        self.shutdown(cancel_futures=isinstance(error, KeyboardInterrupt))

    def _cancel(self) -> None:
        # The newest go first, or each place that came free would start one of them.
        for future in reversed(self._unfinished.copy()):
            if future._state == PENDING:
                insist(future._cancel)

    def _note_retired(self, future: "_Submitted[Any]") -> None:
        with lock:
            self._unfinished.pop(future, None)
            if self._places:
                self._places.leave(future)
            if self._closed and not self._unfinished:
                self._drained._fire()


def _checked(max_workers: SupportsIndex) -> int:
    if not hasattr(max_workers, "__index__"):
        raise TypeError(f"max_workers must be an integer, not {type(max_workers).__name__}")
    if (count := operator.index(max_workers)) < 1:
        raise ValueError(f"max_workers must be greater than 0, not {count}")
    return count


class _Submitted(Future[T]):
    _apart = True
    _given_up = False
    _executor: Executor

    def cancel(self) -> bool:
        """Keeps the task from running unless it has started, and else its error out of the log.

        `Executor.map` and asyncio call this on the futures that they will never read.
        """
        with lock:
            self._given_up = True
            if self._failure:
                self._failure.seen = True
        return super().cancel()

    def add_done_callback(self, fn: Callable[[Any], object]) -> None:
        super().add_done_callback(fn)
        self._escort()

    def _end(self, state: str, failure: Failure | None) -> None:
        if failure and self._given_up:
            failure.seen = True
        super()._end(state, failure)

    def _forget(self) -> None:
        self._executor._note_retired(self)  # first, since exit must see the next task start
        super()._forget()
