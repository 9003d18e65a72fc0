"""Sorting and compaction on the pool, for the lines of a fused function that run in Python.

Each replacement takes what NumPy's function does, and leaves to it whatever is small or unusual.
`METHODS[name](obj, ...)` is `obj.name(...)`, and `select(x, key)` is `x[key]`, for any objects.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from weavepy.compiler.sorting import compaction, quantiles, sorts
from weavepy.compiler.sorting._native import Gate, select

__all__ = ["FUNCTIONS", "METHODS", "select"]

# The fewest elements that repay the Python in these functions, and the waking of a thread.
LARGE = 1 << 17

_FUNCTIONS: dict[Callable[..., Any], Callable[..., Any]] = {
    np.sort: sorts.sort,
    np.argsort: sorts.argsort,
    np.partition: sorts.partition,
    np.argpartition: sorts.argpartition,
    np.median: quantiles.median,
    np.percentile: partial(quantiles.quantile, np.percentile),
    np.quantile: partial(quantiles.quantile, np.quantile),
    np.nonzero: compaction.nonzero,
    np.where: compaction.nonzero,
    np.flatnonzero: compaction.flatnonzero,
    np.unique: compaction.unique,
}
_METHODS: dict[str, Callable[..., Any]] = {
    "sort": sorts.sort_in_place,
    "argsort": sorts.argsort,
    "partition": sorts.partition_in_place,
    "argpartition": sorts.argpartition,
    "nonzero": compaction.nonzero,
}

FUNCTIONS: dict[Callable[..., Any], Callable[..., Any]] = {
    original: Gate(original, ours, LARGE) for original, ours in _FUNCTIONS.items()
}
FUNCTIONS[np.median] = Gate(FUNCTIONS[np.median], quantiles.short_median, 1)
METHODS: dict[str, Callable[..., Any]] = {
    name: Gate(name, ours, LARGE) for name, ours in _METHODS.items()
}
