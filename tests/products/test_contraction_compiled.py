"""Contractions through the whole compiler and the pool."""

import re

import numpy as np
import pytest
from support.resizing import assert_same_at_any_size
from support.strict import fuse

import weavepy as wp
from weavepy.compiler.tuning import tuned


def normal(*shape):
    return np.random.default_rng(sum(shape)).standard_normal(shape, np.float32)


@pytest.mark.parametrize("dtype", ["?", "i1", "u2", "i8", "f2", "f4", "f8"])
def test_each_dtype_gives_numpys_result(dtype):
    a, b = ((normal(*shape) * 1.2).astype(int).astype(dtype) for shape in [(33, 20), (2, 20, 17)])
    np.testing.assert_array_equal(fuse(lambda a, b: a @ b)(a, b), a @ b, strict=True)


@pytest.mark.parametrize(
    "sizes", [(300, 2100, 200), (5, 200_000, 6), (40, 30_000, 70), (1, 900, 900), (3, 900, 900)]
)
def test_the_bits_do_not_depend_on_threads_or_alignment(sizes):
    rows, depth, columns = sizes
    product, a, b = fuse(lambda a, b: a @ b.T), normal(rows, depth), normal(columns, depth)
    with wp.threads(1):
        want = product(a, b)
    np.testing.assert_allclose(want, a.astype(float) @ b.T, atol=1e-5 * depth**0.5)
    shifted = np.empty(a.nbytes + 1, np.uint8)[1:].view(np.float32).reshape(a.shape)
    shifted[...] = a
    before = wp.get_num_threads()
    try:
        for threads in (2, 7):
            wp.set_num_threads(threads)
            assert product(a, b).tobytes() == product(shifted, b).tobytes() == want.tobytes()
    finally:
        wp.set_num_threads(before)


def convolution_and_gradients(x, weight):
    def loss(x, weight):
        return np.sum(wp.nn.conv2d(x, weight, padding=1, groups=x.shape[1] // weight.shape[1]) ** 2)

    return np.concatenate([part.ravel() for part in wp.grad(loss, (0, 1))(x, weight)])


@pytest.mark.parametrize(
    ("function", "left", "right"),
    [
        (np.matmul, (300, 2100), (2100, 500)),
        (np.matmul, (2000,), (2000, 1500)),
        (np.inner, (20, 3000), (700, 3000)),
        (lambda a, b: a.T @ a, (1100, 300), ()),
        (convolution_and_gradients, (4, 48, 20, 20), (64, 48, 3, 3)),
        (convolution_and_gradients, (4, 24, 30, 30), (24, 1, 5, 5)),
    ],
)
def test_more_cores_get_more_tiles_and_the_same_bits(function, left, right):
    arguments, results, bounds = (normal(*left), normal(*right)), set(), []
    for cores in (1, 96):
        with tuned(cores=cores):
            fused = fuse(lambda a, b: function(a, b))
            results.add(fused(*arguments).tobytes())
            bounds.append(float(re.search(r"parallelism: ([\d.]+)", fused.explain(*arguments))[1]))
    assert len(results) == 1
    assert bounds[1] > bounds[0] or bounds[1] > 64  # On some CPUs, one core gets that many too.


def test_a_gram_matrix_is_half_computed_and_takes_any_epilogue():
    x, shift = normal(100, 150).round(), normal(150).round()
    fused = fuse(lambda x, shift: x.T @ x + shift)
    assert np.array_equal(fused(x, shift), x.T @ x + shift)
    assert "mirror" in str(fused.explain(x, shift))


def test_different_parts_of_one_array_are_not_taken_for_a_gram_matrix():
    def products(x):
        return x[1:] @ x[:-1].T, x @ x, x[:, :90] @ x[:, ::2].T, x[:140] @ x.T

    x = normal(180, 180).round()
    assert all(map(np.array_equal, fuse(products)(x), products(x)))


def test_a_matrix_that_is_computed_for_one_vector_is_never_stored():
    fused = fuse(lambda a, v: np.exp(a) @ v)
    assert "contract" not in str(fused.explain(normal(600, 600), normal(600)))


@pytest.mark.parametrize("rows", [3, 32, 200])
def test_the_bias_and_the_activation_are_an_epilogue(rows):
    def layer(x, weight, bias, keep):
        return np.where(keep, np.tanh(x @ weight.T + bias), 0)

    arguments = normal(rows, 70) / 8, normal(90, 70), normal(90), normal(rows, 90) > 0
    fused = fuse(layer)
    np.testing.assert_allclose(fused(*arguments), layer(*arguments), atol=1e-5)
    assert "with an epilogue" in str(fused.explain(*arguments))


def test_the_result_may_replace_an_operand():
    a = normal(70, 70).round()
    want = a @ a
    fuse(lambda a, b: a @ b)(a, a, out=a)
    assert np.array_equal(a, want)


@pytest.mark.slow
def test_panels_and_shared_rows_serve_many_sizes():
    def layers(x, filters, rows, weight):
        return wp.nn.conv2d(x, filters, None, 2, 2, 1, 4), rows @ weight, rows @ weight.T.copy().T

    sizes = [(30, 33, 40, 600), (31, 34, 41, 601), (45, 18, 63, 633), (19, 60, 37, 590)]
    calls = [
        [normal(*shape).round() for shape in [(2, 4, h, w), (4, 1, 5, 5), (m, n), (n, n + m)]]
        for h, w, m, n in sizes
    ]
    fused = assert_same_at_any_size(layers, calls)
    assert "over lines" in (text := fused.explain(*calls[0])) and "in panels" in text
