"""Functions written without weavepy in mind give NumPy's results when they are fused."""

import pytest
from real_code import PRECISIONS, RECIPES, arguments_for
from support.agreement import assert_agrees, fused


@pytest.mark.parametrize("size", [1000, pytest.param(150_000, marks=pytest.mark.slow)])
@pytest.mark.parametrize("function", RECIPES, ids=lambda function: function.__name__)
def test_agrees_with_numpy(function, size):
    args = arguments_for(function, size)
    # NumPy's own sums lose accuracy as they grow.
    options = {"ulps": 8 * size**0.5, "precision": PRECISIONS[function]}
    # Some results are only what rounding left of terms near 1: the price of a worthless option,
    # and a few among very many of any kind.
    floor = 1 if function.__name__ == "black_scholes" or size > 1000 else 0
    assert assert_agrees(fused, function, *args, floor=floor, **options) is None
