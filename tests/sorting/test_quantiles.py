"""Medians and quantiles on the pool, against NumPy's."""

import numpy as np
import pytest
from sorting_cases import DTYPES, LAYOUTS, PATTERNS, N, check, spread, sprinkled

from weavepy.compiler.sorting import samples

METHODS = """inverted_cdf averaged_inverted_cdf closest_observation interpolated_inverted_cdf hazen
weibull linear median_unbiased normal_unbiased lower higher midpoint nearest""".split()  # noqa: SIM905


@pytest.mark.parametrize("dtype", DTYPES)
def test_each_dtype(dtype, instructions):
    check(np.median, spread(dtype, N + 1))
    check(np.percentile, spread(dtype), [2.5, 97.5])


@pytest.mark.parametrize("pattern", PATTERNS)
def test_each_pattern(pattern):
    x = PATTERNS[pattern](spread("f8"))
    check(np.median, x)
    check(np.quantile, x, [0, 0.001, 0.5, 0.51, 0.9, 1])
    check(np.quantile, x, 0.5, method="lower")


@pytest.mark.parametrize("method", METHODS)
def test_each_method(method):
    x = spread("f4")
    check(np.percentile, x, 33.3, method=method)
    check(np.quantile, x, np.array([[1, 0.25], [0.1, 0]]), method=method, keepdims=True)
    check(np.quantile, x[:131072].reshape(-1, 64), [0.3, 1], 1, method=method)


@pytest.mark.parametrize(
    "q", [0, 1, np.float32(0.3), np.linspace(0, 1, 101), [], 1.5, np.nan, [[[0.5]]], "a", [None]]
)
def test_any_quantiles(q):
    check(np.quantile, spread("f4"), q)


@pytest.mark.parametrize("axis", [None, 0, -1, (0, 2), (2, 0, 1), (), 3, (0, 0), 1.0])
@pytest.mark.parametrize("layout", ["C", "F", "strided"])
def test_axes_and_layouts(layout, axis):
    x = LAYOUTS[layout](spread("f4", (41, 60, 55)))
    check(np.median, sprinkled(x, np.nan, share=0) if axis == 0 else x, axis)
    check(np.percentile, x, [10, 50], axis, keepdims=layout == "F")


@pytest.mark.parametrize("pattern", ["signed zeros", "one negative zero", "nans"])
def test_rows_keep_the_signs_of_zeros_and_nans(pattern):
    x = -PATTERNS[pattern](spread("f8", 1400 * 101)).reshape(1400, 101)
    check(np.median, x, 1)
    check(np.quantile, x, 0.5, 0, method="lower")


@pytest.mark.parametrize("keepdims", [False, True])
@pytest.mark.parametrize(("shape", "axis"), [((1, N, 1), 1), ((400, 1, 400), (2, 0))])
def test_one_line_among_axes_of_one(shape, axis, keepdims):
    check(np.median, spread("i4", shape), axis, keepdims=keepdims)
    check(np.quantile, spread("i4", shape), [0.2], axis, keepdims=keepdims)


def test_infinities_warn_as_in_numpy():
    x = np.where(np.arange(N + 1) % 2, np.inf, -np.inf)
    check(np.median, x)
    check(np.percentile, x, 75)
    with np.errstate(all="raise"):
        check(np.median, x.reshape(2, -1), 1)


def test_rarer_options():
    x = spread("f4")
    check(np.quantile, x, 0.5, method="inverted_cdf", weights=np.abs(x))
    check(np.quantile, x, 0.5, method="bogus")
    check(np.quantile, x.astype("c8"), 0.5)
    check(np.median, x, out=np.zeros(()))


@pytest.mark.parametrize("rest", [lambda x: x, np.round])
def test_a_sample_that_misleads_costs_only_time(rest):
    x = rest(spread("f8"))
    x[samples.places(N, 1024)] = 100 + np.arange(1024)
    check(np.median, x)
    check(np.quantile, x, [0.45, 0.5, 0.55], method="higher")
