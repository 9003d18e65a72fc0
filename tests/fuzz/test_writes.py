"""Programs that write leave NumPy's results and arguments, or raise and write nothing."""

import contextlib

import pytest
from compiling import unoptimised
from hypothesis import strategies as st
from searching import search, seeds_by_profile
from write_programs import write_programs


def check_writes(lowered, **options):
    # Compiling is most of the cost, so only what users run gets LLVM's usual level.
    with unoptimised() if lowered else contextlib.nullcontext():
        search(write_programs(st.just(lowered)), seeds_by_profile(lowered, 4), **options)


@pytest.mark.parametrize("lowered", [False, True], ids=["normal", "lowered"])
def test_writes(lowered):
    check_writes(lowered)
