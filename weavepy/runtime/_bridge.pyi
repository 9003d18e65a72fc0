from collections.abc import Callable
from contextvars import Context
from typing import Any, TypeAlias

_Function: TypeAlias = Callable[..., Any]
_Report: TypeAlias = Callable[[int], object] | None
_Arguments: TypeAlias = tuple[Any, ...]

def connect_interpreter(
    main_thread: int,
    warn: Callable[[bytes], None],
    name: Callable[[object], bytes | None],
    pass_on: Callable[[Context], object],
    /,
) -> None: ...
def connect_grad_mode(
    module: str,
    read: Callable[[], int],
    enter: Callable[[int], Any],
    leave: Callable[[Any], None],
    /,
) -> None: ...
def start_thread(function: Callable[[], object], /) -> bool:
    """Says whether it could. The thread counts as a worker, but has none of the pool's permits."""

def is_extra_thread() -> bool:
    """Whether `start_thread` made this one."""

def guard_work_queue(region: int, thread_id: int, /) -> int:
    """Takes the addresses of two functions of numba's `workqueue`, and returns that of one which
    any number of threads may call in place of the first."""

def is_worker() -> bool: ...
def on_main_thread() -> bool: ...

# Loops. `label` is the user's own function, which names the loop and keeps its timings.

def measure(space: object, grain: object, /) -> tuple[int, int]:
    """How many indices the space has, and how many leaves a reduction over it has."""

def run_python(
    space: object,
    grain: object,
    report: _Report,
    label: object,
    body: _Function,
    args: _Arguments,
    sink: Callable[[int, Any], None] = ...,
    /,
) -> None:
    """With a sink, calls sink(leaf, body(...)) for each leaf."""

def run_map(
    count: int,
    grain: None,
    report: _Report,
    label: object,
    function: _Function,
    sequences: _Arguments,
    /,
) -> list[Any]: ...
def run_driver(
    space: object,
    grain: object,
    report: _Report,
    label: object,
    driver: _Function,
    args: _Arguments,
    first_leaf: int = ...,
    end_leaf: int = ...,
    /,
) -> Any:
    """Runs a numba body, on the given leaves if any, and returns what its driver does."""

def run_pointer(
    space: object,
    grain: object,
    report: _Report,
    label: object,
    address: int,
    args: _Arguments,
    context: object,
    /,
) -> None:
    """`context` is an address or a buffer."""

def run_staged(
    space: object,
    grain: object,
    report: _Report,
    label: object,
    body: _Function,
    args: _Arguments,
    before: _Function,
    after: _Function,
    body_is_driver: bool,
    /,
) -> None: ...
def enclosing_chunks() -> list[tuple[int, int]]:
    """The Python chunks of tasks' loops, on any thread, that cannot end before the code here does.
    For each, a number that stands for it, and the thread that called its loop."""

def running_chunks() -> int:
    """How many Python chunks of tasks' loops have begun and not ended."""

def holds_place() -> bool:
    """Whether this thread counts among the pool's: it is a worker, or is in a Python chunk."""

# Tasks.

def connect_tasks(serve: Callable[[], object], /) -> None: ...
def request_worker() -> None:
    """Has a worker call `serve`, unless one is on its way already."""

def spin_for_server() -> None:
    """On a thread of the user's, gives a worker a moment to run the queued tasks."""

def block(function: _Function, /, *args: object) -> Any:
    """Calls a function that sleeps. Meanwhile a spare takes this thread's place in the pool."""

def may_run_tasks() -> bool:
    """Whether this is a worker, or must do a worker's job, and has the stack for one more task."""

def short_of_threads() -> bool: ...
def surroundings() -> int:
    """This thread's cap, floating-point mode and grad mode."""

def path() -> int:
    """The longest chain of work that leads here, or 0 if no profile is being recorded."""

def call_task(
    function: _Function, args: _Arguments, context: Context, surroundings: int, path: int, /
) -> tuple[bool, Any, int]:
    """Returns whether it raised, its result or exception, and the chain of work to its end."""
