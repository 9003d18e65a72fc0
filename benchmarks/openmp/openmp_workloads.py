"""The omp-* workloads: the same programs on libgomp, on libomp and under `weavepy run`."""

import sys
from collections.abc import Callable
from ctypes.util import find_library
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from c.c_workloads import built_program
from openmp import jobs

from weavepy.bench import Workload

FOLDER = Path(__file__).resolve().parent
RUN = [sys.executable, "-m", "weavepy", "run"]
PASSIVE = {"OMP_WAIT_POLICY": "passive"}
ONE_THREAD = dict.fromkeys(["OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"], "1")


def add_runtimes(workload: Workload, prepare: Callable[..., Any], **options: Any) -> Workload:
    workload.add("libgomp", prepare=prepare, **options)
    workload.add("weavepy", prepare=prepare, launcher=[*RUN, "--"], **options)
    strict = [*RUN, "--mode", "strict", "--"]
    workload.add("strict", prepare=prepare, launcher=strict, role="yardstick", **options)
    return workload


def construct(
    name: str, description: str, size: int, max_size: int, whole_job: bool = False
) -> Workload:
    workload = Workload(
        f"omp-c-{name}",
        sizes=[size],
        inputs=lambda size, rng: (size,),
        description=description,
        max_size=max_size,
    )
    by_gcc = partial(built_program, "constructs", name, folder=FOLDER)
    by_clang = partial(built_program, "constructs-llvm", name, folder=FOLDER)
    add_runtimes(workload, by_gcc)
    workload.add("libomp", prepare=by_clang)
    workload.add("clang-built", prepare=by_clang, launcher=[*RUN, "--"], role="yardstick")
    if whole_job:
        workload.add("libgomp-passive", prepare=by_gcc, env=PASSIVE)
        workload.add("one-thread", prepare=by_gcc, env=ONE_THREAD, role="yardstick")
    return workload


def in_turn() -> Workload:
    """weavepy's time should be the sum of the two yardsticks'."""
    workload = Workload(
        "omp-in-turn",
        sizes=[1 << 16, 1 << 18, 1 << 21],
        inputs=lambda size, rng: (rng.standard_normal(size, np.float32),),
        description="a PyTorch op and then a fused call, on this many elements",
        max_size=1 << 26,
    )
    add_runtimes(workload, jobs.in_turn, requires="torch")
    for name, prepare in {"op-alone": jobs.torch_op, "fused-alone": jobs.fused_call}.items():
        workload.add(
            name, prepare=prepare, requires="torch", launcher=[*RUN, "--"], role="yardstick"
        )
    return workload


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
    workload.add("libgomp-passive", prepare=prepare, requires=module, env=PASSIVE)
    if libomp := find_library("omp"):
        workload.add("libomp", prepare=prepare, requires=module, env={"LD_PRELOAD": libomp})
    workload.add("one-thread", prepare=prepare, requires=module, env=ONE_THREAD, role="yardstick")
    return workload


WORKLOADS = [
    construct("region", "this many empty parallel regions", 1000, 1 << 20),
    construct("barrier", "this many barriers in one region", 1000, 1 << 20),
    construct("for", "this many short static loops in one region", 1000, 1 << 20),
    construct("ordered", "an ordered loop whose iterations go round the team", 1000, 1 << 20),
    construct("dynamic", "a sum with schedule(dynamic), an iteration a chunk", 100_000, 1 << 30),
    construct("fib", "Fibonacci with a task for each call and no cut-off", 25, 36),
    construct("tree", "an unbalanced tree of tasks, this deep, under a wide root", 500, 2000),
    construct("flat", "1,000 tasks from one member, each of this many steps", 1000, 1 << 20),
    construct("taskloop", "a taskloop with a task for each iteration", 10_000, 1 << 26),
    construct("chain", "this many tasks, each of which depends on the last", 10_000, 1 << 24),
    construct("chains", "this many tasks in 16 chains of dependences", 10_000, 1 << 24),
    construct("flags", "sweeps of a solver that spins on flags of its own", 10, 1 << 16, True),
    construct("openblas", "a square dgemm in OpenBLAS's OpenMP build", 128, 4096, True),
    in_turn(),
    job("mlp", "16 steps of SGD on a PyTorch MLP", jobs.mlp, "torch", 1024, 16_384),
    job("lightgbm", "a LightGBM fit", jobs.lightgbm, "lightgbm", 2000, 40_000),
    job("xgboost", "an XGBoost fit", jobs.xgboost, "xgboost", 2000, 40_000),
    job("hgb", "HistGradientBoostingRegressor", jobs.histogram_boosting, "sklearn", 2000, 40_000),
    job("kmeans", "scikit-learn's KMeans", jobs.kmeans, "sklearn", 4000, 40_000),
]
