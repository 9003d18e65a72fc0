"""Tensors that require gradients, in the lines of a split function that run in Python."""

import math

import numpy as np
import pytest

import weavepy as wp

torch = pytest.importorskip("torch")


def through_math(x):
    total = x.sum()
    if total > 0:
        total = total * math.exp(x[0])
    return total


def through_an_array(x):
    y = np.zeros(2)
    for i in range(2):
        if x[i] > 0:
            y[i] = x[i] * x[i]
    return x.sum() + y.sum()


@pytest.mark.parametrize(
    ("function", "line", "value"),
    [(through_math, "math.exp(x[0])", 2 * math.e), (through_an_array, "y[i] = x[i] * x[i]", 4)],
)
def test_a_line_that_would_cut_the_gradient_is_named(function, line, value):
    fused, x = wp.fuse(function), torch.ones(2)
    assert fused(x).item() == pytest.approx(value)
    with pytest.raises(TypeError, match="would cross a line that runs in Python") as caught:
        fused(x.requires_grad_())
    assert str(caught.value).endswith(line)
    with torch.no_grad():
        assert fused(x).item() == pytest.approx(value)


def test_a_parameter_of_an_object_is_watched():
    class Model:
        def __init__(self):
            self.weight = torch.ones(2, requires_grad=True)

        @wp.fuse
        def loss(self, x):
            return through_math(self.weight) if x[0] > 0 else 0.0

    with pytest.raises(TypeError, match="would cross a line that runs in Python"):
        Model().loss(np.ones(2))


def test_pytorch_records_the_rest():
    def root(x, log):
        r = x + 1
        while abs(r * r - x).max() > 1e-12:
            r = (r + x / r) / 2
            log.append(r[0].item())
        return r.sum()

    x = torch.tensor([4.0, 16.0], dtype=torch.float64, requires_grad=True)
    wp.fuse(root)(x, log := []).backward()
    assert x.grad.tolist() == pytest.approx([0.25, 0.125]) and log[-1] == pytest.approx(2)


def test_a_parameter_that_is_first_read_inside_a_long_loop():
    rate = torch.tensor(0.01, dtype=torch.float64, requires_grad=True)

    @wp.fuse
    def grown(y):
        for _ in range(40):
            y = y + np.abs(y) * rate
        return y.sum()

    grown(np.ones(2)).backward()
    assert rate.grad.item() == pytest.approx(2 * 40 * 1.01**39)
