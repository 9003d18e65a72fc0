"""The pool as Python sees it: short and uneven loops, tasks, and sharing cores with BLAS."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np

import weavepy as wp
from weavepy.bench.units import Ki, Mi
from weavepy.bench.workload import Call, Workload
from weavepy.bench.workloads import peers
from weavepy.bench.workloads.elementwise import logistic_loss
from weavepy.bench.workloads.peers import Array, prange

_MEAN_STEPS = 190


def skewed_steps(n: int, _: np.random.Generator) -> tuple[Array]:
    """90% of the steps fall in the first 5% of the indices."""
    steps = np.full(n, _MEAN_STEPS * 10 // 95)
    steps[: n // 20] = _MEAN_STEPS * 18
    return (steps,)


def harmonic_numbers(steps: Array) -> Any:
    return np.cumsum(1 / np.arange(1, steps.max() + 1))[steps - 1]


def harmonic_chunk(start: int, stop: int, steps: Array, out: Array) -> None:
    for i in range(start, stop):
        total = 0.0
        for k in range(steps[i]):
            total += 1 / (k + 1)
        out[i] = total


def harmonic_loop(steps: Array) -> Array:
    out = np.empty(steps.size)
    for i in prange(steps.size):
        total = 0.0
        for k in range(steps[i]):
            total += 1 / (k + 1)
        out[i] = total
    return out


def prepare_parallel_for(steps: Array) -> Call:
    body = peers.numba_kernel(harmonic_chunk, parallel=False)

    def call() -> Array:
        out = np.empty(steps.size)
        wp.parallel_for(steps.size, body, steps, out)
        return out

    return call


def prepare_balanced(steps: Array) -> Call:
    """The same iterations, with the long ones spread evenly."""
    return prepare_parallel_for(steps[np.argsort(np.arange(steps.size) * 0.618034 % 1)])


skewed = Workload(
    "skewed-loop",
    description="parallel_for with no grain, where 90% of the work is in the first 5% of indices",
    sizes=[64 * Ki],
    max_size=64 * Mi,
    inputs=skewed_steps,
    reference=harmonic_numbers,
    nbytes=lambda n: 0,
)
skewed.add("weavepy", prepare=prepare_parallel_for, requires="numba")
peers.add_numba(skewed, harmonic_loop)
skewed.add("balanced", prepare=prepare_balanced, role="yardstick", requires="numba")


def blend_chunk(start: int, stop: int, x: Array, y: Array, out: Array) -> None:
    for i in range(start, stop):
        out[i] = x[i] * np.float32(0.5) + y[i]


def blend_loop(x: Array, y: Array, out: Array) -> Array:
    for i in prange(x.size):
        out[i] = x[i] * np.float32(0.5) + y[i]
    return out


def prepare_blend(x: Array, y: Array, out: Array) -> Call:
    body, size = peers.numba_kernel(blend_chunk, parallel=False), x.size

    def call() -> Array:
        wp.parallel_for(size, body, x, y, out)
        return out

    return call


blend = Workload(
    "numba-loop",
    description="parallel_for with a numba body, out = x * 0.5 + y: from the cost of a call up",
    sizes=[96, 16 * Ki, 256 * Ki, 4 * Mi, 16 * Mi],
    max_size=256 * Mi,
    inputs=lambda n, rng: (peers.normal(rng, n), peers.normal(rng, n), np.zeros(n, np.float32)),
    reference=lambda x, y, _: x * 0.5 + y,
    nbytes=lambda n: 12 * n,
)
blend.add("weavepy", prepare=prepare_blend, requires="numba")
peers.add_numba(blend, blend_loop)


def spawn_all(numbers: range) -> list[int]:
    return [future.result() for future in [wp.spawn(abs, number) for number in numbers]]


def prepare_executor(numbers: range) -> Call:
    submit = ThreadPoolExecutor(wp.get_num_threads()).submit
    return lambda: [future.result() for future in [submit(abs, number) for number in numbers]]


tasks = Workload(
    "python-tasks",
    description="spawn that many trivial Python tasks, and collect their results",
    sizes=[1, Ki],
    max_size=Mi,
    inputs=lambda n, _: (range(n),),
    reference=list,
    nbytes=lambda n: 0,
)
tasks.add("weavepy", spawn_all)
tasks.add("concurrent.futures", prepare=prepare_executor)


def fibonacci(n: int, spawn: Callable[..., Any]) -> int:
    if n < 2:
        return n
    left = spawn(fibonacci, n - 1, spawn)
    return fibonacci(n - 2, spawn) + int(left.result())


def plain_fibonacci(n: int) -> int:
    return n if n < 2 else plain_fibonacci(n - 1) + plain_fibonacci(n - 2)


recursion = Workload(
    "python-fib",
    description="fib(n) with a Python task for each call; it scales only without the GIL",
    sizes=[18],
    max_size=30,
    inputs=lambda n, _: (n,),
    reference=plain_fibonacci,
    nbytes=lambda n: 0,
)
recursion.add("weavepy", lambda n: wp.spawn(fibonacci, n, wp.spawn).result())
recursion.add("plain", plain_fibonacci, role="yardstick")


def add_maps(workload: Workload, function: Callable[[Any], Any]) -> None:
    """Each way to get `list(map(function, items))`."""

    def on_executor(kind: Callable[[int], Any], items: Sequence[Any]) -> Call:
        pool = kind(wp.get_num_threads())
        return lambda: list(pool.map(function, items))

    def on_joblib(backend: str, items: Sequence[Any]) -> Call:
        import joblib

        # Entered for good, so that it keeps its workers.
        parallel = joblib.Parallel(wp.get_num_threads(), backend=backend).__enter__()
        job = joblib.delayed(function)
        return lambda: parallel(map(job, items))

    workload.add("weavepy", lambda items: wp.map(function, items))
    workload.add("map", lambda items: list(map(function, items)))
    workload.add("concurrent.futures", prepare=partial(on_executor, ThreadPoolExecutor))
    workload.add("weavepy-executor", prepare=partial(on_executor, wp.Executor))
    workload.add("weavepy-joblib", prepare=partial(on_joblib, "weavepy"), requires="joblib")
    workload.add("joblib", prepare=partial(on_joblib, "threading"), requires="joblib")


def successor(number: int) -> int:
    return number + 1


trivial_map = Workload(
    "map-trivial",
    description="wp.map of x + 1 over that many ints, which no second thread can help with",
    sizes=[Ki, 16 * Ki],
    max_size=Mi,
    inputs=lambda n, _: (list(range(n)),),
    reference=lambda items: list(map(successor, items)),
    nbytes=lambda n: 0,
)
add_maps(trivial_map, successor)


def median_by_sorting(values: Array) -> float:
    return float(np.sort(values)[len(values) // 2])


sorting_map = Workload(
    "map-sorts",
    description="wp.map of a sort, which releases the GIL, over 64 arrays of that length",
    sizes=[16 * Ki, 256 * Ki],
    max_size=4 * Mi,
    inputs=lambda n, rng: ([peers.normal(rng, n) for _ in range(64)],),
    reference=lambda items: list(map(median_by_sorting, items)),
    nbytes=lambda n: 0,
)
add_maps(sorting_map, median_by_sorting)


def prepare_alternating(x: Array, y: Array, matrix: Array) -> Call:
    fused = wp.fuse(logistic_loss, strict=True)
    return lambda: (fused(x, y), matrix @ matrix)


def loss_then_matmul(x: Array, y: Array, matrix: Array) -> Any:
    return logistic_loss(x, y), matrix @ matrix


alternating = Workload(
    "beside-blas",
    description="a fused loss, then NumPy's 512x512 matmul; the yardsticks are the two parts",
    sizes=[4 * Mi],
    max_size=256 * Mi,
    inputs=lambda n, rng: (
        peers.normal(rng, n),
        peers.uniform(rng, 0, 1, n).round(),
        peers.normal(rng, 512, 512),
    ),
    reference=loss_then_matmul,
    nbytes=lambda n: 0,
    idle=True,
)
alternating.add("weavepy", prepare=prepare_alternating)
alternating.add(
    "fused-part",
    prepare=lambda x, y, _: partial(wp.fuse(logistic_loss, strict=True), x, y),
    role="yardstick",
)
alternating.add("matmul-part", prepare=lambda x, y, m: partial(np.matmul, m, m), role="yardstick")
