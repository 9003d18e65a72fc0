"""What numba code cannot use from two threads at once, although it takes no lock for it."""

import contextlib
import os
import threading
from collections.abc import Iterable, Iterator
from types import ModuleType
from typing import Any

import llvmlite.binding
import numba
import numpy as np
from numba.extending import is_jitted

from weavepy.interop.numba_reads import names_in, outer_values
from weavepy.runtime.native import bridge

# What calls may share with no GIL: they can overwrite an array's elements, but corrupt nothing.
PLAIN_TYPES = frozenset({np.ndarray, bool, int, float, complex, str, bytes, type(None)})
_PLAIN_BASES = (*PLAIN_TYPES, np.generic, np.random.Generator)

_work_queue_lock = threading.RLock()
_all_guarded = False  # whether all code that enters the work queue passes our guard


def members(args: tuple[Any, ...]) -> Iterator[Any]:
    """The values in a nest of tuples."""
    for value in args:
        if isinstance(value, tuple):
            yield from members(value)
        else:
            yield value


def needs_no_gil(value: object) -> bool:
    return isinstance(value, _PLAIN_BASES) or bool(is_jitted(value))


def is_generator(value: object) -> bool:
    return isinstance(value, np.random.Generator)


def refuse_shared_generators(args: tuple[Any, ...]) -> None:
    """A tuple of several generators passes: it is there so that each chunk can pick its own."""
    for value in args:
        if is_generator(value):
            raise TypeError(
                "the chunks of a numba body cannot share a random Generator, whose state they "
                "would corrupt: pass numba.typed.List(rng.spawn(n)) and loop over those n, or "
                "make one for each thread in parallel_for_staged"
            )
        if isinstance(value, tuple) and not (len(value) > 1 and all(map(is_generator, value))):
            refuse_shared_generators(value)


@contextlib.contextmanager
def holding(generators: Iterable[Any]) -> Iterator[None]:
    """Takes the locks that NumPy's own methods take."""
    locks = {id(rng.bit_generator): rng.bit_generator.lock for rng in generators}
    with contextlib.ExitStack() as held:
        for key in sorted(locks):
            held.enter_context(locks[key])
        yield


def guard_work_queue(layer: Any) -> None:
    """numba's `workqueue` layer aborts the process if two threads enter it. Code that is compiled
    or loaded from now on goes through csrc/python/work_queue.c, which prevents that."""
    global _all_guarded
    layer.parallel_for = bridge.guard_work_queue(layer.parallel_for, layer.get_thread_id)
    try:
        if numba.threading_layer() == "workqueue":
            llvmlite.binding.add_symbol("numba_parallel_for", layer.parallel_for)
    except ValueError:  # numba has yet to choose its layer, and will then read the address
        _all_guarded = True


def uses_work_queue(function: Any) -> bool:
    """Whether it may enter numba's `workqueue` layer without passing the guard."""
    reached = [function]
    for each in reached:
        if each.targetoptions.get("parallel"):
            numba.get_num_threads()  # which makes numba choose its pool
            return bool(numba.threading_layer() == "workqueue") and not _all_guarded
        values, names = list(outer_values(each.py_func).values()), names_in(each.py_func)
        for value in values:
            if isinstance(value, ModuleType):
                inside = (vars(value)[name] for name in names & vars(value).keys())
                values += [new for new in inside if not any(new is old for old in values)]
            elif is_jitted(value) and value not in reached:
                reached.append(value)
    return False


def work_queue_lock() -> contextlib.AbstractContextManager[Any]:
    return _work_queue_lock


def _free_in_child() -> None:
    global _work_queue_lock
    _work_queue_lock = threading.RLock()


os.register_at_fork(after_in_child=_free_in_child)
