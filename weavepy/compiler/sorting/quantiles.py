"""`median`, `percentile` and `quantile` of plain arrays.

NumPy's own code runs, on an array whose `partition` is ours. So the methods, dtypes, warnings and
errors are those of the installed version.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from weavepy.compiler.sorting import blocks, lines, ranks
from weavepy.compiler.sorting.blocks import Array
from weavepy.runtime.limits import get_num_threads

# NumPy's partition at several places is not vectorised, so it sorts lines like these sooner.
_SORTED_LENGTHS = range(4, 4097)
_HUGE = 1e38  # The sum of two smaller ones is a float32.


class _UnknownSignError(Exception):
    """The answer is a zero whose sign depends on how NumPy's partition moves the values."""


def _sorts_exactly(a: Array) -> bool:
    """Whether NumPy vectorises the sort, and there is no NaN or negative zero for it to move."""
    if a.itemsize < 4 or not lines.takes(a.dtype):
        return False
    if a.dtype.kind != "f":
        return True
    bits = a.view(f"i{a.itemsize}")
    return bool(bits.min() != np.iinfo(bits.dtype).min) and not np.isnan(a).any()


class _StandIn(np.ndarray[Any, Any]):
    """What is read from it is a plain array."""

    def __getitem__(self, key: Any) -> Any:
        return np.asarray(self)[key]

    def take(self, *args: Any, **kwargs: Any) -> Any:
        return np.asarray(self).take(*args, **kwargs)


class _Rows(_StandIn):
    """Is copied, and partitioned along an axis, on the pool."""

    def copy(self, order: Any = "C") -> Any:
        return blocks.copy(np.asarray(self), order).view(_Rows)

    def partition(self, kth: Any, axis: Any = -1, *args: Any, **kwargs: Any) -> None:
        a, axis = np.asarray(self), axis % self.ndim

        def arrange(block: Array) -> None:
            if a.shape[axis] in _SORTED_LENGTHS and _sorts_exactly(block):
                block.sort(axis)
            else:
                block.partition(kth, axis, *args, **kwargs)

        blocks.rearrange(a, a, axis, arrange)


class _Ranked(_StandIn):
    """Holds nothing until it is partitioned, and then only the ranks of `values` asked for."""

    values: Array
    # Shared with every view.
    filled: list[bool]

    def __array_finalize__(self, viewed: Any) -> None:
        if type(viewed) is _Ranked:
            self.values, self.filled = viewed.values, viewed.filled

    def partition(self, kth: Any, *args: Any, **kwargs: Any) -> None:
        wanted = np.sort(np.asarray(kth, np.int64).ravel() % self.size)
        if len(wanted) and not ranks.place(np.asarray(self).reshape(-1), self.values, wanted):
            raise _UnknownSignError
        self.filled.append(True)


def _kept(a: Array, axis: Any) -> int | None:
    """How many lines are reduced, or None for a bad axis."""
    try:
        axes = range(a.ndim) if axis is None else normalize_axis_tuple(axis, a.ndim)
    except (TypeError, ValueError, OverflowError):
        return None
    return int(np.prod([extent for each, extent in enumerate(a.shape) if each not in axes]))


def _reduce(function: Callable[..., Any], a: Array, *args: Any, axis: Any, **options: Any) -> Any:
    kept = _kept(a, axis) if axis is None or type(axis) in (int, tuple) else None
    if kept is None:
        return NotImplemented
    if kept > 1:
        if get_num_threads() == 1:
            return NotImplemented
        return function(a.view(_Rows), *args, axis=axis, **options)
    if not lines.takes(a.dtype):
        return NotImplemented
    ranked = np.empty(a.shape, a.dtype).view(_Ranked)
    ranked.values, ranked.filled = blocks.flat(a.T if a.flags.f_contiguous else a), []
    try:
        result = function(ranked, *args, axis=axis, overwrite_input=True, **options)
    except _UnknownSignError:
        return NotImplemented
    # A later NumPy might find its ranks by other means.
    return result if ranked.filled else NotImplemented


def median(
    a: Array, axis: Any = None, out: Any = None, overwrite_input: Any = False, keepdims: Any = False
) -> Any:
    if out is not None or overwrite_input is not False:
        return NotImplemented
    return _reduce(np.median, a, axis=axis, keepdims=keepdims)


def short_median(a: Array, /) -> Any:
    """For so few floats, NumPy's Python code takes longer than its sort."""
    if a.size not in _SORTED_LENGTHS or a.dtype.char not in "fd":
        return NotImplemented
    ordered = np.sort(a, axis=None)
    low, high = ordered[(a.size - 1) // 2], ordered[a.size // 2]
    # NumPy itself decides on NaNs, the signs of zeros, and sums that overflow.
    if ordered[-1] != ordered[-1] or not (0 < abs(low) < _HUGE and 0 < abs(high) < _HUGE):
        return NotImplemented
    return (low + high) / 2


def quantile(
    function: Callable[..., Any],
    /,
    a: Array,
    q: Any,
    axis: Any = None,
    out: Any = None,
    overwrite_input: Any = False,
    method: Any = "linear",
    keepdims: Any = False,
) -> Any:
    plain = type(q) in (int, float, list, tuple, range, np.ndarray) or isinstance(q, np.number)
    if out is not None or overwrite_input is not False or not plain:
        return NotImplemented
    return _reduce(function, a, q, axis=axis, method=method, keepdims=keepdims)
