"""What has been made to run other compilers' functions on the pool, kept for each function."""

from collections.abc import Callable
from functools import partial
from typing import Any

from weavepy.runtime import foreign

Function = Callable[..., Any]

# By the id of the function, which each entry keeps alive: numba never frees compiled code anyway.
_drivers: dict[tuple[int, str | int, object], tuple[object, Function | None]] = {}
count_drivers: dict[int, Function] = {}  # those of parallel_for over an int, for speed
_gil_free: dict[int, Function] = {}  # for a body that has no driver
_tasks: dict[int, Function] = {}


def compiler_of(function: Any) -> foreign.BodyCompiler | None:
    """What makes loops of it, if it is a registered compiler's native function."""
    load = foreign.bodies.find(function)
    return compiler if load and (compiler := load()).is_native(function) else None


def driver_of(body: Any, space: object, combine: object) -> Function | None:
    """What runs `body` natively, or None. `combine` is as in `BodyCompiler.driver`."""
    form: str | int = len(space) if isinstance(space, tuple) else "int"
    if type(space) is range:
        form = "unit range" if space.step == 1 and space.start >= 0 else "range"
    if known := _drivers.get((id(body), form, combine)):
        return known[1]
    if not (compiler := compiler_of(body)):
        return None
    driver = compiler.driver(body, form, combine)
    _drivers[id(body), form, combine] = body, driver
    if driver and form == "int" and combine is None:
        count_drivers[id(body)] = driver
    for function in filter(compiler_of, (body, combine)):
        compiler.after_recompile(function, partial(_forget, function))
    return driver


def without_gil(body: Any, compiler: foreign.BodyCompiler) -> Function:
    if id(body) not in _gil_free:
        _gil_free[id(body)] = compiler.without_gil(body)
        compiler.after_recompile(body, partial(_forget, body))
    return _gil_free[id(body)]


def as_task(function: Any) -> Any:
    """What to call in place of any callable, so that native code runs without the GIL."""
    if type(function) is partial:
        inner = as_task(function.func)
        if inner is not function.func:
            return partial(inner, *function.args, **function.keywords)
    elif hasattr(function, "py_func") and (compiler := compiler_of(function)):
        if id(function) not in _tasks:
            _tasks[id(function)] = task = compiler.as_task(function)
            task.__name__ = function.__name__
            compiler.after_recompile(function, partial(_forget, function))
        return _tasks[id(function)]
    return function


def _forget(function: object) -> None:
    """Drops all that was compiled around a native function."""
    for table in (count_drivers, _gil_free, _tasks):
        table.pop(id(function), None)
    for key in list(_drivers):
        if key[0] == id(function) or key[2] is function:
            _drivers.pop(key, None)
