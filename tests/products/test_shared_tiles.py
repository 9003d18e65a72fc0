"""A product runs on the same rows as the stages around it, and no machine changes its bits."""

import numpy as np
import pytest
from support.strict import fuse
from support.thresholds import lowered_thresholds

import weavepy as wp
from weavepy.compiler.llvm.target import current_target
from weavepy.compiler.tuning import tuned


def normal(*shape):
    return np.random.default_rng(sum(shape)).standard_normal(shape, np.float32)


def attention(q, k, v):
    scores = q @ k.swapaxes(-1, -2) / 8
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True) @ v


def causal_attention(q, k, v):
    steps = np.arange(q.shape[-2])
    weights = np.where(steps[:, None] >= steps, np.exp(q @ k.swapaxes(-1, -2) / 8), 0)
    return weights @ v / weights.sum(-1, keepdims=True)


def two_layers(x, first, second):
    return np.tanh(x @ first + first[0]) @ second


def with_a_gradient(x, first, second):
    return wp.grad(lambda first: (two_layers(x, first, second) ** 2).mean())(first)


def normalised_first(x, first, second):
    x = x - x.mean(-1, keepdims=True)
    return ((first.T @ (x / x.std(-1, keepdims=True)).T).T ** 2).sum(1) + second[0, 0]


def test_scores_of_many_heads_are_never_stored():
    arguments = [normal(16, 12, 128, 32)] * 3
    text = fuse(attention).explain(*arguments)
    assert text.startswith("1 pass") and "temporaries: none" in text, text


def test_a_hidden_layer_is_never_stored():
    text = fuse(two_layers).explain(normal(100_000, 16), normal(16, 64), normal(64, 8))
    assert "2 stages" in text and "MiB" not in text.splitlines()[-1], text


@pytest.mark.parametrize(
    ("function", "shapes"),
    [
        (attention, [(101, 20), (70, 20), (70, 33)]),
        (attention, [(3, 2, 48, 20), (3, 2, 70, 20), (2, 70, 33)]),
        (causal_attention, [(90, 8)] * 3),
        (two_layers, [(203, 30), (30, 1100), (1100, 9)]),
        (two_layers, [(7, 30, 19), (19, 50), (50, 40)]),
        (with_a_gradient, [(150, 30), (30, 50), (50, 20)]),
        (normalised_first, [(300, 40), (40, 24), (1, 1)]),
    ],
)
@pytest.mark.parametrize("order", "CF")
def test_shared_tiles_give_the_same_values(function, shapes, order):
    arguments = [np.asarray(normal(*shape) / 2, order=order) for shape in shapes]
    with lowered_thresholds():
        fused = fuse(function)
        got, text = fused(*arguments), fused.explain(*arguments)
    assert order == "F" or "- contract" in text, text
    want = function(*(x.astype(np.float64) for x in arguments))
    np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    ("function", "shapes"),
    [
        (np.matmul, [(200, 3000), (3000, 300)]),
        (np.matmul, [(3, 2000), (2000, 700)]),
        (two_layers, [(20_000, 16), (16, 64), (64, 8)]),
        (with_a_gradient, [(20_000, 16), (16, 64), (64, 8)]),
    ],
)
def test_caches_and_cores_change_no_bit(function, shapes):
    arguments, results = [normal(*shape) for shape in shapes], set()
    for cores, l2, l3 in (1, 128, 1024), (64, 4096, 262_144):
        target = current_target()._replace(l2_bytes=l2 << 10, l3_bytes=l3 << 10)
        with tuned(target=target, cores=cores):
            results.add(fuse(lambda *arrays: function(*arrays))(*arguments).tobytes())
    assert len(results) == 1
