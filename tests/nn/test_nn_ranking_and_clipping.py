"""topk and the clipping of gradients, and what the layers that resize or regroup must refuse."""

import numpy as np
import pytest
from nn_rig import as_tensor, normal, pytorch
from numpy.testing import assert_allclose, assert_array_equal
from support.strict import fuse

import weavepy as wp
from weavepy import nn


@pytest.mark.parametrize(
    ("shape", "k", "dim", "largest"), [((3, 201), 4, -1, True), ((9, 2, 3), 9, 0, False)]
)
def test_topk_and_its_gradient_are_pytorchs(shape, k, dim, largest):
    def cubes(x):
        found = nn.topk(x, k, dim, largest)
        return (found.values**3).sum(), found

    x = normal(*shape)
    tensor = as_tensor(x).requires_grad_()
    wanted = tensor.topk(k, dim, largest)
    (wanted.values**3).sum().backward()
    gradient, found = wp.grad(cubes, has_aux=True)(x)
    assert_array_equal(found.values, wanted.values.detach().numpy(), strict=True)
    assert_array_equal(found.indices, wanted.indices.numpy(), strict=True)
    assert_allclose(gradient, tensor.grad.numpy())


@pytest.mark.parametrize(
    ("dtype", "size", "k"),
    [
        ("f4", 45, 7),
        *(
            pytest.param(*case, marks=pytest.mark.slow)
            for case in [("f2", 70, 1), ("u8", 1001, 3), ("i1", 300, 40), ("f8", 2501, 1100)]
        ),
    ],
)
def test_topk_puts_nan_above_all_and_ties_in_order(dtype, size, k):
    values = [np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0, 1, -1]
    if dtype[0] != "f":
        values = [np.iinfo(dtype).min, np.iinfo(dtype).max, 1]
    x = np.random.default_rng(0).choice(np.array(values, dtype), (9, size))
    x[:3] = np.array(values[:3], dtype)[:, None]
    ranks = np.unique(x, return_inverse=True)[1].reshape(x.shape)
    for largest in (True, False):
        wanted = np.argsort(-ranks if largest else ranks, stable=True)[:, :k]
        assert_array_equal(nn.topk(x, k, largest=largest).indices, wanted)


def test_topk_of_nothing_and_of_a_scalar():
    assert nn.topk(normal(2, 3), 0).values.shape == (2, 0)
    assert nn.topk(normal(0, 50), 2).indices.shape == (0, 2)
    assert nn.topk(np.array(2.5), 1) == (2.5, 0)


def with_gradients(arrays):
    tensors = [as_tensor(array) for array in arrays]
    for tensor in tensors:
        tensor.grad = tensor.clone()
    return tensors


@pytest.mark.parametrize(("limit", "order"), [(1.0, 2.0), (99.0, 2.0), (0.5, "inf"), (2, 3)])
def test_clipping_by_norm_is_pytorchs(limit, order):
    arrays = [normal(3, 4, dtype="f4"), normal(7, dtype="f4")]
    tensors = with_gradients(arrays)
    wanted = pytorch().nn.utils.clip_grad_norm_(tensors, limit, order)
    norm = nn.clip_grad_norm_({"a": arrays[0], "b": [arrays[1], None]}, limit, order)
    assert_allclose(norm, wanted.numpy(), 1e-6, strict=True)
    for array, tensor in zip(arrays, tensors, strict=True):
        assert_allclose(array, tensor.grad.numpy(), 1e-6)


def test_clipping_by_value():
    x = np.float32([-3, 0.25, np.nan, np.inf])
    assert nn.clip_grad_value_([x], 0.5) is None
    assert_array_equal(x, [-0.5, 0.25, np.nan, 0.5])


def test_a_gradient_that_two_parameters_share_is_scaled_once():
    @fuse
    def clipped(params):
        grads = wp.grad(lambda p: np.sum((p[0] + p[1]) ** 2))(params)
        nn.clip_grad_norm_(grads, 1.0)
        return grads

    assert_allclose(clipped([np.ones(2), np.ones(2)]), np.full((2, 2), 0.5), 1e-6)


def test_clipping_is_differentiable():
    def first(x):
        y = 2 * x
        nn.clip_grad_norm_(y, 1.0)
        return y[0]

    assert_allclose(wp.grad(first)(np.array([3.0, 4.0])), [16 / 125, -12 / 125], 1e-6)


def test_a_norm_that_is_not_finite_can_be_refused_before_any_write():
    x = np.array([np.inf, 2.0])
    with pytest.raises(RuntimeError, match="not finite"):
        nn.clip_grad_norm_(x, 1.0, error_if_nonfinite=True)
    assert x[1] == 2
    assert nn.clip_grad_norm_([], 1.0) == 0


LINES, IMAGES, FILTERS = np.ones((2, 4, 6)), np.ones((2, 4, 5, 5)), np.ones((4, 2, 3, 3))


@pytest.mark.parametrize(
    ("name", "args", "error", "text"),
    [
        ("conv1d", (IMAGES, LINES), ValueError, r"\(N, C, L\)"),
        ("conv1d", (LINES, LINES, None, (1, 1)), ValueError, "stride must be one int"),
        ("conv_transpose1d", (LINES, LINES), ValueError, "needs 2 input channels"),
        ("conv_transpose2d", (IMAGES, FILTERS, np.ones(4)), ValueError, "bias"),
        ("conv_transpose2d", (IMAGES, FILTERS, None, 2, 0, 2), ValueError, "output_padding"),
        ("conv_transpose2d", (IMAGES, FILTERS, None, 1, 4), ValueError, "no output"),
        ("conv_transpose2d", (IMAGES, FILTERS, None, 1, "same"), TypeError, "padding"),
        ("group_norm", (LINES, 3), ValueError, "4 channels cannot form 3 groups"),
        ("group_norm", (LINES, 2.0), TypeError, "num_groups"),
        ("group_norm", (LINES, 2, np.ones(2)), ValueError, "weight"),
        ("interpolate", (LINES,), ValueError, "either size or scale_factor"),
        ("interpolate", (LINES, (2, 2)), ValueError, "size must be"),
        ("interpolate", (LINES, 2.5), TypeError, "size must be"),
        ("interpolate", (LINES, None, 0.1), ValueError, "leaves nothing"),
        ("interpolate", (LINES, None, np.nan), ValueError, "scale_factor"),
        ("interpolate", (LINES, 2, None, "bilinear"), ValueError, "4 axes"),
        ("interpolate", (LINES, 2, None, "cubic"), ValueError, "mode must be"),
        ("interpolate", (LINES, 2, None, "nearest", True), ValueError, "align_corners"),
        ("adaptive_avg_pool1d", (IMAGES, 2), ValueError, "input must be"),
        ("adaptive_avg_pool2d", (IMAGES, -1), ValueError, "negative"),
        ("adaptive_max_pool2d", (IMAGES, (1, 2, 3)), ValueError, "output_size"),
        ("topk", (LINES, 7), ValueError, "k must be from 0 to 6"),
        ("topk", (LINES, 1, 3), IndexError, "dim 3"),
        ("topk", (LINES * 1j, 1), TypeError, "complex"),
        ("clip_grad_norm_", ([np.ones(2, int)], 1.0), TypeError, r"grads\[0\]"),
        ("clip_grad_norm_", (LINES, -1.0), ValueError, "max_norm"),
        ("clip_grad_norm_", (LINES, 1.0, 0), ValueError, "norm_type"),
        ("clip_grad_value_", (LINES, None), TypeError, "clip_value"),
    ],
)
def test_bad_arguments(name, args, error, text):
    with pytest.raises(error, match=f"{name}: .*{text}"):
        getattr(nn, name)(*args)
