"""Traced NumPy functions give the same bits, whatever sizes they have met before."""

import pytest
from support.resizing import assert_same_at_any_size, resized
from surface_cases import CASES, build

CHANGES = [{}, {3: 5, 4: 6, 5: 7, 6: 9, 40: 43}, {3: 7, 4: 9, 5: 11, 6: 10, 40: 50}]


@pytest.mark.slow
@pytest.mark.parametrize("source", CASES[::5])
def test_a_resized_case(source):
    function, args = build(source)
    calls = [[resized(x, lambda n, to=to: to.get(n, n)) for x in args] for to in CHANGES]
    assert_same_at_any_size(function, calls)
