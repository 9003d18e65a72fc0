"""bfloat16 as ml_dtypes has it: its bits in elementwise work, and wider sums."""

import numpy as np
import pytest
from support.strict import fuse

import weavepy
from weavepy import nn
from weavepy.compiler.llvm.target import host_levels

bfloat16 = pytest.importorskip("ml_dtypes").bfloat16


def numbers(*shape, seed=0):
    return np.random.default_rng(seed).uniform(0.5, 1.5, shape).astype(bfloat16)


X, Y = numbers(40, 37), numbers(40, 37, seed=1)


@pytest.mark.parametrize(
    "function",
    [
        lambda x, y: np.where(x > y, x * y + x, np.sqrt(x) / y),
        lambda x, y: np.nextafter(x, y).T.copy(),
        lambda x, y: x * bfloat16(0.3) - y.max(0),
        lambda x, y: bfloat16(x.astype(np.float64) / 3).astype(np.float16),
        lambda x, y: (x.astype(np.float32) * 1000).astype(int).astype(bfloat16),
    ],
)
def test_elementwise_work_and_casts_give_the_bits_of_its_own_package(function):
    actual, expected = fuse(function)(X, Y), function(X, Y)
    assert actual.dtype == expected.dtype
    assert actual.tobytes() == expected.tobytes()


@pytest.mark.parametrize("target", host_levels() or [""])
def test_every_number_and_every_tie_is_rounded_as_its_own_package_does(target, monkeypatch):
    monkeypatch.setenv("WEAVEPY_TARGET", target)
    tops = np.arange(2**16, dtype=np.uint32)[:, None] << 16
    x = (tops | np.array([0, 1, 0x7FFF, 0x8000, 0x8001, 0xFFFF], np.uint32)).view(np.float32)
    with np.errstate(all="ignore"):
        expected = x.astype(bfloat16).astype(np.float32)
    rounded = fuse(lambda x: x.astype(bfloat16))(x)
    np.testing.assert_array_equal(fuse(lambda x: x.astype(np.float32))(rounded), expected)


@pytest.mark.parametrize(
    "function",
    [
        lambda x, y: x.sum(),
        lambda x, y: x.var(0),
        lambda x, y: x.cumsum(1) * y.prod(0),
        lambda x, y: np.dot(x, y.T),
        lambda x, y: nn.rms_norm(x, 37),
        weavepy.grad(lambda x, y: np.dot(np.exp(x), y.T).mean()),
    ],
)
def test_sums_products_and_gradients_lose_only_a_few_roundings(function):
    actual, expected = fuse(function)(X, Y), function(X.astype(float), Y.astype(float))
    assert actual.dtype == bfloat16
    np.testing.assert_allclose(actual.astype(float), expected, rtol=2**-6)


@pytest.mark.parametrize(
    "function",
    [
        lambda x, y: x @ y.T,
        lambda x, y: x[x > y] @ y[x > y],
        lambda x, y: np.linalg.norm(x, axis=0),
        lambda x, y: np.i0(x),
    ],
)
def test_results_are_wider_where_numpys_are(function):
    np.testing.assert_allclose(fuse(function)(X, Y), function(X, Y), rtol=1e-5, strict=True)


def test_a_nan_is_skipped_by_the_functions_that_skip_it():
    assert fuse(lambda x: np.nanmean(x))(np.array([1, np.nan, 2], bfloat16)) == 1.5


def test_a_scalar_is_a_run_time_value_with_a_gradient():
    scale = fuse(lambda x, factor: x * factor)
    for factor in map(bfloat16, (0.3, -7, 1e30)):
        assert scale(X, factor).tobytes() == (X * factor).tobytes()
    assert len(scale._specializations) == 1
    assert fuse(lambda x: isinstance(x, bfloat16))(bfloat16(1))
    slope = weavepy.grad(lambda x: x * x)(bfloat16(1.5))
    assert (slope.dtype, slope) == (bfloat16, 3)
