"""`sort`, `argsort`, `partition` and `argpartition` of large, plain arrays.

Each returns NotImplemented to leave a call to NumPy, which thus raises every error.
"""

from typing import Any

import numpy as np

from weavepy.compiler.sorting import _native, blocks, lines, samples
from weavepy.compiler.sorting.blocks import Array
from weavepy.runtime.limits import get_num_threads

_STABLE_KINDS = {"quicksort": False, "stable": True, "mergesort": True}


def _axis(a: Array, axis: object) -> int | None:
    """A valid axis, counted from the first."""
    if (type(axis) is int or isinstance(axis, np.integer)) and -a.ndim <= axis < a.ndim:
        return int(axis) % a.ndim
    return None


def _stability(kind: object, stable: object) -> bool | None:
    """None for an error, or for a kind that is left to NumPy."""
    if kind is None and (stable is None or type(stable) is bool):
        return bool(stable)
    return _STABLE_KINDS.get(kind) if type(kind) is str and stable is None else None


def _are_places(kth: Any, length: int) -> bool:
    if type(kth) is np.ndarray and kth.ndim == 1 and kth.dtype.kind in "iu":
        kth = kth.tolist()
    places = kth if type(kth) in (list, tuple, range) else [kth]
    return len(places) > 0 and all(
        (type(k) is int or isinstance(k, np.integer)) and -length <= k < length for k in places
    )


def _is_line(a: Array, axis: int) -> bool:
    return bool(a.shape[axis] == a.size)


def sort(
    a: Array, axis: Any = -1, kind: Any = None, order: Any = None, *, stable: Any = None
) -> Any:
    along, stable = _axis(a, axis), _stability(kind, stable)
    if stable is None or order is not None or get_num_threads() == 1:
        return NotImplemented
    if axis is None or (along is not None and _is_line(a, along)):
        if not lines.takes(a.dtype):
            return NotImplemented
        if axis is None or a.ndim == 1:
            return lines.sort(blocks.flat(a), stable)
        out = np.empty_like(a)
        lines.sort(blocks.flat(a), stable, out.reshape(-1))
        return out
    if along is None:
        return NotImplemented
    return blocks.rearrange(
        np.empty_like(a), a, along, lambda block: block.sort(along, stable=stable)
    )


def sort_in_place(
    a: Array, /, axis: Any = -1, kind: Any = None, order: Any = None, *, stable: Any = None
) -> Any:
    along, stable = _axis(a, axis), _stability(kind, stable)
    if along is None or stable is None or order is not None or get_num_threads() == 1:
        return NotImplemented
    if not blocks.has_independent_elements(a):
        return NotImplemented
    if not _is_line(a, along):
        blocks.rearrange(a, a, along, lambda block: block.sort(along, stable=stable))
        return None
    line = a.squeeze()
    if not lines.takes(a.dtype) or not lines.is_worth_sharing(line, stable):
        return NotImplemented
    if not stable and line.flags.c_contiguous:
        lines.sort_in_place(line)
        return None
    # The rest takes two more copies, which a quick sort does not repay.
    if stable and (a.itemsize < 4 or samples.has_long_runs(line)):
        return NotImplemented
    ordered = lines.sort(blocks.flat(line), stable)
    try:
        blocks.assign(line, ordered)
    except BaseException:  # Ctrl-C must not leave some values twice, and others lost.
        line[...] = ordered
        raise
    return None


def argsort(
    a: Array, axis: Any = -1, kind: Any = None, order: Any = None, *, stable: Any = None
) -> Any:
    along, stable = _axis(a, axis), _stability(kind, stable)
    if stable is None or order is not None or (along is None and axis is not None):
        return NotImplemented
    if along is not None and not _is_line(a, along):
        if get_num_threads() == 1:
            return NotImplemented
        return blocks.indices(a, along, lambda block: block.argsort(along, stable=stable))
    # The default kind's ties are ours, so for it nothing here may depend on the thread count.
    if not lines.takes(a.dtype) or a.size > _native.MOST_KEYS or (stable and a.itemsize < 4):
        return NotImplemented
    line = a.squeeze() if along is not None else blocks.flat(a)
    # NumPy is as quick at these. It vectorises its default kind only for 4 bytes or more.
    if samples.has_long_runs(line) if stable else a.itemsize >= 4 and samples.has_many_ties(line):
        return NotImplemented
    return lines.argsort(blocks.flat(line), a.size if axis is None else a.shape)


def _partition_axis(a: Array, kth: Any, axis: Any, kind: Any, order: Any) -> int | None:
    """The axis of a valid call that threads can share."""
    along = _axis(a, axis)
    if along is None or order is not None or type(kind) is not str or kind != "introselect":
        return None
    return along if get_num_threads() > 1 and _are_places(kth, a.shape[along]) else None


def partition(
    a: Array, kth: Any, axis: Any = -1, kind: Any = "introselect", order: Any = None
) -> Any:
    along = _partition_axis(a, kth, axis, kind, order)
    if along is None:
        return NotImplemented
    return blocks.rearrange(np.empty_like(a), a, along, lambda block: block.partition(kth, along))


def partition_in_place(
    a: Array, kth: Any, /, axis: Any = -1, kind: Any = "introselect", order: Any = None
) -> Any:
    along = _partition_axis(a, kth, axis, kind, order)
    if along is None or not blocks.has_independent_elements(a):
        return NotImplemented
    blocks.rearrange(a, a, along, lambda block: block.partition(kth, along))
    return None


def argpartition(
    a: Array, kth: Any, axis: Any = -1, kind: Any = "introselect", order: Any = None
) -> Any:
    along = _partition_axis(a, kth, axis, kind, order)
    if along is None or _is_line(a, along):
        return NotImplemented
    return blocks.indices(a, along, lambda block: block.argpartition(kth, along))
