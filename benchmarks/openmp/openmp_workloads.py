"""The omp-* workloads of `weavepy bench`: the same programs on libgomp and under `weavepy run`."""

import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from c.c_workloads import built_program
from openmp import jobs

from weavepy.bench import Workload

FOLDER = Path(__file__).resolve().parent
RUN = [sys.executable, "-m", "weavepy", "run"]
ONE_THREAD = dict.fromkeys(["OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"], "1")


def add_runtimes(workload: Workload, prepare: Callable[..., Any], **options: Any) -> Workload:
    workload.add("libgomp", prepare=prepare, **options)
    workload.add("weavepy", prepare=prepare, launcher=[*RUN, "--"], **options)
    strict = [*RUN, "--mode", "strict", "--"]
    workload.add("strict", prepare=prepare, launcher=strict, role="yardstick", **options)
    return workload


def construct(name: str, description: str, size: int, max_size: int) -> Workload:
    workload = Workload(
        f"omp-c-{name}",
        sizes=[size],
        inputs=lambda size, rng: (size,),
        description=description,
        max_size=max_size,
    )
    return add_runtimes(workload, partial(built_program, "constructs", name, folder=FOLDER))


def job(
    name: str, description: str, prepare: Callable[..., Any], module: str, small: int, medium: int
) -> Workload:
    rows = {"small": small, "medium": medium}
    workload = Workload(
        f"omp-job-{name}",
        sizes=list(rows),
        inputs=lambda size, rng: jobs.dataset(rows[size], rng),
        description=f"{description}; {small:,} or {medium:,} rows of {jobs.FEATURES} features",
        # The number of threads decides the order of sums, and so a few splits and clusters.
        tolerance=1e-2,
    )
    add_runtimes(workload, prepare, requires=module)
    passive = {"OMP_WAIT_POLICY": "passive"}
    workload.add("libgomp-passive", prepare=prepare, requires=module, env=passive)
    workload.add("one-thread", prepare=prepare, requires=module, env=ONE_THREAD, role="yardstick")
    return workload


WORKLOADS = [
    construct("region", "this many empty parallel regions", 1000, 1 << 20),
    construct("barrier", "this many barriers in one region", 1000, 1 << 20),
    construct("dynamic", "a sum with schedule(dynamic), an iteration a chunk", 100_000, 1 << 30),
    construct("fib", "Fibonacci with a task for each call and no cut-off", 25, 36),
    job("mlp", "16 steps of SGD on a PyTorch MLP", jobs.mlp, "torch", 1024, 16_384),
    job("lightgbm", "a LightGBM fit", jobs.lightgbm, "lightgbm", 2000, 40_000),
    job("xgboost", "an XGBoost fit", jobs.xgboost, "xgboost", 2000, 40_000),
    job("hgb", "HistGradientBoostingRegressor", jobs.histogram_boosting, "sklearn", 2000, 40_000),
    job("kmeans", "scikit-learn's KMeans", jobs.kmeans, "sklearn", 4000, 40_000),
]
