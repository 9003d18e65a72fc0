"""Pooling to a given size, one axis at a time.

Of `count` windows on an axis, number i covers floor(i * size / count) up to
ceil((i + 1) * size / count).
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from weavepy.compiler.autodiff import custom_vjp
from weavepy.compiler.call import fuse
from weavepy.nn.common import Array, floats, integer, layouts, narrowed, require_numbers

Size = int | Sequence[int | None]
_Counts = tuple[int, ...]  # of windows, on each of the last axes


@fuse(strict=True)
def adaptive_avg_pool1d(x: Array, output_size: Size) -> Any:
    """The means of `output_size` even windows of `x`, of shape (N, C, L) or (C, L)."""
    x, dtype = floats(x)
    return narrowed(window_means(_counts("adaptive_avg_pool1d", 1, x, output_size), x), dtype)


@fuse(strict=True)
def adaptive_avg_pool2d(x: Array, output_size: Size) -> Any:
    """The means of even windows of `x`, of shape (N, C, H, W) or (C, H, W).

    `output_size` is an int or a pair, in which None keeps the input's size.
    """
    x, dtype = floats(x)
    return narrowed(window_means(_counts("adaptive_avg_pool2d", 2, x, output_size), x), dtype)


@fuse(strict=True)
def adaptive_max_pool1d(x: Array, output_size: Size, return_indices: bool = False) -> Any:
    """`adaptive_max_pool2d` for `x` of shape (N, C, L) or (C, L)."""
    return _max_pool("adaptive_max_pool1d", 1, x, output_size, return_indices)


@fuse(strict=True)
def adaptive_max_pool2d(x: Array, output_size: Size, return_indices: bool = False) -> Any:
    """The maxima of the windows of `adaptive_avg_pool2d`. Ties and indices are `max_pool2d`'s."""
    return _max_pool("adaptive_max_pool2d", 2, x, output_size, return_indices)


def _counts(function: str, rank: int, x: Array, size: Size) -> _Counts:
    if x.ndim - rank not in (1, 2) or 0 in x.shape[-rank:]:
        raise ValueError(f"{function}: the input must be {layouts(rank)}, not {x.shape}")
    wanted = (
        size if isinstance(size, list | tuple) else [integer(function, "output_size", size)] * rank
    )
    if len(wanted) != rank:
        raise ValueError(f"{function}: output_size must be an int or {rank} of them, not {size}")
    counts = tuple(
        own if count is None else integer(function, "output_size", count)
        for own, count in zip(x.shape[-rank:], wanted, strict=True)
    )
    if any(count < 0 for count in counts):
        raise ValueError(f"{function}: output_size must not be negative: {size}")
    return counts


def _bounds(size: int, count: int) -> tuple[Any, Any]:
    steps = np.arange(count)
    return steps * size // count, ((steps + 1) * size + (count - 1)) // count


def _windows(x: Array, axis: int, count: int, fill: int | None = None) -> Any:
    """Splits a negative `axis` into the windows and their elements, which are then at `axis`.

    A short window ends in `fill`, or else repeats its last element.
    """
    size, at = x.shape[axis], x.ndim + axis
    if count == 0:
        return np.expand_dims(x[(slice(None),) * at + (slice(0),)], axis)
    if size % count == 0:
        return x.reshape(*x.shape[:at], count, size // count, *x.shape[at + 1 :])
    starts, ends = (each[:, None] for each in _bounds(size, count))
    places = starts + np.arange((size + 2 * count - 2) // count)
    windows = np.take(x, np.minimum(places, ends - 1), axis, mode="clip")
    if fill is None:
        return windows
    return np.where((places < ends).reshape(*places.shape, *[1] * (-1 - axis)), windows, fill)


def window_means(counts: _Counts, x: Array) -> Any:
    lengths: Any = 1
    for axis, count in enumerate(counts, -len(counts)):
        starts, ends = _bounds(x.shape[axis], count)
        lengths = np.multiply.outer(lengths, ends - starts)
        x = _windows(x, axis, count, 0).sum(axis)
    return x / lengths.astype(x.dtype)


def _max_pool(function: str, rank: int, x: Array, size: Size, return_indices: bool) -> Any:
    require_numbers(x)
    x = np.asarray(x)
    counts = _counts(function, rank, x, size)
    maxima = _first_maxima(counts, x.shape, x)
    return (maxima, _winners(counts, x).astype(np.int64)) if return_indices else maxima


def _maxima(counts: _Counts, shape: tuple[int, ...], x: Array) -> Any:
    for axis, count in enumerate(counts, -len(counts)):
        x = _windows(x, axis, count).max(axis)
    return x


def _winners(counts: _Counts, x: Array) -> Any:
    """The position in its plane of each window's first maximum."""
    plane = x.shape[-len(counts) :]
    outside = math.prod(plane)
    places = np.arange(outside, dtype=np.int32 if outside < 2**31 else np.int64).reshape(plane)
    for axis, count in enumerate(counts, -len(counts)):
        windows = _windows(x, axis, count)
        x = windows.max(axis)
        attains = (windows == np.expand_dims(x, axis)) | np.isnan(windows)
        places = np.where(attains, _windows(places, axis, count), outside).min(axis)
    return places


def _forward(counts: _Counts, shape: tuple[int, ...], x: Array) -> Any:
    return _first_maxima(counts, shape, x), _winners(counts, x)


def _backward(counts: _Counts, shape: tuple[int, ...], winners: Array, g: Array) -> Any:
    planes, size = math.prod(shape[: -len(counts)]), math.prod(shape[-len(counts) :])
    total, flat = np.zeros_like(g, order="C", shape=(planes, size)), (planes, math.prod(counts))
    np.add.at(total, (np.arange(planes)[:, None], winners.reshape(flat)), g.reshape(flat))
    return (total.reshape(shape),)


_first_maxima = custom_vjp(_maxima, nondiff_argnums=(0, 1))
_first_maxima.defvjp(_forward, _backward)
