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
    assert assert_agrees(fused, function, *args, **options) is None
