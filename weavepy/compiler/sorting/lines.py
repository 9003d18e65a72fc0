"""Orders one long, contiguous line: deals it into buckets of values, and has NumPy sort each.

Zeros of the two signs are equal, so only NumPy's sort of the whole line knows where it would put
each. Where that could show, it is left to do so.
"""

from typing import Any

import numpy as np

from weavepy.compiler.sorting import _native, blocks, samples
from weavepy.compiler.sorting.blocks import Array
from weavepy.runtime.limits import get_num_threads
from weavepy.runtime.loops import parallel_for

_BUCKETS_PER_THREAD = 2
# NumPy sorts this many in a millisecond or two. With fewer, sharing them gains nothing.
_SHORTEST_SHARED = 1 << 18
# Nothing can interrupt NumPy's sort of a bucket.
_LONGEST_BUCKET = 1 << 22


def takes(dtype: np.dtype[Any]) -> bool:
    return dtype.kind in "iu" or dtype.char in "fd"


def even_pivots(sample: Array, length: int) -> Array:
    wanted = max(_BUCKETS_PER_THREAD * get_num_threads(), 2 * length // _LONGEST_BUCKET)
    buckets = min(wanted, _native.MOST_BUCKETS)
    return samples.distinct(sample[np.arange(1, buckets) * len(sample) // buckets])


def is_worth_sharing(values: Array, stable: bool) -> bool:
    """NumPy's default sort takes only a pass or two over a few distinct values."""
    if len(values) < 2 * _SHORTEST_SHARED or get_num_threads() == 1:
        return False
    return stable or len(samples.distinct(samples.take(values, 32))) > 8


def _divide(bucket: Array, longest: int) -> list[Array]:
    """Halves a bucket in place, for as long as its parts are too long and not mostly one value."""
    if len(bucket) <= longest:
        return [bucket]
    sample = samples.take(bucket)
    middle = len(sample) // 2
    edges = sample.searchsorted(sample[middle]), sample.searchsorted(sample[middle], "right")
    edge = min(edges, key=lambda each: abs(each - middle))
    lopsided = abs(edge - middle) > 0.75 * middle
    if lopsided or np.isnan(sample[edge]) or samples.has_negative_zero(sample):
        return [bucket]
    count = _native.divide(bucket, sample[edge : edge + 1])
    low, high = bucket[:count], bucket[count:]
    if min(len(low), len(high)) < len(bucket) // 16:
        return [low, high]
    return _divide(low, longest) + _divide(high, longest)


def sort_buckets(out: Array, spans: list[tuple[int, int]], stable: bool) -> None:
    threads, total = get_num_threads(), sum(stop - start for start, stop in spans)
    share = total * 9 // (8 * threads)  # with some slack, as halves are not exact
    longest = min(max(share, _SHORTEST_SHARED), _LONGEST_BUCKET) if threads > 1 else len(out)
    buckets = []
    for start, stop in spans:
        bucket = out[start:stop]
        if not stable:
            buckets += _divide(bucket, longest)
        # One with most of the values has mostly equal ones, which dealing would not part.
        elif max(longest, _LONGEST_BUCKET) < len(bucket) < 0.75 * len(out):
            blocks.assign(bucket, sort(bucket, True))
        else:
            buckets.append(bucket)
    buckets.sort(key=len)  # The longest is taken first.
    grain = 1 if total >= _SHORTEST_SHARED else max(len(buckets), 1)

    def sorting_bucket(start: int, stop: int) -> None:
        for _ in range(start, stop):
            buckets.pop().sort(stable=stable)

    parallel_for(len(buckets), sorting_bucket, grain=grain)


def sort_in_place(values: Array) -> Array:
    sort_buckets(values, [(0, len(values))], False)
    return values


def sort(values: Array, stable: bool, out: Array | None = None) -> Array:
    """`np.sort(values, stable=stable)`."""
    if out is None:
        out = np.empty_like(values)
    spans = None
    if is_worth_sharing(values, stable):
        sample = samples.take(values)
        if stable or not samples.has_negative_zero(sample):
            spans = _native.deal(values, even_pivots(sample, len(values)), out, not stable)
    if spans is None:
        blocks.assign(out, values).sort(stable=stable)
    else:
        sort_buckets(out, spans, stable)
    return out


def argsort(values: Array, shape: int | tuple[int, ...]) -> Array:
    """`np.argsort(values, stable=True)`, in `shape`. csrc/sorting/keys.h has the method."""
    order = np.empty(shape, np.intp)
    keys = order.reshape(-1).view(np.uint64)
    if packing := _native.pack(values, keys):
        _, index_bits, dropped_bits = packing
        ordered = sort(keys, False) if dropped_bits else sort_in_place(keys)
        runs = _native.unpack(values, ordered, keys, packing)
        spans = runs[runs[:, 1] > 0].tolist()
        sort_buckets(keys, spans, False)
        for start, stop in spans:
            keys[start:stop] &= (1 << index_bits) - 1
    return order
