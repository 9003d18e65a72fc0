"""Programs that write leave NumPy's results and arguments, or raise and write nothing."""

import pytest
from hypothesis import strategies as st
from searching import search, seeds_by_profile
from write_programs import write_programs


def check_writes(lowered, **options):
    search(write_programs(st.just(lowered)), seeds_by_profile(lowered, 5), **options)


@pytest.mark.parametrize("lowered", [False, True], ids=["normal", "lowered"])
def test_writes(lowered):
    check_writes(lowered)
