"""A filter for each channel, on images whose channels lie side by side in memory.

A product's kernel lays a row of pixels across the lanes, and here would gather each of them. As a
plain sum of terms it has the channels across the lanes, and is five to twenty times as quick.
"""

from __future__ import annotations

import functools
import math
import operator
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from weavepy.interop.torch_backend.ops.table import filled, widened

_LEAST_CHANNELS = 8
_MOST_UNROLLED_TAPS = 9


def is_depthwise(x: Any, weight: Any, transposed: bool) -> bool:
    return not transposed and weight.shape[:2] == (x.shape[1], 1) and len(weight) >= _LEAST_CHANNELS


class _Axis(NamedTuple):
    taps: int
    stride: int
    margin: int
    gap: int

    @property
    def reach(self) -> int:
        return (self.taps - 1) * self.gap + 1


class Filters:
    """Arguments and results have PyTorch's order of axes. In between, the channels come last."""

    def __init__(self, weight: Any, *settings: Any) -> None:
        """`settings` are the stride, the padding and the dilation."""
        self._taps = np.moveaxis(widened(weight[:, 0]), 0, -1).copy("C")
        each = zip(weight.shape[2:], *(values * 2 for values in settings), strict=False)
        self._axes = [_Axis(*values) for values in each]

    def apply(self, x: Any) -> Any:
        return _weighted(_windows(_channels_last(x), self._axes), self._taps)

    def to_taps(self, x: Any, g: Any) -> Any:
        rank, taps = len(self._axes), tuple(-2 - at for at in range(len(self._axes)))
        terms = _windows(_channels_last(x), self._axes) * np.expand_dims(_channels_last(g), taps)
        return np.moveaxis(terms.sum(tuple(range(1 + rank))), -1, 0)[:, None]

    def to_image(self, shape: Any, g: Any) -> Any:
        """Spreads `g` out among zeros, and runs the reversed filters over that."""
        pairs, g = [*zip(self._axes, shape[2:], strict=True)], _channels_last(g)
        sides = [size + 2 * axis.margin + axis.reach - 1 for axis, size in pairs]
        spread = filled([len(g), *sides, g.shape[-1]], 0, g.dtype).copy()
        places = (
            slice(axis.reach - 1, size + 2 * axis.margin, axis.stride) for axis, size in pairs
        )
        spread[(slice(None), *places)] = g
        inside = (slice(axis.margin, axis.margin + size + axis.reach - 1) for axis, size in pairs)
        dense = [axis._replace(stride=1, margin=0) for axis in self._axes]
        taps = np.flip(self._taps, tuple(range(len(dense))))
        return _weighted(_windows(spread[(slice(None), *inside)], dense), taps)


def _channels_last(x: Any) -> Any:
    return np.moveaxis(widened(x), 1, -1)


def _windows(x: Any, axes: list[_Axis]) -> Any:
    """Of the shape (images, *places, *taps, channels)."""
    if any(axis.margin for axis in axes):
        x = np.pad(x, [(0, 0), *((axis.margin,) * 2 for axis in axes), (0, 0)])
    windows = sliding_window_view(x, [axis.reach for axis in axes], tuple(range(1, x.ndim - 1)))
    steps = [1, *(axis.stride for axis in axes), *(axis.gap for axis in axes)]
    return np.moveaxis(windows, x.ndim - 1, -1)[tuple(slice(None, None, step) for step in steps)]


def _weighted(windows: Any, taps: Any) -> Any:
    if math.prod(taps.shape[:-1]) > _MOST_UNROLLED_TAPS:
        total = (windows * taps).sum(tuple(range(-taps.ndim, -1)))
    else:
        terms = (windows[(..., *at, slice(None))] * taps[at] for at in np.ndindex(taps.shape[:-1]))
        total = functools.reduce(operator.add, terms)
    return np.moveaxis(total, -1, 1)
