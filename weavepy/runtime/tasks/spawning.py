"""`spawn`, and what becomes of unfinished tasks at a fork and at exit."""

import atexit
import contextvars
import os
import sys
from collections.abc import Callable, Iterable
from typing import Any, TypeVar, TypeVarTuple

from weavepy.runtime import daemons
from weavepy.runtime.native import bridge, lib
from weavepy.runtime.tasks.events import Event
from weavepy.runtime.tasks.failures import Failure, failures
from weavepy.runtime.tasks.futures import CANCELLED, FINISHED, PENDING, Future, retire, unfinished
from weavepy.runtime.tasks.scopes import current_scope
from weavepy.runtime.tasks.waiting import Signal, lock, wait

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")
Dependency = Future[Any] | Event

_EXIT_POLL_SECONDS = 0.002


def spawn(
    fn: Callable[[*Arguments], T],
    /,
    *args: *Arguments,
    after: Dependency | Iterable[Dependency] = (),
) -> Future[T]:
    """Has the pool call `fn(*args)`, once all the futures and events in `after` have succeeded.

    The task never runs inside this call. It inherits context variables, the thread cap, the
    floating-point mode and PyTorch's grad mode. If a dependency fails or is cancelled, so is the
    task.
    """
    if not callable(fn):
        raise TypeError(f"a task must be callable, not {type(fn).__name__}")
    needs = () if type(after) is tuple and not after else _checked(after)
    if sys.is_finalizing():
        raise RuntimeError("cannot spawn a task while the interpreter is shutting down")
    context = contextvars.copy_context()
    call, daemon = (fn, args, context, bridge.surroundings()), daemons.pass_on(context)
    future: Future[T] = Future(call, daemon)
    try:
        with lock:
            settled = _enter(future, needs)
        if settled:
            retire(settled)
    except BaseException:  # Ctrl-C: leave no task half entered
        future.cancel()
        retire([future] if future.done() else [])
        raise
    return future


def _enter(future: Future[Any], needs: tuple[Signal, ...]) -> list[Future[Any]]:
    """With the lock held. Returns what must be retired, if the task is over before it began."""
    unfinished.add(future)
    if scope := current_scope():
        future._scope = scope
        scope.note_spawned(future)
    for need in needs:
        if isinstance(need, Future) and (need._failure or need._state == CANCELLED):
            return future._settle(need._state, need._failure)
        future._depend_on(need)
    if scope and scope.cancelled._fired:
        return future._settle(CANCELLED)
    future._queue_if_ready()
    return []


def _checked(after: object) -> tuple[Signal, ...]:
    needs = tuple(after) if isinstance(after, Iterable) else (after,)
    for need in needs:
        if not isinstance(need, Future | Event):
            kind = f"{type(need).__module__}.{type(need).__name__}".removeprefix("builtins.")
            raise TypeError(f"`after` takes weavepy's futures and events, not {kind}")
    return needs


# ---- Exit ----


def _can_progress(future: Future[Any]) -> bool:
    if future._state == PENDING:
        return not future._unmet
    if future._state == CANCELLED:
        return False
    return not future._awaited or any(signal._fired for signal in future._awaited)


def _finish_at_exit() -> None:
    """Waits for tasks as Python waits for threads, but not for those that nothing will release."""
    while True:
        with lock:
            if not any(_can_progress(future) for future in unfinished if not future._daemon):
                unread = list(failures)
                break
        if not (bridge.short_of_threads() and lib.weave_private_run_stranded()):
            wait(Signal(), timeout=_EXIT_POLL_SECONDS)
    for failure in unread:
        failure.log()


# ---- Fork ----


def _fail_in_child() -> None:
    """The parent's tasks, with their errors and callbacks, stay the parent's."""
    for failure in failures:
        failure.seen = True
    if not unfinished:
        return
    error = RuntimeError("the task was left behind in the parent process")
    failure, left = Failure(error, "of the parent"), list(unfinished)
    with lock:
        for future in left:
            future._done_callbacks, future._waiters = [], []
            if not future._fired:
                future._settle(FINISHED, failure)
    failure.seen = not failure.scopes
    retire(left)


atexit.register(_finish_at_exit)
os.register_at_fork(after_in_child=_fail_in_child)
