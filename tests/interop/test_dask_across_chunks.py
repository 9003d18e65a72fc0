"""Halos, scans, joins, time loops and gradients along chunked axes."""

import math
import pickle

import numpy as np
import pytest
from support.agreement import define
from support.strict import fuse

import weavepy as wp

da = pytest.importorskip("dask.array")

from dask_rig import chunked, computed, interpreted, program  # noqa: E402

from weavepy.interop.dask_backend import blocks, boxes, cuts, folds, segments, tasks  # noqa: E402

windows = np.lib.stride_tricks.sliding_window_view
SERIES = np.random.default_rng(0).normal(size=400)


@pytest.fixture
def uncompiled(monkeypatch):
    monkeypatch.setattr(tasks, "_fused", interpreted)


@pytest.fixture
def read_sizes(monkeypatch, uncompiled):
    """Of each array that a kernel is given."""
    sizes, assemble = [], tasks._assembled

    def spy(operand, inputs):
        sizes.append(math.prod(operand.shape))
        return assemble(operand, inputs)

    monkeypatch.setattr(tasks, "_assembled", spy)
    return sizes


def kernels_in(*arrays):
    functions = (x[0] for array in arrays for x in dict(array.dask).values() if type(x) is tuple)
    return [function for function in functions if isinstance(function, tasks.Kernel)]


def recipes_in(*arrays):
    return {kernel._recipe for kernel in kernels_in(*arrays)}


def assert_close(lazy, expected):
    lazy, expected = (x if isinstance(x, tuple) else (x,) for x in (lazy, expected))
    assert all(isinstance(array, da.Array) for array in lazy)
    for actual, wanted in zip(computed(*lazy), expected, strict=True):
        np.testing.assert_allclose(actual, wanted, rtol=1e-9, atol=1e-11, strict=True)


def check_generated(seed, monkeypatch):
    """Some seeds lower the thresholds, so that small arrays take the paths of large ones."""
    rng = np.random.default_rng(seed)
    monkeypatch.setattr(blocks, "_SMALL_BLOCK", [0, 1 << 14][seed % 2])
    monkeypatch.setattr(segments, "_DEEPEST", [128, 128, 24][seed % 3])
    monkeypatch.setattr(boxes, "_THIN", [32, 1, 1, 1, 32][seed % 5])
    monkeypatch.setattr(folds, "_LONG_ROW", [1024, 2, 2, 2][seed % 4])
    rank = rng.choice([1, 1, 2, 2, 3])
    x, y = rng.integers(-9, 9, (2, *rng.integers(1, [120, 14, 6][rank - 1], rank)))
    source = program(x, y, rng, statements=rng.integers(1, 5))
    function, arguments = define(source, ["x", "y"], windows=windows), (x, y)
    lazy = [chunked(array, rng) for array in arguments]
    story = f"seed {seed}: {source}, on {[array.chunks for array in lazy]}"
    results = fuse(function)(*lazy)
    for actual, wanted in zip(computed(*results), function(*arguments), strict=True):
        np.testing.assert_array_equal(actual, wanted, story, strict=True)
    assert computed(results[0].blocks[-1])[0].shape == results[0].blocks[-1].shape, story


@pytest.mark.parametrize("seeds", [range(30), pytest.param(range(30, 90), marks=pytest.mark.slow)])
def test_generated_programs_on_generated_chunks(seeds, monkeypatch, uncompiled):
    for seed in seeds:
        check_generated(seed, monkeypatch)


def test_generated_programs_in_machine_code(monkeypatch):
    for seed in range(1000, 1006):
        check_generated(seed, monkeypatch)


@pytest.mark.parametrize(
    "source",
    [
        "np.gradient(x, edge_order=2), np.diff(x, 2), np.convolve(x, x[:5], 'same')",
        "windows(x, 150).std(-1), np.pad(x, 500, 'reflect')",
        "np.cumprod(1 + x / 99), np.minimum.accumulate(np.where(x > 2.5, np.nan, x))",
        "np.cumsum(x * 1j), np.logical_or.accumulate(x > 2), np.cumsum(x > 0, dtype='u1')",
        "x[:0], np.concatenate([x[:0], x]), x[x.argmax()], np.delete(x, [3, 50, 51, 200, 300])",
        "z = np.zeros_like(x); z[(x * 9).astype(int)] = x; z",
    ],
)
def test_floats_and_edge_cases(source, uncompiled):
    function = define(source, ["x"], windows=windows)
    x = da.from_array(SERIES, ((0, 90, 1, 0, 3, 200, 106, 0),))
    assert_close(fuse(function)(x), function(SERIES))


def test_signs_of_zeros_cross_chunks_and_a_running_sum_never_falls(uncompiled):
    zeros = da.full(6, -0.0, chunks=2)
    assert np.signbit(computed(*fuse(lambda x: (np.cumsum(x), x[[5, 0, 3, 1, 2, 4]]))(zeros))).all()
    terms = np.maximum(SERIES, 0).astype("f4")
    steps = np.diff(*computed(fuse(lambda x: np.cumsum(x))(da.from_array(terms, 7))))
    assert (steps >= 0).all() and not steps[terms[1:] == 0].any()


@pytest.mark.parametrize(
    "source",
    [
        "x + x[::-1] + np.roll(x, 1700) + np.roll(x, -1)",
        "np.diff(np.pad(np.cumsum(x), 3, 'wrap'))",
        "np.concatenate([x, x[::2], np.ones(9000)]) * 2",
        "np.tile(x, 3) * 2, np.repeat(x, 2) * 2, x.reshape(2, -1).T.ravel() * 2",
        "np.diff(np.tile(x, 2), 3)",
        "z = np.zeros_like(x); z[5] = x[7]; z",
        "z = x.copy(); z[1:][::9] = x[:-1:9]; z",
        "x[np.arange(4000)[::-1] % 3999]",
        "wp.grad(lambda v: v.sum() + v[0])(x)",
    ],
)
def test_no_task_reads_or_makes_much_more_than_a_chunk(source, read_sizes):
    function, values = define(source, ["x"], wp=wp), np.tile(SERIES, 10)
    lazy = fuse(function)(da.from_array(values, 400))
    assert_close(lazy, function(values))
    made = [x.chunksize[0] for x in (lazy if isinstance(lazy, tuple) else [lazy])]
    assert max(read_sizes + made) <= 2 * 400


@pytest.mark.parametrize("join", ["stack", "concatenate"])
def test_joining_many_single_chunks_gives_many_chunks(join, read_sizes):
    function, frames = define(f"np.diff(np.{join}(x), axis=0)", ["x"]), SERIES.reshape(20, 4, 5)
    lazy = fuse(function)([da.from_array(frame) for frame in frames])
    assert_close(lazy, function(frames))
    assert max(*read_sizes, math.prod(lazy.chunksize)) <= 2 * frames[0].size


def test_a_halo_loads_only_the_neighbours_and_travels_alone(uncompiled, monkeypatch):
    monkeypatch.setattr(blocks, "_SMALL_BLOCK", 1 << 14)
    loaded = []

    def load(block):
        loaded.append(int(block[0]) // 4096)
        return block

    x = da.arange(10 * 4096, chunks=4096).map_blocks(load, meta=np.empty(0, int))
    result = fuse(lambda x: np.roll(x, 1) + np.roll(x, -1))(x)
    assert not loaded and result.chunks == x.chunks
    computed(result.blocks[0])
    assert sorted(loaded) == [0, 1, 9]
    needs = result.dask.get_all_dependencies()[result.name, 4]
    assert [key for key in needs if key[0] == x.name] == [(x.name, 4)]


def test_blocks_share_kernels_whatever_their_number_and_lengths():
    function, rng = fuse(lambda x: np.diff(np.pad(x, 1), 2)), np.random.default_rng(0)
    lengths = tuple(rng.integers(50, 99, 300).tolist())
    result = function(da.ones(sum(lengths), chunks=(lengths,)))
    assert len(kernels_in(result)) == 300 and len(recipes_in(result)) == 3
    assert len(pickle.dumps(kernels_in(result))) < 300 * 300


def test_lags_of_one_series_share_a_pass(uncompiled):
    function = define("tuple((x[k:] * x[:-k]).sum() for k in range(1, 6))", ["x"])
    lazy = fuse(function)(da.from_array(SERIES, 100))
    assert len(set(kernels_in(*lazy))) == 4 + 1  # and one on the sums
    assert_close(lazy, function(SERIES))


# ---- Time loops, split functions and gradients ----


def heat(u, rate, steps):
    u = u.copy()
    for step in range(steps):
        u[1:-1] += rate * (u[2:] - 2 * u[1:-1] + u[:-2])
        u[0] = math.sin(0.1 + step)
    return u


def test_a_time_loop_takes_several_steps_for_each_exchange_with_the_same_kernels(read_sizes):
    lazy = fuse(heat)(da.from_array(SERIES, 100), 0.2, 120)
    assert len(kernels_in(lazy)) <= 4 * 120 // 3 and len(recipes_in(lazy)) <= 12
    assert_close(lazy, heat(SERIES, 0.2, 120))
    assert max(read_sizes) < 120


def test_a_time_loop_may_be_longer_than_other_traces(monkeypatch, uncompiled):
    monkeypatch.setattr("weavepy.compiler.trace.context.MAX_OPERATIONS", 50)
    monkeypatch.setattr("weavepy.compiler.trace.context.MAX_PARTIAL_WRITES", 5)
    assert_close(wp.fuse(heat)(x := da.from_array(SERIES, 200), 0.2, 12), heat(SERIES, 0.2, 12))
    assert len(wp.fuse(heat)(x, 0.2, 12).dask) < 60


def test_a_loop_of_reductions_does_not_start_again_at_each(uncompiled):
    def normalised(u):
        for _ in range(40):
            u = np.sqrt(u / u.sum())
        return u

    lazy = fuse(normalised)(da.from_array(SERIES**2, 100))
    assert max(len(pickle.loads(recipe).parts) for recipe in recipes_in(lazy)) < 40
    assert_close(lazy, normalised(SERIES**2))


def relax(u, tolerance):
    trips = 0
    while True:
        new = u.copy()
        new[1:-1] = (u[2:] + u[1:-1] + u[:-2]) / 3
        weights = np.ones(u.shape[0])
        change = np.abs(new - u).max()
        u, trips = new if isinstance(new, np.ndarray) else new.persist(), trips + 1
        if change < tolerance:
            return np.cumsum(u * weights), weights, trips


def test_a_split_function_fuses_its_parts_and_leaves_its_other_values_real(read_sizes):
    lazy, weights, trips = wp.fuse(relax)(da.from_array(SERIES, 100), 0.2)
    expected, _, expected_trips = relax(SERIES, 0.2)
    assert trips == expected_trips > 2 and type(weights) is np.ndarray
    assert len(read_sizes) >= 4 * trips and kernels_in(lazy)
    assert_close(lazy, expected)


def picked_spectrum(x, table):
    spectrum = np.fft.rfft(x - x.mean(axis=0), axis=1)
    return table[(np.abs(spectrum) > 1) * 2] * 2


def test_a_part_stays_lazy_around_dasks_own_line_and_raises_numpys_error(uncompiled):
    function, values = wp.fuse(picked_spectrum), SERIES.reshape(40, 10)
    x = da.from_array(values, (16, 10))
    assert_close(function(x, SERIES[:3]), picked_spectrum(values, SERIES[:3]))
    lazy = function(x, SERIES[:2])
    with pytest.raises(IndexError, match=r"test_dask_across_chunks\.py:\d+: return table"):
        computed(lazy)


@pytest.mark.parametrize(
    "source",
    [
        "np.mean((np.convolve(x, w, 'same') - x[::-1]) ** 2)",
        "np.sum(np.tanh(windows(x, 5)[::3] @ w)) + np.cumsum(x)[-7] + np.abs(np.diff(x)).sum()",
        "np.sum(wp.nn.conv1d(x[None], w[None, None], stride=2, padding=1) ** 2)",
        "np.sum(np.maximum.accumulate(x * w[0]) ** 2)",
        "np.sum(heat(x, w[0], 14) ** 2)",
    ],
)
def test_gradients_agree_with_those_of_whole_arrays(source, uncompiled):
    loss = define(source, ["x", "w"], windows=windows, wp=wp, heat=heat)
    gradient, w = wp.value_and_grad(loss, (0, 1)), np.linspace(0.1, 0.5, 5)
    value, slopes = gradient(da.from_array(SERIES, ((150, 0, 2, 148, 100),)), w)
    assert slopes[0].chunksize[0] <= 150
    expected, expected_slopes = gradient(SERIES, w)
    assert_close((value, *slopes), (expected, *expected_slopes))


def test_a_gradient_that_branches_on_chunks_names_the_line():
    def shrunk(k, x):
        while (x * k).max() > 1:
            x = x * k
        return x.sum()

    with pytest.raises(TypeError, match=r"test_dask_across_chunks\.py:\d+: while \(x \* k\)"):
        wp.grad(shrunk)(0.5, da.from_array(SERIES, 100))


def test_too_many_pairs_of_chunks_name_the_line():
    x = da.arange(count := math.isqrt(cuts._MOST_PAIRS) + 1, chunks=1)
    with pytest.raises(ValueError, match=rf"(?s){count**2:,} pairs of chunks.*py:\d+: .*x\[x\]"):
        fuse(lambda x: x[x])(x)


def test_xarray_with_a_chunked_core_dimension(uncompiled):
    xr = pytest.importorskip("xarray")
    field = xr.DataArray(SERIES.reshape(100, 4), dims=["time", "site"])
    function = fuse(lambda x: np.cumsum(x - np.roll(x, 1, -1) / 2, -1))
    options = {"input_core_dims": [["time"]], "output_core_dims": [["time"]], "dask": "allowed"}
    lazy = xr.apply_ufunc(function, field.chunk(time=30), **options)
    assert_close(lazy.data, function.__wrapped__(field.data.T))
