"""Work that resists plain tiles: NumPy settles it from a few elements, or goes in order."""

from collections.abc import Callable
from typing import Any

import numpy as np

from weavepy.bench.workload import Workload
from weavepy.bench.workloads import peers

Inputs = Callable[[int, np.random.Generator], tuple[Any, ...]]


def beside_numpy(
    name: str, description: str, function: Any, inputs: Inputs, *spellings: Any
) -> Workload:
    workload = Workload(
        name, description=description, sizes=[1 << 22], inputs=inputs, reference=function
    )
    peers.add_weavepy(workload, function)
    peers.add_numpy(workload, function, *spellings)
    return workload


def masked(size: int, rng: np.random.Generator) -> tuple[Any, ...]:
    return peers.uniform(rng, 0.5, 2, size), rng.random(size) < 1e-3


def select_once(x: Any, mask: Any) -> Any:
    chosen = x.compress(mask)
    return (chosen ** np.sin(chosen)).sum()


def nudge(x: Any, few: Any) -> Any:
    for step in range(10):
        x[few] = x[few] * 0 + step
    return x[few]


workloads = [
    beside_numpy(
        "sparse-any",
        "mask.any(), where one element in 1,000 is true",
        lambda x, mask: mask.any(),
        masked,
    ),
    beside_numpy(
        "sparse-last",
        "np.flatnonzero(mask)[-1], for such a mask",
        lambda x, mask: np.flatnonzero(mask)[-1],
        masked,
        lambda x, mask: mask.tobytes().rfind(1),
    ),
    beside_numpy(
        "sparse-math",
        "float32 (x[mask] ** np.sin(x[mask])).sum(), for such a mask",
        lambda x, mask: (x[mask] ** np.sin(x[mask])).sum(),
        masked,
        select_once,
    ),
    beside_numpy(
        "sparse-rows",
        "float32 x[mask].mean(0), for one row of 1,024 in 100",
        lambda x, mask: x[mask].mean(0),
        lambda size, rng: (peers.normal(rng, size >> 10, 1 << 10), rng.random(size >> 10) < 0.01),
    ),
    beside_numpy(
        "sparse-writes",
        "reads and writes ten elements, ten times",
        nudge,
        lambda size, rng: (peers.normal(rng, size), rng.integers(0, size, 10)),
    ),
    beside_numpy(
        "sparse-isin",
        "np.isin of ten integers among many",
        lambda few, many: np.isin(few, many),
        lambda size, rng: (rng.integers(0, size, 10), rng.integers(0, size, size)),
    ),
    beside_numpy(
        "ordered-cumsum", "float64 cumulative sum", np.cumsum, lambda size, rng: (rng.random(size),)
    ),
    beside_numpy(
        "ordered-bincount",
        "np.bincount into 256 bins",
        lambda values: np.bincount(values, minlength=256),
        lambda size, rng: (rng.integers(0, 256, size),),
    ),
]
