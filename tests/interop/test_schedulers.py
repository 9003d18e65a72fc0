"""The pool as joblib's backend, Dask's scheduler and SciPy's `workers`."""

import contextvars
import gc
import multiprocessing
import pickle
import threading
import time

import numpy as np
import pytest
from support import run_child

import weavepy as wp

joblib = pytest.importorskip("joblib")
Parallel, delayed = joblib.Parallel, joblib.delayed

PATIENCE = 120


@pytest.fixture(params=[1, 2], ids="{}-threads".format)
def threads(request):
    usual = wp.get_num_threads()
    wp.set_num_threads(request.param)
    yield request.param
    wp.set_num_threads(usual)


@pytest.fixture
def backend():
    with joblib.parallel_config(backend="weavepy", n_jobs=2):
        yield


@pytest.mark.parametrize("order", ["joblib, weavepy", "weavepy, joblib"])
def test_the_backend_is_there_in_either_order_and_uses_every_thread(order):
    run_child(
        f"""
        import threading, {order}
        meeting = threading.Barrier(3)
        with joblib.parallel_config(backend="weavepy"):
            arrivals = joblib.Parallel()(joblib.delayed(meeting.wait)(100) for _ in range(3))
        assert sorted(arrivals) == [0, 1, 2]
        """,
        env={"WEAVEPY_NUM_THREADS": 3},
    )


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"timeout": PATIENCE},
        {"return_as": "generator"},
        {"return_as": "generator_unordered"},
        {"pre_dispatch": "all", "batch_size": 2},
        {"require": "sharedmem"},
    ],
    ids=str,
)
def test_parallel_nests_on_the_one_pool(options, threads):
    def count(depth):
        if not depth:
            return wp.runtime.native.bridge.is_worker()
        return sum(Parallel(2, **options)(delayed(count)(depth - 1) for _ in range(3)))

    def configured():
        with joblib.parallel_config(backend="weavepy"):
            return count(3)

    assert wp.spawn(configured).result(PATIENCE) == 27


def test_results_keep_their_order_and_a_parallel_can_be_used_again(backend):
    with Parallel() as parallel:
        for count in (0, 1, 2, 3, 4, 5, 200):
            assert parallel(delayed(abs)(-i) for i in range(count)) == [*range(count)]
            with pytest.raises(ZeroDivisionError):
                parallel(delayed(divmod)(1, i - count) for i in range(300))


def test_an_error_stops_the_rest_and_says_where_it_was_raised(backend, caplog):
    ran = []

    def job(i):
        ran.append(i)
        if i >= 3:
            raise KeyError(i)

    with pytest.raises(KeyError) as caught, wp.scope():
        Parallel()(delayed(job)(i) for i in range(1000))
    assert "in job" in caught.value.__notes__[0] and len(ran) < 100
    del caught
    gc.collect()
    assert not caplog.records


def test_an_error_in_the_iterable_reaches_the_caller(backend):
    with pytest.raises(ZeroDivisionError):
        Parallel()(delayed(abs)(1 / (20 - i)) for i in range(40))


def test_a_timeout_raises(backend):
    gate = threading.Event()
    with wp.scope():
        with pytest.raises(multiprocessing.TimeoutError):
            Parallel(timeout=0.01)(delayed(gate.wait)(PATIENCE) for _ in range(9))
        gate.set()


def test_n_jobs_is_a_limit_and_every_batch_inherits_from_the_caller():
    variable, running = contextvars.ContextVar("variable"), set()
    variable.set("the caller's")

    def job(i):
        running.add(i)
        time.sleep(0.002)
        seen = variable.get(), len(running) <= 2
        running.discard(i)
        variable.set("a job's")
        return seen

    usual = wp.get_num_threads()
    wp.set_num_threads(6)
    try:
        seen = Parallel(2, backend="weavepy")(delayed(job)(i) for i in range(40))
    finally:
        wp.set_num_threads(usual)
    assert set(seen) == {("the caller's", True)}


def test_two_generators_may_overlap(backend):
    first, second = (
        Parallel(return_as="generator")(delayed(abs)(i) for i in range(30)) for _ in range(2)
    )
    with pytest.raises(ZeroDivisionError):
        Parallel()(delayed(divmod)(1, 0) for _ in range(9))
    assert list(zip(first, second, strict=True)) == [(i, i) for i in range(30)]


def test_the_backend_can_be_sent_to_another_process(backend):
    active = joblib.parallel.get_active_backend()[0]
    Parallel()(delayed(int)() for _ in range(3))
    assert type(pickle.loads(pickle.dumps(active))) is type(active)


def test_scikit_learn_nests_a_forest_in_a_cross_validation(backend):
    ensemble = pytest.importorskip("sklearn.ensemble")
    from sklearn.model_selection import cross_val_score

    x = np.random.default_rng(0).normal(size=(90, 4))

    def scores(n_jobs):
        forest = ensemble.RandomForestClassifier(5, random_state=0, n_jobs=n_jobs)
        return cross_val_score(forest, x, x[:, 0] > x[:, 1], cv=3, n_jobs=n_jobs).tolist()

    assert scores(2) == scores(1)


@pytest.mark.parametrize("max_workers", [None, 1, 2])
def test_dask_nests_on_one_executor(max_workers, threads):
    dask = pytest.importorskip("dask")
    pool = wp.Executor(max_workers)

    def count(depth):
        if not depth:
            return 1
        parts = [dask.delayed(count)(depth - 1) for _ in range(2)]
        return dask.delayed(sum)(parts).compute(scheduler=pool)

    assert wp.spawn(count, 2).result(PATIENCE) == 4
    assert wp.map(count, [1, 1, 1]) == [2] * 3


def test_scipy_takes_map_as_its_workers(threads):
    optimize = pytest.importorskip("scipy.optimize")

    def best(workers):
        return optimize.differential_evolution(
            optimize.rosen, [(0, 2)] * 2, workers=workers, updating="deferred", maxiter=5, seed=1
        ).x.tolist()

    with wp.Executor() as pool:
        assert wp.map(best, [wp.map, pool.map]) == [best(map)] * 2
