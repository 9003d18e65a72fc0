"""Functions that sort or select. A size such as `4Mi-float32` gives a count and a dtype."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import weavepy as wp
from weavepy.bench.units import parse_size
from weavepy.bench.workload import Workload
from weavepy.bench.workloads import peers
from weavepy.bench.workloads.peers import Array

SIZES = ["256Ki-float64", "4Mi-float64", "4Mi-float32", "4Mi-int64"]
ROW = 1024


def values(size: str, rng: np.random.Generator) -> Array:
    count, dtype = size.split("-")
    return (1e8 * rng.standard_normal(int(parse_size(count)))).astype(dtype)


def sort(x: Array) -> Any:
    return np.sort(x)


def argsort(x: Array) -> Any:
    """Ties may come in any order, so the values show whether it is right."""
    return x[np.argsort(x)[::ROW]]


def median(x: Array) -> Any:
    return np.median(x)


def quartiles(x: Array) -> Any:
    return np.percentile(x, [25, 75])


def positives(x: Array) -> Any:
    return x[x > 0]


def where_positive(x: Array) -> Any:
    return np.flatnonzero(x > 0)


def sort_rows(x: Array) -> Any:
    return np.sort(x.reshape(-1, ROW), axis=1)


def argsort_rows(x: Array) -> Any:
    rows = x.reshape(-1, ROW)
    return np.take_along_axis(rows, np.argsort(rows, axis=1)[:, :8], axis=1)


def median_rows(x: Array) -> Any:
    return np.median(x.reshape(-1, ROW), axis=1)


def median_columns(x: Array) -> Any:
    return np.median(x.reshape(-1, ROW), axis=0)


def middle_of_sorted(x: Array) -> Any:
    """NumPy's sort is vectorised, and its partition at several ranks is not."""
    ordered, length = np.sort(x), x.shape[-1]
    return (ordered[..., (length - 1) // 2] + ordered[..., length // 2]) / 2


def middle_of_partitioned(x: Array) -> Any:
    length = x.shape[-1]
    parted = np.partition(x, length // 2)
    return (parted[..., : (length + 1) // 2].max(-1) + parted[..., length // 2]) / 2


def quartiles_of_sorted(x: Array) -> Any:
    ordered, ranks = np.sort(x), np.array([0.25, 0.75]) * (len(x) - 1)
    below, above = ordered[np.floor(ranks).astype(int)], ordered[np.ceil(ranks).astype(int)]
    return below + ranks % 1 * (above - below)


def _medians(lines: Callable[[Array], Array]) -> list[Callable[[Array], Any]]:
    return [lambda x: middle_of_sorted(lines(x)), lambda x: middle_of_partitioned(lines(x))]


def _workload(
    function: Callable[[Array], Any], description: str, *spellings: Callable[[Array], Any]
) -> Workload:
    workload = Workload(
        f"sorting-{function.__name__.replace('_', '-')}",
        description=description,
        sizes=SIZES,
        inputs=lambda size, rng: (values(size, rng),),
        reference=function,
    )
    workload.add("weavepy", prepare=lambda x: partial(wp.fuse(function), x))
    peers.add_numpy(workload, function, *spellings)
    return workload


workloads = [
    _workload(sort, "np.sort(x)"),
    _workload(argsort, "np.argsort(x)"),
    _workload(median, "np.median(x)", middle_of_sorted, middle_of_partitioned),
    _workload(quartiles, "np.percentile(x, [25, 75])", quartiles_of_sorted),
    _workload(positives, "x[x > 0], half of the values", lambda x: x.compress(x > 0)),
    _workload(where_positive, "np.flatnonzero(x > 0)"),
    _workload(sort_rows, "np.sort of rows of 1024"),
    _workload(argsort_rows, "the least 8 of each row of 1024, by np.argsort"),
    _workload(median_rows, "np.median of rows of 1024", *_medians(lambda x: x.reshape(-1, ROW))),
    _workload(
        median_columns,
        "np.median of 1024 columns",
        *_medians(lambda x: np.ascontiguousarray(x.reshape(-1, ROW).T)),
    ),
]
