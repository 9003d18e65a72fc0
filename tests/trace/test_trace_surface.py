"""Every supported function gives NumPy's values, dtypes, writes and errors."""

import pytest
from support.agreement import assert_agrees, fused
from surface_cases import CASES, ERRORS, build


@pytest.mark.parametrize("source", CASES)
def test_agrees_with_numpy(source):
    function, args = build(source)
    assert assert_agrees(fused, function, *args, ulps=16) is None


def test_bounds_beyond_the_dtype_do_what_the_installed_numpy_does():
    function, args = build("u.clip(-5, 300)")
    assert_agrees(fused, function, *args)


@pytest.mark.parametrize("source", ERRORS)
def test_fails_as_numpy_does(source):
    function, args = build(source)
    assert assert_agrees(fused, function, *args) is not None
