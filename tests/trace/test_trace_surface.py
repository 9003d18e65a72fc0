"""Every supported function gives NumPy's values, dtypes, writes and errors."""

import pytest
from surface_cases import CASES, ERRORS, build

from support import interpreter
from support.agreement import assert_agrees


@pytest.mark.parametrize("source", CASES)
def test_graph_agrees_with_numpy(source):
    function, args = build(source)
    assert assert_agrees(interpreter.run, function, *args, ulps=16) is None


@pytest.mark.parametrize("source", ERRORS)
def test_graph_fails_as_numpy_does(source):
    function, args = build(source)
    assert assert_agrees(interpreter.run, function, *args) is not None
