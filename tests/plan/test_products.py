"""A product is in range if its value is, in whatever order lanes and tiles take its terms."""

import numpy as np
import pytest
from support.strict import fuse

import weavepy as wp


def seesaw(shape, axes, dtype):
    """Huge and tiny powers of two in turn along `axes`, so that each product is exact."""
    rng = np.random.default_rng(0)
    kept = [extent for axis, extent in enumerate(shape) if axis not in axes]
    count = np.prod(shape) // np.prod(kept, dtype=int)
    heights = rng.integers(0, np.finfo(dtype).maxexp - 2, (*kept, count))
    heights[..., 1::2] = rng.integers(0, 3, heights[..., 1::2].shape)
    terms = np.ldexp(rng.choice([-1.0, 1.0], heights.shape), np.diff(heights, prepend=0))
    terms = terms.reshape(*kept, *(shape[axis] for axis in axes))
    return np.moveaxis(terms, range(len(kept), len(shape)), axes).astype(dtype, order="C")


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize(
    ("shape", "axes"),
    [
        ((4,), (0,)),
        ((1001,), (0,)),
        ((600_001,), (0,)),
        ((3001, 5), (0,)),
        ((2000,), (0,)),
        ((40, 6), (1,)),
        ((70, 3, 50), (0, 2)),
        ((9, 400), (0, 1)),
    ],
)
def test_a_running_value_in_range_gives_the_exact_product(shape, axes, dtype):
    x = seesaw(shape, axes, dtype)
    signs, logarithms = np.sign(x).prod(axes), np.log2(abs(x), dtype=float).sum(axes)
    actual = fuse(lambda x: x.prod(axes))(x)
    assert actual.dtype == dtype
    np.testing.assert_array_equal(actual, signs * 2**logarithms)


@pytest.mark.parametrize(
    ("terms", "expected"),
    [
        (np.arange(400.0), 0),
        (np.arange(1.0, 400), np.inf),
        (-1 / np.arange(1.0, 400), -0.0),
        ([5e-324, 2.0**1000, 2.0**74, 3], 3),
        ([2.0**-1000, 2.0**-70, 0.5, 1], 2.0**-1071),
        ([2, np.inf, -3, 1], -np.inf),
        ([2, np.inf, 0, 1], np.nan),
        ([2, np.nan, 0, 1], np.nan),
    ],
)
def test_zeros_subnormals_and_infinities(terms, expected):
    np.testing.assert_equal(fuse(np.prod)(np.array(terms)), np.float64(expected))


def test_the_relatives_of_prod_stay_in_range():
    def relatives(x):
        bins = np.ones(2)
        np.multiply.at(bins, np.arange(x.size) // 2 % 2, x)
        return (
            np.nanprod(np.append(x, np.nan)),
            x[x > 0].prod(),
            np.multiply.reduce(x[:4:2], initial=2.0**-1000) * 2.0**-200,
            x.cumprod()[-1],
            *bins,
        )

    assert fuse(relatives)(np.tile([2.0**600, 2.0**-600], 40_002)) == (1,) * 6


def test_a_short_float32_product_in_pieces_stays_in_range():
    tiny, huge = np.float32([2.0**-100]), np.float32([2.0**100, 2.0**100])
    assert fuse(lambda a, b: np.concatenate([a, b]).prod())(tiny, huge) == 2.0**100


def test_a_product_is_accurate_and_the_same_on_any_threads():
    x = np.exp(np.random.default_rng(0).normal(size=300_000) / 10)
    product = fuse(np.prod)
    with wp.threads(1):
        alone = product(x)
    assert alone == pytest.approx(float(x.astype(np.longdouble).prod()), rel=1e-12)
    assert all(product(x) == alone for _ in range(20))
