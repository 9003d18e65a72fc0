"""Generated functions, each at many sizes in random order: NumPy's results, the same bits."""

import contextlib

import pytest
from compiling import unoptimised
from searching import seeds_by_profile
from sized_programs import SizedProgram
from support.thresholds import lowered_thresholds


@pytest.mark.parametrize("lowered", [False, True])
@pytest.mark.parametrize("share", [5, pytest.param(2, marks=pytest.mark.slow)])
def test_small_sizes(lowered, share):
    with unoptimised(), lowered_thresholds() if lowered else contextlib.nullcontext():
        for seed in seeds_by_profile(f"sizes {lowered} {share}", 1)[::share]:
            SizedProgram(seed).check()


@pytest.mark.slow
def test_sizes_that_are_split_among_threads():
    for seed in seeds_by_profile("large sizes", 1)[::3]:
        SizedProgram(seed).check(largest=400, calls=6)
