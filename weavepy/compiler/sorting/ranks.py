"""Finds the values at a few ranks of a long line, by sorting only those that lie near each."""

from bisect import bisect_left

import numpy as np

from weavepy.compiler.sorting import _native, lines, samples
from weavepy.compiler.sorting.blocks import Array

# How many standard deviations a rank in the sample is trusted to. A miss only costs time.
_MARGIN = 4
_LARGEST_SAMPLE = 1 << 14


def _successors(values: Array) -> Array:
    """The next number of the dtype after each, or the greatest again."""
    if values.dtype.kind != "f":
        return values + (values < np.iinfo(values.dtype).max)
    with np.errstate(all="ignore"):
        return np.nextafter(values, np.inf)


def _pivots_around(sample: Array, shares: Array) -> Array:
    """The edges of ranges that very likely hold the values at these sorted shares of the line."""
    size, last = len(sample), np.count_nonzero(sample == sample) - 1
    if last < 0:
        return sample[:0]
    margins = _MARGIN * (np.sqrt(size * shares * (1 - shares)) + 1)
    lows = sample[np.minimum(np.maximum(size * shares - margins, 0), last).astype(np.intp)]
    highs = sample[np.minimum(size * shares + margins, last).astype(np.intp)]
    apart = lows[1:] > highs[:-1]
    lows, highs = lows[np.append(True, apart)], highs[np.append(apart, True)]
    # The ends of the line need no edge. A common value gets a bucket of its own.
    eighths = sample[size // 16 :: size // 8]
    common = eighths[1:][eighths[1:] == eighths[:-1]]
    highs = np.concatenate([highs[highs != sample[-1]], common])
    edges = np.concatenate([lows[lows > sample[0]], common, _successors(highs)])
    return samples.distinct(np.sort(edges))


def place(out: Array, values: Array, ranks: Array) -> bool:
    """Sets `out[ranks] = np.sort(values)[ranks]`, and leaves the rest of `out` undefined.

    `ranks` are sorted. Returns False instead if a zero at one of them could have either sign.
    """
    count = min(max(1 << len(values).bit_length() >> 9, samples.USUAL), _LARGEST_SAMPLE)
    sample, shares = samples.take(values, count), ranks / len(values)
    pivots = _pivots_around(sample, shares)
    if len(pivots) >= _native.MOST_BUCKETS:
        pivots = lines.even_pivots(sample, len(values))
    expected = pivots.searchsorted(sample[(shares * count).astype(np.intp)], "right")
    may_be_zero = np.count_nonzero(pivots <= 0) in expected
    if may_be_zero and samples.has_negative_zero(sample):
        return False

    # A bucket with room for only one value need not be filled.
    singles = (np.flatnonzero(_successors(pivots[:-1]) == pivots[1:]) + 1).tolist()
    spans = _native.deal(values, pivots, out, may_be_zero, ranks, sum(1 << at for at in singles))
    if spans is None:
        return False
    filled, wanted = [], ranks.tolist()
    for bucket, (start, stop) in enumerate(spans):
        first, end = bisect_left(wanted, start), bisect_left(wanted, stop)
        if bucket in singles:
            out[ranks[first:end]] = pivots[bucket - 1]
        elif first < end:
            filled.append((start, stop))
    lines.sort_buckets(out, filled, values.itemsize < 4 or samples.has_long_runs(values))
    return may_be_zero or values.dtype.kind != "f" or bool(out[ranks].all())
