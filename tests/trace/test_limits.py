"""What cannot be traced is refused by name and line, and long functions still compile."""

import math

import numpy as np
import pytest
import scipy.linalg
import scipy.signal
import scipy.special
import scipy.stats
from support.agreement import assert_agrees, assert_same, fused

import weavepy as wp
from weavepy.compiler.trace import MAX_OPERATIONS, TraceError

REFUSED = [
    (lambda x: np.sort(x), "numpy.sort"),
    (lambda x: x.argsort(), "ndarray.argsort"),
    (lambda x: x.sort(), "ndarray.sort"),
    (lambda x: np.median(x), "numpy.median"),
    (lambda x: np.unique(x), "numpy.unique"),
    (lambda x: np.fft.rfft(x), "numpy.fft.rfft"),
    (lambda x: np.linalg.inv(np.diag(x)), "numpy.linalg.inv"),
    (lambda x: np.add.reduceat(x, [0, 2]), "add.reduceat"),
    (lambda x: np.vectorize(math.exp)(x), "numpy.lib.vectorize"),
    (lambda x: np.ma.masked_less(x, 0), "numpy.ma.core.masked_less"),
    (lambda x: x + np.random.normal(size=5), "numpy.random.normal"),
    (lambda x: scipy.special.j0(x), "scipy.special.j0"),
    (lambda x: scipy.special.log_ndtr(x * 1j), "scipy.special.log_ndtr with"),
    (lambda x: scipy.stats.skew(x), "scipy.stats.skew cannot"),
    (lambda x: scipy.stats.kurtosis(x, axis=None), "scipy.stats.kurtosis cannot"),
    (lambda x: scipy.stats.gamma.logpdf(x, 2), "scipy.stats.gamma.logpdf cannot"),
    (lambda x: scipy.linalg.expm(np.diag(x)), "scipy.linalg.expm cannot"),
    (lambda x: scipy.linalg.cholesky(np.diag(x)), "scipy.linalg.cholesky cannot"),
    (lambda x: scipy.signal.lfilter([1], [1, 0.5], x), "scipy.signal.lfilter"),
    (lambda x: (x * 1j).max(), "complex"),
    (lambda x: x.astype(np.longdouble), "dtype"),
    (lambda x: x if x.sum() > 0 else -x, "Branching"),
    (lambda x: x[0] > 0 and x[1] > 0, "Branching"),
    (lambda x: sorted(x), "Branching"),
    (lambda x: range(int(x[0])), "size or a bound"),
    (lambda x: np.zeros(x.argmax()), "shape"),
    (lambda x: math.gamma(x[0]), "float()"),
    (lambda x: f"{x[0]:.1f}", "Formatting"),
    (lambda x: np.concatenate([x[x > 0], x]), "np.concatenate of a selection"),
    (lambda x: x[x > 0] + x[x < 0], "different masks"),
    (lambda x: x[x > 0][1:], "selected axis"),
    (lambda x: x[x > 0].tolist(), "ndarray.tolist"),
    (lambda x: np.bincount(x.astype(int)), "minlength"),
    (lambda x: np.pad(x, 1, "linear_ramp"), "linear_ramp"),
    (lambda x: np.lib.stride_tricks.as_strided(x, (6,), (8,)), "as_strided"),
]


@pytest.mark.parametrize(("function", "name"), REFUSED, ids=[name for _, name in REFUSED])
def test_a_refusal_names_the_operation_and_the_line(function, name):
    with pytest.raises(TraceError) as raised:
        fused(function, np.arange(1.0, 6))
    what, _, place = str(raised.value).partition("\n")
    assert name in what
    assert f"{__file__}:{function.__code__.co_firstlineno}: (lambda x: " in place


def test_a_python_int_from_arrays_never_wraps():
    with pytest.raises(OverflowError, match="64 bits"):
        fused(lambda x: int(x[0]) * int(x[0]), np.array([2**40]))
    with pytest.raises(OverflowError, match="64 bits"):
        fused(lambda x: int(x[0]), np.array([1e30]))


def test_too_many_operations_are_refused_as_soon_as_they_are_made():
    names = {"steps": []}
    exec("def endless(x):\n while True:\n  x = x + 1\n  steps.append(None)", names)
    with pytest.raises(TraceError, match=r"(?s)more than 50,000 array operations.*<string>:3"):
        fused(names["endless"], np.ones(3))
    assert abs(len(names["steps"]) - MAX_OPERATIONS) < 100


@pytest.mark.slow
def test_a_long_loop_of_writes_with_no_source_is_never_left_to_grind():
    names = {}
    exec("def f(x):\n for i in range(1, len(x)): x[i] += x[i - 1]", names)
    x = np.ones(100_000)
    with pytest.raises(TraceError, match="more than 1,024 writes"):
        fused(names["f"], x)
    with pytest.warns(RuntimeWarning, match="runs undecorated"):
        wp.fuse(names["f"])(x)
    np.testing.assert_array_equal(x, np.arange(1, len(x) + 1))


def test_a_chain_of_5000_operations():
    def chain(x, y):
        for step in range(1250):
            x = abs(x * 0.99 - y) + step % 7
        return x

    x, y = np.random.default_rng(0).normal(size=(2, 1000)).astype(np.float32)
    assert_same(fused(chain, x, y), chain(x, y))


def writes(x):
    out = np.zeros((1000, len(x)))
    for row in range(1, 1000):
        out[row] = out[row - 1] * 0.5 + x
    return out


def elements(x):
    for index in range(1, 1000):
        x[index] += x[index - 1] / 2


def views(x):
    for _ in range(1000):
        x = x.reshape(10, -1).T.ravel()[::-1]
    return x + 1


def reductions(x):
    for _ in range(1000):
        x = x[::-1] - x.max() / 2
    return x


def transcendentals(x):
    for _ in range(1700):
        x = np.tanh(x) + 0.5 * x
    return x


@pytest.mark.slow
@pytest.mark.parametrize("chain", [writes, elements, views, reductions, transcendentals])
def test_other_long_chains(chain):
    x = np.random.default_rng(0).normal(size=1000)
    assert assert_agrees(fused, chain, x, ulps=16) is None
