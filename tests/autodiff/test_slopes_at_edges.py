"""Conventions at kinks and infinities, long inputs and masks, compiled."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special
from support.strict import fuse

import weavepy as wp
from weavepy.compiler import graph
from weavepy.compiler.autodiff.backward import gradients

INF, NAN = np.inf, np.nan


def summed(function):
    return wp.grad(lambda *args: np.sum(function(*args)))


@pytest.mark.parametrize(
    ("function", "x", "expected"),
    [
        (lambda x: x**-0.5 + x**-1.5, [0.0, -0.0], [-INF, -INF]),
        (lambda x: np.linalg.norm(x, 0.5), [0.0, 4], [0, 1]),
        (lambda x: np.linalg.norm(x[x < 1]), [0.0, 0, 2], [0, 0, 0]),
        (lambda x: np.linalg.norm(x), [INF, 2], [NAN, 0]),
        (lambda x: np.interp(x, [0, 1, 2], [0, 1, 4]), [0.0, 1, 2, 3], [1, 3, 3, 0]),
        (lambda x: x.clip(0) + np.clip(x, None, 1, out=x * 0), [0.0, 1], [1.5, 1.5]),
        # The stable cross-entropy of logits, for a label of 1/4.
        (lambda x: x.clip(min=0) - x / 4 + np.log1p(np.exp(-abs(x))), [0.0], [0.25]),
        (lambda x: special.logit(x), [0.0, 1], [INF, INF]),
        (lambda x: special.entr(x) + special.xlogy(x, x), [0.0], [0]),
        (lambda x: np.logaddexp.reduce(x), [-INF, -INF, 1, -INF, 1], [0, 0, 0.5, 0, 0.5]),
        (lambda x: np.logaddexp(0, special.logsumexp(x)), [-INF, -INF], [0, 0]),
        (lambda x: np.sqrt(x) ** 2, [0.0], [NAN]),  # Its slope is 1, so 0 would be wrong.
    ],
)
def test_conventions(function, x, expected):
    assert_array_equal(summed(function)(np.array(x)), expected)


@pytest.mark.parametrize(("dtype", "run"), [(np.float32, 100), (np.float64, 800)])
@pytest.mark.parametrize("first", [0.5, 2])
def test_products_whose_later_factors_alone_are_out_of_range(dtype, run, first):
    x = np.repeat([first, 1 / first], [run, run * 8 // 5])
    running = np.cumprod(x)

    def products(x):
        scattered = np.ones(1, dtype)
        np.multiply.at(scattered, np.zeros(len(x), int), x)
        return x.prod() + x.cumprod()[-1] + scattered[0]

    assert_allclose(wp.grad(products)(x.astype(dtype)), 3 * running[-1] / x, rtol=1e-5)
    expected = np.cumsum(running[::-1])[::-1] / x
    assert_allclose(summed(np.cumprod)(x.astype(dtype)), expected, rtol=1e-5)


def scattered_product(x):
    result = np.ones(1, x.dtype)
    np.multiply.at(result, np.zeros(len(x), int), x)
    return result[0]


@pytest.mark.parametrize("product", [np.prod, lambda x: x.cumprod()[-1], scattered_product])
@pytest.mark.parametrize("tiny", [np.float32(2.0**-90), np.float64(2.0**-600)])
def test_a_second_derivative_of_a_product_whose_first_underflows(product, tiny):
    found = summed(wp.grad(product))(np.array([1, 2, 4], tiny.dtype) * tiny)
    assert_array_equal(found / tiny, [6, 5, 3])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_slopes_of_products_with_factors_that_cannot_be_divided_by(dtype):
    x = np.array([[2, 0, -3], [0, 2, 0], [2, -INF, 3], [2, NAN, 3], [INF, 2, 0]], dtype)
    a, b, c = x.T
    with np.errstate(invalid="ignore"):
        others, running = np.c_[b * c, a * c, a * b], np.c_[1 + b + b * c, a + a * c, a * b]
    assert_array_equal(summed(lambda x: x.prod(1))(x), others)
    assert_array_equal(summed(lambda x: x.cumprod(1))(x)[:-1], running[:-1])
    after_zero = np.array([2, 0, *[1e38] * 20], dtype)
    assert_array_equal(summed(np.cumprod)(after_zero), [1, INF, *[0] * 20])


def test_a_third_derivative_of_three_scattered_zeros():
    def product(a, b, c):
        result = np.full(1, 5.0)
        np.multiply.at(result, [0, 0, 0], np.array([a, b, c]))
        return result[0]

    assert wp.grad(wp.grad(wp.grad(product, 0), 1), 2)(0.0, 0.0, 0.0) == 5


def test_rows_that_are_left_out_of_a_matrix_product():
    x, w = np.array([[1, 2], [NAN, INF], [3, 4]]), np.ones((2, 3))
    found = summed(lambda w, x: np.tanh(x @ w)[np.isfinite(x).all(1)])(w, x)
    assert_allclose(found, summed(lambda w, x: np.tanh(x @ w))(w, x[::2]))


def test_a_zero_weight_can_itself_be_differentiated():
    x = np.array([4.0, 16])
    found = summed(lambda w: summed(lambda x: w * np.sqrt(x))(x))(np.zeros(2))
    assert_array_equal(found, [0.25, 0.125])


def test_slices_that_cover_everything_cost_no_mask():
    x = graph.parameter(0, (9,), float)
    y = graph.elementwise("log", x)
    steps = graph.elementwise("subtract", *(graph.strided_slice(y, [at], (8,)) for at in (0, 1)))
    assert all(node.dtype == float for node in graph.topological_order(gradients(steps, [x])))


def test_a_mask_from_a_function_with_its_own_slopes_may_be_written_twice():
    def chosen(x):
        return (x[np.linalg.norm(x, axis=1) > 1] * x[np.linalg.norm(x, axis=1) > 1]).sum()

    assert fuse(chosen)(np.array([[0.5, 0], [1, 2]])) == 5


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_logsumexp_keeps_small_terms(dtype):
    x, b = np.array([[0, -40, -41], [-INF, -50, 0]], dtype), np.array([1, -2, 1], dtype)
    found = fuse(lambda x, b: [special.logsumexp(x, 1, w) for w in (None, b)])(x, b)
    expected = special.logsumexp(x, 1)
    assert_allclose(found, [expected, special.logsumexp(x, 1, b)], rtol=1e-5)
    assert_allclose(wp.nn.logsumexp(x), expected, rtol=1e-5)


def test_infinite_logits_cost_nothing_where_the_target_agrees():
    x, y = np.array([INF, -INF, INF, -INF, -INF]), np.array([1, 0, 0, 0.5, 1])
    loss = wp.nn.sigmoid_cross_entropy
    assert_array_equal(loss(x, y, "none"), [0, 0, INF, INF, INF])
    weights = {"weight": np.array([1.0, 1, 0, 1, 1]), "pos_weight": np.array([2.0, 2, 2, 2, 0])}
    assert_array_equal(loss(x, y, "none", **weights), [0, 0, 0, INF, 0])
    assert_array_equal(wp.grad(loss)(x, y, "sum"), [0, 0, 1, -0.5, -1])

    logits, labels = np.array([[INF, 1], [INF, 1], [0, -INF]]), np.array([0, 1, 0])
    for target in (labels, np.eye(2)[labels]):
        assert_array_equal(wp.nn.cross_entropy(logits, target, reduction="none"), [0, INF, 0])
        found = wp.grad(wp.nn.cross_entropy)(logits, target, reduction="sum")
        assert_array_equal(found, [[0, 0], [1, -1], [0, 0]])
