"""A stencil and a data-parallel training step on a Dask cluster that loses a worker during each.

Each array is larger than a worker's memory limit, and workers may not spill to disk. The results
are checked against closed forms, and each worker reports the most memory that it has had.

    python examples/dask_cluster.py
"""

import os
import resource
import signal
import sys
import time

import dask
import dask.array as da
import numpy as np
from distributed import Client, LocalCluster

import weavepy as wp

MIB = 1 << 20
WORKERS, MEMORY_LIMIT = 3, 448 * MIB
ROWS, COLUMNS, CHUNKS = 1 << 16, 1 << 10, 128  # 512 MiB of float64
STEPS, RATE = 4, 0.2
PATIENCE = 200  # seconds


@wp.fuse
def diffused_energy(u):
    for _ in range(STEPS):
        around = np.roll(u, 1, 0) + np.roll(u, -1, 0) + np.roll(u, 1, 1) + np.roll(u, -1, 1)
        u = u + RATE * (around - 4 * u)
    return np.mean(u * u), np.abs(np.diff(u, axis=0)).max()


def loss(weights, x):
    """Predicts the first column of each row from all of the row before it."""
    return np.mean((x[:-1] @ weights - x[1:, 0]) ** 2)


@wp.fuse
def training_step(weights, x):
    value, gradient = wp.value_and_grad(loss)(weights, x)
    return value, weights - 1e-3 * gradient


# The data are the product of these waves, so both results follow from small vectors.
DOWN, ACROSS = 2 * np.pi / 16, 2 * np.pi / 32
ROW = np.cos(ACROSS * np.arange(COLUMNS))
COLUMN = np.cos(DOWN * np.arange(ROWS))


def expected_energy():
    decay = (1 + RATE * (2 * np.cos(DOWN) + 2 * np.cos(ACROSS) - 4)) ** STEPS
    return decay**2 / 4, decay * np.abs(np.diff(COLUMN)).max()


def expected_step(weights):
    errors = COLUMN[:-1] * (ROW @ weights) - COLUMN[1:]
    return np.mean(errors**2), weights - 1e-3 * 2 * np.mean(errors * COLUMN[:-1]) * ROW


def peak_memory():
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit


def tasks_done(dask_worker):
    return dask_worker.state.executed_count


def compute_and_lose_a_worker(client, results, peaks):
    """Kills the busiest worker once there are results to lose. Its nanny starts another."""
    before = client.run(tasks_done)
    futures, deadline = client.compute(list(results)), time.monotonic() + PATIENCE
    while sum((done := client.run(tasks_done)).values()) - sum(before.values()) < CHUNKS:
        assert time.monotonic() < deadline, "the cluster makes no progress"
        time.sleep(0.02)
    victim = max(done, key=lambda worker: done[worker] - before.get(worker, 0))
    peaks.update(client.run(peak_memory))
    pid = client.run(os.getpid, workers=[victim])[victim]
    assert not all(future.done() for future in futures), "it was over before a worker was killed"
    os.kill(pid, signal.SIGKILL)
    print(f"  killed a worker that had done {done[victim] - before.get(victim, 0)} tasks")
    values = [future.result(PATIENCE) for future in futures]
    peaks.update(client.run(peak_memory, on_error="ignore"))
    return values


def main():
    cluster = LocalCluster(
        n_workers=WORKERS,
        threads_per_worker=1,
        memory_limit=MEMORY_LIMIT,
        host="127.0.0.1",
        scheduler_port=0,
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        silence_logs=50,
    )
    x = da.from_array(COLUMN, ROWS // CHUNKS)[:, None] * ROW
    weights, peaks = np.random.default_rng(0).normal(size=COLUMNS) / COLUMNS, {}
    jobs = {
        f"{STEPS} steps of the heat equation": (diffused_energy(x), expected_energy()),
        "a training step": (training_step(weights, x), expected_step(weights)),
    }
    with cluster, Client(cluster) as client:
        for title, (lazy, expected) in jobs.items():
            print(f"{title}, on {x.nbytes // MIB} MiB in {CHUNKS} chunks")
            results = compute_and_lose_a_worker(client, lazy, peaks)
            for result, wanted in zip(results, expected, strict=True):
                np.testing.assert_allclose(result, wanted, rtol=1e-9, atol=1e-12)
            print("  the result is right")
    assert max(peaks.values()) < x.nbytes
    print("peak MiB of each worker process:", *(peak // MIB for peak in peaks.values()))


if __name__ == "__main__":
    with dask.config.set(
        {f"distributed.worker.memory.{key}": False for key in ("target", "spill")}
    ):
        main()
