"""One small case of each kind of kernel. It is short enough for an emulator: see aarch64.txt."""

import math

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from support.strict import fuse

import weavepy as wp

RNG = np.random.default_rng(0)
TABLE = RNG.standard_normal((37, 45))
SINGLES = TABLE.astype(np.float32)
WHOLE = RNG.integers(-9, 9, (37, 45))
PLACES = RNG.integers(0, 45, 300)
# The largest go to libm.
EDGES = np.array([0.0, -0.0, 1e-310, 0.3, -2.5, 7.5, 700, 1e9, -1e300, np.inf, -np.inf, np.nan])


def softmax(x):
    weights = np.exp(x - x.max(axis=1, keepdims=True))
    return weights / weights.sum(axis=1, keepdims=True)


def scatter(target, places, values):
    np.add.at(target, places, values)


def stencil(x):
    x[1:-1, 1:-1] = x[2:, 1:-1] + x[:-2, 1:-1] - x[1:-1, 2:]


CASES = {
    "math": (lambda x: np.tanh(x) + np.log1p(np.exp(-abs(x))), SINGLES),
    "libm": (lambda x: (np.sin(x), np.cos(x), x % 0.7), EDGES),
    "nans": (lambda x: (np.maximum(x, 1), np.fmin(x, 1), np.rint(x), x.argmax()), EDGES),
    "integers": (lambda n: (n // 4, n.astype(np.int8) << 3, (n > 3).any(axis=0)), WHOLE),
    "float16": (lambda x: x * x + 1, TABLE.astype(np.float16)),
    "complex": (lambda x: abs(np.sqrt(x * (1 + 2j))), np.array([0, 2, -3, 1e300, np.inf])),
    "sums": (lambda x: (x.sum(axis=0), x.sum(axis=1), x.min()), SINGLES),
    "rows": (softmax, SINGLES),
    "scans": (lambda x: (x.cumsum(axis=0), x.cumsum(axis=1)), TABLE),
    "transposition": (lambda x: x.T.copy(), RNG.random((150, 131), np.float32)),
    "gather": (lambda x, places: x[:, places], TABLE, PLACES),
    "scatter": (scatter, np.zeros(45), PLACES, RNG.random(300)),
    "selection": (lambda x: x[x > 0].sum(), TABLE),
    "writes": (stencil, TABLE),
    "product": (lambda a, b: np.maximum(a @ b.T, 0), SINGLES, SINGLES[:29] + 1),
    "packed product": (lambda a, b: a.T @ b, RNG.random((200, 70)), RNG.random((200, 130))),
    "dots": (lambda a, v: a @ v, TABLE, TABLE[0]),
    "convolution": (
        lambda x, w: np.einsum("ijcab,abck->ijk", sliding_window_view(x, (3, 3), (0, 1)), w),
        RNG.random((9, 9, 5), np.float32),
        RNG.random((3, 3, 5, 8), np.float32),
    ),
}


def assert_close(ours, theirs):
    """Not support.agreement's, which imports SciPy: that is slow to emulate."""
    if isinstance(theirs, tuple | list):
        for pair in zip(ours, theirs, strict=True):
            assert_close(*pair)
    elif theirs is not None:
        kind = np.asarray(theirs).dtype
        error = 16 * float(np.finfo(kind).eps) if kind in (np.float32, np.float64) else 0
        np.testing.assert_allclose(ours, theirs, error, error, strict=True)


@pytest.mark.parametrize("name", CASES)
def test_array_code(name):
    function, *arguments = CASES[name]
    ours, theirs = ([x.copy() for x in arguments] for _ in range(2))
    with np.errstate(all="ignore"):
        assert_close([fuse(function)(*ours), ours], [function(*theirs), theirs])


def test_a_scalar_loop_that_calls_libm_and_numpy():
    def walk(x, generator):
        total = 0.0
        for i in range(len(x)):
            if x[i] > total:
                total += math.sin(x[i]) * math.cos(x[i]) + generator.normal(1.0, 2.0)
            total -= generator.integers(0, 3)
        return total

    ours, theirs = (f(TABLE[0], np.random.default_rng(1)) for f in (fuse(walk), walk))
    assert_close(ours, theirs)


def test_a_gradient():
    slopes = wp.grad(lambda x: np.sum(np.tanh(x) ** 2))(TABLE)
    assert_close(slopes, 2 * np.tanh(TABLE) * (1 - np.tanh(TABLE) ** 2))


def test_a_sum_that_the_pool_shares_keeps_its_bits():
    x, total = RNG.random(400_000, np.float32), fuse(lambda x: (x * x).sum())
    with wp.threads(1):
        alone = total(x)
    assert total(x) == alone == pytest.approx((x.astype(float) ** 2).sum(), rel=1e-6)


def test_a_sort():
    x = RNG.random(600_000, np.float32)
    np.testing.assert_array_equal(
        wp.fuse(lambda x: np.sort(x)[::1000] * 2)(x), np.sort(x)[::1000] * 2
    )
