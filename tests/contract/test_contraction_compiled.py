"""Contractions through the whole compiler and the pool."""

import numpy as np
import pytest

import weavepy as wp


def normal(*shape):
    return np.random.default_rng(sum(shape)).standard_normal(shape, np.float32)


@pytest.mark.parametrize("dtype", ["?", "i1", "u2", "i8", "f2", "f4", "f8"])
def test_each_dtype_gives_numpys_result(dtype):
    a, b = ((normal(*shape) * 1.2).astype(int).astype(dtype) for shape in [(33, 20), (2, 20, 17)])
    np.testing.assert_array_equal(wp.fuse(lambda a, b: a @ b)(a, b), a @ b, strict=True)


@pytest.mark.parametrize(
    "sizes", [(300, 2100, 200), (5, 200_000, 6), (40, 30_000, 70), (1, 900, 900), (3, 900, 900)]
)
def test_the_bits_do_not_depend_on_threads_or_alignment(sizes):
    rows, depth, columns = sizes
    product, a, b = wp.fuse(lambda a, b: a @ b.T), normal(rows, depth), normal(columns, depth)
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


@pytest.mark.parametrize("rows", [3, 32, 200])
def test_the_bias_and_the_activation_are_an_epilogue(rows):
    def layer(x, weight, bias, keep):
        return np.where(keep, np.tanh(x @ weight.T + bias), 0)

    arguments = normal(rows, 70) / 8, normal(90, 70), normal(90), normal(rows, 90) > 0
    fused = wp.fuse(layer)
    np.testing.assert_allclose(fused(*arguments), layer(*arguments), atol=1e-5)
    assert "with an epilogue" in str(fused.explain(*arguments))


def test_the_result_may_replace_an_operand():
    a = normal(70, 70).round()
    want = a @ a
    wp.fuse(lambda a, b: a @ b)(a, a, out=a)
    assert np.array_equal(a, want)
