"""`spawn`: making a task, and setting it on its way."""

import contextvars
import sys
from collections.abc import Callable, Iterable
from functools import partial
from types import FunctionType
from typing import Any, TypeVar

from weavepy.runtime import daemons
from weavepy.runtime.compiled import as_task
from weavepy.runtime.native import bridge
from weavepy.runtime.tasks import leaving
from weavepy.runtime.tasks.events import Event
from weavepy.runtime.tasks.futures import CANCELLED, Future, retire
from weavepy.runtime.tasks.locking import lock
from weavepy.runtime.tasks.scopes import current_scope
from weavepy.runtime.tasks.waiting import Signal

T = TypeVar("T")
F = TypeVar("F", bound=Future[Any])
Dependency = Future[Any] | Event


def spawn(
    fn: Callable[..., T],
    /,
    *args: Any,
    after: Dependency | Iterable[Dependency] = (),
    **kwargs: Any,
) -> Future[T]:
    """Has the pool call `fn(*args, **kwargs)`, once all the futures and events in `after` have
    succeeded.

    The task never runs inside this call. It inherits context variables, the thread cap, the
    floating-point mode and PyTorch's grad mode. If a dependency fails or is cancelled, so is the
    task.
    """
    needs = () if type(after) is tuple and not after else _checked(after)
    future: Future[T] = new_task(Future, fn, args, kwargs)
    try:
        start(future, needs)
    except BaseException:  # Ctrl-C: leave no task half entered
        future._abandon()
        raise
    return future


def new_task(kind: type[F], fn: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> F:
    if type(fn) is not FunctionType:
        if not callable(fn):
            raise TypeError(f"a task must be callable, not {type(fn).__name__}")
        fn = as_task(fn)
    if sys.is_finalizing():
        raise RuntimeError("cannot spawn a task while the interpreter is shutting down")
    context = contextvars.copy_context()
    call = partial(fn, **kwargs) if kwargs else fn, args, context, bridge.surroundings()
    return kind(call, daemons.pass_on(context))


def start(future: Future[Any], needs: tuple[Signal, ...]) -> None:
    if needs:
        future._unmet = {}
        with lock:
            settled = _hold_back(future, needs)
        retire(settled)
    elif _enrol(future):
        future._queue()
    else:
        future._cancel()
    if leaving.exiting:
        with lock:
            pass


def _enrol(future: Future[Any]) -> bool:
    """Says whether it may run: not if its scope has been cancelled."""
    future._unfinished.add(future)
    if not (scope := current_scope()):
        return True
    future._scope = scope
    scope.note_spawned(future)  # first, so that a cancellation sees it or is seen
    return not scope.cancelled._fired


def _hold_back(future: Future[Any], needs: tuple[Signal, ...]) -> list[Future[Any]]:
    """With the lock held. Returns what must be retired, if the task is over before it began."""
    may_run = _enrol(future)
    if future._scope:
        future._scope.note_blocked(future)
    for need in needs:
        if isinstance(need, Future) and (need._failure or need._state == CANCELLED):
            return future._settle(need._state, need._failure)
        future._depend_on(need)
    if not may_run:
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
