"""A new dtype takes a row and its conversions, and nothing else. bfloat16 is the example."""

import numpy as np
import pytest
from support.strict import fuse

import weavepy
from weavepy import nn
from weavepy.compiler import dtypes
from weavepy.compiler.dtypes import FLOAT32, FLOAT64, UINT16, UINT32
from weavepy.compiler.ops import storage
from weavepy.compiler.ops.vector import select

bfloat16 = pytest.importorskip("ml_dtypes").bfloat16


def decode(bits):
    return (bits.resize(UINT32) << 16).convert("bitcast", FLOAT32)


def encode(x):
    return (x.bits >> 16).resize(UINT16)


def nearest(x):
    """By way of float32, as ml_dtypes does it."""
    x = x.resize(FLOAT32)
    bits = x.bits + 0x7FFF + ((x.bits >> 16) & 1)
    return select(x.is_nan(), np.nan, x.from_bits(bits & -0x10000))


@pytest.fixture(autouse=True)
def with_bfloat16(monkeypatch):
    monkeypatch.setitem(dtypes._ROWS, "bfloat16", dtypes.Row("f", UINT16, FLOAT32, FLOAT64))
    monkeypatch.setitem(storage._CODECS, "bfloat16", storage._Codec(decode, encode, nearest))


def numbers(*shape, seed=0):
    return np.random.default_rng(seed).uniform(0.5, 1.5, shape).astype(bfloat16)


X, Y = numbers(40, 37), numbers(40, 37, seed=1)


@pytest.mark.parametrize(
    "function",
    [
        lambda x, y: np.where(x > y, x * y + x, np.sqrt(x) / y),
        lambda x, y: np.nextafter(x, y).T.copy(),
        lambda x, y: x * bfloat16(0.3) - y.max(0),
        lambda x, y: (x.astype(np.float64) / 3).astype(bfloat16).astype(np.float16),
        lambda x, y: (x.astype(np.float32) * 1000).astype(int).astype(bfloat16),
    ],
)
def test_elementwise_work_and_casts_give_the_bits_of_its_own_package(function):
    actual, expected = fuse(function)(X, Y), function(X, Y)
    assert actual.dtype == expected.dtype
    assert actual.tobytes() == expected.tobytes()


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
