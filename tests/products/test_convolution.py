"""conv2d and its gradients against PyTorch."""

import numpy as np
import pytest
from support.strict import fuse
from support.thresholds import lowered_thresholds

import weavepy as wp
from weavepy.nn.convolution import conv2d

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.filterwarnings("ignore:Using padding='same'")

# The input's shape, the weight's, and the options.
CASES = [
    ((2, 3, 9, 8), (5, 3, 3, 3), {"padding": 1}),
    ((3, 9, 8), (5, 3, 2, 3), {}),
    ((2, 4, 11, 10), (6, 4, 3, 3), {"stride": 2, "padding": 1}),
    ((2, 4, 11, 13), (6, 2, 3, 2), {"stride": (3, 2), "dilation": (2, 4), "groups": 2}),
    ((1, 6, 9, 20), (6, 1, 3, 3), {"padding": 1, "groups": 6}),
    ((2, 3, 9, 9), (6, 1, 3, 3), {"stride": 2, "groups": 3}),
    ((2, 3, 7, 8), (4, 3, 4, 2), {"padding": "same", "dilation": (1, 3)}),
    ((2, 3, 13, 14), (8, 3, 4, 4), {"stride": 4, "padding": (1, 0)}),
    ((2, 8, 7, 7), (9, 8, 1, 1), {"stride": 2, "padding": "valid"}),
    ((2, 8, 3, 4), (9, 8, 1, 1), {"padding": 2}),
    ((2, 2, 3, 3), (1, 2, 3, 3), {"padding": [4], "stride": 5}),
    ((2, 5, 21, 40), (5, 1, 3, 3), {"stride": 2, "padding": 1, "groups": 5}),
    ((3, 12, 19), (3, 1, 2, 3), {"stride": (1, 2), "padding": (3, 0), "dilation": 2, "groups": 3}),
    ((2, 20, 12, 12), (40, 20, 3, 3), {"padding": "same"}),
    ((0, 2, 5, 5), (3, 2, 3, 3), {}),
]


def integers(rng, shape, dtype=np.float32):
    """Sums of these are exact."""
    return rng.integers(-3, 4, shape).astype(dtype)


def check_against_torch(x_shape, weight_shape, options):
    rng = np.random.default_rng(0)
    arrays = [integers(rng, shape) for shape in (x_shape, weight_shape, weight_shape[:1])]
    tensors = [torch.tensor(x, dtype=torch.float64, requires_grad=True) for x in arrays]
    want = torch.nn.functional.conv2d(*tensors, **options)
    got = conv2d(*arrays, **options)
    np.testing.assert_array_equal(got, want.detach().float().numpy(), strict=True)
    assert got.flags.c_contiguous

    def loss(x, weight, bias, seed):
        return np.sum(conv2d(x, weight, bias, **options) * seed)

    seed = integers(rng, got.shape)
    want.backward(torch.tensor(seed))
    for gradient, tensor in zip(wp.grad(loss, (0, 1, 2))(*arrays, seed), tensors, strict=True):
        np.testing.assert_array_equal(gradient, tensor.grad.float().numpy(), strict=True)


@pytest.mark.parametrize("case", CASES, ids=str)
def test_values_and_gradients(case):
    check_against_torch(*case)


@pytest.mark.parametrize(
    "case",
    [
        ((3, 12, 9, 13), (12, 1, 3, 3), {"stride": 2, "padding": 1, "groups": 12}),
        ((1, 14, 8, 7), (21, 2, 3, 2), {"padding": 1, "groups": 7}),
    ],
    ids=str,
)
def test_groups_are_padded_tile_by_tile(case):
    x, weight = (np.ones(shape, np.float32) for shape in case[:2])
    with lowered_thresholds():
        assert "- contract" in conv2d.explain(x, weight, **case[2])
        check_against_torch(*case)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(30))
def test_random_geometry(seed):
    rng = np.random.default_rng(seed)
    taps, stride, dilation, padding = (rng.integers(1, n, 2) for n in (5, 5, 4, 5))
    sizes = np.maximum((taps - 1) * dilation + 1 - 2 * (padding - 1), 1) + rng.integers(0, 20, 2)
    groups, batch, channels, filters = (int(rng.integers(1, n)) for n in (4, 4, 12, 20))
    options = {"stride": stride, "dilation": dilation, "padding": padding - 1}
    options = {name: tuple(pair.tolist()) for name, pair in options.items()} | {"groups": groups}
    if seed % 3 == 0:
        channels = filters = 1
    check_against_torch(
        (batch, groups * channels, *sizes), (groups * filters, channels, *taps), options
    )


@pytest.mark.parametrize(("channels", "groups"), [(24, 1), (1, 24), (4, 6)])
def test_the_bias_the_activation_and_a_residual_are_an_epilogue(channels, groups):
    def block(x, weight, bias):
        return np.maximum(conv2d(x, weight, bias, padding=1, groups=groups) + x, 0)

    rng = np.random.default_rng(3)
    shapes = (2, 24, 16, 20), (24, channels, 3, 3), (24,)
    arrays = [integers(rng, shape) for shape in shapes]
    tensors = list(map(torch.tensor, arrays))
    want = (torch.nn.functional.conv2d(*tensors, padding=1, groups=groups) + tensors[0]).relu()
    fused = fuse(block)
    np.testing.assert_array_equal(fused(*arrays), want.numpy(), strict=True)
    last_pass = str(fused.explain(*arrays)).rpartition("\npass ")[2]
    assert "with an epilogue" in last_pass


def test_what_is_not_an_array_of_numbers_is_refused():
    x, weight = np.ones((2, 5, 5), bool), np.ones((4, 2, 3, 3), bool)
    with pytest.raises(TypeError, match="both bool"):
        conv2d(x, weight)
    with pytest.raises(TypeError, match="input must be an array"):
        conv2d(None, weight)


def test_second_derivatives():
    rng = np.random.default_rng(1)
    x, weight = rng.normal(size=(2, 4, 7, 6)), rng.normal(size=(6, 2, 3, 3))
    options = {"stride": (2, 1), "padding": 1, "groups": 2}

    def loss(x, weight):
        return np.sum(np.tanh(conv2d(x, weight, **options)))

    def penalty(x, weight):
        dx, dweight = wp.grad(loss, (0, 1))(x, weight)
        return np.sum(dx**2) + np.sum(dweight**2)

    tensors = [torch.tensor(array, requires_grad=True) for array in (x, weight)]
    value = torch.nn.functional.conv2d(*tensors, **options).tanh().sum()
    sum((g**2).sum() for g in torch.autograd.grad(value, tensors, create_graph=True)).backward()
    for gradient, tensor in zip(wp.grad(penalty, (0, 1))(x, weight), tensors, strict=True):
        np.testing.assert_allclose(gradient, tensor.grad.numpy(), rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize(
    ("channels", "groups", "stride", "kernel"),
    [(12, 12, 2, "over lines"), (16, 8, 1, "over lines"), (32, 1, 1, "first factor in place")],
)
def test_channels_last_windows_are_read_in_place(channels, groups, stride, kernel):
    def weighted(x, weight, weights):
        y = conv2d(x, weight, None, stride, 1, 1, groups)
        return np.sum(y * weights), y

    rng, sides = np.random.default_rng(0), (1 + 12 // stride, 1 + 62 // stride)
    shapes = (2, 13, 63, channels), (channels, 3, 3, channels // groups), (2, *sides, channels)
    args = [integers(rng, shape).transpose(0, 3, 1, 2) for shape in shapes]
    assert kernel in conv2d.explain(*args[:2], None, stride, 1, 1, groups)
    (to_x, to_weight), y = wp.grad(weighted, (0, 1), has_aux=True)(*args)
    x, weight, weights = (torch.tensor(x, requires_grad=True) for x in args)
    want = torch.nn.functional.conv2d(x, weight, None, stride, 1, 1, groups)
    wanted = want.detach(), *torch.autograd.grad(want, (x, weight), weights)
    for found, expected in zip((y, to_x, to_weight), wanted, strict=True):
        np.testing.assert_array_equal(found, expected.numpy(), strict=True)


def test_the_layout_of_the_arguments_does_not_matter():
    rng = np.random.default_rng(2)
    x, weight = integers(rng, (2, 9, 10, 16)), integers(rng, (3, 3, 16, 20))
    x, weight = x.transpose(0, 3, 1, 2), weight.transpose(3, 2, 0, 1)[:, :, ::-1]
    assert np.array_equal(conv2d(x, weight), conv2d(x.copy(), weight.copy()))


@pytest.mark.parametrize(
    ("x", "weight", "options", "message"),
    [
        ((5, 5), (4, 2, 3, 3), {}, "input must be"),
        ((2, 5, 5), (4, 2, 3), {}, "weight must be"),
        ((3, 5, 5), (4, 2, 3, 3), {}, "needs 2 input channels"),
        ((6, 5, 5), (4, 2, 3, 3), {"groups": 3}, "cannot form 3 groups"),
        ((2, 5, 5), (4, 2, 3, 3), {"groups": 0}, "cannot form 0 groups"),
        ((2, 5, 5), (4, 2, 3, 3), {"groups": 1.0}, "groups must be an int"),
        ((2, 5, 5), (4, 2, 3, 3), {"bias": np.zeros(3)}, "bias must have"),
        ((2, 5, 5), (4, 2, 3, 3), {"stride": 0}, "stride must be"),
        ((2, 5, 5), (4, 2, 3, 3), {"stride": 1.5}, "stride must be"),
        ((2, 5, 5), (4, 2, 3, 3), {"padding": -1}, "padding must be"),
        ((2, 5, 5), (4, 2, 3, 3), {"padding": "full"}, "padding must be"),
        ((2, 5, 5), (4, 2, 3, 3), {"dilation": (1, 1, 1)}, "dilation must be"),
        ((2, 5, 5), (4, 2, 3, 3), {"padding": "same", "stride": 2}, "needs a stride of 1"),
        ((2, 5, 5), (4, 2, 3, 3), {"dilation": 3}, "more than the padded input"),
    ],
)
def test_bad_arguments_are_named(x, weight, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        conv2d(np.zeros(x), np.zeros(weight), **options)
