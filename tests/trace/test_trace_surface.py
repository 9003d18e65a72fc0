"""Every supported function gives NumPy's values, dtypes, writes and errors."""

import pytest
from support.agreement import assert_agrees, fused
from surface_cases import CASES, ERRORS, build


@pytest.mark.parametrize("source", CASES)
def test_agrees_with_numpy(source):
    function, args = build(source)
    assert assert_agrees(fused, function, *args, ulps=16) is None


@pytest.mark.parametrize("source", ERRORS)
def test_fails_as_numpy_does(source):
    function, args = build(source)
    assert assert_agrees(fused, function, *args) is not None
