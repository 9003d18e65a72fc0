"""Generated programs on any shapes, dtypes and strides give NumPy's results, on every target."""

import pytest
from compute_programs import compute_programs
from hypothesis import strategies as st
from searching import search_by_profile
from support.lowering import LEVELS


@pytest.mark.parametrize("level", LEVELS)
def test_small_arrays(level, monkeypatch):
    monkeypatch.setenv("WEAVEPY_TARGET", level)
    search_by_profile(compute_programs(st.booleans()), 2, level)


@pytest.mark.slow
@pytest.mark.parametrize("level", LEVELS)
def test_arrays_that_are_split_among_threads(level, monkeypatch):
    monkeypatch.setenv("WEAVEPY_TARGET", level)
    search_by_profile(compute_programs(st.just(False), 300_000), 3, level)
