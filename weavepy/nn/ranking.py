"""The k largest elements of each line.

They lie in the k blocks of the line whose maxima are largest. That leaves two shorter problems:
among the maxima, and among the elements of those blocks. A short line is ranked by comparing all
of its pairs, and a line that k keeps long is sorted by merging.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from weavepy.compiler import dtypes
from weavepy.compiler.autodiff import stop_gradient
from weavepy.compiler.call import fuse
from weavepy.nn.common import Array, integer, require_numbers, widened

_SHORT_LINE = 32
_LONGEST_BY_PAIRS = 2048
_MERGED_RUNS = 16


class TopK(NamedTuple):
    values: Any
    indices: Any


@fuse(strict=True)
def topk(x: Array, k: int, dim: int = -1, largest: bool = True, sorted: bool = True) -> TopK:
    """The `k` largest elements along `dim`, or the smallest, and their indices.

    They are always sorted. NaN is the largest number, and of equal elements the first comes first.
    """
    require_numbers(x)
    x, k, dim = np.asarray(x), integer("topk", "k", k), integer("topk", "dim", dim)
    if dtypes.is_complex(x.dtype):
        raise TypeError("topk: complex numbers have no order")
    if not -max(x.ndim, 1) <= dim < max(x.ndim, 1):
        raise IndexError(f"topk: dim {dim} is out of range for an input of shape {x.shape}")
    lines = np.moveaxis(np.atleast_1d(x), dim, -1)
    size = lines.shape[-1]
    if not 0 <= k <= size:
        raise ValueError(f"topk: k must be from 0 to {size}, the size along dim, not {k}")
    if x.ndim == 0:
        return TopK(x.copy()[()], np.zeros_like(x, np.int64)[()])
    keys = _keys(stop_gradient(lines))
    chosen = _best(keys if largest else ~keys, k, True) if k else keys[..., :0]
    indices = np.ascontiguousarray(np.moveaxis(chosen, -1, dim), np.int64)
    return TopK(np.take_along_axis(x, indices, dim), indices)


def _keys(x: Array) -> Any:
    """Integers in the same order."""
    if not dtypes.is_float(x.dtype):
        return x if x.itemsize >= 4 else x.astype(np.int32)
    x = widened(x, x.dtype)
    bits = x.view(f"i{x.itemsize}")
    top = np.iinfo(bits.dtype).max
    return np.where(np.isnan(x), top, np.where(bits < 0, -(bits & top), bits))


def _best(keys: Array, k: int, by_rank: bool) -> Any:
    """The places of the k largest keys, `by_rank` or else in ascending order."""
    *lines, size = keys.shape
    index = np.int32 if size < 2**30 else np.int64
    if k == 1:
        return keys.argmax(-1, keepdims=True).astype(index)
    if size <= max(_SHORT_LINE, 4 * k):
        places = np.arange(size, dtype=index)
        if size <= _LONGEST_BY_PAIRS:
            return _by_pairs(keys, places, k, by_rank)
        chosen = _by_merging(keys, places)[..., :k]
        return chosen if by_rank else np.take_along_axis(chosen, _best(~chosen, k, True), -1)
    width = 2
    while 2 * width * width * k < size:
        width *= 2
    blocks = _in_blocks(keys, (size + width - 1) // width, width)
    winners = _best(blocks.max(-1), k, False)
    finalists = np.take_along_axis(blocks, winners[..., None], -2).reshape(*lines, k * width)
    chosen = _best(finalists, k, by_rank)
    return np.take_along_axis(winners, chosen // width, -1) * width + chosen % width


def _in_blocks(keys: Array, count: int, width: int) -> Any:
    """What fills up the last blocks loses to every key, if only by coming later."""
    *lines, size = keys.shape
    margins = [(0, 0)] * len(lines) + [(0, count * width - size)]
    padded = np.pad(keys, margins, constant_values=np.iinfo(keys.dtype).min)
    return padded.reshape(*lines, count, width)


def _by_merging(keys: Array, places: Array) -> Any:
    """All the places by rank. Each key searches each sorted run for those that beat it."""
    *lines, size = keys.shape
    width = (size + _MERGED_RUNS - 1) // _MERGED_RUNS
    runs = _in_blocks(keys, _MERGED_RUNS, width)
    inner = _best(runs, width, True)
    runs = np.take_along_axis(runs, inner, -1)
    own, own_run = runs[..., None, :, :], places[:_MERGED_RUNS, None]
    other_run = own_run[:, None]
    counts = np.zeros_like(inner, shape=(*lines, _MERGED_RUNS, _MERGED_RUNS, width))
    step = 1
    while 2 * step <= width:
        step *= 2
    while step:
        probe = np.minimum(counts + step, width)
        other = np.take_along_axis(runs[..., None, :], probe - 1, -1)
        counts = np.where(np.where(other_run < own_run, other >= own, other > own), probe, counts)
        step //= 2
    ranks = np.where(other_run == own_run, places[:width], counts).sum(-3, dtype=places.dtype)
    flat = (*lines, _MERGED_RUNS * width)
    order = np.zeros_like(inner, shape=flat)
    np.put_along_axis(order, ranks.reshape(flat), (inner + own_run * width).reshape(flat), -1)
    return order[..., :size]


def _by_pairs(keys: Array, places: Array, k: int, by_rank: bool) -> Any:
    own, other = keys[..., None, :], keys[..., None]
    beats = np.where(places[:, None] < places, other >= own, other > own)
    ranks = beats.sum(-2, dtype=places.dtype)
    slots = places[:k]
    if by_rank:
        return np.where(ranks[..., None] == slots, places[:, None], 0).max(-2)
    counts = np.cumsum(ranks < k, -1, dtype=places.dtype)
    return (counts[..., None] <= slots).sum(-2, dtype=places.dtype)
