"""joblib's backend "weavepy": its batches are an Executor's tasks, at any depth of nesting."""

import contextlib
import contextvars
import queue
import threading
import traceback
import weakref
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from joblib.parallel import ParallelBackendBase

from weavepy.runtime import Future, daemons, get_num_threads
from weavepy.runtime.native import bridge
from weavepy.runtime.tasks.executors import Executor
from weavepy.runtime.tasks.locking import lock
from weavepy.runtime.tasks.needs import Needs
from weavepy.runtime.tasks.stand_ins import own_escort
from weavepy.runtime.tasks.waiting import Signal


class _Begun(threading.local):
    run: "_Run | None" = None  # the one that this thread is about to wait for, to its end


_begun = _Begun()


class Backend(ParallelBackendBase):  # type: ignore[misc]
    default_n_jobs = -1
    uses_threads = supports_sharedmem = supports_retrieve_callback = True

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        # One backend serves every Parallel under a parallel_config, and they may overlap.
        self._runs: weakref.WeakKeyDictionary[Any, _Run] = weakref.WeakKeyDictionary()

    def __reduce__(self) -> tuple[Any, ...]:
        return Backend, (self.nesting_level,)

    def effective_n_jobs(self, n_jobs: int | None) -> int:
        if n_jobs == 0:
            raise ValueError("n_jobs must not be 0")
        n_jobs = self.default_n_jobs if n_jobs is None else n_jobs
        return n_jobs if n_jobs > 0 else max(get_num_threads() + 1 + n_jobs, 1)

    def get_nested_backend(self) -> tuple["Backend", None]:
        return Backend(nesting_level=(self.nesting_level or 0) + 1), None

    def start_call(self) -> None:
        _begun.run = None

    def submit(self, func: Callable[[], Any], callback: Any = None) -> Future[Any]:
        parallel = callback.parallel
        with lock:
            if not (run := self._runs.get(parallel)):  # the first batch comes from the caller
                run = self._runs[parallel] = _Run(self.effective_n_jobs(parallel.n_jobs))
                if not parallel.return_generator and parallel.timeout is None:
                    _begun.run = run
        return run.submit(func, callback)

    apply_async = submit  # its name before joblib 1.5

    def retrieve_result_callback(self, future: Future[Any]) -> Any:
        if (error := future.exception()) is not None:
            # joblib drops the traceback of what is raised here.
            where = "".join(traceback.format_tb(error.__traceback__))
            error.add_note(f"It was raised in a joblib task:\n{where.rstrip()}")
        return future.result()

    @contextlib.contextmanager
    def retrieval_context(self) -> Iterator[None]:
        """joblib looks for results every 10 ms. If it needs all of them, wait for that instead."""
        run, _begun.run = _begun.run, None
        if run:
            run.wait()
        yield

    def abort_everything(self, ensure_ready: bool = True) -> None:
        for parallel, run in self._take_runs(lambda parallel: parallel._aborting).items():
            run.abort(parallel)

    def stop_call(self) -> None:
        _begun.run = None
        self._take_runs(lambda parallel: not parallel._running)

    def _take_runs(self, is_over: Callable[[Any], bool]) -> dict[Any, "_Run"]:
        """joblib does not say which Parallel it means."""
        with lock:
            return {each: self._runs.pop(each) for each in list(self._runs) if is_over(each)}


class _Run:
    """The batches of one call of a Parallel. Most are submitted by the worker that finished an
    earlier one, but all inherit from the caller."""

    def __init__(self, n_jobs: int) -> None:
        self._executor = Executor(n_jobs)
        self._context, self._surroundings = contextvars.copy_context(), bridge.surroundings()
        daemons.pass_on(self._context)
        self._escort = own_escort()
        self._outstanding = 0
        self._failed = self._aborted = False
        self._over = Signal()

    def submit(self, func: Callable[[], Any], callback: Callable[[Any], None]) -> Future[Any]:
        future = self._executor._submit(func, (), {}, self._escort)
        with lock:
            self._outstanding += 1
        future._want()
        Future.add_done_callback(future, partial(self._finish, callback))  # it has its escort
        return future

    def _finish(self, callback: Any, future: Future[Any]) -> None:
        if not future.cancelled():
            future.exception()  # after the first error joblib reads no other, and none is logged
        with callback.parallel._lock:
            if self._aborted:
                return
            # This reads the result and submits the next batch.
            failed, error, _ = bridge.call_task(
                callback, (future,), self._context.copy(), self._surroundings, future._path
            )
            with lock:
                self._outstanding -= 1
                self._failed |= callback.parallel._aborting
                if self._failed or not self._outstanding:
                    self._over._fire()
        if failed:
            raise error

    def abort(self, parallel: Any) -> None:
        """joblib would let late results, and what it has read ahead, into its next call."""
        with parallel._lock:
            self._aborted, parallel._ready_batches = True, queue.Queue()
        self._executor.shutdown(wait=False, cancel_futures=True)

    def wait(self) -> None:
        with lock:
            if self._failed or not self._outstanding:
                return
            self._over._fired = False
        Needs(self._over, self._executor._unfinished.copy).wait()
