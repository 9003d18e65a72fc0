"""The comparison that other tests rely on can fail."""

import numpy as np
import pytest
from support.agreement import assert_same


@pytest.mark.parametrize("dtype", "efd")
@pytest.mark.parametrize("others", [[], [1], [1000, np.inf, np.nan]])
@pytest.mark.parametrize("factor", [0, -1, 2])
def test_a_small_value_must_be_there(factor, others, dtype):
    limits = np.finfo(dtype)
    for small in (limits.eps, limits.tiny, limits.smallest_subnormal):
        actual, expected = (np.array([x, *others], dtype) for x in (factor * small, small))
        assert_same(expected.copy(), expected, ulps=16)
        with pytest.raises(AssertionError):
            assert_same(actual, expected, ulps=16)


@pytest.mark.parametrize("scale", [2.0**-100, 1, 2.0**100])
def test_ulps_are_counted_at_any_scale(scale):
    expected = np.float32([scale, -scale / 1024])
    ulp = np.spacing(expected[0])
    assert_same(expected + 4 * ulp, expected, ulps=4)
    with pytest.raises(AssertionError):
        assert_same(expected + 5 * ulp, expected, ulps=4)


def test_a_floor_excuses_rounding_and_no_more():
    assert_same([0.0], [1e-16], ulps=1, floor=1)
    with pytest.raises(AssertionError):
        assert_same([0.0], [1e-15], ulps=1, floor=1)


@pytest.mark.parametrize("ulps", [0, 16])
@pytest.mark.parametrize(
    ("first", "second"),
    [
        (np.nan, 1.0),
        (np.inf, 1.0),
        (np.inf, -np.inf),
        (np.nan, np.inf),
        (np.int64(2**62), np.int64(2**62 + 1)),
        (np.float64(1), np.array(1.0)),
        (np.ones(1, "f"), np.ones(1)),
        (np.ones(1), np.ones(2)),
        ([1.0], [1.0, 1.0]),
        ({"a": 1.0}, {"b": 1.0}),
    ],
)
def test_unlike_values_differ(first, second, ulps):
    for pair in ((first, second), (second, first)):
        with pytest.raises(AssertionError):
            assert_same(*pair, ulps)
