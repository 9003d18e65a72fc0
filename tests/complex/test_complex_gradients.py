"""Gradients through complex values, against differences along both axes."""

import numpy as np
import pytest
from complex_rig import normal
from support.agreement import define

import weavepy as wp
from weavepy.compiler.ops import COMPLEX_OPS
from weavepy.compiler.trace import TraceError

UFUNCS = [getattr(np, name) for name in COMPLEX_OPS if hasattr(getattr(np, name, 0), "nin")]
CALLS = [f"np.{f.__name__}({', '.join(['z', 'z[::-1] * x'][: f.nin])})" for f in UFUNCS]
QUICK = [
    "z * np.exp(-1j * x) / z.conj()[::-1], abs(z)**2, np.angle(z), z.real * z.imag, z**3",
    "z @ z.T, np.vdot(z, z * x), x @ z.T, z.prod(1), z.cumprod(1), z.var(), np.linalg.norm(z)",
    "y = z * x; y.imag[1:] = x[1:]; y.real *= y.imag; y[[0, 0]] += 1j; y, np.where(x > 0, z, x)",
]
SLOW = [
    "z.std(0), np.linalg.norm(z, 3, 1), z.cumsum(0), z[x > 0].mean(), np.sinc(z), z.astype('c16')",
    "np.corrcoef(z), np.convolve(z[0], z[1]), np.einsum('ij,kj,kl', z, z.conj(), x), 2**z, x**z",
    "complex(x[0, 0], x[1, 1]) * z, np.exp(1j * x), np.polyval(z[0], x), np.linspace(z[0], 1, 4)",
    *(f"{call}," for call in CALLS),
]


def loss_of(source):
    function = define(source, ["z", "x"])

    def loss(z, x):
        total = 0.0
        for y in function(z, x):
            weights = np.exp(1j * np.arange(1.0, 1 + np.size(y))).reshape(np.shape(y))
            total = total + (y * weights).sum().real
        return total

    return loss


def differences(loss, point, step=1e-6):
    slopes = np.zeros_like(point)
    for at in np.ndindex(point.shape):
        for unit in (1, 1j)[: 1 + np.iscomplexobj(point)]:
            move = np.zeros_like(point)
            move[at] = unit * step
            slopes[at] += unit * (loss(point + move) - loss(point - move)) / (2 * step)
    return slopes


@pytest.mark.parametrize(
    "source", [*QUICK, *(pytest.param(x, marks=pytest.mark.slow) for x in SLOW)]
)
def test_slopes(source):
    loss, z, x = loss_of(source), normal(5, 4), normal(5, 4, seed=1).real.copy()
    expected = differences(lambda z: loss(z, x), z), differences(lambda x: loss(z, x), x)
    for pair in zip(wp.grad(loss, (0, 1))(z, x), expected, strict=True):
        np.testing.assert_allclose(*pair, rtol=1e-5, atol=1e-6, strict=True)


def test_second_derivatives():
    def steepness(z):
        return np.sum(abs(wp.grad(lambda z: abs(np.tanh(z) * z.conj()).sum())(z)) ** 2)

    z = normal(3)
    expected = differences(wp.fuse(steepness, strict=True), z)
    np.testing.assert_allclose(wp.grad(steepness)(z), expected, rtol=1e-6)


def test_scalars_and_zeros():
    gradient = wp.grad(lambda z: np.sum(np.abs(z) ** 2))
    assert type(gradient(3 + 4j)) is complex and gradient(3 + 4j) == pytest.approx(6 + 8j)
    assert type(gradient(np.complex64(0))) is np.complex64 and gradient(np.complex64(0)) == 0
    z = np.array([0, 1j])
    assert wp.grad(lambda z: np.log(z[z != 0]).real.sum())(z).tolist() == [0, 1j]


def test_refusals():
    def scattered(z):
        y = z.copy()
        np.multiply.at(y, [0, 0], z)
        return y.sum().real

    with pytest.raises(TypeError, match="real loss"):
        wp.grad(np.sum)(normal(2))
    with pytest.raises(TraceError, match="complex"):
        wp.grad(scattered)(normal(2))
