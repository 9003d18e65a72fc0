"""What the primitives share: checks of arguments, dtypes, and the few things that NumPy lacks."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from weavepy.compiler import dtypes, graph, trace
from weavepy.compiler.call import Fused, fuse
from weavepy.compiler.symbolic import type_of

Array = NDArray[Any]

_SETTING_LIMIT = 2**31


def fuse_with_counter(name: str) -> Callable[[Callable[..., Any]], Fused]:
    """Like `fuse`, but the int parameter `name` is a run-time value, so it never retraces."""
    return functools.partial(Fused, runtime_ints=[name])


@fuse(strict=True)
def special(name: str, x: Array) -> Any:
    """`scipy.special.<name>(x)`, without needing SciPy."""
    return trace.wrap(graph.elementwise(name, trace.lift(x).node))


@fuse(strict=True)
def require(condition: Any, error: type[Exception], message: str, size: int | None = None) -> None:
    """Fails the call, before it writes anything, unless `condition` holds everywhere."""
    trace.check(trace.lift(np.logical_not(condition)).node, error, message, size)


def require_shape(function: str, shape: tuple[int, ...], **arrays: Array | None) -> None:
    for name, array in arrays.items():
        if array is not None and np.shape(array) != shape:
            raise ValueError(f"{function}: {name} must have shape {shape}, not {np.shape(array)}")


def require_numbers(x: Any) -> None:
    if x is None or isinstance(x, str | bytes):  # NumPy would convert these too.
        raise TypeError(f"wp.nn needs an array or a number here, not {x!r}")


def counter(function: str, name: str, value: Any) -> Any:
    """The value of a parameter that was named to `fuse_with_counter`."""
    if type_of(value) is int:
        raise OverflowError(f"{function}: {name} must fit in an int64 or be a np.uint64: {value}")
    if not isinstance(value, np.ndarray | np.integer) or value.dtype.kind not in "iu":
        raise TypeError(f"{function}: {name} must be an integer, not {value.__class__.__name__}")
    require_shape(function, (), **{name: np.asarray(value)})
    return value


def integer(function: str, name: str, value: Any) -> int:
    """It stays a symbol, if it is one."""
    if isinstance(value, bool) or not isinstance(value, int | np.integer):
        raise TypeError(f"{function}: {name} must be an int, not {value!r}")
    return value if isinstance(value, int) else operator.index(value)


def per_axis(function: str, name: str, value: Any, least: int, rank: int = 2) -> list[int]:
    """A setting for each of `rank` axes, such as the height and the width."""
    items = list(value) if isinstance(value, list | tuple) else [value]
    if not all(isinstance(item, int | np.integer) for item in items):
        several = " or a pair of ints" * (rank == 2)
        raise TypeError(f"{function}: {name} must be an int{several}, not {value!r}")
    numbers = [operator.index(item) for item in items]
    if len(numbers) not in (1, rank) or min(numbers) < least:
        wanted = "one or two ints" if rank == 2 else "one int"
        raise ValueError(f"{function}: {name} must be {wanted} of at least {least}, not {value}")
    if max(numbers) >= _SETTING_LIMIT:
        raise ValueError(f"{function}: {name} must be less than 2**31, not {value}")
    return numbers * (rank // len(numbers))


def layouts(rank: int) -> str:
    """The shapes of an input with `rank` spatial axes, for a message."""
    sides = "H, W" if rank == 2 else "L"
    return f"(N, C, {sides}) or (C, {sides})"


def float_type(*arrays: Any) -> np.dtype[Any]:
    """The dtype of a result: that of the floats among `arrays`, or else float64."""
    # As in NumPy, a Python float takes on the dtype of the others.
    typed = [x for x in arrays if x is not None and x.__class__ is not float]
    types = [np.asarray(x).dtype for x in typed]
    return np.result_type(*([*filter(dtypes.is_float, types)] or [np.dtype(float)]))


def widened(x: Any, dtype: np.dtype[Any]) -> Any:
    """`x` as it is computed with for a result of `dtype`. Squares and sums overflow float16."""
    require_numbers(x)
    return np.asarray(x, dtypes.row(dtype).computed_in)


def narrowed(result: Any, dtype: np.dtype[Any]) -> Any:
    return result.astype(dtype, copy=False)


def floats(x: Any) -> tuple[Any, np.dtype[Any]]:
    """`x`, widened, and the dtype of a result that is computed from it alone."""
    dtype = float_type(x)
    return widened(x, dtype), dtype
