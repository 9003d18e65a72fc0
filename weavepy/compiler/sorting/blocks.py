"""Runs NumPy's own functions on blocks of an array. They release the GIL while they work."""

from collections.abc import Callable
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from weavepy.runtime.limits import get_num_threads
from weavepy.runtime.loops import parallel_for

Array = NDArray[Any]
Block = tuple[slice, ...]
Order = Literal["C", "K"]

_BLOCKS_PER_THREAD = 4
# In elements: enough to repay taking the GIL, and at most what stays in a core's cache.
_SMALLEST_BLOCK = 1 << 15
_SORTED_BLOCK = 1 << 16
_COPIED_BLOCK = 1 << 19
# Less than this is copied sooner than another thread wakes.
_SHARED_COPY_BYTES = 2 << 20


def _for_blocks(
    a: Array, work: Callable[[Block], object], size: int, whole_axis: int | None = None
) -> None:
    """Calls `work` with indices that cover `a`, and do not cut `whole_axis`."""
    wanted = max(_BLOCKS_PER_THREAD * get_num_threads(), a.size // size)
    wanted = max(min(wanted, a.size // _SMALLEST_BLOCK), 1)
    axes = (axis for axis in range(a.ndim) if axis != whole_axis)
    cut = max(axes, key=lambda axis: (min(a.shape[axis], wanted), abs(a.strides[axis])))
    extent = a.shape[cut]
    count = min(wanted, extent)

    def sorting_block(start: int, stop: int) -> None:
        work((slice(None),) * cut + (slice(start * extent // count, stop * extent // count),))

    parallel_for(count, sorting_block, grain=1)


def assign(out: Array, a: Array, put: Callable[[Array, Array], object] = np.copyto) -> Array:
    """`put(out, a)`, for a function of each element that is about as quick as a copy."""
    if a.nbytes < _SHARED_COPY_BYTES or get_num_threads() == 1:
        put(out, a)
    else:
        _for_blocks(out, lambda block: put(out[block], a[block]), _COPIED_BLOCK)
    return out


def copy(a: Array, order: Order) -> Array:
    return assign(np.empty_like(a, order=order), a)


def flat(a: Array) -> Array:
    """`a.ravel()`."""
    return (a if a.flags.c_contiguous else copy(a, "C")).reshape(-1)


def _has_contiguous_lines(a: Array, axis: int) -> bool:
    """If not, a block is worked on in a copy, where neighbouring lines stay in cache."""
    return a.strides[axis] == a.itemsize


def rearrange(out: Array, a: Array, axis: int, method: Callable[[Array], object]) -> Array:
    """Fills `out`, which may be `a`, with `a` after `method`, which works in place along `axis`."""
    if a.shape[axis] == a.size:
        method(out if out is a else assign(out, a))
        return out

    def work(block: Block) -> None:
        if _has_contiguous_lines(out, axis):
            if out is not a:
                out[block] = a[block]
            method(out[block])
        else:
            near = a[block].copy("K")
            method(near)
            out[block] = near

    _for_blocks(out, work, _SORTED_BLOCK, axis)
    return out


def indices(a: Array, axis: int, method: Callable[[Array], Array]) -> Array:
    """Joins what `method`, such as an argsort along `axis`, returns for blocks of `a`."""
    out = np.empty(a.shape, np.intp)

    def work(block: Block) -> None:
        out[block] = method(a[block] if _has_contiguous_lines(a, axis) else a[block].copy("K"))

    _for_blocks(out, work, _SORTED_BLOCK, axis)
    return out


def has_independent_elements(a: Array) -> bool:
    """Whether `a` may be written, and surely no two of its elements share memory."""
    reach = a.itemsize
    for stride, extent in sorted(zip(map(abs, a.strides), a.shape, strict=True)):
        if extent > 1 and stride < reach:
            return False
        reach += stride * (extent - 1)
    return a.flags.writeable
