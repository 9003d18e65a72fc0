"""Random programs on random shapes, dtypes and strides give NumPy's results, on every target.

For a long search: pytest tests/fuzz -m "" --hypothesis-profile=explore
"""

import random

import pytest
from hypothesis import given, note, settings
from hypothesis import strategies as st
from random_programs import Program
from support.lowering import LEVELS


def check_programs(level, most, scale):
    # Hypothesis draws only the seed: choices drawn one by one would favour trivial programs.
    @settings(max_examples=int(settings().max_examples * scale))
    @given(st.integers(0, 2**32))
    def check(seed):
        program = Program(random.Random(f"{level} {most} {seed}"), most)
        note(repr(program))
        program.check()

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("WEAVEPY_TARGET", level)
        check()


@pytest.mark.parametrize("level", LEVELS)
def test_small_arrays(level):
    check_programs(level, 3000, scale=1)


@pytest.mark.slow
@pytest.mark.parametrize("level", LEVELS)
def test_arrays_that_are_split_among_threads(level):
    check_programs(level, 300_000, scale=2)
