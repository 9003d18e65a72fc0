"""parallel_for, parallel_reduce and parallel_for_staged: each picks the path for its kind of body.

csrc/python reads the space and the grain, and runs the loop.
"""

from collections.abc import Callable
from types import FunctionType
from typing import Any, Final, SupportsIndex

from weavepy.runtime import pointers
from weavepy.runtime.compiled import compiler_of, count_drivers, driver_of, without_gil
from weavepy.runtime.native import bridge, name_of, unwrapped
from weavepy.runtime.progress import Report, progress_bar
from weavepy.runtime.tree import Combine, Tree, fold

Space = SupportsIndex | range | tuple[SupportsIndex, ...]
Grain = SupportsIndex | tuple[SupportsIndex, ...] | None
Function = Callable[..., Any]
Arguments = tuple[Any, ...]

# A native body's partials are kept for this many leaves at a time. As a power of two, it is a
# whole subtree.
_ROUND_LEAVES: Final = 4096


def parallel_for(
    space: Space, body: Any, *args: Any, grain: Grain = None, progress: bool = False
) -> None:
    """Calls `body` on disjoint chunks that cover `space`, on the pool's threads.

    - an int: `body(start, stop, *args)`
    - a range: `body(start, stop, step, *args)`
    - a shape: `body(starts, stops, *args)`, with two tuples

    `body` is a Python callable, a `numba.njit` function or a C function pointer. `grain` fixes the
    size of a chunk: a number of indices or, for a shape, a tile's extents. The first exception
    stops the loop, and is raised here once no chunk is running.
    """
    if progress:
        with progress_bar(bridge.measure(space, grain)[0], name_of(body)) as report:
            _run(space, body, args, grain, report)
    elif type(space) is int and (driver := count_drivers.get(id(body))):
        bridge.run_driver(space, grain, None, body, driver, args)
    else:
        _run(space, body, args, grain, None)


def _run(space: Space, body: Any, args: Arguments, grain: Grain, report: Report | None) -> None:
    if type(body) is FunctionType:
        bridge.run_python(space, grain, report, body, body, args)
    elif hasattr(body, "py_func") and (driver := driver_of(body, space, None)):
        bridge.run_driver(space, grain, report, body, driver, args)
    elif address := pointers.address_of(body):
        bridge.run_pointer(space, grain, report, body, address, (), pointers.context_of(args))
    else:
        bridge.run_python(space, grain, report, unwrapped(body), _python_body(body, args), args)


def parallel_reduce(
    space: Space,
    body: Function,
    combine: Combine,
    *args: Any,
    initial: Any = ...,
    grain: Grain = None,
    progress: bool = False,
) -> Any:
    """Calls `body` once for each leaf of `space`, as `parallel_for` would, and combines the
    partials that it returns with `combine(left, right)`.

    The leaves depend on `space` and `grain` alone, and combine in index order in a fixed tree, so
    the result is the same at every thread count. `initial` enters once, leftmost. Without it, an
    empty space raises ValueError.
    """
    _require_callable(combine, "combine")
    indices, leaves = bridge.measure(space, grain)
    if not leaves:
        _python_body(body, args)
        if initial is ...:
            raise ValueError("cannot reduce an empty space without `initial`")
        return initial
    if progress:
        with progress_bar(indices, name_of(body)) as report:
            result = _reduce(space, body, combine, args, grain, leaves, report)
    else:
        result = _reduce(space, body, combine, args, grain, leaves, None)
    return result if initial is ... else combine(initial, result)


def _reduce(
    space: Space,
    body: Function,
    combine: Combine,
    args: Arguments,
    grain: Grain,
    leaves: int,
    report: Report | None,
) -> Any:
    driver = driver_of(body, space, combine if compiler_of(combine) else "python")
    if driver is None:
        tree = Tree(leaves, combine)
        bridge.run_python(
            space, grain, report, unwrapped(body), _python_body(body, args), args, tree.add
        )
        return tree.root
    rounds = range(0, leaves, _ROUND_LEAVES)
    tree = Tree(len(rounds), combine)
    for number, first in enumerate(rounds):
        end = first + _ROUND_LEAVES
        partials = bridge.run_driver(space, grain, report, body, driver, args, first, end)
        tree.add(number, fold(partials, combine))
    return tree.root


def parallel_for_staged(
    space: Space, before: Function, body: Function, after: Function, *args: Any, grain: Grain = None
) -> None:
    """A `parallel_for` with a state for each thread that takes part.

    Such a thread calls `state = before(*args)`, then `body(start, stop, state, *args)` on its
    chunks, and last `after(state, *args)`, even if the loop failed. One `after` runs at a time.
    """
    _require_callable(before, "before")
    _require_callable(after, "after")
    driver = driver_of(body, space, "staged")
    runs = driver or _python_body(body, args)
    bridge.run_staged(space, grain, None, unwrapped(body), runs, args, before, after, bool(driver))


def _require_callable(value: object, role: str) -> None:
    if not callable(value):
        raise TypeError(f"{role} must be callable, not {type(value).__name__}")


def _python_body(body: Any, args: Arguments) -> Function:
    """What to call from Python for each chunk of a body that has no native path."""
    if type(body) is FunctionType:
        return body
    if compiler := compiler_of(body):
        compiler.refuse_shared(args)
        return without_gil(body, compiler)
    if pointers.address_of(body):
        raise TypeError("a C function can only be the body of parallel_for over an int")
    _require_callable(body, "the body")
    return body  # type: ignore[no-any-return]
