"""Dask arrays in, lazy Dask arrays out."""

import numpy as np
import pytest
from support import run_child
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
    return sum(key[0].startswith("function-") and "result" not in key[0] for key in keys)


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


@pytest.mark.parametrize(
    ("source", "action"),
    [
        ("np.cumsum(x, 0)", "accumulates along"),
        ("x.reshape(6, 11)", "reshapes"),
        ("np.concatenate([x, x])", "joins"),
        ("x[[3, 9]]", "by index"),
    ],
)
def test_what_cannot_be_split_says_what_to_do(source, action):
    function = fuse(define(source, ["x"]))
    x = da.from_array(X, ROWS)
    with pytest.raises(ValueError, match=rf"split by chunks: .*{action}.*`x`.*rechunk\({{0: -1}}"):
        function(x)
    np.testing.assert_allclose(function(x.rechunk({0: -1})).compute(), function.__wrapped__(X))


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
def test_a_cluster_reduces_more_data_than_fits_in_its_workers():
    pytest.importorskip("distributed")
    run_child(
        """
        import os
        import sys

        def stay_on_loopback(event, args):
            if event in ("socket.bind", "socket.connect") and type(args[1]) is tuple:
                assert args[1][0] in ("127.0.0.1", "::1"), args[1]

        sys.addaudithook(stay_on_loopback)

        import dask.array as da
        import numpy as np
        from distributed import Client, LocalCluster

        import weavepy as wp

        LIMIT, CHUNK, CHUNKS = 512 << 20, 1 << 21, 96

        @wp.fuse(strict=True)
        def moments(x):
            y = np.abs(x % 4 - 1.5)
            return y.mean(), y.max(), np.count_nonzero(x % 4 == 0)

        if __name__ == "__main__":
            cluster = LocalCluster(
                n_workers=2,
                threads_per_worker=1,
                memory_limit=LIMIT,
                host="127.0.0.1",
                scheduler_port=0,
                dashboard_address=None,
                scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
            )
            with cluster, Client(cluster) as client:
                workers = client.run(os.getpid)
                x = da.arange(CHUNK * CHUNKS, chunks=CHUNK, dtype=np.int64)
                assert x.nbytes > 2 * LIMIT
                assert da.compute(*moments(x)) == (1, 1.5, x.size // 4)
                assert client.submit(moments, np.arange(4)).result() == (1, 1.5, 1)
                assert client.run(os.getpid) == workers, "a worker ran out of memory"
        """,
        timeout=280,
    )
