"""Kinks, infinities, large offsets, ignored labels, and inputs that must be refused."""

import re

import numpy as np
import pytest
from nn_rig import check_against_pytorch, normal, pytorch
from numpy.testing import assert_allclose, assert_array_equal
from support import run_child
from support.strict import fuse

import weavepy as wp
from weavepy import nn

INF, NAN = np.inf, np.nan


def gradient_of_sum(function, x, *args, **options):
    return wp.grad(lambda x: np.sum(function(x, *args, **options)))(x)


def test_gradients_at_zero():
    x = np.array([0.0, -0.0, 1, -1])
    assert_array_equal(gradient_of_sum(nn.relu, x), [0, 0, 1, 0])
    assert_array_equal(gradient_of_sum(nn.leaky_relu, x, 0.25), [0.25, 0.25, 1, 0.25])
    assert wp.grad(nn.sigmoid_cross_entropy, (0, 1))(0.0, 1.0) == (-0.5, 0)
    assert wp.grad(wp.grad(nn.sigmoid_cross_entropy))(0.0, 1.0) == 0.25


@pytest.mark.parametrize("name", ["relu", "leaky_relu", "sigmoid", "tanh", "gelu", "silu"])
def test_activations_of_extreme_values(name):
    x = np.array([-1e4, -100, -20, -1e-30, 0, 20, 100, 1e4], np.float32)
    check_against_pytorch(name, x, tolerance=1e-6)
    assert np.isnan(getattr(nn, name)(np.float32(NAN)))


def test_sigmoid_cross_entropy_of_large_logits():
    x, y = np.array([[1e4, -1e4, 1e4, 30], [0, 1, 1, 1]], np.float32)
    assert_allclose(nn.sigmoid_cross_entropy(x, y, "none"), [1e4, 1e4, 0, np.exp(-30)], rtol=1e-6)
    assert_array_equal(gradient_of_sum(nn.sigmoid_cross_entropy, x, y, "sum"), [1, -1, 0, 0])


def test_layer_norm_far_from_zero():
    x = 2000 + normal(16, 1000, dtype=np.float32)
    wide = x.astype(float)
    expected = (wide - wide.mean(1, keepdims=True)) / np.sqrt(wide.var(1, keepdims=True) + 1e-5)
    assert_allclose(nn.layer_norm(x, 1000), expected, rtol=0, atol=1e-5)
    constant = np.repeat(x[:, :1], 1000, 1)
    assert_array_equal(nn.layer_norm(constant, 1000), 0)
    assert_array_equal(nn.batch_norm(constant.T, None, None, training=True), 0)


def test_half_precision_is_summed_and_squared_without_overflow():
    x = np.tile(np.float16([300, -300]), (2, 500))
    assert_array_equal(nn.rms_norm(x, 1000), np.sign(x), strict=True)
    assert_array_equal(nn.layer_norm(x, 1000), np.sign(x), strict=True)


def test_integers_lists_and_scalars():
    assert_allclose(nn.softmax(np.uint8([0, 1])), [1 / (1 + np.e), 1 / (1 + 1 / np.e)], strict=True)
    assert_array_equal(nn.softmax([3.0, 3.0]), [0.5, 0.5])
    assert_array_equal(nn.relu(np.int8([-3, 4])), np.int8([0, 4]), strict=True)
    assert_array_equal(nn.max_pool2d(-np.ones((1, 2, 2), np.int8), 3, 2, 1), [[[-1]]])
    assert_array_equal(nn.embedding([1], np.eye(2)), [[0, 1]])
    assert (nn.relu(-2.0), nn.sigmoid(0), nn.mse_loss(1.0, 3.0)) == (0, 0.5, 4)
    assert nn.mse_loss(np.float32(1), 3.0).dtype == np.float32


def test_empty_batches():
    rows = np.empty((0, 3))
    assert nn.softmax(rows).shape == nn.softmax(rows, 0).shape == nn.layer_norm(rows, 3).shape
    assert_array_equal(nn.logsumexp(rows, 0), [-INF] * 3)
    assert nn.max_pool2d(np.empty((0, 2, 4, 4)), 2).shape == (0, 2, 2, 2)
    assert nn.embedding(np.empty(0, int), np.eye(3)).shape == nn.dropout(rows, seed=0).shape
    assert np.isnan(nn.cross_entropy(rows, np.empty(0, int)))


@pytest.mark.parametrize("name", ["softmax", "log_softmax", "logsumexp"])
def test_rows_with_infinities(name):
    x = np.full((5, 300), -INF, np.float32)
    x[0, 290:], x[1, -1], x[3, :2], x[4, :2] = normal(10), -1e30, (INF, 1), (NAN, 1)
    check_against_pytorch(name, x, -1, reference=getattr(pytorch(), name), tolerance=1e-5)


def test_rows_that_start_with_minus_infinity_or_hold_nothing_else():
    x = np.full((2, 300), -INF, np.float32)
    x[0, -2:] = 1000
    assert_array_equal(nn.softmax(x), [[0] * 298 + [0.5] * 2, [NAN] * 300])
    assert_allclose(nn.logsumexp(x), [1000 + np.log(2), -INF])


def test_a_query_that_may_attend_to_nothing_gives_zeros():
    mask = np.array([[True, False, True], [False] * 3])
    inputs = normal(1, 1, 2, 4), normal(1, 1, 3, 4), normal(1, 1, 3, 4, seed=1)
    assert_array_equal(nn.scaled_dot_product_attention(*inputs, mask)[..., 1, :], 0)
    check_against_pytorch("scaled_dot_product_attention", *inputs, mask)
    check_against_pytorch("scaled_dot_product_attention", *inputs, np.where(mask, 0, -INF))


@pytest.mark.parametrize("settings", [(2,), (3, 1, 1), (3, 2, 1, 1, True)])
def test_max_pooling_picks_the_first_of_tied_elements(settings):
    x = np.maximum(normal(2, 2, 6, 7).round(), 0)
    x[0, 0], x[1, 1, 2, 3] = -INF, NAN
    check_against_pytorch("max_pool2d", x, *settings)
    torch = pytorch()
    _, expected = torch.nn.functional.max_pool2d(torch.tensor(x), *settings, return_indices=True)
    assert_array_equal(nn.max_pool2d(x, *settings, return_indices=True)[1], expected, strict=True)


def test_ignored_rows_count_as_absent_whatever_they_hold():
    logits, labels = normal(6, 4), np.array([1, -100, 3, -100, 0, -100])
    logits[1], logits[3], logits[5, 0] = NAN, -INF, INF
    loss = wp.value_and_grad(nn.cross_entropy)
    value, gradient = loss(logits, labels, np.arange(1.0, 5), label_smoothing=0.2)
    expected = loss(logits[::2], labels[::2], np.arange(1.0, 5), label_smoothing=0.2)
    assert_allclose(value, expected[0])
    assert_allclose(gradient[::2], expected[1])
    assert_array_equal(gradient[1::2], 0)
    value, gradient = loss(logits, np.full(6, -100), np.arange(1.0, 5), label_smoothing=0.2)
    assert np.isnan(value) and not gradient.any()


def test_cross_entropy_with_a_class_that_is_ruled_out():
    logits = np.array([[0, -INF, 1], [2, 3, -INF]])
    check_against_pytorch("cross_entropy", logits, np.uint8([2, 0]))


@pytest.mark.parametrize("index", [3, -1, 2**40, -(2**63)])
def test_an_index_out_of_range_raises_before_any_write(index):
    def loss(table, tokens, labels):
        return nn.cross_entropy(nn.embedding(tokens, table), labels)

    step = fuse(lambda table, *batch: nn.sgd_update(table, wp.grad(loss)(table, *batch)))
    table, good, bad = np.eye(3), np.array([0, 1]), np.array([0, index])
    with pytest.raises(IndexError, match="embedding: an index is out of range for 3 rows"):
        step(table, bad, good)
    with pytest.raises(IndexError, match="cross_entropy: a label is out of range for 3 classes"):
        step(table, good, bad)
    assert_array_equal(table, np.eye(3))
    with pytest.raises(IndexError):  # The gradient alone, which is a scatter.
        gradient_of_sum(lambda table: nn.embedding(bad, table), table)


def test_batch_norm_updates_its_running_statistics_also_under_grad():
    torch = pytorch()
    x, running = normal(4, 3, 5), (np.zeros(3), np.ones(3))
    tensors = [torch.tensor(array) for array in (x, *running)]
    nn.batch_norm(x, *running, training=True, momentum=0.3)
    wp.grad(lambda *args: nn.batch_norm(*args, training=True, momentum=0.3).sum())(x, *running)
    for _ in range(2):
        torch.nn.functional.batch_norm(*tensors, training=True, momentum=0.3)
    assert_allclose(running, [tensor.numpy() for tensor in tensors[1:]])


def test_the_primitives_may_be_first_used_inside_a_fused_function():
    run_child("""
        import numpy as np
        import weavepy as wp

        assert wp.fuse(lambda x: wp.nn.linear(x, x), strict=True)(np.ones((1, 2))) == 2
    """)


X, IMAGES, LABELS = np.ones((2, 3)), np.ones((1, 2, 4, 4)), np.array([0, 1])
attend = nn.scaled_dot_product_attention


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: nn.linear(X, X.T), ValueError, r"\(2, 3\) and \(3, 2\)"),
        (lambda: nn.linear(X, X, X[0]), ValueError, r"bias must have shape \(2,\)"),
        (lambda: nn.embedding(X, X), TypeError, "must be integers"),
        (lambda: nn.embedding(LABELS, X[0]), ValueError, "rows, width"),
        (lambda: nn.embedding(LABELS, X, 2), IndexError, "padding_idx"),
        (lambda: nn.sigmoid(None), TypeError, "not None"),
        (lambda: nn.gelu(X, "erf"), ValueError, "approximate"),
        (lambda: nn.softmax(X, 2), ValueError, "axis 2"),
        (lambda: nn.layer_norm(X, 2), ValueError, "must end in"),
        (lambda: nn.layer_norm(X, X[0]), TypeError, "normalized_shape"),
        (lambda: nn.rms_norm(X, 3, X), ValueError, "weight must have shape"),
        (lambda: nn.batch_norm(X[0], None, None), ValueError, "N, C"),
        (lambda: nn.batch_norm(X, None, None), ValueError, "running_mean"),
        (lambda: nn.batch_norm(X[:1], None, None, training=True), ValueError, "several"),
        (lambda: nn.batch_norm(X.T, LABELS, LABELS + 1, training=True), TypeError, "float"),
        (lambda: nn.max_pool2d(X, 2), ValueError, "N, C, H, W"),
        (lambda: nn.max_pool2d(IMAGES, 5), ValueError, "more than the input"),
        (lambda: nn.max_pool2d(IMAGES, 2, 0), ValueError, "stride"),
        (lambda: nn.max_pool2d(IMAGES, 2.0), TypeError, "kernel_size"),
        (lambda: nn.avg_pool2d(IMAGES, 2, 2, 2), ValueError, "half"),
        (lambda: nn.avg_pool2d(IMAGES, 2, divisor_override=0), ValueError, "divisor"),
        (lambda: nn.dropout(X), TypeError, "needs seed="),
        (lambda: nn.dropout(X, 1.5, seed=0), ValueError, "between 0 and 1"),
        (lambda: nn.dropout(X, NAN, seed=0), ValueError, "between 0 and 1"),
        (lambda: nn.dropout(X, seed=0.5), TypeError, "seed must be an integer"),
        (lambda: nn.dropout(X, seed=LABELS), ValueError, "seed must have shape"),
        (lambda: nn.dropout(X, seed=2**64), OverflowError, "seed must fit"),
        (lambda: attend(X, X.T, X), ValueError, "shapes must be"),
        (lambda: attend(X, X, X, X), ValueError, "attn_mask"),
        (lambda: attend(X, X, X, LABELS), TypeError, "bool or float"),
        (lambda: attend(X, X, X, dropout_p=0.1), TypeError, "needs seed="),
        (lambda: attend(X, X, X, enable_gqa=True), ValueError, "heads"),
        (lambda: nn.mse_loss(X, X[0]), ValueError, "target must have shape"),
        (lambda: nn.mse_loss(X, X, "max"), ValueError, "reduction"),
        (lambda: nn.sigmoid_cross_entropy(X[:, :1], X[:, 0]), ValueError, "targets must have"),
        (lambda: nn.cross_entropy(X, LABELS[:1]), ValueError, "target must have shape"),
        (lambda: nn.cross_entropy(X, LABELS * 1.0), ValueError, "Labels must be integers"),
        (lambda: nn.cross_entropy(X, LABELS > 0), TypeError, "not bool"),
        (lambda: nn.cross_entropy(X, LABELS, X), ValueError, "weight must have shape"),
        (lambda: nn.cross_entropy(X[:, :0], LABELS), ValueError, "no classes"),
        (lambda: nn.cross_entropy(X, LABELS, label_smoothing=2), ValueError, "label_smoothing"),
        (lambda: nn.modulated_conv2d(IMAGES, IMAGES, X), ValueError, "styles"),
    ],
)
def test_errors_name_the_cause(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_weighted_binary_cross_entropy():
    torch = pytorch()
    x, y = np.array([[0.0, -800, 2], [800, 1, -3]]), np.array([[1.0, 0.5, 0], [0, 1, 0.25]])
    weights = {"weight": np.array([[2.0], [0.5]]), "pos_weight": np.array([3.0, 0.5, 2])}
    value, gradient = wp.value_and_grad(nn.sigmoid_cross_entropy)(x, y, **weights)
    logits = torch.tensor(x, requires_grad=True)
    expected = torch.nn.functional.binary_cross_entropy_with_logits(
        logits, torch.tensor(y), **{name: torch.tensor(w) for name, w in weights.items()}
    )
    expected.backward()
    assert_allclose(value, expected.item())
    assert_allclose(gradient, logits.grad.numpy())


def test_slips_get_errors_that_name_them():
    x, image = np.ones(3), np.ones((1, 1, 3, 3))
    for call, message in [
        (lambda: nn.sigmoid_cross_entropy(x, x, pos_weight=np.ones((2, 3))), "pos_weight of shape"),
        (lambda: nn.conv2d(image, image, padding=10**9), "padding makes each image"),
        (lambda: nn.conv2d(image, image, padding=10**30), "padding must be less than"),
        (lambda: nn.softmax(x, 0, dim=0), "axis or dim"),
        (lambda: nn.sgd_update(x, x.copy(), 0.1), "lr="),
        (lambda: nn.relu(None), "needs an array"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            call()


@pytest.mark.parametrize("pool", [nn.max_pool2d, nn.avg_pool2d])
@pytest.mark.parametrize("stride", [1, 2])
def test_the_gradient_of_overlapping_pooling_stores_less_than_twice_its_input(pool, stride):
    x = np.zeros((8, 64, 56, 56), np.float32)
    text = wp.grad(lambda x: (pool(x, 3, stride, 1) ** 2).sum()).explain(x)
    stored = re.search(r"temporaries: ([\d.]+) MiB", text)
    assert not stored or float(stored[1]) * 2**20 < 2 * x.nbytes, text
