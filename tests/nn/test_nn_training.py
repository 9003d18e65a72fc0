"""Dropout, the optimizers, and whole training steps."""

import numpy as np
import pytest
from nn_rig import normal, pytorch
from numpy.testing import assert_allclose, assert_array_equal
from support.strict import fuse

import weavepy as wp
from weavepy import nn


def traces(function):
    return len(function._specializations)


def splitmix64(state):
    while True:
        z = state = (state + 0x9E3779B97F4A7C15) % 2**64
        z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        z = (z ^ z >> 27) * 0x94D049BB133111EB % 2**64
        yield z ^ z >> 31


@pytest.mark.parametrize("seed", [0, 7, -1, np.uint64(2**64 - 1), np.array(7, np.int32)])
def test_the_mask_follows_splitmix64_in_c_order(seed):
    stream = splitmix64(next(splitmix64(int(seed))) - 0x9E3779B97F4A7C15)
    kept = np.reshape([next(stream) >= 2**62 for _ in range(7 * 19)], (7, 19))
    x = np.asfortranarray(normal(7, 19))
    assert_array_equal(nn.dropout(x, 0.25, seed=seed), x * kept * (1 / 0.75), strict=True)


def test_masks_have_the_right_share_and_are_independent():
    ones = np.ones(2**18, np.float32)
    masks = np.array([nn.dropout(ones, 0.3, seed=seed) > 0 for seed in range(4)])
    five_sigma = 5 / np.sqrt(ones.size)
    assert_allclose(masks.mean(1), 0.7, atol=five_sigma / 2)
    shifted = [*masks, *np.roll(masks, 1, axis=1), *np.roll(masks, 1024, axis=1)]
    assert_allclose(np.corrcoef(shifted), np.eye(12), atol=five_sigma)


@pytest.mark.filterwarnings("error")
def test_dropout_at_its_limits_and_its_gradient():
    x = normal(50, dtype=np.float32)
    for same in (nn.dropout(x, 0.0, seed=1), nn.dropout(x, 0), nn.dropout(x, training=False)):
        assert_array_equal(same, x, strict=True)
        assert not np.shares_memory(same, x)
    for everything in (1, 1.0):
        assert_array_equal(nn.dropout(x, everything, seed=1), 0 * x, strict=True)
    gradient = wp.grad(lambda x: nn.dropout(x, seed=3).sum())(x)
    assert_array_equal(gradient, nn.dropout(np.ones_like(x), seed=3), strict=True)


def test_attention_drops_its_weights():
    query, key = normal(6, 4), normal(5, 4)
    found = nn.scaled_dot_product_attention(query, key, np.eye(5), dropout_p=0.5, seed=2)
    assert_allclose(found, nn.dropout(nn.softmax(query @ key.T / 2), seed=2))


def test_seeds_steps_and_rates_do_not_retrace():
    x, state = np.ones(5), [np.zeros(5) for _ in range(3)]
    calls = [
        (nn.dropout, lambda n: nn.dropout(x, 1 / n, seed=n)),
        (nn.adam_update, lambda n: nn.adam_update(state[0], x, *state[1:], n, 1 / n)),
        (nn.sgd_update, lambda n: nn.sgd_update(state[0], x, state[1], 1 / n, 1 / n)),
    ]
    for function, call in calls:
        call(1)
        before = traces(function)
        for n in range(2, 9):
            call(n)
        assert traces(function) == before


def test_a_step_counter_passes_through_a_users_functions():
    def loss(w, step):
        return np.sum(nn.dropout(w, seed=2 * step + 1) ** 2)

    def train(w, moments, step):
        nn.adam_update(w, wp.grad(loss)(w, step), *moments, step + 1, lr=0.1)

    fused, (ours, expected) = fuse(train), np.zeros((2, 3, 20))
    ours[0] = expected[0] = normal(20)
    for step in range(12):
        fused(ours[0], tuple(ours[1:]), step)
        train(expected[0], tuple(expected[1:]), step)
    assert_allclose(ours, expected)
    assert traces(fused) == 2  # The first has the plain 0, since only its changes show a counter.


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("SGD", {}),
        ("SGD", {"lr": 0.1, "momentum": 0.9}),
        ("SGD", {"lr": 0.1, "momentum": 0.8, "weight_decay": 0.1, "nesterov": True}),
        ("Adam", {}),
        ("Adam", {"lr": 0.1, "betas": (0.0, 0.9), "eps": 0.01, "weight_decay": 0.1}),
        ("Adam", {"lr": 0.1, "weight_decay": 0.1, "decoupled_weight_decay": True}),
    ],
)
def test_optimizers_against_pytorch(name, options):
    def nest(first, second, frozen):
        return {"layer": [first, (second,)], "frozen": frozen}

    torch = pytorch()
    arrays = normal(3, 4), normal(5, dtype=np.float32), normal(2)
    tensors = [torch.tensor(array) for array in arrays]
    optimizer = getattr(torch.optim, name)(tensors, **options)
    first, second = (nest(*map(np.zeros_like, arrays)) for _ in range(2))
    for step in range(1, 6):
        gradients = [normal(*x.shape, dtype=x.dtype, seed=step) for x in arrays[:2]]
        tensors[0].grad, tensors[1].grad = map(torch.tensor, gradients)
        optimizer.step()
        if name == "Adam":
            nn.adam_update(nest(*arrays), nest(*gradients, None), first, second, step, **options)
        else:
            velocities = first if options else None
            nn.sgd_update(nest(*arrays), nest(*gradients, None), velocities, **options)
    for array, tensor in zip(arrays, tensors, strict=True):
        assert_allclose(array, tensor.numpy(), 0, 20 * np.finfo(array.dtype).eps, strict=True)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda w, m, v: nn.sgd_update(w, m, momentum=0.9), ValueError, "needs velocities"),
        (lambda w, m, v: nn.sgd_update([w, v], [m, m[:1]]), ValueError, r"grads\[1\] has shape"),
        (lambda w, m, v: nn.sgd_update({"a": w}, {"b": m}), ValueError, "grads is not nested"),
        (lambda w, m, v: nn.sgd_update([w, 1.0], [m, 1.0]), TypeError, r"params\[1\] must be"),
        (lambda w, m, v: nn.adam_update(w, w + 1, m, v, 0), ValueError, "counts from 1"),
        (lambda w, m, v: nn.adam_update(w, w + 1, m, v, 1.0), TypeError, "must be an integer"),
        (lambda w, m, v: nn.adam_update(w, w + 1, m, v, 1, 0.1, (1.0, 0.9)), ValueError, "betas"),
        (lambda w, m, v: nn.adam_update(w, w + 1, m, [v], 1), ValueError, "exp_avg_sqs is not"),
        (lambda w, m, v: nn.adam_update(w, w + 1, m, m, 1), ValueError, "same array"),
        (lambda w, m, v: nn.sgd_update([w, w], [m, v]), ValueError, "same array"),
    ],
)
def test_a_faulty_update_writes_nothing(call, error, message):
    arrays = np.ones((3, 4))
    with pytest.raises(error, match=message):
        call(*arrays)
    assert_array_equal(arrays, 1)


def network_loss(p, images, tokens, labels):
    x = nn.modulated_conv2d(images, p["conv"], p["styles"], padding=1)
    x = nn.silu(nn.batch_norm(x, None, None, p["gain"], p["shift"], training=True))
    x = (nn.max_pool2d(x, 3, 2, 1) + nn.avg_pool2d(x, 2)).reshape(len(x), 16, -1)
    x = nn.layer_norm(x + nn.embedding(tokens, p["table"]), x.shape[-1], p["scale"])
    x = nn.scaled_dot_product_attention(x, x, x, dropout_p=0.1, is_causal=True, seed=5)
    x = nn.gelu(nn.rms_norm(x, x.shape[1:])).reshape(len(x), -1)
    return nn.cross_entropy(nn.linear(x, p["head"]), labels, label_smoothing=0.1)


def network_inputs(batch, side, dtype):
    width = side * side // 4
    shapes = {"conv": (16, 3, 3, 3), "styles": (batch, 3), "gain": (16,), "shift": (16,)}
    shapes |= {"table": (7, width), "scale": (width,), "head": (10, 16 * width)}
    params = {name: normal(*shape, dtype=dtype) / 4 for name, shape in shapes.items()}
    rng = np.random.default_rng(0)
    images = normal(batch, 3, side, side, dtype=dtype)
    return params, images, rng.integers(0, 7, (batch, 16)), rng.integers(0, 10, batch)


def test_the_same_bits_at_every_thread_count():
    inputs, step = network_inputs(48, 24, np.float32), wp.value_and_grad(network_loss)
    before, results = wp.get_num_threads(), set()
    try:
        for threads in (1, 2, 3, 8, 36):
            wp.set_num_threads(threads)
            value, gradients = step(*inputs)
            assert all(np.isfinite(x).all() and x.any() for x in gradients.values())
            results.add(b"".join(x.tobytes() for x in (value, *gradients.values())))
    finally:
        wp.set_num_threads(before)
    assert len(results) == 1


@pytest.mark.slow
def test_second_derivatives_of_a_whole_network():
    params, *batch = network_inputs(2, 4, np.float64)
    direction = {name: normal(*x.shape, seed=1) for name, x in params.items()}
    gradient = wp.grad(network_loss)

    def slope(params):
        return sum(np.sum(x * direction[name]) for name, x in gradient(params, *batch).items())

    ahead, behind = (
        gradient({name: x + step * direction[name] for name, x in params.items()}, *batch)
        for step in (1e-6, -1e-6)
    )
    for name, found in wp.grad(slope)(params).items():
        assert_allclose(found, (ahead[name] - behind[name]) / 2e-6, rtol=1e-5, atol=1e-6)


def test_a_seed_beside_other_ints_is_traced_once():
    def layer(x, width, axis, seed):
        return nn.softmax(nn.dropout(x[:, :width], seed=seed), axis)

    fused, x = fuse(layer), normal(3, 4)
    for seed in range(1, 5):
        assert_allclose(fused(x, 2, 1, seed), layer(x, 2, 1, seed))
    assert traces(fused) == 1
    assert_allclose(fused(x, 3, 0, 9), layer(x, 3, 0, 9))


def test_an_int_that_cannot_be_a_counter_does_not_fix_the_seed():
    fused = fuse(lambda x, n, seed: nn.dropout(x, seed=seed) * n.bit_length())
    for seed in range(6):
        assert_array_equal(fused(np.ones(9), 2, seed), 2 * nn.dropout(np.ones(9), seed=seed))
    assert traces(fused) <= 2
