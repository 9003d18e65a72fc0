"""Plans have enough tiles for many cores, and long scans and scatters stay right in them."""

import re

import numpy as np
import pytest
from support import run_child
from support.strict import fuse

import weavepy as wp
from weavepy.compiler.tuning import tuned

N = 1 << 22
TERMS = 150_001
LONG = 300_001


def blank(*shape, dtype=np.float32):
    return np.zeros(shape, dtype)


def softmax(x):
    e = np.exp(x - x.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


CASES = {
    "cumsum": (np.cumsum, blank(N)),
    "cumsum of columns": (lambda x: x.cumsum(0), blank(N // 4, 4)),
    "add.at": (lambda *a: np.add.at(*a), blank(N), blank(N, dtype=int), blank(N)),
    "few bins": (lambda i: np.bincount(i, minlength=256), blank(N, dtype=int)),
    "many bins": (lambda i: np.bincount(i, minlength=65536), blank(N, dtype=int)),
    "embedding": (
        wp.grad(lambda table, i, g: (wp.nn.embedding(i, table) * g).sum()),
        *(blank(8192, 256), blank(N // 256, dtype=int), blank(N // 256, 256)),
    ),
    "softmax": (softmax, blank(8, N // 8)),
    "column sum": (lambda x: x.sum(0), blank(2048, 2048)),
    "wide column sum": (lambda x: x.sum(0), blank(256, N // 256)),
    "matmul": (np.matmul, blank(1024, 1024), blank(1024, 1024)),
}


def bound(function, *arguments):
    (line,) = re.findall("parallelism: .*", fuse(function).explain(*arguments))
    return float(re.findall(r"[\d,]+\.\d", line)[-1].replace(",", ""))


@pytest.mark.parametrize("name", CASES)
def test_work_over_span_reaches_32(name):
    assert bound(*CASES[name]) >= 32


def test_serial_work_is_reported_as_such():
    assert bound(np.cumprod, blank(N)) < 1.1 and bound(np.exp, blank(10)) == 1


def at_every_thread_count(fused, *arguments):
    before, results = wp.get_num_threads(), []
    try:
        for count in (1, 2, 3, 7, 40):
            wp.set_num_threads(count)
            results.append(fused(*arguments))
    finally:
        wp.set_num_threads(before)
    assert len({result.tobytes() for result in results}) == 1
    return results[0]


def awkward_terms(rng, shape):
    """Each is non-negative. Most are near the rounding error of the total, and many are zero."""
    yield rng.random(shape)
    for scale in (2.0**-54, 2.0**-60, 2.0**-25, 2.0**-32):
        terms = rng.random(shape) * scale * (rng.random(shape) < 0.5)
        terms.flat[:3] = 1
        yield terms
    yield rng.random(shape) * (rng.random(shape) < 1e-3)
    yield rng.random(shape) * (np.indices(shape).max(0) % 64 > 2)  # Zeros start every tile.
    yield 10.0 ** rng.uniform(-30, 30, shape)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("shape", "axis"), [((LONG,), 0), ((3, LONG // 3), 1), ((18_001, 17), 0)])
def test_a_cumulative_sum_of_non_negative_terms_never_decreases(shape, axis, dtype):
    fused = fuse(lambda x: x.cumsum(axis))
    assert "chain" in fused.explain(blank(*shape, dtype=dtype))
    for terms in awkward_terms(np.random.default_rng(0), shape):
        x = terms.astype(dtype)
        total = at_every_thread_count(fused, x)
        rises = np.diff(total, axis=axis, prepend=0)
        assert (rises >= 0).all() and not rises[x == 0].any()
        exact = x.cumsum(axis, np.longdouble)
        np.testing.assert_allclose(total, exact, rtol=1e-7 if dtype is np.float32 else 1e-11)


@pytest.mark.parametrize(
    ("ufunc", "dtype"),
    [
        (np.add, np.int64),
        (np.multiply, np.uint64),
        (np.multiply, np.float64),
        (np.maximum, np.float32),
        (np.bitwise_and, np.int8),
        (np.logical_xor, bool),
    ],
)
def test_other_scans_give_numpys_bits(ufunc, dtype):
    rng = np.random.default_rng(0)
    fused = fuse(lambda x: ufunc.accumulate(x))
    for shape in ((LONG,), (201, 1500)):
        if np.dtype(dtype).kind == "f":
            x = np.exp(rng.normal(0, 0.01, shape)).astype(dtype)
            x.flat[-9000] = np.nan
        else:
            x = np.where(rng.random(shape) < 1e-4, 2 * rng.integers(0, 99, shape) + 1, -1)
            x = x > 0 if dtype is bool else x.astype(dtype)
        np.testing.assert_array_equal(at_every_thread_count(fused, x), ufunc.accumulate(x))


@pytest.mark.parametrize(
    ("shape", "dtype"),
    [((9,), "f8"), ((LONG,), "f4"), ((LONG,), "c16"), ((18_001, 17), "f8"), ((LONG, 2), "f8")],
)
def test_a_cumulative_sum_of_negative_zeros_keeps_their_sign(shape, dtype):
    x = -np.zeros(shape, dtype)
    x[-2] = 0
    total = at_every_thread_count(fuse(lambda x: x.cumsum(0)), x)
    assert total.tobytes() == x.cumsum(0).tobytes()


def test_a_long_scan_in_place_and_through_a_view():
    def scans(x):
        across = x[:, 3:].cumsum()
        np.cumsum(x[::-1], 0, out=x[::-1])
        return across

    x = np.random.default_rng(0).integers(-99, 99, (700, 300))
    ours = x.copy()
    np.testing.assert_array_equal(fuse(scans)(ours), scans(x))
    np.testing.assert_array_equal(ours, x)


def test_a_signal_stops_a_scan_part_of_the_way():
    run_child(
        """
        import signal, numpy as np, weavepy as wp

        def stop(*_):
            if 0 < out[0] and out[-1] == 0:
                raise KeyboardInterrupt

        x, out = np.broadcast_to(np.float16(1), 1 << 27), np.zeros(1 << 27, np.float16)
        signal.signal(signal.SIGALRM, stop)
        signal.setitimer(signal.ITIMER_REAL, 0.005, 0.005)
        try:
            wp.fuse(lambda x, out: np.cumprod(x, out=out), strict=True)(x, out)
        except KeyboardInterrupt:
            pass
        signal.setitimer(signal.ITIMER_REAL, 0)
        assert out[0] == 1 and out[-1] == 0
        """
    )


def scatters(table, i, j, rows):
    flat, grid, last = table[:, 0].copy(), table.copy(), table.copy()
    np.add.at(flat, i, rows[:, 0] * rows[:, 1])
    np.multiply.at(grid, (i, j), rows[:, 2])
    last[i] = rows
    np.add.at(table[::-1], i, rows * rows[:, :1])
    return flat, grid, last, table, np.bincount(abs(i), rows[:, 0], 2001)


def test_a_scatter_that_is_dealt_to_many_cores_keeps_its_bits():
    rng = np.random.default_rng(0)
    table, rows = rng.random((2000, 19), np.float32), rng.random((TERMS, 19), np.float32) + 0.5
    indices = rng.integers(-2000, 2000, TERMS), rng.integers(0, 19, TERMS)
    expected = fuse(scatters)(table.copy(), *indices, rows)
    with tuned(cores=64):
        fused = fuse(scatters)
        assert fused.explain(table, *indices, rows).count("deal the terms") == 5
        actual = fused(table.copy(), *indices, rows)
    for ours, theirs in zip(actual, expected, strict=True):
        np.testing.assert_array_equal(ours, theirs)
