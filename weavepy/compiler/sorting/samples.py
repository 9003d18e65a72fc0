"""Guesses about a line from a few of its values. They decide how it is ordered, and how soon."""

import functools

import numpy as np

from weavepy.compiler.sorting.blocks import Array

USUAL = 1 << 10


@functools.cache
def _fractions(count: int) -> Array:
    """Multiples of the golden ratio, which lie evenly and in step with no period of the data."""
    return np.arange(count) * 0.6180339887498949 % 1


def places(length: int, count: int) -> Array:
    return (_fractions(count) * length).astype(np.intp)


def take(values: Array, count: int = USUAL) -> Array:
    """A sorted sample."""
    sample: Array = values[places(len(values), count)]
    sample.sort(stable=values.itemsize < 4)
    return sample


def distinct(ordered: Array) -> Array:
    """Sorted values without repeats, and without NaNs unless there is nothing else."""
    return np.concatenate([ordered[:1], ordered[1:][ordered[1:] > ordered[:-1]]])


def has_many_ties(values: Array) -> bool:
    """As a line has that holds at most a few thousand different numbers, or one very often."""
    sample = take(values, 256)
    ties = int(np.count_nonzero(sample[1:] == sample[:-1]))
    return ties > (8 if values.dtype.char == "d" else 20)  # float64's ties cost us a second look


def has_negative_zero(sample: Array) -> bool:
    return sample.dtype.kind == "f" and bool(np.signbit(sample[sample == 0]).any())


def has_long_runs(values: Array) -> bool:
    """Whether nearly all neighbours rise, or fall, which suits NumPy's stable sort."""
    firsts = places(len(values) - 1, 256)
    return not 8 < np.count_nonzero(values[firsts + 1] < values[firsts]) < 248
