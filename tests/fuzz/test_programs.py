"""Generated programs on any shapes, dtypes and strides give NumPy's results, on every target."""

import pytest
from compute_programs import compute_programs
from hypothesis import strategies as st
from searching import search, seeds_by_profile
from support.lowering import LEVELS


@pytest.mark.parametrize("level", LEVELS)
def test_small_arrays(level, monkeypatch):
    monkeypatch.setenv("WEAVEPY_TARGET", level)
    search(compute_programs(st.booleans()), seeds_by_profile(level, 1))


@pytest.mark.slow
@pytest.mark.parametrize("level", LEVELS)
def test_arrays_that_are_split_among_threads(level, monkeypatch):
    monkeypatch.setenv("WEAVEPY_TARGET", level)
    search(compute_programs(st.just(False), 300_000), seeds_by_profile(level, 2))
