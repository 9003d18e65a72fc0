"""Dask arrays in, lazy Dask arrays out."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support.agreement import define
from support.strict import fuse

import weavepy as wp

da = pytest.importorskip("dask.array")
dask = pytest.importorskip("dask")

RNG = np.random.default_rng(0)
X, Y, V = RNG.normal(size=(11, 6)), RNG.normal(size=(11, 6)), RNG.normal(size=6)
ROWS, BOTH = ((5, 1, 5), (6,)), ((5, 1, 5), (3, 3))


def assert_agrees(source, *args):
    function = define(source, ["x", "y", "v"][: len(args)])
    expected = function(*dask.compute(*args, scheduler="synchronous"))
    lazy = fuse(function)(*args)
    if not isinstance(expected, tuple):
        expected, lazy = (expected,), (lazy,)
    for array, actual, wanted in zip(lazy, dask.compute(*lazy), expected, strict=True):
        assert isinstance(array, da.Array)
        assert (array.shape, array.dtype) == (wanted.shape, wanted.dtype)
        np.testing.assert_allclose(actual, wanted, rtol=1e-9, atol=1e-12, strict=True)


def kernel_calls(*arrays):
    """How many tasks run a fused kernel on a chunk of a matrix."""
    keys = {key for array in arrays for key in array.dask if len(key) == 3}
    return sum(key[0].rpartition("-")[0] == "function" for key in keys)


@pytest.mark.parametrize(
    "source",
    [
        "x * y + v",
        "x.sum(), x.min(0), (x > y).any(1), (x > 0).sum(), y.prod(1)",
        "(x - x.mean()) / x.std()",
        "x.argmax(0), x.argmin(1), x.argmax()",
        "x.T @ y, x @ v",
        "x[1:, ::-2] - x[:-1, ::2], x[-1], x[7:2:-2, 3]",
        "x * np.arange(11)[:, None] + np.cumsum(v) + np.array([1, 2, 3, 4, 5, 6])",
        "np.stack([x, y], 1), np.ones((2, 3)), v * 2",
        "np.bincount((x > 0)[:, 0] * 2, y[:, 1], 3), v[(x > y) * 1]",
        "z = v.copy(); np.add.at(z, (x > 0) * 1, y); z",
        "np.bitwise_xor.reduce((99 * x).astype(int), None), np.logical_xor.reduce(x > 0)",
        "x[x > 0].mean(), np.linalg.norm(x)",
        "(x + y).ravel() * 2, x.reshape(11, 2, 3).sum(1)",
    ],
)
def test_any_axis_may_be_cut(source):
    assert_agrees(source, da.from_array(X, BOTH), da.from_array(Y, (4, 6)), V)


@pytest.mark.parametrize(
    "source",
    [
        "np.cumsum(x, 1), x.reshape(11, 2, 3).max(1), x[:, [0, 0, 5]]",
        "z = np.zeros_like(x); z[:, 1:] = x[:, :-1]; z",
    ],
)
def test_anything_goes_along_whole_axes(source):
    assert_agrees(source, da.from_array(X, ROWS))


def test_empty_chunks_nan_and_narrow_integers():
    values = np.array([3, np.nan, 1, 2])
    assert_agrees("x.max(), np.nanmin(x), x.argmax()", da.from_array(values, ((0, 3, 0, 1),)))
    assert_agrees("x.sum(), x.sum(dtype='u1')", da.full(1000, 255, dtype="u1", chunks=300))


def test_nothing_runs_until_it_is_computed_and_then_one_kernel_for_each_chunk():
    loaded = []

    def load(block):
        loaded.append(block.shape)
        return block

    x = da.from_array(X, BOTH).map_blocks(load, meta=X[:0, :0])
    results = fuse(define("e = np.exp(x) + 1; e, e.sum(), e.max()", ["x"]))(x)
    assert not loaded and results[0].chunks == BOTH
    assert kernel_calls(*results) == 6
    dask.compute(*results)
    assert len(loaded) == 6


def test_partials_are_combined_in_a_tree_and_in_float64():
    ones = da.full(300 * 65537, 1, dtype="f4", chunks=65537)
    total = wp.map_reduce(np.negative, ones)
    dependencies = total.dask.get_all_dependencies().values()
    assert max(map(len, dependencies)) <= 16
    assert total.compute() == np.float32(-300 * 65537)


def test_a_call_keeps_the_values_that_its_other_arguments_had():
    scale = np.ones(6)
    function = fuse(lambda x, shift: x * scale + shift)
    x = da.from_array(X, BOTH)
    first = function(x, 1.0)
    scale[:] = 2
    second = function(x.rechunk(4), 3.0)
    first, second = dask.compute(first, second)
    np.testing.assert_array_equal(first, X + 1)
    np.testing.assert_array_equal(second, X * 2 + 3)


def test_gradients_are_lazy_too():
    gradient = wp.grad(lambda v, x: np.mean(np.tanh(x @ v) ** 2))
    np.testing.assert_allclose(gradient(V, da.from_array(X, BOTH)).compute(), gradient(V, X))


@pytest.mark.parametrize("source", ["x[y]", "x[y].sum()", "x[y][:, None] * y", "x[y[-1]] + x"])
def test_a_bad_index_raises_when_computed(source):
    function = fuse(define(source, ["x", "y"]))
    result = function(V, da.from_array(np.array([0, 1, 2, 6]), 2))
    with pytest.raises(IndexError):
        result.compute()


def test_unfit_arrays_and_updates_are_refused():
    double, x = fuse(lambda x: x * 2), da.from_array(X, ROWS)
    double(x)
    with pytest.raises(ValueError, match="compute_chunk_sizes"):
        double(x[x > 0])
    with pytest.raises(TypeError, match="MaskedArray"):
        double(da.ma.masked_less(x, 0))
    with pytest.raises(ValueError, match="it is a Dask array"):
        double(x, out=x)
    with pytest.raises(TypeError, match="Writing to `out` in a call with Dask arrays"):
        double(x, out=np.empty_like(X))
    with pytest.raises(ValueError, match=r"shape \(1, 6\) where \(5, 6\)"):
        double(x.map_blocks(lambda block: block[:1])).blocks[0].compute()


@pytest.mark.slow
def test_a_cluster_survives_killed_workers_and_none_holds_the_array():
    pytest.importorskip("distributed")
    example = Path(__file__).parents[2] / "examples" / "dask_cluster.py"
    run = subprocess.run([sys.executable, example], capture_output=True, text=True, timeout=280)
    assert run.returncode == 0, run.stdout + run.stderr
    assert run.stdout.count("killed a worker") == run.stdout.count("the result is right") == 2
    peaks = [int(word) for word in run.stdout.rpartition(":")[2].split()]
    assert len(peaks) >= 3 and max(peaks) < 512
