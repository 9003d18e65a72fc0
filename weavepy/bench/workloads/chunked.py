"""Functions of Dask arrays, under Dask's threads. The size counts elements, in 16 chunks.

The chunks are in memory, and so are those of the result. A call builds its graph and runs it.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import weavepy as wp
from weavepy.bench.workload import Call, Workload
from weavepy.bench.workloads import peers
from weavepy.bench.workloads.peers import Array, Function

SIZES = [1 << 20, 1 << 24]
CHUNKS, STEPS, WINDOW, FEATURES, HIDDEN = 16, 24, 16, 32, 64


def edges(u: Array) -> Any:
    p = np.pad(u, 1, mode="edge")
    return np.sqrt((p[2:, 1:-1] - p[:-2, 1:-1]) ** 2 + (p[1:-1, 2:] - p[1:-1, :-2]) ** 2)


def edges_by_overlap(u: Any) -> Any:
    def inner(p: Array) -> Any:
        return np.sqrt((p[2:, 1:-1] - p[:-2, 1:-1]) ** 2 + (p[1:-1, 2:] - p[1:-1, :-2]) ** 2)

    return u.map_overlap(inner, 1, "nearest", trim=False, chunks=u.chunks, meta=u._meta)


def edges_by_blocks(u: Any) -> Any:
    return u.map_overlap(edges, 1, "none", meta=u._meta)


def heat(u: Array, steps: int = STEPS) -> Any:
    u = u.copy()
    for _ in range(steps):
        around = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2]
        u[1:-1, 1:-1] += 0.2 * (around - 4 * u[1:-1, 1:-1])
    return u


def heat_by_overlap(depth: int, u: Any) -> Any:
    for _ in range(STEPS // depth):
        u = u.map_overlap(partial(heat, steps=depth), depth, "none", meta=u._meta)
    return u


def volatility(x: Array) -> Any:
    windows = np.lib.stride_tricks.sliding_window_view(np.diff(x) ** 2, WINDOW)
    return np.sqrt(windows.mean(axis=-1))


def volatility_by_overlap(x: Any) -> Any:
    def block(part: Array) -> Any:
        taps = np.full(WINDOW, 1 / WINDOW, part.dtype)
        return np.sqrt(np.convolve(np.diff(part) ** 2, taps, "valid"))

    chunks = ((*x.chunks[0][:-1], x.chunks[0][-1] - WINDOW),)
    return x.map_overlap(block, {0: (0, WINDOW)}, "none", trim=False, chunks=chunks, meta=x._meta)


def drawdown(x: Array) -> Any:
    level = np.cumsum(0.01 * x)
    return (np.maximum.accumulate(level) - level).max()


def drawdown_by_scans(method: str, x: Any) -> Any:
    from dask.array.reductions import cumreduction

    level = (0.01 * x).cumsum(0, method=method)
    peaks = cumreduction(
        np.maximum.accumulate, np.maximum, -np.inf, level, 0, x.dtype, method=method, preop=np.max
    )
    return (peaks - level).max()


def loss(weights: Any, x: Array, y: Array) -> Any:
    return np.mean((np.tanh(x @ weights[0]) @ weights[1] - y) ** 2)


def training(x: Any, y: Any, *weights: Array, count: int = 0) -> Any:
    """The loss and its gradient, derived by hand. These are `count` rows' share of them."""
    hidden, count = np.tanh(x @ weights[0]), count or len(x)
    error = hidden @ weights[1] - y
    slope = error * (2 / count)
    back = (1 - hidden * hidden) * weights[1] * slope[:, None]
    return (error * error).sum() / count, (x.T @ back, slope @ hidden)


def training_by_blocks(x: Any, y: Any, *weights: Array) -> Any:
    import dask

    def total(*parts: Any) -> Any:
        return sum(x for x, _ in parts), tuple(sum(g[at] for _, g in parts) for at in range(2))

    blocks = zip(x.to_delayed().ravel(), y.to_delayed(), strict=True)
    task = dask.delayed(partial(training, count=len(x)))
    return dask.delayed(total)(*(task(*pair, *weights) for pair in blocks))


def _grid(size: int, rng: np.random.Generator) -> tuple[Array]:
    return (peers.normal(rng, math.isqrt(size), math.isqrt(size)),)


def _series(size: int, rng: np.random.Generator) -> tuple[Array]:
    return (rng.standard_normal(size),)


def _samples(size: int, rng: np.random.Generator) -> tuple[Array, ...]:
    rows = max(size // FEATURES, 1)
    weights = 0.2 * peers.normal(rng, FEATURES, HIDDEN), 0.2 * peers.normal(rng, HIDDEN)
    return peers.normal(rng, rows, FEATURES), peers.normal(rng, rows), *weights


def _call(function: Function, inputs: tuple[Array, ...], by_rows: int) -> Call:
    """The first input is cut along every axis, or else the first `by_rows` along their first."""
    import dask
    import dask.array as da

    def cut(x: Array) -> Any:
        counts = [CHUNKS, 1] if by_rows else [round(CHUNKS ** (1 / x.ndim))] * 2
        chunks = tuple(-(-n // count) for n, count in zip(x.shape, counts, strict=False))
        return da.from_array(x, chunks).map_blocks(np.ascontiguousarray).persist()

    arguments = [*map(cut, inputs[: by_rows or 1]), *inputs[by_rows or 1 :]]
    run = partial(dask.compute if by_rows else dask.persist, num_workers=wp.get_num_threads())
    return lambda: run(function(*arguments))[0]


def _workload(
    function: Function,
    description: str,
    inputs: Callable[..., Any],
    *spellings: Function,
    fused: Callable[[], Function] | None = None,
    by_rows: int = 0,
) -> Workload:
    def ours(*given: Array) -> Call:
        return _call(fused() if fused else wp.fuse(function, strict=True), given, by_rows)

    def theirs(*given: Array) -> Call:
        return peers.quickest(*(_call(spelling, given, by_rows) for spelling in spellings))

    name = f"dask-{function.__name__}"
    workload = Workload(
        name, description=description, sizes=SIZES, inputs=inputs, reference=function
    )
    workload.add("weavepy", prepare=ours, requires="dask")
    # Dask's threads fill the cores, and those of the BLAS would compete with them.
    workload.add("dask", prepare=theirs, requires="dask", env={"OPENBLAS_NUM_THREADS": "1"})
    return workload


def _fused_training() -> Function:
    gradient = wp.value_and_grad(loss)
    return lambda x, y, *weights: gradient(weights, x, y)


workloads = [
    _workload(edges, "an image's gradient magnitude", _grid, edges_by_overlap, edges_by_blocks),
    _workload(
        heat,
        f"{STEPS} steps of the heat equation",
        _grid,
        *(partial(heat_by_overlap, depth) for depth in (8, STEPS)),
    ),
    _workload(
        volatility,
        f"the RMS of the last {WINDOW} changes",
        _series,
        volatility_by_overlap,
        volatility,
    ),
    _workload(
        drawdown,
        "the deepest fall of a running sum from its peak",
        _series,
        *(partial(drawdown_by_scans, method) for method in ("sequential", "blelloch")),
    ),
    _workload(
        training,
        "the loss and gradient of a two-layer network",
        _samples,
        training_by_blocks,
        training,
        fused=_fused_training,
        by_rows=2,
    ),
]
