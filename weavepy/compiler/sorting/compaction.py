"""`nonzero` and its relatives, for large, plain arrays."""

from typing import Any

import numpy as np

from weavepy.compiler.sorting import _native, blocks, lines
from weavepy.compiler.sorting.blocks import Array


def _compare(mask: Array, a: Array) -> None:
    with np.errstate(invalid="ignore"):  # for signalling NaNs
        np.not_equal(a, a.dtype.type(0), out=mask)


def _mask(a: Array) -> Array:
    if a.dtype == bool and a.flags.c_contiguous:
        return a
    return blocks.assign(np.empty(a.shape, bool), a, _compare)


def nonzero(a: Array, /) -> Any:
    if a.dtype.kind not in "biuf":
        return NotImplemented
    return tuple(_native.coordinates(_mask(a)).T)


def flatnonzero(a: Array, /) -> Any:
    if a.dtype.kind not in "biuf":
        return NotImplemented
    return _native.coordinates(_mask(a).reshape(-1))[:, 0]


def unique(ar: Array, /) -> Any:
    if not lines.takes(ar.dtype) or ar.itemsize < 4:
        return NotImplemented
    ordered = lines.sort(blocks.flat(ar), False)
    first = np.empty(len(ordered), bool)
    first[0] = True
    np.not_equal(ordered[1:], ordered[:-1], out=first[1:])
    if ordered[-1] != ordered[-1]:
        first[ordered.searchsorted(ordered[-1]) + 1 :] = False
    return _native.select(ordered, first)
